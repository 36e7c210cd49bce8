//! A profile beside that of another window, which is scaled to the same length.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use model::{Frame, Progress, Window};

use super::{Profile, Refusal, Selection, States, Weight, rank_functions, why_empty};
use crate::store::History;

pub struct Base {
    pub profile: Profile,
    /// How long the window that it is compared with was watched.
    pub scaled_to_millis: u64,
}

impl Base {
    /// Reads `window` with the filter of `profile`.
    pub fn read(
        history: &dyn History,
        profile: &Profile,
        window: Window,
        progress: Option<&Progress>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let selection = Selection { window, ..profile.selection.clone() };
        let base = super::profile(history, &selection, progress, is_cancelled)?;
        if base.watched_millis == 0 || selection.thread_time && !base.has_waits {
            let why = why_empty(history, &base, None)?;
            return Err(Refusal::Empty(format!("nothing to compare with: {why}")).into());
        }
        Ok(Self { profile: base, scaled_to_millis: profile.watched_millis })
    }
}

/// What one thing weighs in a window and in its base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    pub weight: Weight,
    /// Scaled.
    pub base_nanos: u64,
}

impl std::ops::AddAssign for Pair {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.base_nanos = self.base_nanos.saturating_add(other.base_nanos);
    }
}

impl Pair {
    pub fn both_nanos(self) -> u64 {
        self.weight.nanos.saturating_add(self.base_nanos)
    }

    fn change(self) -> i128 {
        i128::from(self.weight.nanos) - i128::from(self.base_nanos)
    }
}

/// One of the two profiles.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub profile: &'a Profile,
    /// Only the base has one.
    scale: Option<f64>,
}

impl Side<'_> {
    pub fn pair(self, weight: Weight) -> Pair {
        match self.scale {
            None => Pair { weight, base_nanos: 0 },
            Some(scale) => {
                Pair { weight: Weight::default(), base_nanos: (weight.nanos as f64 * scale) as u64 }
            }
        }
    }
}

/// With no base, every `base_nanos` is zero.
#[derive(Clone, Copy)]
pub struct Compared<'a> {
    pub profile: &'a Profile,
    pub base: Option<&'a Base>,
}

pub struct ComparedFunction<'a> {
    pub frame: &'a Frame,
    pub own: Pair,
    /// In the window, and not in its base.
    pub own_states: States,
    pub total: Pair,
}

impl<'a> Compared<'a> {
    pub fn sides(self) -> Vec<Side<'a>> {
        let base = self.base.map(|base| Side {
            profile: &base.profile,
            scale: Some(base.scaled_to_millis as f64 / base.profile.watched_millis as f64),
        });
        std::iter::once(Side { profile: self.profile, scale: None }).chain(base).collect()
    }

    /// The `limit` functions whose own time changed most, from the largest rise to the largest fall.
    pub fn functions(self, limit: usize) -> Vec<ComparedFunction<'a>> {
        let (mut functions, mut places) = (vec![], HashMap::default());
        for side in self.sides() {
            for ranked in rank_functions(side.profile) {
                let place = *places.entry(ranked.frame.hash).or_insert_with(|| {
                    let none = Pair::default();
                    functions.push(ComparedFunction {
                        frame: ranked.frame,
                        own: none,
                        own_states: States::default(),
                        total: none,
                    });
                    functions.len() - 1
                });
                if side.scale.is_none() {
                    functions[place].own_states = ranked.own_states;
                }
                functions[place].own += side.pair(ranked.own);
                functions[place].total += side.pair(ranked.total);
            }
        }
        // Both sorts are stable, so with no base the order stays that of `rank_functions`.
        functions.sort_by_key(|it| Reverse((it.own.change().abs(), it.total.change().abs())));
        functions.truncate(limit);
        functions.sort_by_key(|it| Reverse((it.own.change(), it.total.change())));
        functions
    }
}
