//! Writes programs for the machine in `profiler_common::walk`.

use std::{ops::Add, sync::Arc};

use profiler_common::walk::{MAX_OPERATIONS, Operation, Program, REGISTERS, code, register};

use super::notes;
use crate::memory::Memory;

#[derive(Clone, Copy)]
pub struct Register(u8);

pub const ZERO: Register = Register(register::ZERO);
pub const ADDRESS: Register = Register(register::ADDRESS);
pub const HINT: Register = Register(register::HINT);
const OFFSET: Register = Register(register::OFFSET);
const THREAD_POINTER: Register = Register(register::THREAD_POINTER);

/// A register's value plus a constant.
#[derive(Clone, Copy)]
pub struct Operand(Register, i32);

impl Add<u64> for Register {
    type Output = Operand;

    fn add(self, constant: u64) -> Operand {
        Operand(self, i32::try_from(constant as i64).expect("a constant is too large"))
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        register + 0
    }
}

impl From<u64> for Operand {
    fn from(constant: u64) -> Self {
        ZERO + constant
    }
}

#[derive(Clone, Copy)]
pub struct Label(u8);

/// Members that together tell one function from another. Each is reached through a list of offsets,
/// and has a number of bytes.
pub struct Witness(pub Vec<(Vec<u64>, u8)>);

impl Witness {
    /// Large and odd, so that a change in one member does not make up for one in another.
    const FACTORS: [i32; 4] = [1, 0x5bd1_e995, 0x2c1b_3c6d, 0x297a_2d39];

    /// What the code from `Assembler::witness` gives for `object`.
    pub fn read(&self, memory: &Memory<'_>, object: u64) -> Option<u64> {
        self.0.iter().zip(Self::FACTORS).try_fold(0_u64, |sum, ((path, bytes), factor)| {
            let word =
                path.iter().try_fold(object, |at, offset| memory.u64(at.checked_add(*offset)?))?;
            let value = word & u64::MAX >> (64 - 8 * bytes);
            Some(sum.wrapping_add(value.wrapping_mul(factor as u64)))
        })
    }
}

#[derive(Default)]
pub struct Assembler {
    operations: Vec<Operation>,
    /// Until the end, a jump has the number of its label.
    places: Vec<u8>,
    registers: u8,
}

