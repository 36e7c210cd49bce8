//! Reads dates and times of day. Their parts may come in any order, since `date` alone prints them
//! in a different one for each locale.

use jiff::{
    civil::{Date, Time, Weekday},
    tz::Offset,
};

use super::zone::Zone;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const LEAP_YEAR: i16 = 2000;

type Result<T> = std::result::Result<T, String>;

/// A reading of a calendar and a clock.
#[derive(Clone)]
pub struct Civil {
    pub day: Day,
    pub time: Time,
    pub zone: Option<Zone>,
}

#[derive(Clone, Copy)]
pub enum Day {
    Unstated,
    Date(Date),
    OfYear { month: i8, day: i8 },
    OfWeek(Weekday),
    Today,
    Yesterday,
}

/// `text` is in lower case, and has single spaces.
pub fn parse(text: &str) -> Result<Civil> {
    let mut scanner = Scanner { rest: text, ..Scanner::default() };
    loop {
        scanner.take_while(|it| [' ', ','].contains(&it));
        match scanner.rest.chars().next() {
            None => return scanner.finish(),
            Some('0'..='9') => scanner.number()?,
            Some('+' | '-') => scanner.offset()?,
            Some(letter) if letter.is_alphabetic() => scanner.word()?,
            Some(_) => return Err(expected()),
        }
    }
}

fn expected() -> String {
    "expected a time such as 03:12, \"2026-03-01 03:12\", \"yesterday 3pm\", \"10m ago\" or now"
        .into()
}

/// Fills in a part, which may be given only once.
fn set<T>(part: &mut Option<T>, value: T) -> Result<()> {
    part.replace(value).map_or(Ok(()), |_| Err(expected()))
}

/// The number, from 1, of the one of `names` that `word` is short for.
fn number_of(word: &str, names: &str) -> Option<i8> {
    let mut numbered = names.split(' ').zip(1..);
    numbered.find(|(name, _)| word.len() >= 3 && name.starts_with(word)).map(|(_, number)| number)
}

#[derive(Default)]
struct Scanner<'a> {
    rest: &'a str,
    year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    weekday: Option<Weekday>,
    /// `today` or `yesterday`.
    named_day: Option<Day>,
    time: Option<Time>,
    offset: Option<Offset>,
    abbreviation: Option<&'a str>,
}

