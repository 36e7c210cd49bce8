//! Works out where a release of an interpreter keeps what we read, from its headers.
//!
//! `xtask/layouts/NAME.txt` has the lines of C that include those headers, and then lines of
//! `member = expression | alternative`. gdb evaluates them, and the first that it can counts.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::tools;

const HEADING: &str = "# Written by `cargo xtask layout`. Each line is one release.";

#[derive(Clone, Copy, ValueEnum)]
pub enum Interpreter {
    Perl,
    Php,
    Python,
    Ruby,
}

/// Adds the release to the interpreter's table, or replaces its line there.
pub fn update(shell: &Shell, interpreter: Interpreter, flags: &[String]) -> Result<()> {
    let name = interpreter.to_possible_value().context("no such interpreter")?;
    let (row, path) = (measure(shell, name.get_name(), flags)?, table_path(name.get_name()));
    let table = shell.read_file(&path).unwrap_or_default();
    // A line starts with the release and its variant.
    let rows = table.lines().skip(1).chain([row.as_str()]);
    let rows: BTreeMap<Vec<_>, _> =
        rows.map(|row| (row.split(' ').take(2).collect(), row)).collect();
    let lines = [HEADING].into_iter().chain(rows.into_values());
    shell.write_file(&path, lines.map(|line| format!("{line}\n")).collect::<String>())?;
    println!("{row}");
    Ok(())
}

/// Whether the tables have what the headers of Debian's Python and Perl give.
pub fn check(shell: &Shell) -> Result<()> {
    tools::apt(shell, &["libpython3-dev", "perl"])?;
    let folders = [
        ("python", "/usr/include/python3.11"),
        ("perl", "/usr/lib/x86_64-linux-gnu/perl/5.36/CORE"),
    ];
    for (name, folder) in folders {
        let row = measure(shell, name, &[format!("-I{folder}")])?;
        let is_known = shell.read_file(table_path(name))?.lines().any(|line| line == row);
        ensure!(is_known, "the layouts of {name} are out of date: run `cargo xtask layout`");
    }
    Ok(())
}

fn table_path(name: &str) -> String {
    format!("profiler-daemon/crates/runtimes/src/{name}/layouts.txt")
}

fn measure(shell: &Shell, name: &str, flags: &[String]) -> Result<String> {
    tools::apt(shell, &["gdb"])?;
    let members = shell.read_file(format!("xtask/layouts/{name}.txt"))?;
    let scratch = shell.create_temp_dir()?;
    let (source, object) = (scratch.path().join("layout.c"), scratch.path().join("layout.so"));
    let (includes, members): (Vec<_>, Vec<_>) = members.lines().partition(|it| it.starts_with('#'));
    shell.write_file(&source, includes.join("\n") + "\nvoid here(void) {}\n")?;
    cmd!(
        shell,
        "cc -shared -fPIC -w -g3 -fno-eliminate-unused-debug-types {flags...} {source} -o {object}"
    )
    .quiet()
    .run()
    .context("the headers do not compile: give -I with each of their folders")?;

    let mut gdb = cmd!(shell, "gdb -nx -batch {object} -ex 'list here'")
        .args(["-ex", "macro define offset(type, member) &((type *)0)->member"]);
    for (member, alternatives) in members.iter().filter_map(|line| line.split_once(" = ")) {
        for expression in alternatives.split(" | ") {
            gdb = gdb.arg("-ex").arg(format!(r#"printf "={member}=%ld\n", (long)({expression})"#));
        }
    }
    let answers = gdb.ignore_status().ignore_stderr().read()?;
    let mut values: Vec<_> = answers.lines().filter_map(|it| it.strip_prefix('=')).collect();
    values.dedup_by_key(|value| value.split('=').next());
    Ok(values.join(" "))
}
