//! Records that pass between the sampler and the daemon as plain bytes.

use profiler_common::{SampleHeader, Settings, Slot, Tagged, wait, walk};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);
// SAFETY: see `Integers`.
unsafe impl<T: Integers> aya::Pod for Plain<T> {}

/// # Safety
/// The type is `repr(C)` and holds only integers, so any bytes are one. Those that are written to
/// the kernel have no padding.
pub unsafe trait Integers: Copy + 'static {}
macro_rules! integers {
    // SAFETY: each is such a record of `profiler_common`.
    ($($record:ty),*) => { $(unsafe impl Integers for $record {})* };
}
integers!(
    SampleHeader,
    Settings,
    Slot,
    walk::Program,
    Tagged<wait::End>,
    Tagged<wait::Totals>,
    wait::Totals,
    wait::SweepOptions
);

/// From the start of `bytes`.
pub fn read_plain<T: Integers>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any are a `T`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}
