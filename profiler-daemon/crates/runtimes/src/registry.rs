//! The list of runtimes, and the questions that are put to all of them.

use model::{Frame, FrameKind};
use profiler_common::policy;

use crate::{
    app::Launcher,
    dotnet::DotnetKind,
    go::GoKind,
    jvm::JvmKind,
    kind::{Module, RuntimeKind},
    node::NodeKind,
    perl::PerlKind,
    php::PhpKind,
    python::PythonKind,
    ruby::RubyKind,
};

/// Some of the kinds in a registry, which can hold 32.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct KindSet(u32);

impl KindSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The kinds, in the order in which they get a frame that several of them might claim.
#[derive(Clone, Copy)]
pub struct Registry(pub &'static [&'static dyn RuntimeKind]);

impl Registry {
    pub const BUILT_IN: Self = Self(&[
        &DotnetKind,
        &JvmKind,
        &PythonKind,
        &NodeKind,
        &GoKind,
        &RubyKind,
        &PhpKind,
        &PerlKind,
    ]);

    pub fn found_in(self, module: &Module<'_>) -> KindSet {
        self.select(|kind| kind.is_in(module))
    }

    /// Those of `kinds` that are to be offered the frames of ELF files.
    pub fn claiming_native_code(self, kinds: KindSet) -> KindSet {
        let claiming = self.members(kinds).filter(|(_, kind)| kind.claims_native_code());
        KindSet(claiming.map(|(index, _)| 1 << index).sum())
    }

    pub fn is_code_memory(self, path: &[u8]) -> bool {
        self.0.iter().any(|kind| kind.is_code_memory(path))
    }

    pub fn is_precompiled(self, path: &[u8]) -> bool {
        self.0.iter().any(|kind| kind.is_precompiled(path))
    }

    pub fn embeds_generated_code(self, kinds: KindSet) -> bool {
        self.members(kinds).any(|(_, kind)| kind.embeds_generated_code())
    }

    pub fn has_interpreter(self, kinds: KindSet) -> bool {
        self.members(kinds).any(|(_, kind)| kind.interpreter().is_some())
    }

    pub fn reads_memory(self, kinds: KindSet) -> bool {
        self.members(kinds).any(|(_, kind)| kind.reads_memory())
    }

    /// The policy that one of `kinds` wants the sampler to follow, if any does.
    pub fn sampler_policy(self, kinds: KindSet) -> Option<u8> {
        let mut policies = self.members(kinds).map(|(_, kind)| kind.sampler_policy());
        policies.find(|&wanted| wanted != policy::SAMPLE)
    }

    /// How to read the command line of `program`, if it launches apps for a runtime.
    pub fn launcher(self, program: &str) -> Option<Launcher> {
        self.0.iter().find_map(|kind| kind.launcher(program))
    }

    /// The name to show to people, if it is not the frame's own.
    pub fn readable_name(self, frame: &Frame) -> Option<String> {
        let is_managed = frame.kind == FrameKind::Managed || frame.is_type();
        self.0.iter().filter(|_| is_managed).find_map(|kind| kind.readable_name(&frame.name))
    }

    /// Each with its place in the registry.
    pub(crate) fn members(
        self,
        kinds: KindSet,
    ) -> impl Iterator<Item = (usize, &'static dyn RuntimeKind)> {
        self.0.iter().copied().enumerate().filter(move |(index, _)| kinds.0 >> index & 1 == 1)
    }

    fn select(self, wanted: impl Fn(&dyn RuntimeKind) -> bool) -> KindSet {
        let selected = self.0.iter().enumerate().filter(|(_, kind)| wanted(**kind));
        KindSet(selected.map(|(index, _)| 1 << index).sum())
    }
}

#[test]
fn the_app_is_found_among_options_and_code_is_not_kept() {
    let app = |line: &str| {
        let words: Vec<String> = line.split(' ').map(Into::into).collect();
        Registry::BUILT_IN.launcher(&words[0]).unwrap().find_app(&words)
    };
    assert_eq!(app("dotnet exec /srv/Shop.dll --key secret").unwrap(), "Shop.dll");
    assert_eq!(app("java -Xmx1g -cp a.jar:b.jar shop.Main").unwrap(), "shop.Main");
    assert_eq!(app("java -Dkey=secret -jar /srv/shop.jar").unwrap(), "shop.jar");
    assert_eq!(app("python3 -X perf -m shop.web").unwrap(), "shop.web");
    assert_eq!(
        [app("python3 -uc secret()"), app("node -e secret()"), app("node")],
        [None, None, None]
    );
}
