//! The helper's side: it answers one request.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::fd::AsFd,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use prost::Message;
use sys::Clock;

use super::{
    dwarf::Dwarf,
    go_lines::GoLines,
    messages::{ARGUMENT, Line, Lines, Reply, Request},
    sandbox,
};
use crate::{
    demangle::demangle,
    elf::Elf,
    functions,
    symbol_table::{Table, TableBuilder},
};

/// No real code is inlined this deeply.
const MAX_INLINED: usize = 128;

/// Call this first in `main`. It gives `None` unless this process was started as a helper.
pub fn run_if_helper() -> Option<ExitCode> {
    let is_helper = std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT);
    is_helper.then(|| if answer().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn answer() -> Result<()> {
    let mut exchange = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut bytes = vec![];
    exchange.rewind()?;
    exchange.read_to_end(&mut bytes)?;
    let request = Request::decode(&bytes[..])?;
    sandbox::enter(&request)?;

    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let elf = Elf::parse(file).ok().flatten().context("it is not ELF")?;
    let mut sources = look_up(&elf, &request.addresses)?;
    if request.wants_names {
        add_names(&elf, &request.addresses, &mut sources)?;
    }
    let reply = Reply { sources, cpu_nanos: Clock::thread_time() };
    Ok(exchange.write_all(&reply.encode_to_vec())?)
}

fn look_up(elf: &Elf, addresses: &[u64]) -> Result<Vec<Lines>> {
    let go = GoLines::read(elf);
    let mut dwarf = None;
    let mut sources = vec![];
    for &address in addresses {
        let mut lines = go.as_ref().and_then(|go| go.find(address));
        // A Go program needs its DWARF only for any C code in it.
        if lines.is_none() && elf.has_dwarf() {
            let dwarf = match &dwarf {
                Some(dwarf) => dwarf,
                None => dwarf.insert(Dwarf::open("/proc/self/fd/0")?),
            };
            lines = dwarf.find(address);
        }
        sources
            .push(Lines { lines: lines.filter(|it| it.len() <= MAX_INLINED).unwrap_or_default() });
    }
    Ok(sources)
}

/// Uses the symbol table, so that a function has the name that it would have had at the time.
fn add_names(elf: &Elf, addresses: &[u64], sources: &mut [Lines]) -> Result<()> {
    let mut names = TableBuilder::default();
    functions::add_all_symbols(elf, &mut names).map_err(|why| anyhow!(why.explanation()))?;
    let table = Table::open(&names.seal(&mut std::hash::DefaultHasher::new())?);
    for (&address, Lines { lines }) in addresses.iter().zip(sources) {
        let Some(symbol) = table.find(address).filter(|symbol| symbol.is_sized) else { continue };
        let function = demangle(symbol.name);
        match lines.last_mut() {
            Some(outermost) => outermost.function = function,
            None => lines.push(Line { function, ..Line::default() }),
        }
    }
    Ok(())
}
