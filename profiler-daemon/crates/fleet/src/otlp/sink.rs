//! Sends a batch as a series of requests, and counts what the receiver rejects.

use std::time::Instant;

use anyhow::anyhow;
use foldhash::HashMap;
use history::store::Batch;
use model::printable;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use prost::Message;

use super::{
    answer::{Answer, Connection},
    omitted::Omitted,
    pace::{LONGEST_PAUSE, Pace},
    receiver::Receiver,
    request::{Part, Parts},
};
use crate::destination::{Failure, Receipt, Sink};

pub struct Otlp {
    receiver: Receiver,
    omitted: Omitted,
    pace: Pace,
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
    pub fn new(receiver: Receiver, omitted: Omitted) -> Self {
        Self {
            receiver,
            omitted,
            pace: Pace::default(),
            answered: HashMap::default(),
            receipt: Receipt::default(),
            has_complained: false,
            are_settings_right: false,
        }
    }

    /// Says whether the part is done with. If not, it must be cut smaller.
    fn send_part(
        &mut self,
        connection: &mut Option<Box<dyn Connection>>,
        mut part: Part,
    ) -> Result<bool, Failure> {
        let Some(request) = part.request.take() else {
            self.count(&part, u64::MAX, "one stack is larger than a request may be");
            return Ok(true);
        };
        let bytes = request.encoded_len();
        std::thread::sleep(self.pace.book(bytes, Instant::now()));
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(self.receiver.connect()?),
        };
        match self.export(&**connection, request)? {
            Answer::Busy(said, _) if !part.is_divisible && self.pace.is_hopeless(bytes) => {
                self.count(&part, u64::MAX, &said);
            }
            Answer::Busy(said, asked) => {
                let pause = self.pace.refused(bytes, Instant::now());
                let retry_after = Some(asked.unwrap_or_default().max(pause));
                return Err(Failure {
                    error: anyhow!(said),
                    retry_after,
                    resets_tries: pause < LONGEST_PAUSE,
                });
            }
            Answer::TooLarge(_) if part.is_divisible => {
                self.pace.too_large(bytes, Instant::now());
                return Ok(false);
            }
            Answer::Taken { rejected_profiles, complaint } => {
                self.count(&part, rejected_profiles, &complaint);
            }
            Answer::Refused(said) | Answer::WrongSettings(said) | Answer::TooLarge(said) => {
                self.count(&part, u64::MAX, &said);
            }
        }
        self.pace.answered();
        Ok(true)
    }

    fn export(
        &mut self,
        connection: &dyn Connection,
        request: ExportProfilesServiceRequest,
    ) -> Result<Answer, Failure> {
        // If the settings are wrong, a real request would have to be dropped, so an empty one goes first.
        if !std::mem::take(&mut self.are_settings_right)
            && let (Answer::WrongSettings(said), _) = connection.export(Default::default())?
        {
            return Err(anyhow!(said).into());
        }
        let (answer, sent_bytes) = connection.export(request)?;
        self.receipt.sent_bytes += sent_bytes;
        self.are_settings_right = !matches!(answer, Answer::WrongSettings(_));
        Ok(answer)
    }

    fn count(&mut self, part: &Part, rejected_profiles: u64, complaint: &str) {
        // The answer does not say which profiles were rejected, so their samples are estimated.
        let (rejected, profiles) = (rejected_profiles.min(part.profiles), part.profiles);
        self.receipt.rejected_samples += (part.samples * rejected).div_ceil(profiles);
        let complains = rejected > 0 || !complaint.is_empty();
        if complains && !self.has_complained {
            let why = printable(complaint);
            tracing::warn!(
                "the OTLP receiver rejected {rejected} of {profiles} profiles: {why:.1000}"
            );
        }
        self.has_complained = complains;
    }
}

impl Sink for Otlp {
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure> {
        let mut connection = None;
        let mut has_progress = false;
        for block in &batch.blocks {
            let parts = Parts::new(batch, block, self.omitted.clone());
            let mut start = self.answered.get(&block.id).copied().unwrap_or(0);
            while let Some(part) = parts.at(start, self.pace.limit(Instant::now())) {
                let end = part.end;
                let sent = self.send_part(&mut connection, part);
                let noted =
                    |it: Failure| Failure { resets_tries: it.resets_tries || has_progress, ..it };
                if sent.map_err(noted)? {
                    start = end;
                    self.answered.insert(block.id, end);
                    has_progress = true;
                }
            }
        }
        self.answered.clear();
        Ok(std::mem::take(&mut self.receipt))
    }
}
