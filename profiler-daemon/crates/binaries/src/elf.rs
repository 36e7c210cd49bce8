//! Reads parts of an untrusted ELF file. It copies with `pread` and never maps, so a file that
//! shrinks gives an error, not a SIGBUS.

use std::{fs::File, os::unix::fs::FileExt};

use model::Reason;
use object::{NativeEndian, elf, pod::Pod};
use sys::memory;

use crate::{arch, compression};

pub const ENDIAN: NativeEndian = NativeEndian {};
/// The most that is read of one section.
const MAX_READ: u64 = 256 << 20;
/// A longer name is cut.
pub const MAX_STRING_BYTES: usize = 16 << 10;

pub type Section = elf::SectionHeader64<NativeEndian>;
pub type Segment = elf::ProgramHeader64<NativeEndian>;

pub struct Elf {
    file: File,
    len: u64,
    /// Whether it is for this processor. Any other can still name the samples of its own hosts.
    pub is_native: bool,
    pub entry_point: u64,
    /// Whether it is a program that is not position-independent.
    pub has_fixed_address: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
}

impl Elf {
    /// Gives `None` for a file in another format.
    pub fn parse(file: File) -> Result<Option<Self>, Reason> {
        let len = file.metadata().map_err(|_| Reason::FileUnreadable)?.len();
        let mut elf = Self {
            file,
            len,
            is_native: false,
            entry_point: 0,
            has_fixed_address: false,
            segments: vec![],
            sections: vec![],
            section_names: vec![],
        };
        let header = elf.table::<elf::FileHeader64<NativeEndian>>(0, 1)?[0];
        if header.e_ident.magic != elf::ELFMAG {
            return Ok(None);
        }
        if header.e_ident.class != elf::ELFCLASS64 || header.e_ident.data != elf::ELFDATA2LSB {
            return Err(Reason::FileUnreadable);
        }
        elf.is_native = header.e_machine.get(ENDIAN) == arch::ELF_MACHINE;
        elf.entry_point = header.e_entry.get(ENDIAN);
        elf.has_fixed_address = header.e_type.get(ENDIAN) == elf::ET_EXEC;
        // The kernel loads no program with more segments than this.
        elf.segments =
            elf.table(header.e_phoff.get(ENDIAN), header.e_phnum.get(ENDIAN).min(1170).into())?;
        // A program runs as well without its section headers.
        let count = header.e_shnum.get(ENDIAN).into();
        elf.sections = elf.table(header.e_shoff.get(ENDIAN), count).unwrap_or_default();
        let names = elf.sections.get(usize::from(header.e_shstrndx.get(ENDIAN).0));
        elf.section_names = names.and_then(|names| elf.data(names).ok()).unwrap_or_default();
        Ok(Some(elf))
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Reason> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Reason::FileUnreadable);
        }
        if len > MAX_READ {
            return Err(Reason::FileTooLarge);
        }
        // Half as much again for what is made of it, such as an index.
        let claim = || memory::claim(len + len / 2).ok_or(Reason::FileTooLarge);
        let _room = (len > 256 << 10).then(claim).transpose()?;
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(|_| Reason::FileUnreadable)?;
        Ok(bytes)
    }

    fn table<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>, Reason> {
        Ok(items(&self.read(offset, count * size_of::<T>() as u64)?).to_vec())
    }

    pub fn data(&self, section: &Section) -> Result<Vec<u8>, Reason> {
        let bytes = self.read(section.sh_offset.get(ENDIAN), section.sh_size.get(ENDIAN))?;
        let is_compressed = section.sh_flags.get(ENDIAN).contains(elf::SHF_COMPRESSED);
        if is_compressed { compression::unpack_section(&bytes) } else { Ok(bytes) }
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some() && self.section(".debug_line").is_some()
    }

    /// Only sections that have bytes in this file: a debug file lists others too.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            section.sh_type.get(ENDIAN) != elf::SHT_NOBITS
                && string_at(&self.section_names, section.sh_name.get(ENDIAN)) == name.as_bytes()
        })
    }

    /// The bytes from `address` to the end of its segment, but at most `limit`.
    pub fn loaded_bytes(&self, address: u64, limit: u64) -> Option<Result<Vec<u8>, Reason>> {
        self.loads()
            .find_map(|segment| {
                let skipped = address.checked_sub(segment.p_vaddr.get(ENDIAN))?;
                let left =
                    segment.p_filesz.get(ENDIAN).checked_sub(skipped).filter(|&left| left > 0)?;
                Some((segment.p_offset.get(ENDIAN).checked_add(skipped)?, left.min(limit)))
            })
            .map(|(offset, len)| self.read(offset, len))
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.p_type.get(ENDIAN) == elf::PT_LOAD)
    }

    /// The bytes and the address of `.eh_frame`.
    pub fn eh_frame(&self) -> Result<(Vec<u8>, u64), Reason> {
        if let Some(section) = self.section(".eh_frame") {
            return Ok((self.data(section)?, section.sh_addr.get(ENDIAN)));
        }
        let through_header = || {
            let segment =
                self.segments.iter().find(|it| it.p_type.get(ENDIAN) == elf::PT_GNU_EH_FRAME)?;
            let at = segment.p_vaddr.get(ENDIAN);
            let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(at);
            let bytes = self.loaded_bytes(at, 32)?.ok()?;
            let header =
                gimli::EhFrameHdr::new(&bytes, gimli::NativeEndian).parse(&bases, 8).ok()?;
            let address = header.eh_frame_ptr().direct().ok()?;
            Some((self.loaded_bytes(address, MAX_READ)?, address))
        };
        match through_header() {
            Some((Err(Reason::FileTooLarge), _)) => Err(Reason::FileTooLarge),
            Some((Ok(bytes), address)) => Ok((bytes, address)),
            _ => Ok(Default::default()),
        }
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        const GNU_BUILD_ID: u32 = 3;
        self.note(b"GNU\0", GNU_BUILD_ID).filter(|id| (2..=64).contains(&id.len()))
    }

    /// The contents of a note. A debug file has its notes only in sections, and a file that has lost
    /// its section headers only in segments.
    pub fn note(&self, owner: &[u8; 4], kind: u32) -> Option<Vec<u8>> {
        const MAX_NOTES_BYTES: u64 = 4096;
        let sections = self.sections.iter().filter(|it| it.sh_type.get(ENDIAN) == elf::SHT_NOTE);
        let segments = self.segments.iter().filter(|it| it.p_type.get(ENDIAN) == elf::PT_NOTE);
        let segments = segments.filter(|_| self.sections.is_empty());
        let places = sections.map(|it| (it.sh_offset, it.sh_size));
        places.chain(segments.map(|it| (it.p_offset, it.p_filesz))).take(16).find_map(
            |(offset, len)| {
                let notes =
                    self.read(offset.get(ENDIAN), len.get(ENDIAN).min(MAX_NOTES_BYTES)).ok()?;
                let mut rest = &notes[..];
                loop {
                    let header = rest.split_off(..12)?.as_chunks().0;
                    let [owner_len, len, found] =
                        [0, 1, 2].map(|it| u32::from_ne_bytes(header[it]) as usize);
                    let found_owner = rest.split_off(..owner_len.next_multiple_of(4))?;
                    if found_owner == owner && found == kind as usize {
                        return rest.get(..len).map(Vec::from);
                    }
                    rest = rest.get(len.next_multiple_of(4)..)?;
                }
            },
        )
    }

    pub fn crc32(&self) -> Option<u32> {
        const CHUNK: u64 = 256 << 10;
        let mut checksum = crc32fast::Hasher::new();
        for offset in (0..self.len.min(4 << 30)).step_by(CHUNK as usize) {
            checksum.update(&self.read(offset, CHUNK.min(self.len - offset)).ok()?);
        }
        Some(checksum.finalize())
    }
}

/// The build id of a file that can name functions, and whether it has DWARF too.
pub fn read_identity(file: File) -> Option<(Vec<u8>, bool)> {
    let elf = Elf::parse(file).ok()??;
    let has_names = [".symtab", ".gnu_debugdata"].iter().any(|name| elf.section(name).is_some());
    (has_names || elf.has_dwarf()).then_some((elf.build_id()?, elf.has_dwarf()))
}

/// As many whole records as `bytes` holds.
pub fn items<T: Pod>(bytes: &[u8]) -> &[T] {
    object::pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>())
        .map_or(&[], |(items, _)| items)
}

/// The NUL-ended string at `offset`, cut at 16 KiB so that no look-up is slow.
pub fn string_at(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_STRING_BYTES)];
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes)
}
