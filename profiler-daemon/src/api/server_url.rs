//! How a client reaches a server over TCP.

use std::{io, net::IpAddr};

use anyhow::{Context, Result, anyhow};
use axum::http::Uri;
use rustls::{CertificateError, pki_types::ServerName};
use tokio::{net::TcpStream, time};
use tokio_rustls::TlsConnector;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    client::{Bearer, Client, channel_over},
    proto::profiler_client::ProfilerClient,
};
use crate::{net, net::Token};

/// The port of `--listen` and `--server`, if the address has none.
pub const DEFAULT_PORT: u16 = 7098;

#[derive(Debug, PartialEq)]
pub struct ServerUrl {
    pub is_encrypted: bool,
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
}

impl ServerUrl {
    /// With no scheme, TLS is used if `wants_tls` is set or the host is not loopback.
    /// An error does not quote the input, which may hold a password.
    pub fn parse(input: &str, wants_tls: bool) -> Result<Self, &'static str> {
        let expected = "--server must be like https://HOST:7098, or http://127.0.0.1:7098";
        let text = input.trim().trim_end_matches('/').to_lowercase();
        if text.contains('@') {
            return Err("--server takes no user or password: use --token-file or PROFILER_TOKEN");
        }
        let uri: Uri = text.parse().map_err(|_| expected)?;
        let authority = uri.authority().ok_or(expected)?;
        let has_bad_port = authority.port().is_none() && authority.host() != authority.as_str();
        if has_bad_port || authority.host().is_empty() || !text.ends_with(authority.as_str()) {
            return Err(expected);
        }
        let mut url = Self { is_encrypted: true, host: authority.host().into(), port: 0 };
        (url.is_encrypted, url.port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            None => (wants_tls || !url.is_loopback(), DEFAULT_PORT),
            Some(_) => return Err(expected),
        };
        Ok(Self { port: authority.port_u16().unwrap_or(url.port), ..url })
    }

    fn name(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.name().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// The connection is encrypted if and only if `tls` is given.
    pub async fn connect(&self, tls: Option<TlsConnector>, token: Option<Token>) -> Result<Client> {
        let bearer = Bearer::new(token)?;
        let channel = time::timeout(net::REQUEST_TIMEOUT, self.open(tls)).await;
        let channel = channel
            .unwrap_or_else(|_| Err(anyhow!("no answer in {:?}", net::REQUEST_TIMEOUT)))
            .with_context(|| format!("cannot connect to {self}"))?;
        Ok(ProfilerClient::with_interceptor(channel, bearer))
    }

    async fn open(&self, tls: Option<TlsConnector>) -> Result<tonic::transport::Channel> {
        let stream = TcpStream::connect((self.name(), self.port)).await?;
        net::set_tcp_options(&stream)?;
        let origin = self.to_string().parse()?;
        let (channel, advice) = match tls {
            Some(tls) => {
                let name = ServerName::try_from(self.name().to_owned())?;
                let stream = tls.connect(name, stream).await.map_err(explain)?;
                let advice = "it may want a --client-cert that its --tls-client-ca has signed";
                (channel_over(stream, origin).await, advice)
            }
            None => {
                let advice = "it may want https://, or this is not its --listen address";
                (channel_over(stream, origin).await, advice)
            }
        };
        // TLS 1.3 refuses a client only after the handshake, so only a first call shows whether it did.
        let hung_up = || anyhow!("the server hung up: {advice}");
        let channel = channel.map_err(|_| hung_up())?;
        match HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await {
            Err(status) if std::error::Error::source(&status).is_some() => Err(hung_up()),
            _ => Ok(channel),
        }
    }
}

impl std::fmt::Display for ServerUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = if self.is_encrypted { "https" } else { "http" };
        write!(out, "{scheme}://{}:{}", self.host, self.port)
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    use rustls::Error::InvalidCertificate;
    let advice = match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => "give the authority that signed it with --server-ca",
        Some(InvalidCertificate(CertificateError::Other(_))) => {
            "the server's own certificate must have a subjectAltName, and not be marked as a CA"
        }
        Some(InvalidCertificate(_)) => return error.into(),
        _ => "it may want http://, or a --client-cert, or this is not its --listen address",
    };
    anyhow!("{error}: {advice}")
}

#[test]
fn urls_as_people_type_them() {
    let parse = |input| ServerUrl::parse(input, false).map(|url| url.to_string());
    for (input, url) in [
        (" HTTPS://Node-1:9000/\n", "https://node-1:9000"),
        ("https://node-1", "https://node-1:443"),
        ("node-1", "https://node-1:7098"),
        ("192.0.2.1:9000", "https://192.0.2.1:9000"),
        ("localhost:9000", "http://localhost:9000"),
        ("[::1]", "http://[::1]:7098"),
    ] {
        assert_eq!(parse(input).as_deref(), Ok(url));
    }
    assert!(ServerUrl::parse("localhost", true).unwrap().is_encrypted);
    for input in ["", "ftp://a", "https://a/b", "https://a?b", "a:70000", "a:b", ":1", "a:b@c"] {
        assert!(parse(input).is_err(), "{input}");
    }
}
