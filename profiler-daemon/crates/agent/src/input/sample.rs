//! One sample as the sampler wrote it. Its stack bytes can hold secrets, so it has no `Debug`.

use profiler_common::{CHAIN_BYTES, SampleHeader};

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub header: &'a SampleHeader,
    /// Both chains start at the leaf.
    pub kernel_chain: &'a [[u8; 8]],
    pub user_chain: &'a [[u8; 8]],
    /// A part of the stack that the thread came from.
    pub other_stack: &'a [u8],
    /// On the frames of the thread's interpreter. They come in a record of their own.
    pub notes: &'a [u8],
    pub stack: &'a [u8],
}

impl<'a> Sample<'a> {
    pub fn parse(entry: &'a [u8]) -> Option<Self> {
        let (header, chains) = entry.split_at_checked(size_of::<SampleHeader>())?;
        // SAFETY: the header holds only integers, so any aligned bytes of its size are one.
        let ([], [header], []) = (unsafe { header.align_to::<SampleHeader>() }) else {
            return None;
        };
        let chain = |index: usize, frames: u32| match frames {
            0 => Some(&[][..]),
            _ => chains.get(index * CHAIN_BYTES..)?.as_chunks().0.get(..frames as usize),
        };
        let stack = entry.get(header.stack_offset as usize..)?;
        let other_stack = chains.get(2 * CHAIN_BYTES..).unwrap_or_default();
        Some(Self {
            header,
            other_stack: other_stack.get(..header.other_stack_len.into())?,
            kernel_chain: chain(0, header.kernel_chain_len)?,
            user_chain: chain(1, header.user_chain_len)?,
            notes: &[],
            stack: stack.get(..header.stack_len as usize)?,
        })
    }
}

/// A copy, for a sample that has to wait.
pub struct OwnedSample {
    header: SampleHeader,
    kernel_chain: Box<[[u8; 8]]>,
    user_chain: Box<[[u8; 8]]>,
    other_stack: Box<[u8]>,
    notes: Box<[u8]>,
    stack: Box<[u8]>,
}

impl OwnedSample {
    pub fn new(sample: Sample<'_>) -> Self {
        Self {
            header: *sample.header,
            kernel_chain: sample.kernel_chain.into(),
            user_chain: sample.user_chain.into(),
            other_stack: sample.other_stack.into(),
            notes: sample.notes.into(),
            stack: sample.stack.into(),
        }
    }

    /// `header.stack_len` says how much is to be read.
    pub fn without_stack(header: SampleHeader, kernel_chain: &[[u8; 8]]) -> Self {
        Self::new(Sample {
            header: &header,
            kernel_chain,
            user_chain: &[],
            other_stack: &[],
            notes: &[],
            stack: &[],
        })
    }

    pub fn set_stack(&mut self, stack: Box<[u8]>, notes: Box<[u8]>) {
        self.header.stack_len = stack.len() as u32;
        (self.stack, self.notes) = (stack, notes);
    }

    pub fn get(&self) -> Sample<'_> {
        let Self { header, kernel_chain, user_chain, other_stack, notes, stack } = self;
        Sample { header, kernel_chain, user_chain, other_stack, notes, stack }
    }

    pub fn bytes(&self) -> usize {
        let chains = 8 * (self.kernel_chain.len() + self.user_chain.len());
        size_of::<Self>() + chains + self.other_stack.len() + self.notes.len() + self.stack.len()
    }
}
