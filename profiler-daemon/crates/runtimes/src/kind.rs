//! How a runtime is recognised and started.

use binaries::Contents;
use model::EventKinds;
use profiler_common::policy;

use crate::{
    app::Launcher,
    event_source::EventSource,
    interface::Runtime,
    interpreter::{Language, StartInterpreter},
    memory::name_starts_with,
    target::Target,
};

/// An executable mapping. Each is offered once by its path alone, and again if its file is loaded.
pub struct Module<'a> {
    pub path: &'a [u8],
    pub contents: Option<&'a Contents>,
}

impl Module<'_> {
    /// A program of any name can have the interpreter linked in.
    pub(crate) fn holds<L: Language>(&self) -> bool {
        self.name_starts_with(L::BINARIES)
            || self.contents.is_some_and(|it| it.may_export(L::EXPORT))
    }

    pub fn name_starts_with(&self, prefixes: &[&str]) -> bool {
        name_starts_with(self.path, prefixes)
    }
}

/// All that is known of a runtime apart from any one process.
pub trait RuntimeKind: Sync {
    /// Whether a process that maps `module` holds this runtime.
    fn is_in(&self, module: &Module<'_>) -> bool;

    /// Starts to follow one process. It must not block. With `None`, the runtime claims no frames.
    fn start(&self, target: &Target, may_attach: bool) -> Option<Box<dyn Runtime>>;

    /// How to start its interpreter, if it has frames that are not on the native stack.
    fn interpreter(&self) -> Option<StartInterpreter> {
        None
    }

    /// Starts to listen for the `wanted` events, if it has any. It must not block.
    fn listen(
        &self,
        _target: &Target,
        _may_attach: bool,
        _wanted: EventKinds,
    ) -> Option<Box<dyn EventSource>> {
        None
    }

    /// A managed frame's name as it is in the source code, if its compiler has changed that.
    fn readable_name(&self, _name: &str) -> Option<String> {
        None
    }

    /// Whether it is to be offered the frames of ELF files too. If not, it gets only those of
    /// generated code.
    fn claims_native_code(&self) -> bool {
        false
    }

    /// Whether its names come from the process's memory, and so end with the process.
    fn reads_memory(&self) -> bool {
        false
    }

    /// What `--attach` calls it, if it can be contacted. The first spelling is the usual one.
    fn attach_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a mapping of this path is only memory for generated code, and no real file.
    fn is_code_memory(&self, _path: &[u8]) -> bool {
        false
    }

    /// Whether this file holds code that the runtime names, so that it need not be readable.
    fn is_precompiled(&self, _path: &[u8]) -> bool {
        false
    }

    /// Whether the code in its own binary that has no unwind table keeps a frame pointer. If not, the
    /// rule for such code is worked out from its instructions.
    fn embeds_generated_code(&self) -> bool {
        false
    }

    /// How the sampler is to treat the process, as a value of `profiler_common::policy`.
    fn sampler_policy(&self) -> u8 {
        policy::SAMPLE
    }

    /// If a process of this name is the runtime's launcher, how to read its command line.
    fn launcher(&self, _program: &str) -> Option<Launcher> {
        None
    }
}
