//! Steps from the registers of one frame to those of its caller.

use model::Reason;
use sys::MemoryCopy;

use super::input::Input;
use crate::arch::{
    self, Address, BASE_POINTER, FRAME_POINTER, LINK_REGISTER, PROGRAM_COUNTER, REGISTER_COUNT,
    RegisterRules, STACK_POINTER, Saved,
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
    known: u64,
    /// If not, the stack pointer is only known to be at least its value.
    is_sp_exact: bool,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(input: &'a Input<'a>) -> Self {
        let values = arch::in_dwarf_order(input.registers);
        Self { input, values, known: u64::MAX, is_sp_exact: true }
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
        let is_popped = register != PROGRAM_COUNTER
            && !self.leads_outwards(address)
            && !matches!(saved, Saved::AtRegister(STACK_POINTER, _));
        if is_popped { self.get(register) } else { self.read(address) }
    }

    /// Where a frame pointer led here, only the frame's own record shows where the frame is.
    #[inline]
    fn frame_address(&self, rules: RegisterRules) -> Address {
        match (rules.frame_pointer, rules.return_address) {
            (Saved::AtCfa(record), Saved::AtCfa(above))
                if !arch::FRAME_RECORD_ENDS_FRAME
                    && !self.is_sp_exact
                    && rules.cfa.register == STACK_POINTER
                    && above.checked_sub(record) == Some(8) =>
            {
                Address { register: FRAME_POINTER, offset: record.wrapping_neg(), then_add: None }
            }
            _ => rules.cfa,
        }
    }

    #[inline]
    pub fn follow(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        let Address { register, offset, then_add } = self.frame_address(rules);
        let mut cfa = self.get(register)?.wrapping_add_signed(offset.into());
        if let Some(addend) = then_add {
            cfa = self.read(cfa)?.wrapping_add(addend.into());
        }
        // The stack must shrink, unless the return address is in a register, which only a leaf has.
        if !self.leads_outwards(cfa)
            || cfa == self.sp() && !matches!(rules.return_address, Saved::InRegister(_))
        {
            return Err(Reason::BadFrame);
        }
        let return_address = self.restore(PROGRAM_COUNTER, rules.return_address, cfa)?;
        let fp = self.restore(FRAME_POINTER, rules.frame_pointer, cfa).ok();
        let base_pointer = self.restore(BASE_POINTER, rules.base_pointer, cfa).ok();
        self.set_caller(return_address, cfa, fp);
        self.set(BASE_POINTER, base_pointer);
        Ok(())
    }

    /// Every other register becomes unknown.
    #[inline]
    pub fn set_caller(&mut self, return_address: u64, sp: u64, fp: Option<u64>) {
        self.known = 0;
        self.is_sp_exact = true;
        self.set(PROGRAM_COUNTER, Some(arch::without_signature(return_address)));
        self.set(STACK_POINTER, Some(sp));
        self.set(FRAME_POINTER, fp);
    }

    #[inline]
    fn set(&mut self, register: u8, value: Option<u64>) {
        self.values[usize::from(register)] = value.unwrap_or(0);
        self.known |= u64::from(value.is_some()) << register;
    }

    /// `rules` count from the frame pointer, which may not be one.
    pub fn follow_frame_pointer(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        match self.get(FRAME_POINTER) {
            Ok(pointer) if pointer % 8 == 0 && self.leads_outwards(pointer) => {
                let cut_by = self.input.cut_by;
                self.follow(rules)
                    .map_err(|why| if Some(why) == cut_by { why } else { Reason::NoUnwindInfo })
            }
            _ => Err(Reason::NoUnwindInfo),
        }
    }

    /// For a frame of which nothing is known but that it has a record.
    pub fn follow_frame_record(&mut self) -> Result<(), Reason> {
        self.follow_frame_pointer(RegisterRules::FRAME_POINTER)?;
        self.is_sp_exact = arch::FRAME_RECORD_ENDS_FRAME;
        Ok(())
    }

    /// To fake a call, Go's runtime first pushes the link register, if there is one.
    pub fn leave_injected_call(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        self.follow(rules)?;
        if let Some(link) = LINK_REGISTER {
            self.set(link, self.read(self.sp()).ok());
            self.set(STACK_POINTER, Some(self.sp().wrapping_add(arch::GO_INJECTED_CALL_BYTES)));
        }
        Ok(())
    }

    /// The frame holds a goroutine and how deep its stack was, or else zero and the stack pointer.
    pub fn leave_call_of_c(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        let MemoryCopy { start, bytes } = self.input.other_stack;
        let saved = self.read(self.sp().wrapping_add(8))?;
        let sp = match self.read(self.sp())? {
            0 => saved,
            _ => start.wrapping_add(bytes.len() as u64).wrapping_sub(saved),
        };
        if self.is_elsewhere(sp) || !self.leads_outwards(sp) {
            return Err(Reason::StackSwitch);
        }
        self.set(STACK_POINTER, Some(sp));
        self.follow(rules)
    }

    pub fn leave_signal_handler(&mut self) -> Result<(), Reason> {
        let mut values = arch::signal_frame_offsets();
        for value in &mut values {
            *value = self.read(self.sp().wrapping_add(*value))?;
        }
        self.values = values;
        self.known = u64::MAX;
        self.is_sp_exact = true;
        Ok(())
    }
}
