//! Chooses the length of the buckets into which a window is cut.

use model::Window;

use crate::store::History;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The lengths that a bucket can have. A longer one is a whole number of days.
#[rustfmt::skip]
const BUCKETS_MILLIS: [i64; 23] = [
    10, 20, 50, 100, 200, 500,
    SECOND, 2 * SECOND, 5 * SECOND, 10 * SECOND, 15 * SECOND, 30 * SECOND,
    MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE,
    HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR,
];
/// If the store's precomputed sums give this many buckets, finer ones are not read from raw samples.
const ENOUGH_BUCKETS: i64 = 40;

/// The length of a bucket: as short as `max_buckets` allows, unless the store would be slow with that.
pub fn step_millis(history: &dyn History, window: Window, max_buckets: usize) -> i64 {
    let finest = bucket_millis(window, max_buckets);
    let cheap = history.cheap_step_millis();
    if window.millis() >= ENOUGH_BUCKETS * cheap { finest.max(cheap) } else { finest }
}

/// The shortest bucket with which the window needs no more than `max_buckets`.
pub fn bucket_millis(window: Window, max_buckets: usize) -> i64 {
    let count = |size: i64| (window.to - 1).max(0) / size - window.from / size + 1;
    let days = || (window.millis() / (max_buckets as i64 - 1) / DAY + 1) * DAY;
    BUCKETS_MILLIS.into_iter().find(|&size| count(size) <= max_buckets as i64).unwrap_or_else(days)
}

#[test]
fn buckets_are_round_and_never_too_many() {
    let size = |from, millis, most| bucket_millis(Window { from, to: from + millis }, most);
    assert_eq!(size(DAY, 500, 300), 10);
    assert_eq!(size(DAY, 5 * MINUTE, 300), SECOND);
    assert_eq!(size(DAY + 1, 5 * MINUTE, 300), 2 * SECOND);
    assert_eq!(size(DAY, DAY, 300), 5 * MINUTE);
    assert_eq!(size(1, 20_000 * DAY, 300), 67 * DAY);
    assert!(BUCKETS_MILLIS.iter().all(|size| *size < MINUTE || size % MINUTE == 0));
}
