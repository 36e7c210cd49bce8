//! The keys of `Labels`. They are stored, so none may change.

pub const CONTAINER_ID: &str = "container_id";
pub const CONTAINER_NAME: &str = "container_name";
pub const IMAGE: &str = "image";
pub const POD_ID: &str = "pod_id";
pub const POD_NAME: &str = "pod_name";
pub const NAMESPACE: &str = "namespace";
/// The name and the kind of a pod's outermost controller, such as a Deployment.
pub const WORKLOAD: &str = "workload";
pub const WORKLOAD_KIND: &str = "workload_kind";
pub const NODE: &str = "node";
pub const UNIT: &str = "unit";
/// What an interpreter or virtual machine runs.
pub const APP: &str = "app";
pub const HOST: &str = "host";

/// The labels that users gave a pod or a container are kept behind these prefixes, so that a pod's
/// `app` cannot replace ours.
pub const OF_POD: &str = "pod.";
pub const OF_CONTAINER: &str = "container.";

/// The keys that a host cannot have. It may have any other, and then overrides its processes.
pub const RESERVED: [&str; 7] =
    [CONTAINER_ID, CONTAINER_NAME, POD_ID, POD_NAME, NAMESPACE, UNIT, APP];

/// Whether the profiler itself sets this key.
pub fn is_built_in(key: &str) -> bool {
    RESERVED.contains(&key) || [IMAGE, WORKLOAD, WORKLOAD_KIND, NODE, HOST].contains(&key)
}

/// Whether a user who types `key` may mean the label `stored`. A prefix may be left out, unless the
/// rest is a key of ours.
pub fn is_called(stored: &str, key: &str) -> bool {
    let has_prefix = |prefix| [OF_POD, OF_CONTAINER].contains(&prefix);
    stored == key || stored.strip_suffix(key).is_some_and(has_prefix) && !is_built_in(key)
}

/// An image's name as people write it. Runtimes differ in whether they spell out Docker Hub.
pub fn short_image(name: &str) -> &str {
    name.strip_prefix("docker.io/").map_or(name, |it| it.strip_prefix("library/").unwrap_or(it))
}

/// The reverse of `short_image`.
pub fn full_image(name: &str) -> String {
    match name.split_once('/') {
        None => format!("docker.io/library/{name}"),
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => name.into(),
        Some(_) => format!("docker.io/{name}"),
    }
}

#[test]
fn a_prefix_may_be_left_out_unless_the_key_is_ours() {
    assert!(is_called("pod.team", "team") && is_called("container.team", "team"));
    assert!(is_called("pod.app", "pod.app") && !is_called("pod.app", "app"));
    assert!(!is_called("pod.steam", "team") && !is_called("pod.team", "container.team"));
}
