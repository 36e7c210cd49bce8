//! Runs the whole pipeline from a script, with no kernel and no real time.
//!
//! A test writes what happens on a host as a `Script`: processes that fork, exec and map libraries,
//! and the samples that are taken of them. Playing it feeds the pipeline the records that the kernel
//! would have sent, keeps a `/proc` folder in step with them, and gives back the finished samples.
//! The pipeline drains once a second, so all that happens within a second is over before it looks.

mod kernel_tests;
mod libraries;
mod mapping_tests;
mod player;
mod process_tests;
mod runtime_tests;
mod script;
mod sink;
