//! The runtime interface, through a made-up runtime, and names that come late.

use binaries::unwind::Next;
use model::{Frame, FrameKind};
use runtimes::{
    CodeKind, Frames, Interest, Module, PerfMapState, Registry, Resolved, Runtime, RuntimeKind,
    Site, Target,
};
use sys::{Pending, TargetMemory};

use super::script::{BASE, JIT, PLUGIN, PROGRAM, Script};

/// A runtime whose native function `toy` has the numbers of two functions on the stack, of which its
/// unwind table does not know. Zero stands for none.
struct Toy;

impl RuntimeKind for Toy {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.contents.is_some_and(|contents| &*contents.module == "libtoy.so")
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Self))
    }

    fn claims_native_code(&self) -> bool {
        true
    }
}

impl Runtime for Toy {
    fn interest(&self, site: &Site<'_>) -> Interest {
        match site.code {
            CodeKind::Native(step) if &*step.frame.name == "toy" => Interest::Certain,
            _ => Interest::None,
        }
    }

    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let sp = site.position.sp.unwrap();
        let [inner, outer, return_address] = [0, 8, 16].map(|it| site.stack.word(sp + it).unwrap());
        for function in [inner, outer].into_iter().filter(|&it| it != 0) {
            frames
                .push(Frame::new(FrameKind::Managed, &format!("f{function}"), "toy", None).into());
        }
        let next = Next::Caller { return_address, sp: sp + 24, fp: site.position.fp };
        Ok(Resolved { is_named: inner != 9, next })
    }

    fn advice(&self, _: PerfMapState) -> Option<String> {
        None
    }
}

#[test]
fn a_runtime_claims_a_native_frame_and_gives_any_number_for_it() {
    let mut script = Script::new();
    script.registry = Registry(&[&Toy]);
    script.at(100).spawn(10, "first").map(10, PLUGIN, "libtoy.so");
    for (millis, [inner, outer]) in (200..).zip([[2, 1], [0, 0], [9, 1]]) {
        script.at(millis).sample_raw(10, BASE + 8, &[PLUGIN + 8, inner, outer, PROGRAM + 8], &[]);
    }
    assert_eq!(
        script.play().stacks(),
        ["first;first_main;f1;f2;base", "first;first_main;base", "first;first_main;toy;base"]
    );
}

/// A process with generated code whose functions keep a frame pointer.
fn with_generated_code() -> Script {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").map_memory(10, JIT);
    script
}

fn sample_generated(script: &mut Script, address: u64) {
    script.sample_raw(10, address + 8, &[0, BASE + 8, PROGRAM + 8], &[]);
}

#[test]
fn generated_code_that_was_sampled_without_its_instructions_gains_no_caller() {
    let mut script = with_generated_code();
    script.append("tmp/perf-10.map", &format!("{JIT:x} 40 leaf\n"));
    sample_generated(script.at(200), JIT);
    sample_generated(script.at(3000).set_policy(10, profiler_common::policy::NO_CODE), JIT);
    assert_eq!(script.play().stacks(), ["first;first_main;base;leaf", "first;[truncated];leaf"]);
}

#[test]
fn two_runtimes_in_one_process_each_spell_their_own_names() {
    let mut script = with_generated_code();
    for library in ["libpython3.so", "libnode.so"] {
        std::fs::copy(script.path("libalpha.so"), script.path(library)).unwrap();
    }
    script.map(10, PLUGIN, "libpython3.so").map(10, PLUGIN + 0x1000, "libnode.so");
    let lines = format!("{JIT:x} 40 JS:*leaf /a.js:1:1\n{:x} 40 py::add:/b.py\n", JIT + 0x40);
    script.append("tmp/perf-10.map", &lines);
    sample_generated(script.at(200), JIT);
    sample_generated(script.at(300), JIT + 0x40);
    assert_eq!(
        script.play().stacks(),
        ["first;first_main;base;leaf", "first;first_main;base;py::add"]
    );
}

#[test]
fn a_name_that_is_written_late_reaches_its_sample() {
    let mut script = with_generated_code();
    script.append("tmp/perf-10.map", "");
    sample_generated(script.at(1500), JIT);
    script.at(3500).append("tmp/perf-10.map", &format!("{JIT:x} 40 late\n"));
    let profile = script.play();
    assert_eq!(profile.provisional[0].stack, "first;first_main;base;[unknown](no_jit_name)");
    assert_eq!(profile.stacks(), ["first;first_main;base;late"]);
}

#[test]
fn a_name_that_never_comes_is_given_up_on_with_advice() {
    let mut script = with_generated_code();
    sample_generated(script.at(200), JIT);
    script.at(30_000).append("tmp/perf-10.map", &format!("{JIT:x} 40 much_later\n"));
    let profile = script.play();
    assert_eq!(profile.stacks(), ["first;first_main;base;[unknown](no_jit_name)"]);
    assert!(profile.samples[0].process.advice.contains("it has no perf map"));
}

#[test]
fn a_line_that_reuses_an_address_names_no_sample_that_may_be_older() {
    let mut script = with_generated_code();
    script.append("tmp/perf-10.map", &format!("{JIT:x} 80 old\n"));
    sample_generated(script.at(200), JIT);
    sample_generated(script.at(1200), JIT);
    sample_generated(script.at(1300), JIT + 0x40);
    let lines = format!("{JIT:x} 40 new\n{:x} 40 neighbour\n", JIT + 0x40);
    script.at(1500).append("tmp/perf-10.map", &lines);
    sample_generated(script.at(1600), JIT);
    let unknown = "[unknown](no_jit_name)";
    let expected = ["old", unknown, unknown, "new"].map(|it| format!("first;first_main;base;{it}"));
    assert_eq!(script.play().stacks(), expected);
}
