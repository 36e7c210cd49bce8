//! `PROFILER_MAX_DISK` stands for `--max-disk`, and so on.

use std::{collections::BTreeMap, ffi::OsString};

use anyhow::{Context, Result};
use clap::{Arg, Command};

use super::{
    flags::{all_flags, is_list, key, nearest, query_variables},
    setting::Setting,
};

const PREFIX: &str = "PROFILER_";

/// The variables that start with `PROFILER_`, without those that are empty.
pub struct Environment(BTreeMap<String, OsString>);

impl Environment {
    pub fn new(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let named = variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let is_blank = |value: &OsString| value.as_encoded_bytes().trim_ascii().is_empty();
        Self(named.filter(|(name, value)| name.starts_with(PREFIX) && !is_blank(value)).collect())
    }

    pub fn get(&self, key: &str) -> Result<Option<&str>> {
        let name = variable(key);
        let text = self.0.get(&name).map(|value| value.to_str().map(str::trim));
        text.map(|text| text.with_context(|| format!("{name} is not UTF-8"))).transpose()
    }

    pub fn settings<'a>(&self, flags: impl Iterator<Item = &'a Arg>) -> Result<Vec<Setting<'a>>> {
        let mut settings = vec![];
        for flag in flags {
            let Some(text) = self.get(key(flag))? else { continue };
            let parts = text.split(|mark| is_list(flag) && [',', '\n'].contains(&mark));
            let values =
                parts.map(str::trim).filter(|part| !part.is_empty()).map(Into::into).collect();
            settings.push(Setting { flag, values, origin: variable(key(flag)) });
        }
        Ok(settings)
    }

    /// Whether a variable holds the secret that `flag` would read from a file, as `PROFILER_TOKEN`
    /// does for `--token-file`.
    pub fn has_secret_for(&self, flag: &Arg) -> bool {
        key(flag).strip_suffix("-file").is_some_and(|key| self.0.contains_key(&variable(key)))
    }

    /// A warning for each secret that has both of its variables set, since only the file is read.
    pub fn unused_secrets(&self, settings: &[Setting<'_>]) -> Vec<String> {
        let doubled = settings.iter().filter(|setting| self.has_secret_for(setting.flag));
        Vec::from_iter(doubled.map(|Setting { origin, .. }| {
            let secret = origin.trim_end_matches("_FILE");
            format!("{secret} has no effect with {origin}: the file wins; unset one of them")
        }))
    }

    /// An unknown variable is only a warning, since other programs set variables too.
    pub fn warnings(&self, root: &Command) -> Vec<String> {
        let keys = || {
            let secrets = all_flags(root).filter_map(|flag| key(flag).strip_suffix("-file"));
            all_flags(root).map(key).chain(secrets).chain(query_variables()).chain(["config"])
        };
        // Our tests set variables of their own. Kubernetes sets `PROFILER_PORT`, `PROFILER_SERVICE_HOST`
        // and the like for a Service named `profiler`.
        let is_foreign = |name: &str| {
            name.starts_with("PROFILER_TEST_")
                || name.split('_').any(|word| ["PORT", "SERVICE"].contains(&word))
        };
        let unknown = self
            .0
            .keys()
            .filter(|&name| !is_foreign(name) && !keys().any(|key| variable(key) == *name));
        Vec::from_iter(unknown.map(|name| {
            let hint = nearest(&name[PREFIX.len()..].to_lowercase().replace('_', "-"), keys());
            let hint = hint.map(|key| format!(": did you mean {}?", variable(key)));
            format!("warning: {name} is no setting, and is ignored{}", hint.unwrap_or_default())
        }))
    }
}

fn variable(key: &str) -> String {
    format!("{PREFIX}{}", key.to_uppercase().replace('-', "_"))
}
