//! From a `MethodDesc` to its name, spelled as the runtime's events spell it, and to its lines.

use std::sync::Arc;

use model::{Frame, FrameKind};

use super::{
    bounds,
    code::Part,
    image::Image,
    layout::Release,
    metadata::{METHOD_DEF, Metadata},
    pdb::Pdb,
    signature,
};
use crate::{
    memory::{Cache, Function, Memory},
    target::Target,
};

const CHUNK_HEADER_BYTES: u64 = 24;
const CLASSIFICATION: u64 = 7;
const DYNAMIC: u64 = 7;
const MAX_SIGNATURE_BYTES: u64 = 4096;

// The flags of a `MethodTable`.
const HAS_COMPONENT_SIZE: u64 = 1 << 31;
const IS_GENERIC: u64 = 0x30;
const MAX_TYPE_ARGUMENTS: u64 = 64;
const MAX_DEPTH: usize = 16;

pub struct Method {
    pub function: Function,
    /// Each offset in its machine code at which a line begins.
    pub lines: Vec<(u32, u32)>,
}

struct Assembly {
    image: Image,
    metadata: Metadata,
}

pub struct Methods {
    target: Target,
    release: Release,
    /// By the address of the image and its stamp, since one that is unloaded leaves its place to others.
    assemblies: Cache<(u64, u64), Arc<Assembly>>,
    pdbs: Cache<(u64, u64), Option<Arc<Pdb>>>,
}

impl Methods {
    pub fn new(target: &Target, release: Release) -> Self {
        Self {
            target: target.clone(),
            release,
            assemblies: Cache::default(),
            pdbs: Cache::default(),
        }
    }

    /// `None` for a method of an assembly that was built at run time, whose metadata is in no image.
    pub fn read(&mut self, memory: &Memory<'_>, part: &Part) -> Option<Method> {
        let method = part.method?;
        let chunk =
            method.checked_sub(8 * u64::from(memory.u8(method + 2)?) + CHUNK_HEADER_BYTES)?;
        let table = memory.pointer(chunk)?;
        let module = self.module_of(memory, table)?;
        let module_name = memory.text(memory.pointer(module + self.release.module_name)?)?;
        let named = |name: String| Frame::new(FrameKind::Managed, &name, &module_name, None);

        if memory.u16(method + 6)? & CLASSIFICATION == DYNAMIC {
            let members = method + self.release.method_bytes;
            let len = memory.u32(members + 8)?.min(MAX_SIGNATURE_BYTES);
            let signature = memory.bytes(memory.pointer(members)?, len as usize)?;
            let assembly = self.assembly(memory, module);
            let metadata = assembly.as_ref().map(|(_, assembly)| &assembly.metadata);
            let parameters = signature::parameters(memory, metadata, &signature)?;
            let name = memory.text(memory.pointer(members + 16)?)?;
            let frame = named(format!("dynamicClass.{name}{parameters}"));
            return Some(Method { function: Function::new(frame, "", 0), lines: vec![] });
        }

        let bits = self.release.token_bits;
        let low = memory.u16(method)? & ((1 << bits) - 1);
        let row = ((memory.u16(chunk + 18)? << bits | low) & 0xff_ffff) as u32;
        let (key, assembly) = self.assembly(memory, module)?;
        let metadata = &assembly.metadata;
        let signature = metadata.blob(memory, METHOD_DEF, row, 2)?;
        let parameters = signature::parameters(memory, Some(metadata), &signature)?;
        let name = metadata.text(memory, METHOD_DEF, row, 1)?;
        let frame = named(format!("{}.{name}{parameters}", self.type_name(memory, table, 0)?));

        let Some(source) = self.pdb(memory, key, &assembly).and_then(|pdb| pdb.source(row)) else {
            return Some(Method { function: Function::new(frame, "", 0), lines: vec![] });
        };
        let line_at = |il_offset| {
            let after = source.lines.partition_point(|&(start, _)| start <= il_offset);
            source.lines[..after].last().map_or(0, |&(_, line)| line)
        };
        let bounds = part.debug_info.and_then(|info| bounds::read(&self.release, memory, info));
        let lines =
            bounds.into_iter().flatten().map(|(offset, il_offset)| (offset, line_at(il_offset)));
        let start_line = source.lines.iter().map(|&(_, line)| line).find(|&line| line != 0);
        let function = Function::new(frame, &source.file, start_line.unwrap_or(0));
        Some(Method { function, lines: lines.collect() })
    }

