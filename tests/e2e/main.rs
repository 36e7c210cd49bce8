//! Tests of the real program against real kernels, containers and runtimes. They need root, and
//! `cargo xtask test` provides the rest. `docs/testing.md` says how to write one.

#[macro_use]
mod support;

mod arm64;
mod commands;
mod containers;
mod derived_rules;
mod diff;
mod doctor;
mod dotnet;
mod drill_down;
mod explain;
mod faults;
mod fleet;
mod formats;
mod grpc;
mod history;
mod http;
mod interpreters;
mod jvm;
mod kernels;
mod kills;
mod lifecycle;
mod lines;
mod names;
mod namespaces;
mod network;
mod node;
mod operating;
mod otlp;
mod overload;
mod packages;
mod perf_maps;
mod perfcollect;
mod perfview;
mod store;
mod symbols;
mod systems;
mod thread_time;
mod unwinding;
mod web;
mod without_tables;
