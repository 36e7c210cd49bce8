//! Runs the target that `FUZZ_TARGET` names. Each target lives beside the parser that it tests.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("binary") => binaries::fuzz::binary,
        Ok("instructions") => binaries::fuzz::instructions,
        Ok("nettrace") => runtimes::fuzz::nettrace,
        Ok("perf-map") => runtimes::fuzz::perf_map,
        Ok("partition") => history::store::fuzz::partition,
        Ok("pprof") => history::import::fuzz::pprof,
        _ => panic!("run this with `cargo xtask fuzz`"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
