//! What the numbers of stacks in a partition's rows stand for, added up from its blocks.

use std::{collections::hash_map::Entry, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use model::{Build, Frame, Line, Node, Reason};
use rusqlite::Connection;

use super::{
    chunk_list::{Chunk, ChunkList},
    database,
    format::unpack,
    names::{Branches, Chunks, FunctionRecord, Functions, Site, Sites},
    source_index::SourceIndex,
    tree::Tree,
};
use crate::prefetch::prefetch;

/// A partition is closed long before it has this many.
const MAX_NODES: u32 = 1 << 28;
/// In place of the number of a stack's last function.
const NO_FUNCTION: u32 = u32::MAX;
const NOT_LOOKED_UP: u32 = u32::MAX - 1;

/// A stack of a partition, and the place in its last function: the two columns of a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackAt {
    pub stack: u32,
    pub leaf: u32,
}

/// Which places in one function a tree tells apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Places {
    All,
    /// Those with different inlined functions. Such a tree has far fewer frames.
    ByInlining,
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
    sources: SourceIndex,
    /// By stack.
    last_functions: Vec<u32>,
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
            self.functions
                .chunks
                .push(Chunk::packed(self.functions.next(chunk.count)?, chunk.packed));
        }
        for chunk in sites {
            self.sites.chunks.push(Chunk::packed(self.sites.next(chunk.count)?, chunk.packed));
        }
        for chunk in branches {
            self.add_nodes(chunk.nodes)?;
            self.stacks.chunks.push(Chunk::packed(self.stacks.next(chunk.count)?, chunk.packed));
        }
        for chunk in sources {
            let functions = chunk.first_function..chunk.first_function.saturating_add(chunk.count);
            self.sources.add(functions, chunk.packed);
        }
        Ok(())
    }

    fn extend_from_format_1(&mut self, blob: &[u8]) -> Result<()> {
        let functions = unpack::<Functions>(blob)?.entries;
        let numbers = self.functions.next(functions.len() as u32)?;
        let sites = numbers.clone().map(|function| Site { function, offset_code: 0 }).collect();
        self.functions.chunks.push(Chunk::unpacked(numbers.clone(), functions));
        self.sites.chunks.push(Chunk::unpacked(numbers, sites));

        let branches: Branches = unpack(blob)?;
        let stacks = self.stacks.next(branches.parents.len() as u32)?;
        let numbers = self.add_nodes(branches.sites.len() as u32)?;
        let nodes = Nodes::new(&branches, numbers).context("a stack has no parent")?;
        self.stacks.chunks.push(Chunk::unpacked(stacks, nodes));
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

    pub fn site_count(&self) -> u32 {
        self.sites.len()
    }

    /// For each stack, what `step` makes of its sites from the outermost on. `None` stands for damage.
    pub fn fold_stacks<T: Copy>(
        &mut self,
        root: T,
        mut step: impl FnMut(T, u32) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut of_nodes = vec![root];
        let mut of_stacks = vec![];
        for index in 0..self.node_ranges.len() {
            let Nodes { nodes, leaves } = self.nodes(index)?;
            for node in nodes {
                let value = step(of_nodes[node.parent as usize], node.frame);
                of_nodes.push(value.context("a stack lacks a frame")?);
            }
            of_stacks.extend(leaves.iter().map(|&leaf| of_nodes[leaf as usize]));
        }
        Ok(of_stacks)
    }

    /// The most that a tree of this many stacks takes, with the chunks that it needs.
    pub fn memory_needed(&self, stacks: usize) -> usize {
        let sources = self.sources.unpacked_len();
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
        self.stacks.chunks[index]
            .get(&mut self.decompressor, |branches| Nodes::new(&branches, numbers))
    }

    /// The last node of a stack. A stack with no frames has none.
    fn last_node(&mut self, stack: u32) -> Result<(u32, Option<Node>)> {
        let (index, place) = self.stacks.find(stack)?;
        let number = *self.nodes(index)?.leaves.get(place).context("a stack has no frames")?;
        if number == 0 {
            return Ok((0, None));
        }
        let index = match self.node_ranges[index].contains(&number) {
            true => index,
            false => self.node_ranges.partition_point(|numbers| numbers.end <= number),
        };
        let place = number - self.node_ranges[index].start;
        Ok((number, Some(self.nodes(index)?.nodes[place as usize])))
    }

    pub fn site(&mut self, number: u32) -> Result<Site> {
        let (index, place) = self.sites.find(number)?;
        let list = |sites: Sites| Some(sites.iter().collect());
        let sites = self.sites.chunks[index].get(&mut self.decompressor, list)?;
        sites.get(place).copied().context("a stack lacks a frame")
    }

    /// With its binary, if it has one.
    pub fn record(&mut self, function: u32) -> Result<(&FunctionRecord, Option<&Arc<Build>>)> {
        let (index, place) = self.functions.find(function)?;
        let list = |functions: Functions| Some(functions.entries);
        let functions = self.functions.chunks[index].get(&mut self.decompressor, list)?;
        let record = functions.get(place).context("a frame has no function")?;
        let build = |index| self.builds.get(index as usize).context("a function has no binary");
        Ok((record, record.build.checked_sub(1).map(build).transpose()?))
    }

    fn function(&mut self, number: u32) -> Result<Frame> {
        let (record, build) = self.record(number)?;
        let frame =
            Frame::new(record.kind(), &record.name, &record.module, Reason::from_code(record.flaw));
        Ok(match build {
            Some(build) => frame.in_build(build.clone(), record.start),
            None => frame,
        })
    }

    /// Unpacks the sources that have not been, and calls `found` with the site of each.
    pub fn read_sources(&mut self, found: impl FnMut(Site)) -> Result<()> {
        self.sources.read(None, found)
    }

    /// `function` is the frame of the site's function.
    fn frame(&mut self, function: &Frame, site: Site) -> Result<Frame> {
        let frame = function.at_offset_code(site.offset_code);
        if !frame.location.as_ref().is_some_and(|location| location.awaits_source()) {
            return Ok(frame);
        }
        let with_name = |line: &Line| match &*line.function {
            "" => Line { function: function.name.clone(), ..line.clone() },
            _ => line.clone(),
        };
        let source = self.sources.source(site)?.map(|it| it.iter().map(with_name).collect());
        Ok(frame.with_source(source.as_ref()))
    }

    /// A site that stands for all those in its function that have the same inlined functions.
    fn coarse_site(&mut self, site: Site) -> Result<Site> {
        let may_inline = site.offset_code != 0
            && self.record(site.function)?.1.is_some_and(|build| build.has_sources);
        let coarse = if may_inline { self.sources.coarse_code(site)? } else { Some(0) };
        Ok(Site { offset_code: coarse.unwrap_or(site.offset_code), ..site })
    }

    /// One place that stands for all those in the stack's last function that have the same inlined
    /// functions as `at.leaf`. Where nothing is inlined, that is zero. `None` if the source is not known.
    pub fn coarse_leaf(&mut self, at: StackAt) -> Result<Option<u32>> {
        let site = self.leaf_site(at)?;
        site.map_or(Ok(Some(0)), |site| self.sources.coarse_code(site))
    }

    /// Gives each the place of `coarse_leaf`. One whose source is not known stays as it is.
    pub fn coarsen_leaves(&mut self, stacks: &mut [StackAt]) -> Result<()> {
        prefetch(stacks.iter().map(|at| self.last_functions.get(at.stack as usize).copied()));
        let mut sites = Vec::with_capacity(stacks.len());
        for &at in &*stacks {
            sites.push(self.leaf_site(at)?);
        }
        self.sources.prefetch(sites.iter().flatten().copied());
        for (at, site) in stacks.iter_mut().zip(sites) {
            let Some(site) = site else {
                at.leaf = 0;
                continue;
            };
            at.leaf = self.sources.coarse_code(site)?.unwrap_or(at.leaf);
        }
        Ok(())
    }

    #[inline]
    fn leaf_site(&mut self, at: StackAt) -> Result<Option<Site>> {
        let function = match self.last_functions.get(at.stack as usize) {
            _ if at.leaf == 0 => NO_FUNCTION,
            Some(&known) if known != NOT_LOOKED_UP => known,
            _ => self.look_up_last_functions(at.stack)?,
        };
        Ok((function != NO_FUNCTION).then_some(Site { function, offset_code: at.leaf }))
    }

    /// Gives that of `stack`. The others in its chunk cost little more while that is in the cache.
    #[cold]
    fn look_up_last_functions(&mut self, stack: u32) -> Result<u32> {
        let (index, _) = self.stacks.find(stack)?;
        let stacks = self.stacks.chunks[index].items.clone();
        let mut functions = vec![];
        for stack in stacks.clone() {
            functions.push(self.last_node(stack)?.1.map_or(NO_FUNCTION, |node| node.frame));
        }
        for site in functions.iter_mut().filter(|site| **site != NO_FUNCTION) {
            *site = self.site(*site)?.function;
        }
        let stacks = stacks.start as usize..stacks.end as usize;
        self.last_functions.resize(self.last_functions.len().max(stacks.end), NOT_LOOKED_UP);
        self.last_functions[stacks].copy_from_slice(&functions);
        Ok(self.last_functions[stack as usize])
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
    pub fn tree(&mut self, stacks: &[StackAt], places: Places) -> Result<Tree> {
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
        let mut is_used = vec![false; self.sites.len() as usize];
        for index in 0..self.node_ranges.len() {
            let numbers =
                self.node_ranges[index].start as usize..self.node_ranges[index].end as usize;
            if !is_needed[numbers.clone()].contains(&true) {
                continue;
            }
            for (number, node) in
                numbers.zip(&self.nodes(index)?.nodes).filter(|it| is_needed[it.0])
            {
                *is_used.get_mut(node.frame as usize).context("a stack lacks a frame")? = true;
                new_numbers[number] = tree.nodes.len() as u32;
                tree.nodes.push(Node { parent: new_numbers[node.parent as usize], ..*node });
            }
        }
        // For each site of the partition, its number in the tree.
        let mut frames = vec![0; is_used.len()];
        for number in (0..is_used.len()).filter(|&number| is_used[number]) {
            let site = self.site(number as u32)?;
            let site = if places == Places::All { site } else { self.coarse_site(site)? };
            frames[number] = sites.number(site);
        }
        tree.nodes[1..].iter_mut().for_each(|node| node.frame = frames[node.frame as usize]);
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
