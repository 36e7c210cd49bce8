//! Keeps the notes of a result short, however many hosts or files they are about.

use model::printable;

const MAX_ITEMS: usize = 5;

/// The first few names, and how many more there are.
pub fn list(names: &[&str]) -> String {
    let listed = printable(&names[..names.len().min(MAX_ITEMS)].join(", "));
    match names.len().saturating_sub(MAX_ITEMS) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// The first few notes, and then one that says of how many more `things` the same is true.
pub fn first_few(notes: Vec<String>, things: &str) -> Vec<String> {
    let more = notes.len().checked_sub(MAX_ITEMS).filter(|&more| more > 0);
    let rest = more.map(|more| format!("the same goes for {more} more {things}"));
    notes.iter().take(MAX_ITEMS).map(|note| printable(note)).chain(rest).collect()
}
