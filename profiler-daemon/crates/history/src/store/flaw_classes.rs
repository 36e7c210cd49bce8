//! Groups the stacks of a partition that a list of processes need not tell apart.
//!
//! Such a list asks only for the state of each stack, and for where it is cut or unnamed. Those follow
//! from the sequence of its frames' traits, in which a run of equal traits counts once.

use anyhow::Result;
use foldhash::HashMap;
use model::FrameKind;

use super::dictionary::Dictionary;

/// What a frame adds to the state and the flaws of its stack.
#[derive(PartialEq, Eq, Hash)]
enum Traits {
    Sound(FrameKind),
    /// With its flaw, its binary and its module.
    Flawed(FrameKind, u32, u32, String),
    /// A marker, or code that debug information may name. This is the number of its site.
    Unique(u32),
}

fn traits(dictionary: &mut Dictionary, site: u32) -> Result<Traits> {
    let function = dictionary.site(site)?.function;
    let (record, build) = dictionary.record(function)?;
    Ok(match (record.kind(), record.flaw) {
        (FrameKind::Marker, _) => Traits::Unique(site),
        (kind, 0) => Traits::Sound(kind),
        _ if build.is_some_and(|build| build.has_sources) => Traits::Unique(site),
        (kind, flaw) => Traits::Flawed(kind, flaw, record.build, record.module.clone()),
    })
}

/// For each stack, the first one of its class.
pub fn first_stacks_by_flaws(dictionary: &mut Dictionary) -> Result<Vec<u32>> {
    let mut trait_numbers = HashMap::default();
    let mut of_sites = vec![];
    for site in 0..dictionary.site_count() {
        let next = trait_numbers.len() as u32;
        of_sites.push(*trait_numbers.entry(traits(dictionary, site)?).or_insert(next));
    }
    // A class is another, and one more trait. That of the root is zero.
    let mut last_traits = vec![u32::MAX];
    let mut classes = HashMap::default();
    let of_stacks = dictionary.fold_stacks(0, |class: u32, site| {
        let traits = *of_sites.get(site as usize)?;
        if last_traits[class as usize] == traits {
            return Some(class);
        }
        Some(*classes.entry((class, traits)).or_insert_with(|| {
            last_traits.push(traits);
            last_traits.len() as u32 - 1
        }))
    })?;
    let mut firsts = vec![None; last_traits.len()];
    let first = |(stack, class): (u32, u32)| *firsts[class as usize].get_or_insert(stack);
    Ok((0..).zip(of_stacks).map(first).collect())
}