    fn assembly(
        &mut self,
        memory: &Memory<'_>,
        module: u64,
    ) -> Option<((u64, u64), Arc<Assembly>)> {
        let image = memory.pointer(memory.pointer(module + self.release.module_file)? + 8)?;
        let base = memory.pointer(memory.pointer(image + self.release.loaded_layout)? + 8)?;
        let key = (base, Image::stamp(memory, base)?);
        if let Some(known) = self.assemblies.get(&key) {
            return Some((key, known.clone()));
        }
        let (image, root) = Image::read(memory, base)?;
        let assembly = Arc::new(Assembly { image, metadata: Metadata::read(memory, root)? });
        self.assemblies.insert(key, assembly.clone(), size_of::<Assembly>());
        Some((key, assembly))
    }

    fn pdb(
        &mut self,
        memory: &Memory<'_>,
        key: (u64, u64),
        assembly: &Assembly,
    ) -> Option<Arc<Pdb>> {
        if let Some(known) = self.pdbs.get(&key) {
            return known.clone();
        }
        let pdb = Pdb::find(&self.target, memory, &assembly.image).map(Arc::new);
        self.pdbs.insert(key, pdb.clone(), pdb.as_deref().map_or(0, Pdb::bytes));
        pdb
    }

    fn is_generic(memory: &Memory<'_>, table: u64) -> Option<bool> {
        memory.u32(table).map(|flags| flags & HAS_COMPONENT_SIZE == 0 && flags & IS_GENERIC != 0)
    }

    /// The module that defines a type.
    fn module_of(&self, memory: &Memory<'_>, table: u64) -> Option<u64> {
        const MODULE: u64 = 24;
        const HAS_OTHER_MODULE: u64 = 0x10;
        if self.release.major >= 9 || !Self::is_generic(memory, table)? {
            return memory.pointer(table + MODULE);
        }
        // Up to .NET 8, that member has the module that made the instantiation. If they differ, the
        // defining one is in an optional slot of the canonical type.
        let canonical =
            memory.pointer(table + 40).map(|it| if it & 3 == 0 { table } else { it & !3 })?;
        let flags = memory.u16(canonical + 8)?;
        memory.pointer(match u64::from((flags & (HAS_OTHER_MODULE - 1)).count_ones()) {
            _ if flags & HAS_OTHER_MODULE == 0 => canonical + MODULE,
            slot @ ..2 => canonical + 48 + 8 * slot,
            slot => canonical + 64 + 8 * (memory.u16(canonical + 12)?.div_ceil(8) + slot - 2),
        })
    }

    /// Such as ``System.Collections.Generic.List`1[System.Int32]``.
    fn type_name(&mut self, memory: &Memory<'_>, table: u64, depth: usize) -> Option<String> {
        let row = match self.release.major {
            9.. => memory.u32(table + 8)? >> 8,
            // A larger number does not fit here.
            _ => memory.u16(table + 10).filter(|&row| row != 0xffff)?,
        };
        let (_, assembly) = self.assembly(memory, self.module_of(memory, table)?)?;
        let mut name = assembly.metadata.nested_name(memory, row as u32)?;
        if !Self::is_generic(memory, table)? {
            return Some(name);
        }
        // There is a dictionary for each generic base class. The last starts with this type's arguments.
        let dictionaries = memory.pointer(table + 48).filter(|&it| it > 8 && depth < MAX_DEPTH)?;
        let arguments = memory.pointer(dictionaries + 8 * memory.u16(dictionaries - 4)? - 8)?;
        for index in 0..memory.u16(dictionaries - 2)?.min(MAX_TYPE_ARGUMENTS) {
            if name.len() > Frame::MAX_NAME_BYTES >> depth.min(2) {
                break;
            }
            name.push(if index == 0 { '[' } else { ',' });
            let argument = memory.pointer(arguments + 8 * index)?;
            name += self.type_name(memory, argument, depth + 1).as_deref().unwrap_or("?");
        }
        Some(name + "]")
    }
}
