//! Reads the container, the pod and the systemd unit out of `/proc/PID/cgroup`.

use model::{Labels, label};

pub fn labels(cgroups: &str) -> Labels {
    let paths = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // Any hierarchy may be the one that a runtime used; systemd's own says most about units.
    let rank = |(controllers, found): &(&str, Labels)| {
        (
            found.contains_key(label::CONTAINER_ID),
            found.len(),
            matches!(*controllers, "" | "name=systemd"),
        )
    };
    let candidates = paths.map(|(controllers, path)| (controllers, from_path(path)));
    candidates.max_by_key(rank).map(|(_, found)| found).unwrap_or_default()
}

/// Where containers nest, the innermost wins.
fn from_path(path: &str) -> Labels {
    let mut labels = Labels::new();
    // containerd may write `SLICE:cri-containerd:ID` as one component.
    for part in path.split(['/', ':']) {
        let mut set = |key: &str, value: &str| labels.insert(key.into(), value.into());
        if part.ends_with(".service") || part.ends_with(".scope") {
            set(label::UNIT, part);
        }
        let stem = part.rsplit_once('.').map_or(part, |(stem, _)| stem);
        let (prefix, id) = stem.rsplit_once('-').unwrap_or(("", stem));
        // conmon watches a container from outside, in a cgroup that is named after it.
        if is_hex(id, 64) && !prefix.ends_with("conmon") {
            set(label::CONTAINER_ID, id);
        } else if let Some(pod) = pod_id(id).or_else(|| pod_id(stem)) {
            set(label::POD_ID, &pod);
        }
    }
    labels
}

/// Kubernetes has a UUID, or a hash for a static pod. Podman has an id like a container's.
fn pod_id(text: &str) -> Option<String> {
    if let Some(id) = text.strip_prefix("libpod_pod_") {
        return is_hex(id, 64).then(|| id.into());
    }
    let id = text.strip_prefix("pod")?.replace('_', "-");
    is_hex(&id.replace('-', ""), 32).then_some(id)
}

pub fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[test]
fn each_runtime_and_driver_is_understood() {
    const POD: &str = "0a1b2c3d-1111-2222-3333-444455556666";
    let (id, outer) = ("c0ffee".repeat(10) + "abcd", "ab".repeat(32));
    let slice = format!("kubepods-burstable-pod{}.slice", POD.replace('-', "_"));
    let check = |text: String, container: bool, pod: Option<&str>, unit: Option<&str>| {
        let found = labels(&text);
        let get = |key| found.get(key).map(String::as_str);
        let unit = unit.map(|unit| unit.replace("ID", &id));
        assert_eq!(get(label::CONTAINER_ID), container.then_some(&*id), "{text}");
        assert_eq!((get(label::POD_ID), get(label::UNIT)), (pod, unit.as_deref()), "{text}");
    };
    check(
        format!("4:cpu,cpuacct:/docker/{id}\n1:name=systemd:/init.scope\n0::/"),
        true,
        None,
        None,
    );
    check(format!("0::/system.slice/docker-{id}.scope"), true, None, Some("docker-ID.scope"));
    check(format!("0::/../{id}"), true, None, None);
    check(format!("3:memory:/kubepods/burstable/pod{POD}/{id}"), true, Some(POD), None);
    check(format!("3:memory:/kubepods/pod{POD}/crio-{id}"), true, Some(POD), None);
    check(
        format!("0::/kubepods.slice/{slice}/crio-{id}.scope/container"),
        true,
        Some(POD),
        Some("crio-ID.scope"),
    );
    check(
        format!("0::/kubepods.slice/{slice}/crio-conmon-{id}.scope"),
        false,
        Some(POD),
        Some("crio-conmon-ID.scope"),
    );
    check(
        format!("0::/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
        true,
        Some(POD),
        Some("containerd.service"),
    );
    check(
        format!("0::/docker/{outer}/kubelet.slice/kubelet-{slice}/cri-containerd-{id}.scope"),
        true,
        Some(POD),
        Some("cri-containerd-ID.scope"),
    );
    check(
        format!("0::/machine.slice/machine-libpod_pod_{outer}.slice/libpod-{id}.scope"),
        true,
        Some(&outer),
        Some("libpod-ID.scope"),
    );
    check(format!("5:pids:/libpod_parent/libpod-{id}"), true, None, None);
    check(
        "2:cpu:/\n1:name=systemd:/system.slice/nginx.service".into(),
        false,
        None,
        Some("nginx.service"),
    );
    check("0::/".into(), false, None, None);
}
