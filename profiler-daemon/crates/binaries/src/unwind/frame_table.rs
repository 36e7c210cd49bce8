//! Turns `.eh_frame` or `.debug_frame` into rules, one address at a time.

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, NativeEndian, Operation,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use model::Reason;

use super::rule::Rule;
use crate::{
    arch::{self, Address, BASE_POINTER, FRAME_POINTER, PROGRAM_COUNTER, RegisterRules, Saved},
    work_budget::WorkBudget,
};

/// Longer entries are left out, which bounds the time that one look-up takes.
const MAX_ENTRY_BYTES: usize = 256 << 10;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

#[derive(Hash)]
pub struct FrameTable {
    data: Vec<u8>,
    /// That of `.eh_frame`. `.debug_frame` is not loaded, and has none.
    address: Option<u64>,
    /// The first address and the offset of each entry, sorted. Static binaries may have no
    /// `.eh_frame_hdr`, so it is always built here.
    index: Vec<(u64, u32)>,
}

impl FrameTable {
    pub fn eh_frame(data: Vec<u8>, address: u64) -> Self {
        let index = index(&eh_frame(&data), &bases(Some(address)));
        Self { data, address: Some(address), index }
    }

    pub fn debug_frame(data: Vec<u8>) -> Self {
        let index = index(&debug_frame(&data), &bases(None));
        Self { data, address: None, index }
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + size_of_val(&self.index[..])
    }

    /// Where the function around `address` starts, and the rule at `address`.
    pub fn find(&self, address: u64, budget: &WorkBudget) -> Option<(u64, Rule)> {
        let position = self.index.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let (start, offset) = self.index[position];
        let bases = bases(self.address);
        let rule = match self.address {
            Some(_) => rule(eh_frame(&self.data), &bases, offset, address, budget),
            None => rule(debug_frame(&self.data), &bases, offset, address, budget),
        };
        Some((start, rule?))
    }
}

/// arm64's tables also say where the return address is signed. No compiler writes that elsewhere.
fn eh_frame(data: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(data, NativeEndian);
    section.set_vendor(Vendor::AArch64);
    section
}

fn debug_frame(data: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(data, NativeEndian);
    section.set_vendor(Vendor::AArch64);
    section
}

fn bases(address: Option<u64>) -> BaseAddresses {
    BaseAddresses::default().set_eh_frame(address.unwrap_or(0))
}

/// Entries after a damaged one are ignored.
fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, u32)> {
    let mut commons = HashMap::default();
    let mut index = vec![];
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            // Real binaries have a few of these, or at most one for each object file.
            CieOrFde::Cie(common) if common.entry_len() <= 256 && commons.len() < 1 << 18 => {
                commons.insert(common.offset(), common);
            }
            CieOrFde::Fde(partial) if partial.entry_len() <= MAX_ENTRY_BYTES => {
                let parsed = partial.parse(|_, _, offset| {
                    let common = commons.get(&gimli::UnwindOffset::into(offset));
                    common.cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                });
                // A linker leaves the entries of functions that it has dropped at address zero.
                let parsed = parsed.ok().filter(|it| it.len() > 0 && it.initial_address() > 0);
                index.extend(parsed.map(|entry| (entry.initial_address(), entry.offset() as u32)));
            }
            _ => {}
        }
    }
    index.sort_unstable();
    index.shrink_to_fit();
    index
}

/// `None` if the entry at `offset` does not cover `address`.
fn rule<'a, S: UnwindSection<Bytes<'a>>>(
    section: S,
    bases: &BaseAddresses,
    offset: u32,
    address: u64,
    budget: &WorkBudget,
) -> Option<Rule> {
    let entry =
        section.fde_from_offset(bases, (offset as usize).into(), S::cie_from_offset).ok()?;
    if !entry.contains(address) {
        return None;
    }
    if entry.is_signal_trampoline() {
        return Some(Rule::Signal);
    }
    budget.charge(entry.entry_len() + entry.cie().entry_len());
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, bases, &mut context, address);
    let translator = Translator { section, encoding: entry.cie().encoding(), address };
    let rule = row.ok().and_then(|row| translator.rule(row, entry.cie().return_address_register()));
    Some(rule.unwrap_or(Rule::Stop(Reason::UnsupportedRule)))
}

struct Translator<S> {
    section: S,
    encoding: gimli::Encoding,
    address: u64,
}

