//! How fast and in what pieces a backlog is sent. Receivers do not announce their limits, so the
//! rate rises while all is taken, and halves at each refusal.

use std::time::{Duration, Instant};

use super::request::{Limit, MAX_BYTES};

/// Bytes a second, before compression. This is half of what Pyroscope takes from a tenant by default.
const FIRST_RATE: f64 = 2e6;
const LEAST_RATE: f64 = 64e3;
const MOST_RATE: f64 = 64e6;
/// The rate grows by this share in each second of a backlog.
const GROWTH: f64 = 0.05;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For how long after a refusal requests stay small.
const CAUTION: Duration = Duration::from_secs(600);
/// A refusal makes requests no smaller than this.
const LEAST_BYTES: usize = 16 << 10;

pub struct Pace {
    rate: f64,
    /// When the last request has been paid for.
    next_at: Option<Instant>,
    /// How many requests in a row were refused.
    refusals: u32,
    /// The size of a request since the last refusal, and until when that holds.
    caution: Option<(usize, Instant)>,
    /// Likewise, since the receiver last found a request too large.
    size_limit: Option<(usize, Instant)>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rate: FIRST_RATE, next_at: None, refusals: 0, caution: None, size_limit: None }
    }
}

impl Pace {
    /// Pyroscope keeps the profiles of a request up to the one that it refuses. A request with one
    /// profile is kept or refused whole, and so can be repeated without counting twice.
    pub fn limit(&self, now: Instant) -> Limit {
        let [caution, size_limit] = [self.caution, self.size_limit]
            .map(|limit| limit.filter(|&(_, until)| now < until).map(|(bytes, _)| bytes));
        let bytes = caution.into_iter().chain(size_limit).min().unwrap_or(MAX_BYTES);
        Limit { bytes, has_one_profile: caution.is_some() }
    }

    /// Books a request, and says how long to wait before it is sent.
    pub fn book(&mut self, bytes: usize, now: Instant) -> Duration {
        let start = self.next_at.map_or(now, |at| at.max(now));
        self.next_at = Some(start + Duration::from_secs_f64(bytes as f64 / self.rate));
        let wait = start - now;
        self.rate = (self.rate * (1.0 + GROWTH * wait.as_secs_f64())).min(MOST_RATE);
        wait
    }

    pub fn answered(&mut self) {
        self.refusals = 0;
    }

    /// Says how long to pause after a request of `bytes` has met a rate limit.
    pub fn refused(&mut self, bytes: usize, now: Instant) -> Duration {
        self.rate = (self.rate / 2.0).max(LEAST_RATE);
        // If a pause has not helped, the request may be larger than the receiver's burst.
        let size = if self.refusals == 0 { self.limit(now).bytes } else { bytes / 2 };
        self.caution = Some((size.max(LEAST_BYTES), now + CAUTION));
        self.refusals = self.refusals.saturating_add(1);
        FIRST_PAUSE.saturating_mul(1 << (self.refusals - 1).min(16)).min(LONGEST_PAUSE)
    }

    pub fn too_large(&mut self, bytes: usize, now: Instant) {
        self.size_limit = Some((bytes / 2, now + CAUTION));
    }

    /// Whether a request of `bytes` has been refused for so long that its size must be the cause.
    pub fn is_hopeless(&self, bytes: usize) -> bool {
        bytes > LEAST_BYTES && LONGEST_PAUSE.saturating_mul(self.refusals) > CAUTION
    }
}

#[test]
fn a_backlog_passes_a_rate_limit_nearly_as_fast_as_that_allows() {
    for (rate, burst) in [(4e6, 2e6), (3e5, 2e5), (4e7, 4e7)] {
        let began = Instant::now();
        let (mut pace, mut now, mut filled_at) = (Pace::default(), began, began);
        let (mut tokens, mut taken, mut refusals) = (burst, 0.0, 0);
        while now < began + Duration::from_secs(1800) {
            let bytes = pace.limit(now).bytes;
            now += pace.book(bytes, now);
            tokens = f64::min(burst, tokens + rate * (now - filled_at).as_secs_f64());
            filled_at = now;
            if bytes as f64 <= tokens {
                tokens -= bytes as f64;
                taken += bytes as f64;
                pace.answered();
            } else {
                refusals += 1;
                now += pace.refused(bytes, now);
            }
        }
        assert!(taken > 0.6 * rate * 1800.0 && refusals < 150, "{rate}: {taken} {refusals}");
    }
}
