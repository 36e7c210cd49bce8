//! Runs the target that `FUZZ_TARGET` names. Most targets live beside the parser that they test.
#![no_main]

// These two stand alone, and their crates would take long to build with all their servers.
#[path = "../../profiler-daemon/crates/fleet/src/clickhouse/native.rs"]
#[allow(dead_code)]
mod native;
#[path = "../../profiler-daemon/src/time/mod.rs"]
#[allow(dead_code)]
mod time;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("binary") => binaries::fuzz::binary,
        Ok("instructions") => binaries::fuzz::instructions,
        Ok("nettrace") => runtimes::fuzz::nettrace,
        Ok("assembly") => runtimes::fuzz::assembly,
        Ok("clr") => runtimes::fuzz::clr,
        Ok("hotspot") => runtimes::fuzz::hotspot,
        Ok("v8") => runtimes::fuzz::v8,
        Ok("python") => runtimes::fuzz::python,
        Ok("ruby") => runtimes::fuzz::ruby,
        Ok("php") => runtimes::fuzz::php,
        Ok("perl") => runtimes::fuzz::perl,
        Ok("labels") => agent::process::fuzz_labels,
        Ok("pattern") => pattern,
        Ok("time") => times,
        Ok("clickhouse") => clickhouse,
        Ok("perf-map") => runtimes::fuzz::perf_map,
        Ok("partition") => history::store::fuzz::partition,
        Ok("pprof") => history::import::fuzz::pprof,
        _ => panic!("run this with `cargo xtask fuzz`"),
    });

fn pattern(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (pattern, name) = text.split_once('\n').unwrap_or((&text, ""));
    history::query::Pattern::new(pattern).map(|pattern| pattern.matches(name)).ok();
}

fn times(bytes: &[u8]) {
    const NOW: i64 = 1_772_352_000_000;
    let text = String::from_utf8_lossy(bytes);
    let (from, to) = text.split_once('\n').unwrap_or((&text, "now"));
    time::duration(from).ok();
    let (Ok(from), Ok(to)) = (from.parse::<time::Moment>(), to.parse()) else { return };
    for zone in ["Europe/Berlin", "Australia/Lord_Howe", "unknown"] {
        let clock = time::Clock::in_zone(NOW, zone);
        for millis in [clock.resolve(&from), clock.resolve_end(&to, &from)].into_iter().flatten() {
            clock.show(millis);
        }
    }
}

fn clickhouse(mut bytes: &[u8]) {
    while let Ok(Some((rows, columns))) = native::read::<2>(&mut bytes) {
        for (row, column) in (0..rows).flat_map(|row| columns.iter().map(move |it| (row, it))) {
            let _ = (column.number(row), column.text(row), column.numbers(row), column.texts(row));
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
