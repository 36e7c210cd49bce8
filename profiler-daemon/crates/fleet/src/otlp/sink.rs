//! Sends a batch as a series of requests, and counts what the receiver rejects.

use foldhash::HashMap;
use history::store::Batch;
use model::printable;

use super::{
    receiver::{Answer, Connection, Receiver},
    request::Parts,
};
use crate::destination::{Failure, Receipt, Sink};

pub struct Otlp {
    receiver: Receiver,
    /// For each block of the current batch, where its next part starts. A receiver may count a
    /// repeated request twice, so a part that has had its answer must not be sent again.
    answered: HashMap<u64, usize>,
    /// The totals of the parts that have had their answer.
    receipt: Receipt,
    /// Whether the last answer had a complaint, which has been logged.
    has_complained: bool,
    /// Whether the last request showed the settings to be right.
    are_settings_right: bool,
}

impl Otlp {
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            answered: HashMap::default(),
            receipt: Receipt::default(),
            has_complained: false,
            are_settings_right: false,
        }
    }
}

impl Sink for Otlp {
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure> {
        let mut connection: Option<Connection> = None;
        for block in &batch.blocks {
            let parts = Parts::new(batch, block);
            let start = self.answered.entry(block.id).or_default();
            while let Some(part) = parts.at(*start) {
                let answer = match part.request {
                    None => Answer::refusal("one stack is larger than a request may be".into()),
                    Some(request) => {
                        let connection = match &connection {
                            Some(connection) => connection,
                            None => connection.insert(self.receiver.connect()?),
                        };
                        if !self.are_settings_right {
                            connection.check_settings()?;
                        }
                        self.are_settings_right = false;
                        let answer = connection.export(request)?;
                        self.are_settings_right = !answer.is_about_settings;
                        answer
                    }
                };
                *start = part.end;
                // The answer does not say which profiles were rejected, so their samples are estimated.
                let rejected = answer.rejected_profiles.min(part.profiles);
                self.receipt.rejected_samples += (part.samples * rejected).div_ceil(part.profiles);
                self.receipt.sent_bytes += answer.sent_bytes;
                let complains = rejected > 0 || !answer.complaint.is_empty();
                if complains && !self.has_complained {
                    let profiles = part.profiles;
                    let why = printable(&answer.complaint);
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
