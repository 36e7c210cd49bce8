//! Learns an interpreter's layout and where its threads have their state, as soon as it has started.

use std::sync::Arc;

use sys::{Job, Pending, SECOND, TargetMemory};

use super::{language::Language, walk::Walk};
use crate::{
    memory::{Memory, find_exports},
    target::Target,
};

const MAX_READS: u32 = 16_384;
/// After so many tries, which each thread of a process that is asleep may need, they become rare.
const PROMPT_TRIES: usize = 32;
/// A program's name can show the interpreter before the library that holds it is loaded.
const LOADING_TIME: u64 = 2 * SECOND;
const LATER_INTERVAL: u64 = 5 * SECOND;

pub struct Opened<L> {
    pub language: L,
    pub walk: Walk,
    /// It stays with the program that it was opened for, through an exec or a reuse of the PID.
    pub file: Box<dyn TargetMemory + Send + Sync>,
}

type Outcome<L> = Result<Option<Opened<L>>, String>;

pub struct Opening<L> {
    /// `None` until it is known, and an error if the interpreter cannot be read.
    verdict: Option<Result<Arc<Opened<L>>, String>>,
    job: Option<Job<Outcome<L>>>,
    /// The thread pointer and the time of each prompt try.
    tries: Vec<(u64, u64)>,
    last_try: u64,
}

impl<L> Default for Opening<L> {
    fn default() -> Self {
        Self { verdict: None, job: None, tries: vec![], last_try: 0 }
    }
}

impl<L: Language> Opening<L> {
    pub fn opened(&self) -> Option<&Arc<Opened<L>>> {
        self.verdict.as_ref()?.as_ref().ok()
    }

    /// Why the interpreter cannot be read, as far as is known.
    pub fn problem(&self) -> Option<&str> {
        match &self.verdict {
            Some(verdict) => verdict.as_ref().err().map(String::as_str),
            None => (self.tries.len() == PROMPT_TRIES)
                .then_some("no thread has shown where it keeps its frames"),
        }
    }

    /// Tries with this thread, unless that has been done since `time`.
    pub fn advance(
        &mut self,
        target: &Target,
        thread_pointer: u64,
        time: u64,
    ) -> Result<(), Pending> {
        if let Some(job) = &self.job {
            let outcome = job.poll()?.unwrap_or_else(|| Err("reading its memory failed".into()));
            self.verdict = outcome.map(|opened| opened.map(Arc::new)).transpose();
            self.job = None;
        }
        if self.verdict.is_some() {
            return Ok(());
        }
        let is_prompt = self.tries.len() < PROMPT_TRIES;
        let is_due = match is_prompt {
            true => !self.tries.iter().any(|&(tried, at)| tried == thread_pointer && at >= time),
            false => time > self.last_try + LATER_INTERVAL,
        };
        if !is_due {
            return Ok(());
        }
        self.last_try = target.now();
        self.tries.extend(is_prompt.then_some((thread_pointer, self.last_try)));
        let own = target.clone();
        let open = move || {
            let Some((language, file)) = read_layout::<L>(&own)? else { return Ok(None) };
            let walk =
                language.locate(&Memory::new(&file, own.host.clock, MAX_READS), thread_pointer);
            Ok(walk.map(|walk| Opened { language, walk, file: Box::new(file) }))
        };
        Err(self.job.insert(target.run_later(open)).pending())
    }
}

/// `None` while the interpreter is starting, and once the process has ended. This blocks.
pub fn read_layout<L: Language>(
    target: &Target,
) -> Result<Option<(L, impl TargetMemory + Send + Sync + use<L>)>, String> {
    let Some(folder) = target.folder() else { return Ok(None) };
    let open = || {
        let file = folder.memory().map_err(|error| format!("its memory is closed: {error}"))?;
        let exports = match find_exports(target, &folder, L::BINARIES, L::EXPORT) {
            Err(_) if target.now() < target.start_time + LOADING_TIME => return Ok(None),
            exports => exports?,
        };
        let language = L::open(&exports, &Memory::new(&file, target.host.clock, MAX_READS))?;
        Ok(language.map(|language| (language, file)))
    };
    open().or_else(|why| if folder.is_running() { Err(why) } else { Ok(None) })
}
