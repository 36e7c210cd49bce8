//! What a receiver's answer means, whatever the protocol.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};

use super::access::Credentials;
use crate::destination::Failure;

pub const CONNECT_PATIENCE: Duration = Duration::from_secs(9);
/// Generous, since a request that we give up on may yet be stored, and then counts twice.
pub const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

pub trait Connection {
    /// Gives the answer and the bytes that were sent. After a failure the request is sent again.
    fn export(&self, request: ExportProfilesServiceRequest) -> Result<(Answer, u64), Failure>;
}

/// Each text is for people, and holds no secret.
pub enum Answer {
    /// The request must not be sent again, though some of its profiles may have been rejected.
    Taken {
        rejected_profiles: u64,
        complaint: String,
    },
    /// This request will never be taken.
    Refused(String),
    /// Every request would get this.
    WrongSettings(String),
    TooLarge(String),
    /// The receiver limits our rate, and may have said how long to wait.
    Busy(String, Option<Duration>),
}

impl Answer {
    pub fn taken(response: ExportProfilesServiceResponse, credentials: &Credentials) -> Self {
        let partial = response.partial_success.unwrap_or_default();
        Self::Taken {
            rejected_profiles: partial.rejected_profiles.max(0).cast_unsigned(),
            complaint: credentials.redact(&partial.error_message),
        }
    }

    pub fn not_admitted(said: &str) -> Self {
        Self::WrongSettings(format!("{said}; check the token, --otlp-user and --otlp-header"))
    }

    pub fn takes_no_profiles(said: &str) -> Self {
        Self::WrongSettings(format!(
            "{said}; it must take profiles under gzip, for which a collector needs v0.148.0 or later, \
             a profiles pipeline and --feature-gates=service.profilesSupport"
        ))
    }
}

/// Receivers give a request that is too large the code of other faults, and differ only in words.
pub fn says_too_large(text: &str) -> bool {
    ["larger than max", "too large"].iter().any(|words| text.contains(words))
}
