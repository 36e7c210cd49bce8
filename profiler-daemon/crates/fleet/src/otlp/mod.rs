//! Ships to a receiver of OpenTelemetry's profiles, release 1.10. `docs/otlp.md` says what is sent.

mod dictionary;
mod receiver;
mod request;
mod resource;
mod sink;
#[cfg(test)]
mod tests;

pub use receiver::{Access, Header, Receiver};
pub use sink::Otlp;
