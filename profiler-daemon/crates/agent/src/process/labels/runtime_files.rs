//! Names of containers, pods and images, from the files that runtimes keep on the host.

use std::path::Path;

use model::{Labels, label};
use serde_json::Value;
use sys::{ProcFs, Root};

use super::{
    monitor::Monitor,
    sources::{kept_labels, label_entry},
};

const MAX_JSON_BYTES: u64 = 16 << 20;
/// Any user may have written the files that a monitor leads to. This holds some 1,500 containers.
const MAX_USERS_JSON_BYTES: u64 = 2 << 20;

const CONTAINERD_TASKS: [&str; 2] = [
    "/run/containerd/io.containerd.runtime.v2.task",
    "/run/k3s/containerd/io.containerd.runtime.v2.task",
];

/// Each label, and the annotations that may hold it.
const ANNOTATIONS: [(&str, &[&str]); 5] = [
    (
        label::CONTAINER_NAME,
        &["io.kubernetes.container.name", "io.kubernetes.cri.container-name", "nerdctl/name"],
    ),
    (label::IMAGE, &["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"]),
    (label::POD_NAME, &["io.kubernetes.pod.name", "io.kubernetes.cri.sandbox-name"]),
    (label::NAMESPACE, &["io.kubernetes.pod.namespace", "io.kubernetes.cri.sandbox-namespace"]),
    (label::POD_ID, &["io.kubernetes.pod.uid", "io.kubernetes.cri.sandbox-uid"]),
];

/// Looks where each runtime keeps its files by default. `id` is hexadecimal, so it is safe in a path.
pub fn in_usual_places(id: &str, kept: &[String], proc_fs: &ProcFs) -> Labels {
    let in_root = |root: Root| {
        let files = Files { root, id, kept, max_bytes: MAX_JSON_BYTES };
        let cri_o = format!("/run/containers/storage/overlay-containers/{id}/userdata");
        (files.docker(&Path::new("/var/lib/docker/containers").join(id)))
            .or_else(|| files.containerd())
            .or_else(|| files.bundle(Path::new(&cri_o)))
            .or_else(|| files.podman(Path::new("/var/lib/containers/storage/overlay-containers")))
            .or_else(|| files.kubelet())
    };
    // Our own root, and the host's as a container with the host's PIDs sees it.
    let roots = [Root::at("/"), proc_fs.process(1).and_then(|init| init.root())];
    roots.into_iter().flatten().find_map(in_root).unwrap_or_default()
}

pub fn of_monitor(monitor: &Monitor, kept: &[String]) -> Labels {
    let find = |root| {
        let id = &monitor.container_id;
        let files = Files { root, id, kept, max_bytes: MAX_USERS_JSON_BYTES };
        // Podman's bundle is `DRIVER-containers/ID/userdata`.
        files.bundle(&monitor.bundle).or_else(|| files.podman(monitor.bundle.parent()?.parent()?))
    };
    monitor.root().and_then(find).unwrap_or_default()
}

/// What one root holds about one container.
struct Files<'a> {
    root: Root,
    id: &'a str,
    kept: &'a [String],
    max_bytes: u64,
}

