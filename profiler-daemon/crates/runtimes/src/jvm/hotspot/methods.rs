//! From a `Method` to its name, its file and its lines.

use std::{ops::Range, sync::Arc};

use binaries::arch::is_pointer;
use model::{Frame, FrameKind};

use super::{
    compressed::{Coding, line_table},
    tables::{Field, Tables},
};
use crate::{
    jvm::names,
    memory::{Cache, Function, Memory},
};

const HAS_LINE_TABLE: u64 = 1;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;

pub struct Method {
    function: Function,
    const_method: u64,
    pub bytecodes: Range<u64>,
    /// The most words that its operands can take.
    pub max_stack: u64,
    /// Each line with its first bytecode, in the order of the bytecodes.
    lines: Box<[(u16, u16)]>,
}

impl Method {
    /// A negative `index` is before the first bytecode.
    pub fn frame(&self, index: i64) -> Arc<Frame> {
        let after = self.lines.partition_point(|&(start, _)| i64::from(start) <= index.max(0));
        self.function.at_line(self.lines[..after].last().map_or(0, |&(_, line)| line.into()))
    }

    pub fn frame_without_line(&self) -> Arc<Frame> {
        self.function.at_line(0)
    }
}

struct Known {
    method: Arc<Method>,
    first_seen: u64,
    checked_at: u64,
    /// The time of the last sample for which it was read. The memory of a method that has been
    /// unloaded can look alive, so only a sample shows that it is.
    alive_at: u64,
}

struct Layout {
    const_method: Field,
    constants: Field,
    name: Field,
    signature: Field,
    flags: Field,
    code_size: Field,
    max_stack: Field,
    size_in_words: Field,
    const_method_bytes: u64,
    pool_bytes: u64,
    holder: Field,
    class_name: Field,
    /// In the constant pool since JDK 15, and in the class before.
    source_in_pool: Option<Field>,
    source_in_class: Option<Field>,
    symbol_length: Field,
    symbol_body: Field,
    coding: Coding,
}

pub struct Methods {
    layout: Layout,
    known: Cache<u64, Known>,
    round: u64,
    /// The last round by which a class may have been unloaded.
    unloaded_at: u64,
    /// That of the sample which is being unwound.
    pub sample_time: u64,
}

impl Methods {
    pub fn new(tables: &Tables, coding: Coding) -> Option<Self> {
        let layout = Layout {
            const_method: tables.field("Method::_constMethod")?,
            constants: tables.field("ConstMethod::_constants")?,
            name: tables.field("ConstMethod::_name_index")?,
            signature: tables.field("ConstMethod::_signature_index")?,
            flags: tables.any_field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_size: tables.field("ConstMethod::_code_size")?,
            max_stack: tables.field("ConstMethod::_max_stack")?,
            size_in_words: tables.field("ConstMethod::_constMethod_size")?,
            const_method_bytes: tables.size("ConstMethod")?,
            pool_bytes: tables.size("ConstantPool")?,
            holder: tables.field("ConstantPool::_pool_holder")?,
            class_name: tables.field("Klass::_name")?,
            source_in_pool: tables.field("ConstantPool::_source_file_name_index"),
            source_in_class: tables.field("InstanceKlass::_source_file_name_index"),
            symbol_length: tables.field("Symbol::_length")?,
            symbol_body: tables.field("Symbol::_body")?,
            coding,
        };
        Some(Self { layout, known: Cache::default(), round: 0, unloaded_at: 0, sample_time: 0 })
    }

    pub fn begin_round(&mut self, now: u64, has_unloaded: bool) {
        self.round = now;
        if has_unloaded {
            self.unloaded_at = now;
        }
    }

    /// The method that is at `address` now, and since when it has been seen there.
    pub fn get(&mut self, memory: &Memory<'_>, address: u64) -> Option<(Arc<Method>, u64)> {
        match self.known.get(&address) {
            Some(known) if known.alive_at >= self.unloaded_at || known.checked_at == self.round => {
                Some((known.method.clone(), known.first_seen))
            }
            _ => self.read_again(memory, address),
        }
    }

