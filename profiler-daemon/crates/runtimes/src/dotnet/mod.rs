//! .NET, from its memory. The process is asked for names only where that has none: for methods that
//! are soon freed, assemblies that were built at run time, and releases whose layout is not known.
//! Its collections, allocations, throws and locks come from `listener`.

mod bytes;
mod clr;
mod events;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ipc;
mod listener;
mod methods;
mod names;
mod nettrace;
mod readable;
mod rundown;
mod session;
#[cfg(test)]
mod session_tests;
mod stack_blocks;
mod state;
#[cfg(test)]
mod tests;
mod trace_reader;

use binaries::unwind::{Next, Rule};
use model::{Counts, EventKinds, Frame};
use sys::{Pending, SECOND};

use self::{clr::Clr, events::Events, listener::Listener};
use crate::{
    app::Launcher,
    event_source::EventSource,
    frames::Frames,
    interface::{Resolved, Runtime, Site, UnnamedCode},
    kind::{Module, RuntimeKind},
    memory::{Step, Walker},
    perf_map::PerfMapState,
    target::Target,
};

/// The runtime maps its generated code twice, through this file.
const CODE_MEMORY: &[u8] = b"/memfd:doublemapper";
/// A dynamic method is named once two reads a second apart have found it. By now they would have.
const WAIT_FOR_MEMORY: u64 = 4 * SECOND;
/// A stray stub that has no name is not worth a rundown, so it takes this many frames in this time.
const MISSES_FOR_CONTACT: u32 = 16;
const MISS_INTERVAL: u64 = 10 * SECOND;

pub struct DotnetKind;

impl RuntimeKind for DotnetKind {
    /// A single-file app has the runtime linked in, and shows only by its memory.
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.name_starts_with(&[names::RUNTIME_LIBRARY]) || self.is_code_memory(module.path)
    }

    fn start(&self, target: &Target, may_attach: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Dotnet {
            walker: Walker::new(target),
            events: None,
            misses: (0, 0),
            target: target.clone(),
            may_attach,
        }))
    }

    fn listen(
        &self,
        target: &Target,
        may_attach: bool,
        wanted: EventKinds,
    ) -> Option<Box<dyn EventSource>> {
        Some(Box::new(Listener::new(target, may_attach, wanted)))
    }

    fn readable_name(&self, name: &str) -> Option<String> {
        readable::name(name)
    }

    fn attach_names(&self) -> &'static [&'static str] {
        &["dotnet", ".net"]
    }

    fn is_code_memory(&self, path: &[u8]) -> bool {
        path.starts_with(CODE_MEMORY)
    }

    fn is_precompiled(&self, path: &[u8]) -> bool {
        path.ends_with(b".dll")
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        (program == "dotnet").then_some(Launcher {
            options_with_value: &[
                "--runtimeconfig",
                "--depsfile",
                "--roll-forward",
                "--fx-version",
            ],
            introduces_code: |_| false,
        })
    }
}

struct Dotnet {
    walker: Walker<Clr>,
    /// `None` while the memory has named everything.
    events: Option<Events>,
    /// Since when frames that memory could not name have been counted, and their number.
    misses: (u64, u32),
    target: Target,
    may_attach: bool,
}

impl Dotnet {
    fn note_miss(&mut self, time: u64) {
        let (since, count) = self.misses;
        self.misses =
            if time < since + MISS_INTERVAL { (since, count.saturating_add(1)) } else { (time, 1) };
        if self.misses.1 >= MISSES_FOR_CONTACT {
            self.start_events();
        }
    }

    fn start_events(&mut self) -> &mut Events {
        self.events.get_or_insert_with(|| Events::new(&self.target, self.may_attach))
    }
}

impl Runtime for Dotnet {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let step = match self.walker.step(site) {
            // A frame that is offered again will be offered once more.
            Err(_) if site.position.sp.is_none() => None,
            step => step?,
        };
        if let Some(Step { frames: Some(list), next, .. }) = step {
            frames.push_shared(&list);
            return Ok(Resolved { is_named: true, next });
        }
        if self.walker.refusal().is_some() {
            self.start_events();
        } else if site.position.sp.is_some() && step.as_ref().is_some_and(|step| step.is_lasting) {
            self.note_miss(site.time);
        }
        let resolved = match &mut self.events {
            Some(events) => events.resolve(site, frames)?,
            None => Resolved { is_named: false, next: Next::Rule(Rule::FramePointer) },
        };
        Ok(Resolved { next: step.map_or(resolved.next, |step| step.next), ..resolved })
    }

    fn describe(&self, code: &UnnamedCode) -> Option<Frame> {
        // The memory would have shown a stub, so this is a method that was freed before the events began.
        if code.is_anonymous && self.walker.refusal().is_none() {
            return None;
        }
        self.events.as_ref()?.describe(code)
    }

    fn request_name(&mut self, code: &UnnamedCode, is_ending: bool) -> bool {
        let is_read = self.walker.refusal().is_none() && !self.walker.has_ended();
        let may_be_read = is_read && self.target.now() < code.time + WAIT_FOR_MEMORY;
        if is_read && !may_be_read && !is_ending {
            self.note_miss(code.time);
        }
        self.events.as_mut().is_some_and(|events| events.request_name(code, is_ending))
            || may_be_read
    }

    fn uses_perf_map(&self) -> bool {
        self.events.as_ref().is_some_and(Events::uses_perf_map)
    }

    fn take_counts(&mut self) -> Counts {
        self.events.as_mut().map(Events::take_counts).unwrap_or_default()
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let rest = self.events.as_ref()?.advice(perf_map)?;
        Some(match self.walker.refusal() {
            Some(unread) => format!(".NET methods lack names, because {unread}, {rest}"),
            None => format!(".NET methods that were made at run time lack names, because {rest}"),
        })
    }

    fn diagnose(&mut self, target: &Target) -> Option<String> {
        self.walker.diagnose().or_else(|| {
            let way = self.start_events().diagnose(target)?;
            Some(format!("{}, but {way}", self.walker.refusal()?))
        })
    }
}
