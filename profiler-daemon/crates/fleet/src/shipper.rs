//! The thread that offers sealed blocks to one destination until it has them. Capture never waits for it.

use std::{
    path::Path,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use history::{
    store,
    store::{Batch, CounterRecord, Follower, Position, SealedBlock, Tail, Unreadable},
};
use model::{Labels, Reason, Window, printable};
use sys::{lock, settings};

use crate::{
    cursor::{Cursor, Loss},
    destination::{Destination, Failure, Receipt, Sink},
};

const FIRST_PAUSE: Duration = Duration::from_millis(400);
/// A silent server is given up on after 9 seconds, so shipping resumes within 15 of its return.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(600);
/// When the daemon is stopping, shipping gives up after this many failures in a row.
const TRIES: u32 = 4;

/// What `profiler status` shows of one destination.
#[derive(Clone, Default)]
pub struct ShippingStatus {
    pub destination: &'static str,
    pub url: String,
    pub shipped_samples: u64,
    pub lost_samples: u64,
    /// How many of the lost samples were lost in earlier runs.
    pub lost_before: u64,
    pub lag_millis: u64,
    pub failed_attempts: u64,
    pub sent_bytes: u64,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
}

pub struct Shipper {
    shared: Mutex<Shared>,
    changed: Condvar,
    /// It has a lock of its own, since saving it waits for the disk.
    cursor: Mutex<Cursor>,
}

/// What the shipping thread shares with the rest of the daemon.
#[derive(Default)]
struct Shared {
    status: ShippingStatus,
    /// The end of the oldest block that is being sent.
    waiting_since: Option<i64>,
    has_news: bool,
    is_ending: bool,
    has_ended: bool,
}

impl Shipper {
    /// `host` labels the partitions that hold no host name. The caller must add the result to the
    /// folder's writer as a follower.
    pub fn start(folder: &Path, host: Labels, destination: Destination) -> Result<Arc<Self>> {
        let Destination { name, url, sink } = destination;
        let cursor = Cursor::load(folder, name);
        let status = ShippingStatus {
            destination: name,
            url,
            lost_before: cursor.lost_samples,
            ..ShippingStatus::default()
        };
        let shipper = Arc::new(Self {
            shared: Shared { status, ..Shared::default() }.into(),
            changed: Condvar::new(),
            cursor: cursor.into(),
        });
        shipper.note_totals(&shipper.cursor());
        let tail = Tail::new(folder, host.clone());
        let thread = ShippingThread { shipper: shipper.clone(), sink, tail, host, failures: 0 };
        std::thread::Builder::new().name(name.into()).spawn(move || thread.run())?;
        Ok(shipper)
    }

    pub fn status(&self) -> ShippingStatus {
        let shared = self.shared();
        let lag = shared.waiting_since.map_or(0, |since| model::now().saturating_sub(since));
        ShippingStatus { lag_millis: lag.max(0) as u64, ..shared.status.clone() }
    }

    /// Tells the thread that no more blocks will come.
    pub fn end(&self) {
        self.shared().is_ending = true;
        self.wake();
    }

    /// After `end`, says whether everything was shipped in time.
    pub fn wait(&self, patience: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.shared(), patience, |it| !it.has_ended);
        let shared = waited.unwrap_or_else(PoisonError::into_inner).0;
        shared.has_ended && shared.status.error.is_none()
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    fn cursor(&self) -> MutexGuard<'_, Cursor> {
        lock(&self.cursor)
    }

    fn change_cursor(&self, change: impl FnOnce(&mut Cursor)) {
        let mut cursor = self.cursor();
        change(&mut cursor);
        cursor.save();
        self.note_totals(&cursor);
    }

    fn note_totals(&self, cursor: &Cursor) {
        let status = &mut self.shared().status;
        status.shipped_samples = cursor.shipped_samples;
        status.lost_samples = cursor.lost_samples;
    }

    /// Counts what is unshipped of a partition as lost.
    fn count_as_lost(&self, number: u64, path: &Path, why: &str) {
        let destination = self.shared().status.destination;
        let mut cursor = self.cursor();
        let shown = path.display();
        match store::unread_samples(cursor.position, number, path) {
            Ok(Some((window, samples @ 1..))) => {
                tracing::warn!("{samples} samples will not reach {destination}: {shown} {why}");
                cursor.lose(number, window, samples);
                cursor.save();
                self.note_totals(&cursor);
            }
            Ok(_) => {}
            Err(_) => {
                tracing::warn!("what is left of {shown} will not reach {destination}: it {why}")
            }
        }
    }
}

impl Follower for Shipper {
    fn wake(&self) {
        self.shared().has_news = true;
        self.changed.notify_all();
    }

    fn release(&self, number: u64, path: &Path) {
        self.count_as_lost(number, path, "is past --retention or --max-disk, or damaged");
    }

    fn reached(&self) -> u64 {
        self.cursor().position.partition
    }
}

struct ShippingThread {
    shipper: Arc<Shipper>,
    sink: Box<dyn Sink>,
    tail: Tail,
    host: Labels,
    /// How many attempts have failed in a row.
    failures: u32,
}

