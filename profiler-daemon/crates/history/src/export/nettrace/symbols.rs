//! Gives each frame an address of its own, and tells PerfView the processes, modules and names.
//!
//! A symbol in a trace has no lifetime, so the real addresses of code that was replaced would get
//! wrong names.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    io,
};

use foldhash::{HashMap, HashSet};
use model::{FrameKind, Node};

use super::{
    blocks::{
        Blocks, EventType,
        Field::{Number, Text},
        Origin, Payload,
    },
    contents::Contents,
};
use crate::export::perfview_names::word;

const PROVIDER: &str = "Universal.System";
const PROCESS: EventType = EventType {
    provider: PROVIDER,
    number: 0,
    version: 0,
    name: "ExistingProcess",
    fields: &[("NamespaceId", Number), ("Name", Text), ("NamespaceName", Text)],
};
const MAPPING: EventType = EventType {
    number: 3,
    name: "ProcessMapping",
    fields: &[
        ("Id", Number),
        ("StartAddress", Number),
        ("EndAddress", Number),
        ("FileOffset", Number),
        ("FileName", Text),
        ("MetadataId", Number),
    ],
    ..PROCESS
};
const SYMBOL: EventType = EventType {
    number: 4,
    name: "ProcessSymbol",
    fields: &[
        ("Id", Number),
        ("MappingId", Number),
        ("StartAddress", Number),
        ("EndAddress", Number),
        ("Name", Text),
    ],
    ..PROCESS
};
const MODULE_BITS: u32 = 30;
const FUNCTION_BYTES: u64 = 16;
/// PerfView calls a stack broken unless it starts in libc, or in a module named as its process. So each
/// whole stack gets such a frame.
const ROOT: u64 = 1 << MODULE_BITS;

/// Writes the stacks of all samples, and gives the number of each by its node.
pub fn write(contents: &Contents, blocks: &mut Blocks<'_>) -> io::Result<HashMap<u32, u32>> {
    let frames = &contents.stacks.frames;
    let mut modules = HashMap::default();
    let addresses = (0..).zip(frames).map(|(index, frame)| {
        let next = modules.len() as u64 + 2;
        (*modules.entry(&frame.module).or_insert(next) << MODULE_BITS) + FUNCTION_BYTES * index
    });
    let addresses: Vec<u64> = addresses.collect();
    let path = |node| {
        Node::path(&contents.stacks.tree.nodes, node)
            .map(|it| it as usize)
            .filter(|&it| !frames[it].is_type())
    };

    let mut numbers = HashMap::default();
    let mut seen = HashSet::default();
    // For each process, its frames by their addresses.
    let mut used = vec![BTreeMap::new(); contents.processes.len()];
    for sample in contents.samples.iter().filter(|it| seen.insert((it.process, it.node))) {
        used[sample.process as usize]
            .extend(path(sample.node).map(|it| (addresses[it], &frames[it])));
        if let Entry::Vacant(new) = numbers.entry(sample.node) {
            let is_cut =
                path(sample.node).last().is_some_and(|it| frames[it].kind == FrameKind::Marker);
            let stack = path(sample.node).map(|it| addresses[it]).chain((!is_cut).then_some(ROOT));
            new.insert(blocks.stack(&Vec::from_iter(stack))?);
        }
    }

    let mut id = 0;
    for ((process, &pid), frames) in contents.processes.iter().zip(&contents.pids).zip(used) {
        let mut write = |kind, payload| {
            blocks.event(kind, Origin { time: 0, pid, tid: pid, stack: 0 }, &payload)
        };
        // PerfView takes a name for a path, and cuts it at the last dot and at a space.
        let name = word(&process.name).replace('.', "_");
        write(PROCESS, Payload::default().varint(process.ns_pid.into()).utf8(&name).utf8(""))?;
        let symbols =
            frames.into_iter().map(|(address, it)| (address, module_file(&it.module), &*it.name));
        let mut mapping = (0, 0);
        for (address, module, name) in [(ROOT, name.clone(), "[thread]")].into_iter().chain(symbols)
        {
            let start = address >> MODULE_BITS << MODULE_BITS;
            id += 1;
            if mapping.0 != start {
                mapping = (start, id);
                let range = Payload::default().varint(id).varint(start).varint(start + ROOT - 1);
                write(MAPPING, range.varint(0).utf8(&module).varint(0))?;
            }
            let ids = Payload::default().varint(id).varint(mapping.1);
            write(SYMBOL, ids.varint(address).varint(address + FUNCTION_BYTES - 1).utf8(name))?;
        }
    }
    Ok(numbers)
}

/// PerfView drops an ending that it knows, so each gets one that is not part of its name.
fn module_file(module: &str) -> String {
    format!(
        "{}.dll",
        if module.is_empty() { "unknown".into() } else { word(module).replace(':', "_") }
    )
}
