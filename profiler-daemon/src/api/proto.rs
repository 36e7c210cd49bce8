//! The messages and stubs that are generated from `proto/profiler/v1/profiler.proto`.

#![allow(clippy::enum_variant_names, reason = "the code is generated")]

tonic::include_proto!("profiler.v1");

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
