//! Ends a fleet's window where all its hosts have shipped, so that asking again gives the same samples.

use anyhow::Result;
use model::{Progress, StoreWarning, Window};

use super::{notes::list, selection::Selection};
use crate::store::History;

/// A host that has shipped nothing of this last stretch of time is taken to be gone.
const LOOK_BACK_MILLIS: i64 = 120_000;

/// Cuts off the end of the window if it is still arriving, and the selection asks for that. For a fleet,
/// the result stands in for a daemon's progress, and holds the warnings. Otherwise it is `None`.
pub fn settle(history: &dyn History, selection: &mut Selection) -> Result<Option<Progress>> {
    let Some(delay) = history.delay_millis() else { return Ok(None) };
    let now = model::now();
    let mut notes = vec![];
    if selection.window.to > now - LOOK_BACK_MILLIS {
        let hosts = history.shipped_until(now - LOOK_BACK_MILLIS, &selection.filter)?;
        // A host that has just stopped looks like a slow one, so a cut can hide what has all arrived.
        let due = if selection.settles { now - delay } else { i64::MAX };
        notes = cut(&mut selection.window, &hosts, due);
    }
    let warnings = notes.into_iter().map(|text| StoreWarning { window: selection.window, text });
    Ok(Some(Progress { complete_until: now, warnings: warnings.collect(), ..Progress::default() }))
}

/// A host that has not come as far as `due` is not waited for, so that one which is down cannot hide
/// the latest samples of all others.
fn cut(window: &mut Window, hosts: &[(String, i64)], due: i64) -> Vec<String> {
    let mut notes = vec![];
    let slowest = hosts.iter().map(|(_, until)| *until).filter(|&until| until >= due).min();
    if let Some(end) = slowest.filter(|&end| window.from < end && end < window.to) {
        let seconds = (window.to - end) as f64 / 1000.0;
        notes.push(format!(
            "the end of the window is still arriving from the hosts, so its last {seconds:.1} s are left out"
        ));
        window.to = end;
    }
    let behind = hosts.iter().filter(|(_, until)| *until < window.to);
    let behind = Vec::from_iter(behind.map(|(name, _)| &**name));
    if !behind.is_empty() {
        notes.push(format!(
            "the end of the window may still be arriving from {}, so asking again can give more",
            list(&behind)
        ));
    }
    notes
}

#[test]
fn a_window_ends_with_the_slowest_host_that_is_on_time() {
    let settled = |from, to, ends: [i64; 2]| {
        let mut window = Window { from, to };
        let notes = cut(&mut window, &[("a".into(), ends[0]), ("b".into(), ends[1])], 70_000);
        (window.to, notes.join("; "))
    };
    let (end, note) = settled(0, 100_000, [95_000, 88_000]);
    assert!(end == 88_000 && note.ends_with("its last 12.0 s are left out"), "{note}");
    assert_eq!(settled(0, end, [95_000, 88_000]), (end, String::new()));
    assert_eq!(settled(0, end, [95_000, 100_000]), (end, String::new()));

    let (end, note) = settled(0, 100_000, [95_000, 20_000]);
    assert!(end == 95_000 && note.contains("may still be arriving from b,"), "{note}");
    let (end, note) = settled(96_000, 100_000, [95_000, 88_000]);
    assert!(end == 100_000 && note.contains("may still be arriving from a, b,"), "{note}");
}
