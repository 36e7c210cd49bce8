//! Tests of the real program against real kernels, containers and runtimes. They need root, and
//! `cargo xtask test` provides the rest.

#[macro_use]
mod support;

mod commands;
mod containers;
mod doctor;
mod dotnet;
mod grpc;
mod history;
mod kernels;
mod lifecycle;
mod namespaces;
mod perfcollect;
mod perfview;
mod runtimes;
mod thread_time;
mod unwinding;
