//! The tables and heaps of ECMA-335 metadata, which assemblies and portable PDBs both have.

use Column::{Blob, Coded, Fixed, Guid, Row, Text};

use crate::memory::Memory;

pub const TYPE_REF: usize = 0x01;
pub const TYPE_DEF: usize = 0x02;
const FIELD: usize = 0x04;
pub const METHOD_DEF: usize = 0x06;
const PARAM: usize = 0x08;
const MEMBER_REF: usize = 0x0a;
const EVENT: usize = 0x14;
const PROPERTY: usize = 0x17;
const MODULE_REF: usize = 0x1a;
pub const TYPE_SPEC: usize = 0x1b;
const ASSEMBLY: usize = 0x20;
const ASSEMBLY_REF: usize = 0x23;
const NESTED_CLASS: usize = 0x29;
pub const DOCUMENT: usize = 0x30;
pub const METHOD_DEBUG_INFORMATION: usize = 0x31;

const MAX_STREAMS: u64 = 16;
const MAX_BLOB_BYTES: u32 = 1 << 20;
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy)]
enum Column {
    Fixed(u8),
    Text,
    Guid,
    Blob,
    /// A row of one table.
    Row(usize),
    /// A row of one of several tables, with this many bits that say which.
    Coded(u32, &'static [usize]),
}

const TYPE_DEF_OR_REF: Column = Coded(2, &[TYPE_DEF, TYPE_REF, TYPE_SPEC]);
const METHOD_DEF_OR_REF: Column = Coded(1, &[METHOD_DEF, MEMBER_REF]);
const IMPLEMENTATION: Column = Coded(2, &[0x26, ASSEMBLY_REF, 0x27]);
const HAS_ATTRIBUTE: Column = Coded(
    5,
    &[
        0x00, 0x01, 0x02, 0x04, 0x06, 0x08, 0x09, 0x0a, 0x0e, 0x11, 0x14, 0x17, 0x1a, 0x1b, 0x20,
        0x23, 0x26, 0x27, 0x28, 0x2a, 0x2b, 0x2c,
    ],
);

/// As in section II.22. A table starts where the one before ends, so each up to the last that we read
/// has to be known. Neighbouring numbers that we do not read are joined.
fn columns(table: usize) -> &'static [Column] {
    match table {
        0x00 => &[Fixed(2), Text, Guid, Guid, Guid],
        TYPE_REF => &[Coded(2, &[0x00, MODULE_REF, ASSEMBLY_REF, TYPE_REF]), Text, Text],
        TYPE_DEF => &[Fixed(4), Text, Text, TYPE_DEF_OR_REF, Row(FIELD), Row(METHOD_DEF)],
        0x03 => &[Row(FIELD)],
        FIELD | PROPERTY => &[Fixed(2), Text, Blob],
        0x05 => &[Row(METHOD_DEF)],
        METHOD_DEF => &[Fixed(8), Text, Blob, Row(PARAM)],
        0x07 => &[Row(PARAM)],
        PARAM => &[Fixed(4), Text],
        0x09 => &[Row(TYPE_DEF), TYPE_DEF_OR_REF],
        MEMBER_REF => {
            &[Coded(3, &[TYPE_DEF, TYPE_REF, MODULE_REF, METHOD_DEF, TYPE_SPEC]), Text, Blob]
        }
        0x0b => &[Fixed(2), Coded(2, &[FIELD, PARAM, PROPERTY]), Blob],
        0x0c => &[HAS_ATTRIBUTE, Coded(3, &[METHOD_DEF, MEMBER_REF]), Blob],
        0x0d => &[Coded(1, &[FIELD, PARAM]), Blob],
        0x0e => &[Fixed(2), Coded(2, &[TYPE_DEF, METHOD_DEF, ASSEMBLY]), Blob],
        0x0f => &[Fixed(6), Row(TYPE_DEF)],
        0x10 | 0x1d => &[Fixed(4), Row(FIELD)],
        0x11 | TYPE_SPEC => &[Blob],
        0x12 => &[Row(TYPE_DEF), Row(EVENT)],
        0x13 => &[Row(EVENT)],
        EVENT => &[Fixed(2), Text, TYPE_DEF_OR_REF],
        0x15 => &[Row(TYPE_DEF), Row(PROPERTY)],
        0x16 => &[Row(PROPERTY)],
        0x18 => &[Fixed(2), Row(METHOD_DEF), Coded(1, &[EVENT, PROPERTY])],
        0x19 => &[Row(TYPE_DEF), METHOD_DEF_OR_REF, METHOD_DEF_OR_REF],
        MODULE_REF => &[Text],
        0x1c => &[Fixed(2), Coded(1, &[FIELD, METHOD_DEF]), Text, Row(MODULE_REF)],
        0x1e => &[Fixed(8)],
        0x1f | 0x21 => &[Fixed(4)],
        ASSEMBLY => &[Fixed(16), Blob, Text, Text],
        0x22 => &[Fixed(12)],
        ASSEMBLY_REF => &[Fixed(12), Blob, Text, Text, Blob],
        0x24 => &[Fixed(4), Row(ASSEMBLY_REF)],
        0x25 => &[Fixed(12), Row(ASSEMBLY_REF)],
        0x26 => &[Fixed(4), Text, Blob],
        0x27 => &[Fixed(8), Text, Text, IMPLEMENTATION],
        0x28 => &[Fixed(8), Text, IMPLEMENTATION],
        NESTED_CLASS => &[Row(TYPE_DEF), Row(TYPE_DEF)],
        DOCUMENT => &[Blob, Guid, Blob, Guid],
        METHOD_DEBUG_INFORMATION => &[Row(DOCUMENT), Blob],
        _ => &[],
    }
}

