//! Where a query goes: a socket, a server or a data folder.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use history::store::Reader;

use super::{defaults::DEFAULT_SOCKET, usage::Usage};
use crate::{
    api,
    api::{Client, ServerUrl, Service},
    net::{Token, tls},
};

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct Source {
    /// The daemon's socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Read this data folder instead of asking a daemon
    #[arg(long, value_name = "DIR", conflicts_with = "socket")]
    data_dir: Option<PathBuf>,
    /// Ask the server that listens here, such as https://HOST:7098
    #[arg(long, value_name = "URL", conflicts_with_all = ["socket", "data_dir"])]
    server: Option<String>,
    /// Trust this authority for the server's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,
    /// Show this certificate to the server
    #[arg(long, value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// The key of --client-cert
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// Send the server the token in this file [default: the one in PROFILER_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send the token even over http:// to another host
    #[arg(long)]
    insecure: bool,
}

impl Source {
    pub async fn connect(&self) -> Result<Client> {
        match (&self.server, &self.data_dir) {
            (Some(url), _) => self.connect_to(url).await,
            (None, Some(folder)) => {
                api::connect_in_process(Service::new(Reader::open(folder, None)?, None)).await
            }
            (None, None) => api::connect(&self.socket).await,
        }
    }

    async fn connect_to(&self, url: &str) -> Result<Client> {
        let identity = (self.client_cert.clone().zip(self.client_key.clone()))
            .map(|(certificate, key)| tls::Identity { certificate, key });
        let wants_tls = self.server_ca.is_some() || identity.is_some();
        let url = ServerUrl::parse(url, wants_tls).map_err(|why| Usage(why.into()))?;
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
