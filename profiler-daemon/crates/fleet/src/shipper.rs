//! The thread that offers sealed blocks to one destination until it has them. Capture never waits for it.

use std::{
    path::Path,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use history::{
    store,
    store::{Batch, Follower, Position, SealedBlock, Tail, Tally, Unreadable},
};
use model::{Labels, Reason, Window, printable};
use sys::settings;

use super::{
    Destination, Failure, Receipt, Sink,
    cursor::{Cursor, Loss},
};

const FIRST_PAUSE: Duration = Duration::from_millis(400);
/// With the 9 seconds that a silent server gets, shipping resumes within 15 of its return.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(600);
/// Failures in a row, after which a last effort ends.
const TRIES: u32 = 4;

#[derive(Clone, Default)]
pub struct ShippingStatus {
    pub destination: &'static str,
    pub url: String,
    pub shipped_samples: u64,
    pub lost_samples: u64,
    /// Of those, in earlier runs.
    pub lost_before: u64,
    pub lag_millis: u64,
    pub failed_attempts: u64,
    pub sent_bytes: u64,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
}

pub struct Shipper {
    state: Mutex<State>,
    changed: Condvar,
    /// Apart from the state, since saving it waits for the disk.
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct State {
    status: ShippingStatus,
    /// The end of the oldest block in hand.
    waiting_since: Option<i64>,
    has_news: bool,
    is_ending: bool,
    has_ended: bool,
}

impl Shipper {
    /// `host` is for partitions that name none. Make the result a follower of the folder's writer.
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
            state: State { status, ..State::default() }.into(),
            changed: Condvar::new(),
            cursor: cursor.into(),
        });
        shipper.note_totals(&shipper.cursor());
        let tail = Tail::new(folder, host.clone());
        let courier = Courier { shipper: shipper.clone(), sink, tail, host, failures: 0 };
        std::thread::Builder::new().name(name.into()).spawn(move || courier.run())?;
        Ok(shipper)
    }

    pub fn status(&self) -> ShippingStatus {
        let state = self.state();
        let lag = state.waiting_since.map_or(0, |since| model::now().saturating_sub(since));
        ShippingStatus { lag_millis: lag.max(0) as u64, ..state.status.clone() }
    }

    /// No more blocks will come.
    pub fn end(&self) {
        self.state().is_ending = true;
        self.wake();
    }

    /// After `end`, says whether everything was shipped in time.
    pub fn wait(&self, patience: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.state(), patience, |it| !it.has_ended);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.has_ended && state.status.error.is_none()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cursor(&self) -> MutexGuard<'_, Cursor> {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change_cursor(&self, change: impl FnOnce(&mut Cursor)) {
        let mut cursor = self.cursor();
        change(&mut cursor);
        cursor.save();
        self.note_totals(&cursor);
    }

    fn note_totals(&self, cursor: &Cursor) {
        let status = &mut self.state().status;
        (status.shipped_samples, status.lost_samples) =
            (cursor.shipped_samples, cursor.lost_samples);
    }

    /// Counts what is unshipped of a partition as lost.
    fn write_off(&self, number: u64, path: &Path, why: &str) {
        let destination = self.state().status.destination;
        let mut cursor = self.cursor();
        let shown = path.display();
        match store::beyond(cursor.position, number, path) {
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
        self.state().has_news = true;
        self.changed.notify_all();
    }

    fn release(&self, number: u64, path: &Path) {
        self.write_off(number, path, "is past --retention or --max-disk, or damaged");
    }

    fn reached(&self) -> u64 {
        self.cursor().position.partition
    }
}

struct Courier {
    shipper: Arc<Shipper>,
    sink: Box<dyn Sink>,
    tail: Tail,
    host: Labels,
    /// In a row.
    failures: u32,
}

/// The daemon is stopping, and the server does not answer.
struct GaveUp;

impl Courier {
    fn run(mut self) {
        let shipper = self.shipper.clone();
        loop {
            let is_last = shipper.state().is_ending;
            if self.catch_up().is_err() || is_last {
                break;
            }
            settings::release_free_memory();
            let woken = shipper.changed.wait_while(shipper.state(), |it| !it.has_news);
            woken.unwrap_or_else(PoisonError::into_inner).has_news = false;
        }
        shipper.state().has_ended = true;
        shipper.changed.notify_all();
    }

    fn catch_up(&mut self) -> Result<(), GaveUp> {
        let Self { shipper, sink, tail, host, failures } = self;
        let mut deliver = |batch: &Batch, failures: &mut u32| loop {
            shipper.state().waiting_since = batch.blocks.first().map(|it| it.window.to);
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
                (cursor.position, cursor.untold.front().copied())
            };
            if let Some(loss) = loss {
                deliver(&notice(host, loss), failures)?;
                shipper.change_cursor(|cursor| cursor.untold.retain(|it| *it != loss));
                continue;
            }
            match tail.read(position) {
                Ok(Some(batch)) => {
                    let rejected = deliver(batch, failures)?;
                    shipper.change_cursor(|it| it.advance(batch.end, batch.samples(), rejected));
                }
                Ok(None) => {
                    succeed(shipper, failures, Receipt::default());
                    shipper.state().waiting_since = None;
                    return Ok(());
                }
                Err(error) => match error.downcast_ref::<Unreadable>() {
                    Some(it) if it.is_lost => {
                        shipper.write_off(it.partition, &it.path, "cannot be read");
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
    let status = &mut shipper.state().status;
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
    let mut state = shipper.state();
    if *failures == 0 {
        tracing::warn!("cannot ship to {}, and will try again: {text}", state.status.url);
    }
    state.status.error = Some(text);
    state.status.failed_attempts += 1;
    *failures = failures.saturating_add(1);
    let was_ending = state.is_ending;
    if was_ending && *failures >= TRIES {
        return Err(GaveUp);
    }
    let pause = pause(*failures, failure.retry_after);
    drop(shipper.changed.wait_timeout_while(state, pause, |it| it.is_ending == was_ending));
    Ok(())
}

/// Hosts that lost their server together must not come back together.
fn pause(failures: u32, asked: Option<Duration>) -> Duration {
    let longest = FIRST_PAUSE.saturating_mul(1 << (failures - 1).min(16)).min(LONGEST_PAUSE);
    let asked = asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE);
    asked + longest.mul_f64(0.25 + 0.75 * fastrand::f64())
}

/// Tells the destination of a loss, so that its results can say so.
fn notice(host: &Labels, loss: Loss) -> Batch {
    let Loss { partition, from, to, samples } = loss;
    let (mut batch, window) =
        (Batch { host: host.clone(), ..Batch::default() }, Window { from, to });
    let tallies = vec![Tally { from, to, reason: Reason::NotShipped as u32, count: samples }];
    let id = batch.block_id(Position { partition, block: -1 }, window);
    batch.blocks.push(SealedBlock { id, window, tallies, ..SealedBlock::default() });
    batch
}

#[test]
fn pauses_grow_to_a_limit_and_differ() {
    let pauses = |failures| Vec::from_iter((0..200).map(|_| pause(failures, None)));
    assert!(pauses(1).iter().all(|&it| it <= FIRST_PAUSE));
    let late = pauses(u32::MAX);
    let (least, most) = (*late.iter().min().unwrap(), *late.iter().max().unwrap());
    assert!(least > FIRST_PAUSE && most <= LONGEST_PAUSE && most - least > LONGEST_PAUSE / 2);
    assert!(pause(1, Some(Duration::from_secs(30))) >= Duration::from_secs(30));
}
