//! Text that comes from a profiled process, and so cannot be trusted.

/// Makes text that a profiled process chose safe for one line of a terminal or a file.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let not_in_xml = |c| matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(|c: char| c.is_control() || reorders(c) || not_in_xml(c), "\u{fffd}")
}

/// The text of a NUL-padded name.
pub fn name_of(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}
