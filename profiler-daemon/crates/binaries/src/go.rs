//! Names and unwind rules from Go's table of functions.

use model::Reason;

use crate::{
    arch,
    elf::Elf,
    pclntab::{FunctionRecord, PcValues, Pclntab},
    symbol_table::TableBuilder,
    unwind::Rule,
};

/// The longest table of stack depths that is kept for one function, and the most for all.
const MAX_DEPTH_BYTES: usize = 4096;
const MAX_BYTES: usize = 256 << 20;
// The flags of a function.
const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

#[derive(Clone, Copy, Hash)]
enum Role {
    Plain,
    Root,
    SwitchesStack,
    CallsC,
    /// The runtime fakes a call to it, from wherever the goroutine was.
    Injected,
}

#[derive(Hash)]
struct Function {
    start: u64,
    /// Where its table starts in `GoTable::depths`.
    depths: u32,
    role: Role,
}

#[derive(Default, Hash)]
pub struct GoTable {
    functions: Vec<Function>,
    end: u64,
    /// The pc tables of stack depths.
    depths: Vec<u8>,
    quantum: u8,
}

impl GoTable {
    /// Also adds the names of the functions to `names`. Without its table the binary would be walked
    /// by guesses, so a lack of room is an error.
    pub fn read(elf: &Elf, names: &mut TableBuilder) -> Result<Option<Self>, Reason> {
        let Some(table) = Pclntab::read(elf)? else { return Ok(None) };
        let mut go = Self { quantum: table.quantum(), ..Self::default() };
        for number in 0..table.function_count() {
            let function = table.function(number).filter(|it| it.start <= it.end);
            let Some(function) = function else { return Ok(None) };
            names.add(function.start, function.end - function.start, function.name, false)?;
            if go.add(&table, &function).is_none() || go.bytes() > MAX_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(go).filter(|go| !go.functions.is_empty()))
    }

    fn add(&mut self, table: &Pclntab, function: &FunctionRecord<'_>) -> Option<()> {
        let flags = function.flags()?;
        let role = match function.name {
            // These start afresh at the base of the system stack.
            b"runtime.mcall" | b"runtime.morestack" => Role::Root,
            b"runtime.asyncPreempt" | b"runtime.sigpanic" => Role::Injected,
            b"runtime.asmcgocall" if arch::GO_SAVES_DEPTH_FOR_C => Role::CallsC,
            _ if flags & TOP_FRAME != 0 => Role::Root,
            _ if flags & WRITES_STACK_POINTER != 0 => Role::SwitchesStack,
            _ => Role::Plain,
        };
        let depths = self.depths.len() as u32;
        self.functions.push(Function { start: function.start, depths, role });
        self.end = function.end;
        if let Some(depths) = table.pc_table(function.depth_table()?) {
            let depths = &depths[..depths.len().min(MAX_DEPTH_BYTES)];
            let mut stretches = PcValues::new(depths, self.quantum);
            stretches.by_ref().count();
            self.depths.extend(&depths[..depths.len() - stretches.rest.len()]);
        }
        Some(())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..]) + self.depths.len()
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let next = self.functions.partition_point(|function| function.start <= address);
        let function = self.functions.get(next.checked_sub(1)?).filter(|_| address < self.end)?;
        let until = self.functions.get(next).map_or(self.depths.len(), |next| next.depths as usize);
        let depths = PcValues::new(self.depths.get(function.depths as usize..until)?, self.quantum);
        let depth = depths.at(address.checked_sub(function.start)?);
        let rules = depth.map(arch::go_frame);
        Some(match function.role {
            Role::Root => Rule::Root,
            Role::Plain => Rule::Table(rules?),
            Role::Injected => Rule::Interrupt(rules?),
            Role::SwitchesStack => {
                let depth = depth?;
                Rule::StackSwitch((depth > 0).then(|| arch::go_frame_by_pointer(depth)))
            }
            Role::CallsC => Rule::CallOfC(rules?),
        })
    }
}
