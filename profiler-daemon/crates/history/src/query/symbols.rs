//! Names and source lines that come from debug files at the time of a query.

use foldhash::HashMap;
use model::{Build, Frame, Location, Source};

/// The debug files that one query may use.
pub trait Symbols: Send + Sync {
    /// Starts to look for the files of these binaries, which `sources` will then be asked about.
    fn prefetch(&self, builds: &[&Build]);

    /// The source of each address, with the outermost function named, if there is a file for `build`.
    fn sources(&self, build: &Build, module: &str, addresses: &[u64]) -> Option<Vec<Source>>;

    /// What went wrong, for the user.
    fn notes(&self) -> Vec<String>;
}

/// Gives a source to those of the frames that had no debug information when they were sampled.
pub fn add_sources(symbols: &dyn Symbols, frames: &[Frame]) {
    let mut by_build = HashMap::<&[u8], (&str, Vec<&Location>)>::default();
    for frame in frames {
        let Some(location) = frame.location.as_deref() else { continue };
        let lacks_source = !location.build.has_sources || location.awaits_source();
        if lacks_source && !location.build.id.is_empty() {
            by_build.entry(&location.build.id).or_insert((&frame.module, vec![])).1.push(location);
        }
    }
    // The number of binaries and the time for them are limited, so those with most frames go first.
    let mut by_build = Vec::from_iter(by_build.into_values());
    by_build.sort_by_key(|(_, locations)| std::cmp::Reverse(locations.len()));
    symbols.prefetch(&Vec::from_iter(by_build.iter().map(|(_, locations)| &*locations[0].build)));
    for (module, locations) in by_build {
        let addresses =
            Vec::from_iter(locations.iter().map(|it| it.address.unwrap_or(it.function_start)));
        let sources = symbols.sources(&locations[0].build, module, &addresses);
        for (location, source) in locations.into_iter().zip(sources.unwrap_or_default()) {
            location.source.set(source).ok();
        }
    }
}
