//! From a `SharedFunctionInfo`, which all closures of a function share, to its name and its script.

use std::sync::Arc;

use model::Frame;

use super::{
    layout::{Heap, Layout, offset},
    strings,
};
use crate::{
    memory::{Cache, Function, Memory},
    node::names,
};

// The flags of a scope that say which of its optional members it has.
const HAS_SAVED_CLASS: u32 = 1 << 10;
const HAS_FUNCTION_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;
const SCOPE_KIND: u32 = 15;
const MODULE_SCOPE: u32 = 3;
/// With this many locals, their names are in a hash table.
const MANY_LOCALS: u64 = 75;

pub struct Script {
    /// Empty for code that was made from a string, as by `eval`.
    pub path: String,
    id: u32,
    first_seen: u64,
    /// `None` if its source cannot be read.
    line_starts: Option<Box<[u32]>>,
    first_line: i32,
}

impl Script {
    /// Both count from one.
    fn line_and_column(&self, position: u32) -> Option<(u32, u32)> {
        let starts = self.line_starts.as_ref()?;
        let index = starts.partition_point(|&start| start <= position);
        let line = (index as u32 + 1).checked_add_signed(self.first_line)?;
        Some((line, position - starts[..index].last().unwrap_or(&0) + 1))
    }
}

pub struct Shared {
    pub address: u64,
    pub script: Arc<Script>,
    identity: Identity,
    function: Function,
}

impl Shared {
    pub fn is_same(&self, other: &Self) -> bool {
        (self.address, self.identity) == (other.address, other.identity)
    }

    pub fn frame(&self, position: Option<u32>) -> Arc<Frame> {
        let place = position.and_then(|position| self.script.line_and_column(position));
        self.function.at_line(place.map_or(0, |(line, _)| line))
    }
}

/// No two functions have the same: scripts are numbered in series, and functions within a script.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    script_id: u32,
    number: u64,
}

#[derive(Default)]
pub struct Functions {
    known: Cache<u64, Arc<Shared>>,
    /// By address, since each worker thread numbers its own.
    scripts: Cache<u64, Arc<Script>>,
    pub round: u64,
    /// Whether a newer script, or a function of one, has been found in the place of another.
    has_replaced_scripts: bool,
}

/// The script, and what tells the function from others. `None` also for one that is built in.
fn identify(layout: &Layout, memory: &Memory<'_>, address: u64) -> Option<(u64, Identity)> {
    /// From the script to the function's number in it.
    const NUMBER: u64 = 20;
    memory.type_of(address).filter(|&kind| kind == layout.shared_type)?;
    let member = address + layout.release.shared_script;
    let script =
        memory.object(member).filter(|&it| memory.type_of(it) == Some(layout.script_type))?;
    let script_id = memory.small_integer(script + offset::SCRIPT_ID)?;
    Some((script, Identity { script_id, number: memory.u32(member + NUMBER)? }))
}

impl Functions {
    /// The function that is at `address` now.
    pub fn get(
        &mut self,
        layout: &Layout,
        memory: &Memory<'_>,
        address: u64,
    ) -> Option<Arc<Shared>> {
        let (script, identity) = identify(layout, memory, address)?;
        if let Some(known) = self.known.get(&address) {
            if known.identity == identity {
                return Some(known.clone());
            }
            self.has_replaced_scripts |= identity.script_id > known.identity.script_id;
        }
        let script = self.script(memory, script, identity.script_id)?;
        let scope = memory.object(address + layout.release.shared_scope)?;
        let (name, start) = name_and_start(layout, memory, scope)?;
        let place = script.line_and_column(start);
        let frame = names::frame(&name, &script.path, place);
        let file = script.path.strip_prefix("file://").unwrap_or(&script.path);
        let function = Function::new(frame, file, place.map_or(0, |(line, _)| line));
        let bytes = size_of::<Shared>() + function.bytes();
        let shared = Arc::new(Shared { address, script, identity, function });
        self.known.insert(address, shared.clone(), bytes);
        Some(shared)
    }

    /// Whether scripts like this one stay. A loop that makes code and drops it can put a closure and
    /// its code just where the last ones were, so that nothing tells them apart.
    pub fn is_permanent(&self, script: &Script) -> bool {
        let is_module = ["/", "node:", "file:"].iter().any(|start| script.path.starts_with(start));
        is_module && !self.has_replaced_scripts
    }

    pub fn was_loaded(&self, script: &Script, time: u64) -> bool {
        script.first_seen <= time || self.is_permanent(script)
    }

    /// Whether `shared` is still where it was.
    pub fn is_there(layout: &Layout, memory: &Memory<'_>, shared: &Shared) -> bool {
        identify(layout, memory, shared.address).is_some_and(|(_, found)| found == shared.identity)
    }

    fn script(&mut self, memory: &Memory<'_>, address: u64, id: u32) -> Option<Arc<Script>> {
        match self.scripts.get(&address) {
            Some(known) if known.id == id => return Some(known.clone()),
            known => self.has_replaced_scripts |= known.is_some(),
        }
        let path = strings::text(memory, memory.object(address + offset::SCRIPT_NAME)?);
        let starts = strings::line_starts(memory, memory.object(address + offset::SCRIPT_SOURCE)?);
        let script = Arc::new(Script {
            path: path.unwrap_or_default(),
            id,
            first_seen: memory.now(),
            line_starts: starts.map(Vec::into_boxed_slice),
            first_line: memory.small_integer(address + offset::SCRIPT_FIRST_LINE)? as i32,
        });
        let bytes = script.path.len() + script.line_starts.as_deref().map_or(0, size_of_val);
        self.scripts.insert(address, script.clone(), size_of::<Script>() + bytes);
        Some(script)
    }
}

/// A function that has been compiled keeps both in its scope.
fn name_and_start(layout: &Layout, memory: &Memory<'_>, scope: u64) -> Option<(String, u32)> {
    memory.type_of(scope).filter(|&kind| kind == layout.scope_type)?;
    let has_place_first = layout.release.has_place_first;
    let flags = match has_place_first {
        true => memory.u32(scope + offset::SCOPE_FLAGS)? as u32,
        false => memory.small_integer(scope + offset::SCOPE_FLAGS)?,
    };
    let locals = u64::from(memory.small_integer(scope + offset::SCOPE_LOCAL_COUNT)?);
    let mut next = scope + offset::SCOPE_LOCAL_COUNT + 8;
    let mut member = |is_there: bool, words: u64| {
        let address = next;
        next += if is_there { 8 * words } else { 0 };
        is_there.then_some(address)
    };
    let first_place = member(has_place_first, 2);
    member(has_place_first && flags & SCOPE_KIND == MODULE_SCOPE, 1);
    member(true, if locals < MANY_LOCALS { locals } else { 1 } + locals);
    member(flags & HAS_SAVED_CLASS != 0, 1);
    let names =
        [member(flags & HAS_FUNCTION_NAME != 0, 2), member(flags & HAS_INFERRED_NAME != 0, 1)];
    let start = memory.small_integer(first_place.or(member(true, 2))?)?;
    let mut texts =
        names.into_iter().filter_map(|name| strings::text(memory, memory.object(name?)?));
    Some((texts.find(|text| !text.is_empty()).unwrap_or_default(), start))
}
