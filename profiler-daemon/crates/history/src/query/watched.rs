//! Which parts of a window the daemon was watching, which is what makes a time into a rate.

use model::{Progress, Window};

/// A shorter hole in the history is not worth a warning.
const SMALLEST_GAP_MILLIS: i64 = 1000;

pub struct Watched {
    window: Window,
    /// In order, and none touches another.
    parts: Vec<Window>,
    /// The writer's warnings that bear on the window.
    store_warnings: Vec<String>,
}

impl Watched {
    /// `stored` is the time that the store's blocks cover. `progress` comes from a running daemon.
    pub fn new(mut stored: Vec<Window>, progress: Option<&Progress>, window: Window) -> Self {
        stored.extend(progress.and_then(|progress| progress.idle));
        for part in &mut stored {
            *part = part.within(window);
        }
        stored.retain(|it| it.millis() > 0);
        stored.sort_unstable_by_key(|it| it.from);
        stored.dedup_by(|next, kept| {
            let touches = next.from <= kept.to;
            if touches {
                *kept = kept.union(*next);
            }
            touches
        });
        let warnings = progress.iter().flat_map(|progress| &progress.warnings);
        let warnings = warnings.filter(|warning| warning.window.overlaps(window));
        Self {
            window,
            parts: stored,
            store_warnings: warnings.map(|warning| warning.text.clone()).collect(),
        }
    }

    pub fn millis_within(&self, window: Window) -> u64 {
        self.parts.iter().map(|it| it.within(window).millis().max(0) as u64).sum()
    }

    /// From the first watched moment to the last.
    pub fn whole(&self) -> Window {
        self.parts.iter().copied().reduce(Window::union).unwrap_or_default()
    }

    /// Says which parts of the window lack history and, if the daemon knows, why.
    pub fn warnings(&self) -> Vec<String> {
        self.gaps().into_iter().chain(self.store_warnings.iter().cloned()).collect()
    }

    /// Names the unwatched parts of the window, unless that is all of it.
    fn gaps(&self) -> Option<String> {
        let starts = [self.window.from].into_iter().chain(self.parts.iter().map(|it| it.to));
        let ends = self.parts.iter().map(|it| it.from).chain([self.window.to]);
        let gaps = starts.zip(ends).map(|(from, to)| Window { from, to });
        let gaps: Vec<_> = gaps.filter(|gap| gap.millis() >= SMALLEST_GAP_MILLIS).collect();
        let listed: Vec<_> = gaps.iter().take(3).map(Window::to_string).collect();
        let others = match gaps.len() {
            ..=3 => String::new(),
            count => format!(", and in {} more gaps", count - 3),
        };
        (!gaps.is_empty() && !self.parts.is_empty())
            .then(|| format!("no history from {}{others}", listed.join(", from ")))
    }
}

#[test]
fn overlaps_count_once_and_gaps_not_at_all() {
    let window = |from, to| Window { from, to };
    let progress = Progress { idle: Some(window(90, 100)), ..Progress::default() };
    let stored = vec![window(50, 60), window(10, 30), window(20, 40), window(22, 25)];
    let watched = Watched::new(stored, Some(&progress), window(0, 200));
    assert_eq!(watched.millis_within(Window::ALL), 30 + 10 + 10);
    assert_eq!(watched.millis_within(window(35, 55)), 10);
}

#[test]
fn gaps_at_either_end_count_too() {
    let seconds = |from: i64, to: i64| Window { from: from * 1000, to: to * 1000 };
    let watched = |stored| Watched::new(stored, None, seconds(10, 60));
    let some = watched(vec![seconds(40, 50), seconds(20, 30), seconds(0, 5)]);
    assert_eq!(some.whole(), seconds(20, 50));
    let [first, second, third] = [10, 30, 50].map(|from| seconds(from, from + 10));
    assert_eq!(
        some.gaps().unwrap(),
        format!("no history from {first}, from {second}, from {third}")
    );
    let all = watched(vec![seconds(0, 99)]);
    assert_eq!((all.whole(), all.gaps()), (seconds(10, 60), None));
}
