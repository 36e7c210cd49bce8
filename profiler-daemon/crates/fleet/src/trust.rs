//! The certificates of outbound connections.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

/// Whom to trust, and how to identify ourselves. Each is PEM text that is known to parse.
#[derive(Clone, Default)]
pub struct Trust {
    /// Certificate authorities to trust in place of the system's.
    pub authorities: Option<Vec<u8>>,
    /// Our certificate, and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Trust {
    pub fn read(authorities: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        let identity = identity.map(|(certificate, key)| {
            anyhow::Ok((
                pem::<CertificateDer>(certificate, "certificate")?,
                pem::<PrivateKeyDer>(key, "private key")?,
            ))
        });
        let authorities = authorities.map(|path| pem::<CertificateDer>(path, "certificate"));
        Ok(Self { authorities: authorities.transpose()?, identity: identity.transpose()? })
    }

    pub fn for_http(&self) -> Result<TlsConfig> {
        let certificates = |pem: &[u8]| -> Vec<_> {
            let certificate = |item| match item {
                Ok(PemItem::Certificate(it)) => Some(it),
                _ => None,
            };
            parse_pem(pem).filter_map(certificate).collect()
        };
        let system = || {
            let found = rustls_native_certs::load_native_certs().certs;
            found.iter().map(|it| Certificate::from_der(it).to_owned()).collect()
        };
        let roots = self.authorities.as_deref().map_or_else(system, certificates);
        let identity = self.identity.as_ref().map(|(chain, key)| {
            PrivateKey::from_pem(key)
                .map(|key| ClientCert::new_with_certs(&certificates(chain), key))
        });
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(RootCerts::new_with_certs(&roots))
            .client_cert(identity.transpose()?)
            .build())
    }
}

fn pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(T::from_pem_slice(&bytes).is_ok(), "{} holds no {what} in PEM form", path.display());
    Ok(bytes)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
pub fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
