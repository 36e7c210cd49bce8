//! Unpacks the compressed parts of an untrusted file, up to a limit.

use std::{
    fs::File,
    io::{self, Read},
};

use model::Reason;
use object::{NativeEndian, elf};
use rustix::fs::{MemfdFlags, memfd_create};
use sys::memory;

const MAX_BYTES: u64 = 256 << 20;
/// MiniDebugInfo holds only symbols. That of a large browser has about a tenth of this.
const MAX_XZ_BYTES: u64 = 64 << 20;

/// For a section with the flag `SHF_COMPRESSED`.
pub fn unpack_section(bytes: &[u8]) -> Result<Vec<u8>, Reason> {
    let (header, packed) = object::pod::from_bytes::<elf::CompressionHeader64<NativeEndian>>(bytes)
        .map_err(|()| Reason::FileUnreadable)?;
    let len = header.ch_size.get(NativeEndian {});
    let _room = memory::claim(len).filter(|_| len <= MAX_BYTES).ok_or(Reason::FileTooLarge)?;
    let mut unpacked = Vec::with_capacity(len as usize);
    let outcome = match header.ch_type.get(NativeEndian {}) {
        elf::ELFCOMPRESS_ZLIB => {
            flate2::read::ZlibDecoder::new(packed).take(len).read_to_end(&mut unpacked)
        }
        elf::ELFCOMPRESS_ZSTD => zstd::bulk::Decompressor::new()
            .and_then(|mut it| it.decompress_to_buffer(packed, &mut unpacked)),
        _ => Err(io::ErrorKind::Unsupported.into()),
    };
    outcome.map(|_| unpacked).map_err(|_| Reason::FileUnreadable)
}

/// Gives the contents as a file in memory.
pub fn unpack_xz(packed: &[u8]) -> Option<File> {
    // Symbols seldom shrink to less than a sixteenth.
    let limit = (32 * packed.len() as u64).min(MAX_XZ_BYTES);
    let _room = memory::claim(2 * limit)?;
    // The decoder touches no more of its dictionary than it has written.
    let stream = liblzma::stream::Stream::new_stream_decoder(MAX_BYTES, 0).ok()?;
    let mut file = File::from(memfd_create("debugdata", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut liblzma::read::XzDecoder::new_stream(packed, stream).take(limit), &mut file)
        .ok()?;
    Some(file)
}
