//! Runs the target that `FUZZ_TARGET` names. Each target lives beside the parser that it tests.
#![no_main]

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

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
