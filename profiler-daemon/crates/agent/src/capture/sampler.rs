//! Loads the BPF program, attaches it to CPUs, and owns its maps.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf},
    programs::PerfEvent,
};
use aya_log::EbpfLogger;
use model::{Counts, Reason};
use profiler_common::{
    Settings, Slot, Task, arch::ByProcessor, counter, frequent_index, wait, walk::Program,
};
use runtimes::Walk;
use rustix::event::{PollFd, PollFlags, Timespec};
use sys::PidView;

use super::{
    btf,
    options::Options,
    perf_events,
    plain::Plain,
    sizes::Sizes,
    switches::{self, Sweep, Switches},
};
use crate::input::SamplerControl;

const OBJECTS: ByProcessor<&[u8]> = ByProcessor {
    x86_64: aya::include_bytes_aligned!("../../../../../profiler-ebpf/sampler.x86_64.bpf.o"),
    aarch64: aya::include_bytes_aligned!("../../../../../profiler-ebpf/sampler.aarch64.bpf.o"),
};
static OBJECT: &[u8] = OBJECTS.get();

/// Samples go unanswered while the CPUs are attached, so a long period is not waited out.
const LONGEST_STAGGER: Duration = Duration::from_millis(10);

pub struct Sampler {
    pub ring: RingBuf<MapData>,
    wake_bytes: Array<MapData, u64>,
    period: u64,
    /// By CPU.
    ticks: BTreeMap<u32, OwnedFd>,
    counters: PerCpuArray<MapData, u64>,
    reported: [u64; counter::COUNT as usize],
    log: EbpfLogger<&'static dyn log::Log>,
    switches: Option<Switches>,
    bpf: Ebpf,
}

