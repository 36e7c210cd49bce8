//! V8's tables from an offset in code to a place in the source.

/// A place in a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// In characters from its start.
    pub position: Option<u32>,
    /// Which inlined call it belongs to, if it is not the compiled function's own.
    pub inlining: Option<u16>,
}

impl Place {
    pub const UNKNOWN: Self = Self { position: None, inlining: None };

    /// Both numbers are kept as one more, so that zero stands for none.
    pub fn unpack(bits: u64) -> Self {
        let is_in_script = bits & 1 == 0;
        let position = ((bits >> 1) as u32 & 0x3fff_ffff).checked_sub(1).filter(|_| is_in_script);
        Self { position, inlining: ((bits >> 31) as u16).checked_sub(1) }
    }
}

fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    let mut value = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

/// The place of the last entry at or before `offset`.
pub fn place_at(mut table: &[u8], offset: u64) -> Place {
    let mut found = Place::UNKNOWN;
    let (mut start, mut bits) = (0_u64, 0_u64);
    while let Some((step, change)) = take_signed(&mut table).zip(take_signed(&mut table)) {
        // The sign only tells a statement from an expression.
        start = start.saturating_add(if step < 0 { !step } else { step } as u64);
        if start > offset {
            break;
        }
        bits = bits.wrapping_add_signed(change);
        found = Place::unpack(bits);
    }
    found
}

#[test]
fn an_entry_holds_until_the_next() {
    // Offset 2 is at position 9, and offset 5 at position 4 of the first inlined call.
    let table = [4, 40, 7, 0xec, 0xff, 0xff, 0xff, 0x0f];
    let place = |position, inlining| Place { position: Some(position), inlining };
    assert_eq!(
        [1, 2, 4, 5].map(|offset| place_at(&table, offset)),
        [Place::UNKNOWN, place(9, None), place(9, None), place(4, Some(0))]
    );
}
