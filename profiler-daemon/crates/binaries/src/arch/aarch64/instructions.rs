//! Decodes what instructions do to general registers and to the flow. All are four bytes long.

use profiler_common::arch::STACK_POINTER;

/// `is_return_point` wants this many bytes on each side of the address.
pub const CALL_BYTES: usize = 4;
pub const LINK: u8 = 30;
/// The number 31 means the stack pointer in some instructions, and this in others.
pub const ZERO: u8 = 32;

const SYSTEM_CALL: u32 = 0xd400_0001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// A move adds zero, and a constant is added to `ZERO`.
    Add {
        to: u8,
        from: u8,
        value: i64,
    },
    AddRegister {
        to: u8,
        from: u8,
        other: u8,
        factor: i64,
    },
    /// Replaces 16 bits.
    Insert {
        to: u8,
        bits: i64,
        shift: u32,
    },
    Load(Access),
    Store(Access),
    LoadLiteral {
        to: u8,
    },
    /// Gives the register a value that we do not follow.
    Write(u8),
    Call,
    Jump(u64),
    /// May go there, or on.
    Branch(u64),
    JumpThrough(u8),
    Return(u8),
    /// Padding, a breakpoint or data.
    Trap,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// `ZERO` also stands for no general register.
    pub registers: [u8; 2],
    /// Whether each is moved whole.
    pub is_wide: bool,
    pub base: u8,
    pub offset: i64,
    /// What is added to `base` afterwards.
    pub change: i64,
}

impl Instruction {
    /// Whether the next instruction can run only if something jumps to it.
    pub fn ends_flow(self) -> bool {
        matches!(self, Self::Jump(_) | Self::JumpThrough(_) | Self::Return(_) | Self::Trap)
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) == 1
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)) as i32 >> (32 - count)).into()
    }

    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn register_or_sp(self, lowest: u32) -> u8 {
        self.bits(lowest, 5) as u8
    }

    fn register(self, lowest: u32) -> u8 {
        Some(self.register_or_sp(lowest)).filter(|&it| it != STACK_POINTER).unwrap_or(ZERO)
    }

    /// Of an addition or a subtraction. Those that set the flags cannot write the stack pointer.
    fn sum_and_sign(self) -> (u8, i64) {
        let to = if self.has(29) { self.register(0) } else { self.register_or_sp(0) };
        (to, if self.has(30) { -1 } else { 1 })
    }
}

/// The first instruction of `bytes`, which are at `address`.
pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    Some(match word.bits(25, 4) {
        0b0000 => Instruction::Trap,
        // `addvl` and `addpl`, which make room for vectors of a size that we do not know.
        0b0010 if word.is(0xffa0_f800, 0x0420_5000) => Instruction::Write(word.register_or_sp(0)),
        0b1000 | 0b1001 => with_constant(word, address),
        0b1010 | 0b1011 => flow(word, address),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0101 | 0b1101 => with_registers(word),
        _ => Instruction::Other,
    })
}

/// The instructions of `bytes`, which start at `address`.
pub fn decode_all(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    (0..).zip(bytes.chunks(4)).map_while(move |(at, it)| decode(it, address.wrapping_add(4 * at)))
}

fn with_constant(word: Word, address: u64) -> Instruction {
    let to = word.register(0);
    let constant = |value| Instruction::Add { to, from: ZERO, value };
    match word.bits(23, 3) {
        // `adr` and `adrp`.
        0b000 | 0b001 => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.bits(29, 2));
            let (from, shift) = if word.has(31) { (address & !0xfff, 12) } else { (address, 0) };
            constant(from.wrapping_add_signed(distance << shift) as i64)
        }
        0b010 if word.has(31) => {
            let (to, sign) = word.sum_and_sign();
            let value = i64::from(word.bits(10, 12) << (12 * word.bits(22, 1)));
            Instruction::Add { to, from: word.register_or_sp(5), value: sign * value }
        }
        // `and`, which can align the stack pointer.
        0b100 if word.bits(29, 2) != 0b11 => Instruction::Write(word.register_or_sp(0)),
        0b101 => {
            let (bits, shift) = (i64::from(word.bits(5, 16)), 16 * word.bits(21, 2));
            match word.bits(29, 2) {
                0b00 if word.has(31) => constant(!(bits << shift)),
                0b10 => constant(bits << shift),
                0b11 => Instruction::Insert { to, bits, shift },
                _ => Instruction::Write(to),
            }
        }
        _ => Instruction::Write(to),
    }
}

