//! Packs rows column by column, and unpacks them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use prost::Message;
use zstd::zstd_safe::CParameter;

use super::format::{Row, compressor};

/// A block is sealed, and a roll-up split, long before it has this many.
const MAX_ROWS: u64 = 1 << 24;

#[derive(Clone, Message)]
pub struct Columns {
    #[prost(uint64, tag = "1")]
    len: u64,
    /// In the order of the fields of `Row`.
    #[prost(message, repeated, tag = "2")]
    columns: Vec<Column>,
}

/// One field of every row. The numbers are split into planes of bytes, which are compressed one by
/// one: the bytes of a plane are alike, so they compress to nearly their entropy.
#[derive(Clone, Message)]
struct Column {
    /// The first value.
    #[prost(uint64, tag = "1")]
    first: u64,
    /// Whether the numbers are steps from the value before, in zigzag form.
    #[prost(bool, tag = "2")]
    has_steps: bool,
    /// What each number is to be multiplied by. Zero if all values equal `first`, and then there are no planes.
    #[prost(uint64, tag = "3")]
    unit: u64,
    /// The lowest byte of every number, then the next, and so on, each under zstd.
    #[prost(bytes = "vec", repeated, tag = "4")]
    planes: Vec<Vec<u8>>,
    /// Whether the planes are left out, because they are those of the column before.
    #[prost(bool, tag = "5")]
    repeats: bool,
}

const FIELDS: [fn(&Row) -> u64; 8] = [
    |row| row.time as u64,
    |row| row.thread.into(),
    |row| row.stack.into(),
    |row| row.kind.into(),
    |row| row.count,
    |row| row.weight_ns,
    |row| row.duration_ns,
    |row| row.leaf.into(),
];
/// Format 1 has no `leaf`.
const FEWEST_COLUMNS: usize = 7;

pub fn pack(rows: &[Row]) -> Result<Vec<u8>> {
    let mut compressor = compressor()?;
    // Most planes are noise, in which a short match costs more than its bytes.
    compressor.set_parameter(CParameter::MinMatch(7))?;
    let column =
        |field: fn(&Row) -> u64| Column::new(rows.iter().map(field).collect(), &mut compressor);
    let mut columns: Vec<_> = FIELDS.into_iter().map(column).collect::<Result<_>>()?;
    // In a roll-up of CPU time, the weights are the counts times the period.
    for index in (1..columns.len()).rev() {
        if !columns[index].planes.is_empty() && columns[index].planes == columns[index - 1].planes {
            columns[index].planes.clear();
            columns[index].repeats = true;
        }
    }
    let mut blob = Columns { len: rows.len() as u64, columns }.encode_to_vec();
    blob.extend(crc32fast::hash(&blob).to_le_bytes());
    Ok(blob)
}

impl Column {
    fn new(values: Vec<u64>, compressor: &mut zstd::bulk::Compressor<'_>) -> Result<Self> {
        let first = values.first().copied().unwrap_or(0);
        if values.iter().all(|&value| value == first) {
            return Ok(Self { first, ..Self::default() });
        }
        let zigzag = |step: u64| step << 1 ^ (step as i64 >> 63) as u64;
        let steps = values.windows(2).map(|pair| zigzag(pair[1].wrapping_sub(pair[0])));
        let steps: Vec<_> = [0].into_iter().chain(steps).collect();
        let bits = |numbers: &[u64]| {
            numbers.iter().map(|it| 64 - u64::from(it.leading_zeros())).sum::<u64>()
        };
        // Weights are multiples of the sampling period.
        let unit = values
            .iter()
            .try_fold(0, |unit, &value| Some(gcd(unit, value)).filter(|&divisor| divisor != 1));
        let has_steps = unit.is_none() && 3 * bits(&steps) < 2 * bits(&values);
        let mut numbers = if has_steps { steps } else { values };
        if let Some(unit) = unit {
            for number in &mut numbers {
                *number /= unit;
            }
        }

        let width = numbers.iter().fold(0, |all, it| all | it).checked_ilog2().unwrap_or(0) / 8 + 1;
        let plane = |index: u32| {
            compressor.compress(&Vec::from_iter(numbers.iter().map(|it| (it >> (8 * index)) as u8)))
        };
        let planes = (0..width).map(plane).collect::<Result<_, _>>()?;
        Ok(Self { first, has_steps, unit: unit.unwrap_or(1), planes, repeats: false })
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while a != 0 {
        (a, b) = (b % a, a);
    }
    b
}

/// Its buffers are used again for each blob.
#[derive(Default)]
pub struct Unpacker {
    decompressor: zstd::bulk::Decompressor<'static>,
    values: [Vec<u64>; FIELDS.len()],
    plane: Vec<u8>,
}

impl Unpacker {
    pub fn rows(&mut self, blob: &[u8]) -> Result<Vec<Row>> {
        let len = self.unpack(blob)?;
        let mut rows = vec![];
        self.fill(0..len, &mut rows);
        Ok(rows)
    }

