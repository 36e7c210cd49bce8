//! A pattern for the names of functions.

use anyhow::{Result, ensure};
use model::{Refusal, printable};
use regex_lite::{Regex, RegexBuilder};

const MAX_BYTES: usize = 1024;
/// The time that a match takes grows with this size.
const MAX_COMPILED_BYTES: usize = 64 << 10;

/// Names are full of brackets and dots, so a pattern is a regular expression only between slashes.
/// Any other is a part of a name, in which `*` stands for any text. Neither minds the case.
#[derive(Clone)]
pub struct Pattern {
    text: String,
    matcher: Matcher,
}

#[derive(Clone)]
enum Matcher {
    /// The texts between the stars, in lower case.
    Pieces(Vec<String>),
    Regex(Regex),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let invalid = |why: String| Refusal::Invalid(printable(&why));
        ensure!(!text.is_empty(), invalid("a pattern cannot be empty".into()));
        ensure!(
            text.len() <= MAX_BYTES,
            invalid(format!("a pattern may have at most {MAX_BYTES} bytes"))
        );
        let between_slashes = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let matcher = match between_slashes {
            Some(expression) => {
                let mut builder = RegexBuilder::new(expression);
                builder.case_insensitive(true).size_limit(MAX_COMPILED_BYTES);
                Matcher::Regex(builder.build().map_err(|error| {
                    invalid(format!(
                        "{text} is not a usable regular expression: {error}; \
                         without the slashes it is plain text"
                    ))
                })?)
            }
            None => Matcher::Pieces(text.to_lowercase().split('*').map(Into::into).collect()),
        };
        Ok(Self { text: text.into(), matcher })
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.matcher {
            Matcher::Regex(regex) => regex.is_match(name),
            Matcher::Pieces(pieces) => {
                let name = name.to_lowercase();
                let mut pieces = pieces.iter();
                pieces.try_fold(&*name, |rest, piece| Some(rest.split_once(&**piece)?.1)).is_some()
            }
        }
    }

    /// Whether it is plain text that was probably meant as a regular expression.
    pub(super) fn lacks_slashes(&self) -> bool {
        matches!(self.matcher, Matcher::Pieces(_))
            && (self.text.contains(['|', '^', '$', '\\']) || self.text.contains(".*"))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&printable(&self.text))
    }
}

#[test]
fn only_slashes_make_a_regular_expression() {
    let matches = |pattern, name| Pattern::new(pattern).unwrap().matches(name);
    assert!(matches("cart.add(int[])", "Shop.Cart.Add(int[])") && !matches("c.rt", "cart"));
    assert!(matches("shop*add", "Shop.Cart.Add") && !matches("add*shop", "Shop.Cart.Add"));
    assert!(matches("/^(GET|put)$/", "get") && !matches("/^(get|put)$/", "target"));
    assert!(matches("/", "net/http.Serve") && !matches("get|put", "get"));
}

#[test]
fn a_pattern_that_cannot_work_is_refused() {
    for (pattern, why) in [
        ("", "empty"),
        ("/(/", "not a usable regular expression"),
        ("/(a{999}){999}/", "not a usable regular expression"),
        (&"a".repeat(MAX_BYTES + 1), "at most 1024 bytes"),
    ] {
        assert!(Pattern::new(pattern).err().unwrap().to_string().contains(why), "{why}");
    }
}
