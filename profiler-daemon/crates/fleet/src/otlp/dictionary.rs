//! The tables that the profiles of one request share: each starts with its zero value, and holds
//! nothing twice and nothing unused.

use foldhash::HashMap;
use history::store::Tree;
use model::{Frame, FrameKind};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, any_value::Value},
    profiles::v1development::{
        Function, KeyValueAndUnit, Line, Link, Location, Mapping, ProfilesDictionary, Stack,
        ValueType,
    },
};
use prost::Message;

struct Table<T> {
    items: Vec<T>,
    /// By the item's encoding.
    indices: HashMap<Vec<u8>, i32>,
    bytes: usize,
}

impl<T: Message + Default> Default for Table<T> {
    fn default() -> Self {
        let mut table = Self { items: vec![], indices: HashMap::default(), bytes: 0 };
        table.index(T::default());
        table
    }
}

impl<T: Message> Table<T> {
    fn index(&mut self, item: T) -> i32 {
        *self.indices.entry(item.encode_to_vec()).or_insert_with_key(|encoded| {
            self.bytes += encoded.len();
            self.items.push(item);
            self.items.len() as i32 - 1
        })
    }
}

#[derive(Default)]
pub struct Dictionary {
    strings: Table<String>,
    attributes: Table<KeyValueAndUnit>,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    locations: Table<Location>,
    stacks: Table<Stack>,
    /// By the number of the frame in the tree.
    known_locations: HashMap<u32, i32>,
}

impl Dictionary {
    /// The encoded size of the tables that can grow large.
    pub fn bytes(&self) -> usize {
        self.strings.bytes + self.locations.bytes + self.stacks.bytes
    }

    pub fn value_type(&mut self, (kind, unit): (&str, &str)) -> ValueType {
        ValueType {
            type_strindex: self.strings.index(kind.into()),
            unit_strindex: self.strings.index(unit.into()),
        }
    }

    pub fn attribute(&mut self, key: &str, value: Value) -> i32 {
        self.attributes.index(KeyValueAndUnit {
            key_strindex: self.strings.index(key.into()),
            value: Some(AnyValue { value: Some(value) }),
            unit_strindex: 0,
        })
    }

    pub fn stack(&mut self, tree: &Tree, stack: u32) -> i32 {
        let location_indices = tree.stack(stack).map(|frame| self.location(tree, frame)).collect();
        self.stacks.index(Stack { location_indices })
    }

    /// An address is as in its binary's own tables, so a mapping starts where the binary's code does.
    fn mapping(&mut self, frame: &Frame) -> i32 {
        let filename_strindex = self.strings.index(frame.module.to_string());
        let mut mapping = Mapping { filename_strindex, ..Default::default() };
        if let Some(build) = frame.location.as_ref().map(|location| &location.build) {
            let (addresses, file_offset) = build.mapping();
            mapping = Mapping {
                memory_start: addresses.start,
                memory_limit: addresses.end,
                file_offset,
                ..mapping
            };
            if !build.id.is_empty() {
                let id = Value::StringValue(build.hex_id());
                mapping
                    .attribute_indices
                    .push(self.attribute("process.executable.build_id.gnu", id));
            }
        }
        self.mappings.index(mapping)
    }

    fn line(&mut self, line: &model::Line) -> Line {
        let function = Function {
            name_strindex: self.strings.index(line.function.to_string()),
            filename_strindex: self.strings.index(line.file.to_string()),
            start_line: line.start_line.into(),
            ..Default::default()
        };
        Line {
            function_index: self.functions.index(function),
            line: line.line.into(),
            ..Default::default()
        }
    }

    fn location(&mut self, tree: &Tree, number: u32) -> i32 {
        if let Some(&index) = self.known_locations.get(&number) {
            return index;
        }
        let frame = &tree.frames[number as usize];
        let kind = match frame.kind {
            FrameKind::Native => Some("native"),
            FrameKind::Kernel => Some("kernel"),
            // The conventions would name the runtime, which a frame does not know.
            FrameKind::Managed | FrameKind::Marker => None,
        };
        let kind =
            kind.map(|it| self.attribute("profile.frame.type", Value::StringValue(it.into())));
        let location = Location {
            mapping_index: self.mapping(frame),
            address: frame.mapped_address().unwrap_or(0),
            lines: frame.lines().iter().map(|line| self.line(line)).collect(),
            attribute_indices: kind.into_iter().collect(),
        };
        let index = self.locations.index(location);
        self.known_locations.insert(number, index);
        index
    }

    pub fn finish(self) -> ProfilesDictionary {
        ProfilesDictionary {
            mapping_table: self.mappings.items,
            location_table: self.locations.items,
            function_table: self.functions.items,
            // Release 1.11 prefers ids full of zeros here, which Parca refuses.
            link_table: vec![Link::default()],
            string_table: self.strings.items,
            attribute_table: self.attributes.items,
            stack_table: self.stacks.items,
        }
    }
}
