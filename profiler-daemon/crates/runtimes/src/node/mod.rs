//! Node.js, from V8's memory or else through the perf map that `--perf-basic-prof` makes it write.
//! All of V8's code keeps a frame pointer.

mod frame;
mod names;
mod v8;

#[cfg(fuzzing)]
pub use v8::fuzz;

use std::sync::Arc;

use binaries::unwind::{Next, Rule};
use model::Frame;
use sys::Pending;

use self::{frame::Slots, v8::V8};
use crate::{
    app::Launcher,
    frames::Frames,
    interface::{CodeKind, Interest, Resolved, Runtime, Site, by_frame_pointer},
    kind::{Module, RuntimeKind},
    memory::{Step, Walker, unknown_frame},
    perf_map::PerfMapState,
    target::Target,
};

const BINARIES: [&str; 2] = ["node", "libnode.so"];

pub struct NodeKind;

impl RuntimeKind for NodeKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.name_starts_with(&BINARIES)
    }

    fn start(&self, target: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Node { walker: Walker::new(target) }))
    }

    /// The interpreter is among V8's builtins.
    fn claims_native_code(&self) -> bool {
        true
    }

    /// V8's builtins.
    fn embeds_generated_code(&self) -> bool {
        true
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        matches!(program, "node" | "nodejs").then_some(Launcher {
            options_with_value: &["-r", "--require", "--import", "--loader"],
            introduces_code: |option| matches!(option, "-e" | "-p" | "-pe" | "--eval" | "--print"),
        })
    }
}

/// Where a call into the interpreter returns to.
const INTERPRETER_ENTRY: &str = "Builtins_InterpreterEntryTrampoline";
const BUILTIN_ALIGNMENT: u64 = 32;

struct Node {
    walker: Walker<V8>,
}

impl Node {
    /// Builtins are in Node's own binary, and have their names from its symbols.
    fn resolve_builtin(
        &mut self,
        site: &Site<'_>,
        builtin: &Arc<Frame>,
        frames: &mut Frames<'_>,
    ) -> Result<Resolved, Pending> {
        let is_in_function =
            Slots::new(site.stack, site.position).and_then(Slots::closure).is_some();
        let step = match is_in_function {
            true => self.walker.step(site)?,
            false => self.walker.refusal().is_none().then(|| Step::hidden(Rule::FramePointer)),
        };
        let Some(step) = step else {
            return Ok(Resolved { is_named: false, next: Next::Rule(Rule::FramePointer) });
        };
        // A deoptimised frame returns to the very start of a builtin, and its address is just before that.
        let is_resuming = site.position.is_caller
            && (site.position.address + 1).is_multiple_of(BUILTIN_ALIGNMENT)
            && builtin.is_unnamed();
        if !is_resuming && !names::is_dispatch(&builtin.name) {
            frames.push(builtin.clone());
        }
        let is_interpreting = site.position.is_caller && &*builtin.name == INTERPRETER_ENTRY;
        match step.frames.filter(|list| !(list.is_empty() && is_interpreting)) {
            Some(list) => frames.push_shared(&list),
            None => frames.push_shared(&[unknown_frame()]),
        }
        Ok(Resolved { is_named: true, next: step.next })
    }
}

impl Runtime for Node {
    fn interest(&self, site: &Site<'_>) -> Interest {
        if let CodeKind::Native(info) = site.code {
            let is_builtin =
                info.rule.is_none() && BINARIES.iter().any(|it| info.frame.module.starts_with(it));
            return if is_builtin { Interest::Certain } else { Interest::None };
        }
        let is_script = site.listed.is_some_and(|code| names::function_of(&code.name).is_some());
        Interest::in_generated_code(site, is_script)
    }

    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        if let CodeKind::Native(info) = site.code {
            return self.resolve_builtin(site, &info.frame, frames);
        }
        let step = if site.position.sp.is_some() { self.walker.step(site)? } else { None };
        let Some(Step { frames: list, next, .. }) = step else {
            return Ok(Resolved {
                is_named: frames.push_code(site.listed, names::from_perf_map),
                next: by_frame_pointer(site.listed, site.position.address),
            });
        };
        let is_in_function =
            Slots::new(site.stack, site.position).and_then(Slots::closure).is_some();
        match list {
            Some(list) => frames.push_shared(&list),
            None if frames.push_code(site.listed, names::from_perf_map) => {}
            None if is_in_function => frames.push_shared(&[unknown_frame()]),
            // This is WebAssembly, which only a perf map names.
            None => return Ok(Resolved { is_named: false, next }),
        }
        Ok(Resolved { is_named: true, next })
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        Some(format!(
            "JavaScript functions have no names, because {} and {}: start node with \
             --perf-basic-prof --interpreted-frames-native-stack, which NODE_OPTIONS takes too",
            self.walker.refusal()?,
            perf_map.problem()?
        ))
    }

    fn diagnose(&mut self, _: &Target) -> Option<String> {
        self.walker.diagnose()
    }
}
