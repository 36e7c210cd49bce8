//! The memory of a profiled process. It is only ever read, and nothing in it is trusted.

use std::{
    cell::OnceCell,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// How much may be read for one sample.
const BUDGET_BYTES: u64 = 1 << 20;
/// A short read costs a system call too, so it counts as this long. That allows 4,096 reads.
const SMALLEST_CHARGE: u64 = 256;

/// A read of a live process can block, so only workers may do one.
pub trait TargetMemory {
    /// Gives the number of bytes read, which is less than asked for where readable memory ends.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// The 8 bytes at `address`.
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes).ok()? == bytes.len()).then(|| u64::from_ne_bytes(bytes))
    }
}

/// `/proc/PID/mem`.
impl TargetMemory for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, address)
    }
}

/// Bytes that were at `start`, such as a sample's stack, or memory that a test has made up.
#[derive(Clone, Copy, Default)]
pub struct MemoryCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl TargetMemory for MemoryCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = address.wrapping_sub(self.start) as usize;
        let mut rest = self.bytes.get(offset..).ok_or(io::ErrorKind::InvalidInput)?;
        io::Read::read(&mut rest, buffer)
    }
}

/// What is left of one sample's allowance of reads. A list that goes round in a circle, or a huge
/// length, thus costs that sample its names and nothing else.
#[derive(Default)]
pub struct ReadBudget {
    /// Most samples read nothing, so this is allocated on first use.
    left: OnceCell<Arc<AtomicU64>>,
}

impl ReadBudget {
    /// Gives a function that puts a memory under this budget, on any thread.
    pub fn limiter<M: TargetMemory>(&self) -> impl FnOnce(M) -> Budgeted<M> + Send + use<M> {
        let left = self.left.get_or_init(|| Arc::new(BUDGET_BYTES.into())).clone();
        move |memory| Budgeted { memory, left }
    }
}

pub struct Budgeted<M> {
    memory: M,
    left: Arc<AtomicU64>,
}

impl<M: TargetMemory> TargetMemory for Budgeted<M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let charge = SMALLEST_CHARGE.max(buffer.len() as u64);
        self.left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(charge))
            .map_err(|_| io::ErrorKind::QuotaExceeded)?;
        self.memory.read(address, buffer)
    }
}

#[test]
fn a_circular_list_uses_up_one_budget_across_jobs() {
    let node = 0x1000_u64.to_ne_bytes();
    let memory = MemoryCopy { start: 0x1000, bytes: &node };
    assert_eq!([0xff8, 0x1000, 0x1001].map(|at| memory.word(at)), [None, Some(0x1000), None]);

    let budget = ReadBudget::default();
    let follow = |steps| {
        let memory = budget.limiter()(memory);
        std::iter::successors(memory.word(0x1000), |&next| memory.word(next)).take(steps).count()
    };
    // Each step reads one node ahead.
    assert_eq!([follow(95), follow(usize::MAX), follow(1)], [95, 4000, 0]);
}
