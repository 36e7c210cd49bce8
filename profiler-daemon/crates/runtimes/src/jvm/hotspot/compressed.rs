//! HotSpot's compressed numbers, which are Pack200's UNSIGNED5, and its tables of lines.

/// A byte from here on is followed by another.
const HIGH_BYTE: u8 = 192;
const MAX_BYTES: u32 = 5;

#[derive(Clone, Copy)]
pub struct Coding {
    /// Since JDK 20, each byte is one more than it stands for.
    pub avoids_zero: bool,
}

impl Coding {
    pub fn take(self, bytes: &mut &[u8]) -> Option<u32> {
        let mut sum = 0_u32;
        for index in 0..MAX_BYTES {
            let byte = *bytes.split_off_first()?;
            let digit = u32::from(byte.checked_sub(self.avoids_zero.into())?);
            sum = sum.wrapping_add(digit << (6 * index));
            if byte < HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    fn take_signed(self, bytes: &mut &[u8]) -> Option<i32> {
        self.take(bytes).map(|value| (value >> 1) as i32 ^ -((value & 1) as i32))
    }
}

/// Each line with the index of its first bytecode, in the order of those.
pub fn line_table(mut bytes: &[u8], coding: Coding) -> Vec<(u16, u16)> {
    let mut next_change = || match *bytes.split_off_first()? {
        0 => None,
        0xff => Some((coding.take_signed(&mut bytes)?, coding.take_signed(&mut bytes)?)),
        both => Some(((both >> 3).into(), (both & 7).into())),
    };
    let mut lines = vec![];
    let (mut index, mut line) = (0_u16, 0_u16);
    while let Some((index_change, line_change)) = next_change() {
        index = index.wrapping_add(index_change as u16);
        line = line.wrapping_add(line_change as u16);
        lines.push((index, line));
    }
    lines.sort_by_key(|&(index, _)| index);
    lines
}

#[test]
fn both_codings_give_the_same_lines() {
    // Bytecode 0 is on line 300, 4 on 301, and 9 back on 299.
    let expected = [(0, 300), (4, 301), (9, 299)];
    let old = [0xff, 0, 216, 6, 4 << 3 | 1, 0xff, 10, 3, 0, 7];
    assert_eq!(line_table(&old, Coding { avoids_zero: false }), expected);
    let new = [0xff, 1, 217, 7, 4 << 3 | 1, 0xff, 11, 4, 0, 7];
    assert_eq!(line_table(&new, Coding { avoids_zero: true }), expected);
}
