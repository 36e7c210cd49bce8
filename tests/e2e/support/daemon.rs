use rustix::process::Signal;
use serde_json::Value;

use super::{
    checks::eventually,
    folded::Folded,
    lab::Lab,
    process::{Outcome, Running},
};

/// `profiler run`, with its data in `data` and its socket at `socket`.
pub struct Daemon<'a> {
    lab: &'a Lab,
    pub process: Running,
}

impl Lab {
    pub fn daemon(&self, options: &str) -> Daemon<'_> {
        self.daemon_under("", options)
    }

    /// `wrapper` is a command that ends by calling exec.
    pub fn daemon_under(&self, wrapper: &str, options: &str) -> Daemon<'_> {
        // With no filter it could reach runtimes that the test did not start.
        let attach = if options.contains("--pid") { "" } else { "--attach none" };
        let mut process = self.spawn(&format!(
            "{wrapper} profiler run --data-dir data --socket socket {attach} {options} 2>log"
        ));
        eventually("the daemon answers", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", self.read("log"));
            std::os::unix::net::UnixStream::connect(self.path("socket")).is_ok()
        });
        Daemon { lab: self, process }
    }
}

impl Daemon<'_> {
    pub fn ask(&self, command: &str) -> Outcome {
        self.lab.try_run(&format!("profiler {command} --socket socket"))
    }

    /// It is empty if nothing has been sampled yet, which fails every check of a share.
    #[track_caller]
    pub fn export(&self, options: &str) -> Folded {
        let outcome = self.ask(&format!("export {options} -o out.folded"));
        if outcome.code == Some(1) && outcome.stderr.starts_with("error: no samples from") {
            println!("{}", outcome.stderr);
            return Folded(vec![]);
        }
        outcome.ok();
        self.lab.folded("out.folded")
    }

    #[track_caller]
    pub fn ps(&self, options: &str) -> Vec<Value> {
        self.ask(&format!("ps --json {options}")).json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        self.ask("status --json").json()["counters"][name].as_u64().unwrap()
    }

    pub fn proc(&self) -> procfs::process::Process {
        procfs::process::Process::new(self.process.pid() as i32).unwrap()
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait(), Some(0), "{}", self.lab.read("log"));
    }
}
