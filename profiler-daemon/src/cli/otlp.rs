//! The options for shipping over OTLP.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fleet::{
    Destination, Trust,
    otlp::{Access, Header, Omitted, Otlp, Protocol, Receiver},
};
use tonic::transport::Uri;

use super::{report, review::require, usage::Usage, values};

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub struct OtlpArguments {
    /// A receiver of OpenTelemetry profiles: http://HOST:4317, or https://HOST
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// How to reach it [default: http if the URL has a path, and otherwise grpc]
    #[arg(long, value_name = "grpc|http", value_parser = protocol)]
    otlp_protocol: Option<Protocol>,
    /// Leave out attributes that make too many series there, such as thread.id,process.pid
    #[arg(long, value_name = "ATTRIBUTES", value_delimiter = ',', value_parser = attribute)]
    otlp_omit: Vec<&'static str>,
    /// The file with its bearer token [default: the token in PROFILER_OTLP_TOKEN]
    #[arg(long, value_name = "FILE")]
    otlp_token_file: Option<PathBuf>,
    /// Use basic authentication, with the token as this user's password
    #[arg(long, value_name = "USER", value_parser = values::text)]
    otlp_user: Option<String>,
    /// A further header for it, such as X-Scope-OrgID=team-a
    #[arg(long, value_name = "KEY=VALUE")]
    otlp_header: Vec<String>,
}

impl OtlpArguments {
    /// Returns whether the receiver is reached over TLS, or `None` if there is no receiver.
    pub fn review(&self) -> Result<Option<bool>> {
        let details = [
            ("--otlp-token-file", self.otlp_token_file.is_some()),
            ("--otlp-user", self.otlp_user.is_some()),
            ("--otlp-header", !self.otlp_header.is_empty()),
            ("--otlp-protocol", self.otlp_protocol.is_some()),
            ("--otlp-omit", !self.otlp_omit.is_empty()),
        ];
        require(&details, ("--otlp", self.otlp.is_some()), "it is only for that receiver")?;
        let Some(uri) = self.uri()? else { return Ok(None) };
        ensure!(
            uri.path() == "/" || self.otlp_protocol != Some(Protocol::Grpc),
            Usage(
                "--otlp-protocol grpc cannot be used with a path in --otlp: gRPC has none".into()
            )
        );
        Ok(Some(uri.scheme_str() == Some("https")))
    }

    fn uri(&self) -> Result<Option<Uri>> {
        let uri = self.otlp.as_deref().map(url).transpose();
        Ok(uri.map_err(|why| Usage(format!("--otlp: {why}")))?)
    }

    pub fn destination(self, trust: &Trust) -> Result<Option<Destination>> {
        let Some(uri) = self.uri()? else { return Ok(None) };
        let headers = self.otlp_header.iter().map(|input| header(input)).collect::<Result<_>>();
        let headers = headers.map_err(|why| Usage(format!("--otlp-header: {why}")))?;
        let access = Access { token_file: self.otlp_token_file, user: self.otlp_user, headers };
        let url = uri.to_string().trim_end_matches('/').to_owned();
        if access.token()?.is_some() && !is_private(&uri) {
            report::say(&format!("warning: the token goes to {url} unencrypted: use https://"));
        }
        let by_path = if uri.path() == "/" { Protocol::Grpc } else { Protocol::Http };
        let receiver = Receiver::new(uri, self.otlp_protocol.unwrap_or(by_path), trust, access)?;
        let sink = Box::new(Otlp::new(receiver, Omitted(self.otlp_omit)));
        Ok(Some(Destination { name: "otlp", url, sink }))
    }
}

/// Whether what is sent there is safe from the network: it is encrypted, or stays on this host.
fn is_private(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme_str() == Some("https")
        || host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// No error of this function or of `header` quotes the input, which may hold a secret.
fn url(input: &str) -> Result<Uri> {
    const FORM: &str = "expected http://HOST:PORT, or https://HOST:PORT for TLS";
    ensure!(
        !input.contains('@'),
        "credentials in the URL would show in the list of processes: give --otlp-user, and --otlp-token-file or PROFILER_OTLP_TOKEN"
    );
    let input = input.trim();
    let origin_bytes = input.match_indices('/').nth(2).map_or(input.len(), |(at, _)| at);
    let (origin, path) = input.split_at(origin_bytes);
    let url: Uri = format!("{}{path}", origin.to_lowercase()).parse().ok().context(FORM)?;
    let authority = url.authority().context(FORM)?;
    let has_bad_port = authority.as_str() != authority.host() && authority.port().is_none();
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https"))
            && !authority.host().is_empty()
            && !has_bad_port,
        FORM
    );
    ensure!(url.query().is_none(), "give no query; a key belongs in --otlp-header");
    Ok(url)
}

fn protocol(input: &str) -> Result<Protocol, &'static str> {
    match input.trim().to_lowercase().as_str() {
        "grpc" => Ok(Protocol::Grpc),
        // This is how OpenTelemetry's own settings spell it.
        "http" | "http/protobuf" => Ok(Protocol::Http),
        _ => Err("expected grpc or http"),
    }
}

fn attribute(input: &str) -> Result<&'static str, String> {
    let name = input.trim().to_lowercase().replace('_', ".");
    let known = Omitted::CHOICES.into_iter().find(|it| *it == name);
    known.ok_or_else(|| format!("expected some of {}", Omitted::CHOICES.join(", ")))
}

fn header(input: &str) -> Result<Header> {
    const FORM: &str = "expected KEY=VALUE in printable ASCII, such as X-Scope-OrgID=team-a";
    let (key, value) = input.split_once(['=', ':']).filter(|_| input.is_ascii()).context(FORM)?;
    let key = key.trim().to_lowercase();
    ensure!(
        key != "authorization",
        "it would show in the list of processes: give --otlp-token-file or PROFILER_OTLP_TOKEN, and --otlp-user for basic authentication"
    );
    let is_reserved = ["te", "user-agent", "host", "connection"].contains(&&*key)
        || ["content-type", "content-encoding", "content-length"].contains(&&*key);
    ensure!(!is_reserved && !key.starts_with("grpc-"), "the protocol sets {key} itself");
    key.parse().ok().zip(value.trim().parse().ok()).context(FORM)
}

#[test]
fn urls_and_headers_as_people_type_them() {
    for input in ["http://box:4317", " HTTP://Box:4317/ "] {
        assert_eq!(url(input).unwrap(), "http://box:4317/");
    }
    assert_eq!(url("HTTPS://Box/Team/otlp").unwrap().to_string(), "https://box/Team/otlp");
    let private = ["https://box", "http://[::1]:1", "http://localhost:1", "http://box"];
    assert_eq!(private.map(|it| is_private(&url(it).unwrap())), [true, true, true, false]);
    for input in [
        "",
        "box:4317",
        "grpc://box",
        "http://:1",
        "http://box:hunter2",
        "http://me:hunter2@box",
        "http://box?hunter2",
    ] {
        assert!(!url(input).unwrap_err().to_string().contains("hunter2"), "{input}");
    }
    for input in ["X-Scope-OrgID=a=b", " x-scope-orgid: a=b "] {
        let (key, value) = header(input).unwrap();
        assert_eq!((key.as_str(), value.to_str().unwrap()), ("x-scope-orgid", "a=b"));
    }
    for input in [
        "hunter2",
        "Authorization=hunter2",
        "a b=hunter2",
        "a=hunter2\r\nb",
        "a=hunter2é",
        "a-bin=hunter2",
        "grpc-timeout=hunter2",
    ] {
        assert!(!header(input).unwrap_err().to_string().contains("hunter2"), "{input}");
    }
}
