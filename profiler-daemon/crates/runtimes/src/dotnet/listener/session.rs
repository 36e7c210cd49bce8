//! Reads the traces of one process, and pauses and resumes them as the governor says.

use std::{cell::OnceCell, io, time::Duration};

use model::{EventKind, EventKinds, Reason, SampleType};
use sys::{MILLISECOND, ProcDir, SECOND, lock};

use super::{
    channel::{Channel, Gap, OpenTrace},
    collections::Collections,
    decoder::{Decoded, Decoder},
    governor::Governor,
    shared::Context,
    subscriptions::{self},
    tally::Sum,
    threads::Threads,
    throw_counter::ThrowCounter,
};
use crate::{
    dotnet::{
        ipc::Endpoint,
        nettrace::{Event, Parser},
        stack_blocks::MAX_FRAMES,
        trace_reader::{TraceReader, wait},
    },
    event_source::{Measure, Report},
};

const REPORT_INTERVAL: u64 = 250 * MILLISECOND;
/// Events of a collection that are this old have all come.
const SORTING_DELAY: u64 = 200 * MILLISECOND;
const STOP_TIMEOUT: u64 = 10 * SECOND;
/// The traces are read no faster than this, in bytes a second, and the runtime drops the rest.
const READ_RATE: u64 = 64 << 20;
/// A sleep costs as much as a small read, so it waits until it is this long.
const SHORTEST_REST: u64 = MILLISECOND;

pub struct Session<'a> {
    context: &'a Context,
    endpoint: Endpoint<'a>,
    folder: &'a ProcDir,
    channels: Vec<Channel>,
    governor: Governor,
    /// The process's CPU time when the governor last heard of it, if that was a moment ago.
    cpu_ns: Option<u64>,
    collections: Collections,
    threads: Threads,
    throws: OnceCell<Option<ThrowCounter>>,
    /// The runtime has ended a trace by itself, as it does with all when the process exits.
    is_exiting: bool,
    /// A trace has stopped, and the runtime has yet to notice that nobody wants its events.
    has_stale_keywords: bool,
    /// How long it has yet to sleep for what it has read.
    rest_ns: u64,
}

impl<'a> Session<'a> {
    pub fn new(context: &'a Context, endpoint: Endpoint<'a>, folder: &'a ProcDir) -> Self {
        Self {
            context,
            endpoint,
            folder,
            channels: vec![],
            governor: Governor::new(context.target.now()),
            cpu_ns: None,
            collections: Collections::default(),
            threads: Threads::default(),
            throws: OnceCell::new(),
            is_exiting: false,
            has_stale_keywords: false,
            rest_ns: 0,
        }
    }

    fn now(&self) -> u64 {
        self.context.target.now()
    }

    pub fn open(&mut self, kinds: EventKinds, release: u32) -> io::Result<()> {
        for (kind, subscription) in subscriptions::traces(kinds, release) {
            self.channels.push(Channel::new(kind, subscription));
            self.start(self.channels.len() - 1, u64::MAX)?;
        }
        Ok(())
    }

    /// Returns when the process or the daemon ends.
    pub fn run(&mut self) -> io::Result<()> {
        let mut report_at = 0;
        loop {
            let is_finishing = self.is_exiting || lock(&self.context.shared).is_finishing;
            if is_finishing && self.channels.iter().all(|channel| channel.trace.is_none()) {
                return self.report(u64::MAX);
            }
            if self.has_stale_keywords && !is_finishing {
                self.refresh_keywords();
            }
            self.stop_due(is_finishing)?;
            if self.now() >= report_at {
                report_at = self.now() + REPORT_INTERVAL;
                self.report(self.now().saturating_sub(SORTING_DELAY))?;
                self.govern(is_finishing)?;
            }
            let open = || {
                self.channels
                    .iter()
                    .enumerate()
                    .filter_map(|(index, it)| Some((index, it.trace.as_ref()?)))
            };
            let is_busy = |it: &Channel| !it.is_steady() || it.heard.during.is_some();
            let is_idle = self.collections.is_settled() && !self.channels.iter().any(is_busy);
            let slice_ends = open().filter(|(_, it)| it.stopping.is_none()).map(|(_, it)| it.until);
            let wake_at = slice_ends.fold(if is_idle { u64::MAX } else { report_at }, u64::min);
            let (indices, traces): (Vec<_>, Vec<_>) =
                open().map(|(index, it)| (index, &it.reader.trace)).unzip();
            let pause = wake_at.saturating_sub(self.now()).min(3600 * SECOND);
            let ready = wait(&self.context.waker, &traces, pause)?;
            if is_idle {
                self.governor.earn(self.now(), 0);
                self.cpu_ns = None;
                report_at = self.now() + REPORT_INTERVAL;
            }
            for (index, _) in indices.into_iter().zip(ready).filter(|(_, is_ready)| *is_ready) {
                self.read(index)?;
            }
        }
    }

