//! What the daemon and its helper say to each other. Both are the same executable.
//!
//! The helper's standard input is the file to read. Its standard output is a file in memory that
//! holds the request, to which it appends the reply.

use prost::Message;

/// The helper's only argument.
pub const ARGUMENT: &str = "--internal-read-debug-information";

#[derive(Message)]
pub struct Request {
    #[prost(uint64, repeated, tag = "1")]
    pub addresses: Vec<u64>,
    /// Whether the outermost function of each address is to be named too.
    #[prost(bool, tag = "2")]
    pub wants_names: bool,
    #[prost(bool, tag = "3")]
    pub is_idle: bool,
    #[prost(uint64, tag = "4")]
    pub max_bytes: u64,
}

#[derive(Message)]
pub struct Reply {
    /// One for each address.
    #[prost(message, repeated, tag = "1")]
    pub sources: Vec<Lines>,
    #[prost(uint64, tag = "2")]
    pub cpu_nanos: u64,
}

#[derive(Message)]
pub struct Lines {
    /// The innermost function first.
    #[prost(message, repeated, tag = "1")]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(string, tag = "2")]
    pub file: String,
    #[prost(uint32, tag = "3")]
    pub line: u32,
    #[prost(uint32, tag = "4")]
    pub start_line: u32,
}
