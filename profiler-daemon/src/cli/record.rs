//! `profiler record` runs the daemon's pipeline into a temporary store, and then exports all of it.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use history::store::{Limits, Reader};
use model::{EventKinds, Filter, Window};
use rustix::{
    process::{Gid, Pid, Resource, Rlimit, Signal, Uid, geteuid, kill_process, setrlimit},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use tokio::process::{Child, Command};

use super::{
    accounts,
    accounts::User,
    frames::{FrameArguments, SymbolArguments},
    output::{OutputArguments, Outputs},
    report,
    review::require,
    sampling::{Interrupts, SamplingArguments, Session},
    shipping::Shipping,
    time,
    usage::Usage,
};
use crate::{
    api,
    api::{Live, Service, proto},
};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// How long a command gets to end by itself once the recording is over.
const GRACE_BEFORE_SIGTERM: Duration = Duration::from_millis(500);
const GRACE_AFTER_SIGTERM: Duration = Duration::from_secs(5);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// How long to record [default: 10s, or until COMMAND exits]
    #[arg(long, value_parser = time::duration)]
    duration: Option<Duration>,
    /// Run COMMAND as this user, by name or id, with their groups and HOME. With no value, as the
    /// user who ran sudo
    #[arg(short, long, value_parser = accounts::name_or_id)]
    user: Option<Option<String>>,
    #[command(flatten)]
    outputs: OutputArguments,
    /// Run this, and record it and its descendants; with a --pid or --tid that is running, record those until it exits
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    sampling: SamplingArguments,
    #[command(flatten)]
    frames: FrameArguments,
    #[command(flatten)]
    symbols: SymbolArguments,
}

impl Arguments {
    pub fn review(&self) -> Result<()> {
        require(
            &[("--user", self.user.is_some())],
            ("-- COMMAND", !self.command.is_empty()),
            "it says who runs the command, and does not choose processes",
        )?;
        self.sampling.labels.review()?;
        self.frames.review(self.sampling.thread_time)?;
        if let Some(kind) = self.frames.event_kind().filter(|&it| !self.sampling.events.has(it)) {
            let (option, name) = (EventKinds::OPTION, kind.name());
            bail!(Usage(format!(
                "--type cannot be used with this --{option} value: it lacks {name}"
            )));
        }
        self.outputs.review(&self.frames)
    }

