//! The column `names`: the functions, sites, stacks and source lines that are new in a block.
//!
//! A *site* is a function, and perhaps a place in it. Stacks are a prefix tree of sites, whose root is
//! node 0. Each of these is numbered in the order that it appears in the partition.
//!
//! The column is cut into chunks that are compressed one by one, so that a query unpacks only those
//! that its samples lead to.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use anyhow::{Context, Result};
use foldhash::HashMap;
use model::{Line, Source};
use prost::{Message, bytes::Bytes};

use super::format::compressor;

/// Each makes some 10 KiB. Smaller chunks would compress badly.
const FUNCTIONS_PER_CHUNK: usize = 256;
const SITES_PER_CHUNK: usize = 4096;
const STACKS_PER_CHUNK: usize = 512;
const SOURCES_PER_CHUNK: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub function: u32,
    /// As `Location::offset_code` gives it.
    pub offset_code: u32,
}

#[derive(Default)]
pub struct Names {
    /// The message `Functions`, and where each of its entries ends. Kept as strings, names would pin
    /// the pages of all the binaries that have come and gone since the block began.
    functions: Vec<u8>,
    function_ends: Vec<usize>,
    pub sites: Vec<Site>,
    pub branches: Branches,
    /// For sites and for the leaves of rows, also those of earlier blocks. An outermost function with
    /// no name has that of its site.
    pub sources: BTreeMap<Site, Source>,
}

#[derive(Clone, Message)]
pub struct FunctionRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub module: String,
    #[prost(enumeration = "model::FrameKind", tag = "3")]
    pub kind: i32,
    /// A `Reason`, or zero.
    #[prost(uint32, tag = "4")]
    pub flaw: u32,
    /// One more than the number of its binary, or zero.
    #[prost(uint32, tag = "5")]
    pub build: u32,
    #[prost(uint64, tag = "6")]
    pub start: u64,
}

/// The column in format 1, where it is both of these under one zstd, and each function is a site.
#[derive(Message)]
pub struct Functions {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<FunctionRecord>,
}

/// Each stack adds a branch of new nodes below an existing node, and ends at the last of them.
#[derive(Clone, Message)]
pub struct Branches {
    #[prost(uint32, repeated, tag = "2")]
    pub parents: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub lengths: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub sites: Vec<u32>,
}

#[derive(Message)]
pub struct Sites {
    /// Each is a step from the one before, or from zero.
    #[prost(sint64, repeated, tag = "1")]
    functions: Vec<i64>,
    #[prost(uint32, repeated, tag = "2")]
    offset_codes: Vec<u32>,
}

/// Each site has `depths` lines, innermost first. Names and files are indices into `texts`.
#[derive(Message)]
pub struct Sources {
    #[prost(message, required, tag = "1")]
    sites: Sites,
    #[prost(uint32, repeated, tag = "2")]
    depths: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    texts: Vec<String>,
    #[prost(uint32, repeated, tag = "4")]
    names: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    files: Vec<u32>,
    /// Each is relative to its start line.
    #[prost(sint64, repeated, tag = "6")]
    lines: Vec<i64>,
    #[prost(uint32, repeated, tag = "7")]
    start_lines: Vec<u32>,
}

/// The column in format 2. It is not compressed as a whole, and ends in a CRC-32.
#[derive(Message)]
pub struct Chunks {
    #[prost(message, repeated, tag = "1")]
    pub functions: Vec<Chunk>,
    #[prost(message, repeated, tag = "2")]
    pub sites: Vec<Chunk>,
    #[prost(message, repeated, tag = "3")]
    pub branches: Vec<Chunk>,
    #[prost(message, repeated, tag = "4")]
    pub sources: Vec<Chunk>,
}

#[derive(Message)]
pub struct Chunk {
    /// A message under zstd.
    #[prost(bytes = "bytes", tag = "1")]
    pub packed: Bytes,
    /// How many functions, sites or stacks it defines. For sources, how many functions they span.
    #[prost(uint32, tag = "2")]
    pub count: u32,
    /// For branches, how many nodes they add.
    #[prost(uint32, tag = "3")]
    pub nodes: u32,
    /// For sources, the lowest number among their functions.
    #[prost(uint32, tag = "4")]
    pub first_function: u32,
}

impl Names {
    /// About its size if nothing compressed.
    pub fn largest_size(&self) -> usize {
        let Branches { parents, sites, .. } = &self.branches;
        let lines = self.sources.values().flat_map(|source| source.iter());
        self.functions.len()
            + 4 * (self.sites.len() + parents.len() + sites.len())
            + lines.map(|line| 8 + line.function.len()).sum::<usize>()
    }

    pub fn add_function(&mut self, record: FunctionRecord) {
        self.functions.extend(Functions { entries: vec![record] }.encode_to_vec());
        self.function_ends.push(self.functions.len());
    }

    pub fn append(&mut self, later: Self) {
        self.function_ends.extend(later.function_ends.iter().map(|end| self.functions.len() + end));
        self.functions.extend(later.functions);
        self.sites.extend(later.sites);
        self.branches.parents.extend(later.branches.parents);
        self.branches.lengths.extend(later.branches.lengths);
        self.branches.sites.extend(later.branches.sites);
        self.sources.extend(later.sources);
    }

