//! What is known of each option, as read from its definition for clap.

use std::{any::TypeId, path::PathBuf};

use clap::{Arg, ArgAction, Command};

use crate::symbols::Place;

/// The commands that take every option from the environment and from a config file too.
pub const CONFIGURABLE: [&str; 3] = ["run", "serve", "ship"];
/// A query has exactly one of these.
pub const SOURCES: [&str; 3] = ["socket", "data-dir", "server"];
/// The options of a query that are only for a connection to `--server`.
pub const SERVER_OPTIONS: [&str; 5] =
    ["server-ca", "client-cert", "client-key", "token-file", "insecure"];

/// The only options that a query takes from the environment. A filter that was set there for the
/// daemon must not narrow a query without the user seeing it.
pub fn query_variables<'a>() -> impl Iterator<Item = &'a str> {
    ["socket", "server"].into_iter().chain(SERVER_OPTIONS)
}

pub fn is_configurable(command: &Command) -> bool {
    CONFIGURABLE.contains(&command.get_name())
}

pub fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !["", "help", "version", "config"].contains(&key(flag)))
}

/// The options of all commands that read a config file.
pub fn all_flags(root: &Command) -> impl Iterator<Item = &Arg> {
    root.get_subcommands().filter(|command| is_configurable(command)).flat_map(flags)
}

/// The long name without its dashes, which is also the key in a config file.
pub fn key(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

pub fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

/// Whether this value of the option is a path.
pub fn is_path(flag: &Arg, value: &str) -> bool {
    let kind = flag.get_value_parser().type_id();
    kind == TypeId::of::<PathBuf>()
        || kind == TypeId::of::<Place>() && matches!(value.parse(), Ok(Place::Folder(_)))
}

/// The key that was most likely meant by a mistyped one.
pub fn nearest<'a>(typed: &str, keys: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const THRESHOLD: f64 = 0.8;
    let similarity = |key: &str| {
        let shares_word = key.split('-').any(|word| typed.split('-').any(|other| other == word));
        strsim::jaro_winkler(typed, key).max(if shares_word { THRESHOLD } else { 0.0 })
    };
    keys.map(|key| (similarity(key), key))
        .filter(|&(score, _)| score >= THRESHOLD)
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map(|(_, key)| key)
}
