//! When the next batch of a binary's new addresses is looked up.
//!
//! Each look-up parses the binary's debug information anew. So a binary gets a batch soon after it was
//! loaded, and a second if it is busy, and these cover most of its time. A later one comes when enough
//! samples need it to be worth its cost. All batches share a budget of CPU time.

use sys::{MILLISECOND, SECOND};

/// How long addresses wait for a binary's first batches, for later ones, and at the most.
const FIRST_DELAYS: [u64; 2] = [SECOND, 4 * SECOND];
const LATER_DELAY: u64 = 5 * SECOND;
pub const LONGEST_DELAY: u64 = 900 * SECOND;
/// A later batch may cost this much for each sample that needs it: a thousandth of a sample's time.
const COST_PER_SAMPLE: u64 = MILLISECOND / 100;
/// All batches get one part in this many of a core, and can save up this much.
const SHARE: u64 = 100;
const BURST: u64 = 10 * SECOND;

/// The new addresses of one binary.
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    pub since: u64,
    /// The samples at them, not counting the first at each.
    pub samples: u64,
    /// When the binary was loaded, how many batches it has had, and the CPU time of the last.
    pub loaded: u64,
    pub batches: usize,
    pub last_cost: u64,
    /// Whether its file will soon be out of reach, or should be let go of.
    pub is_leaving: bool,
}

#[derive(Default)]
pub struct Schedule {
    /// When the batches so far will have been paid off.
    paid_at: u64,
}

impl Schedule {
    pub fn due_at(&self, waiting: Waiting) -> u64 {
        let worth = waiting.samples * COST_PER_SAMPLE;
        let is_early =
            waiting.since < waiting.loaded + LATER_DELAY && 10 * worth >= waiting.last_cost;
        let delay = match FIRST_DELAYS.get(waiting.batches) {
            _ if waiting.is_leaving => 0,
            Some(&delay) if waiting.batches == 0 || is_early => delay,
            _ if worth >= waiting.last_cost => LATER_DELAY,
            _ => LONGEST_DELAY,
        };
        let allowed_at = self.paid_at.saturating_sub(SHARE * BURST);
        allowed_at.clamp(waiting.since + delay, waiting.since + LONGEST_DELAY)
    }

    pub fn charge(&mut self, cpu_nanos: u64, now: u64) {
        let most = now + SHARE * BURST + LONGEST_DELAY;
        self.paid_at = (self.paid_at.max(now) + SHARE * cpu_nanos).min(most);
    }
}

#[test]
fn a_later_batch_comes_soon_only_if_it_is_worth_its_cost() {
    let delay = |batches, since, samples| {
        let waiting = Waiting {
            since: since * SECOND,
            samples,
            batches,
            last_cost: 40 * MILLISECOND,
            ..Waiting::default()
        };
        Schedule::default().due_at(waiting) / SECOND - since
    };
    assert_eq!(
        [delay(0, 60, 0), delay(1, 2, 400), delay(1, 60, 3999), delay(2, 60, 4000)],
        [1, 4, 900, 5]
    );
}

#[test]
fn a_stream_of_new_binaries_takes_a_hundredth_of_a_core() {
    let mut schedule = Schedule::default();
    let mut now = 0;
    let mut used = 0;
    while now < 10_000 * SECOND {
        now = schedule.due_at(Waiting { since: now, ..Waiting::default() });
        schedule.charge(SECOND / 10, now);
        used += SECOND / 10;
    }
    assert_eq!(used / SECOND, 100 + BURST / SECOND);
}
