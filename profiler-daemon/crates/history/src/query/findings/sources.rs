//! Where the profiles that the rules judge come from.

use anyhow::Result;
use model::{Frame, Progress, Refusal, SampleType, Window};

use crate::{
    query::{compare::Base, merge, profile::Profile, selection::Selection},
    store::History,
};

/// Less history than this before the window is probably a program's start, and no fair base.
const SHORTEST_BASE_MILLIS: u64 = 2000;

pub struct Sources<'a> {
    pub history: &'a dyn History,
    pub progress: Option<&'a Progress>,
    pub is_cancelled: &'a dyn Fn() -> bool,
    /// The name to show to people.
    pub readable_name: fn(&Frame) -> String,
}

impl Sources<'_> {
    pub(super) fn profile(&self, selection: &Selection) -> Result<Profile> {
        merge::profile(self.history, selection, self.progress, self.is_cancelled)
    }

    pub(super) fn of_type(&self, cpu: &Profile, sample_type: SampleType) -> Result<Profile> {
        self.profile(&Selection { sample_type: Some(sample_type), ..cpu.selection.clone() })
    }

    /// Without a window, the time before is taken, if there is history of it.
    pub(super) fn base(&self, cpu: &mut Profile, window: Option<Window>) -> Result<Option<Base>> {
        let own = cpu.selection.window;
        let mut read =
            |window| Base::read(self.history, cpu, window, self.progress, self.is_cancelled);
        if let Some(window) = window {
            return read(window).map(Some);
        }
        match read(Window { from: (own.from - own.millis()).max(0), to: own.from }) {
            Ok(base) => Ok((base.profile.watched_millis >= SHORTEST_BASE_MILLIS).then_some(base)),
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::Empty(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
