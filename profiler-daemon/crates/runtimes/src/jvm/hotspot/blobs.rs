//! The pieces of generated code: the interpreter, stubs, and compiled methods ("nmethods").

use std::{ops::Range, sync::Arc};

use model::{Frame, FrameKind};

use super::{
    code_heaps::CodeHeaps,
    methods::{Method, Methods},
    tables::{Field, Tables},
};
use crate::{
    jvm::names,
    memory::{Cache, FrameList, Memory},
};

pub struct Blob {
    address: u64,
    end: u64,
    pub code: Range<u64>,
    /// With the return address. Stubs that have no fixed frame have zero or less.
    pub frame_bytes: i32,
    /// From here on the frame is whole.
    pub frame_complete: u64,
    pub kind: Kind,
    pub first_seen: u64,
    /// Whether another blob was known at its place before.
    pub has_replaced: bool,
}

pub enum Kind {
    Interpreter,
    Stub {
        frames: FrameList,
        /// Adapters move the return address and the stack pointer about, and keep no frame.
        is_adapter: bool,
        /// These mount virtual threads, and stand in for the frames that are still on the heap.
        switches_stacks: bool,
    },
    Compiled(Compiled),
}

pub struct Compiled {
    /// A serial number.
    pub id: i64,
    pub method: Arc<Method>,
    /// Where the prologue starts.
    pub entry: u64,
    /// A frame that was deoptimised returns to one of these, and keeps its real address in itself.
    pub deopt_handlers: [Option<u64>; 2],
    pub original_pc_offset: i64,
    /// The `PcDesc` records, the scopes that they lead to, and the methods that those name.
    pub records: Range<u64>,
    pub scopes: u64,
    pub metadata: u64,
}

/// Releases keep a place as a pointer, or as an offset from something else.
#[derive(Clone, Copy)]
enum Place {
    Pointer(Field),
    Offset(Field),
}

impl Place {
    fn find(tables: &Tables, pointers: &[&str], offsets: &[&str]) -> Option<Self> {
        (tables.any_field(pointers).map(Self::Pointer))
            .or(tables.any_field(offsets).map(Self::Offset))
    }

    fn read(self, memory: &Memory<'_>, blob: u64, base: u64) -> Option<u64> {
        match self {
            Self::Pointer(field) => field.pointer(memory, blob),
            Self::Offset(field) => field.added_to(memory, blob, base),
        }
    }
}

struct Layout {
    name: Field,
    size: Field,
    frame_words: Field,
    frame_complete: Field,
    code_start: Place,
    data_offset: Field,
    id: Field,
    method: Field,
    entry: Place,
    deopt_handlers: [Option<Place>; 2],
    original_pc_offset: Field,
    /// Since JDK 23, the records and the scopes are outside the blob.
    immutable_data: Option<Field>,
    records: Field,
    records_end: Field,
    scopes: Place,
    /// Since JDK 25, so is the metadata.
    mutable_data: Option<Field>,
    metadata: Field,
}

pub struct Blobs {
    pub heaps: CodeHeaps,
    layout: Layout,
    /// By address, each with the round in which it was last found to be there.
    known: Cache<u64, (Arc<Blob>, u64)>,
    pub round: u64,
    /// The greatest compile id so far, and when it was read.
    pub newest: (u64, i64),
}

impl Blobs {
    pub fn new(tables: &Tables, memory: &Memory<'_>) -> Option<Self> {
        let place = |pointers, offsets| Place::find(tables, pointers, offsets);
        let mutable_data = tables.field("CodeBlob::_mutable_data");
        let layout = Layout {
            name: tables.field("CodeBlob::_name")?,
            size: tables.field("CodeBlob::_size")?,
            frame_words: tables.field("CodeBlob::_frame_size")?,
            frame_complete: tables.field("CodeBlob::_frame_complete_offset")?,
            code_start: place(&["CodeBlob::_code_begin"], &["CodeBlob::_code_offset"])?,
            data_offset: tables.field("CodeBlob::_data_offset")?,
            id: tables.field("nmethod::_compile_id")?,
            method: tables.any_field(&["nmethod::_method", "CompiledMethod::_method"])?,
            entry: place(
                &["nmethod::_verified_entry_point"],
                &["nmethod::_verified_entry_offset"],
            )?,
            deopt_handlers: [
                place(
                    &["CompiledMethod::_deopt_handler_begin"],
                    &["nmethod::_deopt_handler_offset", "nmethod::_deoptimize_offset"],
                ),
                place(
                    &["CompiledMethod::_deopt_mh_handler_begin"],
                    &["nmethod::_deopt_mh_handler_offset", "nmethod::_deoptimize_mh_offset"],
                ),
            ],
            original_pc_offset: tables.field("nmethod::_orig_pc_offset")?,
            immutable_data: tables.field("nmethod::_immutable_data"),
            records: tables.field("nmethod::_scopes_pcs_offset")?,
            records_end: tables
                .any_field(&["nmethod::_dependencies_offset", "nmethod::_scopes_data_offset"])?,
            scopes: place(
                &["CompiledMethod::_scopes_data_begin"],
                &["nmethod::_scopes_data_offset"],
            )?,
            mutable_data,
            metadata: tables.field(match mutable_data {
                Some(_) => "CodeBlob::_relocation_size",
                None => "nmethod::_metadata_offset",
            })?,
        };
        let heaps = CodeHeaps::read(tables, memory)?;
        Some(Self { heaps, layout, known: Cache::default(), round: 0, newest: (0, 0) })
    }

