//! Two files that are compared.
//!
//! They are taken to be recordings of the same work, unlike two windows. So neither is scaled, and a
//! function is matched whatever its binary is now called.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use model::Frame;

use crate::query::{Base, Profile};

pub struct FilePair {
    pub new: Profile,
    pub base: Base,
}

impl FilePair {
    pub fn new(mut base: Profile, mut new: Profile) -> Result<Self> {
        let [before, after] = [&base, &new].map(|profile| profile.subject());
        ensure!(
            before == after,
            "the files measure different things: {before} in the base, and {after} in the new one"
        );
        // A mistyped pattern must not let every build pass.
        ensure!(
            new.weight.nanos > 0,
            "no stack of the new file passes {}: `-n 0` without it lists the functions",
            new.selection.stack_filter
        );
        match_functions(&mut base, &new);
        match_processes(&mut base, &new);
        // A base is scaled by the ratio of these lengths.
        (base.watched_millis, new.watched_millis) = (1, 1);
        Ok(Self { new, base: Base { profile: base, scaled_to_millis: 1 } })
    }
}

/// A function that only the base has becomes one of the same name that only the new profile has.
fn match_functions(base: &mut Profile, new: &Profile) {
    let hashes = |profile: &Profile| HashSet::from_iter(profile.frames.iter().map(|it| it.hash));
    let (in_base, in_new) = (hashes(base), hashes(new));
    let mut added = HashMap::<&str, BTreeMap<&str, &Frame>>::default();
    for frame in new.frames.iter().filter(|it| !in_base.contains(&it.hash) && !it.is_unnamed()) {
        added.entry(&frame.name).or_default().insert(&frame.module, frame);
    }
    for frame in base.frames.iter_mut().filter(|it| !in_new.contains(&it.hash)) {
        let by_module = added.get(&*frame.name);
        if let Some(renamed) = by_module.and_then(|it| most_alike(it, &frame.module)) {
            *frame = renamed.clone();
        }
    }
}

/// A process is named after its binary, and is a root of the flame graph.
fn match_processes(base: &mut Profile, new: &Profile) {
    fn names(profile: &Profile) -> BTreeSet<&str> {
        profile.processes.iter().map(|totals| &*totals.process.name).collect()
    }
    let (in_base, in_new) = (names(base), names(new));
    let only_new = in_new.iter().filter(|name| !in_base.contains(*name));
    let added = BTreeMap::from_iter(only_new.map(|&name| (name, name)));
    for totals in &mut base.processes {
        let name = &mut totals.process.name;
        if let Some(renamed) = most_alike(&added, name).filter(|_| !in_new.contains(&**name)) {
            *name = renamed.into();
        }
    }
}

/// The value whose key starts most like `name`. That key is next to `name` in sorted order.
fn most_alike<'a, T: Copy>(candidates: &BTreeMap<&'a str, T>, name: &'a str) -> Option<T> {
    let neighbours = [candidates.range(..name).next_back(), candidates.range(name..).next()];
    let shared = |key: &str| key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
    neighbours.into_iter().flatten().max_by_key(|(key, _)| shared(key)).map(|(_, value)| *value)
}
