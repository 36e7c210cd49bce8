//! A test's scratch folder, and the commands that run in it.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use super::{
    folded::Folded,
    paths::{PROFILER, source, tool},
    process::{Outcome, Running},
    turn::{Sharing, Turn},
};

pub struct Lab {
    folder: tempfile::TempDir,
    number: u32,
    /// Last, so that the folder is gone before the next test starts.
    _turn: Option<Turn>,
}

impl Lab {
    /// Waits for the test's turn. Use `lab!`, which calls this.
    pub fn new(sharing: Sharing) -> Option<Self> {
        let test = std::thread::current().name().unwrap().to_owned();
        // `cargo xtask test` first asks which tests may run in parallel, and then runs them together.
        if std::env::var_os("PROFILER_TEST_LIST_PARALLEL").is_some() {
            if sharing == Sharing::Parallel {
                announce(&format!("PARALLEL {test}"));
            }
            return None;
        }
        if !rustix::process::geteuid().is_root()
            || std::env::var_os("PROFILER_TEST_TOOLS").is_none()
        {
            let why = "needs root and the tools of `cargo xtask test`";
            assert!(std::env::var("CI").unwrap_or_default().is_empty(), "{why}");
            announce(&format!("SKIPPED {test}: {why}"));
            return None;
        }
        Some(Self::create(Turn::take(sharing)))
    }

    /// One more scratch folder for the same test. Any thread may ask for it.
    pub fn another(&self) -> Self {
        Self::create(None)
    }

    fn create(turn: Option<Turn>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let folder = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        let lab = Self { folder, number: COUNT.fetch_add(1, Ordering::Relaxed), _turn: turn };
        // A file that this process wrote could not be run while a child of another test holds it open.
        lab.run(&format!(
            "mkdir bin; ln '{PROFILER}' bin/profiler || cp '{PROFILER}' bin/profiler"
        ));
        lab
    }

    /// `prefix` and four digits that no other lab of this run has: a process's name or a
    /// container's id for a parallel test to filter by.
    pub fn unique(&self, prefix: &str) -> String {
        format!("{prefix}{:04}", self.number)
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

    /// Replaces `file` with a copy in which `text` reads `other`, which has the same length.
    #[track_caller]
    pub fn patch(&self, file: &str, text: &str, other: &str) {
        self.run(&format!(
            "file=$(echo {file}); perl -0777 -pe 's/\\Q{text}\\E/{other}/g or die' $file > patched
             chmod +x patched; mv patched $file"
        ));
    }

    /// Runs a slow build only in the first lab that asks for `name`. Later labs get a copy of the
    /// files and folders that `outputs` lists.
    pub fn build_once(&self, name: &str, outputs: &str, build: impl FnOnce()) {
        type Archive = Arc<OnceLock<Vec<u8>>>;
        static ARCHIVES: Mutex<BTreeMap<String, Archive>> = Mutex::new(BTreeMap::new());
        let entry = ARCHIVES.lock().unwrap().entry(name.into()).or_default().clone();
        let archive = entry.get_or_init(|| {
            build();
            self.run(&format!("tar -cf built.tar {outputs}"));
            fs::read(self.path("built.tar")).unwrap()
        });
        self.write("built.tar", archive);
        self.run("tar -xf built.tar; rm built.tar");
    }

    #[track_caller]
    pub fn record(&self, command: &str) -> Folded {
        self.record_at(997, command)
    }

    #[track_caller]
    pub fn record_at(&self, frequency: u32, command: &str) -> Folded {
        self.run(&format!("profiler record --frequency {frequency} -o out.folded -- {command}"));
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

/// Writes past the test harness, which hides the output of tests that pass.
fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}
