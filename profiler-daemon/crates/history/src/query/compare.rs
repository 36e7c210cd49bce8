//! A profile beside that of another window, its base. The base's times are scaled as if both
//! had been watched equally long, and a file that an upgrade has renamed has one name in both.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use model::{Frame, Progress, Refusal, Window};

use super::{
    container_time::scale_by_container_time,
    explain::why_empty,
    functions::{Function, rank_functions, rank_idle, rank_threads, rank_types, rank_waiters},
    merge,
    profile::{Profile, StateTimes, Weight},
    renames::follow_renames,
    scale::scale,
    selection::{Selection, Sort},
    settle::settle,
};
use crate::store::History;

pub struct Base {
    pub profile: Profile,
    /// The `watched_millis` of the profile that this is compared with.
    pub scaled_to_millis: u64,
}

impl Base {
    /// Reads `window` with the filter and the `base_labels` of `profile`. If that has several versions
    /// of a file, they may be merged.
    pub fn read(
        history: &dyn History,
        profile: &mut Profile,
        window: Window,
        progress: Option<&Progress>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let has_own_labels = !profile.selection.base_labels.is_empty();
        let filter = profile.selection.filter.with_labels(&profile.selection.base_labels);
        let mut selection = Selection { window, filter, ..profile.selection.clone() };
        let settled = settle(history, &mut selection)?;
        let progress = settled.as_ref().or(progress);
        let read =
            |selection: &Selection| merge::profile(history, selection, progress, is_cancelled);
        let mut base = read(&selection)?;
        let matches_nothing = has_own_labels && base.entries.is_empty();
        if base.watched_millis == 0 || !base.was_recorded() || matches_nothing {
            let why = why_empty(history, &base, None)?;
            return Err(Refusal::Empty(format!("nothing to compare with: {why}")).into());
        }
        if has_own_labels {
            scale_by_container_time(history, profile, &mut base, is_cancelled)?;
        } else {
            scale(history, profile, &mut base, read)?;
        }
        follow_renames(profile, &mut base)?;
        Ok(Self { profile: base, scaled_to_millis: profile.watched_millis })
    }

    fn scale(&self, weight: Weight) -> u64 {
        let factor = self.scaled_to_millis as f64 / self.profile.watched_millis as f64;
        (weight.nanos as f64 * factor) as u64
    }
}

/// The weight of a function, stack or process in a window and in its base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ComparedWeight {
    pub samples: u64,
    pub nanos: u64,
    /// Already scaled. Zero if there is no base.
    pub base_nanos: u64,
}

impl std::ops::AddAssign for ComparedWeight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanos = self.nanos.saturating_add(other.nanos);
        self.base_nanos = self.base_nanos.saturating_add(other.base_nanos);
    }
}

impl ComparedWeight {
    /// The time in both windows together. Where a view must leave something out, it goes by this.
    pub fn width(self) -> u64 {
        self.nanos.saturating_add(self.base_nanos)
    }

    fn change(self) -> i128 {
        i128::from(self.nanos) - i128::from(self.base_nanos)
    }
}

/// A profile, and its base if it has one.
#[derive(Clone, Copy)]
pub struct Compared<'a> {
    pub profile: &'a Profile,
    pub base: Option<&'a Base>,
}

/// One of the two profiles of a comparison.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub profile: &'a Profile,
    /// Set if this side is the base.
    base: Option<&'a Base>,
}

impl Side<'_> {
    /// Converts a weight from this side's profile.
    pub fn weigh(self, weight: Weight) -> ComparedWeight {
        match self.base {
            None => ComparedWeight { samples: weight.samples, nanos: weight.nanos, base_nanos: 0 },
            Some(base) => ComparedWeight { samples: 0, nanos: 0, base_nanos: base.scale(weight) },
        }
    }
}

pub struct ComparedFunction<'a> {
    pub frame: &'a Frame,
    pub self_weight: ComparedWeight,
    /// Of the window alone, without its base.
    pub self_states: StateTimes,
    pub total_weight: ComparedWeight,
}

impl<'a> Compared<'a> {
    /// The window's side, then the base's.
    pub fn sides(self) -> impl Iterator<Item = Side<'a>> {
        let base = self.base.map(|base| Side { profile: &base.profile, base: Some(base) });
        std::iter::once(Side { profile: self.profile, base: None }).chain(base)
    }

    pub fn profiles(self) -> Vec<&'a Profile> {
        self.sides().map(|side| side.profile).collect()
    }

    /// Combines a weight from the window with one from the base.
    pub fn weigh(self, [weight, base_weight]: [Weight; 2]) -> ComparedWeight {
        let base_nanos = self.base.map_or(0, |base| base.scale(base_weight));
        ComparedWeight { samples: weight.samples, nanos: weight.nanos, base_nanos }
    }

    /// The `limit` functions whose time changed most, from the largest rise to the largest fall.
    /// The selection says whether that is their self time or their total.
    pub fn functions(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        self.rank(limit, rank_functions)
    }

    /// Likewise, the types that were allocated or thrown.
    pub fn types(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        self.rank(limit, rank_types)
    }

    /// Likewise, the names of threads.
    pub fn threads(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        self.rank(limit, rank_threads)
    }

    /// Likewise, the functions without idle threads, and with each wait given to the application.
    pub fn waiters(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        self.rank(limit, rank_waiters)
    }

    /// Likewise, the functions in which idle threads wait for work.
    pub fn idle(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        self.rank(limit, rank_idle)
    }

    fn rank(
        self,
        limit: usize,
        rank: fn(&Profile) -> Vec<Function<'_>>,
    ) -> Vec<ComparedFunction<'a>> {
        let mut functions = vec![];
        let mut indices = HashMap::default();
        for side in self.sides() {
            for ranked in rank(side.profile) {
                let index = *indices.entry(ranked.frame.hash).or_insert(functions.len());
                if index == functions.len() {
                    functions.push(ComparedFunction {
                        frame: ranked.frame,
                        self_weight: ComparedWeight::default(),
                        self_states: StateTimes::default(),
                        total_weight: ComparedWeight::default(),
                    });
                }
                let function = &mut functions[index];
                if side.base.is_none() {
                    function.self_states = ranked.self_states;
                }
                function.self_weight += side.weigh(ranked.self_weight);
                function.total_weight += side.weigh(ranked.total_weight);
            }
        }
        let changes = |function: &ComparedFunction<'_>| match self.profile.selection.sort {
            Sort::SelfTime => [function.self_weight.change(), function.total_weight.change()],
            Sort::TotalTime => [function.total_weight.change(), function.self_weight.change()],
        };
        // Both sorts are stable, so functions with equal times stay in the order of their names.
        functions.sort_by_key(|function| Reverse(changes(function).map(i128::abs)));
        functions.truncate(limit);
        functions.sort_by_key(|function| Reverse(changes(function)));
        functions
    }
}
