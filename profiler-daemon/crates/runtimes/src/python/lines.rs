//! The three forms of a code object's table of lines.

/// Each offset at which a line begins, in the unit that frames of this release count in. Line zero
/// is for instructions that have none.
pub fn decode(minor: u64, table: &[u8], first_line: u32) -> Vec<(u32, u32)> {
    let mut lines = vec![];
    let (mut offset, mut line) = (0, first_line);
    let pairs =
        table.as_chunks().0.iter().map(|&[bytes, step]| (u32::from(bytes), i32::from(step as i8)));
    match minor {
        9 => {
            lines.push((0, line));
            for (bytes, step) in pairs {
                (offset, line) = (offset + bytes, line.wrapping_add_signed(step));
                lines.push((offset, line));
            }
        }
        10 => {
            for (bytes, step) in pairs {
                let has_line = step != -128;
                line = line.wrapping_add_signed(if has_line { step } else { 0 });
                lines.push((offset, if has_line { line } else { 0 }));
                offset += bytes / 2;
            }
            lines.push((offset, 0));
        }
        // Only the first byte of an entry has its highest bit set.
        _ => {
            for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                let form = entry[0] >> 3 & 15;
                line = line.wrapping_add_signed(match form {
                    10..=12 => i32::from(form) - 10,
                    13 | 14 => signed_number(&entry[1..]),
                    _ => 0,
                });
                lines.push((offset, if form == 15 { 0 } else { line }));
                offset += 2 * (u32::from(entry[0] & 7) + 1);
            }
            lines.push((offset, 0));
        }
    }
    lines.dedup_by_key(|(_, line)| *line);
    lines
}

/// Six bits to a byte, lowest first, with the sign in the very lowest.
fn signed_number(bytes: &[u8]) -> i32 {
    let len = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number =
        bytes[..len].iter().rev().fold(0_u32, |sum, byte| sum << 6 | u32::from(byte & 0x3f));
    if number & 1 == 1 { -((number >> 1) as i32) } else { (number >> 1) as i32 }
}

#[test]
fn each_form_goes_forwards_and_back() {
    assert_eq!(decode(9, &[0, 1, 6, 2, 4, 0xff], 10), [(0, 10), (0, 11), (6, 13), (10, 12)]);
    assert_eq!(decode(10, &[6, 1, 4, 0x80, 2, 0xff], 10), [(0, 11), (3, 0), (5, 10), (6, 0)]);
    // The next line, the same one, none, and 40 lines back.
    let table = [0xd9, 1, 2, 0x80, 3, 0xf8, 0xe8, 0x51, 1];
    assert_eq!(decode(11, &table, 50), [(0, 51), (6, 0), (8, 11), (10, 0)]);
}
