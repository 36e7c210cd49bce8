//! Which processes and threads a command is about.

use std::collections::BTreeMap;

use wildmatch::WildMatchPattern;

use crate::{label, process::Process, refusal::Refusal, text::printable};

/// Every field that is set must match; within a field, any one value may.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub names: Vec<String>,
    pub containers: Vec<String>,
    pub pods: Vec<String>,
    /// Values of one label are alternatives, like those of any other field.
    pub labels: Vec<(String, String)>,
    /// The values in `containers` and `pods` that are known to be names, and so never match an id.
    pub known_names: Vec<String>,
}

/// The kernel keeps this much of a name.
const COMM_BYTES: usize = 15;

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches_process(&self, process: &Process) -> bool {
        let by_name_or_id = |wanted: &str, name, id| {
            has_name(process, name, wanted)
                || process.label(id).is_some_and(|id| self.is_id_prefix(wanted, id))
        };
        !self.rules_out_by_name_or_pid(process)
            && any(&self.containers, |it| {
                by_name_or_id(it, label::CONTAINER_NAME, label::CONTAINER_ID)
            })
            && any(&self.pods, |it| by_name_or_id(it, label::POD_NAME, label::POD_ID))
            && self.labels.iter().all(|(key, _)| {
                let mut values = self.labels.iter().filter(|(other, _)| other == key);
                values.any(|(_, wanted)| {
                    process.labels_called(key).any(|(key, value)| has_value(key, value, wanted))
                })
            })
    }

    /// This filter, with `labels` in place of its own values for their keys.
    pub fn with_labels(&self, labels: &[(String, String)]) -> Self {
        let kept = self.labels.iter().filter(|own| labels.iter().all(|new| new.0 != own.0));
        Self { labels: kept.chain(labels).cloned().collect(), ..self.clone() }
    }

    /// A process's name and PID, unlike its labels, are known from its first sample.
    pub fn rules_out_by_name_or_pid(&self, process: &Process) -> bool {
        let pid = if self.uses_inner_ids() { process.ns_pid } else { process.pid };
        !(any(&self.pids, |&wanted| wanted == pid)
            && any(&self.names, |wanted| is_named(wanted, &process.name)))
    }

    pub fn matches_thread(&self, tid: u32, ns_tid: u32) -> bool {
        any(&self.tids, |&wanted| wanted == if self.uses_inner_ids() { ns_tid } else { tid })
    }

    pub fn uses_labels(&self) -> bool {
        self.uses_inner_ids() || !self.labels.is_empty()
    }

    /// Beside a container or a pod, PIDs and thread ids are those that are seen inside it.
    pub fn uses_inner_ids(&self) -> bool {
        !self.containers.is_empty() || !self.pods.is_empty()
    }

    /// Takes ids as `kubectl` prints them, too: `containerd://ID`.
    fn is_id_prefix(&self, wanted: &str, id: &str) -> bool {
        let start = wanted.rsplit("://").next().unwrap_or(wanted);
        !start.is_empty()
            && id.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
            && !self.known_names.iter().any(|it| it == wanted)
    }

    /// As in Docker, a container named `db` wins over one whose id starts with `db`.
    pub fn prefer_names<'a>(&mut self, processes: impl Iterator<Item = &'a Process> + Clone) {
        let has = |keys: [&str; 2], fits: &dyn Fn(&str) -> bool| {
            processes
                .clone()
                .any(|process| keys.iter().filter_map(|key| process.label(key)).any(fits))
        };
        let is_name_and_id = |wanted: &&String| {
            has([label::CONTAINER_NAME, label::POD_NAME], &|name| name == *wanted)
                && has([label::CONTAINER_ID, label::POD_ID], &|id| self.is_id_prefix(wanted, id))
        };
        let names: Vec<_> =
            self.containers.iter().chain(&self.pods).filter(is_name_and_id).cloned().collect();
        self.known_names.extend(names);
    }

    /// Settles which values are names and which are ids, going by the `known` processes. It fails
    /// if an id prefix fits several containers or pods among the `active` ones, which were sampled.
    pub fn without_doubt<'a>(
        &self,
        known: impl Iterator<Item = &'a Process> + Clone,
        active: impl Iterator<Item = &'a Process> + Clone,
    ) -> Result<Self, Refusal> {
        let mut filter = self.clone();
        filter.prefer_names(known);
        filter.ambiguity(active).map_or(Ok(filter), |text| Err(Refusal::Invalid(text)))
    }

    /// If an id prefix fits several containers or pods, gives a message that lists them.
    pub fn ambiguity<'a>(
        &self,
        processes: impl Iterator<Item = &'a Process> + Clone,
    ) -> Option<String> {
        let containers = self
            .containers
            .iter()
            .map(|it| ("container", it, label::CONTAINER_ID, label::CONTAINER_NAME));
        let pods = self.pods.iter().map(|it| ("pod", it, label::POD_ID, label::POD_NAME));
        containers.chain(pods).find_map(|(kind, wanted, id, name)| {
            let mut candidates = BTreeMap::new();
            let mut by_prefix = false;
            for process in processes.clone() {
                let Some(id) = process.label(id) else { continue };
                let named = has_name(process, name, wanted);
                if named || self.is_id_prefix(wanted, id) {
                    by_prefix |= !named;
                    candidates.insert(id, process.label(name).unwrap_or(&process.name));
                }
            }
            (by_prefix && candidates.len() > 1).then(|| {
                let list =
                    candidates.iter().map(|(id, name)| format!("\n  {id}  {}", printable(name)));
                format!(
                    "--{kind} {wanted} fits several; give more of the id:{}",
                    list.collect::<String>()
                )
            })
        })
    }
}

