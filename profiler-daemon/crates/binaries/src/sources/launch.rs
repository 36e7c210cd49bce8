//! The daemon's side: it starts a helper, and waits for its reply.

use std::{
    fs::File,
    io::Write,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use model::{Frame, Line, Source};
use prost::Message;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{MemfdFlags, memfd_create},
    process::{Pid, PidfdFlags, pidfd_open},
};
use sys::memory;

use super::{
    messages::{ARGUMENT, Reply, Request},
    sandbox::MAX_REPLY_BYTES,
};

/// The most memory that a helper gets, and the least that is worth starting one with.
const MAX_BYTES: u64 = 1 << 30;
const MIN_BYTES: u64 = 16 << 20;
/// How soon it is noticed that the caller has given up.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Query<'a> {
    /// A binary or a debug file.
    pub file: &'a File,
    pub addresses: &'a [u64],
    /// Whether the outermost function of each address is to be named too.
    pub wants_names: bool,
    /// Whether the helper may run only on a CPU that has nothing else to do.
    pub is_idle: bool,
}

pub struct Answer {
    /// One for each address.
    pub sources: Vec<Source>,
    pub cpu_nanos: u64,
}

/// Blocks until the helper is done. Gives `None` if `gives_up` said so first.
pub fn ask_helper(query: &Query<'_>, gives_up: impl Fn() -> bool) -> Result<Option<Answer>> {
    // The helper is in our cgroup, where it must not take the room that the daemon needs.
    let mut caps = std::iter::successors(Some(MAX_BYTES), |bytes| Some(bytes / 2));
    let max_bytes = caps.find(|&bytes| bytes < MIN_BYTES || memory::has_room(2 * bytes));
    let max_bytes = max_bytes.filter(|&bytes| bytes >= MIN_BYTES).context("memory is short")?;
    let &Query { file, addresses, wants_names, is_idle } = query;
    let request = Request { addresses: addresses.into(), wants_names, is_idle, max_bytes };
    let mut exchange = File::from(memfd_create("lines", MemfdFlags::CLOEXEC)?);
    exchange.write_all(&request.encode_to_vec())?;

    let helper = Command::new("/proc/self/exe")
        .arg0("profiler")
        .arg(ARGUMENT)
        .env_clear()
        .stdin(file.try_clone()?)
        .stdout(exchange.try_clone()?)
        .stderr(Stdio::null())
        // A terminal's Ctrl-C ends a recording, which then still wants its lines.
        .process_group(0)
        .spawn();
    let Some(status) = wait(helper.context("cannot start a helper")?, gives_up)? else {
        return Ok(None);
    };
    if !status.success() {
        bail!("it is damaged, or takes more than {} MiB to parse", max_bytes >> 20);
    }

    let start = request.encoded_len() as u64;
    let len = exchange.metadata()?.len().saturating_sub(start);
    let _room = memory::claim(3 * len)
        .filter(|_| len <= MAX_REPLY_BYTES)
        .context("its names are too long")?;
    let mut bytes = vec![0; len as usize];
    exchange.read_exact_at(&mut bytes, start)?;
    let reply = Reply::decode(&bytes[..])?;
    ensure!(reply.sources.len() == addresses.len(), "the helper's reply is incomplete");
    Ok(Some(Answer { cpu_nanos: reply.cpu_nanos, sources: share_texts(reply) }))
}

fn wait(mut helper: Child, gives_up: impl Fn() -> bool) -> Result<Option<ExitStatus>> {
    let ended = pidfd_open(Pid::from_child(&helper), PidfdFlags::empty())?;
    loop {
        if let Some(status) = helper.try_wait()? {
            return Ok(Some(status));
        }
        if gives_up() {
            helper.kill()?;
            // At idle priority, even dying can take seconds.
            std::thread::Builder::new().name("reaper".into()).spawn(move || helper.wait())?;
            return Ok(None);
        }
        poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&POLL_INTERVAL)).ok();
    }
}

/// Most addresses have their file and their inlined functions in common with others.
fn share_texts(reply: Reply) -> Vec<Source> {
    let mut texts = HashSet::<Arc<str>>::default();
    let mut share = |text: &str| {
        let text = &*Frame::cut_name(text);
        texts.get(text).cloned().unwrap_or_else(|| {
            let shared = Arc::<str>::from(text);
            texts.insert(shared.clone());
            shared
        })
    };
    let mut sources = vec![];
    for source in &reply.sources {
        let lines = source.lines.iter().map(|line| Line {
            function: share(&line.function),
            file: share(&line.file),
            line: line.line,
            start_line: line.start_line,
        });
        sources.push(lines.collect());
    }
    sources
}
