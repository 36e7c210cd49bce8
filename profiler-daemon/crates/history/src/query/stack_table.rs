//! The stacks of many partitions as one tree. Stacks are matched by their hashes, so a partition's
//! names are unpacked only if it has a stack that no earlier one had.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use model::{Effect, Frame, FrameKind, Reason, ThreadState, TreeBuilder};

use super::{
    frame_view::FrameView,
    profile::{Flaws, UnnamedCode},
    selection::Selection,
    stack_filter::{Matches, StackFilter},
    symbols,
};
use crate::{
    budget,
    prefetch::{BATCH, PrefetchMap, prefetch},
    store::{Snapshot, Tree},
};

/// In a list of numbers, marks an item that has not been given one.
pub const UNSET: u32 = u32::MAX;
/// The number of the stack with no frames.
pub const EMPTY_STACK: u32 = 0;

#[derive(Clone, Copy, PartialEq)]
pub struct Stack {
    pub node: u32,
    pub state: ThreadState,
    pub flaws: Flaws,
    /// If its own function has no name, an index into `StackTable::unnamed`.
    pub unnamed: Option<u32>,
    /// Whether the source of one of its frames had not been looked up yet.
    pub awaits_source: bool,
    /// Whether a debug file named its last function, in which its place is not known.
    pub lacks_leaf: bool,
    pub matches: Matches,
}

pub struct StackTable {
    pub frames: Vec<Frame>,
    pub tree: TreeBuilder,
    pub stacks: Vec<Stack>,
    pub unnamed: Vec<UnnamedCode>,
    view: FrameView,
    filter: StackFilter,
    /// By the hash of a function's frame.
    known_matches: HashMap<u64, Matches>,
    frames_by_hash: HashMap<u64, u32>,
    stacks_by_hash: PrefetchMap<u32>,
    unnamed_numbers: HashMap<UnnamedCode, u32>,
    /// The latest stack that ends at each node, or `UNSET`. A stack has another hash after each
    /// restart, and for each place in its functions.
    stacks_by_node: Vec<u32>,
}

/// What a frame of a partition has become in this table. It is read for every node, and so kept small.
struct Imported {
    /// The number of its own function's frame in this table, and a part of a list that has those of
    /// the inlined ones.
    shown: u32,
    inlined: Range<u32>,
    kind: FrameKind,
    /// The state of a thread whose stack ends in this frame.
    state: ThreadState,
    flaw: Option<Reason>,
    unnamed: Option<u32>,
    awaits_source: bool,
    lacks_place: bool,
    is_type: bool,
    matches: Matches,
}

/// All of a stack but its node. Most nodes have the same as their parent.
#[derive(Clone, Copy, PartialEq)]
struct Traits {
    stack: Stack,
    /// As `Stack::unnamed`, for the innermost frame outside the kernel. Every wait ends in the
    /// scheduler, so that is its own function.
    unnamed_in_user_code: Option<u32>,
}

impl Traits {
    fn with(mut self, frame: &Imported) -> Self {
        if let Some(flaw) = frame.flaw {
            self.stack.flaws[usize::from(flaw.effect() == Effect::Unnamed)] = Some(flaw);
        }
        if matches!(frame.kind, FrameKind::Native | FrameKind::Managed) {
            self.unnamed_in_user_code = frame.unnamed;
        }
        let is_own_function = frame.state == ThreadState::Running && !frame.is_type;
        self.stack = Stack {
            state: frame.state,
            unnamed: if is_own_function { frame.unnamed } else { self.unnamed_in_user_code },
            awaits_source: self.stack.awaits_source || frame.awaits_source,
            lacks_leaf: frame.lacks_place,
            matches: self.stack.matches | frame.matches,
            ..self.stack
        };
        self
    }
}

impl Default for StackTable {
    fn default() -> Self {
        Self::new(&Selection::default())
    }
}

