//! Groups samples by process name, container, host, label or thread. All but the last go by names
//! and not by ids, so a group lasts across restarts.

use std::cmp::Reverse;

use foldhash::HashMap;
use model::{Filter, Process, Thread, label};

use super::compare::{Compared, ComparedWeight};

#[derive(Clone, PartialEq, Eq)]
pub enum Grouping {
    Process,
    Container,
    Thread,
    Host,
    /// By the value of the label with this key.
    Label(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    Process {
        name: String,
        app: Option<String>,
    },
    /// If the container has no name, `name` holds its id.
    Container {
        name: String,
        has_name: bool,
        pod: Option<String>,
    },
    NoContainer,
    Host(Option<String>),
    Label {
        key: String,
        value: Option<String>,
    },
    Thread {
        process: String,
        name: String,
        tid: u32,
        ns_tid: u32,
    },
}

impl Group {
    /// `Grouping::Thread` is treated as `Grouping::Process`. Use `of_thread` for a thread.
    pub fn of_process(grouping: &Grouping, process: &Process) -> Self {
        let get = |key| process.label(key).map(String::from);
        match grouping {
            Grouping::Host => Self::Host(get(label::HOST)),
            Grouping::Label(key) => {
                let value = process.labels_called(key).next().map(|(_, value)| value.into());
                Self::Label { key: key.clone(), value }
            }
            Grouping::Process | Grouping::Thread => {
                Self::Process { name: process.name.clone(), app: get(label::APP) }
            }
            Grouping::Container => {
                let pod = get(label::POD_NAME);
                match (get(label::CONTAINER_NAME), get(label::CONTAINER_ID)) {
                    (Some(name), _) => Self::Container { name, has_name: true, pod },
                    (None, Some(id)) => Self::Container { name: id, has_name: false, pod },
                    (None, None) => Self::NoContainer,
                }
            }
        }
    }

    pub fn of_thread(process: &Process, thread: &Thread) -> Self {
        let Thread { tid, ns_tid, name } = thread.clone();
        Self::Thread { process: process.name.clone(), name, tid, ns_tid }
    }

    /// `outer` is the query's filter. If it names a container, a thread shows its id inside that.
    pub fn name(&self, outer: &Filter) -> String {
        match self {
            Self::Process { name, app: None } => name.clone(),
            Self::Process { name, app: Some(app) } => format!("{name} ({app})"),
            Self::Container { name, has_name: false, .. } => name.chars().take(12).collect(),
            Self::Container { name, pod: None, .. } => name.clone(),
            Self::Container { name, pod: Some(pod), .. } => format!("{pod}/{name}"),
            Self::NoContainer => "[no container]".into(),
            Self::Host(name) => name.clone().unwrap_or_else(|| "[unknown]".into()),
            Self::Label { key, value } => value.clone().unwrap_or_else(|| format!("[no {key}]")),
            Self::Thread { process, name, tid, ns_tid } => {
                let id = if outer.uses_inner_ids() { ns_tid } else { tid };
                if name == process {
                    format!("{name} ({id})")
                } else {
                    format!("{process}: {name} ({id})")
                }
            }
        }
    }

    /// The fields to set in the query's filter, `outer`, to narrow it to this group. `None` if no
    /// filter can select the group.
    pub fn filter(&self, outer: &Filter) -> Option<Filter> {
        let none = Filter::default();
        Some(match self.clone() {
            Self::Process { name, app } => {
                let labels = Vec::from_iter(app.map(|app| (label::APP.into(), app)));
                Filter { names: vec![name], labels, ..none }
            }
            Self::Container { name, pod, .. } => {
                Filter { containers: vec![name], pods: Vec::from_iter(pod), ..none }
            }
            Self::NoContainer => return None,
            Self::Host(name) => Filter { labels: vec![(label::HOST.into(), name?)], ..none },
            Self::Label { key, value } => Filter { labels: vec![(key, value?)], ..none },
            Self::Thread { tid, ns_tid, .. } => {
                Filter { tids: vec![if outer.uses_inner_ids() { ns_tid } else { tid }], ..none }
            }
        })
    }
}

/// Busiest first.
pub fn rank_groups(compared: Compared<'_>, grouping: &Grouping) -> Vec<(Group, ComparedWeight)> {
    let mut groups = HashMap::<Group, ComparedWeight>::default();
    for side in compared.sides() {
        for totals in &side.profile.processes {
            let group = Group::of_process(grouping, &totals.process);
            *groups.entry(group).or_default() += side.weigh(totals.weight);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(group, weight)| {
        (Reverse((weight.nanos, weight.base_nanos)), group.clone())
    });
    groups
}
