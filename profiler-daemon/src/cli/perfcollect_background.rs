//! `perfcollect start` and `stop`: a `collect` that goes on after the command has returned.
//!
//! The recording writes its messages to `NAME.recording`, and holds a lock on that file. The kernel
//! says who holds a lock, so `stop` never signals a process that has only come by an old PID.

use std::{
    fs::{self, File},
    io::{self, Seek},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process, setsid},
};

use super::report;

/// The action that `start` runs.
pub const ACTION: &str = "collect-in-background";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

fn log_path(name: &str) -> String {
    format!("{name}.recording")
}

fn open(path: &str) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn recorder(log: &File) -> Result<Option<Pid>> {
    let lock = fcntl_getlk(log, &Flock::from(FlockType::WriteLock))?;
    lock.map(|it| it.pid.context("it was started outside this container: stop it there"))
        .transpose()
}

fn messages(mut log: &File) -> Result<String> {
    log.rewind()?;
    Ok(io::read_to_string(log)?)
}

/// Called by the recording, whose standard error is the log.
pub fn announce() -> Result<()> {
    // Otherwise it would end with the terminal or the job that started it.
    setsid()?;
    Ok(fcntl_lock(io::stderr(), FlockOperation::NonBlockingLockExclusive)?)
}

/// Returns once the recording has begun.
pub fn start(name: &str, options: &[String]) -> Result<()> {
    let path = log_path(name);
    if let Ok(earlier) = open(&path) {
        ensure!(recorder(&earlier)?.is_none(), "{name} is being recorded already: stop that first");
        fs::remove_file(&path)?;
    }
    let output = File::create_new(&path).with_context(|| format!("cannot write {path}"))?;
    let log = open(&path)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("perfcollect").arg(ACTION).args(options);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(output).spawn()?;
    loop {
        let has_ended = child.try_wait()?.is_some();
        let said = messages(&log)?;
        if let Some((warnings, _)) = said.split_once("Recording ") {
            report::say(warnings);
            report::say(&format!(
                "Recording in the background; `perfcollect stop {name}` ends it."
            ));
            return Ok(());
        }
        if has_ended {
            fs::remove_file(&path)?;
            return conclude(&said);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns once the files are written.
pub fn stop(name: &str) -> Result<()> {
    let path = log_path(name);
    let log = open(&path).with_context(|| {
        format!("{name} is not being recorded: use the name and the folder of `perfcollect start`")
    })?;
    if let Some(pid) = recorder(&log)? {
        kill_process(pid, Signal::TERM).context("cannot stop the recording")?;
        fcntl_lock(&log, FlockOperation::LockShared)?;
    }
    let said = messages(&log)?;
    fs::remove_file(&path)?;
    let after_start = said.split_once("Recording ").and_then(|(_, rest)| rest.split_once('\n'));
    conclude(after_start.map_or(&said, |(_, rest)| rest))
}

/// Passes on what the recording said, and its failure.
fn conclude(said: &str) -> Result<()> {
    let (rest, error) = said.split_once("error: ").unzip();
    report::say(rest.unwrap_or(said));
    match error {
        Some(error) => bail!("{}", error.trim_end()),
        None if said.contains("Wrote ") => Ok(()),
        None => bail!("the recording was killed before it had written its files"),
    }
}
