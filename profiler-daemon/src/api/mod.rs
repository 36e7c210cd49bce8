//! The gRPC API, `profiler.v1`. Commands use it too, even with no daemon.

mod convert;
mod remote;
mod reply;
mod server;
mod service;
mod status;
mod transport;
mod views;
mod watch;

pub use remote::{DEFAULT_PORT, ServerUrl};
pub use server::serve;
pub use service::{Live, Service};
pub use transport::{Client, Socket, connect, connect_in_process};

#[allow(clippy::enum_variant_names, reason = "the code is generated")]
pub mod proto {
    tonic::include_proto!("profiler.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}
