//! Finds cycles of imports between the modules of a crate.
//!
//! A module stands for all the modules inside it. So if `a::x` imports from `b::y`, and `b::z` from
//! `a::w`, then `a` and `b` are in a cycle. A module and its child are in one if the parent imports
//! from the child, and the child imports something that the parent itself defines.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    resolve::{Target, resolve},
    source::{Crate, Segments},
};

/// For each module, the modules that it imports from, each with one such import as an example.
type Graph = BTreeMap<Segments, BTreeMap<Segments, String>>;

/// Describes each group of modules that reach each other, with the imports that tie it together.
pub fn find(source: &Crate) -> Vec<String> {
    let graph = graph(source);
    let reach: BTreeMap<_, _> = graph.keys().map(|from| (from, reachable(&graph, from))).collect();
    let reaches = |from, to| reach.get(from).is_some_and(|reached| reached.contains(to));
    let groups: BTreeSet<Vec<_>> = (graph.keys())
        .filter(|module| reaches(*module, *module))
        .map(|one| {
            graph.keys().filter(|other| reaches(one, *other) && reaches(*other, one)).collect()
        })
        .collect();
    let describe = |group: Vec<&Segments>| {
        let names: Vec<_> = group.iter().map(|module| name(module)).collect();
        let imports = group.iter().flat_map(|&module| &graph[module]);
        let examples = imports.filter(|(to, _)| group.contains(to)).map(|(_, example)| &**example);
        format!("{}\n    {}", names.join(", "), Vec::from_iter(examples).join("\n    "))
    };
    groups.into_iter().map(describe).collect()
}

fn graph(source: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (user, module) in &source.0 {
        // A lone identifier is local, or was brought in by a `use` that counts by itself.
        for path in module.paths.iter().filter(|path| path.len() > 1) {
            let used = match resolve(source, user, path) {
                Some(Target::ItemOf(used)) => used,
                // To name an enclosing module, as in `pub(in crate::a)`, uses nothing of it.
                Some(Target::Module(used)) if !user.starts_with(&used) => used,
                _ => continue,
            };
            if used == *user {
                continue;
            }
            let shared = user.iter().zip(&used).take_while(|(one, other)| one == other).count();
            let outermost = |module: &Segments| module.iter().take(shared + 1).cloned().collect();
            (graph.entry(outermost(user)).or_default().entry(outermost(&used)))
                .or_insert_with(|| format!("{} uses {}", name(user), path.join("::")));
        }
    }
    graph
}

fn reachable<'a>(graph: &'a Graph, start: &'a Segments) -> BTreeSet<&'a Segments> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        for next in graph.get(module).into_iter().flat_map(BTreeMap::keys) {
            if reached.insert(next) {
                pending.push(next);
            }
        }
    }
    reached
}

fn name(module: &[String]) -> String {
    if module.is_empty() { "crate".into() } else { module.join("::") }
}

/// The cycles in a crate in which `b` uses `a`, and `a` has this text.
fn cycles_with(a: &str) -> Vec<String> {
    let source = Crate::example(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use b::inner::B as Renamed; pub use c::*;"),
        ("a.rs", a),
        ("b/mod.rs", "pub mod inner;"),
        ("b/inner.rs", "use crate::a::A; pub struct B;"),
        ("c.rs", "pub struct C(super::b::inner::B);"),
        ("d.rs", "pub struct D;"),
    ]);
    find(&source).iter().map(|cycle| cycle.lines().next().unwrap().into()).collect()
}

#[test]
fn a_cycle_is_found_however_the_import_is_spelled() {
    for a in [
        "use crate::b::inner::B;",
        "use super::{b::{self}, d::D,};",
        "use crate::b::inner::*;",
        "use crate::Renamed;",
        "fn f() { println!(\"{:?}\", super::Renamed::new()) }",
        "mod nested { fn f(_: super::super::Renamed) {} }",
        "#[cfg(test)] use crate::d::{D}; use crate::Renamed;",
        "struct A { #[cfg(test)] d: u8, b: crate::Renamed }",
        "#[cfg(not(test))] use crate::Renamed;",
    ] {
        assert_eq!(cycles_with(a), ["a, b"], "{a}");
    }
    assert_eq!(cycles_with("use crate::C;"), ["a, b, c"]);
    assert_eq!(cycles_with("pub struct A(x::X); mod x { use super::A; }"), ["a, a::x"]);
    assert_eq!(
        cycles_with("use x::X; mod x { use super::y::Y; } mod y { use super::X; }"),
        ["a::x, a::y"]
    );
}

#[test]
fn tests_comments_and_reexports_alone_make_no_cycle() {
    for a in [
        "use crate::d::D; use other_crate::b::B; use anyhow::anyhow;",
        "/// crate::Renamed\nconst TEXT: &str = \"crate::Renamed\";",
        "#[cfg(test)] mod tests { use crate::Renamed; }",
        "#[cfg(test)] mod missing_file;",
        "#[test] #[ignore] fn f<A, B>() { crate::Renamed::new(); }",
        "pub use y::Y; mod x { use super::Y; } mod y { pub(in crate::a) struct Y; }",
    ] {
        assert_eq!(cycles_with(a), [""; 0], "{a}");
    }
}