impl Sampler {
    pub fn load(options: Options, pids: &PidView, sizes: Sizes) -> Result<(Self, Control)> {
        refuse_throttled_rate(options.frequency)?;
        let settings = Plain(Settings {
            offsets: btf::kernel_offsets()?,
            proc_namespace: pids.proc_namespace,
            local_namespace: pids.local_namespace,
            stack_copy: options.stack_copy,
            period_ns: options.period_ns() as u32,
            wait_period_ns: if options.thread_time { options.wait_period_ns() as u32 } else { 0 },
            wait_bytes: sizes.ring_bytes / 4 * 3,
        });
        let possible_cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let mut bpf = EbpfLoader::new()
            .btf(None)
            // A full log of a refusal takes minutes to write, and its last lines say as much.
            .verifier_log_level(aya::VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("SAMPLES", sizes.ring_bytes)
            .map_max_entries(
                "THREADS",
                if options.thread_time { switches::table_size() } else { 1 },
            )
            .map_max_entries("MACHINES", possible_cpus as u32)
            .map_max_entries("AYA_LOGS", 16 << 10)
            .load(OBJECT)
            .context("cannot create the BPF maps")?;
        let log = EbpfLogger::init(&mut bpf)?;
        program(&mut bpf)?.load().context("the kernel refused the BPF program")?;

        let mut map = |name| -> Result<Map> { bpf.take_map(name).context(name) };
        let control = Control {
            slots: map("SLOTS")?.try_into()?,
            hints: map("HINTS")?.try_into()?,
            programs: map("PROGRAMS")?.try_into()?,
            known: vec![],
            frequent: map("FREQUENT")?.try_into()?,
        };
        let mut sampler = Self {
            ring: map("SAMPLES")?.try_into()?,
            counters: map("COUNTERS")?.try_into()?,
            wake_bytes: map("WAKE_BYTES")?.try_into()?,
            period: options.period_ns(),
            ticks: BTreeMap::new(),
            reported: [0; _],
            log,
            switches: None,
            bpf,
        };
        sampler.set_wake_bytes(sizes.wake_bytes())?;
        Ok((sampler, control))
    }

    /// A sample wakes the daemon if the ring holds more than this.
    pub fn set_wake_bytes(&mut self, bytes: u32) -> Result<()> {
        Ok(self.wake_bytes.set(0, u64::from(bytes), 0)?)
    }

    /// Unlike `ring.next`, this also sees one that is still being written.
    pub fn has_unread_entry(&self) -> bool {
        let ring = &mut [PollFd::new(&self.ring, PollFlags::IN)];
        rustix::event::poll(ring, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    pub fn attach(&mut self, cpu: u32) -> Result<()> {
        let ticks =
            perf_events::start_ticks(cpu, self.period, program(&mut self.bpf)?.fd()?.as_fd());
        self.ticks.insert(cpu, ticks.with_context(|| format!("cannot sample CPU {cpu}"))?);
        Ok(())
    }

    /// Spreads the CPUs' ticks over the period. A tick holds up its thread, and so any thread that
    /// waits for it. Another CPU's tick just after it would always find that other thread in one state.
    pub fn attach_in_turn(&mut self, cpus: &[u32]) -> Result<()> {
        let span = Duration::from_nanos(self.period).min(LONGEST_STAGGER);
        let mut first: Option<Instant> = None;
        for (index, &cpu) in (0..).zip(cpus) {
            if let Some(first) = first {
                let offset = span * index / cpus.len() as u32;
                std::thread::sleep(offset.saturating_sub(first.elapsed()));
            }
            self.attach(cpu)?;
            first.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub fn attach_switches(&mut self) -> Result<()> {
        let switches = Switches::attach(&mut self.bpf);
        self.switches =
            Some(switches.context("the kernel refused the programs for --thread-time")?);
        Ok(())
    }

    pub fn is_attached(&self, cpu: u32) -> bool {
        self.ticks.contains_key(&cpu)
    }

    pub fn detach(&mut self, cpu: u32) {
        self.ticks.remove(&cpu);
    }

    pub fn flush_log(&mut self) {
        self.log.flush();
    }

    pub fn detach_all(&mut self) {
        self.ticks.clear();
        self.switches = None;
    }

    pub fn sweep(&mut self, options: wait::SweepOptions) -> Result<Sweep> {
        self.switches.as_mut().map_or(Ok(Sweep::default()), |it| it.sweep(&mut self.bpf, options))
    }

    /// How much one of the sampler's counters has grown since the last call.
    pub fn take_count(&mut self, index: u32) -> u64 {
        let Ok(per_cpu) = self.counters.get(&index, 0) else { return 0 };
        let total: u64 = per_cpu.iter().sum();
        total.saturating_sub(std::mem::replace(&mut self.reported[index as usize], total))
    }

    pub fn take_losses(&mut self) -> Counts {
        let mut losses = Counts::default();
        for (index, reason) in [
            (counter::RING_FULL, Reason::RingFull),
            (counter::OUTSIDE_NAMESPACE, Reason::OutsideNamespace),
            (counter::UNREADABLE_TASK, Reason::UnreadableTask),
            (counter::TOO_MANY_THREADS, Reason::TooManyThreads),
        ] {
            losses.add(reason, self.take_count(index));
        }
        losses
    }
}

fn program(bpf: &mut Ebpf) -> Result<&mut PerfEvent> {
    Ok(bpf.program_mut("sample").context("no sampler")?.try_into()?)
}

/// Above this rate the kernel skips ticks, and every CPU time would come out too low.
pub fn highest_frequency() -> u32 {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u32::MAX)
}

fn refuse_throttled_rate(frequency: u32) -> Result<()> {
    let limit = highest_frequency();
    ensure!(
        frequency <= limit,
        "the kernel allows {limit} samples a second: \
         lower --frequency, or raise the sysctl kernel.perf_event_max_sample_rate"
    );
    Ok(())
}

/// The maps through which the pipeline steers the sampler.
pub struct Control {
    slots: Array<MapData, Plain<Slot>>,
    hints: HashMap<MapData, u64, u64>,
    programs: Array<MapData, Plain<Program>>,
    /// Those in `programs`, from its second place on. There is one for each release that we know.
    known: Vec<Arc<Program>>,
    frequent: Array<MapData, u64>,
}

impl SamplerControl for Control {
    fn set_policy(&mut self, task: &Task, policy: u8) {
        let slot = Plain(Slot { policy, ..task.slot });
        self.slots.set(Slot::index(task.slot.token), slot, 0).ok();
    }

    fn set_walk(&mut self, task: &Task, walk: &Walk) {
        let known = self.known.iter().position(|it| *it == walk.program);
        let place = 1 + known.unwrap_or(self.known.len()) as u32;
        if known.is_none() {
            if self.programs.set(place, Plain(*walk.program), 0).is_err() {
                return;
            }
            self.known.push(walk.program.clone());
        }
        let slot = Plain(Slot { walk: walk.start(place), ..task.slot });
        self.slots.set(Slot::index(task.slot.token), slot, 0).ok();
    }

    fn set_stack_end(&mut self, task: &Task, end: Option<u64>) {
        match end {
            Some(end) => self.hints.insert(task.hint_key(), end, 0).ok(),
            None => self.hints.remove(&task.hint_key()).ok(),
        };
    }

    fn set_signal_frame(&mut self, task: &Task, saved_at: u64) {
        self.hints.insert(task.signal_hint_key(), saved_at, 0).ok();
    }

    fn set_frequent(&mut self, program_key: u64, is_frequent: bool) {
        let entry = if is_frequent { program_key } else { 0 };
        self.frequent.set(frequent_index(program_key), entry, 0).ok();
    }
}

#[cfg(test)]
mod tests {
    use aya_obj::generated::{bpf_map_type::BPF_MAP_TYPE_RINGBUF, *};

    /// `bpf_task_pt_regs` is the last helper, and the ring buffer the last map type but for two
    /// kinds of local storage, that Linux 5.15 has. Both lists only ever grow at their ends.
    fn objects() -> [aya_obj::Object; 2] {
        [super::OBJECTS.x86_64, super::OBJECTS.aarch64]
            .map(|it| aya_obj::Object::parse(it).unwrap())
    }

    #[test]
    fn the_objects_need_nothing_newer_than_linux_5_15() {
        const LAST_HELPER: i32 = 175;
        for object in objects() {
            for (name, map) in &object.maps {
                assert!(map.map_type() <= BPF_MAP_TYPE_RINGBUF as u32, "{name}");
            }
            let mut helpers = vec![];
            let is_called =
                |name: &str| !["memcpy", "memmove", "memset", "memcmp", "bcmp"].contains(&name);
            let functions = object.functions.values().filter(|function| is_called(&function.name));
            for instruction in functions.flat_map(|function| &function.instructions) {
                let code = u32::from(instruction.code);
                let (class, operation) = (code & 0x07, code & 0xf0);
                if code == BPF_JMP | BPF_CALL && instruction.src_reg() == 0 {
                    helpers.push(instruction.imm);
                }
                // Version 4 of the instruction set came with Linux 6.6.
                let signed_arithmetic = matches!(class, 0x04 | 0x07) && instruction.off != 0;
                let signed_load = class == 0x01 && code & 0xe0 == 0x80;
                let long_jump = class == 0x06 && operation == 0;
                assert!(
                    !(signed_arithmetic || signed_load || long_jump || code == 0xd7),
                    "{code:#x}"
                );
            }
            assert_eq!(helpers.iter().max(), Some(&LAST_HELPER));
        }
    }

    #[test]
    fn no_program_calls_the_compiler_s_slow_copies() {
        for mut object in objects() {
            let sections = object.functions.keys().map(|(section, _)| *section).collect();
            object.relocate_calls(&sections).unwrap();
            for (name, program) in &object.programs {
                let linked = &object.functions[&program.function_key()].func_info.func_info;
                // The walk over an interpreter's frames has two functions.
                let expected = if ["sample", "switch"].contains(&name.as_str()) { 3 } else { 1 };
                assert_eq!(linked.len(), expected, "{name}");
            }
        }
    }
}
