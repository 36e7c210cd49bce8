//! Gets samples and side-band records out of the kernel, in one time order.

pub mod btf;
mod events;
mod hotplug;
mod pace;
mod sample;
mod sampler;
pub mod sideband;
mod switches;

use std::{
    collections::VecDeque,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::Result;
use hotplug::Hotplug;
use model::{Counts, Reason};
use pace::Pace;
pub use pace::Reach;
use profiler_common::{counter, wait};
use rustix::event::epoll;
pub use sample::{OwnedSample, Sample};
pub use sampler::{Control, highest_frequency};
use sampler::{Sampler, read_plain};
use sideband::{Change, Record, Sideband};
use switches::Sweep;
use sys::{Clock, MILLISECOND, PidView, SECOND, memory};

use crate::sizes::Sizes;

/// Less may be no more than our two readings of the clocks lying apart.
const SHORTEST_SUSPENSION: u64 = SECOND / 2;
/// How far a drain goes on past the time of its start.
const LONGEST_OVERRUN: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Options {
    pub frequency: u32,
    pub stack_copy: u32,
    pub thread_time: bool,
}

impl Options {
    pub fn period_ns(self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    /// How often a CPU may copy the stack of a wait. Totals are exact at any rate, so a high one would
    /// mostly slow the threads that switch.
    fn wait_period_ns(self) -> u64 {
        self.period_ns().max(5 * MILLISECOND)
    }
}

pub enum Event<'a> {
    Sample(Sample<'a>),
    Sideband(Record),
    /// A thread that a sweep found waiting. Its stack is still to be read.
    Sleeper(OwnedSample),
    WaitEnd(wait::End, Reach),
    /// With the time at which it was read.
    Ledger(wait::Ledger, u64),
    ThreadExit(wait::Ledger),
    /// Every thread that was there at this time has just had its ledger delivered.
    Census(u64),
}

/// When a drain starts with a sweep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Never,
    Due,
    /// If there is anything to find.
    Now,
    /// In any case, since this is the start or the end of the recording.
    Edge,
}

pub struct Capture {
    pub sizes: Sizes,
    sampler: Sampler,
    sideband: Sideband,
    hotplug: Hotplug,
    poller: OwnedFd,
    period: u64,
    /// As of the last look for a suspension.
    monotonic_offset: i64,
    /// Read but not yet delivered, in time order.
    records: VecDeque<Record>,
    clock: Clock,
    /// `None` without thread time.
    pace: Option<Pace>,
    /// Whether the sampler had news for a sweep when we last looked.
    is_lively: bool,
    needs_census: bool,
    losses: Counts,
}

impl Capture {
    pub fn start(options: Options, pids: &PidView, clock: Clock) -> Result<(Self, Control)> {
        binaries::arch::ensure_supported()?;
        let cpus = online_cpus()?;
        // Up to as many stacks again are those of waits.
        let rate = options.frequency * (1 + u32::from(options.thread_time));
        let sizes = Sizes::new(cpus.len(), rate, memory::limit());
        let (sampler, control) = Sampler::load(options, pids, sizes.ring_bytes)?;
        let mut capture = Self {
            sizes,
            sampler,
            sideband: Sideband::default(),
            hotplug: Hotplug::new(),
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            period: options.period_ns(),
            monotonic_offset: clock.monotonic_offset(),
            records: VecDeque::new(),
            clock,
            pace: options.thread_time.then(|| Pace::new(options.wait_period_ns(), cpus.len())),
            is_lively: true,
            needs_census: false,
            losses: Counts::default(),
        };
        capture.wake_on(capture.sampler.ring.as_fd())?;
        // Side-band first, so that no sample comes before the records that explain it.
        cpus.iter().try_for_each(|&cpu| capture.listen_to(cpu))?;
        cpus.iter().try_for_each(|&cpu| capture.sampler.attach(cpu))?;
        if options.thread_time {
            capture.sampler.attach_switches()?;
        }
        Ok((capture, control))
    }

    fn listen_to(&mut self, cpu: u32) -> Result<()> {
        add_waker(&self.poller, self.sideband.open(cpu)?)
    }

    pub fn wake_on(&self, waker: BorrowedFd<'_>) -> Result<()> {
        add_waker(&self.poller, waker)
    }

    /// Ends early when a buffer is filling, a sample is urgent, or a waker has news.
    pub fn sleep_until(&self, time: u64) -> Result<()> {
        let timeout = Duration::from_nanos(time.saturating_sub(self.clock.now())).try_into()?;
        match epoll::wait(&self.poller, &mut [MaybeUninit::uninit(); 64], Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// How long the host has been suspended since the last call, if it has.
    pub fn take_suspension(&mut self) -> Option<u64> {
        let offset = self.clock.monotonic_offset();
        let slept = offset - std::mem::replace(&mut self.monotonic_offset, offset);
        let slept = u64::try_from(slept).ok().filter(|&it| it >= SHORTEST_SUSPENSION);
        self.hotplug.must_ask |= slept.is_some();
        slept
    }

    /// Starts to sample CPUs that have come online, and counts what they missed.
    pub fn follow_cpus(&mut self) {
        let Some(since_last_look) = self.hotplug.look() else { return };
        let (Ok(online), busy) = (online_cpus(), self.hotplug.take_busy_times()) else { return };
        let ended = self.sideband.close_ended(&mut self.records, self.clock.now());
        ended.keys().for_each(|cpu| self.sampler.detach(*cpu));
        let mut longest = None;
        for cpu in online {
            if self.sampler.is_attached(cpu) {
                continue;
            }
            let joined = self.listen_to(cpu).and_then(|()| self.sampler.attach(cpu));
            if let Err(error) = joined {
                // A CPU may still be on its way up, but a lasting failure waits for the next round.
                if self.hotplug.failed.insert(cpu) {
                    tracing::warn!("{error:#}; trying again");
                    self.hotplug.must_ask = true;
                }
            } else {
                self.hotplug.failed.remove(&cpu);
            }
            let unwatched = ended.get(&cpu).copied().unwrap_or(since_last_look);
            let missed = unwatched.min(busy.get(&cpu).copied().unwrap_or_default());
            self.losses.add(Reason::CpuUnwatched, missed.as_nanos() as u64 / self.period);
            longest = longest.max(Some(unwatched));
        }
        if let Some(longest) = longest {
            let until = self.clock.now();
            let time = until.saturating_sub(longest.as_nanos() as u64);
            let place = self.records.partition_point(|record| record.time <= time);
            self.records.insert(place, Record { time, change: Change::Lost { until } });
        }
    }

    /// Delivers all that happened before the call. The time that it takes is bounded even if
    /// samples come faster than they are handled.
    pub fn drain(&mut self, sweep: When, mut deliver: impl FnMut(Event<'_>)) {
        let swept_at = self.clock.now();
        let (Sweep { ledgers, sleepers }, is_census) =
            self.sweep(sweep, swept_at).unwrap_or_default();
        let (mut sleepers, mut exited) = (VecDeque::from(sleepers), foldhash::HashSet::default());
        let began = self.clock.now();
        let mut known_until = began;
        self.sideband.read_into(&mut self.records, began);
        loop {
            let Some(entry) = self.sampler.ring.next() else {
                // An entry that is still being written hides those behind it, which must come before
                // the records that follow them. One that is newer than `began` has none older behind it.
                let may_wait = known_until == began && self.clock.now() < began + LONGEST_OVERRUN;
                if may_wait && self.sampler.has_unread_entry() {
                    std::thread::sleep(Duration::from_micros(100));
                    continue;
                }
                break;
            };
            let Some((time, event)) = parse(&entry, self.pace.as_ref()) else { continue };
            if time > known_until {
                known_until = self.clock.now();
                self.sideband.read_into(&mut self.records, known_until);
            }
            if let Event::ThreadExit(ledger) = &event
                && time > swept_at
            {
                exited.insert(ledger.thread);
            }
            catch_up(time, &mut self.records, &mut sleepers, &mut deliver);
            deliver(event);
            if time > began + LONGEST_OVERRUN {
                break;
            }
        }
        catch_up(began, &mut self.records, &mut sleepers, &mut deliver);
        for ledger in ledgers.into_iter().filter(|ledger| !exited.contains(&ledger.thread)) {
            deliver(Event::Ledger(ledger, swept_at));
        }
        if is_census {
            deliver(Event::Census(swept_at));
        }
        self.sampler.flush_log();
    }

    /// Also says whether it was a census.
    fn sweep(&mut self, when: When, now: u64) -> Option<(Sweep, bool)> {
        let is_time = |pace: &&mut Pace| match when {
            When::Never => false,
            When::Due => now >= pace.next_at,
            When::Now | When::Edge => true,
        };
        let pace = self.pace.as_mut().filter(is_time)?;
        let untold = self.sampler.take_count(counter::EXITS_UNTOLD);
        self.losses.add(Reason::WaitsOfUnknownThreads, untold);
        self.needs_census |= untold > 0;
        let is_census = self.needs_census;
        self.is_lively = self.sampler.take_count(counter::SWEEP_WANTED) > 0 || is_census;
        if !self.is_lively && when != When::Edge {
            return None;
        }
        let min_age = match when {
            When::Due => pace.reach.min_age,
            _ => pace.min_age_for_query(now, when == When::Edge),
        };
        let order = wait::Order { min_age, is_census: is_census.into() };
        let before = Clock::thread_time();
        let sweep = self.sampler.sweep(order);
        let sleepers = sweep.as_ref().map_or(0, |sweep| sweep.sleepers.len() as u64);
        pace.note_sweep(now, Clock::thread_time() - before, sleepers);
        self.losses.add(Reason::SweepFailed, sweep.is_err().into());
        self.needs_census &= sweep.is_err();
        Some((sweep.ok()?, is_census))
    }

    /// When a drain would sweep, unless no thread has given cause lately.
    pub fn next_sweep(&self) -> Option<u64> {
        self.pace.as_ref().filter(|_| self.is_lively).map(|pace| pace.next_at)
    }

    /// What the sampler has dropped since the last call.
    pub fn take_losses(&mut self) -> Counts {
        let mut losses = self.sampler.take_losses();
        losses.add_all(&std::mem::take(&mut self.losses));
        losses
    }

    pub fn stop_sampling(&mut self) {
        self.sampler.detach_all();
    }
}

/// Edge-triggered, since the ring counts as readable whenever it holds a sample.
fn add_waker(poller: &OwnedFd, waker: BorrowedFd<'_>) -> Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(poller, waker, epoll::EventData::new_u64(0), flags)?)
}

/// An entry of the ring, with its time.
fn parse<'a>(entry: &'a [u8], pace: Option<&Pace>) -> Option<(u64, Event<'a>)> {
    match entry.len() {
        len if len == size_of::<wait::End>() => {
            let end: wait::End = read_plain(entry)?;
            Some((end.until, Event::WaitEnd(end, pace?.reach)))
        }
        len if len == size_of::<wait::Ledger>() => {
            let ledger: wait::Ledger = read_plain(entry)?;
            Some((ledger.since, Event::ThreadExit(ledger)))
        }
        _ => Sample::parse(entry).map(|sample| (sample.header.time, Event::Sample(sample))),
    }
}

/// Delivers what came by other ways than the ring, up to `time`.
fn catch_up(
    time: u64,
    records: &mut VecDeque<Record>,
    sleepers: &mut VecDeque<OwnedSample>,
    deliver: &mut impl FnMut(Event<'_>),
) {
    loop {
        let sleeper = sleepers.pop_front_if(|it| it.get().header.time <= time);
        let until = sleeper.as_ref().map_or(time, |it| it.get().header.time);
        while let Some(record) = records.pop_front_if(|record| record.time <= until) {
            deliver(Event::Sideband(record));
        }
        let Some(sleeper) = sleeper else { return };
        deliver(Event::Sleeper(sleeper));
    }
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow::anyhow!("cannot read {path}: {error}"))
}
