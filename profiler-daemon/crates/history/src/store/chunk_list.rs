//! A list that is stored in chunks, each of which is unpacked when it is first needed.

use std::{cell::Cell, ops::Range};

use anyhow::{Context, Result};
use prost::{Message, bytes::Bytes};

use super::format::unpacked_len;

enum Content<T> {
    Packed(Bytes),
    Unpacked(T),
}

pub struct Chunk<T> {
    /// The numbers of the items that it is about.
    pub items: Range<u32>,
    content: Content<T>,
}

impl<T> Chunk<T> {
    pub fn packed(items: Range<u32>, packed: Bytes) -> Self {
        Self { items, content: Content::Packed(packed) }
    }

    pub fn unpacked(items: Range<u32>, content: T) -> Self {
        Self { items, content: Content::Unpacked(content) }
    }

    /// The size of its message, if that has yet to be unpacked.
    pub fn unpacked_len(&self) -> usize {
        match &self.content {
            Content::Packed(packed) => unpacked_len(packed),
            Content::Unpacked(_) => 0,
        }
    }

    /// `convert` gives `None` for a message that makes no sense.
    #[inline]
    pub fn get<M: Message + Default>(
        &mut self,
        decompressor: &mut zstd::bulk::Decompressor<'_>,
        convert: impl FnOnce(M) -> Option<T>,
    ) -> Result<&T> {
        if let Content::Packed(packed) = &self.content {
            self.content = Content::Unpacked(unpack(packed, decompressor, convert)?);
        }
        match &self.content {
            Content::Unpacked(content) => Ok(content),
            Content::Packed(_) => unreachable!("it has just been unpacked"),
        }
    }

    /// As `get`.
    pub fn take<M: Message + Default>(
        self,
        decompressor: &mut zstd::bulk::Decompressor<'_>,
        convert: impl FnOnce(M) -> Option<T>,
    ) -> Result<T> {
        match self.content {
            Content::Unpacked(content) => Ok(content),
            Content::Packed(packed) => unpack(&packed, decompressor, convert),
        }
    }
}

#[inline(never)]
fn unpack<M: Message + Default, T>(
    packed: &[u8],
    decompressor: &mut zstd::bulk::Decompressor<'_>,
    convert: impl FnOnce(M) -> Option<T>,
) -> Result<T> {
    let message = M::decode(&decompressor.decompress(packed, unpacked_len(packed))?[..])?;
    convert(message).context("a chunk of names is damaged")
}

/// Chunks whose items follow each other from zero.
pub struct ChunkList<T> {
    pub chunks: Vec<Chunk<T>>,
    last_found: Cell<usize>,
}

impl<T> Default for ChunkList<T> {
    fn default() -> Self {
        Self { chunks: vec![], last_found: Cell::new(0) }
    }
}

impl<T> ChunkList<T> {
    pub fn len(&self) -> u32 {
        self.chunks.last().map_or(0, |last| last.items.end)
    }

    /// The numbers for the next `count` items.
    pub fn next(&self, count: u32) -> Result<Range<u32>> {
        Ok(self.len()..self.len().checked_add(count).context("it has too many names")?)
    }

    /// The place of the chunk that has `item`, and that of the item within it.
    #[inline]
    pub fn find(&self, item: u32) -> Result<(usize, usize)> {
        // Items are often asked for in their order.
        if !self.chunks.get(self.last_found.get()).is_some_and(|chunk| chunk.items.contains(&item))
        {
            self.last_found.set(self.chunks.partition_point(|chunk| chunk.items.end <= item));
        }
        let index = self.last_found.get();
        let chunk = self.chunks.get(index).context("a stack or a frame is missing")?;
        Ok((index, (item - chunk.items.start) as usize))
    }

    pub fn unpacked_len(&self) -> usize {
        self.chunks.iter().map(Chunk::unpacked_len).sum()
    }
}