impl StackTable {
    pub fn new(selection: &Selection) -> Self {
        let empty = Stack {
            node: 0,
            state: ThreadState::Running,
            flaws: Flaws::default(),
            unnamed: None,
            awaits_source: false,
            lacks_leaf: false,
            matches: 0,
        };
        Self {
            frames: vec![],
            tree: TreeBuilder::default(),
            stacks: vec![empty],
            unnamed: vec![],
            view: selection.view.clone(),
            filter: selection.stack_filter.clone(),
            known_matches: HashMap::default(),
            frames_by_hash: HashMap::default(),
            stacks_by_hash: PrefetchMap::default(),
            unnamed_numbers: HashMap::default(),
            stacks_by_node: vec![],
        }
    }

    /// Whether the stack with this number passes the selection's stack filter.
    pub fn is_kept(&self, stack: u32) -> bool {
        self.filter.keeps(self.stacks[stack as usize].matches)
    }

    /// Adds those of a partition's stacks that are used. Returns the number that each of its stacks
    /// has in this table, or `UNSET` for an unused one.
    pub fn import(&mut self, snapshot: &Snapshot, is_used: &[bool]) -> Result<Vec<u32>> {
        let mut numbers = vec![UNSET; is_used.len()];
        let mut new_stacks = vec![];
        let hash = |&stack: &u32| snapshot.stack_hashes[stack as usize];
        let used = Vec::from_iter((0..is_used.len() as u32).filter(|&it| is_used[it as usize]));
        for batch in used.chunks(BATCH) {
            self.stacks_by_hash.prefetch(batch.iter().map(hash));
            for stack in batch {
                match self.stacks_by_hash.get(hash(stack)) {
                    Some(number) => numbers[*stack as usize] = number,
                    None => new_stacks.push(*stack),
                }
            }
        }
        if new_stacks.is_empty() {
            return Ok(numbers);
        }

        let tree = snapshot.tree(&new_stacks, self.view.places())?;
        let frame_bytes: usize = tree.frames.iter().map(Frame::bytes).sum();
        let stack_bytes =
            100 * new_stacks.len() + self.stacks_by_hash.bytes_to_add(new_stacks.len());
        budget::reserve(45 * tree.nodes.len() + stack_bytes + frame_bytes)?;
        if let Some(symbols) = &self.view.symbols {
            symbols::add_sources(&**symbols, &tree.frames);
        }
        let ends = self.copy_nodes(&tree);
        self.stacks_by_hash.reserve(new_stacks.len());
        self.stacks_by_node.resize(self.tree.nodes.len(), UNSET);
        self.stacks.reserve(new_stacks.len());
        for (batch, ends) in new_stacks.chunks(BATCH).zip(ends.chunks(BATCH)) {
            self.stacks_by_hash.prefetch(batch.iter().map(hash));
            prefetch(ends.iter().map(|end| self.stacks_by_node[end.node as usize]));
            for (stack, &new) in batch.iter().zip(ends) {
                numbers[*stack as usize] = self.add_stack(hash(stack), new);
            }
        }
        Ok(numbers)
    }

    fn add_stack(&mut self, hash: u64, new: Stack) -> u32 {
        let number = &mut self.stacks_by_node[new.node as usize];
        let traits = |it: &Stack| (it.unnamed, it.awaits_source, it.lacks_leaf, it.matches);
        if self.stacks.get(*number as usize).is_none_or(|known| traits(known) != traits(&new)) {
            *number = self.stacks.len() as u32;
            self.stacks.push(new);
        }
        // A later partition may have the source.
        if !new.awaits_source {
            self.stacks_by_hash.insert(hash, *number);
        }
        *number
    }

