//! TLS 1.2 and 1.3, from PEM files.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, ensure};
use fleet::crypto_provider;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The files of a certificate chain and of its key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    fn load(&self) -> Result<Arc<CertifiedKey>> {
        let chain = certificates(&self.certificate)?;
        let shown = self.key.display();
        // The parser's own error could quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?)
            .map_err(|_| anyhow!("{shown} holds no private key in PEM without a passphrase"))?;
        let pair = CertifiedKey::from_der(chain, key, &crypto_provider()).with_context(|| {
            format!("cannot use {shown} as the key of {}", self.certificate.display())
        })?;
        Ok(pair.into())
    }

    fn modification_times(&self) -> [Option<SystemTime>; 2] {
        [&self.certificate, &self.key].map(|path| fs::metadata(path).ok()?.modified().ok())
    }
}

/// A daemon outlives its certificate, so it loads the files again whenever they change.
#[derive(Debug)]
struct ReloadingCertificate {
    identity: Identity,
    loaded: Mutex<Loaded>,
}

#[derive(Debug)]
struct Loaded {
    modification_times: [Option<SystemTime>; 2],
    pair: Arc<CertifiedKey>,
}

impl ResolvesServerCert for ReloadingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let modification_times = self.identity.modification_times();
        if modification_times != loaded.modification_times {
            loaded.modification_times = modification_times;
            match self.identity.load() {
                Ok(pair) => loaded.pair = pair,
                Err(error) => tracing::warn!("keeping the previous certificate: {error:#}"),
            }
        }
        Some(loaded.pair.clone())
    }
}

pub struct Server(ServerConfig);

impl Server {
    /// With a `client_ca`, a client must show a certificate that it signed.
    pub fn new(identity: Identity, client_ca: Option<&Path>) -> Result<Self> {
        let verifier = match client_ca {
            Some(path) => {
                WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), crypto_provider())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let loaded = Mutex::new(Loaded {
            modification_times: identity.modification_times(),
            pair: identity.load()?,
        });
        Ok(Self(
            ServerConfig::builder_with_provider(crypto_provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(Arc::new(ReloadingCertificate { identity, loaded })),
        ))
    }

    /// `protocol` is the one that ALPN offers, such as `h2`.
    pub fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}

/// The client's side of TLS, for gRPC. It trusts `ca`, or else the system's authorities.
pub fn connector(ca: Option<&Path>, identity: Option<&Identity>) -> Result<TlsConnector> {
    let roots = ca.map(roots).transpose()?.unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match identity.map(Identity::load).transpose()? {
        Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec!["h2".into()];
    Ok(Arc::new(config).into())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is too large for PEM", path.display());
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    (all.ok().filter(|all| !all.is_empty()))
        .with_context(|| format!("{} holds no certificate in PEM", path.display()))
}

fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .with_context(|| format!("cannot use {} as an authority", path.display()))?;
    }
    Ok(roots)
}
