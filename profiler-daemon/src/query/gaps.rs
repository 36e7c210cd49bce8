//! Which parts of a window the daemon was watching.

use crate::profile::Window;

/// A shorter hole in the history is not worth a warning.
const SMALLEST_GAP_MILLIS: i64 = 1000;

/// From the first to the last moment of `window` that was watched, and a warning about the rest.
pub fn coverage(window: Window, mut watched: Vec<Window>) -> (Window, Option<String>) {
    watched.iter_mut().for_each(|it| *it = it.within(window));
    watched.retain(|it| it.millis() > 0);
    watched.sort_by_key(|it| it.from);
    let Some(whole) = watched.iter().copied().reduce(Window::union) else {
        return (Window::default(), None);
    };
    let (mut gaps, mut reached) = (vec![], window.from);
    for next in watched.into_iter().chain([Window { from: window.to, to: window.to }]) {
        gaps.push(Window { from: reached, to: next.from });
        reached = reached.max(next.to);
    }
    gaps.retain(|gap| gap.millis() >= SMALLEST_GAP_MILLIS);
    let listed: Vec<_> = gaps.iter().take(3).map(Window::to_string).collect();
    let others = if gaps.len() > 3 {
        format!(", and in {} more gaps", gaps.len() - 3)
    } else {
        String::new()
    };
    (
        whole,
        (!gaps.is_empty()).then(|| format!("no history from {}{others}", listed.join(", from "))),
    )
}

#[test]
fn gaps_at_either_end_count_too() {
    let seconds = |from: i64, to: i64| Window { from: from * 1000, to: to * 1000 };
    let (whole, warning) =
        coverage(seconds(10, 60), vec![seconds(40, 50), seconds(20, 30), seconds(0, 5)]);
    assert_eq!(whole, seconds(20, 50));
    assert_eq!(
        warning.unwrap(),
        format!(
            "no history from {}, from {}, from {}",
            seconds(10, 20),
            seconds(30, 40),
            seconds(50, 60)
        )
    );
    assert_eq!(coverage(seconds(10, 60), vec![seconds(0, 99)]), (seconds(10, 60), None));
}