impl Assembler {
    pub fn registers<const N: usize>(&mut self) -> [Register; N] {
        std::array::from_fn(|_| {
            let number = register::FIRST_FREE + self.registers;
            assert!(usize::from(number) < REGISTERS, "a program has too many registers");
            self.registers += 1;
            Register(number)
        })
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| {
            self.places.push(u8::MAX);
            Label(self.places.len() as u8 - 1)
        })
    }

    pub fn place(&mut self, label: Label) {
        self.places[usize::from(label.0)] = self.operations.len() as u8;
    }

    fn push(&mut self, code: u8, a: Register, operand: impl Into<Operand>, detail: u8) {
        let Operand(b, value) = operand.into();
        self.operations.push(Operation { code, a: a.0, b: b.0, detail, value });
    }

    pub fn load(&mut self, to: Register, from: impl Into<Operand>) {
        self.load_bytes(to, from, 8);
    }

    pub fn load_bytes(&mut self, to: Register, from: impl Into<Operand>, bytes: u8) {
        self.push(code::LOAD, to, from, bytes);
    }

    pub fn set(&mut self, to: Register, value: impl Into<Operand>) {
        self.push(code::SET, to, value, 0);
    }

    pub fn add_product(&mut self, to: Register, from: Register, factor: i32) {
        self.push(code::ADD_PRODUCT, to, Operand(from, factor), 0);
    }

    pub fn mask(&mut self, to: Register, from: Register, bits: u64) {
        self.push(code::MASK, to, from + bits, 0);
    }

    pub fn jump(&mut self, to: Label) {
        self.jump_if_equal(ZERO, ZERO, to);
    }

    pub fn jump_if_equal(&mut self, one: Register, other: impl Into<Operand>, to: Label) {
        self.push(code::JUMP_IF_EQUAL, one, other, to.0);
    }

    pub fn jump_if_other(&mut self, one: Register, other: impl Into<Operand>, to: Label) {
        self.push(code::JUMP_IF_OTHER, one, other, to.0);
    }

    pub fn jump_if_below(&mut self, one: Register, other: impl Into<Operand>, to: Label) {
        self.push(code::JUMP_IF_BELOW, one, other, to.0);
    }

    fn note(&mut self, value: impl Into<Operand>) {
        self.push(code::NOTE, ZERO, value, 0);
    }

    /// Loads the variable that a `ThreadLocal` has found.
    pub fn thread_local(&mut self, to: Register) {
        self.add_product(ADDRESS, THREAD_POINTER, 1);
        self.load(to, ADDRESS);
        self.add_product(to, OFFSET, 1);
        self.load(to, to);
    }

    /// The same for one of `ThreadLocal::statics`.
    pub fn thread_static(&mut self, to: Register) {
        self.add_product(OFFSET, THREAD_POINTER, 1);
        self.load(to, OFFSET);
    }

    /// Loads the variable that lies the walk's offset from its address.
    pub fn second_variable(&mut self, to: Register) {
        self.add_product(OFFSET, ADDRESS, 1);
        self.load(to, OFFSET);
    }

    pub fn witness(
        &mut self,
        to: Register,
        object: Register,
        witness: &Witness,
        scratch: Register,
    ) {
        for (index, ((path, bytes), factor)) in witness.0.iter().zip(Witness::FACTORS).enumerate() {
            let value = if index == 0 { to } else { scratch };
            for (depth, &offset) in path.iter().enumerate() {
                let from = if depth == 0 { object } else { value };
                self.load_bytes(
                    value,
                    from + offset,
                    if depth + 1 == path.len() { *bytes } else { 8 },
                );
            }
            if index > 0 {
                self.add_product(to, value, factor);
            }
        }
    }

    pub fn note_code(
        &mut self,
        address: Register,
        witness: Register,
        method: Register,
        offset: Register,
    ) {
        self.note(notes::CODE);
        [address, witness, method, offset].into_iter().for_each(|it| self.note(it));
    }

    pub fn note_entry(&mut self, anchor: Register) {
        self.note(notes::ENTRY);
        self.note(anchor);
    }

    /// Three texts must follow: the file, the scope and the name.
    pub fn note_spelled(&mut self, line: Register) {
        self.note(notes::SPELLED);
        self.note(line);
    }

    /// The text lies `offset` into `object`, which may be null. Only this call may use `last`.
    pub fn note_text(&mut self, object: Register, offset: u64, last: Register) {
        let [none, same, done] = self.labels();
        self.jump_if_equal(object, ZERO, none);
        self.jump_if_equal(object, last, same);
        self.set(last, object);
        self.push(code::NOTE_TEXT, ZERO, object + offset, 0);
        self.jump(done);
        self.place(none);
        self.note(notes::NO_TEXT);
        self.jump(done);
        self.place(same);
        self.note(notes::SAME_TEXT);
        self.place(done);
    }

    /// The program stops where it runs past its end.
    pub fn finish(self) -> Arc<Program> {
        assert!(self.operations.len() < MAX_OPERATIONS, "a program is too long");
        let mut program = [Operation::default(); MAX_OPERATIONS];
        for (place, mut operation) in program.iter_mut().zip(self.operations) {
            if (code::JUMP_IF_EQUAL..=code::JUMP_IF_BELOW).contains(&operation.code) {
                operation.detail = self.places[usize::from(operation.detail)];
                assert!(operation.detail != u8::MAX, "a label has no place");
            }
            *place = operation;
        }
        program.into()
    }
}
