//! Spells functions alike whether they come from memory or from a perf map. The module is the script.
//!
//! In a perf map, a function has one line for each tier in which it was compiled, such as
//! `JS:*leaf /srv/app.js:1:14`. Older releases write `LazyCompile:` and the like in place of `JS:`.

use model::{Frame, FrameKind};

const ENGINE: &str = "v8";

/// `place` is the line and the column at which the function starts.
pub fn frame(name: &str, path: &str, place: Option<(u32, u32)>) -> Frame {
    let file = if path.is_empty() { "[eval]" } else { path.rsplit('/').next().unwrap_or_default() };
    let name = match (name, place) {
        ("", Some((line, column))) => &format!("(anonymous {file}:{line}:{column})"),
        ("", None) => &format!("(anonymous {file})"),
        _ => name,
    };
    Frame::new(FrameKind::Managed, name, file, None)
}

pub fn regular_expression() -> Frame {
    Frame::new(FrameKind::Managed, "[regular expression]", ENGINE, None)
}

/// Whether a builtin is a part of the interpreter, which gives way to the function that it runs.
pub fn is_dispatch(builtin: &str) -> bool {
    builtin.starts_with("Builtins_Interpreter")
        || builtin.starts_with("Builtins_") && builtin.ends_with("Handler")
}

/// The function and its place, without the kind of code and the mark of its tier. `None` for V8's
/// own code.
pub fn function_of(name: &str) -> Option<&str> {
    let kinds = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
    let function = kinds.iter().find_map(|kind| name.strip_prefix(kind)?.strip_prefix(':'))?;
    Some(function.strip_prefix(['~', '^', '+', '*']).unwrap_or(function))
}

pub fn from_perf_map(name: &str) -> Frame {
    let Some(function) = function_of(name) else {
        return Frame::new(FrameKind::Managed, name, ENGINE, None);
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
    let read =
        |name| Some(from_perf_map(name)).map(|it| format!("{}!{}", it.module, it.name)).unwrap();
    assert_eq!(["JS:*leaf /srv/w.js:1:14", "LazyCompile:~leaf w.js:1"].map(read), ["w.js!leaf"; 2]);
    assert_eq!(read("JS:^get size /my app/a.js:3:9"), "a.js!get size");
    assert_eq!(read("JS:~ file:///srv/a.mjs:3:9"), "a.mjs!(anonymous a.mjs:3:9)");
    assert_eq!(read("Builtin:ArrayMap"), "v8!Builtin:ArrayMap");
}