fn with_registers(word: Word) -> Instruction {
    let other = word.register(16);
    if word.is(0xffe0_ffe0, 0xaa00_03e0) {
        Instruction::Add { to: word.register(0), from: other, value: 0 }
    } else if word.is(0x1fe0_0000, 0x0b20_0000) {
        // Only this form of `add` and `sub` can name the stack pointer.
        let (to, sign) = word.sum_and_sign();
        let factor = sign << word.bits(10, 3);
        match word.has(31) && word.bits(13, 2) == 0b11 {
            true => Instruction::AddRegister { to, from: word.register_or_sp(5), other, factor },
            false => Instruction::Write(to),
        }
    } else if word.is(0x1fe0_0000, 0x1a40_0000) || word.is(0xffff_8000, 0xdac1_0000) {
        // A conditional comparison writes no register, and a signature changes no address.
        Instruction::Other
    } else {
        Instruction::Write(word.register(0))
    }
}

fn flow(word: Word, address: u64) -> Instruction {
    let target = |lowest, count| address.wrapping_add_signed(4 * word.signed(lowest, count));
    match word.bits(24, 8) {
        0x14..=0x17 => Instruction::Jump(target(0, 26)),
        0x94..=0x97 => Instruction::Call,
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Instruction::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Instruction::Branch(target(5, 14)),
        0xd4 if word.is(0xffe0_001f, SYSTEM_CALL) => Instruction::Write(0),
        // `mrs`.
        0xd5 if word.has(21) => Instruction::Write(word.register(0)),
        0xd5 => Instruction::Other,
        0xd6 | 0xd7 => match word.bits(21, 3) {
            0 => Instruction::JumpThrough(word.register(5)),
            1 => Instruction::Call,
            // `retaa` and `retab` check a signature first.
            2 if word.has(11) => Instruction::Return(LINK),
            2 => Instruction::Return(word.register(5)),
            _ => Instruction::Trap,
        },
        _ => Instruction::Trap,
    }
}

fn load_or_store(word: Word) -> Instruction {
    let is_vector = word.has(26);
    let general = |lowest| if is_vector { ZERO } else { word.register(lowest) };
    let size = word.bits(30, 2);
    let mut access = Access {
        registers: [general(0), ZERO],
        is_wide: size == 3,
        base: word.register_or_sp(5),
        offset: 0,
        change: 0,
    };
    let mut is_load = word.has(22);
    // The low bit of a mode says that the base changes, and the high one that it does so first.
    let mut index = |mode: u32, offset: i64| {
        access.offset = if mode == 0b01 { 0 } else { offset };
        access.change = if mode & 1 == 1 { offset } else { 0 };
    };
    match word.bits(28, 2) {
        0b00 if is_vector && word.has(23) => return Instruction::Write(word.register_or_sp(5)),
        // An exclusive store writes whether it has succeeded.
        0b00 if !is_vector && !is_load => return Instruction::Write(word.register(16)),
        0b00 => {}
        0b01 if word.has(24) || size == 3 => return Instruction::Other,
        0b01 => return Instruction::LoadLiteral { to: general(0) },
        0b10 => {
            let scale = if is_vector { 2 + size } else { 2 + size / 2 };
            index(word.bits(23, 2), word.signed(15, 7) << scale);
            (access.registers[1], access.is_wide) = (general(10), size == 2);
        }
        _ => {
            if !is_vector && word.has(23) {
                // With the size of a word it is a prefetch, and otherwise a load with a sign.
                (is_load, access.is_wide) = (size != 3, false);
            }
            if word.has(24) {
                index(0, i64::from(word.bits(10, 12)) << size);
            } else if !word.has(21) {
                index(word.bits(10, 2), word.signed(12, 9));
            } else {
                // An offset in a register, or an atomic operation.
                let writes = is_load || word.bits(10, 2) != 0b10;
                return Instruction::Write(if writes { general(0) } else { ZERO });
            }
        }
    }
    if is_load { Instruction::Load(access) } else { Instruction::Store(access) }
}

/// `mov x8, #NUMBER` and `svc #0`.
pub fn is_system_call(code: &[u8], number: u32) -> bool {
    code.starts_with([0xd280_0008 | number << 5, SYSTEM_CALL].map(u32::to_le_bytes).as_flattened())
}

/// The call of `rt_sigreturn` that a handler returns to.
pub fn is_signal_trampoline(code: &[u8]) -> bool {
    is_system_call(code, 139)
}

/// Whether a function can return to the address between `before` and `after`.
pub fn is_return_point(before: &[u8], after: &[u8]) -> bool {
    let last = before.last_chunk::<4>().and_then(|bytes| decode(bytes, 0));
    last == Some(Instruction::Call) || is_signal_trampoline(after)
}
