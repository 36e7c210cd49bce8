//! The URL of a ClickHouse server.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// Scheme, host and port.
    pub origin: String,
    pub user: Option<String>,
    /// It has only characters that are safe in a statement.
    pub database: String,
    /// ClickHouse settings, which go with every request.
    pub settings: Vec<(String, String)>,
}

impl Address {
    /// No error duplicates the input, which may hold a password.
    pub fn parse(input: &str) -> Result<Self> {
        const FORM: &str =
            "expected a URL such as http://HOST:8123 or https://USER@HOST:8443/DATABASE";
        const PASSWORD: &str = "a password in the URL would show in the list of processes: \
            give --clickhouse-password-file, or set PROFILER_CLICKHOUSE_PASSWORD";
        let input = input.trim();
        let (scheme, rest) = input.split_once("://").unwrap_or(("", input));
        let scheme = scheme.to_lowercase();
        if !["", "http", "https"].contains(&&*scheme) {
            bail!("only ClickHouse's HTTP interface is spoken: {FORM}");
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        ensure!(!user.is_some_and(|it| it.contains(':')), PASSWORD);
        let uri: Uri = format!("http://{rest}").parse().ok().context(FORM)?;
        let authority = uri.authority().context(FORM)?;
        let has_bad_port = authority.as_str() != authority.host() && authority.port().is_none();
        ensure!(!authority.host().is_empty() && !has_bad_port, FORM);
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self {
            origin: match (&*scheme, authority.port()) {
                ("", None) => format!("http://{authority}:8123"),
                ("", Some(_)) => format!("http://{authority}"),
                _ => format!("{scheme}://{authority}"),
            },
            user: user.map(decode),
            database: uri.path().trim_matches('/').into(),
            settings: vec![],
        };
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (key, value) = pair.split_once('=').context(FORM)?;
            match &*decode(key).to_lowercase() {
                "password" => bail!(PASSWORD),
                "user" | "username" => address.user = Some(decode(value)),
                "database" => address.database = decode(value),
                // Inserts always wait, since a block must not count as shipped before it is stored.
                "wait_for_async_insert" => {}
                key => address.settings.push((key.into(), decode(value))),
            }
        }
        if address.database.is_empty() {
            address.database = "profiler".into();
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        ensure!(
            address.database.chars().all(is_plain),
            "the database's name may have letters, digits, _ and - only"
        );
        ensure!(!address.user.iter().any(|it| it.contains([':', '\n', '\r'])), FORM);
        Ok(address)
    }

    pub fn is_encrypted(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// Whether no other host can read what is sent.
    pub fn is_private(&self) -> bool {
        let uri: Uri = self.origin.parse().unwrap_or_default();
        let host = uri.host().unwrap_or("").trim_matches(['[', ']']);
        self.is_encrypted()
            || host == "localhost"
            || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.origin, self.database)
    }
}

#[test]
fn urls_as_people_type_them() {
    let shown = |input| Address::parse(input).unwrap().to_string();
    for input in [
        "db",
        " db:8123",
        "HTTP://db:8123/",
        "http://me@db:8123/profiler/",
        "db/?database=profiler",
    ] {
        assert_eq!(shown(input), "http://db:8123/profiler", "{input}");
    }
    let address = Address::parse("https://a%40b@[::1]:8443/x-1?async_insert=1").unwrap();
    assert_eq!(
        (address.to_string(), address.user),
        ("https://[::1]:8443/x-1".into(), Some("a@b".into()))
    );
    assert_eq!(shown("https://db/?user=me@example.com"), "https://db/profiler");
    assert_eq!(address.settings, [("async_insert".into(), "1".into())]);
    for input in [
        "http://me:hunter2@db",
        "me:hun/ter2@db",
        "db?Password=hun@ter2",
        "me:hun?ter2@db",
        "tcp://me:hunter2@db:9000",
        "db:hunter2",
        "db/hunter2`",
        "",
    ] {
        assert!(!format!("{:#}", Address::parse(input).unwrap_err()).contains("ter2"), "{input}");
    }
}
