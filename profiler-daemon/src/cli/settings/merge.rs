//! Merges the command line, the environment and the config file, in that order of precedence.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::{
    Arg, Command, CommandFactory, FromArgMatches, builder::ValueParser, parser::ValueSource,
};

use super::{
    environment::Environment,
    file,
    flags::{QUERY_VARIABLES, flags, is_configurable, key},
};
use crate::cli::{command, report, usage::Usage};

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
    command::Command::command()
        .mut_subcommands(|it| if is_configurable(&it) { it.arg(&config) } else { it })
}

pub fn parse() -> Result<command::Command> {
    let mut words = Vec::from_iter(std::env::args_os());
    let more = further_words(command(), &words, &Environment::new(std::env::vars_os()));
    words.extend(more.map_err(|error| Usage(format!("{error:#}")))?.into_iter().map(Into::into));
    Ok(command::Command::from_arg_matches(&command().get_matches_from(words))?)
}

pub(super) fn further_words(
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
        .filter(|it| is_configurable(command) || is_query && QUERY_VARIABLES.contains(&key(it)));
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
