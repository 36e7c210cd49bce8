//! Chooses the writer for a format.

use std::io::Write;

use anyhow::Result;

use super::{folded, nettrace, perfview, pprof, speedscope, svg};
use crate::{
    query::{Granularity, Profile},
    store::History,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Folded,
    Pprof,
    Speedscope,
    Svg,
    TraceZip,
    Nettrace,
}

impl Format {
    /// The granularity at which the profile must be queried.
    pub fn granularity(self) -> Granularity {
        match self {
            Self::Folded | Self::Svg | Self::Speedscope => Granularity::Stacks,
            Self::TraceZip | Self::Nettrace => Granularity::Processes,
            Self::Pprof => Granularity::Threads,
        }
    }

    /// Whether it has addresses, so that the profile must keep its locations.
    pub fn has_locations(self) -> bool {
        self == Self::Pprof
    }
}

pub struct Export<'a> {
    pub format: Format,
    /// What the file is called, without its extension.
    pub name: &'a str,
    pub profile: &'a Profile,
    /// A format that keeps each sample's time reads the samples from here again.
    pub history: &'a dyn History,
}

impl Export<'_> {
    /// Calls `begin` once, before the first byte. It gets warnings for the user, if the file has less
    /// detail than the store.
    pub fn write(
        &self,
        out: &mut dyn Write,
        begin: impl FnOnce(Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let Self { profile, history, name, .. } = *self;
        match self.format {
            Format::Folded => begin(vec![]).and_then(|()| folded::write(profile, out)),
            Format::Pprof => begin(vec![]).and_then(|()| pprof::write(profile, out)),
            Format::Speedscope => begin(vec![]).and_then(|()| speedscope::write(profile, out)),
            Format::Svg => begin(vec![]).and_then(|()| svg::write(profile, out)),
            Format::TraceZip => {
                begin(Vec::from_iter(perfview::note(profile)))?;
                perfview::write(profile, history, name, out)
            }
            Format::Nettrace => {
                let contents = nettrace::Contents::read(profile, history)?;
                begin(contents.notes.clone())?;
                nettrace::write(&contents, out)
            }
        }
    }
}
