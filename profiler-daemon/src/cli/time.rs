//! Durations and times as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, ToSpan, ZonedDateTime, civil, tz::TimeZone};

const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn duration(input: &str) -> Result<Duration, String> {
    let text = input.trim().to_lowercase();
    if text.parse::<f64>().is_ok() {
        return Err(format!("it needs a unit, as in {text}s, {text}m or {text}h"));
    }
    let fractional_days = || {
        Duration::try_from_secs_f64(text.strip_suffix('d')?.parse::<f64>().ok()? * 86_400.0).ok()
    };
    let span = || {
        text.parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()
    };
    match span().or_else(fractional_days) {
        Some(duration) if duration < Duration::from_millis(1) => {
            Err("it must be at least 1ms".into())
        }
        Some(duration) => Ok(duration.min(LONGEST)),
        None => Err("expected a duration such as 500ms, 30s, 5m, 1h30m or 7d".into()),
    }
}

/// Parses a point in time, and returns Unix milliseconds.
pub fn moment(input: &str) -> Result<i64, String> {
    moment_at(input, &Timestamp::now().to_zoned_datetime(TimeZone::system()))
}

fn moment_at(input: &str, now: &ZonedDateTime) -> Result<i64, String> {
    let text = input.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let now_millis = now.timestamp().as_millisecond();
    if text == "now" {
        return Ok(now_millis);
    }
    if let Some(span) = text.strip_suffix("ago") {
        return Ok(now_millis - duration(span)?.as_millis() as i64);
    }
    if let Ok(seconds) = text.trim_start_matches('@').parse::<f64>() {
        return match seconds {
            // These are the years 2001 to 5138, in seconds or in milliseconds. A smaller number is
            // more likely a time of day or a date that was typed without separators.
            1e9..1e11 => Ok((seconds * 1000.0).round() as i64),
            1e12..1e14 => Ok(seconds as i64),
            0.0 => Ok(0),
            _ => Err("a plain number must be Unix seconds; write a time of day as 03:12".into()),
        };
    }
    let expected =
        || "expected RFC 3339, \"2026-03-01 03:12\", 03:12, Unix seconds or \"10m ago\"".to_owned();
    let (text, zone) = match text
        .strip_suffix("utc")
        .or_else(|| text.strip_suffix("gmt"))
        .or_else(|| text.strip_suffix('z'))
    {
        Some(rest) => (rest.trim_end(), TimeZone::UTC),
        None => (&*text, now.time_zone().clone()),
    };
    if let Ok(exact) = text.replace(" +", "+").replace(" -", "-").parse::<Timestamp>() {
        return Ok(exact.as_millisecond());
    }
    let resolve = |civil: civil::DateTime| {
        let at = zone.to_ambiguous_timestamp(civil).unambiguous();
        let cause = |_| {
            format!(
                "{civil} is skipped or repeated when the clocks change: add an offset, as in {civil}+01:00"
            )
        };
        at.map(|at| at.as_millisecond()).map_err(cause)
    };
    if let Some(time) = time_of_day(text) {
        let local = zone.to_datetime(now.timestamp());
        let date = if time <= local.time() { local.date() } else { local.date() - 1.day() };
        return resolve(date.to_datetime(time));
    }
    let (date, time) = text.split_once([' ', 't']).unwrap_or((text, "0:00"));
    if date.find(['-', '/', '.']).is_some_and(|first| first != 4) {
        return Err(
            "put the year first, as in 2026-03-01: otherwise day and month are ambiguous".into()
        );
    }
    let date =
        civil::Date::strptime("%Y-%m-%d", date.replace(['/', '.'], "-")).map_err(|_| expected())?;
    resolve(date.to_datetime(time_of_day(time).ok_or_else(expected)?))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    let text = text.replace(' ', "");
    ["%H:%M", "%H:%M:%S%.f", "%I:%M%p", "%I:%M:%S%p", "%I%p"]
        .iter()
        .find_map(|format| civil::Time::strptime(format, &text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(input: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-03-01T09:00:00+01:00".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        moment_at(input, &now)
            .map(|millis| Timestamp::from_millisecond(millis).unwrap().to_string())
    }

    #[test]
    fn spellings_of_one_moment_agree() {
        for input in [
            "2026-03-01T02:12:00Z",
            "2026-03-01t03:12:00+01:00",
            "2026-03-01 03:12:00 +0100",
            "2026-03-01 03:12",
            " 2026/3/1  3:12\r\n",
            "2026-03-01 02:12 UTC",
            "03:12",
            "3:12 AM",
            "03:12:00.000",
            "02:12Z",
            "1772331120",
            "1772331120000",
            "5h48m ago",
            "348 Minutes AGO",
        ] {
            assert_eq!(at(input).as_deref(), Ok("2026-03-01T02:12:00Z"), "{input}");
        }
        assert_eq!(at("23:30").unwrap(), "2026-02-28T22:30:00Z");
        assert_eq!(at("2026-03-01").unwrap(), "2026-02-28T23:00:00Z");
    }

    #[test]
    fn doubtful_times_are_refused_with_the_cause() {
        for (input, cause) in [
            ("01/03/2026 03:12", "ambiguous"),
            ("2025-10-26 02:30", "clocks change"),
            ("0312", "Unix seconds"),
            ("25:00", "expected"),
            ("10 ago", "needs a unit"),
            ("nan", "Unix seconds"),
        ] {
            assert!(at(input).unwrap_err().contains(cause), "{input}");
        }
    }

    #[test]
    fn durations() {
        let seconds = |input| duration(input).map(|it| it.as_secs_f64()).ok();
        assert_eq!(
            ["90S", " 1m 30s", "1.5 min", "7d", "0.5d"].map(seconds),
            [90.0, 90.0, 90.0, 604_800.0, 43_200.0].map(Some)
        );
        assert_eq!(["10", "0s", "-5m", "soon", ""].map(seconds), [None; 5]);
    }
}
