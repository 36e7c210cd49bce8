//! The source of events in the daemon. It merges the sampler's ring, the side-band buffers and the
//! sweeps into one time order.

use std::{
    collections::VecDeque,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::Result;
use model::{Counts, Reason};
use profiler_common::{counter, wait};
use rustix::event::epoll;
use sys::{Clock, MILLISECOND, PidView, SECOND, memory};

use super::{
    hotplug::Hotplug,
    options::Options,
    quiet::{self, Quiet},
    ring::{self, WaitingNotes},
    sampler::{Control, Sampler},
    sideband::Sideband,
    sizes::Sizes,
    sweep_schedule::SweepSchedule,
    switches::Sweep,
};
use crate::input::{Change, Event, OwnedSample, Record, Sample, Source, SweepWhen};

/// A smaller difference may come only from reading the two clocks one after the other.
const SHORTEST_SUSPENSION: u64 = SECOND / 2;
/// How far a drain goes on past the time of its start.
const LONGEST_OVERRUN: u64 = 100 * MILLISECOND;
/// What can end a sleep.
const RING: u64 = 0;
const SIDEBAND: u64 = 1;
const NUDGE: u64 = 2;
/// Side-band records are put aside without a drain, up to this many.
const MAX_UNDELIVERED_RECORDS: usize = 4096;

pub struct Capture {
    pub(crate) sizes: Sizes,
    sampler: Sampler,
    sideband: Sideband,
    hotplug: Hotplug,
    poller: OwnedFd,
    period: u64,
    /// As of the last look for a suspension.
    monotonic_offset: i64,
    /// Read but not yet delivered, in time order.
    records: VecDeque<Record>,
    notes: WaitingNotes,
    clock: Clock,
    /// `None` without thread time.
    schedule: Option<SweepSchedule>,
    /// Whether the sampler had seen new waits when we last asked it.
    has_waits: bool,
    needs_full_sweep: bool,
    was_only_nudged: bool,
    quiet: Quiet,
    losses: Counts,
}

impl Capture {
    pub fn start(options: Options, pids: &PidView, clock: Clock) -> Result<(Self, Control)> {
        binaries::arch::ensure_supported()?;
        let cpus = online_cpus()?;
        // Up to as many stacks again are those of waits.
        let rate = options.frequency * (1 + u32::from(options.thread_time));
        let sizes = Sizes::new(cpus.len(), rate, memory::limit());
        let (sampler, control) = Sampler::load(options, pids, sizes)?;
        let mut capture = Self {
            sizes,
            sampler,
            sideband: Sideband::default(),
            hotplug: Hotplug::new(),
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            period: options.period_ns(),
            monotonic_offset: clock.monotonic_offset(),
            records: VecDeque::new(),
            notes: WaitingNotes::default(),
            clock,
            schedule: options
                .thread_time
                .then(|| SweepSchedule::new(options.wait_period_ns(), cpus.len())),
            has_waits: true,
            needs_full_sweep: false,
            was_only_nudged: false,
            quiet: Quiet::default(),
            losses: Counts::default(),
        };
        add_waker(&capture.poller, capture.sampler.ring.as_fd(), RING)?;
        // Side-band first, so that no sample comes before the records that explain it.
        cpus.iter().try_for_each(|&cpu| capture.listen_to(cpu))?;
        if options.thread_time {
            capture.sampler.attach_switches()?;
        }
        // Last, since loading those takes a while, in which no sample could be answered.
        capture.sampler.attach_in_turn(&cpus)?;
        Ok((capture, control))
    }

    fn listen_to(&mut self, cpu: u32) -> Result<()> {
        add_waker(&self.poller, self.sideband.open(cpu)?, SIDEBAND)
    }

    pub fn wake_on(&self, waker: BorrowedFd<'_>) -> Result<()> {
        add_waker(&self.poller, waker, NUDGE)
    }

    /// Also says whether it was a full one, which reports every thread.
    fn sweep(&mut self, when: SweepWhen, now: u64) -> Option<(Sweep, bool)> {
        let is_time = |schedule: &&mut SweepSchedule| match when {
            SweepWhen::Never => false,
            SweepWhen::Due => now >= schedule.next_at,
            SweepWhen::Now | SweepWhen::Always => true,
        };
        let schedule = self.schedule.as_mut().filter(is_time)?;
        let lost_exits = self.sampler.take_count(counter::EXITS_LOST);
        self.losses.add(Reason::WaitsOfUnknownThreads, lost_exits);
        self.needs_full_sweep |= lost_exits > 0;
        let is_full = self.needs_full_sweep;
        self.has_waits = self.sampler.take_count(counter::SWEEP_WANTED) > 0 || is_full;
        if !self.has_waits && when != SweepWhen::Always {
            return None;
        }
        let min_age = match when {
            SweepWhen::Due => schedule.coverage.min_age,
            _ => schedule.min_age_for_query(now, when == SweepWhen::Always),
        };
        let options = wait::SweepOptions { min_age, is_full: is_full.into() };
        let before = Clock::thread_time();
        let sweep = self.sampler.sweep(options);
        let sleepers = sweep.as_ref().map_or(0, |sweep| sweep.sleepers.len() as u64);
        schedule.note_sweep(now, Clock::thread_time() - before, sleepers);
        self.losses.add(Reason::SweepFailed, sweep.is_err().into());
        self.needs_full_sweep &= sweep.is_err();
        Some((sweep.ok()?, is_full))
    }
}

impl Source for Capture {
    fn sleep_until(&mut self, time: u64) -> Result<()> {
        let mut room = [MaybeUninit::<epoll::Event>::uninit(); 64];
        loop {
            let timeout = Duration::from_nanos(time.saturating_sub(self.clock.now()));
            let events = match epoll::wait(&self.poller, &mut room, Some(&timeout.try_into()?)) {
                Ok((events, _)) => &*events,
                Err(rustix::io::Errno::INTR) => &[],
                Err(error) => return Err(error.into()),
            };
            let is_only =
                |cause| !events.is_empty() && events.iter().all(|it| it.data.u64() == cause);
            self.was_only_nudged = is_only(NUDGE);
            if !is_only(SIDEBAND) || timeout.is_zero() {
                return Ok(());
            }
            self.sideband.read_into(&mut self.records, self.clock);
            if self.records.len() > MAX_UNDELIVERED_RECORDS {
                return Ok(());
            }
        }
    }

    fn prepare_long_sleeps(&mut self, is_allowed: bool) -> bool {
        let is_quiet = self.quiet.take(self.clock.now()) && is_allowed && self.schedule.is_none();
        let wake_bytes = if is_quiet { quiet::WAKE_BYTES } else { self.sizes.wake_bytes() };
        if is_quiet != self.quiet.is_set && self.sampler.set_wake_bytes(wake_bytes).is_ok() {
            self.quiet.is_set = is_quiet;
        }
        is_quiet && self.quiet.is_set
    }

    fn was_only_nudged(&self) -> bool {
        self.was_only_nudged
    }

    fn take_suspension(&mut self) -> Option<u64> {
        let offset = self.clock.monotonic_offset();
        let slept = offset - std::mem::replace(&mut self.monotonic_offset, offset);
        let slept = u64::try_from(slept).ok().filter(|&it| it >= SHORTEST_SUSPENSION);
        self.hotplug.must_ask |= slept.is_some();
        slept
    }

    fn follow_cpus(&mut self) {
        let Some(since_last_look) = self.hotplug.look() else { return };
        let busy = self.hotplug.take_busy_times();
        let Ok(online) = online_cpus() else { return };
        let ended = self.sideband.close_ended(&mut self.records, self.clock);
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

    /// The time that it takes is bounded even if samples come faster than they are handled.
    fn drain(&mut self, sweep: SweepWhen, mut deliver: impl FnMut(Event<'_>)) -> u64 {
        let swept_at = self.clock.now();
        let (Sweep { totals, sleepers }, is_full) = self.sweep(sweep, swept_at).unwrap_or_default();
        let mut sleepers = VecDeque::from(sleepers);
        let mut exited = foldhash::HashSet::default();
        let began = self.clock.now();
        let mut known_until = began;
        self.sideband.read_into(&mut self.records, self.clock);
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
            self.quiet.add_entry(entry.len());
            if self.notes.keep(&entry) {
                continue;
            }
            let coverage = self.schedule.as_ref().map(|schedule| schedule.coverage);
            let Some((time, event)) = ring::parse(&entry, coverage) else { continue };
            if time > known_until {
                known_until = self.clock.now();
                self.sideband.read_into(&mut self.records, self.clock);
            }
            if let Event::ThreadExit(totals) = &event
                && time > swept_at
            {
                exited.insert(totals.thread);
            }
            catch_up(time, &mut self.records, &mut sleepers, &mut deliver);
            match (self.notes.take(&event), event) {
                (Some(notes), Event::Sample(sample)) => {
                    deliver(Event::Sample(Sample { notes: &notes, ..sample }))
                }
                (_, event) => deliver(event),
            }
            if time > began + LONGEST_OVERRUN {
                break;
            }
        }
        catch_up(began, &mut self.records, &mut sleepers, &mut deliver);
        for totals in totals.into_iter().filter(|totals| !exited.contains(&totals.thread)) {
            deliver(Event::WaitTotals(totals, swept_at));
        }
        if is_full {
            deliver(Event::FullSweep(swept_at));
        }
        self.sampler.flush_log();
        began
    }

    fn next_sweep(&self) -> Option<u64> {
        self.schedule.as_ref().filter(|_| self.has_waits).map(|schedule| schedule.next_at)
    }

    fn take_losses(&mut self) -> Counts {
        let mut losses = self.sampler.take_losses();
        losses.add_all(&std::mem::take(&mut self.losses));
        losses
    }

    fn stop_sampling(&mut self) {
        self.sampler.detach_all();
    }
}

/// Edge-triggered, since the ring counts as readable whenever it holds a sample.
fn add_waker(poller: &OwnedFd, waker: BorrowedFd<'_>, cause: u64) -> Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(poller, waker, epoll::EventData::new_u64(cause), flags)?)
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