    /// Returns the stacks of `tree`.
    fn copy_nodes(&mut self, tree: &Tree) -> Vec<Stack> {
        let mut inlined = vec![];
        let frames =
            Vec::from_iter(tree.frames.iter().map(|frame| self.import_frame(frame, &mut inlined)));
        let empty = self.stacks[EMPTY_STACK as usize];
        let mut traits = vec![Traits { stack: empty, unnamed_in_user_code: None }];
        // For each node, its number in this table and an index into `traits`.
        let mut ends = Vec::with_capacity(tree.nodes.len());
        ends.push((0, 0));
        self.tree.reserve(tree.nodes.len(), tree.leaves.len());
        for batch in tree.nodes[1..].chunks(BATCH) {
            prefetch(batch.iter().map(|node| frames[node.frame as usize].shown));
            // Most parents are just before their node, and the others are the ones that miss.
            let parents = batch.iter().filter_map(|node| ends.get(node.parent as usize));
            prefetch(parents.map(|&(copy, _)| self.tree.nodes[copy as usize]));
            for node in batch {
                let frame = &frames[node.frame as usize];
                let (parent, mut index) = ends[node.parent as usize];
                let mut copy = self.tree.child(parent, frame.shown);
                for &shown in &inlined[frame.inlined.start as usize..frame.inlined.end as usize] {
                    copy = self.tree.child(copy, shown);
                }
                let own = traits[index as usize].with(frame);
                if own != traits[index as usize] {
                    index = traits.len() as u32;
                    traits.push(own);
                }
                ends.push((copy, index));
            }
        }
        let stack = |(node, index): (u32, u32)| Stack { node, ..traits[index as usize].stack };
        tree.leaves.iter().map(|&leaf| stack(ends[leaf as usize])).collect()
    }

    fn import_frame(&mut self, frame: &Frame, numbers: &mut Vec<u32>) -> Imported {
        let shown = self.view.expand(frame);
        let location = frame.location.as_deref();
        let why = shown.last().filter(|innermost| innermost.is_unnamed()).and_then(|it| it.flaw);
        let unnamed = why.map(|why| {
            let build_id = location.map(|location| location.build.hex_id()).unwrap_or_default();
            let code = UnnamedCode { module: frame.module.clone(), build_id, why };
            *self.unnamed_numbers.entry(code).or_insert_with_key(|code| {
                self.unnamed.push(code.clone());
                self.unnamed.len() as u32 - 1
            })
        });
        let flaw = shown[0].flaw;
        let mut added = shown.into_iter().map(|frame| self.add_frame(frame));
        let shown = added.next().expect("a frame is shown as at least one");
        let start = numbers.len() as u32;
        numbers.extend(added);
        let wants_sources = self.view.lines || !self.view.no_inline;
        Imported {
            shown,
            inlined: start..numbers.len() as u32,
            kind: frame.kind,
            state: ThreadState::of_leaf(frame),
            flaw,
            unnamed,
            is_type: frame.is_type(),
            matches: self.matches(frame),
            awaits_source: wants_sources && location.is_some_and(|it| it.awaits_source()),
            lacks_place: wants_sources
                && location.is_some_and(|it| it.address.is_none() && it.source.get().is_some()),
        }
    }

    /// Goes by the functions that the frame stands for, so that every format gets the same stacks.
    fn matches(&mut self, frame: &Frame) -> Matches {
        if self.filter.is_empty() {
            return 0;
        }
        let view = |lines| FrameView { lines, keeps_locations: false, ..self.view.clone() };
        let mut functions = view(false).expand(frame);
        if self.view.lines {
            functions.extend(view(true).expand(frame));
        }
        functions.iter().fold(0, |all, function| {
            let known = self.known_matches.entry(function.hash);
            all | *known.or_insert_with(|| self.filter.matches(function))
        })
    }

    fn add_frame(&mut self, frame: Frame) -> u32 {
        let number = *self.frames_by_hash.entry(frame.hash).or_insert(self.frames.len() as u32);
        match self.frames.get_mut(number as usize) {
            Some(known) if known.source().is_none() && frame.source().is_some() => *known = frame,
            Some(known) => known.is_inlined &= frame.is_inlined,
            None => self.frames.push(frame),
        }
        number
    }
}
