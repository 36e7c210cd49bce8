//! Describes what happens on a made-up host. Each action gives the kernel's records for it, and
//! changes the host's `/proc` at that time.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use binaries::arch::Registers;
use profiler_common::{Ids, SampleHeader, Task};
use runtimes::Registry;
use sys::{MILLISECOND, Region};
use tempfile::TempDir;

use super::{
    libraries::{self, CODE_OFFSET},
    player::{self, Hung, START, Step, UNIX_OFFSET},
    sink::Profile,
};
use crate::{
    input::{Change, OwnedSample, Record, Sample},
    process::series_of,
};

/// Where each program's code is mapped, and that of `libbase.so`.
pub const PROGRAM: u64 = 0x5500_0000_1000;
pub const BASE: u64 = 0x7f00_0000_1000;
/// Addresses that are free for a test.
pub const PLUGIN: u64 = 0x7e00_0000_1000;
pub const JIT: u64 = 0x7d00_0000_1000;
/// The stack pointer of every sample.
pub const STACK: u64 = 0x7ffe_0000_0000;
const PAGE: u64 = 0x1000;

#[derive(Clone)]
struct Process {
    task: Task,
    /// The file at each address, or `None` for anonymous memory.
    mappings: BTreeMap<u64, Option<&'static str>>,
}

pub struct Script {
    folder: TempDir,
    steps: Vec<(u64, Step)>,
    now: u64,
    processes: HashMap<u32, Process>,
    /// Whether side-band records reach the daemon.
    is_recording: bool,
    /// Where in `steps` the current loss of records is noted.
    loss: Option<usize>,
    /// Whether the processes that start now are outside the daemon's PID namespace.
    pub is_outside: bool,
    pub registry: Registry,
    pub shards: usize,
}

