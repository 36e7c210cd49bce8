//! Gets one object from the API server.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fleet::Trust;
use serde_json::Value;
use sys::Secret;
use ureq::Agent;

const PATIENCE: Duration = Duration::from_secs(5);
/// etcd stores no object above 1.5 MiB, which JSON can make larger.
const MAX_OBJECT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Resource {
    Pods,
    ReplicaSets,
    Jobs,
}

pub struct Api {
    url: String,
    agent: Agent,
    token_file: Option<PathBuf>,
}

impl Api {
    /// `account` is a folder with a service account's `token` and `ca.crt`. A server with an `http://`
    /// URL, such as `kubectl proxy`, is sent no token.
    pub fn new(url: String, account: &Path) -> Result<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(PATIENCE));
        let token_file = url.starts_with("https://").then(|| account.join("token"));
        if token_file.is_some() {
            let trust = Trust::read(Some(&account.join("ca.crt")), None)?;
            config = config.tls_config(trust.for_http()?);
        }
        let api = Self { url, agent: config.build().into(), token_file };
        api.token()?;
        Ok(api)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The kubelet replaces the token about once an hour, so it is read for each request.
    fn token(&self) -> Result<Option<Secret>> {
        self.token_file.as_deref().map(Secret::in_file).transpose()
    }

    /// Gives `None` if there is no such object.
    pub fn get(&self, resource: Resource, namespace: &str, name: &str) -> Result<Option<Value>> {
        if !is_name(namespace) || !is_name(name) {
            return Ok(None);
        }
        const METADATA: &str =
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        let (group, plural, accepted) = match resource {
            Resource::Pods => ("api/v1", "pods", "application/json"),
            Resource::ReplicaSets => ("apis/apps/v1", "replicasets", METADATA),
            Resource::Jobs => ("apis/batch/v1", "jobs", METADATA),
        };
        let url = format!("{}/{group}/namespaces/{namespace}/{plural}/{name}", self.url);
        let mut request = self.agent.get(url).header("Accept", accepted);
        if let Some(token) = self.token()? {
            request = request.header("Authorization", format!("Bearer {}", token.expose()));
        }
        let mut response = request.call().context("it does not answer")?;
        let status = response.status();
        let body = response.body_mut().with_config().limit(MAX_OBJECT_BYTES).read_to_vec();
        let body = body.context("it broke off its answer")?;
        let object: Value = serde_json::from_slice(&body).unwrap_or_default();
        match status.as_u16() {
            401 => bail!("it does not accept the service account's token"),
            403 => {
                bail!("the service account may not get {plural}: grant that, as in daemonset.yaml")
            }
            404 if object["kind"] == "Status" => return Ok(None),
            _ => ensure!(status == 200, "it says {status}"),
        }
        ensure!(object["metadata"].is_object(), "what answers there is not Kubernetes");
        Ok(Some(object))
    }
}

/// Names come from files that a user may have written, and must not lead to another path.
fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}
