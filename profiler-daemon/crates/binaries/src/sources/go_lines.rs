//! Source lines from the tables that Go's runtime uses for its own tracebacks. Stripping keeps them.

use super::messages::Line;
use crate::{
    elf::{Elf, string_at},
    pclntab::{FunctionRecord, PcValues, Pclntab, Version, word},
};

/// The numbers of the table that gives an address's node in the tree of inlined calls, and of that tree.
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;
/// A tree that loops is cut off here.
const MAX_DEPTH: usize = 256;

pub struct GoLines<'a> {
    elf: &'a Elf,
    table: Pclntab,
    /// The address that the trees of inlined calls count from.
    function_data: Option<u64>,
}

impl<'a> GoLines<'a> {
    pub fn read(elf: &'a Elf) -> Option<Self> {
        let table = Pclntab::read(elf).ok()??;
        Some(Self { elf, function_data: table.function_data_start(elf), table })
    }

    /// The innermost function first.
    pub fn find(&self, address: u64) -> Option<Vec<Line>> {
        let function = self.table.function_at(address)?;
        let mut offset = address - function.start;
        let mut lines = vec![];
        while lines.len() < MAX_DEPTH {
            let value =
                |table| PcValues::new(self.table.pc_table(table)?, self.table.quantum()).at(offset);
            let file = self.table.file_name(&function, value(function.file_table()?)?)?;
            let mut line = Line {
                file: String::from_utf8_lossy(file).into(),
                line: value(function.line_table()?)?.try_into().ok()?,
                ..Line::default()
            };
            let node = function.pc_data(PCDATA_INLINE_INDEX).and_then(value);
            let Some(node) = node.and_then(|node| u64::try_from(node).ok()) else {
                line.function = String::from_utf8_lossy(function.name).into();
                line.start_line = function.start_line();
                lines.push(line);
                return Some(lines);
            };
            offset = self.describe_inlined(&function, node, &mut line)?;
            lines.push(line);
        }
        None
    }

    /// Fills in the name of one inlined function. Returns the offset of an instruction whose line is
    /// that of its call.
    fn describe_inlined(
        &self,
        function: &FunctionRecord<'_>,
        node: u64,
        line: &mut Line,
    ) -> Option<u64> {
        // The size of a node, and where it has the name and that offset.
        let (size, name_at, call_at) = match self.table.version {
            Version::Go118 => (20, 12, 16),
            Version::Go120 => (16, 4, 8),
        };
        let tree = self.function_data?.checked_add(function.data(FUNCDATA_INLINE_TREE)?.into())?;
        let record = self.elf.loaded_bytes(tree.checked_add(node * size)?, size)?.ok()?;
        let name = string_at(self.table.names()?, word(&record, name_at)?);
        line.function = String::from_utf8_lossy(name).into();
        if self.table.version == Version::Go120 {
            line.start_line = word(&record, 12)?;
        }
        word(&record, call_at).map(Into::into)
    }
}
