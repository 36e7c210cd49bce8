//! Steps from the registers of one frame to those of its caller.

use model::Reason;
use sys::MemoryCopy;

use super::input::Input;
use crate::arch::{
    self, Address, BX, FRAME_POINTER, PROGRAM_COUNTER, REGISTER_COUNT, RegisterRules,
    STACK_POINTER, Saved,
};

/// Further than this from the copy, an address is not in a deeper part of the same stack.
const LARGEST_FRAME: u64 = 16 << 20;

#[inline]
fn word(copy: MemoryCopy<'_>, address: u64) -> Option<u64> {
    let offset = address.wrapping_sub(copy.start) as usize;
    copy.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

/// The registers of one frame.
pub struct Cursor<'a> {
    input: &'a Input<'a>,
    values: [u64; REGISTER_COUNT],
    /// A bit for each register whose value is that of this frame.
    known: u32,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(input: &'a Input<'a>) -> Self {
        Self { input, values: arch::in_dwarf_order(input.registers), known: u32::MAX }
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(PROGRAM_COUNTER)]
    }

    /// Whether `address` is in neither copy.
    pub fn is_elsewhere(&self, address: u64) -> bool {
        address.wrapping_sub(self.input.stack.start) > self.input.stack.bytes.len() as u64
            && word(self.input.other_stack, address).is_none()
    }

    /// Whether a caller's stack pointer can be `address`. The stack shrinks, or gives way to the other.
    #[inline]
    fn leads_outwards(&self, address: u64) -> bool {
        let is_in_other = |address| word(self.input.other_stack, address).is_some();
        address >= self.sp() || is_in_other(address) && !is_in_other(self.sp())
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(STACK_POINTER)]
    }

    #[inline]
    pub fn get(&self, register: u8) -> Result<u64, Reason> {
        let value =
            self.values.get(usize::from(register)).filter(|_| self.known >> register & 1 == 1);
        value.copied().ok_or(Reason::UnsupportedRule)
    }

    #[inline]
    fn read(&self, address: u64) -> Result<u64, Reason> {
        let Input { stack, other_stack, cut_by, .. } = *self.input;
        word(stack, address).or_else(|| word(other_stack, address)).ok_or_else(|| {
            let is_near_copy = |address: u64| address.wrapping_sub(stack.start) < LARGEST_FRAME;
            if !is_near_copy(self.sp()) && !is_near_copy(address) {
                Reason::StackSwitch
            } else {
                cut_by.filter(|_| is_near_copy(address)).unwrap_or(Reason::BadFrame)
            }
        })
    }

    #[inline]
    fn restore(&self, register: u8, saved: Saved, cfa: u64) -> Result<u64, Reason> {
        let address = match saved {
            Saved::Unchanged => return self.get(register),
            Saved::Lost => return Err(Reason::UnsupportedRule),
            Saved::InRegister(other) => return self.get(other),
            Saved::AtCfa(offset) => cfa.wrapping_add_signed(offset.into()),
            Saved::AtRegister(base, offset) => self.get(base)?.wrapping_add_signed(offset.into()),
        };
        // Compilers leave the rule in place after an epilogue has popped the register.
        if !self.leads_outwards(address) && register != PROGRAM_COUNTER {
            self.get(register)
        } else {
            self.read(address)
        }
    }

    #[inline]
    pub fn follow(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        let Address { register, offset, then_add } = rules.cfa;
        let mut cfa = self.get(register)?.wrapping_add_signed(offset.into());
        if let Some(addend) = then_add {
            cfa = self.read(cfa)?.wrapping_add(addend.into());
        }
        // The stack must shrink, except where `vfork` holds its return address in a register.
        if !self.leads_outwards(cfa)
            || cfa == self.sp() && !matches!(rules.return_address, Saved::InRegister(_))
        {
            return Err(Reason::BadFrame);
        }
        self.set_caller([
            (PROGRAM_COUNTER, Some(self.restore(PROGRAM_COUNTER, rules.return_address, cfa)?)),
            (STACK_POINTER, Some(cfa)),
            (FRAME_POINTER, self.restore(FRAME_POINTER, rules.frame_pointer, cfa).ok()),
            (BX, self.restore(BX, rules.bx, cfa).ok()),
        ]);
        Ok(())
    }

    /// Every other register becomes unknown.
    pub fn set_caller<const N: usize>(&mut self, registers: [(u8, Option<u64>); N]) {
        self.known = 0;
        for (register, value) in registers {
            self.values[usize::from(register)] = value.unwrap_or(0);
            self.known |= u32::from(value.is_some()) << register;
        }
    }

    pub fn follow_frame_pointer(&mut self) -> Result<(), Reason> {
        match self.get(FRAME_POINTER) {
            Ok(pointer) if pointer % 8 == 0 && self.leads_outwards(pointer) => {
                let cut_by = self.input.cut_by;
                self.follow(RegisterRules::FRAME_POINTER)
                    .map_err(|why| if Some(why) == cut_by { why } else { Reason::NoUnwindInfo })
            }
            _ => Err(Reason::NoUnwindInfo),
        }
    }

    pub fn leave_signal_handler(&mut self) -> Result<(), Reason> {
        let mut values = arch::signal_frame_offsets();
        for value in &mut values {
            *value = self.read(self.sp().wrapping_add(*value))?;
        }
        self.values = values;
        self.known = u32::MAX;
        Ok(())
    }
}
