//! Node.js, through the perf map that `--perf-basic-prof` makes it write.

use model::{Frame, FrameKind};

use super::{Runtime, perf_map_advice};
use crate::symbolize::PerfMapState;

pub struct Node;

impl Runtime for Node {
    /// From `JS:*leaf /srv/app.js:1:14`. The mark before the name is the tier.
    fn frame(&self, name: &str) -> Frame {
        let kinds = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
        let function =
            name.split_once(':').filter(|(kind, _)| kinds.contains(kind)).map(|(_, rest)| rest);
        let Some(function) = function.map(|it| it.strip_prefix(['~', '^', '+', '*']).unwrap_or(it))
        else {
            return Frame::new(FrameKind::Managed, name, "v8", None);
        };
        // Both may hold spaces, as in `get size /my app/a.js:1:1`.
        let split =
            [" /", " file:", " node:"].iter().filter_map(|start| function.find(start)).min();
        let (name, place) =
            function.split_at(split.or_else(|| function.rfind(' ')).unwrap_or(function.len()));
        let place = place.trim().rsplit('/').next().unwrap_or_default();
        let file = place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':');
        match name.trim_start_matches('\'') {
            "" => Frame::new(FrameKind::Managed, &format!("(anonymous {place})"), file, None),
            name => Frame::new(FrameKind::Managed, name, file, None),
        }
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map_advice(
            perf_map,
            "start node with --perf-basic-prof --interpreted-frames-native-stack, which NODE_OPTIONS takes too",
        )
    }
}

#[test]
fn tiers_merge_and_the_file_is_the_module() {
    let read =
        |name| Some(Node.frame(name)).map(|it| format!("{}!{}", it.module, it.name)).unwrap();
    assert_eq!(["JS:*leaf /srv/w.js:1:14", "LazyCompile:~leaf w.js:1"].map(read), ["w.js!leaf"; 2]);
    assert_eq!(read("JS:^get size /my app/a.js:3:9"), "a.js!get size");
    assert_eq!(read("JS:~ file:///srv/a.mjs:3:9"), "a.mjs!(anonymous a.mjs:3:9)");
    assert_eq!(read("Builtin:ArrayMap"), "v8!Builtin:ArrayMap");
}
