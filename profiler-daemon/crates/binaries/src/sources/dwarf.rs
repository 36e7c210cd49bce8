//! Source lines from DWARF, through blazesym.

use std::path::PathBuf;

use anyhow::Result;
use blazesym::{
    helper::ElfResolver,
    symbolize::{CodeInfo, FindSymOpts, Symbolize},
};

use super::messages::Line;
use crate::demangle::demangle;

pub struct Dwarf(ElfResolver);

impl Dwarf {
    pub fn open(path: &str) -> Result<Self> {
        Ok(Self(ElfResolver::open_with_debug_dirs(path, std::iter::empty::<PathBuf>())?))
    }

    /// The innermost function first. `None` if the file says nothing of this address, or too little.
    pub fn find(&self, address: u64) -> Option<Vec<Line>> {
        let find = |address| self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?.ok();
        // Between functions, blazesym takes the marks of arm64's assemblers for names.
        let found = find(address).filter(|found| found.name.split('.').next() != Some("$x"))?;
        let mut outermost = line(found.name, Some(found.code_info.as_deref()?));
        // blazesym does not give the line of the declaration, and that of the entry is close to it.
        let entry = find(found.addr).filter(|entry| entry.name == found.name);
        outermost.start_line = entry.and_then(|entry| entry.code_info?.line).unwrap_or(0);

        let mut lines = vec![outermost];
        for inlined in &found.inlined {
            // The name may be in another file, which `dwz` has moved it to.
            if inlined.name.is_empty() {
                return None;
            }
            lines.push(line(&inlined.name, inlined.code_info.as_ref()));
        }
        lines.reverse();
        Some(lines)
    }
}

fn line(function: &str, place: Option<&CodeInfo<'_>>) -> Line {
    Line {
        function: demangle(function),
        file: place.map(|place| place.to_path().to_string_lossy().into()).unwrap_or_default(),
        line: place.and_then(|place| place.line).unwrap_or(0),
        start_line: 0,
    }
}
