//! Shares the processes out among threads, on a host whose rate is too much for one.
//!
//! A shard is a whole set of [`Stages`] for some of the processes. The first runs on the thread that
//! drains. Every shard gets every side-band record, since a child starts with its parent's mappings
//! and can be in another shard. The event loop asks all of them at once and waits for their answers,
//! so a commit holds the same stretch of time for each.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
    },
    thread::JoinHandle,
};

use anyhow::Result;
use profiler_common::shard_key;
use sys::priority::Urgent;

use super::{batch::Batch, shared::Shared, stages::Stages};
use crate::input::Event;

/// Once a shard is this far behind, the drain waits for it, and the ring takes up the rest.
const MAX_QUEUED_BATCHES: usize = 32;
/// What a copy for another shard costs, as a share of all the work on a sample.
const COPY_SHARE: f64 = 0.125;
const CRASHED: &str = "a shard of the pipeline crashed";

enum Message {
    Events(Batch),
    Call(Box<dyn FnOnce(&mut Stages) + Send>),
}

/// A shard on a thread of its own.
struct Shard {
    batch: Batch,
    messages: SyncSender<Message>,
    emptied: Receiver<Batch>,
    thread: JoinHandle<()>,
}

pub struct Shards {
    pub first: Stages,
    /// The first shard has the processes whose key is below this.
    first_keys: usize,
    others: Vec<Shard>,
}

impl Shards {
    pub fn start(shared: &Shared) -> Result<Self> {
        let others = (1..shared.environment.shards).map(|_| Shard::start(shared.clone()));
        Ok(Self {
            others: others.collect::<Result<_>>()?,
            first_keys: first_keys(shared.environment.shards),
            first: Stages::new(shared.clone()),
        })
    }

    pub fn handle(&mut self, event: Event<'_>) {
        let key = match &event {
            _ if self.others.is_empty() => return self.first.handle(event),
            Event::Sample(sample) => shard_key(sample.header.task.start_time),
            Event::Sleeper(sample) => shard_key(sample.get().header.task.start_time),
            Event::WaitEnd(end, _) => end.thread as u8,
            Event::WaitTotals(totals, _) | Event::ThreadExit(totals) => totals.thread as u8,
            Event::Sideband(record) => {
                self.others.iter_mut().for_each(|it| it.add(Event::Sideband(record.clone())));
                return self.first.handle(event);
            }
            &Event::FullSweep(time) => {
                self.others.iter_mut().for_each(|it| it.add(Event::FullSweep(time)));
                return self.first.handle(event);
            }
        };
        match usize::from(key).checked_sub(self.first_keys) {
            Some(rest) => {
                let index = rest % self.others.len();
                self.others[index].add(event)
            }
            None => self.first.handle(event),
        }
    }

    /// Calls `call` on every shard, after the events so far, and gives the answers in any order.
    pub fn each<T: Send + 'static>(
        &mut self,
        call: impl Fn(&mut Stages) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        if self.others.is_empty() {
            return vec![call(&mut self.first)];
        }
        let call = Arc::new(call);
        let (answer, answers) = channel();
        for shard in &mut self.others {
            let (call, answer) = (call.clone(), answer.clone());
            shard.send_batch();
            shard.send(Message::Call(Box::new(move |stages| drop(answer.send(call(stages))))));
        }
        drop(answer);
        let own = call(&mut self.first);
        let others = self.others.iter().map(|_| answers.recv().expect(CRASHED));
        others.chain([own]).collect()
    }

    /// Whether `call` gives true for any shard. It is called on all.
    pub fn any(&mut self, call: impl Fn(&mut Stages) -> bool + Send + Sync + 'static) -> bool {
        self.each(call).contains(&true)
    }

    /// Lets go of every process.
    pub fn stop(self) {
        for Shard { messages, thread, .. } in self.others {
            drop(messages);
            thread.join().expect(CRASHED);
        }
    }
}

/// The first shard also copies the samples of all others, and so gets fewer of its own.
fn first_keys(shards: usize) -> usize {
    let copying = COPY_SHARE * (shards - 1) as f64;
    (256.0 * (1.0 - copying) / (shards as f64 - copying)) as usize
}

impl Shard {
    fn start(shared: Shared) -> Result<Self> {
        let (messages, inbox) = sync_channel(MAX_QUEUED_BATCHES);
        let (give_back, emptied) = channel();
        let thread = std::thread::Builder::new().name("shard".into());
        let thread = thread.spawn(move || serve(shared, &inbox, &give_back))?;
        Ok(Self { batch: Batch::default(), messages, emptied, thread })
    }

    fn add(&mut self, event: Event<'_>) {
        self.batch.add(event);
        if self.batch.is_full() {
            self.send_batch();
        }
    }

    fn send_batch(&mut self) {
        if !self.batch.is_empty() {
            let next = self.emptied.try_recv().unwrap_or_default();
            let batch = std::mem::replace(&mut self.batch, next);
            self.send(Message::Events(batch));
        }
    }

    fn send(&self, message: Message) {
        self.messages.send(message).expect(CRASHED);
    }
}

fn serve(shared: Shared, inbox: &Receiver<Message>, give_back: &Sender<Batch>) {
    let _urgent = Urgent::begin();
    let mut stages = Stages::new(shared);
    for message in inbox {
        match message {
            Message::Events(mut batch) => {
                batch.deliver(|event| stages.handle(event));
                give_back.send(batch).ok();
            }
            Message::Call(call) => call(&mut stages),
        }
    }
}

#[test]
fn the_first_shard_gets_fewer_processes_the_more_it_copies() {
    assert_eq!([1, 2, 3, 8].map(first_keys), [256, 119, 69, 4]);
}
