//! What can be found in a file whose section headers have been removed. The loader needs none.

use object::elf;

use crate::{
    dynamic::{DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, DynamicSection},
    elf::{ENDIAN, Elf},
};

const SYMBOL_BYTES: u64 = 24;
/// Far more than any library exports.
const MAX_HASH_TABLE_BYTES: u64 = 32 << 20;

/// The dynamic symbols, and their strings.
pub fn dynamic_symbols(elf: &Elf) -> Option<(Vec<u8>, Vec<u8>)> {
    let dynamic = DynamicSection::read(elf)?;
    let bytes = |tag, len| elf.loaded_bytes(dynamic.get(tag)?, len)?.ok();
    let count = match bytes(DT_HASH, 8) {
        Some(header) => word(&header, 1)?,
        None => count_in_gnu_hash(&bytes(DT_GNU_HASH, MAX_HASH_TABLE_BYTES)?)?,
    };
    let symbols = bytes(DT_SYMTAB, u64::from(count) * SYMBOL_BYTES)?;
    Some((symbols, bytes(DT_STRTAB, dynamic.get(DT_STRSZ)?)?))
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_ne_bytes)
}

/// The table does not say how many symbols there are. The last is at the end of the last chain.
fn count_in_gnu_hash(table: &[u8]) -> Option<u32> {
    let bucket_count = word(table, 0)? as usize;
    let first_hashed = word(table, 1)?;
    let buckets = 4 + 2 * word(table, 2)? as usize;
    let chains = buckets + bucket_count;
    let mut last = (buckets..chains).map_while(|index| word(table, index)).max()?;
    while word(table, chains + last.checked_sub(first_hashed)? as usize)? & 1 == 0 {
        last = last.checked_add(1)?;
    }
    last.checked_add(1)
}

/// Go's table, which is found by its first bytes. It runs to the end of what is given.
pub fn go_table(elf: &Elf) -> Option<Vec<u8>> {
    const GO_BUILD_ID: u32 = 4;
    elf.note(b"Go\0\0", GO_BUILD_ID)?;
    let is_header = |bytes: &[u8; 8]| matches!(bytes, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, _, 8]);
    let mut data = elf.loads().filter(|segment| !segment.p_flags.get(ENDIAN).contains(elf::PF_X));
    data.find_map(|segment| {
        let bytes = elf.read(segment.p_offset.get(ENDIAN), segment.p_filesz.get(ENDIAN)).ok()?;
        let index = bytes.as_chunks().0.iter().position(is_header)?;
        Some(bytes[8 * index..].to_vec())
    })
}
