//! Works out the unwind rule of code that has no table, from its instructions.

use super::{
    from_entry,
    instructions::{is_signal_trampoline, is_system_call},
    to_return,
};
use crate::arch::code::{Code, CodeSite, Derived, MissingCode};

/// A new thread calls its function, and then ends with this system call.
const EXIT: u32 = 93;

/// Adds the number of instructions that it has looked at to `work`.
pub fn derive(code: &impl Code, site: &CodeSite, work: &mut usize) -> Result<Derived, MissingCode> {
    let here = code.at(site.address)?;
    if !site.address.is_multiple_of(4) {
        return Ok(Derived::Unknown);
    }
    if is_signal_trampoline(here) {
        return Ok(Derived::SignalTrampoline);
    }
    if from_entry::is_near_entry(code, site)?
        || site.is_return_address && is_system_call(here, EXIT)
    {
        return Ok(Derived::Root);
    }
    let rules = match to_return::search(code, site, work)? {
        None => from_entry::search(code, site, work)?,
        found => found,
    };
    Ok(rules.map_or(Derived::Unknown, Derived::Rules))
}
