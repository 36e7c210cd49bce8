//! Splits a block that would make too many rows.
//!
//! A wait takes a row for each slot that it lasts. So a block of very many waits, or one that spans a
//! suspend, is sent as several blocks. They come out the same each time, ids included.

use history::store::{CounterRecord, EventRecord, SealedBlock};
use model::Window;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::schema::{MAX_BLOCK_MILLIS, slot_of, slot_window};

/// About 40 MiB.
const MAX_ROWS_ADDED: u64 = 200_000;

pub fn is_needed(block: &SealedBlock) -> bool {
    let spans = block.rows.iter().map(|row| row.span()).chain([block.window]);
    spans.map(|it| u64::from(slot_of(it.to - 1).saturating_sub(slot_of(it.from)))).sum::<u64>()
        > MAX_ROWS_ADDED
}

pub fn pieces(block: &SealedBlock) -> impl Iterator<Item = SealedBlock> {
    let Window { from, to } = block.window;
    let slots = (MAX_ROWS_ADDED / (block.rows.len() as u64 + 1)).max(1) as u32;
    let firsts =
        (slot_of(from.max(to - MAX_BLOCK_MILLIS))..=slot_of(to - 1)).step_by(slots as usize);
    firsts.map(move |first| {
        let window = slot_window(first)
            .union(slot_window(first.saturating_add(slots - 1)))
            .within(block.window);
        let rows = block.rows.iter().filter(|row| row.span().overlaps(window));
        let counter = |it: &CounterRecord| {
            let Window { from, to } = it.window().within(window);
            (from < to).then(|| CounterRecord { from, to, count: it.within(window), ..*it })
        };
        SealedBlock {
            id: xxh3_64_with_seed(&first.to_le_bytes(), block.id),
            window,
            rows: rows.map(|row| row.within(window)).collect(),
            measures: block
                .measures
                .iter()
                .filter(|it| it.span().overlaps(window))
                .copied()
                .collect(),
            events: block.events.iter().filter(|it| starts_in(it, window)).cloned().collect(),
            counters: block.counters.iter().filter_map(counter).collect(),
            ..*block
        }
    })
}

fn starts_in(record: &EventRecord, window: Window) -> bool {
    (window.from..window.to).contains(&record.event.span().from)
}

#[test]
fn a_night_of_waits_comes_in_small_pieces_that_add_up() {
    use history::store::Row;
    let window = Window { from: 1_000_007, to: 1_000_007 + 8 * 3_600_000 };
    let nanos = window.millis() as u64 * 1_000_000;
    let wait =
        Row { time: window.from, kind: 1, weight_ns: nanos, duration_ns: nanos, ..Row::default() };
    let sample = |time| Row { time, count: 1, weight_ns: 10, ..Row::default() };
    let rows = [vec![wait; 2000], vec![sample(window.from), sample(window.to - 1)]].concat();
    let counters = vec![CounterRecord { from: window.from, to: window.to, reason: 1, count: 77 }];
    let block = SealedBlock { window, rows, counters, ..SealedBlock::default() };
    let pieces = Vec::from_iter(pieces(&block));
    assert!(is_needed(&block) && !pieces.iter().any(is_needed));
    let totals = |blocks: &[SealedBlock]| {
        let rows = || blocks.iter().flat_map(|it| &it.rows);
        let counted = blocks.iter().flat_map(|it| &it.counters).map(|it| it.count).sum::<u64>();
        let millis = blocks.iter().map(|it| it.window.millis() as u64).sum::<u64>();
        [rows().map(|it| it.count).sum(), rows().map(|it| it.weight_ns).sum(), counted, millis]
    };
    assert_eq!(foldhash::HashSet::from_iter(pieces.iter().map(|it| it.id)).len(), pieces.len());
    assert_eq!(totals(&pieces), totals(&[block]));
}
