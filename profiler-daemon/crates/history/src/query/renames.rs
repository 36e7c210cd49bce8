//! Matches the functions of a file across an upgrade that renames it, as from `libshop.so.1.0.0` to
//! `libshop.so.1.0.1`.
//!
//! Two files are one if their names differ only in a version. Shared functions prove nothing, since
//! unrelated libraries have an `init` too, and any two programs in Go have its whole runtime.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use model::{Frame, FrameKind, Process, label};
use regex_lite::Regex;

use super::{notes::first_few, profile::Profile, rebuild::rebuild};

/// A hash or a date, numbers with dots between them, `-v2`, or the number after `.so`. Any other
/// number may well tell two things apart, as in `libplugin-1.so`.
const VERSION: &str = r"(?x)
    [-_.][0-9a-f]{7,}\b
    | [-_.]?v?\d+(?:\.\d+)+[a-z]?(?:-(?:rc|alpha|beta)\.?\d*|-\d+)?\b
    | [-_.]v\d+\b
    | (?<library>\.so)(?:\.\d+)+$";

fn without_version(name: &str) -> String {
    static REGEX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(VERSION).expect("it is fixed text"));
    REGEX.replace_all(name, "$library").into()
}

/// For each name that gives way to another, that other. Versions that both sides have alike run side
/// by side, and stay apart.
fn renames(window: BTreeSet<&str>, base: BTreeSet<&str>) -> BTreeMap<String, Arc<str>> {
    let mut versions = BTreeMap::<String, Vec<&str>>::new();
    for name in window.union(&base) {
        versions.entry(without_version(name)).or_default().push(name);
    }
    let mut renames = BTreeMap::new();
    for names in versions.into_values() {
        let in_window = names.iter().filter(|name| window.contains(*name));
        let Some(&newest) = in_window.max_by_key(|name| !base.contains(*name)) else { continue };
        let has_changed = names.iter().any(|name| window.contains(name) != base.contains(name));
        if has_changed && names.iter().any(|name| base.contains(name)) {
            let older = names.iter().filter(|name| **name != newest);
            renames.extend(older.map(|name| (name.to_string(), newest.into())));
        }
    }
    renames
}

/// Gives all versions of a file the name of the window's newest. The window changes too if it has
/// several, as in the middle of a rollout.
pub fn follow_renames(window: &mut Profile, base: &mut Profile) -> Result<()> {
    let mut notes = vec![];
    for kind in [FrameKind::Native, FrameKind::Managed] {
        let renames = renames(modules(window, kind), modules(base, kind));
        rename_modules(window, kind, &renames)?;
        rename_modules(base, kind, &renames)?;
        let note = |(old, new)| format!("{old} counts as {new}, since only their versions differ");
        notes.extend(renames.iter().map(note));
    }
    base.warnings.extend(first_few(notes, "files"));

    // Processes and apps are named after files. The window's names stay, since filters are made from them.
    rename_processes(window, base, |it| Some(&it.name), |it, name| it.name = name);
    let set_app = |it: &mut Process, name| drop(it.labels.insert(label::APP.into(), name));
    rename_processes(window, base, |it| it.label(label::APP), set_app);
    Ok(())
}

fn rename_processes(
    window: &Profile,
    base: &mut Profile,
    get: fn(&Process) -> Option<&str>,
    set: fn(&mut Process, String),
) {
    let kept = BTreeSet::from_iter(window.processes.iter().filter_map(|it| get(&it.process)));
    let old = base.processes.iter().filter_map(|it| get(&it.process));
    let renames = renames(kept.clone(), old.collect());
    for process in base.processes.iter_mut().map(|totals| &mut totals.process) {
        let gone = get(process).filter(|name| !kept.contains(name));
        if let Some(new) = gone.and_then(|name| renames.get(name)) {
            set(process, new.to_string());
        }
    }
}

/// An offset means nothing in another build, so a frame with no name keeps its file.
fn can_match(frame: &Frame, kind: FrameKind) -> bool {
    frame.kind == kind && !frame.is_unnamed()
}

fn modules(profile: &Profile, kind: FrameKind) -> BTreeSet<&str> {
    profile.frames.iter().filter(|it| can_match(it, kind)).map(|frame| &*frame.module).collect()
}

fn rename_modules(
    profile: &mut Profile,
    kind: FrameKind,
    renames: &BTreeMap<String, Arc<str>>,
) -> Result<()> {
    let mut has_changed = false;
    for frame in profile.frames.iter_mut().filter(|frame| can_match(frame, kind)) {
        if let Some(module) = renames.get(&*frame.module) {
            let renamed = Frame::of_shared(kind, frame.name.clone(), module.clone(), frame.flaw);
            *frame = Frame { is_inlined: frame.is_inlined, ..renamed };
            has_changed = true;
        }
    }
    if has_changed { rebuild(profile, false) } else { Ok(()) }
}

#[test]
fn only_a_version_may_differ() {
    for (one, other, is_same) in [
        ("libshop.so.1.0.0", "libshop.so.1.0.1", true),
        ("libshop.so.1", "libshop.so.2", true),
        ("libshop.so", "libshop.so.2.0", true),
        ("libruby-3.1.so.3.1.2", "libruby-3.3.so.3.3.0", true),
        ("python3.11", "python3.12", true),
        ("shop-v1", "shop-v2", true),
        ("shop-1.9.0-rc1", "shop-2.0.0", true),
        ("libstd-3fa8c1d2e5b7.so", "libstd-90bb17aa04cd.so", true),
        ("main.4f3a9c1e.js", "main.77d0e2b8.js", true),
        ("libshop.so.1", "libcart.so.1", false),
        ("libplugin1.so", "libplugin2.so", false),
        ("libplugin-1.so", "libplugin-2.so", false),
        ("Shop.Core", "Shop.Web", false),
    ] {
        assert_eq!(without_version(one) == without_version(other), is_same, "{one} {other}");
    }
}
