//! Follows instructions without running them. It knows each register only in terms of the values that
//! the registers had where it began, which is enough to see how the stack grows and shrinks.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind,
    Register,
};
use profiler_common::arch::{BASE_POINTER, FRAME_POINTER, STACK_POINTER};

use crate::arch::rules::{Address, RegisterRules, Saved};

const REGISTERS: u8 = 16;
/// By DWARF number: rax, rdx, rcx, rsi, rdi and r8 to r11.
const CALLER_SAVED: [u8; 9] = [0, 1, 2, 4, 5, 8, 9, 10, 11];
const MAX_SLOTS: usize = 24;

/// The first value of the register `base`, plus `offset`. A `base` past the real registers stands for
/// a stack pointer that could not be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub base: u8,
    pub offset: i32,
}

impl Place {
    pub fn plus(self, bytes: i32) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Sum(Place),
    /// The word that was at this place at the beginning.
    Loaded(Place),
}

impl Value {
    /// What the register held at the beginning.
    pub const fn first(register: u8) -> Self {
        Self::Sum(Place { base: register, offset: 0 })
    }

    pub fn place(self) -> Option<Place> {
        match self {
            Self::Sum(place) => Some(place),
            _ => None,
        }
    }

    fn plus(self, bytes: i32) -> Self {
        self.place().map_or(Self::Unknown, |place| Self::Sum(place.plus(bytes)))
    }
}

#[derive(Clone)]
pub struct Machine {
    registers: [Value; REGISTERS as usize],
    /// The words that have been written to the stack.
    slots: Vec<(Place, Value)>,
    /// How often the stack pointer has been lost.
    losses: u8,
    /// The register that the last instruction compared the stack pointer with.
    compared_with: Option<u8>,
}

impl Default for Machine {
    fn default() -> Self {
        let registers = std::array::from_fn(|number| Value::first(number as u8));
        Self { registers, slots: vec![], losses: 0, compared_with: None }
    }
}

pub fn is_callee_saved(register: Register) -> bool {
    number(register).is_some_and(|it| it != STACK_POINTER && !CALLER_SAVED.contains(&it))
}

/// The DWARF number of a whole general register.
fn number(register: Register) -> Option<u8> {
    const FIRST_EIGHT: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let index = register.is_gpr64().then(|| register.number())?;
    Some(FIRST_EIGHT.get(index).copied().unwrap_or(index as u8))
}

impl Machine {
    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    pub fn sp(&self) -> Place {
        self.get(STACK_POINTER).place().unwrap_or(Place { base: u8::MAX, offset: 0 })
    }

    fn set(&mut self, register: u8, mut value: Value) {
        if register == STACK_POINTER && value.place().is_none() {
            self.losses = self.losses.saturating_add(1);
            value = Value::first(REGISTERS.saturating_add(self.losses));
        }
        self.registers[usize::from(register)] = value;
    }

    pub fn load(&self, place: Place) -> Value {
        let written = self.slots.iter().find(|(slot, _)| *slot == place);
        written.map_or(Value::Loaded(place), |(_, value)| *value)
    }

    /// Where `value` has been written, if it has.
    pub fn slot_of(&self, value: Value) -> Option<Place> {
        self.slots.iter().find(|(_, held)| *held == value).map(|(place, _)| *place)
    }

    fn store(&mut self, place: Place, value: Value) {
        self.slots.retain(|(slot, _)| *slot != place);
        // The first are the saved registers, which matter most.
        self.slots.truncate(MAX_SLOTS - 1);
        self.slots.push((place, value));
    }

    fn pop(&mut self) -> Value {
        let top = self.sp();
        let value = self.load(top);
        self.slots.retain(|(slot, _)| *slot != top);
        self.set(STACK_POINTER, Value::Sum(top.plus(8)));
        value
    }

    fn memory_operand(&self, instruction: &Instruction) -> Option<Place> {
        let is_plain = instruction.memory_index() == Register::None
            && instruction.segment_prefix() == Register::None;
        let base = self.get(number(instruction.memory_base()).filter(|_| is_plain)?);
        Some(base.place()?.plus(instruction.memory_displacement32() as i32))
    }

