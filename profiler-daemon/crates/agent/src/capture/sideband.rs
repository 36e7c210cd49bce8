//! perf's records of fork, exec, exit and executable mappings, from one buffer per CPU.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as perf;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;
use sys::{Clock, Region};

use super::perf_events;
use crate::input::{Change, Record};

/// Room for the records of about 300 short processes on each CPU.
const BUFFER_BYTES: usize = 256 << 10;
/// A mapping with the longest path.
const LARGEST_RECORD: usize = 4096 + 128;

pub const CANNOT_MAP: &str = "cannot map a perf buffer";

#[derive(Default)]
pub struct Sideband {
    /// By CPU.
    buffers: BTreeMap<u32, Buffer>,
    scratch: Vec<u8>,
}

impl Sideband {
    /// Gives what to poll.
    pub fn open(&mut self, cpu: u32) -> Result<BorrowedFd<'_>> {
        let buffer = self.buffers.entry(cpu).insert_entry(Buffer::open(cpu)?);
        Ok(buffer.into_mut().event.as_fd())
    }

    /// Closes the events that the kernel has ended, and says how long ago it did, not counting a
    /// suspend. This interrupts every CPU.
    pub fn close_ended(
        &mut self,
        records: &mut VecDeque<Record>,
        clock: Clock,
    ) -> BTreeMap<u32, Duration> {
        let ended = self.buffers.iter_mut().filter_map(|(cpu, it)| Some((*cpu, it.ended()?)));
        let ended = BTreeMap::from_iter(ended);
        self.read_into(records, clock);
        self.buffers.retain(|cpu, _| !ended.contains_key(cpu));
        ended
    }

    /// Keeps `records` in time order.
    pub fn read_into(&mut self, records: &mut VecDeque<Record>, clock: Clock) {
        let before = records.len();
        for buffer in self.buffers.values_mut() {
            let was_full = buffer.take(&mut self.scratch);
            if self.scratch.is_empty() {
                continue;
            }
            // Only from now on has the buffer room again.
            parse_all(&self.scratch, was_full, clock.now(), records);
        }
        if records.len() > before {
            records.make_contiguous().sort_by_key(|record| record.time);
        }
    }
}

/// `bytes` are all that one buffer held at `now`.
fn parse_all(bytes: &[u8], was_full: bool, now: u64, records: &mut VecDeque<Record>) {
    let mut rest = bytes;
    let mut had_room_at = now;
    while let Some((record, later)) = field(rest, 6)
        .map(|size| usize::from(u16::from_ne_bytes(size)).max(16))
        .and_then(|size| rest.split_at_checked(size))
    {
        let time = record.last_chunk().copied().map_or(now, u64::from_ne_bytes);
        records.extend(parse(record).map(|change| Record { time, change }));
        // A small record can still fit long after a larger one was dropped.
        if bytes.len() - rest.len() + LARGEST_RECORD <= BUFFER_BYTES {
            had_room_at = time;
        }
        rest = later;
    }
    // The kernel reports a loss only with the next record that fits, which may be long after.
    if was_full {
        records.push_back(Record { time: had_room_at, change: Change::Lost { until: now } });
    }
}

fn field<const N: usize>(record: &[u8], at: usize) -> Option<[u8; N]> {
    record.get(at..)?.first_chunk().copied()
}

fn parse(record: &[u8]) -> Option<Change> {
    let word = |at| field(record, at).map(u32::from_ne_bytes);
    let long = |at| field(record, at).map(u64::from_ne_bytes);
    let text = |at| record.get(at..)?.split(|&byte| byte == 0).next();
    let flags = u32::from(u16::from_ne_bytes(field(record, 4)?));
    // A task outside our namespace has id 0.
    let pid = word(8).filter(|&pid| pid as i32 > 0);
    Some(match word(0)? {
        perf::PERF_RECORD_FORK if pid? == word(16)? => {
            let parent = word(12)?;
            Change::Fork { pid: pid?, parent, by_main_thread: word(20)? == parent }
        }
        perf::PERF_RECORD_EXIT if pid? == word(16)? => Change::Exit { pid: pid? },
        perf::PERF_RECORD_COMM if flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Change::Exec { pid: pid? }
        }
        perf::PERF_RECORD_MMAP2 => {
            let (start, offset, inode) = (long(16)?, long(32)?, long(48)?);
            let end = start.checked_add(long(24)?)?;
            Change::Map {
                pid: pid.unwrap_or(0),
                region: Region {
                    start,
                    end,
                    offset,
                    device: (word(40)?, word(44)?),
                    inode,
                    path: text(72)?.into(),
                    file_after: None,
                },
            }
        }
        perf::PERF_RECORD_KSYMBOL => Change::KernelCode {
            start: long(8)?,
            len: word(16)?.into(),
            name: Some(String::from_utf8_lossy(text(24)?).into())
                .filter(|_| field(record, 22) == Some([0, 0])),
        },
        perf::PERF_RECORD_LOST => Change::Lost { until: 0 },
        _ => return None,
    })
}

