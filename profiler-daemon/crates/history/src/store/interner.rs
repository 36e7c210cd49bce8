//! Numbers the processes, threads, frames and stacks of one partition, and defines each new one.

use std::{collections::hash_map::Entry, rc::Rc};

use foldhash::HashMap;
use model::{Frame, Process, SampleHead, name_of, stack_hash};

use super::format::{Block, ProcessRecord, ThreadRecord};

/// Set in `Interner::nodes` on the first node of a branch.
const STARTS_BRANCH: u32 = 1 << 31;

#[derive(Default)]
pub struct Interner {
    /// By id, each process's number and a hash of its last written record. Holding the record
    /// itself would keep dead processes in memory.
    processes: HashMap<u64, (u32, u64)>,
    /// The processes seen since the last commit, so that each is hashed once and not for each sample.
    recent: HashMap<u64, (u32, Rc<Process>)>,
    threads: HashMap<(u32, u32, [u8; 16]), u32>,
    frames: HashMap<u64, u32>,
    /// The frame of each node after the root. A branch's nodes follow each other.
    nodes: Vec<u32>,
    /// The first node of each branch, by its parent and frame.
    branches: HashMap<(u32, u32), u32>,
    stacks: HashMap<u64, u32>,
}

impl Interner {
    pub fn bytes(&self) -> usize {
        4 * self.nodes.capacity()
            + 13 * self.branches.capacity()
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

    /// `frames` start at the leaf. A stack that has been seen costs one look-up.
    pub fn stack(&mut self, frames: &[Rc<Frame>], block: &mut Block) -> u32 {
        let hash = stack_hash(frames.iter().map(|frame| frame.hash));
        let number = self.stacks.len() as u32;
        match self.stacks.entry(hash) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place.insert(number),
        };
        let path: Vec<_> = frames.iter().rev().map(|frame| self.frame(frame, block)).collect();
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
        block.names.node_frames.extend(branch);
        block.stack_hashes.push(hash);
        block.names.branch_parents.push(parent);
        block.names.branch_lengths.push(branch.len() as u32);
        number
    }

    fn child(&self, parent: u32, frame: u32) -> Option<u32> {
        if self.nodes.get(parent as usize) == Some(&frame) {
            return Some(parent + 1);
        }
        self.branches.get(&(parent, frame)).copied()
    }

    fn frame(&mut self, frame: &Frame, block: &mut Block) -> u32 {
        let next = self.frames.len() as u32;
        *self.frames.entry(frame.hash).or_insert_with(|| {
            block.names.frames.push(frame.into());
            next
        })
    }
}
