//! A config file and the environment, as further words for the command line. All that is known of
//! a setting comes from its flag, so a new flag needs no code here.

mod environment;
mod file;
#[cfg(test)]
mod tests;

use std::{any::TypeId, error::Error, ffi::OsString, path::PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use clap::{
    Arg, ArgAction, Command, CommandFactory, FromArgMatches, builder::ValueParser,
    parser::ValueSource,
};

use self::environment::Environment;
use super::{Usage, args, report};

/// The commands whose every flag is a setting.
const CONFIGURABLE: [&str; 3] = ["run", "serve", "ship"];
/// All that a query takes from the environment. A daemon's filter must not narrow it unseen.
const OF_QUERIES: [&str; 7] =
    ["socket", "server", "server-ca", "client-cert", "client-key", "token-file", "insecure"];

struct Setting<'a> {
    flag: &'a Arg,
    values: Vec<String>,
    /// For errors.
    origin: String,
}

/// The command line, with `--config`.
pub fn command() -> Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(ValueParser::path_buf())
        .help_heading(None)
        .help(
            "Read options from this TOML file. Variables such as PROFILER_SOCKET and \
             PROFILER_CONFIG win over it, and flags win over both",
        );
    args::Command::command()
        .mut_subcommands(|it| if is_configurable(&it) { it.arg(&config) } else { it })
}

pub fn parse() -> Result<args::Command> {
    let mut words = Vec::from_iter(std::env::args_os());
    let more = further_words(command(), &words, &Environment::new(std::env::vars_os()));
    words.extend(more.map_err(|error| Usage(format!("{error:#}")))?.into_iter().map(Into::into));
    Ok(args::Command::from_arg_matches(&command().get_matches_from(words))?)
}

fn further_words(
    mut root: Command,
    words: &[OsString],
    environment: &Environment,
) -> Result<Vec<String>> {
    // Mistakes and calls for help are left to the real parse.
    let lenient = root.clone().ignore_errors(true).try_get_matches_from(words);
    let Some((name, given)) = lenient.as_ref().ok().and_then(|it| it.subcommand()) else {
        return Ok(vec![]);
    };
    root.build();
    let Some(command) = root.find_subcommand(name) else { return Ok(vec![]) };
    let is_query = flags(command).any(|it| key(it) == "server");
    let mirrored = flags(command)
        .filter(|it| is_configurable(command) || is_query && OF_QUERIES.contains(&key(it)));
    let mut layers = vec![environment.settings(mirrored)?];
    if is_configurable(command) {
        environment.warnings(&root).iter().for_each(|text| report::say(text));
        let path = given.try_get_one::<PathBuf>("config")?.cloned();
        if let Some(path) = path.or(environment.get("config")?.map(Into::into)) {
            let mut settings = file::settings(&path, &root, command)?;
            settings.retain(|it| !environment.has_secret_for(it.flag));
            layers.push(settings);
        }
    }

    let clash = |one: &Arg, other: &Arg| {
        let forbids = |one, other| command.get_arg_conflicts_with(one).contains(&other);
        forbids(one, other) || forbids(other, one)
    };
    let is_given =
        |flag: &&Arg| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let (mut decided, mut words) = (Vec::from_iter(flags(command).filter(is_given)), vec![]);
    for (index, mut layer) in layers.into_iter().enumerate() {
        layer.retain(|it| !decided.iter().any(|&flag| flag == it.flag || clash(flag, it.flag)));
        for setting in &layer {
            if let Some(other) = layer.iter().find(|it| clash(it.flag, setting.flag)) {
                bail!("{} cannot be used with {}: remove one", setting.origin, other.origin);
            }
            words.extend(setting.words().map_err(|why| anyhow!("{}: {why}", setting.origin))?);
        }
        if index == 0 && is_configurable(command) && !layer.is_empty() {
            let names = Vec::from_iter(layer.iter().map(|it| &*it.origin));
            report::say(&format!("Using {} from the environment.", names.join(", ")));
        }
        decided.extend(layer.iter().map(|it| it.flag));
    }
    Ok(words)
}

impl Setting<'_> {
    fn words(&self) -> Result<Vec<String>> {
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

fn is_configurable(command: &Command) -> bool {
    CONFIGURABLE.contains(&command.get_name())
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !["", "help", "version", "config"].contains(&key(it)))
}

/// Those of every command that a config file serves.
fn all_flags(root: &Command) -> impl Iterator<Item = &Arg> {
    root.get_subcommands().filter(|it| is_configurable(it)).flat_map(flags)
}

fn key(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn is_path(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

fn nearest<'a>(typed: &str, keys: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |key: &str| {
        let shares_word = key.split('-').any(|word| typed.split('-').any(|it| it == word));
        strsim::jaro_winkler(typed, key).max(if shares_word { 0.8 } else { 0.0 })
    };
    let scored = keys.map(|key| (likeness(key), key)).filter(|it| it.0 >= 0.8);
    scored.max_by(|one, other| one.0.total_cmp(&other.0)).map(|it| it.1)
}
