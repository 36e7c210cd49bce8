//! A point in time as it was typed.

use std::{str::FromStr, time::Duration};

use jiff::Timestamp;

use super::{civil, civil::Civil, duration::duration_or_zero};

const MAX_BYTES: usize = 200;

#[derive(Clone)]
pub struct Moment(pub(super) Form);

#[derive(Clone)]
pub(super) enum Form {
    Ago(Duration),
    UnixMillis(i64),
    Civil(Civil),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        let text = Vec::from_iter(input.split_whitespace()).join(" ").to_lowercase();
        if text.len() > MAX_BYTES {
            return Err(format!("a time may be at most {MAX_BYTES} bytes long"));
        }
        // Browsers print offsets with a minus sign in some languages.
        parse(&text.replace('−', "-")).map(Self)
    }
}

fn parse(text: &str) -> Result<Form, String> {
    if text == "now" {
        return Ok(Form::Ago(Duration::ZERO));
    }
    let after_now = text.strip_prefix("now").unwrap_or(text).trim_start();
    if let Some(length) = text.strip_suffix("ago").or(after_now.strip_prefix('-')) {
        return duration_or_zero(length).map(Form::Ago);
    }
    if let Ok(number) = text.trim_start_matches('@').parse() {
        return unix_millis(number).map(Form::UnixMillis);
    }
    // `03:12:00` would pass for a duration too.
    if let Some(length) = duration_or_zero(text).ok().filter(|_| !text.contains([':', '+'])) {
        return Ok(Form::Ago(length));
    }
    civil::parse(text).map(Form::Civil).or_else(|problem| {
        // This covers the rarer forms of ISO 8601, such as 20260301T031200+0100.
        let exact = text.replace(" +", "+").replace(" -", "-").parse::<Timestamp>();
        exact.map(|exact| Form::UnixMillis(exact.as_millisecond())).or(Err(problem))
    })
}

fn unix_millis(number: f64) -> Result<i64, String> {
    match number {
        // These are the years 2001 to 5138, in seconds or in milliseconds. A smaller number is
        // more likely a time of day or a date that was typed without separators.
        1e9..1e11 => Ok((number * 1000.0).round() as i64),
        1e12..1e14 => Ok(number as i64),
        0.0 => Ok(0),
        _ => Err("a plain number must be Unix seconds; write a time of day as 03:12".into()),
    }
}