    fn start(&mut self, index: usize, length: u64) -> io::Result<()> {
        let clock = self.context.target.host.clock;
        let subscription = &self.channels[index].subscription;
        let asked = clock.now();
        let trace = self.endpoint.start(subscription)?;
        let mut reader = TraceReader::new(trace, asked..clock.now(), clock);
        reader.parser = Parser::listing(subscription.numbers.clone());
        self.estimate(index);
        let until = clock.now().saturating_add(length);
        let channel = &mut self.channels[index];
        channel.gap.take_if(|_| until == u64::MAX);
        channel.trace =
            Some(OpenTrace { reader, decoder: Decoder::default(), until, stopping: None });
        Ok(())
    }

    /// The runtime takes one command at a time, and a stop lasts until we have read its trace.
    fn refresh_keywords(&mut self) {
        if !self.channels.iter().any(Channel::is_stopping) {
            self.has_stale_keywords = false;
            // If it fails, the process is probably ending, and then its traces end too.
            self.endpoint.refresh_keywords().ok();
        }
    }

    /// Stops the traces whose slice is over, or whose events cost too much.
    fn stop_due(&mut self, is_finishing: bool) -> io::Result<()> {
        for index in 0..self.channels.len() {
            let Channel { kind, trace: Some(ref trace), .. } = self.channels[index] else {
                continue;
            };
            let now = self.now();
            match trace.stopping {
                Some((at, _)) if now > at + STOP_TIMEOUT => {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                None if is_finishing => self.stop(index),
                None if now >= trace.until || self.governor.must_pause(kind) => {
                    // The first reading takes a while, and the events go on meanwhile.
                    let counter = self.counter(kind);
                    let since = self.now();
                    if kind == EventKind::Allocation && self.channels[index].gap.is_none() {
                        self.collections.counted_from = since;
                    }
                    self.channels[index].gap.get_or_insert(Gap { since, counter }).since = since;
                    self.stop(index);
                    let mut shared = lock(&self.context.shared);
                    shared.paused.add(kind);
                    shared.estimated.add(kind);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// If the command fails, the process is probably ending, and then the trace ends too.
    fn stop(&mut self, index: usize) {
        let now = self.now();
        if let Some(trace) = &mut self.channels[index].trace {
            let reply = (!self.is_exiting).then(|| self.endpoint.stop(trace.reader.trace.id).ok());
            trace.stopping = Some((now, reply.flatten()));
        }
    }

    fn govern(&mut self, is_finishing: bool) -> io::Result<()> {
        let stat = self.governor.is_short().then(|| self.folder.stat().ok()).flatten();
        let cpu_ns =
            stat.map(|stat| self.context.target.host.clock.since_boot(stat.utime + stat.stime));
        let before = std::mem::replace(&mut self.cpu_ns, cpu_ns);
        let used = cpu_ns.zip(before).map_or(0, |(now, before)| now.saturating_sub(before));
        self.governor.earn(self.now(), used);
        // One slice at a time, since its stop holds up all other commands.
        if is_finishing || self.channels.iter().any(|it| it.trace.is_some() && !it.is_steady()) {
            return Ok(());
        }
        let paused = self.channels.iter().enumerate().filter(|(_, it)| it.trace.is_none());
        if let Some((index, channel)) = paused.min_by_key(|(_, it)| it.rests_until)
            && channel.rests_until <= self.now()
            && let Some(length) = self.governor.resume(channel.kind, channel.cost_share)
        {
            self.start(index, length)?;
            let paused = self.channels.iter().filter(|it| !it.is_steady()).map(|it| it.kind);
            lock(&self.context.shared).paused = paused.collect();
        }
        Ok(())
    }

    fn read(&mut self, index: usize) -> io::Result<()> {
        let Channel { kind, trace: Some(trace), heard, .. } = &mut self.channels[index] else {
            return Ok(());
        };
        let bytes = trace.reader.receive()?;
        if bytes.is_empty() {
            let stopped = trace.stopping.as_ref().map(|(time, _)| *time);
            let now = self.now();
            let sums = self.channels[index].close(stopped.unwrap_or(now));
            self.report_sums(index, sums);
            self.is_exiting |= stopped.is_none();
            self.has_stale_keywords = true;
            return Ok(());
        }
        let mut reports = vec![];
        let mut workers = None;
        let mut is_malformed = false;
        let earliest = trace.reader.started.start;
        trace.reader.parse(&bytes, |time, event| {
            let Event::Listed(event) = event else { return };
            let time = time.max(earliest);
            if let Some(cost) = subscriptions::cost(*kind, event.stack.len()) {
                self.governor.charge(*kind, cost);
                heard.cost_ns += cost;
                let during = heard.during.get_or_insert(time..time);
                *during = during.start.min(time)..during.end.max(time);
            }
            if subscriptions::OF_COLLECTIONS.contains(&event.number) {
                return self.collections.add(time, event);
            }
            match trace.decoder.decode(time, event) {
                None => is_malformed = true,
                Some(Decoded::Nothing) => {}
                Some(Decoded::Sum(sum)) => heard.tally.add(sum),
                Some(Decoded::Report(report)) => reports.push(report),
                Some(Decoded::Workers(count)) => workers = Some(count),
            }
        })?;
        let mut shared = lock(&self.context.shared);
        shared.counts.add(Reason::EventsLost, std::mem::take(&mut trace.reader.parser.dropped));
        shared.workers = workers.unwrap_or(shared.workers);
        shared.report(reports);
        drop(shared);
        self.rest_ns += bytes.len() as u64 * SECOND / READ_RATE;
        if self.rest_ns >= SHORTEST_REST {
            std::thread::sleep(Duration::from_nanos(std::mem::take(&mut self.rest_ns)));
        }
        if is_malformed { Err(malformed()) } else { Ok(()) }
    }

    /// Hands on all that has been heard or estimated, and the collections from before `sorted_until`.
    fn report(&mut self, sorted_until: u64) -> io::Result<()> {
        let settled = self.collections.settle(sorted_until, &mut lock(&self.context.shared));
        for index in 0..self.channels.len() {
            if self.channels[index].is_steady() {
                let sums = self.channels[index].take_sums();
                self.report_sums(index, sums);
            } else if self.channels[index].trace.is_none() {
                self.estimate(index);
            }
        }
        settled.ok_or_else(malformed)
    }

    fn estimate(&mut self, index: usize) {
        if self.channels[index].gap.is_some() {
            let (counter, now) = (self.counter(self.channels[index].kind), self.now());
            let sums = self.channels[index].estimate(now, counter);
            self.report_sums(index, sums);
        }
    }

    /// The process's own total, which goes on while its events are paused.
    fn counter(&mut self, kind: EventKind) -> Option<u64> {
        match kind {
            EventKind::Allocation => {
                let is_counted = self.channels.iter().any(|it| it.kind == EventKind::Collection);
                is_counted.then_some(self.collections.allocated)
            }
            EventKind::Exception => {
                self.throws.get_or_init(|| ThrowCounter::find(&self.context.target, self.folder));
                self.throws.get_mut()?.as_mut()?.read()
            }
            _ => None,
        }
    }

    fn report_sums(&mut self, index: usize, sums: Vec<Sum>) {
        let kind = self.channels[index].kind;
        let mut types = SampleType::WITH_STACKS.into_iter();
        let Some(sample_type) = types.find(|it| it.event_kind() == Some(kind)) else { return };
        let now = self.now();
        let measure = |Sum { key, time, value }| {
            Report::Measure(Measure {
                sample_type,
                time,
                value,
                thread: self.threads.find(self.folder, key.thread, now),
                is_cut: key.stack.is_empty() || key.stack.len() >= MAX_FRAMES,
                stack: key.stack,
                type_name: key.type_name,
            })
        };
        let reports: Vec<_> = sums.into_iter().map(measure).collect();
        lock(&self.context.shared).report(reports);
    }

    /// Otherwise the runtime would go on tracing until its next write failed.
    pub fn close(self) {
        let traces = self.channels.into_iter().filter_map(|channel| channel.trace);
        let ids: Vec<_> = traces.map(|trace| trace.reader.trace.id).collect();
        for id in ids {
            self.endpoint.stop(id).ok();
        }
    }
}

fn malformed() -> io::Error {
    io::Error::other("it is malformed")
}
