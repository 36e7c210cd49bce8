//! Where a query goes: a socket, a server or a data folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use history::store::Reader;

use super::{
    defaults::DEFAULT_SOCKET,
    review::{Given, Review, at_most_one, certificate_and_key, names},
    usage::Usage,
};
use crate::{
    api,
    api::{Client, ServerUrl, Service},
    net::{Token, tls},
    symbols::DebugFiles,
};

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct Source {
    #[arg(long, value_name = "PATH", help = format!("The daemon's socket [default: {DEFAULT_SOCKET}]"))]
    socket: Option<PathBuf>,
    /// Read this data folder instead of asking a daemon
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Ask the server that listens here, such as https://HOST:7098
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Trust this authority for the server's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,
    /// Show this certificate to the server
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// The key of --client-cert
    #[arg(long, value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// Send the server the token in this file [default: the one in PROFILER_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send the token even over http:// to another host
    #[arg(long)]
    insecure: bool,
}

impl Source {
    pub fn given(&self) -> [Given; 3] {
        [
            ("--socket", self.socket.is_some()),
            ("--data-dir", self.data_dir.is_some()),
            ("--server", self.server.is_some()),
        ]
    }

    /// These options as they would be typed, with a space before each.
    pub fn as_options(&self) -> String {
        let paths = [
            ("socket", &self.socket),
            ("data-dir", &self.data_dir),
            ("server-ca", &self.server_ca),
            ("client-cert", &self.client_cert),
            ("client-key", &self.client_key),
            ("token-file", &self.token_file),
        ];
        let paths = paths.into_iter().filter_map(|(option, path)| {
            Some(api::shell_option(option, &path.as_ref()?.to_string_lossy()))
        });
        let server = self.server.iter().map(|url| api::shell_option("server", url));
        server.chain(paths).chain(self.insecure.then(|| " --insecure".into())).collect()
    }

    pub fn review(&self, review: &mut Review) -> Result<()> {
        let sources = self.given();
        at_most_one(&sources, "a query has one source; keep one of them")?;
        let certificate = ("--client-cert", self.client_cert.is_some());
        let key = ("--client-key", self.client_key.is_some());
        certificate_and_key(certificate, key)?;

        let tls = [("--server-ca", self.server_ca.is_some()), certificate, key];
        let insecure = ("--insecure", self.insecure);
        let Some(url) = &self.server else {
            let when = match names(&sources).first() {
                Some(source) => format!("with {source}"),
                None => "with the daemon's socket".into(),
            };
            let token = ("--token-file", self.token_file.is_some());
            let options = [&tls[..], &[token, insecure]].concat();
            review.no_effect(&options, &when, "it is only for a connection to --server");
            return Ok(());
        };
        if self.parse_url(url)?.is_encrypted {
            let cause =
                "it only lets the token be sent over http://, and the certificate is still checked";
            review.no_effect(&[insecure], "with a --server that uses TLS", cause);
        } else {
            let cause = "the connection is not encrypted; use https://";
            review.no_effect(&tls, "with an http:// URL in --server", cause);
        }
        Ok(())
    }

    fn parse_url(&self, url: &str) -> Result<ServerUrl> {
        let wants_tls = self.server_ca.is_some() || self.client_cert.is_some();
        Ok(ServerUrl::parse(url, wants_tls).map_err(|why| Usage(why.into()))?)
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_with(None).await
    }

    /// Only a data folder is read with the `debug_files`.
    pub async fn connect_with(&self, debug_files: Option<DebugFiles>) -> Result<Client> {
        match (&self.server, &self.data_dir) {
            (Some(url), _) => self.connect_to(url).await,
            (None, Some(folder)) => {
                let service = Service::new(Reader::open(folder, None)?, None);
                api::connect_in_process(service.with_debug_files(debug_files)).await
            }
            (None, None) => {
                api::connect(self.socket.as_deref().unwrap_or(Path::new(DEFAULT_SOCKET))).await
            }
        }
    }

    async fn connect_to(&self, url: &str) -> Result<Client> {
        let identity = (self.client_cert.clone().zip(self.client_key.clone()))
            .map(|(certificate, key)| tls::Identity { certificate, key });
        let url = self.parse_url(url)?;
        let token = Token::configured(self.token_file.as_deref())?;
        ensure!(
            token.is_none() || url.is_encrypted || url.is_loopback() || self.insecure,
            Usage(format!("{url} would get the token unencrypted: use https://, or --insecure"))
        );
        let tls =
            url.is_encrypted.then(|| tls::connector(self.server_ca.as_deref(), identity.as_ref()));
        url.connect(tls.transpose()?, token).await
    }
}
