//! Reads the numbers and texts of an EventPipe stream. Each read gives `None` past the end.

pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn varint(&mut self) -> Option<u64> {
        let len = self.0.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        Some(
            self.take(len)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
        )
    }

    /// NUL-ended UTF-16, of which at most 4,096 units are kept.
    pub fn text(&mut self) -> Option<String> {
        let units = self.0.as_chunks().0.iter().copied().map(u16::from_le_bytes);
        let len = units.clone().position(|unit| unit == 0)?;
        self.take(2 * len + 2)?;
        Some(
            char::decode_utf16(units.take(len.min(4096)))
                .map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        )
    }
}
