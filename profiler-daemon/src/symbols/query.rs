//! What one query gets of the debug files, and how long it waits for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    sync::{Arc, Mutex, atomic::Ordering, mpsc},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use binaries::sources::{Query, ask_helper};
use history::query::Symbols;
use model::{Build, Source, printable};
use sys::lock;

use super::{
    cache::{DebugFile, Entry, Outcome},
    place::Place,
    search::Search,
};

/// A query waits this long for all its files, and a second more for each MiB of one that has come.
const WAIT: Duration = Duration::from_secs(10);
/// The most that finding and reading files may add to a query.
const LONGEST_DELAY: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// For so long, servers are not asked again for what they did not have.
const MISS_LIFE: Duration = Duration::from_secs(10);
const THREADS: usize = 8;
const MAX_BUILDS: usize = 256;

struct Request {
    build: Build,
    entry: Arc<Entry>,
    asked: Instant,
}

/// All values of `--symbols`. Clones share their cache.
#[derive(Clone)]
pub struct DebugFiles {
    search: Arc<Search>,
    requests: mpsc::SyncSender<Request>,
}

impl DebugFiles {
    /// Gives `None` if there are no `places`. Downloads take their room in `download_folder`.
    pub fn new(places: &[Place], download_folder: PathBuf) -> Result<Option<Self>> {
        if places.is_empty() {
            return Ok(None);
        }
        let search = Arc::new(Search::new(places, download_folder)?);
        let (requests, inbox) = mpsc::sync_channel(2 * MAX_BUILDS);
        let inbox = Arc::new(Mutex::new(inbox));
        for _ in 0..THREADS {
            let search = search.clone();
            let inbox = inbox.clone();
            std::thread::Builder::new().name("symbols".into()).spawn(move || {
                sys::priority::lower_for_queries();
                let next = || lock(&inbox).recv();
                while let Ok(Request { build, entry, asked }) = next() {
                    entry.outcome.set(search.run(&build, &entry, asked)).ok();
                }
            })?;
        }
        Ok(Some(Self { search, requests }))
    }

    pub fn for_query(&self, is_cancelled: Box<dyn Fn() -> bool + Send + Sync>) -> Arc<dyn Symbols> {
        self.search.cache.forget_sources_if_many();
        Arc::new(QuerySymbols {
            files: self.clone(),
            asked: Instant::now(),
            is_cancelled,
            state: Mutex::default(),
        })
    }
}

struct QuerySymbols {
    files: DebugFiles,
    asked: Instant,
    is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By build id. `None` once its file has proved to be of no use.
    entries: HashMap<Vec<u8>, Option<Arc<Entry>>>,
    /// The time that the query has spent on waiting for files, and on reading them too.
    waited: Duration,
    delay: Duration,
    /// Each problem, with the binaries that it applies to.
    problems: BTreeMap<String, BTreeSet<String>>,
}

impl QuerySymbols {
    fn wait(&self, entry: &Entry, state: &mut State) {
        let allowed =
            || WAIT + Duration::from_secs(entry.downloaded_bytes.load(Ordering::Relaxed) >> 20);
        while entry.outcome.get().is_none()
            && state.waited < allowed()
            && state.delay < LONGEST_DELAY
            && !(self.is_cancelled)()
        {
            let began = Instant::now();
            std::thread::sleep(POLL_INTERVAL);
            state.waited += began.elapsed();
            state.delay += began.elapsed();
        }
    }

    fn look_up(
        &self,
        file: &DebugFile,
        addresses: &[u64],
        state: &mut State,
    ) -> Result<Vec<Source>> {
        let mut sources =
            Vec::from_iter(addresses.iter().map(|it| lock(&file.sources).get(it).cloned()));
        let unknown = addresses.iter().zip(&sources).filter(|(_, source)| source.is_none());
        let unknown = Vec::from_iter(unknown.map(|(address, _)| *address));
        if !unknown.is_empty() {
            let began = Instant::now();
            let query =
                Query { file: &file.file, addresses: &unknown, wants_names: true, is_idle: false };
            let answer = ask_helper(&query, || {
                state.delay + began.elapsed() > LONGEST_DELAY || (self.is_cancelled)()
            });
            state.delay += began.elapsed();
            let found = answer?.context("it took too long")?.sources;
            lock(&file.sources).extend(unknown.into_iter().zip(found.iter().cloned()));
            for (place, source) in sources.iter_mut().filter(|it| it.is_none()).zip(found) {
                *place = Some(source);
            }
        }
        Ok(sources.into_iter().map(Option::unwrap_or_default).collect())
    }
}

impl Symbols for QuerySymbols {
    fn prefetch(&self, builds: &[&Build]) {
        let DebugFiles { search, requests } = &self.files;
        let life = if search.has_server() { MISS_LIFE } else { Duration::ZERO };
        let entries = &mut lock(&self.state).entries;
        for &build in builds {
            if entries.contains_key(&build.id) || entries.len() >= MAX_BUILDS {
                continue;
            }
            let (entry, is_new) = search.cache.entry(&build.id, self.asked, life);
            let request =
                || Request { build: build.clone(), entry: entry.clone(), asked: self.asked };
            if is_new && requests.try_send(request()).is_err() {
                let problems = vec!["too many searches are under way".into()];
                entry.outcome.set(Outcome { file: None, problems, ended: Instant::now() }).ok();
            }
            entries.insert(build.id.clone(), Some(entry));
        }
    }

    fn sources(&self, build: &Build, module: &str, addresses: &[u64]) -> Option<Vec<Source>> {
        let state = &mut *lock(&self.state);
        let mut problems = vec![];
        let mut sources = None;
        match state.entries.get(&build.id).cloned() {
            None => problems
                .push(format!("one query looks for at most {MAX_BUILDS} binaries; add a filter")),
            Some(None) => {}
            Some(Some(entry)) => {
                self.wait(&entry, state);
                match (entry.file().map(|file| self.look_up(file, addresses, state)), entry.outcome.get()) {
                    (Some(Ok(found)), _) => sources = Some(found),
                    (Some(Err(error)), _) => problems.push(format!("its debug file cannot be read: {error:#}")),
                    (None, Some(outcome)) => problems.clone_from(&outcome.problems),
                    (None, None) => problems.push("the search is taking too long; a daemon goes on with it, so ask again later".into()),
                }
                // Otherwise a file that came midway would name only a part of the window.
                if sources.is_none() {
                    state.entries.insert(build.id.clone(), None);
                }
            }
        }
        for problem in problems {
            state.problems.entry(problem).or_default().insert(module.into());
        }
        sources
    }

    fn notes(&self) -> Vec<String> {
        const MAX_NAMED: usize = 3;
        let note = |(problem, modules): (&String, &BTreeSet<String>)| {
            let mut names = Vec::from_iter(modules.iter().take(MAX_NAMED).cloned()).join(", ");
            if modules.len() > MAX_NAMED {
                names += &format!(" and {} more", modules.len() - MAX_NAMED);
            }
            printable(&format!("--symbols did not help with {names}: {problem}"))
        };
        lock(&self.state).problems.iter().map(note).collect()
    }
}
