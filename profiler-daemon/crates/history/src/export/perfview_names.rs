//! Spells names so that PerfView reads them back whole. `docs/perfview.md` has the rules.

use std::fmt::Write;

use model::Frame;

/// For a process or a folder.
pub fn word(name: &str) -> String {
    let word = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.+:-".contains(c), "_");
    if word.is_empty() { "_".into() } else { word }
}

/// PerfView reads Latin-1, and a control byte ends the load.
fn ascii(text: &str) -> String {
    text.chars().fold(String::new(), |mut out, c| {
        match c {
            ' '..='~' => out.push(c),
            _ => write!(out, "\\u{:04x}", u32::from(c)).expect("a string takes any text"),
        }
        out
    })
}

pub fn frame_line(frame: &Frame) -> String {
    line(&frame.name, &frame.module)
}

pub fn line(symbol: &str, module: &str) -> String {
    let mut symbol = ascii(symbol.trim());
    // A number in brackets at either end would be taken for a JIT tier, and hidden.
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some((start, index)) =
        symbol.strip_suffix(']').and_then(|it| it.rsplit_once('[')).filter(|it| is_number(it.1))
    {
        symbol = format!("{start}{{{index}}}");
    }
    if let Some((index, rest)) =
        symbol.strip_prefix('[').and_then(|it| it.split_once(']')).filter(|it| is_number(it.0))
    {
        symbol = format!("{{{index}}}{rest}");
    }
    let mut module = ascii(module.trim_matches(['[', ']'])).replace(['(', ')', '/', '\\'], "_");
    module.truncate(250);
    // PerfView rewrites the frames of modules that look like these.
    if module.ends_with(".map") || module.starts_with("jitted-") {
        module = format!("_{module}_");
    }
    let or_unknown = |text: String| if text.is_empty() { "unknown".into() } else { text };
    format!("\t0 {}+0x0 ({})\n", or_unknown(symbol), or_unknown(module))
}

#[test]
fn awkward_names_survive() {
    assert_eq!(word("a 1/2 b"), "a_1_2_b");
    assert_eq!(line("café::operator()[3]", "[vdso]"), "\t0 caf\\u00e9::operator(){3}+0x0 (vdso)\n");
    assert_eq!(line("operator[]", "perf-1.map"), "\t0 operator[]+0x0 (_perf-1.map_)\n");
    assert_eq!(line("", "a (deleted)"), "\t0 unknown+0x0 (a _deleted_)\n");
}
