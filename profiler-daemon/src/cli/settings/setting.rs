//! One option that was set outside the command line.

use std::error::Error;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Arg, Command};

use super::flags::{is_list, key};

pub struct Setting<'a> {
    pub flag: &'a Arg,
    pub values: Vec<String>,
    /// The variable, or the file and line, that set it. Errors name this.
    pub origin: String,
}

impl Setting<'_> {
    /// Checks the values, and spells the setting as it would be on the command line.
    pub fn words(&self) -> Result<Vec<String>> {
        let key = key(self.flag);
        ensure!(is_list(self.flag) || self.values.len() == 1, "expected one value, and not a list");
        if !self.flag.get_action().takes_values() {
            return match &*self.values[0].trim().to_lowercase() {
                "true" | "yes" | "on" | "1" => Ok(vec![format!("--{key}")]),
                "false" | "no" | "off" | "0" => Ok(vec![]),
                _ => bail!("expected true or false"),
            };
        }
        let alone = Arg::new("value")
            .long(key.to_owned())
            .value_parser(self.flag.get_value_parser().clone())
            .value_delimiter(self.flag.get_value_delimiter())
            .ignore_case(self.flag.is_ignore_case_set());
        let mut trial = Command::new("").no_binary_name(true).arg(alone);
        let words = Vec::from_iter(self.values.iter().map(|value| format!("--{key}={value}")));
        for word in &words {
            // clap's own message would quote the value, which may hold a password.
            trial.try_get_matches_from_mut([word]).map_err(|error| match error.source() {
                Some(why) => anyhow!("{why}"),
                None => anyhow!("the value is empty, or not one that --{key} takes"),
            })?;
        }
        Ok(words)
    }
}