pub struct Metadata {
    texts: u64,
    blobs: u64,
    /// Only a PDB has this stream, which starts with its id.
    pub pdb: Option<u64>,
    /// A bit for each heap whose indexes take four bytes.
    wide_heaps: u8,
    rows: [u32; 64],
    /// Where each table starts, and the size of its rows.
    tables: [(u64, u64); 64],
}

impl Metadata {
    pub fn read(memory: &Memory<'_>, root: u64) -> Option<Self> {
        let after_version = root + 16 + memory.u32(root + 12)?;
        let mut header = after_version + 4;
        let mut streams = vec![];
        for _ in 0..memory.u16(after_version + 2)?.min(MAX_STREAMS) {
            let name = memory.text(header + 8)?;
            let next = header + 8 + (name.len() as u64 + 1).next_multiple_of(4);
            streams.push((name, root + memory.u32(header)?));
            header = next;
        }
        let stream = |wanted: &str| streams.iter().find(|(name, _)| name == wanted).map(|it| it.1);
        let tables = stream("#~")?;
        let mut metadata = Self {
            texts: stream("#Strings")?,
            blobs: stream("#Blob")?,
            pdb: stream("#Pdb"),
            wide_heaps: memory.u8(tables + 6)?,
            rows: [0; 64],
            tables: [(0, 0); 64],
        };
        let present = memory.u64(tables + 8)?;
        let mut next = tables + 24;
        for table in (0..64).filter(|table| present >> table & 1 == 1) {
            metadata.rows[table] = memory.u32(next)? as u32;
            next += 4;
        }
        for table in 0..64 {
            let row_bytes = columns(table).iter().map(|&column| metadata.width(column)).sum();
            metadata.tables[table] = (next, row_bytes);
            next += row_bytes * u64::from(metadata.rows[table]);
        }
        Some(metadata)
    }

    fn width(&self, column: Column) -> u64 {
        let is_wide = match column {
            Fixed(bytes) => return bytes.into(),
            Text => self.wide_heaps & 1 != 0,
            Guid => self.wide_heaps & 2 != 0,
            Blob => self.wide_heaps & 4 != 0,
            Row(table) => self.rows[table] >> 16 != 0,
            Coded(bits, tables) => tables.iter().any(|&table| self.rows[table] >> (16 - bits) != 0),
        };
        if is_wide { 4 } else { 2 }
    }

    /// Rows count from one.
    pub fn cell(&self, memory: &Memory<'_>, table: usize, row: u32, column: usize) -> Option<u32> {
        let (first, row_bytes) = self.tables[table];
        let index = row.checked_sub(1).filter(|&index| index < self.rows[table])?;
        let columns = columns(table);
        let before: u64 = columns[..column].iter().map(|&it| self.width(it)).sum();
        let address = first + row_bytes * u64::from(index) + before;
        let value = if self.width(columns[column]) == 2 {
            memory.u16(address)
        } else {
            memory.u32(address)
        };
        Some(value? as u32)
    }

