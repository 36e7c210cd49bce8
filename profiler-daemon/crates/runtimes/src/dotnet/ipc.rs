//! The runtime's diagnostics protocol: one command for each connection.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use sys::Located;

use crate::{socket, target::Target};

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = 20;
const EVENT_PIPE: u8 = 2;
const STOP_TRACING: u8 = 1;
const COLLECT_TRACING_2: u8 = 3;
const COLLECT_TRACING_4: u8 = 5;
const NETTRACE_FORMAT: u32 = 1;

pub const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const LOADER_AND_JIT: u64 = 0x18;
const LOADER_JIT_AND_PRECOMPILED: u64 = 0x38;
const VERBOSE: u32 = 5;
/// The most that the runtime may buffer, in MiB. It allocates only what it uses.
const LIVE_BUFFER: u32 = 8;
const RUNDOWN_BUFFER: u32 = 128;

/// The likeliest first. A killed process leaves its socket behind, and its PID may come again.
pub fn sockets(target: &Target) -> Vec<Located> {
    let environment = target.folder().map(|folder| folder.list("environ")).unwrap_or_default();
    let temporary = environment
        .iter()
        .find_map(|it| it.strip_prefix("TMPDIR="))
        .filter(|it| !it.is_empty())
        .unwrap_or("/tmp");
    let prefix = format!("dotnet-diagnostic-{}-", target.ns_pid);
    let key = target.host.clock.ticks(target.start_time);
    let find = |name: &str| socket::find(target, &Path::new(temporary).join(name)).ok();
    if let Some(expected) = find(&format!("{prefix}{key}-socket")) {
        return vec![expected];
    }
    // A time namespace shifts the key.
    let mut names = target.root.list(temporary);
    names.retain(|name| name.starts_with(&prefix) && name.ends_with("-socket"));
    names.iter().filter_map(|name| find(name)).take(64).collect()
}

pub struct Endpoint<'a> {
    target: &'a Target,
    socket: Located,
}

pub struct Trace {
    pub id: u64,
    pub stream: UnixStream,
}

impl<'a> Endpoint<'a> {
    pub fn new(target: &'a Target, socket: Located) -> Self {
        Self { target, socket }
    }

    /// Sends method and module events as they happen.
    pub fn start_live_trace(&self) -> io::Result<Trace> {
        self.start(LIVE_BUFFER, LOADER_AND_JIT, false)
    }

    /// Sends every method and module when it is stopped.
    pub fn start_rundown(&self) -> io::Result<Trace> {
        // An exotic keyword that no event has: zero would mean all of them.
        self.start(RUNDOWN_BUFFER, 1 << 60, true)
    }

    fn start(&self, buffer: u32, keywords: u64, rundown: bool) -> io::Result<Trace> {
        let request = |command, options: &[u8]| {
            let name: Vec<u8> =
                PROVIDER.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect();
            let one_provider = 1_u32.to_le_bytes();
            let no_filter = 0_u32.to_le_bytes();
            let head = [buffer.to_le_bytes(), NETTRACE_FORMAT.to_le_bytes()];
            let provider = [
                &keywords.to_le_bytes()[..],
                &VERBOSE.to_le_bytes(),
                &(name.len() as u32 / 2).to_le_bytes(),
                &name,
                &no_filter,
            ];
            self.send(
                command,
                &[head.as_flattened(), options, &one_provider, &provider.concat()].concat(),
            )
        };
        // The newer command spares the runtime a stack for each event, and IL maps in the rundown.
        let rundown_keywords = if rundown { LOADER_JIT_AND_PRECOMPILED } else { 0 };
        let newer =
            request(COLLECT_TRACING_4, &[&rundown_keywords.to_le_bytes()[..], &[0]].concat())
                .and_then(read_reply);
        match newer {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                request(COLLECT_TRACING_2, &[rundown.into()]).and_then(read_reply)
            }
            outcome => outcome,
        }
    }

    /// The reply comes only when the trace has been read to its end, so it is left to the caller.
    pub fn stop(&self, trace: u64) -> io::Result<UnixStream> {
        self.send(STOP_TRACING, &trace.to_le_bytes())
    }

    fn send(&self, command: u8, payload: &[u8]) -> io::Result<UnixStream> {
        let mut stream = socket::connect(self.target, &self.socket)?;
        let size = ((HEADER_BYTES + payload.len()) as u16).to_le_bytes();
        stream.write_all(&[MAGIC, &size[..], &[EVENT_PIPE, command, 0, 0], payload].concat())?;
        Ok(stream)
    }
}

pub fn read_reply(mut stream: UnixStream) -> io::Result<Trace> {
    let mut header = [0; HEADER_BYTES];
    let mut id = [0; 8];
    stream.read_exact(&mut header)?;
    if !header.starts_with(MAGIC) || header[16..18] != [0xff, 0] {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the runtime refused to trace"));
    }
    stream.read_exact(&mut id)?;
    Ok(Trace { id: u64::from_le_bytes(id), stream })
}