fn any<T>(values: &[T], matches: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

fn glob(pattern: &str, text: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

/// `key` is that of a container's name or a pod's. A pod may be given as `NAMESPACE/NAME`.
fn has_name(process: &Process, key: &str, wanted: &str) -> bool {
    let has = |key, wanted| process.label(key).is_some_and(|value| glob(wanted, value));
    match wanted.split_once('/').filter(|_| key == label::POD_NAME) {
        // `kubectl get -o name` prints `pod/NAME`.
        Some((namespace, name)) => {
            has(key, name) && (namespace == "pod" || has(label::NAMESPACE, namespace))
        }
        None => has(key, wanted),
    }
}

fn has_value(key: &str, value: &str, wanted: &str) -> bool {
    match key {
        label::IMAGE => glob(wanted, value) || glob(wanted, &label::full_image(value)),
        label::WORKLOAD_KIND => glob(&wanted.to_lowercase(), &value.to_lowercase()),
        _ => glob(wanted, value),
    }
}

/// People type a program's whole name, of which the kernel may have kept only the start.
fn is_named(wanted: &str, name: &str) -> bool {
    glob(wanted, name) || name.len() == COMM_BYTES && wanted.starts_with(name)
}

impl std::fmt::Display for Filter {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let flags = (self.containers.iter().map(|it| format!("--container {it}")))
            .chain(self.pods.iter().map(|it| format!("--pod {it}")))
            .chain(self.names.iter().map(|it| format!("--name {it}")))
            .chain(self.pids.iter().map(|it| format!("--pid {it}")))
            .chain(self.tids.iter().map(|it| format!("--tid {it}")))
            .chain(self.labels.iter().map(|(key, value)| match key.as_str() {
                label::HOST => format!("--host {value}"),
                _ => format!("--where {key}={value}"),
            }));
        out.write_str(&printable(&flags.collect::<Vec<_>>().join(" ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(name: &str, container: &str) -> Process {
        let labels = [(label::CONTAINER_ID.into(), container.into())].into();
        Process { pid: 900, ns_pid: 1, name: name.into(), labels, ..Process::default() }
    }

    #[test]
    fn names_match_whole() {
        let matches = |wanted: &str, name| {
            Filter { names: vec![wanted.into()], ..Filter::default() }
                .matches_process(&process(name, ""))
        };
        assert!(matches("py*", "python3") && matches("systemd-journald", "systemd-journal"));
        assert!(!matches("python", "python3") && !matches("p?thon3", "python3"));
    }

    #[test]
    fn a_name_wins_over_an_id_prefix() {
        let mut named = process("a", "1234");
        let other = process("b", "db99");
        named.labels.insert(label::CONTAINER_NAME.into(), "db".into());
        let mut filter = Filter { containers: vec!["db".into()], ..Filter::default() };
        filter.prefer_names([&named, &other].into_iter());
        assert!(filter.matches_process(&named) && !filter.matches_process(&other));
        assert_eq!(filter.ambiguity([&named, &other].into_iter()), None);
    }

    #[test]
    fn a_repeated_label_takes_either_value() {
        let labels = ["aa", "bb"].map(|id| (label::CONTAINER_ID.into(), id.into())).into();
        let filter = Filter { labels, ..Filter::default() };
        assert_eq!(
            ["aa", "bb", "cc"].map(|id| filter.matches_process(&process("app", id))),
            [true, true, false]
        );
    }

    #[test]
    fn pods_and_labels_match_as_operators_write_them() {
        let labels = [
            (label::NAMESPACE, "shop"),
            (label::POD_NAME, "cart-0"),
            (label::IMAGE, "cart:1.2"),
            (label::WORKLOAD_KIND, "StatefulSet"),
            ("pod.team", "payments"),
        ];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        let cart = Process { labels, ..Process::default() };
        let pod = |it: &str| Filter { pods: vec![it.into()], ..Filter::default() };
        for wanted in ["cart-0", "shop/cart-0", "shop/*", "pod/cart-0"] {
            assert!(pod(wanted).matches_process(&cart), "{wanted}");
        }
        assert!(!pod("test/cart-0").matches_process(&cart));

        let matches = |key: &str, value: &str| {
            Filter::default().with_labels(&[(key.into(), value.into())]).matches_process(&cart)
        };
        assert!(matches("image", "docker.io/library/cart:1.2") && matches("image", "cart:*"));
        assert!(matches("workload_kind", "statefulset") && matches("team", "payments"));
        assert!(!has_value(label::IMAGE, "registry.example/cart:1.2", "docker.io/*"));
        assert!(!matches("image", "cart") && !matches("container.team", "payments"));
    }

    #[test]
    fn a_pid_beside_a_container_is_the_one_seen_inside() {
        let filter = |pid, containers: &[&str]| Filter {
            pids: vec![pid],
            containers: containers.iter().map(|&it| it.into()).collect(),
            ..Filter::default()
        };
        let app = process("app", "abc123");
        assert!(filter(900, &[]).matches_process(&app) && !filter(1, &[]).matches_process(&app));
        assert!(filter(1, &["containerd://ABC"]).matches_process(&app));
        assert!(!filter(900, &["abc"]).matches_process(&app));
    }
}
