//! The options for shipping over OTLP.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fleet::{
    Destination, Trust,
    otlp::{Access, Header, Otlp, Receiver},
};
use tonic::transport::Uri;

use super::{report, review::require, usage::Usage, values};

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub struct OtlpArguments {
    /// A receiver of OpenTelemetry profiles over gRPC: http://HOST:4317, or https://HOST
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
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
        ];
        require(&details, ("--otlp", self.otlp.is_some()), "it is sent only to that receiver")?;
        Ok(self.uri()?.map(|uri| uri.scheme_str() == Some("https")))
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
        let sink = Box::new(Otlp::new(Receiver::new(uri, trust, access)?));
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
    let url: Uri = input.trim().to_lowercase().parse().ok().context(FORM)?;
    let authority = url.authority().context(FORM)?;
    let has_bad_port = authority.as_str() != authority.host() && authority.port().is_none();
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https"))
            && !authority.host().is_empty()
            && !has_bad_port,
        FORM
    );
    ensure!(
        url.path() == "/" && url.query().is_none(),
        "only gRPC is spoken, so give no path, and the receiver's gRPC port (a collector's is 4317)"
    );
    Ok(url)
}

fn header(input: &str) -> Result<Header> {
    const FORM: &str = "expected KEY=VALUE in printable ASCII, such as X-Scope-OrgID=team-a";
    let (key, value) = input.split_once(['=', ':']).filter(|_| input.is_ascii()).context(FORM)?;
    let key = key.trim().to_lowercase();
    ensure!(
        key != "authorization",
        "it would show in the list of processes: give --otlp-token-file or PROFILER_OTLP_TOKEN, and --otlp-user for basic authentication"
    );
    let is_reserved = ["content-type", "te", "user-agent", "host", "connection"].contains(&&*key);
    ensure!(!is_reserved && !key.starts_with("grpc-"), "gRPC sets {key} itself");
    key.parse().ok().zip(value.trim().parse().ok()).context(FORM)
}

#[test]
fn urls_and_headers_as_people_type_them() {
    for input in ["http://box:4317", " HTTP://Box:4317/ "] {
        assert_eq!(url(input).unwrap(), "http://box:4317/");
    }
    let private = ["https://box", "http://[::1]:1", "http://localhost:1", "http://box"];
    assert_eq!(private.map(|it| is_private(&url(it).unwrap())), [true, true, true, false]);
    for input in [
        "",
        "box:4317",
        "grpc://box",
        "http://:1",
        "http://box:hunter2",
        "http://me:hunter2@box",
        "http://box/hunter2",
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
