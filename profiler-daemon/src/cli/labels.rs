//! The options that say where further labels of processes come from.

use std::{path::PathBuf, sync::Arc};

use agent::process::LabelSources;
use anyhow::{Context, Result, ensure};
use clap::Args;
use tonic::transport::Uri;

use super::{review::require, usage::Usage, values};
use crate::kubernetes::{Api, PodCache};

const MAX_KEPT: usize = 32;
const IN_CLUSTER: &str = "in-cluster";
const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Args)]
#[command(next_help_heading = "Labels")]
pub struct LabelArguments {
    /// Keep this label of pods and of Docker's containers, as pod.KEY and container.KEY
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    keep_label: Vec<String>,
    /// Ask Kubernetes for each pod's workload, node and labels: in-cluster, or the API server's URL
    #[arg(long, value_name = "in-cluster|URL|off", value_parser = server)]
    kubernetes_api: Option<Server>,
    /// The folder with `token` and `ca.crt` for it [default: the pod's service account]
    #[arg(long, value_name = "DIR")]
    kubernetes_account: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
enum Server {
    Off,
    InCluster,
    At(String),
}

fn key(input: &str) -> Result<String, &'static str> {
    let key = values::text(input)?.to_lowercase();
    match key.contains(['=', '*']) {
        true => Err("expected a label's whole key with no value, such as app.kubernetes.io/name"),
        false => Ok(key),
    }
}

fn server(input: &str) -> Result<Server, &'static str> {
    let text = input.trim().trim_end_matches('/').to_lowercase();
    let is_origin = |url: Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.path_and_query().is_none_or(|it| it == "/")
            && !text.contains('@')
    };
    match text.replace(['_', ' '], "-").as_str() {
        IN_CLUSTER | "incluster" => Ok(Server::InCluster),
        "off" | "none" => Ok(Server::Off),
        _ if text.parse().is_ok_and(is_origin) => Ok(Server::At(text)),
        _ => Err("expected in-cluster, off, or a URL such as https://10.0.0.1:6443"),
    }
}

impl LabelArguments {
    pub fn review(&self) -> Result<()> {
        ensure!(
            self.keep_label.len() <= MAX_KEPT,
            Usage(format!("give --keep-label at most {MAX_KEPT} keys"))
        );
        let takes_token = match &self.kubernetes_api {
            Some(Server::At(url)) => url.starts_with("https://"),
            other => *other == Some(Server::InCluster),
        };
        require(
            &[("--kubernetes-account", self.kubernetes_account.is_some())],
            ("--kubernetes-api", takes_token),
            "its token is sent only to that server, and only over https://",
        )
    }

    /// Reads the account's files. It contacts no server.
    pub fn start(&self) -> Result<LabelSources> {
        let kept: Arc<[String]> = self.keep_label.clone().into();
        let url = match &self.kubernetes_api {
            None | Some(Server::Off) => return Ok(LabelSources { kept, pods: None }),
            Some(Server::InCluster) => url_in_cluster()?,
            Some(Server::At(url)) => url.clone(),
        };
        let account = self.kubernetes_account.clone().unwrap_or_else(|| POD_ACCOUNT.into());
        let api = Api::new(url, &account).context(
            "--kubernetes-api needs a service account: mount its token, or give --kubernetes-account",
        )?;
        Ok(LabelSources { pods: Some(PodCache::start(api, kept.clone())?), kept })
    }
}

fn url_in_cluster() -> Result<String> {
    let variable = |name| {
        std::env::var(name).map_err(|_| {
            Usage(format!(
                "--kubernetes-api {IN_CLUSTER} works only in a pod, where {name} is set: give a URL"
            ))
        })
    };
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(format!("https://{host}:{port}"))
}

#[test]
fn servers_as_people_type_them() {
    assert_eq!(server(" In_Cluster"), Ok(Server::InCluster));
    assert_eq!(server("HTTPS://Box:6443/"), Ok(Server::At("https://box:6443".into())));
    for input in ["", "box:6443", "https://me:secret@box", "https://box/api"] {
        assert!(server(input).is_err(), "{input}");
    }
}
