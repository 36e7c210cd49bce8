//! Remembers pods, and reads them on a thread of its own.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use agent::process::{Lookup, Pod, PodName, PodSource};
use anyhow::Result;
use model::printable;
use sys::lock;

use super::{api::Api, pod};

/// How long the first samples of a new pod wait, so that even a short process has its labels.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3);
/// After this time, the next new process of a pod has it read again.
const FRESH: Duration = Duration::from_secs(600);
/// The mirror of a static pod comes to be only after the pod has started.
const GONE_FRESH: Duration = Duration::from_secs(20);
/// A node runs 110 pods by default. Past this, the one that was read longest ago is forgotten.
const MAX_PODS: usize = 4096;

struct Entry {
    lookup: Lookup,
    /// `None` while it is queued or being read.
    stale_at: Option<Instant>,
}

#[derive(Default)]
struct Pods {
    entries: HashMap<PodName, Entry>,
    queue: VecDeque<PodName>,
    problem: Option<String>,
}

pub struct PodCache {
    pods: Mutex<Pods>,
    changed: Condvar,
}

impl PodCache {
    /// `kept` are the keys of the pods' own labels that are wanted.
    pub fn start(api: Api, kept: Arc<[String]>) -> Result<Arc<Self>> {
        let cache = Arc::new(Self { pods: Mutex::default(), changed: Condvar::new() });
        let shared = cache.clone();
        std::thread::Builder::new().name("kubernetes".into()).spawn(move || {
            loop {
                if !shared.read_next(&api, &kept) {
                    std::thread::sleep(PAUSE_AFTER_FAILURE);
                }
            }
        })?;
        Ok(cache)
    }

    /// Waits until a pod is wanted. Says whether all went well.
    fn read_next(&self, api: &Api, kept: &[String]) -> bool {
        let woken = self.changed.wait_while(lock(&self.pods), |pods| pods.queue.is_empty());
        let next = woken.unwrap_or_else(PoisonError::into_inner).queue.pop_front();
        let Some(name) = next else { return true };
        let (pod, outcome) = match pod::read(api, &name, kept) {
            Ok(Some((pod, outcome))) => (Some(pod), outcome),
            Ok(None) => (None, Ok(())),
            Err(error) => (None, Err(error)),
        };

        let mut pods = lock(&self.pods);
        if let Some(entry) = pods.entries.get_mut(&name) {
            entry.update(pod, outcome.is_err());
        }
        let problem = outcome.as_ref().err().map(|error| {
            let url = api.url();
            printable(&format!(
                "pods may lack their workload and labels: cannot use {url}: {error:#}"
            ))
        });
        if let Some(problem) = problem.as_ref().filter(|_| pods.problem.is_none()) {
            tracing::warn!("{problem}");
        }
        pods.problem = problem;
        self.changed.notify_all();
        outcome.is_ok()
    }
}

impl Entry {
    /// What was once known of a pod is kept when the pod is deleted, or the server fails.
    fn update(&mut self, found: Option<Pod>, has_failed: bool) {
        let life = match found {
            _ if has_failed => Duration::ZERO,
            Some(_) => FRESH,
            None => GONE_FRESH,
        };
        self.stale_at = Some(Instant::now() + life);
        let is_whole = matches!(&self.lookup, Lookup::Known(pod) if !pod.is_partial);
        match found {
            Some(pod) if !has_failed || !is_whole => self.lookup = Lookup::Known(pod.into()),
            None if !has_failed && !is_whole => self.lookup = Lookup::Gone,
            _ => {}
        }
    }
}

impl Pods {
    /// Says whether the pod is new, and has been queued.
    fn request(&mut self, name: &PodName) -> bool {
        if let Some(entry) = self.entries.get_mut(name) {
            if entry.stale_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.queue.push_back(name.clone());
            }
            return false;
        }
        if self.entries.len() >= MAX_PODS {
            let read = self.entries.iter().filter_map(|(name, it)| Some((name, it.stale_at?)));
            let Some((oldest, _)) = read.min_by_key(|it| it.1) else { return false };
            self.entries.remove(&oldest.clone());
        }
        let entry = Entry { lookup: Lookup::Pending, stale_at: None };
        self.entries.insert(name.clone(), entry);
        self.queue.push_back(name.clone());
        true
    }

    fn lookup(&self, name: &PodName) -> Lookup {
        match self.entries.get(name) {
            // It is being looked for again, and the caller must come back for the answer.
            None | Some(Entry { lookup: Lookup::Gone, stale_at: None }) => Lookup::Pending,
            Some(entry) => entry.lookup.clone(),
        }
    }
}

impl PodSource for PodCache {
    fn look_up(&self, name: &PodName) -> Lookup {
        let mut pods = lock(&self.pods);
        let is_new = pods.request(name);
        if !pods.queue.is_empty() {
            self.changed.notify_all();
        }
        let wait = if is_new && pods.problem.is_none() { BRIEF_WAIT } else { Duration::ZERO };
        let is_pending = |pods: &mut Pods| matches!(pods.lookup(name), Lookup::Pending);
        let waited = self.changed.wait_timeout_while(pods, wait, is_pending);
        waited.unwrap_or_else(PoisonError::into_inner).0.lookup(name)
    }

    fn problem(&self) -> Option<String> {
        lock(&self.pods).problem.clone()
    }
}
