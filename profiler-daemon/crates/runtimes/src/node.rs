//! Node.js, through the perf map that `--perf-basic-prof` makes it write.
//!
//! A function has one line for each tier in which it was compiled, such as
//! `JS:*leaf /srv/app.js:1:14`. Older releases write `LazyCompile:` and the like in place of
//! `JS:`. All tiers get one name. V8's code keeps a frame pointer.

use model::{Frame, FrameKind};
use sys::Pending;

use crate::{
    app::Launcher,
    frames::Frames,
    interface::{Interest, Resolved, Runtime, Site, by_frame_pointer},
    kind::{Module, RuntimeKind},
    perf_map::PerfMapState,
    target::Target,
};

pub struct NodeKind;

impl RuntimeKind for NodeKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.name_starts_with(&["node", "libnode.so"])
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Node))
    }

    /// V8's builtins.
    fn embeds_generated_code(&self) -> bool {
        true
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        matches!(program, "node" | "nodejs").then_some(Launcher {
            options_with_value: &["-r", "--require", "--import", "--loader"],
            introduces_code: |option| matches!(option, "-e" | "-p" | "-pe" | "--eval" | "--print"),
        })
    }
}

struct Node;

impl Runtime for Node {
    fn interest(&self, site: &Site<'_>) -> Interest {
        let is_script = site.listed.is_some_and(|code| function_of(&code.name).is_some());
        Interest::in_generated_code(site, is_script)
    }

    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        Ok(Resolved {
            is_named: frames.push_code(site.listed, spell),
            next: by_frame_pointer(site.listed, site.position.address),
        })
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map.advice(
            "start node with --perf-basic-prof --interpreted-frames-native-stack, \
             which NODE_OPTIONS takes too",
        )
    }
}

/// The function and its place, without the kind of code and the mark of its tier. `None` for V8's
/// own code.
fn function_of(name: &str) -> Option<&str> {
    let kinds = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
    let function = kinds.iter().find_map(|kind| name.strip_prefix(kind)?.strip_prefix(':'))?;
    Some(function.strip_prefix(['~', '^', '+', '*']).unwrap_or(function))
}

fn spell(name: &str) -> Frame {
    let Some(function) = function_of(name) else {
        return Frame::new(FrameKind::Managed, name, "v8", None);
    };
    // Both may hold spaces, as in `get size /my app/a.js:1:1`.
    let split = [" /", " file:", " node:"].iter().filter_map(|start| function.find(start)).min();
    let (name, place) =
        function.split_at(split.or_else(|| function.rfind(' ')).unwrap_or(function.len()));
    let place = place.trim().rsplit('/').next().unwrap_or_default();
    let file = place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':');
    match name.trim_start_matches('\'') {
        "" => Frame::new(FrameKind::Managed, &format!("(anonymous {place})"), file, None),
        name => Frame::new(FrameKind::Managed, name, file, None),
    }
}

#[test]
fn tiers_merge_and_the_file_is_the_module() {
    let read = |name| Some(spell(name)).map(|it| format!("{}!{}", it.module, it.name)).unwrap();
    assert_eq!(["JS:*leaf /srv/w.js:1:14", "LazyCompile:~leaf w.js:1"].map(read), ["w.js!leaf"; 2]);
    assert_eq!(read("JS:^get size /my app/a.js:3:9"), "a.js!get size");
    assert_eq!(read("JS:~ file:///srv/a.mjs:3:9"), "a.mjs!(anonymous a.mjs:3:9)");
    assert_eq!(read("Builtin:ArrayMap"), "v8!Builtin:ArrayMap");
}
