//! How large the buffers are on this host, and how many threads it needs.

const MIB: u64 = 1 << 20;
/// Of one sample, with its stack.
const TYPICAL_BYTES: u64 = 8 << 10;
/// A second of these is a tenth of one thread's time, which leaves room for bursts of new code.
const SAMPLES_PER_SHARD: u64 = 12_500;
/// Beyond this many, they would mostly wait for the sink and for the thread that drains.
const MAX_SHARDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// A power of two.
    pub ring_bytes: u32,
    /// Samples that wait for a file.
    pub pending_bytes: usize,
    /// Not counting those that hang.
    pub workers: usize,
    /// The threads that unwind.
    pub shards: usize,
}

impl Sizes {
    /// `rate` is that of each CPU.
    pub fn new(cpus: usize, rate: u32, memory_limit: Option<u64>) -> Self {
        let scale = cpus.clamp(64, 256) as u64;
        let memory = memory_limit.unwrap_or(u64::MAX);
        let samples = cpus as u64 * u64::from(rate);
        let bytes_per_second = samples * TYPICAL_BYTES;
        let shards = (samples.div_ceil(SAMPLES_PER_SHARD) as usize).min(cpus).clamp(1, MAX_SHARDS);
        // A small ring holds all that comes between two drains. A large one wakes the daemon sooner.
        // With shards, the drain also waits for the slowest of them.
        let part = if shards == 1 { bytes_per_second / 4 } else { bytes_per_second / 2 };
        let ring = bytes_per_second.min(16 * MIB).max(part).next_power_of_two();
        let largest_ring = (scale.next_power_of_two() * MIB).min(memory / 8);
        Self {
            ring_bytes: 1 << ring.min(largest_ring).max(2 * MIB).ilog2(),
            pending_bytes: (2 * bytes_per_second).clamp(64 * MIB, 2 * scale * MIB).min(memory / 16)
                as usize,
            workers: scale as usize,
            shards,
        }
    }

    /// How full the ring is when it wakes the daemon. The rest is for when that is held up.
    pub fn wake_bytes(&self) -> u32 {
        (self.ring_bytes / 8).max(MIB as u32)
    }
}

#[test]
fn buffers_and_shards_grow_with_the_rate_and_fit_a_memory_limit() {
    let in_mib = |cpus, rate, limit: Option<u64>| {
        let sizes = Sizes::new(cpus, rate, limit.map(|it| it * MIB));
        (sizes.ring_bytes >> 20, sizes.pending_bytes >> 20, sizes.workers, sizes.shards)
    };
    assert_eq!(in_mib(2, 97, None), (2, 64, 64, 1));
    assert_eq!(in_mib(64, 97, None), (16, 97, 64, 1));
    assert_eq!(in_mib(2, 20_000, None), (64, 128, 64, 2));
    assert_eq!(in_mib(128, 97, None), (32, 194, 128, 1));
    assert_eq!(in_mib(384, 97, None), (256, 512, 256, 3));
    assert_eq!(in_mib(2048, 97, None), (256, 512, 256, 8));
    assert_eq!(in_mib(256, 97, Some(400)), (32, 25, 256, 2));
}
