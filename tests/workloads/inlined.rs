//! Sorts and counts words for about a second. Nearly all of that is inlined library code.

use std::{collections::BTreeMap, hint::black_box};

#[inline(always)]
fn scramble(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    *state >> 44
}

fn main() {
    let mut state = 1;
    for _ in 0..12 {
        let mut words: Vec<_> = (0..100_000).map(|_| format!("{:x}", scramble(&mut state))).collect();
        words.sort();
        let mut counts = BTreeMap::new();
        for word in &words {
            *counts.entry(word.to_uppercase()).or_insert(0) += 1;
        }
        black_box(counts);
    }
}
