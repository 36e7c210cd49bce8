//! Options that depend on each other. None may be accepted and then ignored without a word.
//!
//! Before a command runs, each group of its options gets a `Review`. Options that contradict each
//! other are refused. An option that merely has no effect gets a warning, since a script or a
//! config file may well carry one along.
//!
//! clap's `requires` and `conflicts_with` are not used for this. They cannot give a cause, and clap
//! waives a requirement whenever the required option conflicts with one that was given.

use anyhow::{Result, bail};

use super::usage::Usage;

/// An option's name, and whether it was given.
pub type Given = (&'static str, bool);

#[derive(Default)]
pub struct Review {
    /// Whether `PROFILER_TOKEN` is set.
    pub has_token_variable: bool,
    pub warnings: Vec<String>,
}

impl Review {
    /// Warns of each of `options` that was given. `when` names the options that make it useless, as
    /// in "with --http off".
    pub fn no_effect(&mut self, options: &[Given], when: &str, cause: &str) {
        for option in names(options) {
            self.warnings.push(format!("{option} has no effect {when}: {cause}"));
        }
    }
}

/// The names of those that were given.
pub fn names(options: &[Given]) -> Vec<&'static str> {
    options.iter().filter(|(_, is_given)| *is_given).map(|(name, _)| *name).collect()
}

pub fn at_most_one(options: &[Given], cause: &str) -> Result<()> {
    if let [one, other, ..] = names(options)[..] {
        bail!(Usage(format!("{one} cannot be used with {other}: {cause}")));
    }
    Ok(())
}

/// Refuses any of `options` unless `needed` was given too.
pub fn require(options: &[Given], (needed, is_given): Given, cause: &str) -> Result<()> {
    if let Some(option) = names(options).first().filter(|_| !is_given) {
        bail!(Usage(format!("{option} needs {needed}: {cause}")));
    }
    Ok(())
}

pub fn certificate_and_key(certificate: Given, key: Given) -> Result<()> {
    let cause = "a certificate and its private key work only together";
    require(&[certificate], key, cause)?;
    require(&[key], certificate, cause)
}
