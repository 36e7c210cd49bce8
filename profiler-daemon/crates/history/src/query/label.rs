//! What a box of a flame graph can stand for, and one numbering of those for several profiles.

use model::Frame;

use super::profile::Profile;

#[derive(Clone, Copy)]
pub enum Label<'a> {
    Process(&'a str),
    Frame(&'a Frame),
}

impl<'a> Label<'a> {
    /// Sorts by name, and keeps frames of one name apart if their modules differ.
    pub fn key(self) -> (&'a str, Option<&'a Frame>) {
        match self {
            Self::Process(name) => (name, None),
            Self::Frame(frame) => (&frame.name, Some(frame)),
        }
    }
}

/// The label of each frame and each process of one profile, as an index into a sorted list.
pub struct LabelNumbers {
    pub of_frames: Vec<u32>,
    pub of_processes: Vec<u32>,
}

/// Sorts the labels of all `profiles` by `key`, and merges those whose keys are equal.
pub fn number_labels<'a, K: Ord>(
    profiles: &[&'a Profile],
    key: impl Fn(Label<'a>) -> K,
) -> (Vec<Label<'a>>, Vec<LabelNumbers>) {
    let mut all = vec![];
    for profile in profiles {
        all.extend(profile.frames.iter().map(Label::Frame));
        all.extend(profile.processes.iter().map(|totals| Label::Process(&totals.process.name)));
    }
    let mut sorted: Vec<_> = all.iter().map(|&label| key(label)).zip(0_usize..).collect();
    sorted.sort_unstable();

    let mut labels = vec![];
    let mut numbers = vec![0; all.len()];
    for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
        for &(_, index) in equal {
            numbers[index] = labels.len() as u32;
        }
        labels.push(all[equal[0].1]);
    }

    let mut numbers = numbers.into_iter();
    let by_profile = profiles.iter().map(|profile| LabelNumbers {
        of_frames: numbers.by_ref().take(profile.frames.len()).collect(),
        of_processes: numbers.by_ref().take(profile.processes.len()).collect(),
    });
    (labels, by_profile.collect())
}
