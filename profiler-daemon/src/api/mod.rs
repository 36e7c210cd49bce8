//! The gRPC API, `profiler.v1`. Every command uses it, even one that reads a data folder with no
//! daemon, and so does the web page.
//!
//! A [`Service`] implements the RPCs over a store. In a daemon it also has a [`Live`], its handle on
//! the pipeline that fills the store. [`serve`] offers a service on the daemon's [`Socket`] or on a
//! port. A [`Client`] comes from [`connect`] for a socket, from a [`ServerUrl`] for a port, or from
//! [`connect_in_process`].
//!
//! A query passes through these modules: `rpc` checks the request, `service` runs the query on a
//! thread, `views` turns the result into messages, and `reply` sends them.

mod client;
mod collectors;
mod convert;
mod export;
mod files;
mod findings;
mod live;
mod query_thread;
mod reply;
mod rpc;
mod server;
mod server_url;
mod service;
mod socket;
mod status;
mod views;
mod watch;

pub mod proto;

pub use client::{Client, connect, connect_in_process};
pub use convert::selection;
pub use files::{join_functions, rank_files};
pub use findings::shell_option;
pub use live::Live;
pub use server::serve;
pub use server_url::{DEFAULT_PORT, ServerUrl};
pub use service::Service;
pub use socket::Socket;
