//! Finds the module that defines what a path names, following re-exports.

use crate::source::{Crate, Segments};

/// A longer chain of re-exports is taken to be a loop. `use anyhow::anyhow` looks like one.
const MAX_REEXPORTS: usize = 16;

pub enum Target {
    Module(Segments),
    /// Something that is defined in this module, or all of it in the case of `module::*`.
    ItemOf(Segments),
}

/// Resolves `path` as it is written in `module`. Returns `None` if it leads out of the crate.
pub fn resolve(source: &Crate, module: &[String], path: &[String]) -> Option<Target> {
    follow(source, module, path, true, MAX_REEXPORTS)
}

/// `is_start` says that `path` is whole, and so may start with the name of another crate.
fn follow(
    source: &Crate,
    module: &[String],
    path: &[String],
    is_start: bool,
    reexports_left: usize,
) -> Option<Target> {
    let Some((name, rest)) = path.split_first() else {
        return Some(Target::Module(module.to_vec()));
    };
    let child = [module, &path[..1]].concat();
    let next = match &**name {
        "crate" => Some(&[][..]),
        "self" => Some(module),
        "super" => Some(module.split_last()?.1),
        _ => source.0.contains_key(&child).then_some(&child[..]),
    };
    if let Some(next) = next {
        return follow(source, next, rest, false, reexports_left);
    }
    let scope = &source.0[module];
    if scope.defined.contains(name) || name == "*" {
        return Some(Target::ItemOf(module.to_vec()));
    }
    let reexports_left = reexports_left.checked_sub(1)?;
    if let Some(original) = scope.imports.get(name) {
        return follow(source, module, &[original, rest].concat(), true, reexports_left);
    }
    for glob in scope.globs.iter().filter(|glob| glob[0] != *name) {
        if let Some(Target::Module(origin)) = follow(source, module, glob, true, reexports_left)
            && let Some(target) = follow(source, &origin, path, true, reexports_left)
        {
            return Some(target);
        }
    }
    // We cannot see the names that a macro defines, so any other name is taken to be one of those.
    (!is_start).then(|| Target::ItemOf(module.to_vec()))
}
