use jiff::Timestamp;

use super::{Clock, Moment, duration, zone};

/// A Sunday, at 09:00 in Berlin.
const NOW: i64 = 1_772_352_000_000;

fn clock(zone: &str) -> Clock {
    Clock::new(NOW, zone::built_in(zone).unwrap())
}

fn utc(millis: i64) -> String {
    Timestamp::from_millisecond(millis).unwrap().to_string()
}

fn read_in(zone: &str, input: &str) -> Result<String, String> {
    clock(zone).resolve(&input.parse()?).map(utc)
}

fn read(input: &str) -> Result<String, String> {
    read_in("Europe/Berlin", input)
}

#[test]
fn spellings_of_one_moment_agree() {
    let exact = [
        "2026-03-01T02:12:00Z",
        "2026-03-01t03:12:00+01:00",
        "2026-03-01 03:12:00 +0100",
        "2026-03-01 03:12:00 +0100 CET",
        "2026-02-28 21:12 -05:00",
        "2026-03-01T03:12:00,000000000+01:00",
        "20260301T031200+0100",
        "2026-03-01 02:12 UTC",
        "1772331120",
        "@1772331120.0",
        "1772331120000",
    ];
    let local = [
        "2026-03-01 03:12",
        " 2026/3/1  3:12\r\n",
        "2026.03.01 3:12am",
        "03:12",
        "3:12\u{202f}AM",
        "03:12:00",
        "03:12:00.000",
        "today at 3:12 a.m.",
        "Sunday 03:12",
        "Mar  1 03:12",
        "March 1st, 2026, 3:12 AM",
    ];
    let labelled = ["02:12Z", "03:12 GMT+1", "07:42 GMT+5:30", "21:12 UTC−5", "03:12 cet"];
    let relative =
        ["5h48m ago", "348 Minutes AGO", "now-5h48m", "now - 348m", "348m", "-5.8h", "48m 5h ago"];
    let of_date = [
        "Sun Mar  1 03:12:00 CET 2026",
        "Sun Mar  1 03:12:00 AM CET 2026",
        "Sun 01 Mar 2026 03:12:00 AM CET",
        "Sun  1 Mar 02:12:00 GMT 2026",
        "Sun Mar  1 05:12:00 +03 2026",
        "Sat Feb 28 10:42:00 PM -0330 2026",
        "Sun, 01 Mar 2026 03:12:00 +0100",
    ];
    for input in [&exact[..], &local, &labelled, &relative, &of_date].concat() {
        assert_eq!(read(input).as_deref(), Ok("2026-03-01T02:12:00Z"), "{input}");
    }
}

#[test]
fn what_is_left_out_is_the_most_recent() {
    for (input, expected) in [
        ("23:30", "2026-02-28T22:30:00Z"),
        ("3pm", "2026-02-28T14:00:00Z"),
        ("12 AM", "2026-02-28T23:00:00Z"),
        ("12:30pm", "2026-02-28T11:30:00Z"),
        ("2026-03-01", "2026-02-28T23:00:00Z"),
        ("yesterday", "2026-02-27T23:00:00Z"),
        ("yesterday 14:00", "2026-02-28T13:00:00Z"),
        ("noon yesterday", "2026-02-28T11:00:00Z"),
        ("fri 08:00", "2026-02-27T07:00:00Z"),
        ("Dec 27 00:17", "2025-12-26T23:17:00Z"),
        ("1.5 weeks ago", "2026-02-18T20:00:00Z"),
        ("0s ago", "2026-03-01T08:00:00Z"),
        ("08:59:59.25", "2026-03-01T07:59:59.25Z"),
    ] {
        assert_eq!(read(input).as_deref(), Ok(expected), "{input}");
    }
}

#[test]
fn an_abbreviation_is_one_of_the_local_zone() {
    for (zone, input, expected) in [
        ("America/New_York", "2026-01-05 10:00 EST", "2026-01-05T15:00:00Z"),
        ("America/New_York", "2025-07-05 10:00 EST", "2025-07-05T15:00:00Z"),
        ("America/Chicago", "2026-01-05 10:00 CST", "2026-01-05T16:00:00Z"),
        ("Asia/Shanghai", "2026-01-05 10:00 CST", "2026-01-05T02:00:00Z"),
        ("America/Adak", "2026-01-05 10:00 HAST", "2026-01-05T20:00:00Z"),
        ("Europe/Berlin", "2025-10-26 02:30 CEST", "2025-10-26T00:30:00Z"),
        ("Europe/Berlin", "2025-10-26 02:30 CET", "2025-10-26T01:30:00Z"),
    ] {
        assert_eq!(read_in(zone, input).as_deref(), Ok(expected), "{input} in {zone}");
    }
}

