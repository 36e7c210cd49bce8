//! A debuginfod server, or a symbol server of the kind that Microsoft runs.

use std::{io::Read, time::Duration};

use anyhow::{Context, Result, ensure};
use ureq::{
    Agent,
    http::{StatusCode, Uri},
};

/// A debuginfod server may have to unpack a large package first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct Server {
    url: String,
    /// For messages. The URL may hold a password, or a token in its path.
    pub name: String,
    agent: Agent,
}

impl Server {
    pub fn new(url: String) -> Result<Self> {
        let is_http =
            |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        let uri = url.parse().ok().filter(|uri| is_http(uri) && uri.host().is_some());
        let uri = uri.context(
            "a URL in --symbols must be http:// or https://, a host, and perhaps a path",
        )?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let name = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_global(Some(DOWNLOAD_TIMEOUT))
            .tls_config(fleet::Trust::default().for_http()?);
        Ok(Self { url, name, agent: config.build().into() })
    }

    /// The bytes of the debug file for a build id in hexadecimal, if the server has one.
    pub fn get(&self, id: &str) -> Result<Option<impl Read + use<>>> {
        let mut statuses = vec![];
        // Microsoft's kind pads an id to 20 bytes.
        for path in [
            format!("buildid/{id}/debuginfo"),
            format!("_.debug/elf-buildid-sym-{id:0<40}/_.debug"),
        ] {
            let response = self.agent.get(format!("{}/{path}", self.url)).call()?;
            if response.status() == StatusCode::OK {
                ensure!(
                    response.body().content_length().unwrap_or(0) <= MAX_FILE_BYTES,
                    too_large()
                );
                return Ok(Some(response.into_body().into_reader()));
            }
            statuses.push(response.status());
        }
        // Each kind of server has its own answer to the other's path, so a 404 for either is a miss.
        ensure!(statuses.contains(&StatusCode::NOT_FOUND), "it answered {}", statuses[0]);
        Ok(None)
    }
}

pub fn too_large() -> String {
    format!("its file is larger than {} MiB", MAX_FILE_BYTES >> 20)
}