impl Script {
    /// What happens until the first `at` is from before the daemon started, and gives no records.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["proc", "root/tmp"] {
            fs::create_dir_all(folder.path().join(name)).unwrap();
        }
        for (name, bytes) in libraries::all() {
            fs::write(folder.path().join("root").join(name), bytes).unwrap();
        }
        Self {
            folder,
            steps: vec![],
            now: START / 2,
            processes: HashMap::new(),
            is_recording: false,
            loss: None,
            is_outside: false,
            registry: Registry::BUILT_IN,
            shards: 1,
        }
    }

    /// Moves on to this many milliseconds after the daemon's start.
    pub fn at(&mut self, millis: u64) -> &mut Self {
        assert!(START + millis * MILLISECOND > self.now, "time must go forward");
        self.now = START + millis * MILLISECOND;
        self.is_recording = self.loss.is_none();
        self
    }

    pub fn play(&mut self) -> Profile {
        player::play(
            std::mem::take(&mut self.steps),
            &self.folder.path().join("proc"),
            self.registry,
            self.shards,
        )
    }

    /// A new process, whose parent is of no interest, runs `program`.
    pub fn spawn(&mut self, pid: u32, program: &'static str) -> &mut Self {
        // Any number will do that `stat` can give for `/proc/PID/ns/mnt`.
        let mount_namespace = self.inode("tmp") as u32;
        let task = Task { mount_namespace, ..Task::default() };
        self.processes.insert(1, Process { task, mappings: BTreeMap::new() });
        self.fork(1, pid).exec(pid, program)
    }

    pub fn fork(&mut self, parent: u32, pid: u32) -> &mut Self {
        let mut child = self.processes[&parent].clone();
        let local_pid = if self.is_outside { 0 } else { pid };
        child.task.ids = Ids { pid, tid: pid, ns_pid: pid, ns_tid: pid, local_pid };
        child.task.start_time = self.now;
        child.task.slot.samples = 0;
        self.processes.insert(pid, child);
        self.record(pid, Change::Fork { pid, parent, by_main_thread: true }).update_proc(pid)
    }

    pub fn exec(&mut self, pid: u32, program: &'static str) -> &mut Self {
        let Process { task, mappings } = self.processes.get_mut(&pid).unwrap();
        task.exec_id += 1;
        task.slot.samples = 0;
        task.start_stack = STACK + PAGE + 16 * self.steps.len() as u64;
        task.process_name = [0; 16];
        task.process_name[..program.len()].copy_from_slice(program.as_bytes());
        mappings.clear();
        self.record(pid, Change::Exec { pid }).map(pid, PROGRAM, program).map(
            pid,
            BASE,
            "libbase.so",
        )
    }

    /// As the daemon would set it, from a value of `profiler_common::policy`.
    pub fn set_policy(&mut self, pid: u32, policy: u8) -> &mut Self {
        self.processes.get_mut(&pid).unwrap().task.slot.policy = policy;
        self
    }

    pub fn exit(&mut self, pid: u32) -> &mut Self {
        let folder = self.proc_folder(pid);
        self.record(pid, Change::Exit { pid }).edit(move || fs::remove_dir_all(folder).unwrap())
    }

    /// Maps the code of `file` at `start`, in place of what was there.
    pub fn map(&mut self, pid: u32, start: u64, file: &'static str) -> &mut Self {
        self.add_mapping(pid, start, Some(file))
    }

    pub fn map_memory(&mut self, pid: u32, start: u64) -> &mut Self {
        self.add_mapping(pid, start, None)
    }

    /// The kernel makes no record of this.
    pub fn unmap(&mut self, pid: u32, start: u64) -> &mut Self {
        self.processes.get_mut(&pid).unwrap().mappings.remove(&start);
        self.update_proc(pid)
    }

    /// A sample in the functions at these addresses, leaf first, below the program's own.
    pub fn sample(&mut self, pid: u32, functions: &[u64]) -> &mut Self {
        let addresses = Vec::from_iter(functions.iter().chain([&PROGRAM]).map(|start| start + 8));
        self.sample_raw(pid, addresses[0], &addresses[1..], &[])
    }

    /// The stack holds `words`, and the frame pointer points at the first.
    pub fn sample_raw(&mut self, pid: u32, ip: u64, words: &[u64], notes: &[u8]) -> &mut Self {
        self.push_sample(pid, ip, words, notes, &[])
    }

    /// A sample in the kernel, below the program's own function. `chain` starts at the leaf.
    pub fn sample_kernel(&mut self, pid: u32, chain: &[u64]) -> &mut Self {
        self.push_sample(pid, PROGRAM + 8, &[], &[], chain)
    }

    fn push_sample(
        &mut self,
        pid: u32,
        ip: u64,
        words: &[u64],
        notes: &[u8],
        kernel_chain: &[u64],
    ) -> &mut Self {
        self.processes.get_mut(&pid).unwrap().task.slot.samples += 1;
        let kernel_chain = &Vec::from_iter(kernel_chain.iter().map(|it| it.to_ne_bytes()));
        let stack = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        let header = &SampleHeader {
            time: self.now,
            task: self.processes[&pid].task,
            stack_start: STACK,
            stack_len: stack.len() as u32,
            registers: Registers { ip, sp: STACK, fp: STACK, ..Registers::default() },
            ..SampleHeader::default()
        };
        let sample = Sample {
            header,
            kernel_chain,
            user_chain: &[],
            other_stack: &[],
            notes,
            stack: &stack,
        };
        self.push(Step::Sample(OwnedSample::new(sample).into()))
    }

    /// The daemon is stopped and its side-band buffers are full, until `resume`.
    pub fn lose_records(&mut self) -> &mut Self {
        self.loss = Some(self.steps.len());
        self.is_recording = false;
        self
    }

    pub fn resume(&mut self) -> &mut Self {
        let place = self.loss.take().unwrap();
        let time = self.steps[place - 1].0;
        let lost = Step::Record(Record { time, change: Change::Lost { until: self.now } });
        self.steps.splice(place..place, [(time, Step::Stall(self.now)), (time, lost)]);
        self.is_recording = true;
        self
    }

    /// From now on, loading `file` does not end.
    pub fn hang_file(&mut self, file: &str) -> &mut Self {
        let series = series_of(&Path::new("/").join(file), self.inode(file));
        self.push(Step::Hang(Hung::Series(series)))
    }

    pub fn hang_workers(&mut self) -> &mut Self {
        self.push(Step::Hang(Hung::Everything))
    }

    pub fn release_workers(&mut self) -> &mut Self {
        self.push(Step::Hang(Hung::Nothing))
    }

    /// Adds to a file of the host.
    pub fn append(&mut self, path: &str, text: &str) -> &mut Self {
        let path = self.path(path);
        let text = text.to_owned();
        let modified = UNIX_EPOCH + Duration::from_nanos(self.now + UNIX_OFFSET as u64);
        self.edit(move || {
            let mut file = File::options().create(true).append(true).open(path).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file.set_modified(modified).unwrap();
        })
    }

    pub fn edit(&mut self, edit: impl FnOnce() + 'static) -> &mut Self {
        self.push(Step::Edit(Box::new(edit)))
    }

    /// Where a file of the host really is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("root").join(name)
    }

    fn inode(&self, name: &str) -> u64 {
        fs::metadata(self.path(name)).unwrap().ino()
    }

    fn proc_folder(&self, pid: u32) -> PathBuf {
        self.folder.path().join(format!("proc/{pid}"))
    }

    /// No two steps have the same time.
    fn push(&mut self, step: Step) -> &mut Self {
        self.steps.push((self.now, step));
        self.now += 1;
        self
    }

    /// From outside the daemon's namespace, only records of mappings come, and without a PID.
    fn record(&mut self, pid: u32, mut change: Change) -> &mut Self {
        match &mut change {
            _ if !self.is_recording => return self,
            _ if self.processes[&pid].task.ids.local_pid != 0 => {}
            Change::Map { pid, .. } => *pid = 0,
            _ => return self,
        }
        self.push(Step::Record(Record { time: self.now, change }))
    }

    fn region(&self, start: u64, file: Option<&str>) -> Region {
        let path = file.map(|name| format!("/{name}")).unwrap_or_default();
        let inode = file.map_or(0, |name| self.inode(name));
        Region {
            start,
            end: start + PAGE,
            offset: CODE_OFFSET,
            device: (0, 1),
            inode,
            path: path.as_bytes().into(),
            file_after: None,
        }
    }

    fn add_mapping(&mut self, pid: u32, start: u64, file: Option<&'static str>) -> &mut Self {
        self.processes.get_mut(&pid).unwrap().mappings.insert(start, file);
        self.record(pid, Change::Map { pid, region: self.region(start, file) }).update_proc(pid)
    }

    fn update_proc(&mut self, pid: u32) -> &mut Self {
        let Process { task, mappings } = &self.processes[&pid];
        let line = |(&start, &file)| {
            let Region { end, offset, inode, path, .. } = self.region(start, file);
            format!("{start:x}-{end:x} r-xp {offset:x} 00:01 {inode} {}\n", path.escape_ascii())
        };
        // The fields from the fourth on. The 22nd is the start time, and the 28th that of the stack.
        let mut numbers = [0; 49];
        numbers[22 - 4] = task.start_time * procfs::ticks_per_second() / sys::SECOND;
        numbers[28 - 4] = task.start_stack;
        let numbers = numbers.map(|number| number.to_string()).join(" ");
        let user = rustix::process::geteuid().as_raw();
        let files = [
            ("maps", mappings.iter().map(line).collect()),
            ("stat", format!("{pid} ({}) R {numbers}\n", model::name_of(&task.process_name))),
            ("status", format!("State:\tR\nUid:\t{user}\n")),
            ("cgroup", "0::/\n".into()),
        ];
        let folder = self.proc_folder(pid);
        let root = self.path("");
        self.edit(move || {
            if !folder.exists() {
                fs::create_dir_all(folder.join("ns")).unwrap();
                symlink(root.join("tmp"), folder.join("ns/mnt")).unwrap();
                symlink(root, folder.join("root")).unwrap();
            }
            for (name, text) in files {
                fs::write(folder.join(name), text).unwrap();
            }
        })
    }
}
