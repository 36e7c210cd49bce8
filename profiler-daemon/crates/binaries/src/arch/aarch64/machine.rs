//! Runs instructions on unknown values, to learn where they leave the caller's registers.

use profiler_common::arch::{BASE_POINTER, FRAME_POINTER, STACK_POINTER};

use super::instructions::{Access, Instruction, LINK, ZERO};
use crate::arch::rules::{Address, RegisterRules, Saved};

/// Only these are followed through the stack.
const FOLLOWED: [u8; 3] = [BASE_POINTER, FRAME_POINTER, LINK];
const MAX_SLOTS: usize = 32;

/// What a register held at the start, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub base: u8,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(i64),
    Relative(Place),
    /// What was stored there at the start.
    Loaded(Place),
    /// What is stored at a fixed address, as the target of a stub is.
    Global,
}

impl Value {
    pub fn first(register: u8) -> Self {
        Self::Relative(Place { base: register, offset: 0 })
    }

    pub fn plus(self, addend: i64) -> Self {
        match self {
            _ if addend == 0 => self,
            Self::Constant(value) => Self::Constant(value.wrapping_add(addend)),
            Self::Relative(Place { base, offset }) => {
                let sum = i32::try_from(addend).ok().and_then(|it| it.checked_add(offset));
                sum.map_or(Self::Unknown, |offset| Self::Relative(Place { base, offset }))
            }
            _ => Self::Unknown,
        }
    }

    /// Its distance from the first stack pointer.
    pub fn on_stack(self) -> Option<i32> {
        match self {
            Self::Relative(Place { base: STACK_POINTER, offset }) => Some(offset),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Machine {
    values: [Value; 32],
    slots: Vec<(Place, Value)>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { values: std::array::from_fn(|number| Value::first(number as u8)), slots: vec![] }
    }
}

impl Machine {
    pub fn get(&self, register: u8) -> Value {
        if register == ZERO { Value::Constant(0) } else { self.values[usize::from(register)] }
    }

    fn set(&mut self, register: u8, value: Value) {
        if register != ZERO {
            self.values[usize::from(register)] = value;
        }
    }

    pub fn step(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Add { to, from, value } => self.set(to, self.get(from).plus(value)),
            Instruction::AddRegister { to, from, other, factor } => match self.get(other) {
                Value::Constant(it) => self.set(to, self.get(from).plus(it.wrapping_mul(factor))),
                _ => self.set(to, Value::Unknown),
            },
            Instruction::Insert { to, bits, shift } => match self.get(to) {
                Value::Constant(it) => {
                    self.set(to, Value::Constant(it & !(0xffff << shift) | bits << shift));
                }
                _ => self.set(to, Value::Unknown),
            },
            Instruction::Load(access) => self.access(access, Self::load),
            Instruction::Store(access) => self.access(access, Self::store),
            Instruction::LoadLiteral { to } => self.set(to, Value::Global),
            Instruction::Write(to) => self.set(to, Value::Unknown),
            Instruction::Call => {
                (0..BASE_POINTER).chain([LINK]).for_each(|it| self.set(it, Value::Unknown));
            }
            _ => {}
        }
    }

    fn access(&mut self, access: Access, each: fn(&mut Self, u8, Value)) {
        let Access { registers, is_wide, base, offset, change } = access;
        let start = self.get(base);
        self.set(base, start.plus(change));
        for (register, distance) in registers.into_iter().zip([0, 8]) {
            let address = if is_wide { start.plus(offset + distance) } else { Value::Unknown };
            each(self, register, address);
        }
    }

    fn load(&mut self, register: u8, address: Value) {
        let value = match address {
            Value::Constant(_) => Value::Global,
            Value::Relative(place) => match self.slots.iter().find(|(it, _)| *it == place) {
                Some(&(_, value)) => value,
                None if self.slots.len() < MAX_SLOTS => Value::Loaded(place),
                None => Value::Unknown,
            },
            _ => Value::Unknown,
        };
        self.set(register, value);
    }

    fn store(&mut self, register: u8, address: Value) {
        let Value::Relative(place) = address else { return };
        let value = self.get(register);
        if let Some(slot) = self.slots.iter_mut().find(|(it, _)| *it == place) {
            slot.1 = value;
        } else if FOLLOWED.contains(&register) && self.slots.len() < MAX_SLOTS {
            self.slots.push((place, value));
        }
    }

    /// The rules at the start, if the function now returns to the address in `register`.
    pub fn rules_at_return(&self, register: u8) -> Option<RegisterRules> {
        let is_in_frame = |place: &Place| {
            place.base == FRAME_POINTER || place.base == STACK_POINTER && place.offset >= 0
        };
        let Value::Relative(cfa) = self.get(STACK_POINTER) else { return None };
        let saved = |register| match self.get(register) {
            Value::Relative(Place { base, offset: 0 }) => Some(Saved::InRegister(base)),
            Value::Loaded(place) if !is_in_frame(&place) => None,
            Value::Loaded(place) if place.base == cfa.base => {
                place.offset.checked_sub(cfa.offset).map(Saved::AtCfa)
            }
            Value::Loaded(place) => Some(Saved::AtRegister(place.base, place.offset)),
            _ => None,
        };
        let restored = |register| match saved(register) {
            Some(Saved::InRegister(same)) if same == register => Saved::Unchanged,
            other => other.unwrap_or(Saved::Lost),
        };
        Some(RegisterRules {
            cfa: Address { register: cfa.base, offset: cfa.offset, then_add: None },
            return_address: saved(register).filter(|_| is_in_frame(&cfa))?,
            frame_pointer: restored(FRAME_POINTER),
            base_pointer: restored(BASE_POINTER),
        })
    }

    /// The rules now, if the start was the entry of the function.
    pub fn rules_since_entry(&self) -> Option<RegisterRules> {
        let from = |register| Some((register, self.get(register).on_stack()?.checked_neg()?));
        let (register, offset) = from(STACK_POINTER).or_else(|| from(FRAME_POINTER))?;
        let lowest = self.get(STACK_POINTER).on_stack().unwrap_or(i32::MIN);
        let saved = |register| {
            let holds_it = |&&(place, value): &&(Place, Value)| {
                value == Value::first(register)
                    && place.base == STACK_POINTER
                    && place.offset >= lowest
            };
            match self.slots.iter().find(holds_it) {
                Some((place, _)) => Saved::AtCfa(place.offset),
                None if self.get(register) == Value::first(register) => Saved::Unchanged,
                None => Saved::Lost,
            }
        };
        let return_address = match saved(LINK) {
            Saved::Unchanged => Saved::InRegister(LINK),
            Saved::Lost => return None,
            on_stack => on_stack,
        };
        (offset >= 0).then(|| RegisterRules {
            cfa: Address { register, offset, then_add: None },
            return_address,
            frame_pointer: saved(FRAME_POINTER),
            base_pointer: saved(BASE_POINTER),
        })
    }

    /// The rules at the start, if a jump through `register` leaves the function. That of a `switch`
    /// comes before the epilogue, and its target is computed.
    pub fn rules_at_tail_call(&self, register: u8) -> Option<RegisterRules> {
        let is_after_epilogue = matches!(self.get(LINK), Value::Loaded(_))
            && self.get(STACK_POINTER) != Value::first(STACK_POINTER);
        // GCC and linkers keep these two registers for such calls.
        let is_call = match self.get(register) {
            Value::Global => true,
            Value::Relative(_) | Value::Loaded(_) => matches!(register, 16 | 17),
            _ => false,
        };
        self.rules_at_return(LINK).filter(|_| is_after_epilogue || is_call)
    }
}
