//! Notices CPUs that come and go. The kernel ends a CPU's perf events for good when it goes offline,
//! as all but one do in a suspend, and does not tell their owner.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

/// A suspend that is called off leaves no sign, so every CPU is asked this often anyway.
const ASKING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Hotplug {
    /// The count of device events, which is far cheaper to read than it is to ask each CPU.
    events: Option<File>,
    last_count: [u8; 24],
    looked_at: Instant,
    asked_at: Instant,
    /// As of the last asking, for the CPUs that have ever been online.
    busy: HashMap<u32, Duration>,
    pub must_ask: bool,
    /// The CPUs that could not be sampled at the last try.
    pub failed: HashSet<u32>,
}

impl Hotplug {
    pub fn new() -> Self {
        let now = Instant::now();
        let mut hotplug = Self {
            events: File::open("/sys/kernel/uevent_seqnum").ok(),
            last_count: [0; 24],
            looked_at: now,
            asked_at: now,
            busy: busy_times(),
            must_ask: false,
            failed: HashSet::default(),
        };
        hotplug.look();
        hotplug
    }

    /// If a CPU may have come or gone, gives the time since the last look.
    pub fn look(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let mut count = [0; 24];
        if let Some(file) = &self.events {
            file.read_at(&mut count, 0).ok();
        }
        let since_last_look = now - self.looked_at;
        let is_due =
            count != self.last_count || self.must_ask || now > self.asked_at + ASKING_INTERVAL;
        self.looked_at = now;
        self.last_count = count;
        self.must_ask = false;
        if is_due {
            self.asked_at = now;
        }
        is_due.then_some(since_last_look)
    }

    /// How long each CPU has been busy since the last call.
    pub fn take_busy_times(&mut self) -> HashMap<u32, Duration> {
        let mut times = busy_times();
        for (cpu, time) in &mut times {
            *time = time.saturating_sub(self.busy.insert(*cpu, *time).unwrap_or_default());
        }
        times
    }
}

/// procfs drops the numbers of the CPUs, which have holes when some are offline.
fn busy_times() -> HashMap<u32, Duration> {
    let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
    let parse = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        // User, nice and system.
        let ticks: f64 = times.split(' ').take(3).filter_map(|it| it.parse::<f64>().ok()).sum();
        Some((cpu.parse().ok()?, tick.mul_f64(ticks)))
    };
    std::fs::read_to_string("/proc/stat").unwrap_or_default().lines().filter_map(parse).collect()
}