impl Files<'_> {
    fn json(&self, path: &Path) -> Option<Value> {
        let text = self.root.read(path, self.max_bytes).ok()?;
        (parsed_bytes(&text) <= 4 * self.max_bytes).then(|| serde_json::from_slice(&text).ok())?
    }

    fn docker(&self, folder: &Path) -> Option<Labels> {
        let config = self.json(&folder.join("config.v2.json"))?;
        let name = config["Name"].as_str()?.trim_start_matches('/');
        let own_labels = &config["Config"]["Labels"];
        let mut labels = Labels::from([label_entry(label::CONTAINER_NAME, name)]);
        labels.extend(config["Config"]["Image"].as_str().map(|it| label_entry(label::IMAGE, it)));
        labels.extend(from_annotations(own_labels));
        labels.extend(kept_labels(own_labels, self.kept, label::OF_CONTAINER));
        Some(labels)
    }

    fn containerd(&self) -> Option<Labels> {
        CONTAINERD_TASKS.map(Path::new).iter().find_map(|tasks| {
            let namespaces = self.root.list(tasks);
            namespaces.iter().find_map(|it| self.bundle(&tasks.join(it).join(self.id)))
        })
    }

    fn bundle(&self, folder: &Path) -> Option<Labels> {
        let config = self.json(&folder.join("config.json"))?;
        // Docker mounts `hostname` and others from the container's folder in its data-root.
        let sources = config["mounts"].as_array().into_iter().flatten();
        let mut folders = sources.filter_map(|it| Path::new(it["source"].as_str()?).parent());
        let own_folder = Path::new("containers").join(self.id);
        let docker = folders.find(|it| it.ends_with(&own_folder)).and_then(|it| self.docker(it));
        docker
            .or_else(|| Some(from_annotations(&config["annotations"])).filter(|it| !it.is_empty()))
    }

    fn podman(&self, containers: &Path) -> Option<Labels> {
        ["containers.json", "volatile-containers.json"].iter().find_map(|file| {
            let all = self.json(&containers.join(file))?;
            let container = all.as_array()?.iter().find(|it| it["id"] == self.id)?;
            let name = label_entry(label::CONTAINER_NAME, container["names"][0].as_str()?);
            let metadata = container["metadata"].as_str().and_then(|it| it.parse::<Value>().ok());
            let image = metadata.as_ref().and_then(|it| it["image-name"].as_str());
            let image = image.filter(|it| !it.is_empty()).map(|it| label_entry(label::IMAGE, it));
            Some([name].into_iter().chain(image).collect())
        })
    }

    /// Whatever the runtime, the kubelet links each log as `POD_NAMESPACE_CONTAINER-ID.log`.
    fn kubelet(&self) -> Option<Labels> {
        let (logs, suffix) = (self.root.list("/var/log/containers"), format!("-{}.log", self.id));
        let names = logs.iter().find_map(|log| log.strip_suffix(&suffix))?.splitn(3, '_');
        let keys = [label::POD_NAME, label::NAMESPACE, label::CONTAINER_NAME];
        Some(keys.iter().zip(names).map(|(key, name)| label_entry(key, name)).collect())
    }
}

/// About the most that the tree of this JSON takes. Tiny objects take a hundred times their text.
fn parsed_bytes(text: &[u8]) -> u64 {
    let cost = |byte: &u8| match byte {
        b'{' => 700,
        b'[' | b',' => 130,
        _ => 1,
    };
    text.iter().map(cost).sum()
}

fn from_annotations(annotations: &Value) -> Labels {
    let value = |keys: &[&str]| keys.iter().find_map(|&key| annotations[key].as_str());
    ANNOTATIONS.iter().filter_map(|(label, keys)| Some(label_entry(label, value(keys)?))).collect()
}

/// A target for `cargo xtask fuzz`: the list of a process's cgroups, and each file of a runtime.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    super::cgroup::labels(&String::from_utf8_lossy(bytes));
    let folder = std::env::temp_dir().join(format!("profiler-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["config.v2.json", "config.json", "containers.json"] {
        std::fs::write(folder.join(name), bytes).unwrap();
    }
    let (root, kept) = (Root::at(&folder).unwrap(), ["*".into()]);
    let files = Files { root, id: "1", kept: &kept, max_bytes: MAX_USERS_JSON_BYTES };
    for read in [Files::docker, Files::bundle, Files::podman] {
        read(&files, Path::new("/"));
    }
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_file_of_tiny_objects_is_not_parsed() {
    let folder = tempfile::tempdir().unwrap();
    let name = |filler: usize| {
        let text = format!(r#"{{"Name": "/shop", "x": [{}0]}}"#, r#"{"a":0},"#.repeat(filler));
        std::fs::write(folder.path().join("config.v2.json"), text).unwrap();
        let root = Root::at(folder.path()).unwrap();
        Files { root, id: "", kept: &[], max_bytes: MAX_USERS_JSON_BYTES }.docker(Path::new("/"))
    };
    assert!(name(1000).is_some() && name(100_000).is_none());
}
