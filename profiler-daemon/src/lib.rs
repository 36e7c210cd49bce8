//! An always-on eBPF profiler for Linux. Its interfaces are the `profiler` command and the gRPC API;
//! `docs/architecture.md` follows a sample through the modules.

mod api;
mod arch;
mod binary;
mod capture;
mod cli;
mod doctor;
mod export;
mod fleet;
mod memory;
mod net;
mod pipeline;
mod process;
mod profile;
mod query;
mod runtime;
mod secret;
mod sizes;
mod store;
mod symbolize;
mod system;
mod unwind;
mod web;
mod workers;

/// Runs the command line.
pub fn main() -> std::process::ExitCode {
    cli::main()
}

/// The same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(97);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
