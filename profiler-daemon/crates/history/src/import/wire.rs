//! The wire format of Protocol Buffers, read in place. A generated decoder would hold all samples at
//! once, at up to 36 times their size.

use anyhow::{Context, Result, bail};

pub const DAMAGED: &str = "it is damaged, or is not a pprof profile";

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn number(self) -> Result<u64> {
        let Self::Number(number) = self else { bail!(DAMAGED) };
        Ok(number)
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        let Self::Bytes(bytes) = self else { bail!(DAMAGED) };
        Ok(bytes)
    }

    /// For a repeated field, whose numbers may come one by one or packed together.
    pub fn for_each_number(self, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
        match self {
            Self::Number(number) => visit(number),
            Self::Bytes(mut packed) => {
                while !packed.is_empty() {
                    visit(varint(&mut packed)?)?;
                }
                Ok(())
            }
        }
    }
}

/// Calls `visit` with the tag and the value of each field.
pub fn for_each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, Value<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let value = match key & 7 {
            0 => Value::Number(varint(&mut message)?),
            1 => take(&mut message, 8)?,
            2 => {
                let len = varint(&mut message)?;
                take(&mut message, len)?
            }
            5 => take(&mut message, 4)?,
            _ => bail!(DAMAGED),
        };
        visit(key >> 3, value)?;
    }
    Ok(())
}

/// The numbers in the fields with these tags. One that is missing is zero.
pub fn numbers<const N: usize>(message: &[u8], tags: [u64; N]) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    for_each_field(message, |tag, value| {
        if let Some(index) = tags.iter().position(|&wanted| wanted == tag) {
            numbers[index] = value.number()?;
        }
        Ok(())
    })?;
    Ok(numbers)
}

fn take<'a>(bytes: &mut &'a [u8], len: u64) -> Result<Value<'a>> {
    bytes.split_off(..len as usize).map(Value::Bytes).context(DAMAGED)
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    prost::encoding::decode_varint(bytes).ok().context(DAMAGED)
}
