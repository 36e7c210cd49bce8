//! What the numbers of stacks in a partition's rows stand for, added up from its blocks.

use std::{collections::hash_map::Entry, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use model::{Build, Frame, Line, Node, Reason, Source};
use rusqlite::Connection;

use super::{
    chunk_list::{Chunk, ChunkList},
    database,
    format::unpack,
    names::{Branches, Chunks, FunctionRecord, Functions, Site, Sites, Sources},
    tree::Tree,
};

/// A partition is closed long before it has this many.
const MAX_NODES: u32 = 1 << 28;

/// A stack of a partition, and the place in its last function: the two columns of a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackAt {
    pub stack: u32,
    pub leaf: u32,
}

/// A chunk of branches. A node's `frame` is the number of a site.
struct Nodes {
    nodes: Vec<Node>,
    /// The node at which each stack ends.
    leaves: Vec<u32>,
}

#[derive(Default)]
pub struct Dictionary {
    pub builds: Vec<Arc<Build>>,
    functions: ChunkList<Vec<FunctionRecord>>,
    sites: ChunkList<Vec<Site>>,
    stacks: ChunkList<Nodes>,
    /// The numbers of the nodes in each chunk of `stacks`.
    node_ranges: Vec<Range<u32>>,
    /// The items of each are the functions that it may have sources for.
    unread_sources: Vec<Chunk<Vec<(Site, Source)>>>,
    /// By function, and sorted by offset code.
    sources: HashMap<u32, Vec<(u32, Source)>>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl Dictionary {
    pub fn read(connection: &Connection, builds: Vec<Arc<Build>>) -> Result<Self> {
        let version = database::version(connection)?;
        let mut dictionary = Self { builds, ..Self::default() };
        let mut statement = connection.prepare("SELECT names FROM blocks ORDER BY id")?;
        let mut blocks = statement.query([])?;
        while let Some(block) = blocks.next()? {
            dictionary.extend(block.get_ref(0)?.as_blob()?, version)?;
        }
        Ok(dictionary)
    }

    /// Adds the column `names` of a block.
    pub fn extend(&mut self, blob: &[u8], version: i32) -> Result<()> {
        if version == 1 {
            return self.extend_from_format_1(blob);
        }
        let Chunks { functions, sites, branches, sources } = Chunks::unpack(blob)?;
        for chunk in functions {
            self.functions.0.push(Chunk::packed(self.functions.next(chunk.count)?, chunk.packed));
        }
        for chunk in sites {
            self.sites.0.push(Chunk::packed(self.sites.next(chunk.count)?, chunk.packed));
        }
        for chunk in branches {
            self.add_nodes(chunk.nodes)?;
            self.stacks.0.push(Chunk::packed(self.stacks.next(chunk.count)?, chunk.packed));
        }
        for chunk in sources {
            let functions = chunk.first_function..chunk.first_function.saturating_add(chunk.count);
            self.unread_sources.push(Chunk::packed(functions, chunk.packed));
        }
        Ok(())
    }

    fn extend_from_format_1(&mut self, blob: &[u8]) -> Result<()> {
        let functions = unpack::<Functions>(blob)?.entries;
        let numbers = self.functions.next(functions.len() as u32)?;
        let sites = numbers.clone().map(|function| Site { function, offset_code: 0 }).collect();
        self.functions.0.push(Chunk::unpacked(numbers.clone(), functions));
        self.sites.0.push(Chunk::unpacked(numbers, sites));

        let branches: Branches = unpack(blob)?;
        let stacks = self.stacks.next(branches.parents.len() as u32)?;
        let numbers = self.add_nodes(branches.sites.len() as u32)?;
        let nodes = Nodes::new(&branches, numbers).context("a stack has no parent")?;
        self.stacks.0.push(Chunk::unpacked(stacks, nodes));
        Ok(())
    }

    fn node_count(&self) -> u32 {
        self.node_ranges.last().map_or(1, |last| last.end)
    }

    fn add_nodes(&mut self, count: u32) -> Result<Range<u32>> {
        let numbers = self.node_count()..self.node_count().saturating_add(count);
        ensure!(numbers.end <= MAX_NODES, "it has too many stacks");
        self.node_ranges.push(numbers.clone());
        Ok(numbers)
    }

    pub fn stack_count(&self) -> u32 {
        self.stacks.len()
    }

    /// The most that a tree of this many stacks takes, with the chunks that it needs.
    pub fn memory_needed(&self, stacks: usize) -> usize {
        let sources: usize = self.unread_sources.iter().map(Chunk::unpacked_len).sum();
        let names = self.functions.unpacked_len() + 5 * self.sites.unpacked_len() + sources;
        let all = 12 * names + 8 * self.stacks.unpacked_len();
        5 * self.node_count() as usize + all.min(stacks.saturating_mul(1 << 20))
    }

    /// How much of the stacks has not been unpacked.
    #[cfg(test)]
    pub fn packed_bytes(&self) -> usize {
        self.stacks.unpacked_len()
    }

    /// `index` is the place of a chunk.
    fn nodes(&mut self, index: usize) -> Result<&Nodes> {
        let numbers = self.node_ranges[index].clone();
        self.stacks.0[index].get(&mut self.decompressor, |branches| Nodes::new(&branches, numbers))
    }

    /// The last node of a stack. A stack with no frames has none.
    fn last_node(&mut self, stack: u32) -> Result<(u32, Option<Node>)> {
        let (index, place) = self.stacks.find(stack)?;
        let number = *self.nodes(index)?.leaves.get(place).context("a stack has no frames")?;
        if number == 0 {
            return Ok((0, None));
        }
        let index = self.node_ranges.partition_point(|numbers| numbers.end <= number);
        let place = number - self.node_ranges[index].start;
        Ok((number, Some(self.nodes(index)?.nodes[place as usize])))
    }

    fn site(&mut self, number: u32) -> Result<Site> {
        let (index, place) = self.sites.find(number)?;
        let list = |sites: Sites| Some(sites.iter().collect());
        let sites = self.sites.0[index].get(&mut self.decompressor, list)?;
        sites.get(place).copied().context("a stack lacks a frame")
    }

    fn function(&mut self, number: u32) -> Result<Frame> {
        let (index, place) = self.functions.find(number)?;
        let list = |functions: Functions| Some(functions.entries);
        let functions = self.functions.0[index].get(&mut self.decompressor, list)?;
        let record = functions.get(place).context("a frame has no function")?;
        let frame =
            Frame::new(record.kind(), &record.name, &record.module, Reason::from_code(record.flaw));
        let Some(build) = record.build.checked_sub(1) else { return Ok(frame) };
        let build = self.builds.get(build as usize).context("a function has no binary")?;
        Ok(frame.in_build(build.clone(), record.start))
    }

    /// Unpacks the sources that may be of this function, or all. Gives the sites that they are for.
    pub fn read_sources(&mut self, function: Option<u32>) -> Result<Vec<Site>> {
        let mut sites = vec![];
        let is_wanted = |chunk: &mut Chunk<_>| function.is_none_or(|it| chunk.items.contains(&it));
        for mut chunk in self.unread_sources.extract_if(.., is_wanted) {
            for (site, source) in
                chunk.get(&mut self.decompressor, |sources: Sources| sources.list())?
            {
                let known = self.sources.entry(site.function).or_default();
                let place = known.partition_point(|(code, _)| *code < site.offset_code);
                known.insert(place, (site.offset_code, source.clone()));
                sites.push(*site);
            }
        }
        Ok(sites)
    }

    fn sources_of(&mut self, function: u32) -> Result<&[(u32, Source)]> {
        self.read_sources(Some(function))?;
        Ok(self.sources.get(&function).map_or(&[], Vec::as_slice))
    }

    /// `function` is the frame of the site's function.
    fn frame(&mut self, function: &Frame, site: Site) -> Result<Frame> {
        let frame = function.at_offset_code(site.offset_code);
        if !frame.location.as_ref().is_some_and(|location| location.awaits_source()) {
            return Ok(frame);
        }
        let sources = self.sources_of(site.function)?;
        let Ok(index) = sources.binary_search_by_key(&site.offset_code, |(code, _)| *code) else {
            return Ok(frame);
        };
        let with_name = |line: &Line| match &*line.function {
            "" => Line { function: function.name.clone(), ..line.clone() },
            _ => line.clone(),
        };
        Ok(frame.with_source(Some(&sources[index].1.iter().map(with_name).collect())))
    }

    /// One place that stands for all those in the stack's last function that have the same inlined
    /// functions as `at.leaf`. Where nothing is inlined, that is zero. `None` if the source is not known.
    pub fn coarse_leaf(&mut self, at: StackAt) -> Result<Option<u32>> {
        if at.leaf == 0 {
            return Ok(Some(0));
        }
        let Some(node) = self.last_node(at.stack)?.1 else { return Ok(Some(0)) };
        let function = self.site(node.frame)?.function;
        let sources = self.sources_of(function)?;
        let own = sources
            .binary_search_by_key(&at.leaf, |(code, _)| *code)
            .map(|index| &sources[index].1);
        let Ok(own) = own else { return Ok(None) };
        if own.len() <= 1 {
            return Ok(Some(0));
        }
        let is_alike = |other: &Source| {
            other.len() == own.len()
                && other.iter().zip(&**own).all(|(a, b)| a.function == b.function)
        };
        Ok(sources.iter().find(|(_, other)| is_alike(other)).map(|(code, _)| *code))
    }

    pub fn frames(&mut self, sites: &[Site]) -> Result<Vec<Frame>> {
        let mut functions = HashMap::default();
        let frames = sites.iter().map(|&site| {
            let function = match functions.entry(site.function) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.function(site.function)?),
            };
            self.frame(function, site)
        });
        frames.collect()
    }

    /// A tree of just these stacks, numbered in this order.
    pub fn tree(&mut self, stacks: &[StackAt]) -> Result<Tree> {
        let mut sites = SiteNumbers::default();
        // Each stack ends at a node, or at a new one below it.
        let mut ends = vec![];
        for at in stacks {
            ends.push(match self.last_node(at.stack)? {
                (_, Some(node)) if at.leaf != 0 => (
                    node.parent,
                    Some(sites.number(Site { offset_code: at.leaf, ..self.site(node.frame)? })),
                ),
                (number, _) => (number, None),
            });
        }
        let is_needed = self.nodes_on_paths(ends.iter().map(|(node, _)| *node))?;

        let mut tree = Tree::default();
        let mut new_numbers = vec![0; is_needed.len()];
        // For each site of the partition, one more than its number in the tree.
        let mut frames = vec![0; self.sites.len() as usize];
        for index in 0..self.node_ranges.len() {
            let numbers = self.node_ranges[index].clone();
            for number in numbers.clone().filter(|&number| is_needed[number as usize]) {
                let node = self.nodes(index)?.nodes[(number - numbers.start) as usize];
                let frame = frames.get_mut(node.frame as usize).context("a stack lacks a frame")?;
                if *frame == 0 {
                    *frame = 1 + sites.number(self.site(node.frame)?);
                }
                new_numbers[number as usize] = tree.nodes.len() as u32;
                tree.nodes
                    .push(Node { parent: new_numbers[node.parent as usize], frame: *frame - 1 });
            }
        }
        for (node, leaf) in ends {
            let parent = new_numbers[node as usize];
            tree.leaves.push(if leaf.is_some() { tree.nodes.len() as u32 } else { parent });
            tree.nodes.extend(leaf.map(|frame| Node { parent, frame }));
        }
        tree.frames = self.frames(&sites.list)?;
        Ok(tree)
    }

    /// For each node, whether it is one of `ends` or an ancestor of one. This takes one pass over the
    /// nodes, because following each path would miss the CPU's cache at every step.
    fn nodes_on_paths(&mut self, ends: impl Iterator<Item = u32>) -> Result<Vec<bool>> {
        let mut is_on_path = vec![false; self.node_count() as usize];
        ends.for_each(|node| is_on_path[node as usize] = true);
        for index in (0..self.node_ranges.len()).rev() {
            let Range { start, end } = self.node_ranges[index];
            if is_on_path[start as usize..end as usize].contains(&true) {
                for (number, node) in (start..end).zip(&self.nodes(index)?.nodes).rev() {
                    is_on_path[node.parent as usize] |= is_on_path[number as usize];
                }
            }
        }
        Ok(is_on_path)
    }
}

#[derive(Default)]
struct SiteNumbers {
    list: Vec<Site>,
    numbers: HashMap<Site, u32>,
}

impl SiteNumbers {
    fn number(&mut self, site: Site) -> u32 {
        *self.numbers.entry(site).or_insert_with(|| {
            self.list.push(site);
            self.list.len() as u32 - 1
        })
    }
}

impl Nodes {
    /// `None` unless the branches have exactly these nodes, each after its parent.
    fn new(branches: &Branches, numbers: Range<u32>) -> Option<Self> {
        let mut sites = branches.sites.iter();
        let mut nodes = Vec::with_capacity(sites.len());
        let mut leaves = Vec::with_capacity(branches.parents.len());
        for (&(mut parent), &length) in branches.parents.iter().zip(&branches.lengths) {
            if parent >= numbers.start + nodes.len() as u32 {
                return None;
            }
            for _ in 0..length {
                nodes.push(Node { parent, frame: *sites.next()? });
                parent = numbers.start + nodes.len() as u32 - 1;
            }
            leaves.push(parent);
        }
        (nodes.len() == numbers.len()).then_some(Self { nodes, leaves })
    }
}
