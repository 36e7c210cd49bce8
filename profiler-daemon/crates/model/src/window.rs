//! Ranges of time.

/// Unix milliseconds, from `from` up to but not including `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: i64,
    pub to: i64,
}

impl Window {
    pub const ALL: Self = Self { from: 0, to: i64::MAX };

    pub fn contains(self, time: i64) -> bool {
        self.from <= time && time < self.to
    }

    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    pub fn union(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// The part inside `other`. If they do not overlap, its length is zero or negative.
    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    /// Leaves out what is past an age limit.
    pub fn younger_than(self, age: Option<std::time::Duration>) -> Self {
        let oldest = age.map_or(0, |age| now().saturating_sub(age.as_millis() as i64));
        Self { from: self.from.max(oldest), ..self }
    }

    pub fn millis(self) -> i64 {
        self.to.saturating_sub(self.from)
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let local = |millis| {
            let time = jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX);
            time.to_zoned_datetime(jiff::tz::TimeZone::system())
        };
        let from = local(self.from);
        let to = local(self.to);
        let end = if from.date() == to.date() { "%T %Z" } else { "%F %T %Z" };
        write!(out, "{} to {}", from.strftime("%F %T"), to.strftime(end))
    }
}

/// The time in Unix milliseconds.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
