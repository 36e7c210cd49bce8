mod browser;
mod cgroup;
mod container;
mod daemon;
mod folded;

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub use browser::{HOSTILE, now};
pub use cgroup::Cgroup;
pub use container::Container;
pub use daemon::Daemon;
pub use folded::Folded;
use rustix::process::{Pid, Signal, kill_process};

pub const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");

/// A scratch folder, or an early return that says why the test cannot run.
macro_rules! lab {
    () => {
        match crate::support::Lab::new() {
            Some(lab) => lab,
            None => return,
        }
    };
}

pub struct Lab {
    folder: tempfile::TempDir,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "{:?}: {}",
            self.code,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path).canonicalize().unwrap()
}

/// Something that `cargo xtask test` installed.
pub fn tool(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("PROFILER_TEST_TOOLS").unwrap()).join(path)
}

impl Lab {
    pub fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root()
            || std::env::var_os("PROFILER_TEST_TOOLS").is_none()
        {
            let why = "needs root and the tools of `cargo xtask test`";
            assert!(std::env::var("CI").unwrap_or_default().is_empty(), "{why}");
            // Written directly, so that the test harness does not swallow it.
            let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap());
            std::io::stderr().write_all(line.as_bytes()).unwrap();
            return None;
        }
        let folder = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        let lab = Self { folder };
        fs::create_dir(lab.path("bin")).unwrap();
        fs::hard_link(PROFILER, lab.path("bin/profiler"))
            .or_else(|_| fs::copy(PROFILER, lab.path("bin/profiler")).map(drop))
            .unwrap();
        Some(lab)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// A line of shell, in the scratch folder. `profiler` is on the path, and `$SOURCE` is `tests/`.
    pub fn command(&self, line: &str) -> Command {
        let path = [self.path("bin").as_os_str(), &std::env::var_os("PATH").unwrap()]
            .join(OsStr::new(":"));
        let mut command = Command::new("sh");
        command
            .args(["-ec", line])
            .current_dir(&self.folder)
            .env("PATH", path)
            .env("SOURCE", source("tests"));
        command.env("TOOLS", tool(""));
        command
    }

    pub fn try_run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.try_run(line).ok()
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running(
            self.command(&format!("exec {line}"))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// Builds a C workload without frame pointers.
    #[track_caller]
    pub fn compile(&self, workload: &str, output: &str, flags: &str) {
        self.run(&format!("mkdir -p $(dirname {output}); cc -O2 -fomit-frame-pointer $SOURCE/workloads/{workload}.c -o {output} {flags}"));
    }

    #[track_caller]
    pub fn record(&self, command: &str) -> Folded {
        self.run(&format!("profiler record --frequency 997 -o out.folded -- {command}"));
        self.folded("out.folded")
    }

    pub fn folded(&self, name: &str) -> Folded {
        Folded::parse(&self.read(name), ' ')
    }

    /// What PerfView would show, in milliseconds.
    #[track_caller]
    pub fn trace(&self, arguments: &str) -> Folded {
        Folded::parse(
            &self.run(&format!("python3 $SOURCE/tools/read_trace_zip.py {arguments}")).stdout,
            '\t',
        )
    }
}

/// A child that is killed when the test ends.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn send_line(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn wait(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        sleep(0.05);
    }
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}