    /// Who runs the command, if it is not left to our own user.
    fn user(&self) -> Result<Option<User>> {
        let Some(name) = self.user.clone() else { return Ok(None) };
        let no_caller =
            || Usage("--user needs a name or an id here: no user other than root ran sudo".into());
        let caller = || accounts::sudo_caller().map(|id| id.to_string());
        let name = name.or_else(caller).ok_or_else(no_caller)?;
        Ok(Some(accounts::user(&name).map_err(|error| Usage(format!("--user: {error}")))?))
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let runs_as_root =
        !arguments.command.is_empty() && arguments.user.is_none() && geteuid().is_root();
    if runs_as_root && accounts::sudo_caller().is_some() {
        report::say("note: the command runs as root; add --user to run it as yourself");
    }
    let duration = arguments.duration.or(arguments.command.is_empty().then_some(DEFAULT_DURATION));
    run_for(arguments, duration).await
}

pub async fn run_for(arguments: Arguments, duration: Option<Duration>) -> Result<()> {
    // The lookup runs programs, which would be taken for the command once sampling has begun.
    let user = arguments.user()?;
    let Arguments { outputs, command, sampling, frames, symbols, .. } = arguments;
    let mut interrupts = Interrupts::catch()?;
    let mut outputs = outputs.prepare()?;
    if let Some(caller) = user.as_ref().filter(|user| Some(user.id) == accounts::sudo_caller()) {
        outputs.give_to(caller.id, caller.group);
    }
    let folder = scratch_folder(&outputs)?;
    let debug_files = symbols.open(folder.path().into())?;
    let filter = sampling.filter.get();
    let only_commands = !command.is_empty() && !names_running_ids(&filter);
    let Session { mut pipeline, live, file_limit } =
        sampling.start(folder.path(), Limits::NONE, Shipping::none(), only_commands)?;
    let checked = if only_commands { Ok(()) } else { check_filter(&live) };
    let began = checked.and_then(|()| match command.split_first() {
        Some((program, rest)) => {
            spawn(program, rest, file_limit, user.as_ref(), &outputs).map(Some)
        }
        None => Ok(None),
    });
    let mut child = match began {
        Ok(child) => child,
        Err(error) => return pipeline.stop().and(Err(error)),
    };

    let shows_progress = child.is_none();
    report::say(&match duration {
        Some(duration) => format!("Recording for {duration:?}; Ctrl-C ends it early."),
        None if child.is_none() => "Recording until Ctrl-C.".into(),
        None => "Recording until the command exits; Ctrl-C ends it early.".into(),
    });
    let ended = tokio::select! {
        status = exit_of(child.as_mut()) => Some(status?),
        () = wait(duration, shows_progress) => None,
        () = interrupts.next() => None,
        () = pipeline.failed() => None,
    };
    // On a busy machine the timer fires late, so the window is cut to the duration that was asked for.
    let planned = duration.map_or(i64::MAX, |length| live.started + length.as_millis() as i64);
    let window = Window { from: live.started, to: planned.min(model::now() + 1) };
    let stopped = pipeline.stop();
    if let Some(child) = &mut child {
        end_command(child).await;
    }
    stopped?;

    let selection = proto::Selection {
        window: Some(window.into()),
        filter: Some(live.options.filter.clone().into()),
        thread_time: live.options.capture.thread_time,
        ..Default::default()
    };
    let service = Service::new(Reader::open(folder.path(), None)?, Some(live));
    let client = api::connect_in_process(service.with_debug_files(debug_files)).await?;
    // Signals are ignored while writing: one Ctrl-C may arrive twice, from the terminal and from sudo.
    let written = outputs.write(client, frames.apply(selection)).await;
    if only_commands && !filter.is_empty() && written.as_ref().is_err_and(is_empty_result) {
        report::say(&format!(
            "note: with a COMMAND, {filter} chooses only among that command and its descendants; \
             to record other processes, give --duration instead"
        ));
    }
    match (written, ended) {
        (Err(error), _) if !is_empty_result(&error) => {
            let kept = folder.keep();
            report::say(&format!(
                "The samples are kept: try `profiler export --data-dir {} --last 1d -o FILE`.",
                kept.display()
            ));
            Err(error)
        }
        (Ok(()), Some(status)) if !status.success() => {
            bail!("the profile was written, but the command {}", describe(status))
        }
        (Err(error), Some(status)) if !status.success() => {
            report::say(&format!("The command {}.", describe(status)));
            Err(error)
        }
        (written, _) => written,
    }
}

/// A process that is running already cannot be the command's. As in `perf record -p PID -- sleep 10`,
/// the command then only sets the length of the recording.
fn names_running_ids(filter: &Filter) -> bool {
    let is_running = |&id: &u32| sys::ProcFs::system().process(id).is_ok();
    !filter.uses_inner_ids() && filter.pids.iter().chain(&filter.tids).any(is_running)
}

fn scratch_folder(outputs: &Outputs) -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".profiler-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    // A container may have no writable /tmp.
    builder
        .tempdir()
        .or_else(|_| builder.tempdir_in(outputs.folder()))
        .context("cannot make a temporary folder")
}

