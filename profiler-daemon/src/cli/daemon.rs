//! `profiler run`

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;

use super::{
    args::{self, DEFAULT_SOCKET},
    page, report,
    sampling::{Interrupts, SamplingArguments, Session},
    time,
};
use crate::{
    api::{Service, Socket},
    store::{Limits, Reader},
    web,
};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Where history is kept
    #[arg(long, value_name = "DIR", default_value = "/var/lib/profiler")]
    data_dir: PathBuf,
    /// Where gRPC is served, to this user alone
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Where the web page is served: a loopback address, a port, or off [default: 127.0.0.1:7097,
    /// or a free port if that is taken]
    #[arg(long, value_name = "ADDR|off", value_parser = page::address)]
    http: Option<page::Address>,
    /// Delete history older than this
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = time::duration)]
    retention: Duration,
    /// Delete the oldest history to stay below this size
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = args::disk_size)]
    max_disk: u64,
    #[command(flatten)]
    sampling: SamplingArguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { data_dir, socket: socket_path, http, retention, max_disk, sampling } =
        arguments;
    let mut interrupts = Interrupts::catch()?;
    let Session { mut pipeline, live, .. } =
        sampling.start(&data_dir, Limits { retention, max_bytes: max_disk }, false)?;
    let served = async {
        let mut socket = Socket::bind(&socket_path)?;
        let frequency = live.options.capture.frequency;
        let page = page::listen(http).await?;
        let service = Service::new(Reader::open(&data_dir, Some(retention))?, Some(live));
        report::say(&format!(
            "Sampling every CPU at {frequency} Hz into {}. In another terminal, try:",
            data_dir.display()
        ));
        let profiler = own_command();
        let source = if socket_path.as_os_str() == DEFAULT_SOCKET {
            String::new()
        } else {
            format!(" --socket {}", socket_path.display())
        };
        for example in ["top", "ps", "export --last 1m -o flame.svg"] {
            report::say(&format!("  {profiler} {example}{source}"));
        }
        let page_url = page.as_ref().map(web::Server::url).unwrap_or_default();
        if let Some(page) = page {
            page::announce(&page, &format!("{profiler} status{source}"));
            tokio::spawn(page.serve(service.clone()));
        }
        tokio::select! {
            outcome = socket.serve(service.with_page_url(page_url)) => outcome,
            () = interrupts.next() => Ok(()),
            () = pipeline.failed() => Ok(()),
        }
    };
    served.await.and(pipeline.stop())
}

/// How the user started us.
fn own_command() -> String {
    let sudo = if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
    format!("{sudo}{}", std::env::args_os().next().unwrap_or_default().display())
}
