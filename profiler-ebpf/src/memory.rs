//! Reads that give zero where memory is unreadable, which lets a chain of pointers fail as a whole.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use profiler_common::Task;

/// Types for which every bit pattern is a value.
pub trait Plain {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for [u64; 2] {}

#[inline(always)]
pub fn kernel<T: Plain>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let source = base.wrapping_add(offset.into());
    // SAFETY: the helper checks the source, and fills all of `value`, with zeros if it fails.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source as _);
        value.assume_init()
    }
}

/// A member of a kernel struct whose type the verifier knows. It turns this into a plain load, which
/// needs no call and can overlap with other cache misses.
#[inline(always)]
pub fn member<T: Plain>(base: u64, offset: u32) -> T {
    // SAFETY: the verifier checks the offset against BTF, and a load that faults gives zero.
    unsafe { (base as *const u8).add(offset as usize).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn user<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source, and fills all of `value`, with zeros if it fails.
    unsafe {
        bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// Hides what the compiler knows of a value, so that it keeps a bounds check the verifier needs.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a local is valid for reads.
    unsafe { (&raw const value).read_volatile() }
}

/// Hides what the verifier knows of a local. Otherwise it checks all later code once for each way in
/// which it was filled in, which takes seconds, or more steps than it allows.
#[inline(always)]
pub fn hide_from_verifier<T>(value: &mut T) {
    let place = (&raw mut *value).cast();
    // SAFETY: the helper copies the value onto itself.
    unsafe { bpf_probe_read_kernel(place, size_of::<T>() as u32, place) };
}

/// For records of whole words. The compiler turns a plain copy into a call that goes byte by byte.
#[inline(always)]
pub fn copy<T: Copy>(from: &T, to: &mut T) {
    const { assert!(align_of::<T>() == 8) };
    let (from, to) = ((&raw const *from).cast::<u64>(), (&raw mut *to).cast::<u64>());
    // SAFETY: both have this many aligned words, and our records have no padding.
    (0..size_of::<T>() / 8)
        .for_each(|it| unsafe { to.add(it).write_volatile(from.add(it).read_volatile()) });
}

/// Like `copy`, in place of `Task::default`.
#[inline(always)]
pub fn clear(task: &mut MaybeUninit<Task>) -> &mut Task {
    let words = task.as_mut_ptr().cast::<u64>();
    // SAFETY: it has this many aligned words, and zeros are a `Task`.
    unsafe {
        (0..size_of::<Task>() / 8).for_each(|it| words.add(it).write_volatile(0));
        task.assume_init_mut()
    }
}
