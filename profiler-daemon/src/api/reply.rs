//! Sends a result from a blocking thread, in messages of a size that any client takes.

use std::{io, time::Duration};

use anyhow::Result;
use history::query::{Profile, Refusal};
use model::Node;
use prost::Message;
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{convert, proto};

const PART_BYTES: usize = 1 << 20;
/// A client that reads nothing for this long loses its query, and the memory goes back.
const SEND_PATIENCE: Duration = Duration::from_secs(120);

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
        let sent = Handle::current().block_on(self.0.send_timeout(Ok(message), SEND_PATIENCE));
        sent.map_err(|_| Refusal::Cancelled.into())
    }
}

/// Fills one message after another.
pub struct Parts<M, F> {
    message: M,
    bytes: usize,
    send: F,
}

impl<M: Default, F: FnMut(M) -> Result<()>> Parts<M, F> {
    pub fn new(first: M, send: F) -> Self {
        Self { message: first, bytes: 0, send }
    }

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

    /// The last message, which is not sent.
    pub fn finish(self) -> M {
        self.message
    }
}

/// Sends all parts of a profile but the last, and returns that.
pub fn profile_parts(
    profile: &Profile,
    send: impl FnMut(proto::Profile) -> Result<()>,
) -> Result<proto::Profile> {
    let mut parts = Parts::new(
        proto::Profile { summary: Some(convert::summary(profile)), ..Default::default() },
        send,
    );
    parts.extend(
        |it| &mut it.processes,
        profile.processes.iter().map(|it| convert::process(profile, it)),
    )?;
    parts.extend(|it| &mut it.frames, profile.frames.iter().map(convert::frame))?;
    let stacks = profile.entries.iter().map(|entry| {
        let mut frames: Vec<_> = Node::path(&profile.nodes, entry.node).collect();
        frames.reverse();
        proto::Stack {
            process: entry.process,
            frames,
            samples: entry.weight.samples,
            time_ns: entry.weight.nanos,
        }
    });
    parts.extend(|it| &mut it.stacks, stacks)?;
    Ok(parts.finish())
}

impl io::Write for &Reply<proto::ExportResponse> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(PART_BYTES)];
        let sent = self.send(proto::ExportResponse { data: data.into(), ..Default::default() });
        sent.map(|()| data.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
