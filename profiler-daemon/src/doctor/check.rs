//! The result of one check, and how it is printed.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Profiles will be poorer.
    Warn,
    /// There will be no profile.
    Fail,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    #[serde(rename = "status")]
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<Fix>,
}

/// What to do, for each way of starting the profiler.
#[derive(Serialize)]
pub struct Fix {
    shell: String,
    docker: String,
    kubernetes: String,
}

impl Fix {
    pub(super) fn new(shell: &str, docker: &str, kubernetes: &str) -> Self {
        Self { shell: shell.into(), docker: docker.into(), kubernetes: kubernetes.into() }
    }

    pub(super) fn anywhere(text: &str) -> Self {
        Self::new(text, text, text)
    }

    /// A fix that changes a setting of the kernel, which cannot be done from inside a container.
    pub(super) fn on_host(text: &str) -> Self {
        Self::new(text, &format!("on the host, {text}"), &format!("on the node, {text}"))
    }
}

impl Check {
    pub(super) fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }

    pub(super) fn warn(name: &str, detail: impl Into<String>, fix: Fix) -> Self {
        Self { verdict: Verdict::Warn, fix: Some(fix), ..Self::ok(name, detail) }
    }

    pub(super) fn fail(name: &str, detail: impl Into<String>, fix: Fix) -> Self {
        Self { verdict: Verdict::Fail, ..Self::warn(name, detail, fix) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Ok => "ok  ",
            Verdict::Warn => "warn",
            Verdict::Fail => "FAIL",
        };
        let line = |text| model::printable(text);
        write!(out, "{verdict}  {}: {}", line(&self.name), line(&self.detail))?;
        match &self.fix {
            Some(fix) if fix.shell == fix.docker => {
                write!(out, "\n      fix: {}", line(&fix.shell))
            }
            Some(Fix { shell, docker, kubernetes }) => {
                write!(
                    out,
                    "\n      shell:      {shell}\n      Docker:     {docker}\n      Kubernetes: {kubernetes}"
                )
            }
            None => Ok(()),
        }
    }
}
