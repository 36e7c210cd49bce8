//! Supplies what a typed time leaves out.

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use super::{
    civil::{Civil, Day},
    moment::{Form, Moment},
    zone,
    zone::Zone,
};

const HALF_DAY_MILLIS: i64 = 12 * 3_600_000;

type Result<T> = std::result::Result<T, String>;

/// The present time, and the zone of the person who types. All times are Unix milliseconds.
pub struct Clock {
    now: i64,
    /// `None` if the zone is unknown. Only a time that depends on it is then refused.
    local: Option<TimeZone>,
}

impl Clock {
    pub fn new(now: i64, local: TimeZone) -> Self {
        Self { now, local: Some(local) }
    }

    /// For a zone's name, such as `Europe/Berlin`.
    pub fn in_zone(now: i64, name: &str) -> Self {
        Self { now, local: zone::named(name) }
    }

    /// A time with no date, or a date with no year, means the most recent one.
    pub fn resolve(&self, moment: &Moment) -> Result<i64> {
        match &moment.0 {
            Form::Ago(length) => Ok(self.now - length.as_millis() as i64),
            Form::UnixMillis(millis) => Ok(*millis),
            Form::Civil(civil) => self.instant(civil, self.most_recent_date(civil)?),
        }
    }

    /// Resolves the end of a range. With no date it takes the date and the zone of `start`, and with
    /// no year it takes the year.
    pub fn resolve_end(&self, end: &Moment, start: &Moment) -> Result<i64> {
        let Form::Civil(end @ Civil { day: Day::Unstated | Day::OfYear { .. }, .. }) = &end.0
        else {
            return self.resolve(end);
        };
        // Such a start has no date that the user would think of.
        if matches!(start.0, Form::Ago(_) | Form::UnixMillis(0)) {
            return self.resolve(&Moment(Form::Civil(end.clone())));
        }
        let mut end = end.clone();
        if let (Day::Unstated, None, Form::Civil(start)) = (end.day, &end.zone, &start.0) {
            end.zone = start.zone.clone();
        }
        let from = self.resolve(start)?;
        let start = self.reading(from, end.zone.as_ref())?;
        let (date, step) = match end.day {
            Day::OfYear { month, day } => (date_in(start.year(), month, day)?, 1.year()),
            _ => (start.date(), 1.day()),
        };
        if date.to_datetime(end.time) >= start {
            return self.instant(&end, date);
        }
        // The range crosses midnight, or the new year. If it would then be long and reach into the
        // future, its ends were more likely swapped, and the caller is left to say so.
        let next = self.instant(&end, date.saturating_add(step))?;
        if next <= self.now || next - from <= HALF_DAY_MILLIS {
            Ok(next)
        } else {
            self.instant(&end, date)
        }
    }

    /// A time as the local clocks show it, for a message.
    pub fn show(&self, millis: i64) -> String {
        let zone = self.local.clone().unwrap_or(TimeZone::UTC);
        timestamp(millis).to_zoned_datetime(zone).strftime("%F %T %Z").to_string()
    }

    fn most_recent_date(&self, civil: &Civil) -> Result<Date> {
        let now = self.reading(self.now, civil.zone.as_ref());
        let today = now.clone().map(DateTime::date);
        Ok(match civil.day {
            Day::Date(date) => date,
            Day::Today => today?,
            Day::Unstated if civil.time <= now?.time() => today?,
            Day::Unstated | Day::Yesterday => today?.saturating_sub(1.day()),
            Day::OfWeek(weekday) => {
                let today = today?;
                today.saturating_sub(today.weekday().since(weekday).days())
            }
            Day::OfYear { month, day } => {
                let today = today?;
                let is_ahead = (month, day) > (today.month(), today.day());
                date_in(today.year() - i16::from(is_ahead), month, day)?
            }
        })
    }

    /// What the clocks of `zone` read at a time.
    fn reading(&self, millis: i64, zone: Option<&Zone>) -> Result<DateTime> {
        let time = timestamp(millis);
        let offset = match zone {
            Some(Zone::Offset(offset)) => *offset,
            Some(Zone::Abbreviation(letters)) => {
                let local = self.local()?;
                zone::offset_called(letters, local, local.to_datetime(time))?
            }
            None => self.local()?.to_offset(time),
        };
        Ok(offset.to_datetime(time))
    }

    fn instant(&self, civil: &Civil, date: Date) -> Result<i64> {
        let reading = date.to_datetime(civil.time);
        let offset = match &civil.zone {
            Some(Zone::Offset(offset)) => *offset,
            Some(Zone::Abbreviation(letters)) => {
                zone::offset_called(letters, self.local()?, reading)?
            }
            None => zone::offset_at(self.local()?, reading)?,
        };
        let time = offset.to_timestamp(reading).map_err(|_| "that date is out of range")?;
        Ok(time.as_millisecond())
    }

    fn local(&self) -> Result<&TimeZone> {
        let advice = "your time zone is unknown to the profiler: add an offset, as in 03:12+01:00";
        self.local.as_ref().ok_or_else(|| advice.into())
    }
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

fn date_in(year: i16, month: i8, day: i8) -> Result<Date> {
    Date::new(year, month, day).map_err(|_| format!("{year} has no such day: add the year"))
}
