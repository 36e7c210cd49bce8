//! How large the buffers are on this host.

const MIB: u64 = 1 << 20;
/// Of one sample, with its stack.
const TYPICAL_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// A power of two.
    pub ring_bytes: u32,
    /// Samples that wait for a file.
    pub pending_bytes: usize,
    /// Not counting those that hang.
    pub workers: usize,
}

impl Sizes {
    /// `rate` is that of each CPU.
    pub fn new(cpus: usize, rate: u32, memory_limit: Option<u64>) -> Self {
        let scale = cpus.clamp(64, 256) as u64;
        let memory = memory_limit.unwrap_or(u64::MAX);
        let bytes_per_second = cpus as u64 * u64::from(rate) * TYPICAL_BYTES;
        let ring = bytes_per_second.next_power_of_two().min(scale.next_power_of_two() * MIB);
        Self {
            ring_bytes: 1 << ring.min(memory / 8).max(2 * MIB).ilog2(),
            pending_bytes: (2 * bytes_per_second).clamp(64 * MIB, 2 * scale * MIB).min(memory / 16)
                as usize,
            workers: scale as usize,
        }
    }
}

#[test]
fn buffers_grow_with_the_cpus_up_to_256_and_fit_a_memory_limit() {
    let in_mib = |cpus, rate, limit: Option<u64>| {
        let sizes = Sizes::new(cpus, rate, limit.map(|it| it * MIB));
        (sizes.ring_bytes >> 20, sizes.pending_bytes >> 20, sizes.workers)
    };
    assert_eq!(in_mib(2, 97, None), (2, 64, 64));
    assert_eq!(in_mib(64, 97, None), (64, 97, 64));
    assert_eq!(in_mib(2, 20_000, None), (64, 128, 64));
    assert_eq!(in_mib(256, 97, None), (256, 388, 256));
    assert_eq!(in_mib(1024, 97, None), (256, 512, 256));
    assert_eq!(in_mib(256, 97, Some(400)), (32, 25, 256));
}