/// What an expression comes to while only the program counter is known.
#[derive(Clone, Copy)]
enum Value {
    Constant(i64),
    Relative(u8, i64),
    /// The word at a register plus an offset, plus an addend.
    Loaded(u8, i64, i64),
}

impl<'a, S: UnwindSection<Bytes<'a>>> Translator<S> {
    fn rule(&self, row: &gimli::UnwindTableRow<usize>, return_column: Register) -> Option<Rule> {
        let saved = |register: u8| row.register(Register(register.into()));
        let column = number(return_column)?;
        let return_address = match saved(column) {
            // The column is a real register, which this function has not touched.
            None | Some(RegisterRule::SameValue) if column != PROGRAM_COUNTER => {
                Saved::InRegister(column)
            }
            None | Some(RegisterRule::Undefined) => return Some(Rule::Root),
            Some(RegisterRule::SameValue) => return None,
            rule => self.saved(rule)?,
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Value::Relative(number(*register)?, *offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression)?,
        };
        let (register, offset, then_add) = match cfa {
            Value::Constant(_) => return None,
            Value::Relative(register, offset) => (register, offset, None),
            Value::Loaded(register, offset, addend) => {
                (register, offset, Some(addend.try_into().ok()?))
            }
        };
        Some(Rule::Table(arch::corrected(RegisterRules {
            cfa: Address { register, offset: offset.try_into().ok()?, then_add },
            return_address,
            frame_pointer: self.saved(saved(FRAME_POINTER)).unwrap_or(Saved::Lost),
            base_pointer: self.saved(saved(BASE_POINTER)).unwrap_or(Saved::Lost),
        })))
    }

    fn saved(&self, rule: Option<RegisterRule<usize>>) -> Option<Saved> {
        Some(match rule {
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(RegisterRule::Offset(offset)) => Saved::AtCfa(offset.try_into().ok()?),
            Some(RegisterRule::Register(other)) => Saved::InRegister(number(other)?),
            Some(RegisterRule::Expression(expression)) => match self.evaluate(&expression)? {
                Value::Relative(register, offset) => {
                    Saved::AtRegister(register, offset.try_into().ok()?)
                }
                _ => return None,
            },
            Some(_) => return None,
        })
    }

    /// Knows the operations that PLTs, realigned stacks and hand-written cryptography use. The
    /// PLT's looks only at the low bits of the program counter, which loading does not change.
    fn evaluate(&self, expression: &UnwindExpression<usize>) -> Option<Value> {
        use Value::{Constant, Loaded, Relative};
        let add = |value, addend: i64| match value {
            Constant(constant) => Constant(constant.wrapping_add(addend)),
            Relative(register, offset) => Relative(register, offset.wrapping_add(addend)),
            Loaded(register, offset, earlier) => {
                Loaded(register, offset, earlier.wrapping_add(addend))
            }
        };
        let mut operations = expression.get(&self.section).ok()?.operations(self.encoding);
        let mut stack = vec![];
        while let Some(operation) = operations.next().ok()? {
            let value = match operation {
                Operation::UnsignedConstant { value } => Constant(value as i64),
                Operation::SignedConstant { value } => Constant(value),
                Operation::RegisterOffset { register, offset, .. } => match number(register)? {
                    PROGRAM_COUNTER => add(Constant(self.address as i64), offset),
                    register => Relative(register, offset),
                },
                Operation::PlusConstant { value } => add(stack.pop()?, value as i64),
                Operation::Deref { size: 8, .. } => match stack.pop()? {
                    Relative(register, offset) => Loaded(register, offset, 0),
                    _ => return None,
                },
                binary => match (binary, stack.pop()?, stack.pop()?) {
                    (Operation::Plus, Constant(right), left) => add(left, right),
                    (Operation::And, Constant(right), Constant(left)) => Constant(left & right),
                    (Operation::Ge, Constant(right), Constant(left)) => {
                        Constant((left >= right).into())
                    }
                    (Operation::Shl, Constant(right), Constant(left)) => {
                        Constant(left.wrapping_shl(right as u32))
                    }
                    _ => return None,
                },
            };
            stack.push(value);
        }
        stack.pop()
    }
}

fn number(register: Register) -> Option<u8> {
    register.0.try_into().ok().filter(|&number| number <= PROGRAM_COUNTER)
}
