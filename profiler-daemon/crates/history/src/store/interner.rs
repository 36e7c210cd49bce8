//! Numbers the processes, threads, frames and stacks of one partition, and defines each new one.

use std::{
    collections::{VecDeque, hash_map::Entry},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use model::{Frame, Process, SampleHead, name_of, stack_hash};

use super::{
    block::Block,
    format::{ProcessRecord, ThreadRecord},
    names::{FunctionRecord, Site},
};

/// Set in `Interner::nodes` on the first node of a branch.
const STARTS_BRANCH: u32 = 1 << 31;

#[derive(Default)]
pub struct Interner {
    /// By id, each process's number and a hash of its last written record. Holding the record
    /// itself would keep dead processes in memory.
    processes: HashMap<u64, (u32, u64)>,
    /// The processes seen since the last commit, so that each is hashed once and not for each sample.
    recent: HashMap<u64, (u32, Arc<Process>)>,
    threads: HashMap<(u32, u32, [u8; 16]), u32>,
    /// By key.
    builds: HashMap<u64, u32>,
    /// These two are by the hash of the frame.
    functions: HashMap<u64, u32>,
    sites: HashMap<u64, u32>,
    /// The hashes of the frames whose source has been written, or is in `awaiting_sources`.
    with_source: HashSet<u64>,
    /// By the key of the binary. Its sources are looked up in about this order.
    awaiting_sources: HashMap<u64, VecDeque<(Site, Arc<Frame>)>>,
    /// The site of each node after the root. A branch's nodes follow each other.
    nodes: Vec<u32>,
    /// The first node of each branch, by its parent and site.
    branches: HashMap<(u32, u32), u32>,
    stacks: HashMap<u64, u32>,
}

impl Interner {
    pub fn bytes(&self) -> usize {
        4 * self.nodes.capacity()
            + 13 * self.branches.capacity()
            + 17 * (self.stacks.capacity() + self.functions.capacity() + self.sites.capacity())
            + 9 * self.with_source.capacity()
            + 29 * (self.threads.capacity() + self.processes.capacity())
    }

    pub fn forget_recent(&mut self) {
        self.recent.clear();
    }

    pub fn thread(&mut self, process: &Arc<Process>, head: &SampleHead, block: &mut Block) -> u32 {
        let process = self.process(process, block);
        let next = self.threads.len() as u32;
        *self.threads.entry((process, head.tid, head.thread_name)).or_insert_with(|| {
            let name = name_of(&head.thread_name).into();
            block.keys.threads.push(ThreadRecord {
                process,
                tid: head.tid,
                ns_tid: head.ns_tid,
                name,
            });
            next
        })
    }

    pub fn process(&mut self, process: &Arc<Process>, block: &mut Block) -> u32 {
        if let Some((number, _)) =
            self.recent.get(&process.id).filter(|(_, it)| Arc::ptr_eq(it, process))
        {
            return *number;
        }
        let Process { id, pid, ns_pid, name, labels, advice } = &**process;
        let content =
            std::hash::BuildHasher::hash_one(self.processes.hasher(), (name, labels, advice));
        let next = self.processes.len() as u32;
        let (number, written) = self.processes.entry(*id).or_insert((next, !content));
        if *written != content {
            *written = content;
            block.keys.processes.push(ProcessRecord {
                number: *number,
                id: *id,
                pid: *pid,
                ns_pid: *ns_pid,
                name: name.clone(),
                labels: labels.clone(),
                advice: advice.clone(),
            });
        }
        self.recent.insert(*id, (*number, process.clone()));
        *number
    }

    /// Gives the stack's number and the row's `leaf`. `frames` start at the leaf, whose place in its
    /// function is no part of the stack. A stack that has been seen costs one look-up.
    pub fn stack(&mut self, frames: &[Arc<Frame>], block: &mut Block) -> (u32, u32) {
        let located = frames.first().and_then(|leaf| Some((leaf, leaf.location.as_deref()?)));
        let Some((leaf, location)) = located else {
            return (self.stack_below(None, frames, block), 0);
        };
        let stack = self.stack_below(Some(leaf), &frames[1..], block);
        self.await_source(leaf, block);
        (stack, location.offset_code())
    }

    fn stack_below(
        &mut self,
        leaf: Option<&Frame>,
        callers: &[Arc<Frame>],
        block: &mut Block,
    ) -> u32 {
        let hash =
            stack_hash(leaf.map(function_hash).into_iter().chain(callers.iter().map(|it| it.hash)));
        let number = self.stacks.len() as u32;
        match self.stacks.entry(hash) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place.insert(number),
        };
        let mut path: Vec<_> = callers.iter().rev().map(|frame| self.site(frame, block)).collect();
        path.extend(leaf.map(|leaf| match self.sites.get(&function_hash(leaf)) {
            Some(&number) => number,
            None => self.site(&Arc::new(leaf.at_offset_code(0)), block),
        }));
        // The outer frames are in the tree already, and the rest become a new branch.
        let mut parent = 0;
        let mut branch = &path[..];
        while let Some((&frame, rest)) = branch.split_first()
            && let Some(child) = self.child(parent, frame)
        {
            parent = child;
            branch = rest;
        }
        if let Some((&first, rest)) = branch.split_first() {
            self.nodes.push(first | STARTS_BRANCH);
            self.branches.insert((parent, first), self.nodes.len() as u32);
            self.nodes.extend(rest);
        }
        block.names.branches.sites.extend(branch);
        block.stack_hashes.push(hash);
        block.names.branches.parents.push(parent);
        block.names.branches.lengths.push(branch.len() as u32);
        number
    }

    fn child(&self, parent: u32, frame: u32) -> Option<u32> {
        if self.nodes.get(parent as usize) == Some(&frame) {
            return Some(parent + 1);
        }
        self.branches.get(&(parent, frame)).copied()
    }

    fn site(&mut self, frame: &Arc<Frame>, block: &mut Block) -> u32 {
        if let Some(&number) = self.sites.get(&frame.hash) {
            return number;
        }
        let site = self.site_of(frame, block);
        block.names.sites.push(site);
        self.await_source(frame, block);
        let number = self.sites.len() as u32;
        self.sites.insert(frame.hash, number);
        number
    }

    fn site_of(&mut self, frame: &Frame, block: &mut Block) -> Site {
        let location = frame.location.as_deref();
        let next = self.functions.len() as u32;
        let function = *self.functions.entry(function_hash(frame)).or_insert_with(|| {
            let build = location.map_or(0, |location| {
                let next = self.builds.len() as u32;
                1 + *self.builds.entry(location.build.key).or_insert_with(|| {
                    block.keys.builds.push((*location.build).clone().into());
                    next
                })
            });
            block.names.add_function(FunctionRecord {
                name: frame.name.to_string(),
                module: frame.module.to_string(),
                kind: frame.kind.into(),
                flaw: frame.flaw.map_or(0, |reason| reason as u32),
                build,
                start: location.map_or(0, |location| location.function_start),
            });
            next
        });
        Site { function, offset_code: location.map_or(0, |location| location.offset_code()) }
    }

    fn await_source(&mut self, frame: &Arc<Frame>, block: &mut Block) {
        let Some(location) = frame.location.as_ref().filter(|it| it.build.has_sources) else {
            return;
        };
        if location.offset_code() != 0 && self.with_source.insert(frame.hash) {
            let site = self.site_of(frame, block);
            if !write_source(site, frame, block) {
                self.awaiting_sources
                    .entry(location.build.key)
                    .or_default()
                    .push_back((site, frame.clone()));
            }
        }
    }

    pub fn awaits_sources(&self) -> bool {
        !self.awaiting_sources.is_empty()
    }

    /// Adds the sources that have come since their frames were first seen. Unless it `is_thorough`,
    /// it passes over a binary whose oldest frame still has none.
    pub fn write_sources(&mut self, block: &mut Block, is_thorough: bool) {
        self.awaiting_sources.retain(|_, frames| {
            if is_thorough || frames.front().is_some_and(|(_, oldest)| oldest.source().is_some()) {
                frames.retain(|(site, frame)| !write_source(*site, frame, block));
            }
            !frames.is_empty()
        });
    }
}

/// Says whether the frame has a source.
fn write_source(site: Site, frame: &Frame, block: &mut Block) -> bool {
    let Some(source) = frame.source() else { return false };
    let mut lines = source.to_vec();
    // The name of the outermost function is stored already.
    if let Some(outermost) = lines.last_mut().filter(|_| !frame.is_unnamed()) {
        outermost.function = Default::default();
    }
    block.names.sources.insert(site, lines.into());
    true
}

fn function_hash(frame: &Frame) -> u64 {
    frame.location.as_ref().map_or(frame.hash, |location| location.function_hash)
}
