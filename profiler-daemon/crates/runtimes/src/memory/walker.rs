//! The pipeline's side: asks a worker about a stack, and keeps the answers until they are used.

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
};

use binaries::unwind::Position;
use foldhash::HashMap;
use sys::{Job, MILLISECOND, Pending, SECOND, lock};

use super::{
    reader::{Reader, Step},
    worker::{self, Exchange, Key, Opened, Request, Run},
};
use crate::{interface::Site, name_budget::Share, target::Target};

/// A sample may wait for other things too, and is asked about again if it takes longer than this.
const KEPT_UNUSED: u64 = 3 * SECOND;
const KEPT_AFTER_USE: u64 = 500 * MILLISECOND;
/// Of stacks that wait for a worker. Further samples wait without asking.
const MAX_REQUEST_BYTES: usize = 8 << 20;
const MAX_LASTING_BYTES: usize = 16 << 20;

pub struct Walker<R> {
    target: Target,
    exchange: Arc<Mutex<Exchange>>,
    /// Only jobs lock this.
    opened: Arc<Mutex<Option<Opened<R>>>>,
    job: Option<Job<()>>,
    request_bytes: usize,
    verdict: Option<Result<String, String>>,
    /// By their first frame, each with the time at which it is dropped.
    runs: HashMap<Key, (Rc<Run>, u64)>,
    /// The run that is being used, the time of its sample, and the place of the last answer.
    current: Option<(Rc<Run>, u64, usize)>,
    /// By address, and whether it is a caller's.
    lasting: HashMap<(u64, bool), Step>,
    lasting_share: Share,
}

impl<R: Reader> Walker<R> {
    pub fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            exchange: Arc::default(),
            opened: Arc::default(),
            job: None,
            request_bytes: 0,
            verdict: None,
            runs: HashMap::default(),
            current: None,
            lasting: HashMap::default(),
            lasting_share: Share::new(MAX_LASTING_BYTES),
        }
    }

    /// Why the process cannot be read, once that is known.
    pub fn refusal(&self) -> Option<&str> {
        self.verdict.as_ref()?.as_ref().err().map(String::as_str)
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.exchange).has_ended
    }

    /// For `doctor`: how names would come, if the process can be read. This blocks.
    pub fn diagnose(&mut self) -> Option<String> {
        let verdict = Opened::<R>::new(&self.target).map(|opened| opened.reader.describe());
        let runtime = self.verdict.insert(verdict).as_ref().ok()?;
        Some(format!("its frames are read from the memory of {runtime}"))
    }

    /// `None` if the frame is not the runtime's, or the process cannot be read.
    pub fn step(&mut self, site: &Site<'_>) -> Result<Option<Step>, Pending> {
        if let Some(answer) = self.known(site) {
            return Ok(answer);
        }
        self.collect();
        if let Some(answer) = self.known(site) {
            return Ok(answer);
        }
        Err(self.request(site))
    }

    fn known(&mut self, site: &Site<'_>) -> Option<Option<Step>> {
        let position = &site.position;
        if self.refusal().is_some() {
            return Some(None);
        }
        if let Some(step) = self.lasting.get(&(position.address, position.is_caller)) {
            return Some(Some(step.clone()));
        }
        // A leaf with no frame has the stack pointer of its caller.
        let is_not_before = |(at, _): &(Position, _)| {
            at.sp > position.sp || (at.sp, at.address) == (position.sp, position.address)
        };
        if let Some((run, time, index)) = &mut self.current
            && *time == site.time
            && let Some(skipped) = run[*index..].iter().position(is_not_before)
            && let (at, step) = &run[*index + skipped]
            && (at.sp, at.address) == (position.sp, position.address)
        {
            *index += skipped;
            return Some(step.clone());
        }
        let (run, dropped_at) = self.runs.get_mut(&worker::key(site.time, position))?;
        let now = self.target.now();
        *dropped_at = Some(now + KEPT_AFTER_USE).filter(|_| now < *dropped_at)?.min(*dropped_at);
        // A frame that is offered again later stands alone, and must get a new answer in time.
        self.current = position.sp.map(|_| (run.clone(), site.time, 0));
        Some(run.first()?.1.clone())
    }

    fn collect(&mut self) {
        if let Some(Ok(outcome)) = self.job.as_ref().map(Job::poll) {
            self.job = None;
            if outcome.is_none() {
                self.verdict = Some(Err("reading its memory failed".into()));
            }
        }
        let mut exchange = lock(&self.exchange);
        self.verdict = self.verdict.take().or_else(|| exchange.verdict.clone());
        let answers = std::mem::take(&mut exchange.answers);
        drop(exchange);
        let now = self.target.now();
        for (key, run) in answers {
            for (position, step) in &run {
                if let Some(step) = step.as_ref().filter(|step| step.is_lasting) {
                    self.keep((position.address, position.is_caller), step);
                }
            }
            self.runs.insert(key, (run.into(), now + KEPT_UNUSED));
        }
    }

    fn keep(&mut self, key: (u64, bool), step: &Step) {
        if self.lasting.contains_key(&key) {
            return;
        }
        if self.lasting_share.grow(4 * size_of::<Step>()) {
            self.lasting.insert(key, step.clone());
        } else {
            self.lasting = HashMap::default();
            self.lasting_share.clear();
        }
    }

    fn request(&mut self, site: &Site<'_>) -> Pending {
        let Site { time, position, stack, leaf, .. } = *site;
        let skipped = position.sp.and_then(|sp| sp.checked_sub(stack.start));
        let rest =
            skipped.and_then(|skipped| stack.bytes.get(skipped as usize..)).unwrap_or_default();
        let mut exchange = lock(&self.exchange);
        if exchange.requests.is_empty() {
            self.request_bytes = 0;
        }
        if self.request_bytes < MAX_REQUEST_BYTES {
            self.request_bytes += size_of::<Request>() + rest.len();
            exchange.requests.push(Request {
                time,
                position,
                stack: rest.into(),
                registers: leaf.map(|leaf| *leaf.registers),
                code: leaf.map_or(vec![], |leaf| leaf.code.into()),
            });
        }
        let is_served = std::mem::replace(&mut exchange.is_served, true);
        drop(exchange);
        match &self.job {
            Some(job) if is_served => job.pending(),
            _ => self.start_job(),
        }
    }

    fn start_job(&mut self) -> Pending {
        let now = self.target.now();
        self.runs.retain(|_, (_, dropped_at)| now < *dropped_at);
        self.runs.shrink_to(2 * self.runs.len());
        let target = self.target.clone();
        let (exchange, opened) = (self.exchange.clone(), self.opened.clone());
        let serve = move || worker::serve(&target, &exchange, &mut lock(&opened));
        self.job.insert(self.target.run_later(serve)).pending()
    }
}
