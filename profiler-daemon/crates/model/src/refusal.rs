//! Failures that the person who asked can do something about.

#[derive(Debug)]
pub enum Refusal {
    Empty(String),
    Invalid(String),
    TooLarge(String),
    /// The store is on a server that does not answer as it should.
    Unavailable(String),
    Cancelled,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Empty(text)
            | Self::Invalid(text)
            | Self::TooLarge(text)
            | Self::Unavailable(text) => out.write_str(text),
            Self::Cancelled => out.write_str("the query was cancelled"),
        }
    }
}

impl std::error::Error for Refusal {}