    pub fn text(
        &self,
        memory: &Memory<'_>,
        table: usize,
        row: u32,
        column: usize,
    ) -> Option<String> {
        memory.text(self.texts + u64::from(self.cell(memory, table, row, column)?))
    }

    pub fn blob(
        &self,
        memory: &Memory<'_>,
        table: usize,
        row: u32,
        column: usize,
    ) -> Option<Vec<u8>> {
        self.blob_at(memory, self.cell(memory, table, row, column)?)
    }

    pub fn blob_at(&self, memory: &Memory<'_>, index: u32) -> Option<Vec<u8>> {
        let address = self.blobs + u64::from(index);
        let prefix = memory.bytes(address, compressed_len(memory.u8(address)?))?;
        let len = take_compressed(&mut &prefix[..]).filter(|&len| len <= MAX_BLOB_BYTES)?;
        memory.bytes(address + prefix.len() as u64, len as usize)
    }

    /// The last row whose value in this sorted column is at most `value`, or else zero.
    fn last_up_to(
        &self,
        memory: &Memory<'_>,
        table: usize,
        column: usize,
        value: u32,
    ) -> Option<u32> {
        let (mut low, mut high) = (0, self.rows[table]);
        while low < high {
            let middle = low.midpoint(high);
            match self.cell(memory, table, middle + 1, column)? <= value {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Some(low)
    }

    /// `Namespace.Name`, for a row of `TYPE_DEF` or `TYPE_REF`.
    pub fn type_name(&self, memory: &Memory<'_>, table: usize, row: u32) -> Option<String> {
        let name = self.text(memory, table, row, 1)?;
        let namespace = self.text(memory, table, row, 2)?;
        Some(if namespace.is_empty() { name } else { format!("{namespace}.{name}") })
    }

    /// `Namespace.Outer+Inner`, for a row of `TYPE_DEF`.
    pub fn nested_name(&self, memory: &Memory<'_>, mut row: u32) -> Option<String> {
        let mut name = self.type_name(memory, TYPE_DEF, row)?;
        for _ in 0..MAX_NESTING {
            let nesting = self.last_up_to(memory, NESTED_CLASS, 0, row)?;
            if nesting == 0 || self.cell(memory, NESTED_CLASS, nesting, 0)? != row {
                return Some(name);
            }
            row = self.cell(memory, NESTED_CLASS, nesting, 1)?;
            name = format!("{}+{name}", self.type_name(memory, TYPE_DEF, row)?);
        }
        None
    }
}

fn compressed_len(first: u8) -> usize {
    match first {
        ..0x80 => 1,
        0x80..0xc0 => 2,
        _ => 4,
    }
}

/// The number, and how many bits it was given.
fn take_with_bits(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let digits = bytes.split_off(..compressed_len(*bytes.first()?))?;
    let bits = [7, 14, 0, 29][digits.len() - 1];
    let value = digits.iter().fold(0, |value, &digit| value << 8 | u32::from(digit));
    Some((value & ((1 << bits) - 1), bits))
}

pub fn take_compressed(bytes: &mut &[u8]) -> Option<u32> {
    take_with_bits(bytes).map(|(value, _)| value)
}

/// The sign is rotated into the lowest bit.
pub fn take_compressed_signed(bytes: &mut &[u8]) -> Option<i32> {
    let (value, bits) = take_with_bits(bytes)?;
    Some((value >> 1) as i32 - (((value & 1) as i32) << (bits - 1)))
}

#[test]
fn compressed_numbers_are_as_in_the_standard_s_examples() {
    let unsigned: [(&[u8], u32); 3] =
        [(&[0x7f], 0x7f), (&[0xae, 0x57], 0x2e57), (&[0xc0, 0, 0x40, 0], 0x4000)];
    for (mut bytes, value) in unsigned {
        assert_eq!(take_compressed(&mut bytes), Some(value));
    }
    let signed: [(&[u8], i32); 4] =
        [(&[6], 3), (&[0x7b], -3), (&[0x80, 0x01], -8192), (&[0xc0, 0, 0, 1], -268_435_456)];
    for (mut bytes, value) in signed {
        assert_eq!(take_compressed_signed(&mut bytes), Some(value));
    }
    assert_eq!(take_compressed(&mut &[0x80][..]), None);
}
