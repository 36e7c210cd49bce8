//! Ships to a receiver of OpenTelemetry's profiles, release 1.10. `docs/otlp.md` says what is sent.
//!
//! The sink cuts each block into requests, and sends them at the `pace` that the receiver bears.
//! `grpc` and `http` each turn what the receiver says into an `answer`.

mod access;
mod answer;
mod dictionary;
mod grpc;
mod http;
mod omitted;
mod pace;
mod receiver;
mod request;
mod resource;
mod sink;
#[cfg(test)]
mod tests;

pub use access::{Access, Header};
pub use omitted::Omitted;
pub use receiver::{Protocol, Receiver};
pub use sink::Otlp;
