//! Reads a pod and its owners. A workload is known only from `ownerReferences`, never from a name.

use agent::process::{Pod, PodName, kept_labels, label_entry};
use anyhow::Result;
use model::label;
use serde_json::Value;

use super::api::{Api, Resource};

/// Gives `None` if the pod is gone. If an owner cannot be read, the pod comes without a workload,
/// and with the error.
pub fn read(api: &Api, name: &PodName, kept: &[String]) -> Result<Option<(Pod, Result<()>)>> {
    let found = api.get(Resource::Pods, &name.namespace, &name.name)?;
    // A StatefulSet gives the same name to its next pod. A static pod runs under its file's hash.
    let is_same = |pod: &Value| {
        let mirrored = &pod["metadata"]["annotations"]["kubernetes.io/config.mirror"];
        pod["metadata"]["uid"] == name.uid || *mirrored == name.uid
    };
    let Some(object) = found.filter(is_same) else { return Ok(None) };

    let mut labels = kept_labels(&object["metadata"]["labels"], kept, label::OF_POD);
    labels.extend(object["spec"]["nodeName"].as_str().map(|it| label_entry(label::NODE, it)));
    let outcome = workload(api, &name.namespace, &object).map(|workload| {
        if let Some(Owner { kind, name, .. }) = workload {
            labels.extend([label_entry(label::WORKLOAD, &name)]);
            labels.extend([label_entry(label::WORKLOAD_KIND, &kind)]);
        }
    });
    let statuses = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
    let statuses = statuses.iter().filter_map(|key| object["status"][key].as_array()).flatten();
    let images = statuses.filter_map(|status| {
        let id = status["containerID"].as_str()?.rsplit_once("://")?.1;
        Some((id.into(), status["image"].as_str()?.into()))
    });
    Ok(Some((Pod { labels, images: images.collect(), is_partial: outcome.is_err() }, outcome)))
}

struct Owner {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
}

fn controller(object: &Value) -> Option<Owner> {
    let owners = object["metadata"]["ownerReferences"].as_array()?;
    let owner = owners.iter().find(|it| it["controller"] == true)?;
    let text = |key| owner[key].as_str().map(String::from);
    Some(Owner {
        api_version: text("apiVersion")?,
        kind: text("kind")?,
        name: text("name")?,
        uid: text("uid")?,
    })
}

fn workload(api: &Api, namespace: &str, pod: &Value) -> Result<Option<Owner>> {
    let Some(owner) = controller(pod) else { return Ok(None) };
    let resource = match (&*owner.api_version, &*owner.kind) {
        ("apps/v1", "ReplicaSet") => Resource::ReplicaSets,
        ("batch/v1", "Job") => Resource::Jobs,
        ("v1", "Node") => return Ok(None),
        _ => return Ok(Some(owner)),
    };
    // If the owner has been deleted, nothing tells whether it had an owner itself.
    let object = api.get(resource, namespace, &owner.name)?;
    let object = object.filter(|it| it["metadata"]["uid"] == owner.uid);
    Ok(object.map(|object| controller(&object).unwrap_or(owner)))
}
