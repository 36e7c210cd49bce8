//! The value of `--attach`: the runtimes that the daemon may contact.

use std::str::FromStr;

use model::EventKinds;

use crate::{kind::RuntimeKind, registry::Registry};

/// The default allows none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attach {
    runtimes: Vec<&'static str>,
    /// What those are asked to report.
    pub(crate) events: EventKinds,
}

impl Attach {
    pub const DEFAULT: &str = "dotnet";
    pub const HELP: &str = "The runtimes that may be asked for names and events: dotnet, jvm, both with a comma, or none. \
         Asking a JVM can pause it for tenths of a second";

    pub fn with_events(self, events: EventKinds) -> Self {
        Self { events, ..self }
    }

    pub(crate) fn allows(&self, kind: &dyn RuntimeKind) -> bool {
        kind.attach_names().first().is_some_and(|name| self.runtimes.contains(name))
    }
}

impl FromStr for Attach {
    type Err = &'static str;

    fn from_str(input: &str) -> Result<Self, Self::Err> {
        let input = input.trim().to_lowercase();
        if input == "none" {
            return Ok(Self::default());
        }
        let usual_name = |word: &str| {
            let mut spellings = Registry::BUILT_IN.0.iter().map(|kind| kind.attach_names());
            let known = spellings.find(|names| names.contains(&word.trim()));
            known.map(|names| names[0]).ok_or("expected dotnet, jvm, dotnet,jvm or none")
        };
        let runtimes = input.split(',').map(usual_name).collect::<Result<_, _>>()?;
        Ok(Self { runtimes, ..Self::default() })
    }
}
