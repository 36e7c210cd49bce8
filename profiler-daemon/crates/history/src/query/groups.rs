//! Processes, containers and threads as people think of them, across restarts.

use std::cmp::Reverse;

use foldhash::HashMap;
use model::{Filter, Process, Thread, label};

use super::{Compared, Pair};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Process,
    Container,
    Thread,
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    Process {
        name: String,
        app: Option<String>,
    },
    /// `name` is the id of a container that has none.
    Container {
        name: String,
        has_name: bool,
        pod: Option<String>,
    },
    NoContainer,
    Host(Option<String>),
    Thread {
        process: String,
        name: String,
        tid: u32,
        ns_tid: u32,
    },
}

impl Group {
    /// A process is no one thread, so `Grouping::Thread` gives the process too.
    pub fn of_process(grouping: Grouping, process: &Process) -> Self {
        let get = |key| process.label(key).map(String::from);
        if grouping == Grouping::Host {
            return Self::Host(get(label::HOST));
        }
        if grouping != Grouping::Container {
            return Self::Process { name: process.name.clone(), app: get(label::APP) };
        }
        let name = get(label::CONTAINER_NAME);
        let (has_name, pod) = (name.is_some(), get(label::POD_NAME));
        (name.or_else(|| get(label::CONTAINER_ID)))
            .map_or(Self::NoContainer, |name| Self::Container { name, has_name, pod })
    }

    pub fn of_thread(process: &Process, thread: &Thread) -> Self {
        let Thread { tid, ns_tid, name } = thread.clone();
        Self::Thread { process: process.name.clone(), name, tid, ns_tid }
    }

    /// A thread's id is given as `outer` would take it.
    pub fn name(&self, outer: &Filter) -> String {
        match self {
            Self::Process { name, app: None } => name.clone(),
            Self::Process { name, app: Some(app) } => format!("{name} ({app})"),
            Self::Container { name, has_name: false, .. } => name.chars().take(12).collect(),
            Self::Container { name, pod: None, .. } => name.clone(),
            Self::Container { name, pod: Some(pod), .. } => format!("{pod}/{name}"),
            Self::NoContainer => "[no container]".into(),
            Self::Host(name) => name.clone().unwrap_or_else(|| "[unknown]".into()),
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

    /// The fields to set in `outer` to narrow it to this group.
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
            Self::Thread { tid, ns_tid, .. } => {
                Filter { tids: vec![if outer.uses_inner_ids() { ns_tid } else { tid }], ..none }
            }
        })
    }
}

/// Busiest first.
pub fn rank_groups(compared: Compared<'_>, grouping: Grouping) -> Vec<(Group, Pair)> {
    let mut groups = HashMap::<Group, Pair>::default();
    for side in compared.sides() {
        for totals in &side.profile.processes {
            let group = Group::of_process(grouping, &totals.process);
            *groups.entry(group).or_default() += side.pair(totals.weight);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(group, it)| {
        (Reverse((it.weight.nanos, it.base_nanos)), group.clone())
    });
    groups
}