fn spawn(
    program: &OsString,
    arguments: &[OsString],
    file_limit: Rlimit,
    user: Option<&User>,
    outputs: &Outputs,
) -> Result<Child> {
    let mut command = Command::new(program);
    if outputs.uses_standard_output() {
        // What the command prints would end up in the profile.
        command.stdout(std::io::stderr());
    }
    // SAFETY: between fork and exec this makes one system call, and takes no lock.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, file_limit)?)) };
    if let Some(user) = user {
        run_as(&mut command, user);
    }
    command.args(arguments).spawn().map_err(|error| {
        let as_user = user.map(|user| format!(" as {}", user.name)).unwrap_or_default();
        let advice = match error.raw_os_error() {
            Some(libc::EPERM) if user.is_some() => "; to change users, run the profiler as root",
            _ => "",
        };
        anyhow!("cannot run {}{as_user}: {error}{advice}", program.display())
    })
}

fn run_as(command: &mut Command, user: &User) {
    command.envs([("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name)]);
    let (id, group) = (Uid::from_raw(user.id), Gid::from_raw(user.group));
    if !id.is_root() {
        // The kernel drops capabilities only on a change from root.
        // SAFETY: between fork and exec this makes one system call, and takes no lock.
        unsafe { command.pre_exec(|| Ok(rustix::thread::clear_ambient_capability_set()?)) };
    }
    // A profiler that runs with capabilities may be this user already, and unable to set groups.
    if id == geteuid() && !id.is_root() {
        return;
    }
    let all_groups = Vec::from_iter(user.all_groups.iter().copied().map(Gid::from_raw));
    let switch = move || {
        set_thread_groups(&all_groups)?;
        set_thread_res_gid(group, group, group)?;
        // This comes last, since it gives up the right to the other two.
        Ok(set_thread_res_uid(id, id, id)?)
    };
    // SAFETY: between fork and exec this only makes system calls, and neither allocates nor locks.
    // They change one thread, which is all that the child has.
    unsafe { command.pre_exec(switch) };
}

/// Refuses a filter that cannot match, so that the user need not wait for an empty recording.
fn check_filter(live: &Live) -> Result<()> {
    let filter = &live.options.filter;
    if filter.pids.is_empty() && filter.containers.is_empty() && filter.pods.is_empty() {
        return Ok(());
    }
    let running = live.inspector.running();
    if let Some(text) = filter.ambiguity(running.iter()) {
        bail!(text);
    }
    // A container may start during the recording, but a PID on the host must exist already.
    if filter.containers.is_empty()
        && filter.pods.is_empty()
        && !running.iter().any(|process| filter.pids.contains(&process.pid))
    {
        return Err(anyhow!(
            "no such process: nothing matches {filter}; for a PID seen inside a container, add --container"
        ));
    }
    Ok(())
}

async fn exit_of(child: Option<&mut Child>) -> std::io::Result<ExitStatus> {
    match child {
        Some(child) => child.wait().await,
        None => std::future::pending().await,
    }
}

async fn wait(duration: Option<Duration>, shows_progress: bool) {
    let Some(duration) = duration else { return std::future::pending().await };
    let began = Instant::now();
    let bar = report::progress("{wide_bar} {elapsed}", shows_progress);
    bar.set_length(duration.as_millis() as u64);
    while let Some(left) = duration.checked_sub(began.elapsed()) {
        tokio::time::sleep(left.min(Duration::from_millis(250))).await;
        bar.set_position(began.elapsed().as_millis() as u64);
    }
}

/// A terminal's Ctrl-C has reached the command too, so it first gets a moment to end by itself.
async fn end_command(child: &mut Child) {
    if tokio::time::timeout(GRACE_BEFORE_SIGTERM, child.wait()).await.is_err()
        && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32))
    {
        kill_process(pid, Signal::TERM).ok();
        if tokio::time::timeout(GRACE_AFTER_SIGTERM, child.wait()).await.is_err() {
            report::say(&format!(
                "warning: the command (PID {pid}) ignored SIGTERM and is still running"
            ));
        }
    }
}

fn is_empty_result(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<tonic::Status>()
        .is_some_and(|status| status.code() == tonic::Code::NotFound)
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => format!("was ended by signal {}", signal.unwrap_or(0)),
    }
}
