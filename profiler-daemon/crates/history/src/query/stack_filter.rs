//! Chooses stacks by the functions in them: `--focus` and `--ignore`.

use anyhow::{Result, ensure};
use model::{Frame, Refusal};

use super::pattern::Pattern;

/// Of each of the two kinds, so that all fit in `Matches`.
const MAX_PATTERNS: usize = 16;

/// A bit for each pattern that a frame, or any frame of a stack, matches. Those of `focus` come first.
pub type Matches = u32;

#[derive(Clone, Default)]
pub struct StackFilter {
    focus: Vec<Pattern>,
    ignore: Vec<Pattern>,
    readable_name: Option<fn(&Frame) -> Option<String>>,
}

impl StackFilter {
    /// A pattern is tried on a frame's `readable_name` too, since that is the one that people see.
    pub fn new(
        focus: &[String],
        ignore: &[String],
        readable_name: fn(&Frame) -> Option<String>,
    ) -> Result<Self> {
        let parse = |texts: &[String]| {
            let why = format!("focus and ignore may each have at most {MAX_PATTERNS} patterns");
            ensure!(texts.len() <= MAX_PATTERNS, Refusal::Invalid(why));
            texts.iter().map(|text| Pattern::new(text)).collect()
        };
        let readable_name = Some(readable_name);
        Ok(Self { focus: parse(focus)?, ignore: parse(ignore)?, readable_name })
    }

    pub fn is_empty(&self) -> bool {
        self.focus.is_empty() && self.ignore.is_empty()
    }

    /// Each with its bit and its option.
    fn patterns(&self) -> impl Iterator<Item = (Matches, &'static str, &Pattern)> {
        let focus = self.focus.iter().map(|pattern| ("--focus", pattern));
        let all = focus.chain(self.ignore.iter().map(|pattern| ("--ignore", pattern)));
        all.enumerate().map(|(index, (option, pattern))| (1 << index, option, pattern))
    }

    pub(crate) fn matches(&self, frame: &Frame) -> Matches {
        let readable = self.readable_name.and_then(|readable_name| readable_name(frame));
        let names = || [&*frame.name].into_iter().chain(readable.as_deref());
        let matching = self.patterns().filter(|(.., it)| names().any(|name| it.matches(name)));
        matching.map(|(bit, ..)| bit).sum()
    }

    pub(crate) fn keeps(&self, stack: Matches) -> bool {
        let is_ignored = stack >> self.focus.len() != 0;
        !is_ignored && (self.focus.is_empty() || stack != 0)
    }

    /// `seen` is what the stacks matched, of which `kept` out of `whole` was kept.
    pub(crate) fn notes(&self, seen: Matches, kept: u64, whole: u64) -> Vec<String> {
        let unmatched = self.patterns().filter(|(bit, ..)| seen & bit == 0);
        let mut notes = Vec::from_iter(unmatched.map(|(_, option, pattern)| {
            let hint = match pattern.lacks_slashes() {
                true => " (a regular expression goes between slashes)",
                false => "",
            };
            format!("no function matches {option} {pattern}{hint}")
        }));
        if 0 < kept && kept < whole {
            let percent = 100.0 * kept as f64 / whole as f64;
            notes.push(format!("{self} keeps {percent:.1}% of the total, and shares are of that"));
        }
        notes
    }
}

impl std::fmt::Display for StackFilter {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let options = self.patterns().map(|(_, option, pattern)| format!("{option} {pattern}"));
        out.write_str(&Vec::from_iter(options).join(" "))
    }
}
