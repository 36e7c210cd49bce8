//! `--http`: where the web page listens, and how its link is told.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use anyhow::{Result, anyhow};

use super::report;
use crate::web::Server;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const DEFAULT_PORT: u16 = 7097;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Address {
    Off,
    At(SocketAddr),
}

pub fn address(input: &str) -> Result<Address, String> {
    let text = input.trim().to_lowercase();
    if ["off", "none", "no", "false"].contains(&&*text) {
        return Ok(Address::Off);
    }
    let text =
        text.trim_start_matches("http://").trim_end_matches('/').replace("localhost", "127.0.0.1");
    let port = text.strip_prefix(':').unwrap_or(&text).parse().map(|port| (LOOPBACK, port).into());
    let host = text.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
    let address: SocketAddr = (port.ok().or(host.ok()).or(text.parse().ok()))
        .ok_or("expected a loopback address such as 127.0.0.1:7097, a port, or off")?;
    if !address.ip().is_loopback() {
        let port = address.port();
        return Err(format!(
            "the page is not encrypted, so it listens on loopback only: give 127.0.0.1:{port}, and \
             from another machine run `ssh -L {port}:127.0.0.1:{port} HOST`"
        ));
    }
    Ok(Address::At(address))
}

/// Only an address that was asked for keeps the daemon from starting.
pub async fn listen(address: Option<Address>) -> Result<Option<Server>> {
    match address {
        Some(Address::Off) => Ok(None),
        Some(Address::At(address)) => Server::bind(address).await.map(Some).map_err(|error| {
            anyhow!(
                "cannot serve the page on {address}: {error}; choose another --http, or --http off"
            )
        }),
        None => {
            let server = match Server::bind((LOOPBACK, DEFAULT_PORT).into()).await {
                Err(_) => Server::bind((LOOPBACK, 0).into()).await,
                server => server,
            };
            let warn = |error: &io::Error| {
                report::say(&format!(
                    "warning: there is no web page: cannot listen on {LOOPBACK}: {error}"
                ))
            };
            Ok(server.inspect_err(warn).ok())
        }
    }
}

pub fn announce(server: &Server, status_command: &str) {
    report::say(&if others_can_read_our_messages() {
        format!(
            "The page is on {}. Other users can read this log, so `{status_command}` gives the link.",
            server.address
        )
    } else {
        format!("Or open {}", server.url())
    });
}

/// That is, standard error is the journal, or a file that is open to others and within their reach.
fn others_can_read_our_messages() -> bool {
    const STDERR: &str = "/proc/self/fd/2";
    let (Ok(target), Ok(path)) = (fs::metadata(STDERR), fs::read_link(STDERR)) else {
        return !io::IsTerminal::is_terminal(&io::stderr());
    };
    if target.file_type().is_socket() {
        return std::env::var_os("JOURNAL_STREAM").is_some();
    }
    let is_private = |folder| fs::metadata(folder).is_ok_and(|it| it.mode() & 0o011 == 0);
    target.is_file() && target.mode() & 0o044 != 0 && !path.ancestors().skip(1).any(is_private)
}

#[test]
fn addresses_as_people_type_them() {
    let at = |text: &str| Ok(Address::At(text.parse().unwrap()));
    for input in ["8080", ":8080", "127.0.0.1:8080", " LocalHost:8080", "http://localhost:8080/"] {
        assert_eq!(address(input), at("127.0.0.1:8080"), "{input}");
    }
    assert_eq!(address("[::1]:0"), at("[::1]:0"));
    assert_eq!(address("localhost"), at("127.0.0.1:7097"));
    assert_eq!(address("OFF"), Ok(Address::Off));
    for input in ["0.0.0.0:80", "[::]:80", "192.0.2.1"] {
        assert!(address(input).unwrap_err().contains("ssh -L"), "{input}");
    }
    for input in ["", "70000", "example.com:80", "localhost.example.com:80"] {
        assert!(address(input).unwrap_err().contains("expected"), "{input}");
    }
}
