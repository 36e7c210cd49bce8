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

/// The names of PerfView's `OptimizationTier`.
const TIERS: [&str; 10] = [
    "Unknown",
    "MinOptJitted",
    "Optimized",
    "QuickJitted",
    "OptimizedTier1",
    "OptimizedTier1OSR",
    "QuickJittedInstrumented",
    "OptimizedTier1Instrumented",
    "ReadyToRun",
    "PreJIT",
];

/// Whether .NET's `Enum.TryParse` may take this for a tier: a number, or a list of names.
fn is_tier(text: &str) -> bool {
    let digits = text.trim().trim_start_matches(['+', '-']);
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number || text.split(',').all(|name| TIERS.contains(&name.trim()))
}

pub fn line(symbol: &str, module: &str) -> String {
    // PerfView cuts a name at its first brace.
    let mut symbol = ascii(symbol.trim()).replace('{', "(").replace('}', ")");
    // It hides a tier in brackets at either end.
    let last_brackets = symbol.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    if let Some((start, inside)) = last_brackets.filter(|(_, inside)| is_tier(inside)) {
        symbol = format!("{start}({inside})");
    }
    let first_brackets = symbol.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    if let Some((inside, rest)) = first_brackets.filter(|(inside, _)| is_tier(inside)) {
        symbol = format!("({inside}){rest}");
    }
    let mut module =
        ascii(module.trim_matches(['[', ']'])).replace(['(', ')', '/', '\\', '{', '}'], "_");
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
    assert_eq!(line("café::operator()[3]", "[vdso]"), "\t0 caf\\u00e9::operator()(3)+0x0 (vdso)\n");
    for (symbol, written) in [
        ("main::{lambda(int)#2}::operator()", "main::(lambda(int)#2)::operator()"),
        ("[ 3]f[+3]", "( 3)f(+3)"),
        ("[Unknown]f[Optimized, PreJIT]", "(Unknown)f(Optimized, PreJIT)"),
        ("[unknown]f[go.shape.int]", "[unknown]f[go.shape.int]"),
    ] {
        assert_eq!(line(symbol, "m"), format!("\t0 {written}+0x0 (m)\n"));
    }
    assert_eq!(line("operator[]", "perf-1.map"), "\t0 operator[]+0x0 (_perf-1.map_)\n");
    assert_eq!(line("", "a (deleted)"), "\t0 unknown+0x0 (a _deleted_)\n");
}
