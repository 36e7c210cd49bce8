//! An always-on eBPF profiler for Linux. Its interfaces are the `profiler` command and the gRPC API.
//!
//! This crate has the command line (`cli`), the gRPC service (`api`), the web page (`web`), the
//! checks of `doctor`, the search for debug files (`symbols`), the client of Kubernetes
//! (`kubernetes`) and the parser of times (`time`). The libraries under `crates/` do the rest, and
//! are not public API: they change in any release.
//! `docs/architecture.md` follows a sample through them.

mod api;
mod cli;
mod doctor;
mod kubernetes;
mod net;
mod symbols;
mod time;
mod web;

/// Runs the command line.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
