//! Source lines from a portable PDB, which is in the assembly or beside it.

use std::{ffi::OsStr, fs::File, io::Read, os::unix::ffi::OsStrExt, path::Path};

use sys::{Clock, MemoryCopy, TargetMemory};

use super::{
    image::Image,
    metadata::{
        DOCUMENT, METHOD_DEBUG_INFORMATION, Metadata, take_compressed, take_compressed_signed,
    },
};
use crate::{memory::Memory, target::Target};

const CODE_VIEW: u64 = 2;
const EMBEDDED: u64 = 17;
/// An embedded PDB is kept in memory. A larger one gives no lines.
const MAX_EMBEDDED_BYTES: u64 = 8 << 20;
const READS_PER_METHOD: u32 = 512;
const MAX_PATH_PARTS: usize = 64;

enum Storage {
    Embedded(Vec<u8>),
    File(File),
}

impl TargetMemory for Storage {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> std::io::Result<usize> {
        match self {
            Self::Embedded(bytes) => MemoryCopy { start: 0, bytes }.read(offset, buffer),
            Self::File(file) => TargetMemory::read(file, offset, buffer),
        }
    }
}

pub struct Pdb {
    storage: Storage,
    clock: Clock,
    metadata: Metadata,
    /// As the assembly gives it. A file may be overwritten with that of a later build.
    id: [u8; 16],
}

/// Where a method is in its source file.
pub struct MethodSource {
    pub file: String,
    /// Each offset in IL at which a line begins. Code that the compiler added has line zero.
    pub lines: Vec<(u32, u32)>,
}

impl Pdb {
    pub fn find(target: &Target, memory: &Memory<'_>, image: &Image) -> Option<Self> {
        // A precompiled assembly lists its native symbols first.
        let (record, _) = image.debug_data(memory, CODE_VIEW).last()?;
        let storage = match image.debug_data(memory, EMBEDDED).next() {
            Some((address, len)) => {
                let packed = memory.bytes(address, len.min(MAX_EMBEDDED_BYTES) as usize)?;
                let mut bytes = vec![];
                let unpacked = flate2::read::DeflateDecoder::new(packed.get(8..)?);
                unpacked.take(MAX_EMBEDDED_BYTES).read_to_end(&mut bytes).ok()?;
                bytes.shrink_to_fit();
                Storage::Embedded(Some(bytes).filter(|it| (it.len() as u64) < MAX_EMBEDDED_BYTES)?)
            }
            None => {
                let built_at = memory.text(record + 24)?;
                let assembly = target.folder()?.path_at(image.base)?;
                let path = Path::new(OsStr::from_bytes(&assembly))
                    .with_file_name(built_at.rsplit(['/', '\\']).next()?);
                Storage::File(target.root.open_file(&path).ok()?)
            }
        };
        let clock = target.host.clock;
        let metadata = Metadata::read(&Memory::new(&storage, clock, READS_PER_METHOD), 0)?;
        Some(Self { storage, clock, metadata, id: memory.array(record + 4)? })
    }

    #[cfg(any(test, fuzzing))]
    pub fn of_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (storage, clock) = (Storage::Embedded(bytes), Clock::system());
        let memory = Memory::new(&storage, clock, READS_PER_METHOD);
        let metadata = Metadata::read(&memory, 0)?;
        Some(Self { id: memory.array(metadata.pdb?)?, storage, clock, metadata })
    }

    pub fn bytes(&self) -> usize {
        // A file counts for something too, so that the number of open ones is limited.
        match &self.storage {
            Storage::Embedded(bytes) => bytes.len(),
            Storage::File(_) => 64 << 10,
        }
    }

    pub fn source(&self, method_row: u32) -> Option<MethodSource> {
        let pdb = &Memory::new(&self.storage, self.clock, READS_PER_METHOD);
        pdb.array(self.metadata.pdb?).filter(|id| *id == self.id)?;
        let document = self.metadata.cell(pdb, METHOD_DEBUG_INFORMATION, method_row, 0)?;
        let points = self.metadata.blob(pdb, METHOD_DEBUG_INFORMATION, method_row, 1)?;
        let (document, lines) = sequence_points(&points, document)?;

        // A path is a separator, and the blob of each part.
        let name = self.metadata.blob(pdb, DOCUMENT, document, 0)?;
        let (&separator, mut indexes) = name.split_first()?;
        let parts = std::iter::from_fn(|| take_compressed(&mut indexes)).take(MAX_PATH_PARTS);
        let parts: Option<Vec<_>> = parts.map(|index| self.metadata.blob_at(pdb, index)).collect();
        let separator = if separator == 0 { &[][..] } else { &[separator] };
        Some(MethodSource { file: String::from_utf8_lossy(&parts?.join(separator)).into(), lines })
    }
}

/// The method's document, and its lines. Those in any other document count as unknown.
fn sequence_points(mut bytes: &[u8], mut document: u32) -> Option<(u32, Vec<(u32, u32)>)> {
    let bytes = &mut bytes;
    let _locals = take_compressed(bytes)?;
    if document == 0 {
        document = take_compressed(bytes)?;
    }
    let mut current = document;
    let mut lines = vec![];
    let (mut offset, mut line) = (0_u32, None::<u32>);
    while let Some(step) = take_compressed(bytes) {
        if step == 0 && !lines.is_empty() {
            current = take_compressed(bytes)?;
            continue;
        }
        offset = offset.checked_add(step)?;
        // Signed or not, a number has the same length, and only zero is written as zero.
        let (height, width) = (take_compressed(bytes)?, take_compressed(bytes)?);
        let is_hidden = height == 0 && width == 0;
        if !is_hidden {
            line = Some(match line {
                Some(last) => last.checked_add_signed(take_compressed_signed(bytes)?)?,
                None => take_compressed(bytes)?,
            });
            let _column = take_compressed(bytes)?;
        }
        lines.push((offset, line.filter(|_| !is_hidden && current == document).unwrap_or(0)));
    }
    Some((document, lines))
}