    /// The blob that holds `address` now or, if none does, the one that was last seen there. With it
    /// comes the last round in which it was there.
    pub fn find(
        &mut self,
        memory: &Memory<'_>,
        methods: &mut Methods,
        address: u64,
    ) -> Option<(Arc<Blob>, u64)> {
        let mut former = None;
        if let Some((blob, checked_at)) =
            self.known.last_up_to(address).filter(|it| address < it.0.end)
        {
            let is_there = match &blob.kind {
                Kind::Compiled(code) if *checked_at != self.round => {
                    self.layout.id.int(memory, blob.address) == Some(code.id)
                        && self.heaps.is_in_use(memory, blob.address)
                        // Up to JDK 19, dead code stays for a while, with no method.
                        && self.layout.method.pointer(memory, blob.address).is_some()
                }
                _ => true,
            };
            if is_there {
                *checked_at = self.round;
                return Some((blob.clone(), self.round));
            }
            former = Some((blob.clone(), *checked_at));
        }
        let Some(start) = self.heaps.blob_at(memory, address) else { return former };
        let Some(mut blob) = self.layout.read(memory, methods, start) else { return former };
        if !blob.code.contains(&address) {
            return None;
        }
        if let Kind::Compiled(code) = &blob.kind
            && code.id > self.newest.1
        {
            self.newest = (blob.first_seen, code.id);
        }
        blob.has_replaced = self.known.remove_overlapping(start, blob.end, |(other, _)| other.end);
        let blob = Arc::new(blob);
        self.known.insert(start, (blob.clone(), self.round), 2 * size_of::<Blob>());
        Some((blob, self.round))
    }
}

impl Layout {
    fn read(&self, memory: &Memory<'_>, methods: &mut Methods, address: u64) -> Option<Blob> {
        let name = memory.text(self.name.pointer(memory, address)?)?;
        let start = self.code_start.read(memory, address, address)?;
        let code = start..self.data_offset.added_to(memory, address, address)?;
        let kind = match name.as_str() {
            "nmethod" | "native nmethod" => {
                Kind::Compiled(self.read_compiled(memory, methods, address, &code)?)
            }
            "Interpreter" => Kind::Interpreter,
            _ => {
                let frame =
                    Frame::new(FrameKind::Managed, &format!("[stub] {name}"), names::MODULE, None);
                Kind::Stub {
                    frames: [frame.into()].into(),
                    is_adapter: name.contains("adapter"),
                    switches_stacks: name.contains("continuation"),
                }
            }
        };
        Some(Blob {
            address,
            end: self.size.added_to(memory, address, address).filter(|&end| end >= code.end)?,
            frame_bytes: (8 * self.frame_words.int(memory, address)?).try_into().ok()?,
            frame_complete: self.frame_complete.added_to(memory, address, start)?,
            code,
            kind,
            first_seen: memory.now(),
            has_replaced: false,
        })
    }

    fn read_compiled(
        &self,
        memory: &Memory<'_>,
        methods: &mut Methods,
        blob: u64,
        code: &Range<u64>,
    ) -> Option<Compiled> {
        // A method that is written in C has none of this data.
        let base = |field: Option<Field>| field.map(|it| it.pointer(memory, blob).unwrap_or(0));
        let debug_base = base(self.immutable_data).unwrap_or(blob);
        let metadata_base = base(self.mutable_data).unwrap_or(if self.immutable_data.is_some() {
            code.end
        } else {
            blob
        });
        Some(Compiled {
            id: self.id.int(memory, blob)?,
            method: methods.get_checked(memory, self.method.pointer(memory, blob)?)?,
            entry: self.entry.read(memory, blob, code.start)?,
            deopt_handlers: self.deopt_handlers.map(|place| place?.read(memory, blob, blob)),
            original_pc_offset: self.original_pc_offset.int(memory, blob)?,
            records: self.records.added_to(memory, blob, debug_base)?
                ..self.records_end.added_to(memory, blob, debug_base)?,
            scopes: self.scopes.read(memory, blob, debug_base).unwrap_or(0),
            metadata: self.metadata.added_to(memory, blob, metadata_base)?,
        })
    }
}
