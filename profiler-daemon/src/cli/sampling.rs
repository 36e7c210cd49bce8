//! What `run` and `record` share: their options, their start, and the signals that end them.

use std::path::Path;

use agent::{capture, pipeline, pipeline::Pipeline, process::Inspector};
use anyhow::{Result, anyhow, ensure};
use clap::Args;
use history::store::{Limits, Recorder, Writer};
use model::{EventKinds, Filter, Labels, Process};
use runtimes::Attach;
use rustix::process::Rlimit;
use sys::settings;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    filter::FilterArguments, labels::LabelArguments, report, shipping::Shipping, usage::Usage,
    values,
};
use crate::{api::Live, doctor};

#[derive(Args)]
pub struct SamplingArguments {
    /// Samples a second on each CPU
    #[arg(long, value_name = "HZ", default_value = "97", value_parser = values::frequency)]
    frequency: u32,
    /// Also record where threads sleep, block and wait for a CPU
    #[arg(long)]
    pub thread_time: bool,
    /// The most that is copied of one stack; deeper stacks are marked as truncated
    #[arg(long, value_name = "SIZE", default_value = "128KiB", value_parser = values::stack_size)]
    stack_copy: u32,
    #[arg(long, value_name = "RUNTIMES", default_value = Attach::DEFAULT, help = Attach::HELP)]
    attach: Attach,
    /// What .NET processes are asked to report: some of the default, or none
    #[arg(long = EventKinds::OPTION, value_name = "KINDS", default_value = EventKinds::DEFAULT)]
    pub events: EventKinds,
    #[command(flatten)]
    pub labels: LabelArguments,
    #[command(flatten)]
    pub filter: FilterArguments,
}

pub struct Session {
    pub pipeline: Pipeline,
    pub live: Live,
    /// Our limit on open files before we raised it.
    pub file_limit: Rlimit,
}

impl SamplingArguments {
    pub fn start(
        &self,
        folder: &Path,
        limits: Limits,
        shipping: Shipping,
        only_commands: bool,
    ) -> Result<Session> {
        let file_limit = settings::prepare_for_sampling();
        let capture = capture::Options {
            frequency: self.frequency,
            stack_copy: self.stack_copy,
            thread_time: self.thread_time,
        };
        let mut options = pipeline::Options {
            capture,
            filter: within_host(self.filter.get(), &shipping.host)?,
            attach: self.attach.clone().with_events(self.events),
            labels: self.labels.start()?,
            only_commands,
        };
        // A lack of privileges is the first thing to report, though the data folder fails first.
        let explain = |error: anyhow::Error| {
            doctor::blockers().map_or(error, |text| anyhow!("cannot sample here\n{text}"))
        };
        let inspector = Inspector::system(options.labels.clone());
        if options.filter.uses_inner_ids() {
            options.filter.prefer_names(inspector.running().iter());
        }
        let mut writer = Writer::open(folder, limits).map_err(explain)?;
        let shippers = shipping.start(folder, &mut writer)?;
        let open_sink = |wait_period| Ok(Box::new(Recorder::start(writer, wait_period)?) as _);
        let pipeline = Pipeline::start(options.clone(), open_sink).map_err(explain)?;
        let started = model::now();
        doctor::shortcomings().into_iter().for_each(|text| report::say(&text));
        let live = Live { remote: pipeline.remote.clone(), options, started, inspector, shippers };
        Ok(Session { pipeline, live, file_limit })
    }
}

/// Processes get the host's labels only in the store, so those are settled here.
fn within_host(mut filter: Filter, host: &Labels) -> Result<Filter> {
    let labels = filter.labels.extract_if(.., |it| host.contains_key(&it.0)).collect();
    let of_host = Filter { labels, ..Filter::default() };
    ensure!(
        of_host.matches_process(&Process { labels: host.clone(), ..Process::default() }),
        Usage(format!(
            "{of_host} rules out this whole host; to name it, give --host-name or --label"
        ))
    );
    Ok(filter)
}

/// Ctrl-C, `kill` and a closed terminal.
pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        // Under nohup a hang-up must go on being ignored, so that place gets a signal twice.
        let own = procfs::process::Process::myself().and_then(|own| own.status());
        let ignores_hangup = own.is_ok_and(|own| own.sigign & 1 << (libc::SIGHUP - 1) != 0);
        let third = if ignores_hangup { SignalKind::terminate() } else { SignalKind::hangup() };
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(third)?,
        ]))
    }

    pub async fn next(&mut self) {
        let [first, second, third] = &mut self.0;
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
            _ = third.recv() => {}
        }
    }
}