    pub fn pack(&self) -> Result<Vec<u8>> {
        let mut compressor = compressor()?;
        let mut chunk = |message: Vec<u8>, count: usize| {
            let packed = compressor.compress(&message)?.into();
            anyhow::Ok(Chunk { packed, count: count as u32, ..Chunk::default() })
        };
        let mut chunks = Chunks::default();
        let mut start = 0;
        for ends in self.function_ends.chunks(FUNCTIONS_PER_CHUNK) {
            let end = ends[ends.len() - 1];
            chunks.functions.push(chunk(self.functions[start..end].into(), ends.len())?);
            start = end;
        }
        for part in self.sites.chunks(SITES_PER_CHUNK) {
            chunks.sites.push(chunk(Sites::new(part.iter().copied()).encode_to_vec(), part.len())?);
        }
        let mut sites = self.branches.sites.iter().copied();
        let parents = self.branches.parents.chunks(STACKS_PER_CHUNK);
        for (parents, lengths) in parents.zip(self.branches.lengths.chunks(STACKS_PER_CHUNK)) {
            let nodes: u32 = lengths.iter().sum();
            let sites = sites.by_ref().take(nodes as usize).collect();
            let part = Branches { parents: parents.into(), lengths: lengths.into(), sites };
            chunks.branches.push(Chunk { nodes, ..chunk(part.encode_to_vec(), parents.len())? });
        }
        for part in Vec::from_iter(&self.sources).chunks(SOURCES_PER_CHUNK) {
            let first_function = part[0].0.function;
            let span = part[part.len() - 1].0.function - first_function + 1;
            let packed = chunk(Sources::new(part).encode_to_vec(), span as usize)?;
            chunks.sources.push(Chunk { first_function, ..packed });
        }
        let mut blob = chunks.encode_to_vec();
        blob.extend(crc32fast::hash(&blob).to_le_bytes());
        Ok(blob)
    }
}

impl Chunks {
    pub fn unpack(blob: &[u8]) -> Result<Self> {
        let is_sound =
            |(message, sum): &(&[u8], &[u8; 4])| crc32fast::hash(message).to_le_bytes() == **sum;
        let (message, _) =
            blob.split_last_chunk().filter(is_sound).context("a block of names is damaged")?;
        Ok(Self::decode(Bytes::copy_from_slice(message))?)
    }
}

impl Sites {
    fn new(sites: impl Iterator<Item = Site>) -> Self {
        let mut packed = Self::default();
        let mut last = 0;
        for site in sites {
            packed.functions.push(i64::from(site.function) - last);
            packed.offset_codes.push(site.offset_code);
            last = site.function.into();
        }
        packed
    }

    pub fn iter(&self) -> impl Iterator<Item = Site> {
        self.functions.iter().zip(&self.offset_codes).scan(
            0_u32,
            |function, (&step, &offset_code)| {
                *function = function.wrapping_add(step as u32);
                Some(Site { function: *function, offset_code })
            },
        )
    }
}

impl Sources {
    fn new(sources: &[(&Site, &Source)]) -> Self {
        let mut packed =
            Self { sites: Sites::new(sources.iter().map(|(site, _)| **site)), ..Self::default() };
        let mut indices = HashMap::default();
        let mut index = |text: &Arc<str>| {
            *indices.entry(text.clone()).or_insert_with(|| {
                packed.texts.push(text.to_string());
                packed.texts.len() as u32 - 1
            })
        };
        for (_, source) in sources {
            packed.depths.push(source.len() as u32);
            for line in source.iter() {
                packed.names.push(index(&line.function));
                packed.files.push(index(&line.file));
                packed.lines.push(i64::from(line.line) - i64::from(line.start_line));
                packed.start_lines.push(line.start_line);
            }
        }
        packed
    }
}

/// A chunk of sources whose columns are known to fit each other.
pub struct SourceColumns {
    columns: Sources,
    texts: Vec<Arc<str>>,
    /// Where the lines of each site start, and where the last ends.
    starts: Vec<u32>,
}

impl SourceColumns {
    pub fn new(mut columns: Sources) -> Option<Self> {
        let texts = Vec::from_iter(columns.texts.drain(..).map(Arc::<str>::from));
        let mut starts = vec![0_u32];
        for &depth in &columns.depths {
            starts.push(starts[starts.len() - 1].checked_add(depth)?);
        }
        let Sources { names, files, lines, start_lines, .. } = &columns;
        let lengths = [names.len(), files.len(), lines.len(), start_lines.len()];
        let fits = lengths.iter().all(|&len| len >= starts[starts.len() - 1] as usize)
            && names.iter().chain(files).all(|&index| (index as usize) < texts.len());
        fits.then_some(Self { columns, texts, starts })
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.columns.sites.iter().take(self.columns.depths.len())
    }

    /// `index` is the site's place among `sites`.
    fn lines_of(&self, index: u32) -> Range<usize> {
        self.starts[index as usize] as usize..self.starts[index as usize + 1] as usize
    }

    pub fn function_names(&self, index: u32) -> impl ExactSizeIterator<Item = &Arc<str>> + Clone {
        self.columns.names[self.lines_of(index)].iter().map(|&name| &self.texts[name as usize])
    }

    pub fn source(&self, index: u32) -> Source {
        let Sources { names, files, lines, start_lines, .. } = &self.columns;
        let line = |index: usize| Line {
            function: self.texts[names[index] as usize].clone(),
            file: self.texts[files[index] as usize].clone(),
            line: start_lines[index].wrapping_add(lines[index] as u32),
            start_line: start_lines[index],
        };
        self.lines_of(index).map(line).collect()
    }
}
