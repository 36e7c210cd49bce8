//! Addresses to listen on, as people type them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::api;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const PAGE_PORT: u16 = 7097;
const METRICS_PORT: u16 = 7099;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Address {
    Off,
    At(SocketAddr),
}

impl Address {
    pub fn get(self) -> Option<SocketAddr> {
        match self {
            Self::Off => None,
            Self::At(address) => Some(address),
        }
    }
}

pub fn for_page(input: &str) -> Result<Address, String> {
    parse(input, PAGE_PORT)
}

pub fn for_metrics(input: &str) -> Result<Address, String> {
    parse(input, METRICS_PORT)
}

pub fn for_grpc(input: &str) -> Result<Address, String> {
    parse(input, api::DEFAULT_PORT)
}

/// Whether listening on one of these keeps us from listening on the other.
pub fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let has_wildcard = one.ip().is_unspecified() || other.ip().is_unspecified();
    let shares_ip = one.ip() == other.ip() || has_wildcard && one.is_ipv4() == other.is_ipv4();
    // Port 0 asks for any free port.
    one.port() != 0 && one.port() == other.port() && shares_ip
}

/// A port alone means loopback, so that nothing is exposed to the network by accident.
fn parse(input: &str, default_port: u16) -> Result<Address, String> {
    let text = input.trim().to_lowercase();
    if ["off", "none", "no", "false"].contains(&&*text) {
        return Ok(Address::Off);
    }
    let text =
        text.trim_start_matches("http://").trim_end_matches('/').replace("localhost", "127.0.0.1");
    let port = text.strip_prefix(':').unwrap_or(&text).parse().map(|port| (LOOPBACK, port).into());
    let host = text.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, default_port));
    (port.ok().or(host.ok()).or(text.parse().ok())).map(Address::At).ok_or_else(|| {
        format!(
            "expected an address such as 127.0.0.1:{default_port} or 0.0.0.0:{default_port}, a port, or off"
        )
    })
}

#[test]
fn addresses_as_people_type_them() {
    let at = |text: &str| Ok(Address::At(text.parse().unwrap()));
    for input in ["8080", ":8080", "127.0.0.1:8080", " LocalHost:8080", "http://localhost:8080/"] {
        assert_eq!(for_page(input), at("127.0.0.1:8080"), "{input}");
    }
    assert_eq!(for_page("[::1]:0"), at("[::1]:0"));
    assert_eq!(for_page("localhost"), at("127.0.0.1:7097"));
    assert_eq!(for_grpc("::"), at("[::]:7098"));
    assert_eq!(for_page("OFF"), Ok(Address::Off));
    for input in ["", "70000", "example.com:80", "localhost.example.com:80"] {
        assert!(for_page(input).unwrap_err().contains("expected"), "{input}");
    }
}
