//! Merges the command line, the environment and the config file, in that order of precedence.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::{
    Arg, ArgMatches, Command, CommandFactory, FromArgMatches, builder::ValueParser,
    parser::ValueSource,
};

use super::{
    environment::Environment,
    file,
    flags::{SERVER_OPTIONS, SOURCES, flags, is_configurable, key, query_variables},
    setting::Setting,
};
use crate::cli::{command, report, usage::Usage};

/// The definition of the command line, with `--config` added to the commands that take it.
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
    command::Command::command().mut_subcommands(|command| {
        if is_configurable(&command) { command.arg(&config) } else { command }
    })
}

pub fn parse() -> Result<command::Command> {
    let mut words = Vec::from_iter(std::env::args_os());
    let more = further_words(command(), &words, &Environment::new(std::env::vars_os()));
    words.extend(more.map_err(|error| Usage(format!("{error:#}")))?.into_iter().map(Into::into));
    Ok(command::Command::from_arg_matches(&command().get_matches_from(words))?)
}

/// The words to append to the command line `words`, for the options that are set elsewhere.
pub(super) fn further_words(
    mut root: Command,
    words: &[OsString],
    environment: &Environment,
) -> Result<Vec<String>> {
    // Mistakes and `--help` are left to the real parse.
    let lenient = root.clone().ignore_errors(true).try_get_matches_from(words);
    let Some((name, given)) = lenient.as_ref().ok().and_then(ArgMatches::subcommand) else {
        return Ok(vec![]);
    };
    root.build();
    let Some(command) = root.find_subcommand(name) else { return Ok(vec![]) };
    let settings = if is_configurable(command) {
        daemon_settings(&root, command, given, environment)?
    } else if flags(command).any(|flag| key(flag) == "server") {
        query_settings(command, given, environment)?
    } else {
        vec![]
    };
    let mut words = vec![];
    for setting in settings {
        words.extend(setting.words().map_err(|why| anyhow!("{}: {why}", setting.origin))?);
    }
    Ok(words)
}

fn daemon_settings<'a>(
    root: &'a Command,
    command: &'a Command,
    given: &ArgMatches,
    environment: &Environment,
) -> Result<Vec<Setting<'a>>> {
    environment.warnings(root).iter().for_each(|text| report::say(text));
    let mut settings = environment.settings(flags(command))?;
    settings.retain(|setting| !is_given(given, setting.flag));
    report::warn(&environment.unused_secrets(&settings));
    if !settings.is_empty() {
        let names = Vec::from_iter(settings.iter().map(|setting| &*setting.origin));
        report::say(&format!("Using {} from the environment.", names.join(", ")));
    }

    let path = given.try_get_one::<PathBuf>("config")?.cloned();
    if let Some(path) = path.or(environment.get("config")?.map(Into::into)) {
        let mut of_file = file::settings(&path, root, command)?;
        of_file.retain(|Setting { flag, .. }| {
            let is_in_environment = settings.iter().any(|setting| setting.flag == *flag)
                || environment.has_secret_for(flag);
            !is_given(given, flag) && !is_in_environment
        });
        settings.extend(of_file);
    }
    Ok(settings)
}

/// The variables of a query are defaults for every query in that shell. So any source on the
/// command line replaces theirs, and those for a server are skipped when no server is asked.
fn query_settings<'a>(
    command: &'a Command,
    given: &ArgMatches,
    environment: &Environment,
) -> Result<Vec<Setting<'a>>> {
    // `diff` of two files has no source.
    if command.get_positionals().any(|file| is_given(given, file)) {
        return Ok(vec![]);
    }
    let is_source = |flag: &Arg| SOURCES.contains(&key(flag));
    let given_source = flags(command).find(|flag| is_source(flag) && is_given(given, flag));
    let mirrored = flags(command).filter(|flag| query_variables().any(|name| name == key(flag)));
    let mut settings = environment.settings(mirrored)?;
    settings.retain(|setting| !is_given(given, setting.flag));
    if given_source.is_some() {
        settings.retain(|setting| !is_source(setting.flag));
    }

    let sources = Vec::from_iter(settings.iter().filter(|setting| is_source(setting.flag)));
    if let [one, other] = sources[..] {
        bail!(
            "{} cannot be used with {}: a query has one source; unset one of them",
            one.origin,
            other.origin
        );
    }
    let source = given_source.or(sources.first().map(|setting| setting.flag));
    if source.map(key) != Some("server") {
        settings.retain(|setting| !SERVER_OPTIONS.contains(&key(setting.flag)));
    }
    report::warn(&environment.unused_secrets(&settings));
    Ok(settings)
}

fn is_given(given: &ArgMatches, flag: &Arg) -> bool {
    given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
}
