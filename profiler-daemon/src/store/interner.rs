//! Numbers the processes, threads, frames and stacks of one partition, and defines each new one.

use std::{collections::hash_map::Entry, rc::Rc};

use foldhash::HashMap;

use super::{
    SampleHead,
    format::{Block, FrameRecord, ProcessRecord, ThreadRecord},
};
use crate::{
    capture::name_of,
    profile::{Frame, Process, stack_hash},
};

#[derive(Default)]
pub struct Interner {
    /// With a hash of the record last written. Holding the record would keep dead processes in memory.
    processes: HashMap<u64, (u32, u64)>,
    /// The record last seen of some recent processes, which saves hashing it.
    recent: HashMap<u64, (u32, Rc<Process>)>,
    threads: HashMap<(u32, u32, [u8; 16]), u32>,
    frames: HashMap<u64, u32>,
    /// By parent and frame.
    nodes: HashMap<(u32, u32), u32>,
    stacks: HashMap<u64, u32>,
}

impl Interner {
    pub fn bytes(&self) -> usize {
        13 * self.nodes.capacity()
            + 17 * (self.stacks.capacity() + self.frames.capacity())
            + 29 * (self.threads.capacity() + self.processes.capacity())
    }

    pub fn forget_recent(&mut self) {
        self.recent.clear();
    }

    pub fn thread(&mut self, process: &Rc<Process>, head: &SampleHead, block: &mut Block) -> u32 {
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

    fn process(&mut self, process: &Rc<Process>, block: &mut Block) -> u32 {
        if let Some((number, _)) =
            self.recent.get(&process.id).filter(|(_, it)| Rc::ptr_eq(it, process))
        {
            return *number;
        }
        let Process { id, pid, ns_pid, name, labels, advice } = &**process;
        let content =
            std::hash::BuildHasher::hash_one(self.processes.hasher(), (name, labels, advice));
        let next = self.processes.len() as u32;
        let (number, written) = self.processes.entry(*id).or_insert((next, !content));
        if std::mem::replace(written, content) != content {
            let (name, labels, advice) = (name.clone(), labels.clone(), advice.clone());
            block.keys.processes.push(ProcessRecord {
                number: *number,
                id: *id,
                pid: *pid,
                ns_pid: *ns_pid,
                name,
                labels,
                advice,
            });
        }
        self.recent.insert(*id, (*number, process.clone()));
        *number
    }

    /// `frames` start at the leaf. A stack that has been seen costs one look-up.
    pub fn stack(&mut self, frames: &[Rc<Frame>], block: &mut Block) -> u32 {
        let hash = stack_hash(frames.iter().rev().map(|frame| frame.hash));
        let number = self.stacks.len() as u32;
        match self.stacks.entry(hash) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place.insert(number),
        };
        let (mut node, mut branch_parent, mut branch_length) = (0, 0, 0);
        for frame in frames.iter().rev() {
            let frame = self.frame(frame, block);
            let next = self.nodes.len() as u32 + 1;
            node = *self.nodes.entry((node, frame)).or_insert(next);
            if node == next {
                block.names.node_frames.push(frame);
                branch_length += 1;
            } else {
                branch_parent = node;
            }
        }
        block.keys.stack_hashes.push(hash);
        block.names.branch_parents.push(branch_parent);
        block.names.branch_lengths.push(branch_length);
        number
    }

    fn frame(&mut self, frame: &Frame, block: &mut Block) -> u32 {
        let next = self.frames.len() as u32;
        *self.frames.entry(frame.hash).or_insert_with(|| {
            block.names.frames.push(FrameRecord {
                name: frame.name.to_string(),
                module: frame.module.to_string(),
                kind: frame.kind.into(),
                flaw: frame.flaw.map_or(0, |reason| reason as u32),
            });
            next
        })
    }
}
