//! Tells whether any option of a group was given, without a list of them to keep up to date.

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, parser::ValueSource};

pub struct Tracked<T> {
    pub value: T,
    /// As it is typed, such as `--pid`.
    pub first_given: Option<String>,
}

impl<T: Args> FromArgMatches for Tracked<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let group = T::augment_args(Command::new(""));
        let given = group.get_arguments().find(|option| {
            matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        let first_given = given.and_then(|option| option.get_long()).map(|it| format!("--{it}"));
        Ok(Self { value: T::from_arg_matches(matches)?, first_given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: Args> Args for Tracked<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
