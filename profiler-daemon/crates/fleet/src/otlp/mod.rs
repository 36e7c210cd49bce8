//! Ships to a receiver of OpenTelemetry's profiles, release 1.10. `docs/otlp.md` says what is sent.

mod dictionary;
mod receiver;
mod request;
mod resource;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use history::store::Batch;
use model::printable;
pub use receiver::{Access, Header, Receiver};

use self::{
    receiver::{Answer, Connection},
    request::Parts,
};
use super::{Failure, Receipt, Sink};

pub struct Otlp {
    receiver: Receiver,
    /// For each block of the batch in hand, where its next part starts. OTLP takes nothing back and
    /// need not notice a repeat, so a part that has had its answer must not go again.
    answered: HashMap<u64, usize>,
    /// For those parts.
    receipt: Receipt,
    /// Whether the last answer had a complaint, which has been logged.
    has_complained: bool,
    /// Whether the last request showed the settings to be right.
    is_welcome: bool,
}

impl Otlp {
    pub fn new(receiver: Receiver) -> Self {
        let (answered, receipt, has_complained, is_welcome) = Default::default();
        Self { receiver, answered, receipt, has_complained, is_welcome }
    }
}

impl Sink for Otlp {
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure> {
        let mut connection: Option<Connection> = None;
        for block in &batch.blocks {
            let (parts, start) =
                (Parts::new(batch, block), self.answered.entry(block.id).or_default());
            while let Some(part) = parts.at(*start) {
                let answer = match part.request {
                    None => Answer::refusal("one stack is larger than a request may be".into()),
                    Some(request) => {
                        let connection = match &connection {
                            Some(connection) => connection,
                            None => connection.insert(self.receiver.connect()?),
                        };
                        if !self.is_welcome {
                            connection.knock()?;
                        }
                        self.is_welcome = false;
                        let answer = connection.export(request)?;
                        self.is_welcome = !answer.is_rebuff;
                        answer
                    }
                };
                *start = part.end;
                // The answer does not say which profiles, so this is their share.
                let rejected = answer.rejected_profiles.min(part.profiles);
                self.receipt.rejected_samples += (part.samples * rejected).div_ceil(part.profiles);
                self.receipt.sent_bytes += answer.sent_bytes;
                let complains = rejected > 0 || !answer.complaint.is_empty();
                if complains && !self.has_complained {
                    let (profiles, why) = (part.profiles, printable(&answer.complaint));
                    tracing::warn!(
                        "the OTLP receiver rejected {rejected} of {profiles} profiles: {why:.1000}"
                    );
                }
                self.has_complained = complains;
            }
        }
        self.answered.clear();
        Ok(std::mem::take(&mut self.receipt))
    }
}