/// The daemon is stopping, and the server does not answer.
struct GaveUp;

impl ShippingThread {
    fn run(mut self) {
        let shipper = self.shipper.clone();
        loop {
            let is_last = shipper.shared().is_ending;
            if self.catch_up().is_err() || is_last {
                break;
            }
            settings::release_free_memory();
            let woken = shipper.changed.wait_while(shipper.shared(), |it| !it.has_news);
            woken.unwrap_or_else(PoisonError::into_inner).has_news = false;
        }
        shipper.shared().has_ended = true;
        shipper.changed.notify_all();
    }

    fn catch_up(&mut self) -> Result<(), GaveUp> {
        let Self { shipper, sink, tail, host, failures } = self;
        let mut deliver = |batch: &Batch, failures: &mut u32| loop {
            shipper.shared().waiting_since = batch.blocks.first().map(|it| it.window.to);
            let sent =
                if batch.blocks.is_empty() { Ok(Receipt::default()) } else { sink.send(batch) };
            match sent {
                Ok(receipt) => break Ok(succeed(shipper, failures, receipt)),
                Err(failure) => back_off(shipper, failures, failure)?,
            }
        };
        loop {
            let (position, loss) = {
                let cursor = shipper.cursor();
                (cursor.position, cursor.unreported.front().copied())
            };
            if let Some(loss) = loss {
                deliver(&loss_report(host, loss), failures)?;
                shipper.change_cursor(|cursor| cursor.unreported.retain(|it| *it != loss));
                continue;
            }
            match tail.read(position) {
                Ok(Some(batch)) => {
                    let rejected = deliver(batch, failures)?;
                    shipper.change_cursor(|it| it.advance(batch.end, batch.samples(), rejected));
                }
                Ok(None) => {
                    succeed(shipper, failures, Receipt::default());
                    shipper.shared().waiting_since = None;
                    return Ok(());
                }
                Err(error) => match error.downcast_ref::<Unreadable>() {
                    Some(it) if it.is_lost => {
                        shipper.count_as_lost(it.partition, &it.path, "cannot be read");
                        shipper.change_cursor(|cursor| {
                            cursor.position = Position::end_of(it.partition)
                        });
                        *failures = 0;
                    }
                    _ => back_off(shipper, failures, error.into())?,
                },
            }
        }
    }
}

/// Returns the samples that were rejected.
fn succeed(shipper: &Shipper, failures: &mut u32, receipt: Receipt) -> u64 {
    let status = &mut shipper.shared().status;
    if status.error.take().is_some() {
        tracing::info!("shipping to {} works again", status.url);
    }
    status.sent_bytes += receipt.sent_bytes;
    *failures = 0;
    receipt.rejected_samples
}

fn back_off(shipper: &Shipper, failures: &mut u32, failure: Failure) -> Result<(), GaveUp> {
    let text = format!("{:#}", failure.error);
    let text = printable(&text[..text.floor_char_boundary(1000)]);
    let mut shared = shipper.shared();
    if *failures == 0 {
        tracing::warn!("cannot ship to {}, and will try again: {text}", shared.status.url);
    }
    shared.status.error = Some(text);
    shared.status.failed_attempts += 1;
    *failures = if failure.resets_tries { 1 } else { failures.saturating_add(1) };
    let was_ending = shared.is_ending;
    if was_ending && *failures >= TRIES {
        return Err(GaveUp);
    }
    let pause = pause(*failures, failure.retry_after);
    drop(shipper.changed.wait_timeout_while(shared, pause, |it| it.is_ending == was_ending));
    Ok(())
}

/// Hosts that lost their server together must not come back together.
fn pause(failures: u32, asked: Option<Duration>) -> Duration {
    let longest = FIRST_PAUSE.saturating_mul(1 << (failures - 1).min(16)).min(LONGEST_PAUSE);
    let asked = asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE);
    asked + longest.mul_f64(0.25 + 0.75 * fastrand::f64())
}

/// A batch that only tells the destination of a loss, so that its results can mention it.
fn loss_report(host: &Labels, loss: Loss) -> Batch {
    let Loss { partition, from, to, samples } = loss;
    let mut batch = Batch { host: host.clone(), ..Batch::default() };
    let window = Window { from, to };
    let counters =
        vec![CounterRecord { from, to, reason: Reason::NotShipped as u32, count: samples }];
    let id = batch.block_id(Position { partition, block: -1 }, window);
    batch.blocks.push(SealedBlock { id, window, counters, ..SealedBlock::default() });
    batch
}

#[test]
fn pauses_grow_to_a_limit_and_differ() {
    let pauses = |failures| Vec::from_iter((0..200).map(|_| pause(failures, None)));
    assert!(pauses(1).iter().all(|&it| it <= FIRST_PAUSE));
    let late = pauses(u32::MAX);
    let least = *late.iter().min().unwrap();
    let most = *late.iter().max().unwrap();
    assert!(least > FIRST_PAUSE && most <= LONGEST_PAUSE && most - least > LONGEST_PAUSE / 2);
    assert!(pause(1, Some(Duration::from_secs(30))) >= Duration::from_secs(30));
}
