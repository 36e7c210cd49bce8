//! What the numbers in a partition's rows stand for, added up from its blocks.

use anyhow::{Context, Result, ensure};
use model::{Frame, Labels, Node, Process, Reason, Thread};

use super::format::{FrameRecord, Keys, Names};

/// Takes the processes and threads out of `keys`. Each process gets the labels of `host`.
pub fn add_processes_and_threads(
    keys: &mut Keys,
    host: &Labels,
    processes: &mut Vec<Process>,
    threads: &mut Vec<(u32, Thread)>,
) -> Result<()> {
    for mut record in keys.processes.drain(..) {
        record.labels.extend(host.clone());
        let process = Process {
            id: record.id,
            pid: record.pid,
            ns_pid: record.ns_pid,
            name: record.name,
            labels: record.labels,
            advice: record.advice,
        };
        match record.number as usize {
            number if number == processes.len() => processes.push(process),
            number => *processes.get_mut(number).context("a process is out of order")? = process,
        }
    }
    for record in keys.threads.drain(..) {
        ensure!((record.process as usize) < processes.len(), "a thread has no process");
        threads.push((
            record.process,
            Thread { tid: record.tid, ns_tid: record.ns_tid, name: record.name },
        ));
    }
    Ok(())
}

/// The stacks of a partition as a prefix tree.
#[derive(Clone)]
pub struct Tree {
    frames: Vec<FrameRecord>,
    /// No two have the same parent and frame.
    pub nodes: Vec<Node>,
    /// The node at which each stack ends.
    pub leaves: Vec<u32>,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new([].into_iter(), vec![Node::default()], vec![])
    }
}

impl Tree {
    pub fn new(frames: impl Iterator<Item = Frame>, nodes: Vec<Node>, leaves: Vec<u32>) -> Self {
        Self { frames: frames.map(|frame| (&frame).into()).collect(), nodes, leaves }
    }

    pub(super) fn extend(&mut self, names: Names) -> Result<()> {
        self.frames.extend(names.frames);
        let mut node_frames =
            names.node_frames.iter().filter(|&&frame| (frame as usize) < self.frames.len());
        self.nodes.reserve(names.node_frames.len());
        for (&(mut parent), &length) in names.branch_parents.iter().zip(&names.branch_lengths) {
            ensure!((parent as usize) < self.nodes.len(), "a stack has no parent");
            for _ in 0..length {
                let frame = *node_frames.next().context("a stack lacks a frame")?;
                self.nodes.push(Node { parent, frame });
                parent = self.nodes.len() as u32 - 1;
            }
            self.leaves.push(parent);
        }
        Ok(())
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// About how much memory one more copy of the frames takes.
    pub fn frame_bytes(&self) -> usize {
        self.frames.iter().map(|frame| frame.name.len() + frame.module.len() + 200).sum()
    }

    pub fn frame(&self, number: u32) -> Frame {
        let record = &self.frames[number as usize];
        Frame::new(record.kind(), &record.name, &record.module, Reason::from_code(record.flaw))
    }

    pub fn flaw(&self, number: u32) -> Option<Reason> {
        Reason::from_code(self.frames[number as usize].flaw)
    }

    /// The numbers of a stack's frames, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        Node::path(&self.nodes, self.leaves[stack as usize])
    }
}