/// Opens the event that records come from. It is also the cheapest test of access to perf.
pub fn open_event(cpu: u32) -> io::Result<OwnedFd> {
    let mut attributes = perf::perf_event_attr {
        config: perf::PERF_COUNT_SW_DUMMY.into(),
        sample_type: perf::PERF_SAMPLE_TIME.into(),
        read_format: perf::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
        clockid: libc::CLOCK_BOOTTIME,
        ..Default::default()
    };
    attributes.__bindgen_anon_2.wakeup_watermark = BUFFER_BYTES as u32 / 4;
    attributes.set_watermark(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_task(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_ksymbol(1);
    perf_events::open(cpu, attributes)
}

/// A control page, then `BUFFER_BYTES` of records.
struct Buffer {
    event: OwnedFd,
    control: *mut perf::perf_event_mmap_page,
    /// When the event was last seen running, and how long it had run by then.
    last_seen: (Instant, Duration),
}

fn mapped_bytes() -> usize {
    page_size() + BUFFER_BYTES
}

impl Buffer {
    fn open(cpu: u32) -> Result<Self> {
        let event =
            open_event(cpu).with_context(|| format!("perf_event_open failed on CPU {cpu}"))?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let memory =
            unsafe { mmap(ptr::null_mut(), mapped_bytes(), access, MapFlags::SHARED, &event, 0) };
        let last_seen = (Instant::now(), Duration::ZERO);
        Ok(Self { event, control: memory.context(CANNOT_MAP)?.cast(), last_seen })
    }

    /// How long ago the event stopped, if it has.
    fn ended(&mut self) -> Option<Duration> {
        let time_enabled = || {
            let mut answer = [0; 16];
            rustix::io::read(&self.event, &mut answer).ok();
            Duration::from_nanos(field(&answer, 8).map_or(0, u64::from_ne_bytes))
        };
        let (first, second) = (time_enabled(), time_enabled());
        if second > first {
            self.last_seen = (Instant::now(), second);
            return None;
        }
        let (seen_at, had_run) = self.last_seen;
        Some(seen_at.elapsed().saturating_sub(second.saturating_sub(had_run)))
    }

    /// Replaces `bytes` with the unread records, and frees their room. Says whether it had run out.
    fn take(&mut self, bytes: &mut Vec<u8>) -> bool {
        bytes.clear();
        // SAFETY: the mapping lives as long as `self`. The kernel shares only the head and the tail,
        // which are aligned, and leaves the bytes between them alone until the tail moves.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*self.control).data_head);
            let tail = AtomicU64::from_ptr(&raw mut (*self.control).data_tail);
            let data = self.control.cast::<u8>().add(page_size());
            let (first, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
            let mut position = first;
            while position < end {
                let start = position as usize % BUFFER_BYTES;
                let len = ((end - position) as usize).min(BUFFER_BYTES - start);
                bytes.extend_from_slice(std::slice::from_raw_parts(data.add(start), len));
                position += len as u64;
            }
            if !bytes.is_empty() {
                tail.store(end, Ordering::SeqCst);
            }
            // It may also have filled up while we were held up in the middle of the copy.
            (head.load(Ordering::SeqCst) - first) as usize + LARGEST_RECORD > BUFFER_BYTES
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping from `open`, and no reference into it outlives `take`.
        unsafe { munmap(self.control.cast(), mapped_bytes()) }.ok();
    }
}

#[test]
fn a_gap_begins_where_the_largest_record_no_longer_fitted() {
    const SIZE: usize = 64;
    let record = |time: u64| {
        let mut bytes = [0; SIZE];
        bytes[6..8].copy_from_slice(&(SIZE as u16).to_ne_bytes());
        bytes[SIZE - 8..].copy_from_slice(&time.to_ne_bytes());
        bytes
    };
    let bytes = Vec::from_iter((0..(BUFFER_BYTES / SIZE) as u64).flat_map(record));
    let mut records = VecDeque::new();
    parse_all(&bytes, true, 9000, &mut records);
    let Some(Record { time, change: Change::Lost { until: 9000 } }) = records.pop_back() else {
        panic!("no gap")
    };
    assert_eq!(time as usize, (BUFFER_BYTES - LARGEST_RECORD) / SIZE);
}