    /// An agent that redefines a class frees its methods too, which no counter shows.
    pub fn get_checked(&mut self, memory: &Memory<'_>, address: u64) -> Option<Arc<Method>> {
        let (method, _) = self.get(memory, address)?;
        match self.layout.const_method.pointer(memory, address) {
            Some(found) if found != method.const_method => {
                Some(self.read_again(memory, address)?.0)
            }
            _ => Some(method),
        }
    }

    fn read_again(&mut self, memory: &Memory<'_>, address: u64) -> Option<(Arc<Method>, u64)> {
        let method = self.layout.read(memory, address)?;
        if let Some(known) = self.known.get_mut(&address)
            && known.method.bytecodes == method.bytecodes
            && known.method.function.name() == method.function.name()
        {
            (known.checked_at, known.alive_at) = (self.round, self.sample_time);
            return Some((known.method.clone(), known.first_seen));
        }
        let bytes = size_of::<Method>() + method.function.bytes() + size_of_val(&*method.lines);
        let method = Arc::new(method);
        let first_seen = memory.now();
        let known = Known {
            method: method.clone(),
            first_seen,
            checked_at: self.round,
            alive_at: self.sample_time,
        };
        self.known.insert(address, known, bytes);
        Some((method, first_seen))
    }
}

impl Layout {
    fn read(&self, memory: &Memory<'_>, address: u64) -> Option<Method> {
        if !address.is_multiple_of(8) || !is_pointer(address) {
            return None;
        }
        let const_method = self.const_method.pointer(memory, address)?;
        let pool = self.constants.pointer(memory, const_method)?;
        let class = self.holder.pointer(memory, pool)?;
        let constant =
            |index: u64| self.symbol(memory, memory.pointer(pool + self.pool_bytes + 8 * index)?);
        let class_name = self.symbol(memory, self.class_name.pointer(memory, class)?)?;
        let name = constant(self.name.u16(memory, const_method)?)?;
        let signature = constant(self.signature.u16(memory, const_method)?)?;
        let spelled = names::from_descriptor(&class_name, &name, &signature)?;

        let source = match self.source_in_pool {
            Some(field) => field.u16(memory, pool),
            None => self.source_in_class.and_then(|field| field.u16(memory, class)),
        };
        let file = source.filter(|&index| index != 0).and_then(constant);
        let package = &class_name[..class_name.rfind('/').map_or(0, |at| at + 1)];
        let file = file.map(|file| format!("{package}{file}")).unwrap_or_default();

        let start = const_method + self.const_method_bytes;
        let bytecodes = start..start + self.code_size.u16(memory, const_method)?;
        let mut lines = vec![];
        if self.flags.u16(memory, const_method)? & HAS_LINE_TABLE != 0 {
            let words = u64::try_from(self.size_in_words.int(memory, const_method)?).ok()?;
            let len = (const_method + 8 * words).checked_sub(bytecodes.end)?;
            let table = memory.bytes(bytecodes.end, len.min(MAX_LINE_TABLE_BYTES) as usize)?;
            lines = line_table(&table, self.coding);
        }
        let start_line = lines.first().map_or(0, |&(_, line)| line.into());
        let frame = Frame::new(FrameKind::Managed, &spelled, names::MODULE, None);
        Some(Method {
            function: Function::new(frame, &file, start_line),
            const_method,
            bytecodes,
            max_stack: self.max_stack.u16(memory, const_method)?,
            lines: lines.into(),
        })
    }

    fn symbol(&self, memory: &Memory<'_>, address: u64) -> Option<String> {
        let len = self.symbol_length.u16(memory, address).filter(|&len| len > 0)?;
        let bytes = memory.bytes(address + self.symbol_body.offset, len as usize)?;
        Some(String::from_utf8_lossy(&bytes).into())
    }
}
