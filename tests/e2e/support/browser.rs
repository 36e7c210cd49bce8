//! The web page's tests, which are scripts.

use super::{daemon::Daemon, lab::Lab, process::Outcome};

/// A name for a function.
pub const HOSTILE: &str = "<script>alert(1)</script><img/src=x/onerror=alert(2)>]]>&\"";

/// Unix milliseconds, which options take as a time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Lab {
    /// Runs a script of `tests/web`, which drives Chromium.
    #[track_caller]
    pub fn browse(&self, script: &str, argument: &str) -> Outcome {
        self.write("argument", argument);
        self.run(&format!(
            "NODE_PATH=$TOOLS/web-tools/node_modules timeout 300 $TOOLS/node-22/bin/node \
             $SOURCE/web/{script}.mjs \"$(cat argument)\""
        ))
    }
}

impl Daemon<'_> {
    #[track_caller]
    pub fn link(&self) -> String {
        self.ask("status --json").json()["page_url"].as_str().unwrap().into()
    }
}
