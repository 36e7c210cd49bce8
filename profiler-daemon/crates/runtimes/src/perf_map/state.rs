//! Whether a perf map could be used, and what the user is told if not.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PerfMapState {
    Missing,
    NotAFile,
    OtherOwner,
    /// Last written before the process started.
    Stale,
    Garbage,
    Read,
}

impl PerfMapState {
    pub fn problem(self) -> Option<&'static str> {
        Some(match self {
            Self::Read => return None,
            Self::Missing => "it has no perf map",
            Self::NotAFile => "its perf map is not a regular file",
            Self::OtherOwner => "its perf map belongs to another user",
            Self::Stale => "its perf map was left by an earlier process",
            Self::Garbage => "its perf map is not in the form `START SIZE NAME`",
        })
    }

    pub fn advice(self, fix: &str) -> Option<String> {
        self.problem()
            .map(|problem| format!("generated code has no names, because {problem}: {fix}"))
    }
}