impl<'a> Scanner<'a> {
    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let len = self.rest.find(|it| !is_wanted(it)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|it| it.is_ascii_digit())
    }

    /// Takes one of `marks` and the digits after it, if both come next.
    fn digits_after(&mut self, marks: &[char]) -> Option<&'a str> {
        let after = self.rest.strip_prefix(marks)?;
        after.starts_with(|it: char| it.is_ascii_digit()).then(|| {
            self.rest = after;
            self.digits()
        })
    }

    /// Takes the first of `words` that comes next, unless it is only the start of a longer one.
    fn one_of(&mut self, words: &[&'static str]) -> Option<&'static str> {
        words.iter().copied().find(|word| {
            let after = self.rest.trim_start().strip_prefix(word);
            let after = after.filter(|after| !after.starts_with(char::is_alphabetic));
            after.map(|after| self.rest = after).is_some()
        })
    }

    fn number(&mut self) -> Result<()> {
        let first = self.digits();
        if let Some(month) = self.digits_after(&['-', '/', '.']) {
            return self.numeric_date(first, month);
        }
        let minute = self.digits_after(&[':']);
        let second = self.digits_after(&[':']);
        let fraction = second.and_then(|_| self.digits_after(&['.', ',']));
        let half = self.one_of(&["am", "pm", "a.m.", "p.m."]);
        if minute.is_some() || half.is_some() {
            let [minute, second, fraction] = [minute, second, fraction].map(|it| it.unwrap_or("0"));
            let time = time_of_day([first, minute, second], fraction, half);
            return set(&mut self.time, time.ok_or_else(expected)?);
        }
        if first.len() == 4 {
            return set(&mut self.year, first.parse().map_err(|_| expected())?);
        }
        self.one_of(&["st", "nd", "rd", "th", "."]);
        set(&mut self.day, first.parse().map_err(|_| expected())?)
    }

    fn numeric_date(&mut self, year: &str, month: &str) -> Result<()> {
        let day = self.digits_after(&['-', '/', '.']);
        if year.len() != 4 {
            return Err("put the year first, as in 2026-03-01: otherwise day and month are \
                        ambiguous"
                .into());
        }
        set(&mut self.year, year.parse().map_err(|_| expected())?)?;
        set(&mut self.month, month.parse().map_err(|_| expected())?)?;
        set(&mut self.day, day.and_then(|day| day.parse().ok()).ok_or_else(expected)?)
    }

    /// Reads `+1`, `+01`, `+0530` or `+5:30`.
    fn offset(&mut self) -> Result<()> {
        let sign = if self.rest.starts_with('-') { -1 } else { 1 };
        let digits = self.digits_after(&['+', '-']).ok_or_else(expected)?;
        let (hours, minutes) = match digits.len() {
            1 | 2 => (digits, self.digits_after(&[':']).unwrap_or("0")),
            4 => digits.split_at(2),
            _ => return Err(expected()),
        };
        // Most ranges that were typed as one time, such as 14:00-14:05, end here.
        let (Ok(hours @ 0..=14), Ok(minutes @ (0 | 15 | 30 | 45))) =
            (hours.parse::<i32>(), minutes.parse::<i32>())
        else {
            return Err("no zone has that offset from UTC; give a start and an end apart".into());
        };
        let offset = Offset::from_seconds(sign * (hours * 3600 + minutes * 60));
        set(&mut self.offset, offset.map_err(|_| expected())?)
    }

    fn word(&mut self) -> Result<()> {
        let word = self.take_while(char::is_alphabetic);
        self.one_of(&["."]);
        if let Some(month) = number_of(word, MONTHS) {
            return set(&mut self.month, month);
        }
        if let Some(number) = number_of(word, WEEKDAYS) {
            return set(&mut self.weekday, Weekday::Sunday.wrapping_add(number));
        }
        let is_after_time = self.time.is_some() || self.year.is_some();
        match word {
            "t" | "at" => Ok(()),
            "today" => set(&mut self.named_day, Day::Today),
            "yesterday" => set(&mut self.named_day, Day::Yesterday),
            "midnight" => set(&mut self.time, Time::midnight()),
            "noon" => set(&mut self.time, jiff::civil::time(12, 0, 0, 0)),
            "utc" | "gmt" | "z" => set(&mut self.abbreviation, word),
            _ if is_after_time && word.len() <= 5 => set(&mut self.abbreviation, word),
            _ if self.rest.contains(':') => Err(format!(
                "\"{word}\" is not the English name of a month or a day; {}",
                expected()
            )),
            _ => Err(expected()),
        }
    }

    fn finish(self) -> Result<Civil> {
        let day = self.calendar_day()?;
        if matches!(day, Day::Unstated) && self.time.is_none() {
            return Err(expected());
        }
        // With an offset, the letters add nothing, as in `GMT+1` or `+0100 CET`.
        let zone = self.offset.map(Zone::Offset).or(self.abbreviation.map(Zone::abbreviated));
        Ok(Civil { day, time: self.time.unwrap_or(Time::midnight()), zone })
    }

    fn calendar_day(&self) -> Result<Day> {
        let (month, day) = match (self.named_day, self.weekday, self.year, self.month, self.day) {
            (None, None, None, None, None) => return Ok(Day::Unstated),
            (Some(named), None, None, None, None) => return Ok(named),
            (None, Some(weekday), None, None, None) => return Ok(Day::OfWeek(weekday)),
            (None, _, _, Some(month), Some(day)) => (month, day),
            _ => return Err(expected()),
        };
        let date = Date::new(self.year.unwrap_or(LEAP_YEAR), month, day)
            .map_err(|_| format!("there is no day {day} in month {month}"))?;
        match (self.year, self.weekday) {
            (None, _) => Ok(Day::OfYear { month, day }),
            (_, Some(weekday)) if weekday != date.weekday() => {
                Err(format!("{date} is a {:?}, and not a {weekday:?}", date.weekday()))
            }
            _ => Ok(Day::Date(date)),
        }
    }
}

/// `half` is `am` or `pm`.
fn time_of_day(parts: [&str; 3], fraction: &str, half: Option<&str>) -> Option<Time> {
    let [hour, minute, second] = parts.map(|part| part.parse::<i8>().ok());
    let hour = match (hour?, half.map(|half| half.starts_with('p'))) {
        (12, Some(false)) => 0,
        (13.., Some(false)) => return None,
        (hour @ ..12, Some(true)) => hour + 12,
        (hour, _) => hour,
    };
    let nanos = format!("{fraction:0<9.9}").parse().ok()?;
    Time::new(hour, minute?, second?, nanos).ok()
}