#[test]
fn doubtful_times_are_refused_with_the_cause() {
    for (input, cause) in [
        ("01/03/2026 03:12", "ambiguous"),
        ("2025-10-26 02:30", "repeated when the clocks change"),
        ("2025-03-30 02:30", "skipped when the clocks change"),
        ("Sun Mar  1 03:12:00 IST 2026", "IST is ambiguous"),
        ("03:12 EST", "EST is not the local zone, which is CET"),
        ("Mon Mar  1 03:12:00 CET 2026", "is a Sunday"),
        ("So 1. Mär 03:12:00 CET 2026", "English"),
        ("2026-02-30", "no day 30"),
        ("Feb 29 10:00", "add the year"),
        ("14:00-14:05", "apart"),
        ("0312", "Unix seconds"),
        ("nan", "Unix seconds"),
        ("10 ago", "needs a unit"),
        ("now-10", "needs a unit"),
        ("9999-12-31 23:59 -12", "out of range"),
        (&"1".repeat(201), "at most 200 bytes"),
    ] {
        let error = read(input).unwrap_err();
        assert!(error.contains(cause), "{input}: {error}");
    }
    for input in ["", "soon", "utc", "25:00", "13:00 am", "03:12 04:12", "Mar 03:12", "now+5m", "é"]
    {
        assert!(read(input).unwrap_err().contains("expected"), "{input}");
    }
}

#[test]
fn an_end_takes_what_it_lacks_from_the_start() {
    let clock = clock("Europe/Berlin");
    for (from, to, minutes) in [
        ("2025-12-25 14:00:00", "14:05:00", 5),
        ("2025-12-25 14:00 UTC", "14:05", 5),
        ("2025-12-25 23:50 -08:00", "00:10", 20),
        ("2025-12-25 14:00", "13:05 UTC", 5),
        ("2025-10-26 02:10 CEST", "02:20", 10),
        ("1766667600", "14:05", 5),
        ("23:50", "00:10", 20),
        ("18:00", "08:30", 870),
        ("08:58", "09:03", 5),
        ("yesterday 2pm", "3pm", 60),
        ("Dec 31 23:50", "Jan 1 00:10", 20),
        ("Feb 28 00:00", "Mar 2 00:00", 2880),
        ("2026-02-28 09:00", "now", 1440),
        ("10m", "5m", 5),
        // These are for the caller to refuse.
        ("08:05", "08:00", -5),
        ("08:00", "08:00", 0),
    ] {
        let [start, end] = [from, to].map(|text| text.parse::<Moment>().unwrap());
        let length = clock.resolve_end(&end, &start).unwrap() - clock.resolve(&start).unwrap();
        assert_eq!(length, minutes * 60_000, "{from} to {to}");
    }
}

#[test]
fn an_end_is_the_most_recent_if_its_start_has_no_date() {
    let (clock, end) = (clock("Europe/Berlin"), "09:00".parse().unwrap());
    for start in ["3d ago", "0"] {
        assert_eq!(clock.resolve_end(&end, &start.parse().unwrap()), clock.resolve(&end));
    }
}

#[test]
fn an_unknown_zone_matters_only_to_local_times() {
    for name in ["", "Mars/Olympus", "Etc/Unknown", "../UTC"] {
        let read = |text: &str| Clock::in_zone(NOW, name).resolve(&text.parse().unwrap());
        assert_eq!([read("1h"), read("07:00 UTC")], [Ok(NOW - 3_600_000), Ok(NOW - 3_600_000)]);
        assert!(read("07:00").unwrap_err().contains("zone is unknown"), "{name}");
    }
}

#[test]
fn no_mix_of_parts_panics() {
    let parts = "0000 9999 12 31 1 - + : . / t z pm dec sun cet now ago d é yesterday 9999-12-31";
    let parts = Vec::from_iter(parts.split(' ').chain([" ", "23:59", "0000-01-01"]));
    let mut random = fastrand::Rng::with_seed(1);
    let mut moment = || {
        let text = String::from_iter((0..random.usize(1..6)).map(|_| parts[random.usize(..25)]));
        text.parse::<Moment>().ok()
    };
    let moments = Vec::from_iter((0..50_000).filter_map(|_| moment()));
    let clock = clock("Europe/Berlin");
    let ends = moments.windows(2).filter_map(|pair| clock.resolve_end(&pair[0], &pair[1]).ok());
    let shown = Vec::from_iter(ends.map(|end| clock.show(end)));
    assert!(shown.len() > 1000);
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
