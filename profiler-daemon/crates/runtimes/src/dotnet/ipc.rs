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
const COLLECT_TRACING_5: u8 = 6;
const STREAMING: u32 = 0;
const NETTRACE_FORMAT: u32 = 1;

pub const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const LOADER_AND_JIT: u64 = 0x18;
const LOADER_JIT_AND_PRECOMPILED: u64 = 0x38;
/// A keyword that no event has. Zero would mean all of them.
const NO_EVENTS: u64 = 1 << 60;
const CRITICAL: u32 = 1;
const VERBOSE: u32 = 5;
/// Far more than a trace without events has.
const MAX_EMPTY_TRACE_BYTES: u64 = 1 << 20;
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

/// What a trace is to hold.
pub struct Subscription {
    pub keywords: u64,
    pub level: u32,
    /// If there are any, .NET 10 and later send only the events with these numbers.
    pub numbers: Vec<u32>,
    /// Before .NET 9, events have stacks in any case.
    pub has_stacks: bool,
    pub has_rundown: bool,
    pub buffer_mib: u32,
}

impl Subscription {
    pub const PLAIN: Self = Self {
        keywords: 0,
        level: VERBOSE,
        numbers: Vec::new(),
        has_stacks: false,
        has_rundown: false,
        buffer_mib: LIVE_BUFFER,
    };

    fn encode(&self, command: u8) -> Vec<u8> {
        let mut out = vec![];
        if command == COLLECT_TRACING_5 {
            out.extend(STREAMING.to_le_bytes());
        }
        out.extend([self.buffer_mib, NETTRACE_FORMAT].map(u32::to_le_bytes).as_flattened());
        if command == COLLECT_TRACING_2 {
            out.push(self.has_rundown.into());
        } else {
            let rundown = if self.has_rundown { LOADER_JIT_AND_PRECOMPILED } else { 0 };
            out.extend(rundown.to_le_bytes());
            out.push(self.has_stacks.into());
        }
        let (providers, no_arguments) = (1_u32, 0_u32);
        out.extend(providers.to_le_bytes());
        out.extend(self.keywords.to_le_bytes());
        out.extend([self.level, PROVIDER.len() as u32 + 1].map(u32::to_le_bytes).as_flattened());
        out.extend(PROVIDER.encode_utf16().chain([0]).flat_map(u16::to_le_bytes));
        out.extend(no_arguments.to_le_bytes());
        if command == COLLECT_TRACING_5 {
            let are_numbers_wanted = true;
            out.push(are_numbers_wanted.into());
            out.extend((self.numbers.len() as u32).to_le_bytes());
            out.extend(self.numbers.iter().flat_map(|number| number.to_le_bytes()));
        }
        out
    }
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
        self.start(&Subscription { keywords: LOADER_AND_JIT, ..Subscription::PLAIN })
    }

    /// Sends every method and module when it is stopped.
    pub fn start_rundown(&self) -> io::Result<Trace> {
        self.start(&Subscription {
            keywords: NO_EVENTS,
            buffer_mib: RUNDOWN_BUFFER,
            has_rundown: true,
            ..Subscription::PLAIN
        })
    }

    /// While other traces are open, the runtime goes on preparing the events of one that has stopped,
    /// until the next starts or stops. That makes a throw half as slow again. So this runs a trace of
    /// nothing, which takes 100 ms.
    pub fn refresh_keywords(&self) -> io::Result<()> {
        let nothing = Subscription { keywords: NO_EVENTS, level: CRITICAL, ..Subscription::PLAIN };
        let trace = self.start(&nothing)?;
        let _reply = self.stop(trace.id)?;
        io::copy(&mut trace.stream.take(MAX_EMPTY_TRACE_BYTES), &mut io::sink()).map(drop)
    }

    /// Tries the newest command first, since each one spares the runtime some work.
    pub fn start(&self, subscription: &Subscription) -> io::Result<Trace> {
        let mut outcome = Err(io::ErrorKind::Unsupported.into());
        for command in [COLLECT_TRACING_5, COLLECT_TRACING_4, COLLECT_TRACING_2] {
            if outcome.as_ref().is_err_and(|it: &io::Error| it.kind() == io::ErrorKind::Unsupported)
                && (command != COLLECT_TRACING_5 || !subscription.numbers.is_empty())
            {
                outcome = self.send(command, &subscription.encode(command)).and_then(read_reply);
            }
        }
        outcome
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
