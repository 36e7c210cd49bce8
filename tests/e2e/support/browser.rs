//! The web page's tests, which are scripts.

use super::{daemon::Daemon, lab::Lab, process::Outcome};

/// A name for a function.
pub const HOSTILE: &str = "<script>alert(1)</script><img/src=x/onerror=alert(2)>]]>&\"";

/// Unix milliseconds, which options take as a time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[derive(Clone, Copy)]
pub enum Browser {
    Chromium,
    Firefox,
}

impl Lab {
    /// Runs a script of `tests/web`, which drives Chromium.
    #[track_caller]
    pub fn browse(&self, script: &str, argument: &str) -> Outcome {
        self.browse_in(Browser::Chromium, script, argument)
    }

    #[track_caller]
    pub fn browse_in(&self, browser: Browser, script: &str, argument: &str) -> Outcome {
        let (program, tools) = match browser {
            Browser::Chromium => ("chromium", "web-tools"),
            Browser::Firefox => ("firefox-esr", "firefox-tools"),
        };
        self.write("argument", argument);
        self.run(&format!(
            "PROFILER_TEST_BROWSER={program} NODE_PATH=$TOOLS/{tools}/node_modules \
             timeout 300 $TOOLS/node-22/bin/node $SOURCE/web/{script}.mjs \"$(cat argument)\""
        ))
    }
}

impl Daemon<'_> {
    #[track_caller]
    pub fn link(&self) -> String {
        self.ask("status --json").json()["page_url"].as_str().unwrap().into()
    }
}
