//! Lengths of time, such as `1h30m`.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn duration(input: &str) -> Result<Duration, String> {
    match duration_or_zero(input)? {
        duration if duration < Duration::from_millis(1) => Err("it must be at least 1ms".into()),
        duration => Ok(duration),
    }
}

pub(super) fn duration_or_zero(input: &str) -> Result<Duration, String> {
    let text = input.trim().to_lowercase();
    if text.parse::<f64>().is_ok() {
        return Err(format!("it needs a unit, as in {text}s, {text}m or {text}h"));
    }
    match span(&text).or_else(|| sum_of_amounts(&text)) {
        Some(duration) => Ok(duration.min(LONGEST)),
        None => Err("expected a duration such as 500ms, 30s, 5m, 1h30m or 7d".into()),
    }
}

fn span(text: &str) -> Option<Duration> {
    let span = text.parse::<Span>().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Reads what a `Span` cannot hold: fractions of days and weeks, and units in any order.
fn sum_of_amounts(text: &str) -> Option<Duration> {
    let mut seconds = None;
    let mut rest = text;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic)?);
        let unit_len = after.find(|it: char| !it.is_alphabetic()).unwrap_or(after.len());
        let unit = span(&format!("1{}", &after[..unit_len]))?;
        let amount = number.trim().parse::<f64>().ok().filter(|amount| *amount >= 0.0)?;
        *seconds.get_or_insert(0.0) += amount * unit.as_secs_f64();
        rest = &after[unit_len..];
    }
    Duration::try_from_secs_f64(seconds?).ok()
}
