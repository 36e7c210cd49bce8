//! Names of containers and pods, from the files that runtimes keep on the host.

use model::{Labels, label};
use serde_json::Value;
use sys::{ProcFs, Root};

const MAX_JSON_BYTES: u64 = 16 << 20;

const CONTAINERD_TASKS: [&str; 2] = [
    "/run/containerd/io.containerd.runtime.v2.task",
    "/run/k3s/containerd/io.containerd.runtime.v2.task",
];

/// Each label, and the annotations that may hold it.
const ANNOTATIONS: [(&str, &[&str]); 4] = [
    (
        label::CONTAINER_NAME,
        &["io.kubernetes.container.name", "io.kubernetes.cri.container-name", "nerdctl/name"],
    ),
    (label::POD_NAME, &["io.kubernetes.pod.name", "io.kubernetes.cri.sandbox-name"]),
    (label::NAMESPACE, &["io.kubernetes.pod.namespace", "io.kubernetes.cri.sandbox-namespace"]),
    (label::POD_ID, &["io.kubernetes.pod.uid", "io.kubernetes.cri.sandbox-uid"]),
];

/// `id` is hexadecimal, so it is safe in a path.
pub fn find(id: &str, proc_fs: &ProcFs) -> Labels {
    let sources = [docker, containerd, cri_o, podman, kubelet];
    let in_root = |root: Root| {
        sources.iter().find_map(|source| source(&root, id).filter(|it| !it.is_empty()))
    };
    // Our own root, and the host's as a container with the host's PIDs sees it.
    let roots = [Root::at("/"), proc_fs.process(1).and_then(|init| init.root())];
    roots.into_iter().flatten().find_map(in_root).unwrap_or_default()
}

fn json(root: &Root, path: &str) -> Option<Value> {
    serde_json::from_slice(&root.read(path, MAX_JSON_BYTES).ok()?).ok()
}

fn entry(key: &str, value: &str) -> (String, String) {
    (key.into(), value[..value.floor_char_boundary(256)].into())
}

fn from_annotations(annotations: &Value) -> Labels {
    let value = |keys: &[&str]| keys.iter().find_map(|&key| annotations[key].as_str());
    ANNOTATIONS.iter().filter_map(|(label, keys)| Some(entry(label, value(keys)?))).collect()
}

fn docker(root: &Root, id: &str) -> Option<Labels> {
    let config = json(root, &format!("/var/lib/docker/containers/{id}/config.v2.json"))?;
    let mut labels = Labels::from([entry(
        label::CONTAINER_NAME,
        config["Name"].as_str()?.trim_start_matches('/'),
    )]);
    labels.extend(from_annotations(&config["Config"]["Labels"]));
    Some(labels)
}

fn containerd(root: &Root, id: &str) -> Option<Labels> {
    let config = CONTAINERD_TASKS.iter().find_map(|tasks| {
        root.list(tasks)
            .iter()
            .find_map(|space| json(root, &format!("{tasks}/{space}/{id}/config.json")))
    })?;
    Some(from_annotations(&config["annotations"]))
}

fn cri_o(root: &Root, id: &str) -> Option<Labels> {
    let config = json(
        root,
        &format!("/run/containers/storage/overlay-containers/{id}/userdata/config.json"),
    )?;
    Some(from_annotations(&config["annotations"]))
}

fn podman(root: &Root, id: &str) -> Option<Labels> {
    ["containers", "volatile-containers"].iter().find_map(|file| {
        let all =
            json(root, &format!("/var/lib/containers/storage/overlay-containers/{file}.json"))?;
        let container = all.as_array()?.iter().find(|container| container["id"] == id)?;
        Some([entry(label::CONTAINER_NAME, container["names"][0].as_str()?)].into())
    })
}

/// Whatever the runtime, the kubelet links each log as `POD_NAMESPACE_CONTAINER-ID.log`.
fn kubelet(root: &Root, id: &str) -> Option<Labels> {
    let (logs, suffix) = (root.list("/var/log/containers"), format!("-{id}.log"));
    let names = logs.iter().find_map(|log| log.strip_suffix(&suffix))?.splitn(3, '_');
    let keys = [label::POD_NAME, label::NAMESPACE, label::CONTAINER_NAME];
    Some(keys.iter().zip(names).map(|(key, name)| entry(key, name)).collect())
}
