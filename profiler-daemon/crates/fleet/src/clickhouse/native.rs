//! ClickHouse's Native format, for the few types that we use: blocks of named columns.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use prost::encoding::encode_varint;

/// One block, written column by column.
pub struct Encoder {
    rows: usize,
    columns: u64,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new(rows: usize) -> Self {
        Self { rows, columns: 0, bytes: vec![] }
    }

    fn text(&mut self, text: &str) {
        encode_varint(text.len() as u64, &mut self.bytes);
        self.bytes.extend(text.as_bytes());
    }

    fn begin(&mut self, name: &str, kind: &str) {
        self.columns += 1;
        self.text(name);
        self.text(kind);
    }

    fn offsets(&mut self, lengths: impl Iterator<Item = usize>) {
        let mut end = 0;
        for length in lengths {
            end += length as u64;
            self.bytes.extend(end.to_le_bytes());
        }
    }

    pub fn numbers(mut self, name: &str, kind: &str, values: impl Iterator<Item = u64>) -> Self {
        self.begin(name, kind);
        let width = width(kind).unwrap_or(8);
        self.bytes.reserve(width * self.rows);
        values.for_each(|value| self.bytes.extend(&value.to_le_bytes()[..width]));
        self
    }

    pub fn texts<'a>(mut self, name: &str, values: impl Iterator<Item = &'a str>) -> Self {
        self.begin(name, "String");
        values.for_each(|value| self.text(value));
        self
    }

    pub fn number_lists<'a>(
        mut self,
        name: &str,
        lists: impl Iterator<Item = &'a [u64]> + Clone,
    ) -> Self {
        self.begin(name, "Array(UInt64)");
        self.offsets(lists.clone().map(<[u64]>::len));
        self.bytes.extend(lists.flatten().flat_map(|value| value.to_le_bytes()));
        self
    }

    pub fn text_lists<L>(mut self, name: &str, lists: impl Iterator<Item = L> + Clone) -> Self
    where
        L: ExactSizeIterator<Item: AsRef<str>>,
    {
        self.begin(name, "Array(String)");
        self.offsets(lists.clone().map(|list| list.len()));
        lists.flatten().for_each(|value| self.text(value.as_ref()));
        self
    }

    /// The block's header, and its columns.
    pub fn finish(self) -> [Vec<u8>; 2] {
        let mut head = vec![];
        encode_varint(self.columns, &mut head);
        encode_varint(self.rows as u64, &mut head);
        [head, self.bytes]
    }
}

fn width(kind: &str) -> Option<usize> {
    match kind {
        "UInt8" => Some(1),
        "UInt16" | "Date" => Some(2),
        "UInt32" => Some(4),
        "UInt64" | "Int64" => Some(8),
        _ => None,
    }
}

/// Asking for what a column does not hold gives zero or nothing.
#[derive(Default)]
pub struct Column {
    /// Where each row's list starts, and the last one ends.
    offsets: Vec<u64>,
    numbers: Vec<u64>,
    texts: Vec<String>,
}

impl Column {
    pub fn number(&self, row: usize) -> u64 {
        self.numbers.get(row).copied().unwrap_or(0)
    }

    pub fn text(&self, row: usize) -> &str {
        self.texts.get(row).map_or("", String::as_str)
    }

    pub fn numbers(&self, row: usize) -> &[u64] {
        self.list(&self.numbers, row).unwrap_or_default()
    }

    pub fn texts(&self, row: usize) -> &[String] {
        self.list(&self.texts, row).unwrap_or_default()
    }

    fn list<'a, T>(&self, values: &'a [T], row: usize) -> Option<&'a [T]> {
        values.get(*self.offsets.get(row)? as usize..*self.offsets.get(row + 1)? as usize)
    }
}

/// The next block, with its number of rows. Memory grows with the bytes that arrive, and not with
/// the lengths that they claim.
pub fn read<const N: usize>(input: &mut impl BufRead) -> Result<Option<(usize, [Column; N])>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    ensure!(varint(input)? == N as u64, "it is not the table that was asked for");
    let rows = varint(input)?;
    let mut columns = std::array::from_fn(|_| Column::default());
    for column in &mut columns {
        let _name = text(input)?;
        let kind = text(input)?;
        let mut count = rows;
        let inner = kind.strip_prefix("Array(").and_then(|it| it.strip_suffix(')'));
        if inner.is_some() {
            column.offsets = [vec![0], numbers(input, rows, 8)?].concat();
            count = column.offsets[rows as usize];
        }
        match inner.unwrap_or(&kind) {
            "String" => column.texts = (0..count).map(|_| text(input)).collect::<Result<_>>()?,
            kind => {
                column.numbers =
                    numbers(input, count, width(kind).context("a column has an unknown type")?)?
            }
        }
    }
    Ok(Some((rows as usize, columns)))
}

fn varint(input: &mut impl BufRead) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    bail!("a number is too long")
}

fn bytes(input: &mut impl BufRead, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(32 << 20) as usize);
    input.take(count).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == count, "it ends early");
    Ok(bytes)
}

fn text(input: &mut impl BufRead) -> Result<String> {
    let length = varint(input)?;
    Ok(String::from_utf8_lossy(&bytes(input, length)?).into_owned())
}

fn numbers(input: &mut impl BufRead, count: u64, width: usize) -> Result<Vec<u64>> {
    let bytes = bytes(input, count.saturating_mul(width as u64))?;
    let widen = |value: &[u8]| value.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte));
    Ok(match width {
        8 => bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        _ => bytes.chunks_exact(width).map(widen).collect(),
    })
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(300))]

    #[test]
    fn a_block_comes_back_whole_or_not_at_all(rows: Vec<(u16, String, Vec<u64>)>, cut: proptest::sample::Index, noise: u8) {
        let encoder = Encoder::new(rows.len()).numbers("a", "UInt16", rows.iter().map(|it| it.0.into()));
        let encoder = encoder.texts("b", rows.iter().map(|it| &*it.1)).number_lists("c", rows.iter().map(|it| &*it.2));
        let mut bytes = encoder.finish().concat();
        let (count, [a, b, c]) = read(&mut &bytes[..]).unwrap().unwrap();
        let row = |row| (a.number(row) as u16, b.text(row).to_owned(), c.numbers(row).to_vec());
        proptest::prop_assert_eq!(Vec::from_iter((0..count).map(row)), rows);
        let place = 1 + cut.index(bytes.len() - 1);
        proptest::prop_assert!(read::<3>(&mut &bytes[..place]).is_err());
        bytes[place] = noise;
        if let Ok(Some((count, [.., c]))) = read::<3>(&mut &bytes[..]) {
            proptest::prop_assert!((0..count).map(|row| c.numbers(row).len()).max() <= Some(bytes.len()));
        }
    }
}