    /// A call counts as having returned.
    pub fn step(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let operand = |index| {
            let is_register =
                index < instruction.op_count() && instruction.op_kind(index) == OpKind::Register;
            is_register.then(|| number(instruction.op_register(index))).flatten()
        };
        let [first, second] = [0, 1].map(operand);
        let is_memory = |index| instruction.op_kind(index) == OpKind::Memory;
        let constant = instruction.try_immediate(1).ok().map(|value| value as i32);
        self.compared_with = None;
        match (instruction.mnemonic(), first, second) {
            (Mnemonic::Push, ..) if instruction.stack_pointer_increment() == -8 => {
                let value = first.map_or(Value::Unknown, |register| self.get(register));
                self.set(STACK_POINTER, Value::Sum(self.sp().plus(-8)));
                self.store(self.sp(), value);
            }
            (Mnemonic::Pop, Some(register), _) => {
                let value = self.pop();
                self.set(register, value);
            }
            (Mnemonic::Leave, ..) => {
                self.set(STACK_POINTER, self.get(FRAME_POINTER));
                let value = self.pop();
                self.set(FRAME_POINTER, value);
            }
            (Mnemonic::Call, ..) => {
                CALLER_SAVED.into_iter().for_each(|register| self.set(register, Value::Unknown));
            }
            (Mnemonic::Mov, Some(target), Some(source)) => self.set(target, self.get(source)),
            (Mnemonic::Mov, Some(target), None) if is_memory(1) => {
                let place = self.memory_operand(instruction);
                self.set(target, place.map_or(Value::Unknown, |place| self.load(place)));
            }
            (Mnemonic::Mov, None, Some(source)) if is_memory(0) => {
                let value = self.get(source);
                let is_of_interest =
                    [FRAME_POINTER, BASE_POINTER].map(Value::first).contains(&value)
                        || value.place().is_some_and(|place| place.base == STACK_POINTER);
                if let Some(place) = self.memory_operand(instruction)
                    && (is_of_interest || self.load(place) != Value::Loaded(place))
                {
                    self.store(place, value);
                }
            }
            (Mnemonic::Lea, Some(target), _) => {
                let place = self.memory_operand(instruction);
                self.set(target, place.map_or(Value::Unknown, Value::Sum));
            }
            (Mnemonic::Add, Some(target), None) if let Some(bytes) = constant => {
                self.set(target, self.get(target).plus(bytes));
            }
            (Mnemonic::Sub, Some(target), None) if let Some(bytes) = constant => {
                self.set(target, self.get(target).plus(bytes.wrapping_neg()));
            }
            (Mnemonic::Cmp, Some(STACK_POINTER), other)
            | (Mnemonic::Cmp, other, Some(STACK_POINTER)) => {
                self.compared_with = other;
            }
            _ => self.forget_written(instruction, info),
        }
    }

    fn forget_written(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
        let sp_before = self.sp();
        let info = info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        for used in info.used_registers() {
            if matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite)
                && let Some(register) = number(used.register().full_register())
            {
                self.set(register, Value::Unknown);
            }
        }
        if let increment @ (-8 | 8) = instruction.stack_pointer_increment() {
            self.set(STACK_POINTER, Value::Sum(sp_before.plus(increment)));
        }
    }

    /// Takes a conditional jump, or passes it by. A loop that probes a large frame page by page ends
    /// when the stack pointer equals another register, and that tells how far it went.
    pub fn branch(&mut self, instruction: &Instruction, is_taken: bool) {
        let if_equal = if is_taken { Mnemonic::Je } else { Mnemonic::Jne };
        if let Some(other) = self.compared_with.take()
            && instruction.mnemonic() == if_equal
        {
            self.set(STACK_POINTER, self.get(other));
        }
    }

    /// The rules where this machine began, if it is now about to return.
    pub fn rules_at_return(&self) -> Option<RegisterRules> {
        let (cfa, return_address) = match self.load(self.sp()) {
            Value::Loaded(slot) => (slot.plus(8), Saved::AtCfa(-8)),
            // `vfork` keeps its return address in a register.
            Value::Sum(Place { base, offset: 0 }) if base < REGISTERS => {
                (self.sp().plus(8), Saved::InRegister(base))
            }
            _ => return None,
        };
        let is_below_stack = cfa.base == STACK_POINTER && cfa.offset < 0;
        if cfa.base >= REGISTERS || cfa.offset % 8 != 0 || is_below_stack {
            return None;
        }
        let saved = |register| match self.get(register) {
            value if value == Value::first(register) => Some(Saved::Unchanged),
            Value::Sum(Place { base, offset: 0 }) if base < REGISTERS => {
                Some(Saved::InRegister(base))
            }
            Value::Loaded(slot) if slot.base == cfa.base => {
                slot.offset.checked_sub(cfa.offset).map(Saved::AtCfa)
            }
            Value::Loaded(slot) if slot.base < REGISTERS => {
                Some(Saved::AtRegister(slot.base, slot.offset))
            }
            _ => None,
        };
        Some(RegisterRules {
            cfa: Address { register: cfa.base, offset: cfa.offset, then_add: None },
            return_address,
            frame_pointer: saved(FRAME_POINTER).unwrap_or(Saved::Lost),
            base_pointer: saved(BASE_POINTER).unwrap_or(Saved::Lost),
        })
    }

    /// The rules where this machine is now, if it began at the entry of a function.
    pub fn rules_since_entry(&self) -> Option<RegisterRules> {
        let below_entry = |register| {
            let place = self.get(register).place()?;
            place.offset.checked_neg().filter(|&bytes| place.base == STACK_POINTER && bytes >= 0)
        };
        let saved = |register| match self.slot_of(Value::first(register)) {
            Some(slot) if slot.base == STACK_POINTER => {
                slot.offset.checked_sub(8).map(Saved::AtCfa)
            }
            _ => (self.get(register) == Value::first(register)).then_some(Saved::Unchanged),
        };
        let frame_pointer = saved(FRAME_POINTER).unwrap_or(Saved::Lost);
        // With a frame pointer, another path to here may have moved the stack pointer further.
        let keeps_frame_pointer =
            below_entry(FRAME_POINTER) == Some(8) && frame_pointer == Saved::AtCfa(-16);
        let register = if keeps_frame_pointer { FRAME_POINTER } else { STACK_POINTER };
        let offset = below_entry(register)?.checked_add(8)?;
        Some(RegisterRules {
            cfa: Address { register, offset, then_add: None },
            return_address: Saved::AtCfa(-8),
            frame_pointer,
            base_pointer: saved(BASE_POINTER).unwrap_or(Saved::Lost),
        })
    }
}