    /// Gives the number of rows, which `fill` can then give.
    pub fn unpack(&mut self, blob: &[u8]) -> Result<usize> {
        let (message, sum) = blob.split_last_chunk().context("a block of samples is damaged")?;
        ensure!(crc32fast::hash(message).to_le_bytes() == *sum, "a block of samples is damaged");
        let Columns { len, mut columns } = Columns::decode(message)?;
        ensure!(len <= MAX_ROWS && columns.len() >= FEWEST_COLUMNS, "a block lacks columns");
        columns.resize(FIELDS.len(), Column::default());
        for index in 1..columns.len() {
            if columns[index].repeats {
                columns[index].planes = columns[index - 1].planes.clone();
            }
        }
        let len = len as usize;
        for (values, column) in self.values.iter_mut().zip(columns) {
            values.clear();
            values.resize(if column.unit == 0 { 1 } else { len.max(1) }, 0);
            ensure!(column.planes.len() <= 8, "a column is too wide");
            for (index, plane) in column.planes.iter().enumerate() {
                self.plane.clear();
                self.plane.reserve(len);
                let size = self.decompressor.decompress_to_buffer(plane, &mut self.plane)?;
                ensure!(size == len, "columns differ in length");
                for (value, &byte) in values.iter_mut().zip(&self.plane) {
                    *value |= u64::from(byte) << (8 * index);
                }
            }
            if column.has_steps || column.unit == 0 {
                let mut last = column.first;
                for value in values {
                    last = last.wrapping_add(*value >> 1 ^ (*value & 1).wrapping_neg());
                    *value = last;
                }
            } else if column.unit > 1 {
                values.iter_mut().for_each(|value| *value = value.wrapping_mul(column.unit));
            }
        }
        Ok(len)
    }

    /// Replaces `rows` with a part of those that were unpacked last.
    pub fn fill(&self, part: Range<usize>, rows: &mut Vec<Row>) {
        let [time, thread, stack, kind, count, weight_ns, duration_ns, leaf] = &self.values;
        let first = Row {
            time: time[0] as i64,
            thread: thread[0] as u32,
            stack: stack[0] as u32,
            kind: kind[0] as u32,
            count: count[0],
            weight_ns: weight_ns[0],
            duration_ns: duration_ns[0],
            leaf: leaf[0] as u32,
        };
        rows.clear();
        rows.resize(part.len(), first);
        set_field(rows, time, &part, |row, value| row.time = value as i64);
        set_field(rows, thread, &part, |row, value| row.thread = value as u32);
        set_field(rows, stack, &part, |row, value| row.stack = value as u32);
        set_field(rows, kind, &part, |row, value| row.kind = value as u32);
        set_field(rows, count, &part, |row, value| row.count = value);
        set_field(rows, weight_ns, &part, |row, value| row.weight_ns = value);
        set_field(rows, duration_ns, &part, |row, value| row.duration_ns = value);
        set_field(rows, leaf, &part, |row, value| row.leaf = value as u32);
    }
}

/// A column whose values are all equal holds only one, which the rows have already.
fn set_field(rows: &mut [Row], column: &[u64], part: &Range<usize>, set: impl Fn(&mut Row, u64)) {
    if column.len() > 1 {
        rows.iter_mut().zip(&column[part.clone()]).for_each(|(row, &value)| set(row, value));
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(300))]

    #[test]
    fn any_rows_come_back(numbers: Vec<[u64; 8]>, shifts in proptest::array::uniform8(0_u32..64), unit in 1_u64..1000, is_sorted: bool) {
        let row = |numbers: &[u64; 8]| {
            let [time, thread, stack, kind, count, weight, duration_ns, leaf] = std::array::from_fn(|it| numbers[it] >> shifts[it]);
            let (thread, stack, kind) = (thread as u32, stack as u32, kind as u32);
            Row { time: time as i64, thread, stack, kind, count, weight_ns: weight.wrapping_mul(unit), duration_ns, leaf: leaf as u32 }
        };
        let mut rows: Vec<_> = numbers.iter().map(row).collect();
        if is_sorted {
            rows.sort_unstable();
        }
        let unpacked = Unpacker::default().rows(&pack(&rows).unwrap()).unwrap();
        proptest::prop_assert_eq!(unpacked, rows);
    }
}
