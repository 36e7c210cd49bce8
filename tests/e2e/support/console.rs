//! Reads what a test VM has printed.

/// Each part starts with a line `=== NAME`.
pub fn part_of<'a>(console: &'a str, name: &str) -> &'a str {
    let (_, rest) = console
        .split_once(&format!("=== {name}\n"))
        .unwrap_or_else(|| panic!("no {name} in {console}"));
    rest.split("=== ").next().unwrap()
}
