//! Where the program under test, the checkout and the installed tools are.

use std::path::{Path, PathBuf};

pub const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path).canonicalize().unwrap()
}

/// Something that `cargo xtask test` installed.
pub fn tool(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("PROFILER_TEST_TOOLS").unwrap()).join(path)
}
