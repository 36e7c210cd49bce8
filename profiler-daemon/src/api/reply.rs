//! Sends a result from a blocking thread, in messages small enough for any client.

use std::time::Duration;

use anyhow::Result;
use model::Refusal;
use prost::Message;
use sys::query_memory;
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

const PART_BYTES: usize = 1 << 20;
/// If a client reads nothing for this long, its query is cancelled, which frees the query's memory.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);

pub type Stream<T> = ReceiverStream<Result<T, Status>>;

pub struct Reply<T>(pub mpsc::Sender<Result<T, Status>>);

impl<T> Reply<T> {
    pub fn channel() -> (Self, Stream<T>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver.into())
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }

    pub fn send(&self, message: T) -> Result<()> {
        query_memory::yield_turn();
        let sent = Handle::current().block_on(self.0.send_timeout(Ok(message), SEND_TIMEOUT));
        sent.map_err(|_| Refusal::Cancelled.into())
    }
}

/// Splits a long result into messages of about `PART_BYTES`, and sends each when it is full.
pub struct Parts<M, F> {
    message: M,
    bytes: usize,
    send: F,
}

impl<M: Default, F: FnMut(M) -> Result<()>> Parts<M, F> {
    pub fn new(first: M, send: F) -> Self {
        Self { message: first, bytes: 0, send }
    }

    /// Appends `items` to the repeated field that `field` picks.
    pub fn extend<I: Message>(
        &mut self,
        field: fn(&mut M) -> &mut Vec<I>,
        items: impl Iterator<Item = I>,
    ) -> Result<()> {
        for item in items {
            if self.bytes > PART_BYTES {
                self.bytes = 0;
                (self.send)(std::mem::take(&mut self.message))?;
            }
            self.bytes += item.encoded_len() + 4;
            field(&mut self.message).push(item);
        }
        Ok(())
    }

    /// Returns the last message, for the caller to send.
    pub fn finish(self) -> M {
        self.message
    }
}
