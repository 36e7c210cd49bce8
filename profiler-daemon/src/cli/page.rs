//! `--http`: where the web page listens, and how its link is printed.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

use super::{
    address::{Address, LOOPBACK, PAGE_PORT},
    report,
};
use crate::web::Server;

/// Failing to listen is an error only if the user chose the address. Otherwise we try the default
/// port, then any free port, and then go on without the page.
pub async fn listen(address: Option<Address>) -> Result<Option<TcpListener>> {
    match address {
        Some(Address::Off) => Ok(None),
        Some(Address::At(address)) => TcpListener::bind(address).await.map(Some).map_err(|error| {
            anyhow!(
                "cannot serve the page on {address}: {error}; choose another --http, or --http off"
            )
        }),
        None => {
            let listener = match TcpListener::bind((LOOPBACK, PAGE_PORT)).await {
                Err(_) => TcpListener::bind((LOOPBACK, 0)).await,
                listener => listener,
            };
            let warn = |error: &io::Error| {
                report::say(&format!(
                    "warning: there is no web page: cannot listen on {LOOPBACK}: {error}"
                ))
            };
            Ok(listener.inspect_err(warn).ok())
        }
    }
}

pub fn announce(server: &Server, status_command: &str) {
    report::say(&if server.link() != server.url && others_can_read_stderr() {
        format!(
            "The page is on {}. Other users can read this log, so `{status_command}` gives the link.",
            server.url
        )
    } else {
        format!("Or open {}", server.link())
    });
}

/// Whether standard error is the journal, or a file that other users can reach and read.
fn others_can_read_stderr() -> bool {
    const STDERR: &str = "/proc/self/fd/2";
    let (Ok(target), Ok(path)) = (fs::metadata(STDERR), fs::read_link(STDERR)) else {
        return !io::IsTerminal::is_terminal(&io::stderr());
    };
    if target.file_type().is_socket() {
        return std::env::var_os("JOURNAL_STREAM").is_some();
    }
    let is_private =
        |folder| fs::metadata(folder).is_ok_and(|metadata| metadata.mode() & 0o011 == 0);
    target.is_file() && target.mode() & 0o044 != 0 && !path.ancestors().skip(1).any(is_private)
}
