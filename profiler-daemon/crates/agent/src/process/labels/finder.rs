//! Joins the labels of all sources, and remembers those that are slow to read.

use std::sync::Mutex;

use foldhash::HashMap;
use model::{Labels, label};
use sys::{Clock, ProcDir, ProcFs, SECOND, lock};

use super::{
    cgroup,
    monitor::Monitor,
    runtime_files,
    sources::{LabelSources, Lookup, PodName, label_entry},
};

const NAMES_LIFE: u64 = 30 * SECOND;
/// A runtime may write a container's names after it has started it.
const MISSING_NAMES_LIFE: u64 = SECOND / 2;
const MAX_CONTAINERS: usize = 20_000;

#[derive(Clone, Default)]
pub struct Found {
    pub labels: Labels,
    /// Whether a source has yet to answer.
    pub is_pending: bool,
    /// Whether it is in a container that has no cgroup, and so shares those of processes outside.
    pub shares_cgroups: bool,
}

/// A container's id, and the monitor that led to its files if one did.
type Key = (String, Option<(u32, u64)>);

pub struct Finder {
    sources: LabelSources,
    /// Each with its expiry.
    names: Mutex<HashMap<Key, (Labels, u64)>>,
    proc_fs: ProcFs,
    clock: Clock,
}

impl Finder {
    pub fn new(sources: LabelSources, proc_fs: ProcFs, clock: Clock) -> Self {
        Self { sources, names: Mutex::default(), proc_fs, clock }
    }

    /// `cgroups` is the text of the process's file `cgroup`.
    pub fn find(&self, process: &ProcDir, cgroups: &str) -> Found {
        let mut ids = cgroup::labels(cgroups);
        let is_in_pod = ids.contains_key(label::POD_ID);
        let mut labels = self.names(process, ids.get(label::CONTAINER_ID).map(String::as_str));
        let shares_cgroups = !labels.is_empty() && !ids.contains_key(label::CONTAINER_ID);
        labels.append(&mut ids);
        let lookup = if is_in_pod { self.look_up_pod(&labels) } else { None };
        if let Some(Lookup::Known(pod)) = &lookup {
            labels.extend(pod.labels.clone());
            // The kubelet may have given the runtime only the image's id.
            let has_image = labels.get(label::IMAGE).is_some_and(|it| !it.starts_with("sha256:"));
            let image = labels.get(label::CONTAINER_ID).and_then(|id| pod.images.get(id));
            labels.extend(image.filter(|_| !has_image).map(|it| label_entry(label::IMAGE, it)));
        }
        Found { labels, shares_cgroups, is_pending: lookup.is_some_and(|it| it.is_pending()) }
    }

    pub fn sweep(&self) {
        let now = self.clock.now();
        lock(&self.names).retain(|_, (_, until)| now < *until);
    }

    fn names(&self, process: &ProcDir, id: Option<&str>) -> Labels {
        let kept = &self.sources.kept;
        if let Some(id) = id {
            let read = || runtime_files::in_usual_places(id, kept, &self.proc_fs);
            let names = self.cached((id.into(), None), read);
            if !names.is_empty() {
                return names;
            }
        } else if self.has_mounts_of_host(process) {
            return Labels::new();
        }
        // Under cgroup v1 a rootless container has no cgroup, and so only its monitor has its id.
        let Some(monitor) = Monitor::of(process, id, &self.proc_fs) else { return Labels::new() };
        let key = (monitor.container_id.clone(), Some(monitor.identity));
        let mut names = self.cached(key, || runtime_files::of_monitor(&monitor, kept));
        names.insert(label::CONTAINER_ID.into(), monitor.container_id);
        names
    }

    fn has_mounts_of_host(&self, process: &ProcDir) -> bool {
        let init = self.proc_fs.process(1).ok();
        process.mount_namespace() == init.and_then(|init| init.mount_namespace())
    }

    fn cached(&self, key: Key, read: impl FnOnce() -> Labels) -> Labels {
        let known = lock(&self.names).get(&key).cloned();
        if let Some((names, _)) = known.filter(|(_, until)| self.clock.now() < *until) {
            return names;
        }
        let names = read();
        let life = if names.is_empty() { MISSING_NAMES_LIFE } else { NAMES_LIFE };
        let mut all = lock(&self.names);
        if all.len() < MAX_CONTAINERS {
            all.insert(key, (names.clone(), self.clock.now() + life));
        }
        names
    }

    fn look_up_pod(&self, labels: &Labels) -> Option<Lookup> {
        let source = self.sources.pods.as_ref()?;
        let get = |key| labels.get(key).cloned();
        Some(source.look_up(&PodName {
            namespace: get(label::NAMESPACE)?,
            name: get(label::POD_NAME)?,
            uid: get(label::POD_ID)?,
        }))
    }
}
