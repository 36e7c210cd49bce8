//! The config file. Its errors give a line's number and never its value, which may be a secret.

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, Command};
use toml::de::{DeTable, DeValue};

use super::{
    flags::{CONFIGURABLE, all_flags, flags, is_configurable, is_list, is_path, key, nearest},
    setting::Setting,
};
use crate::cli::report;

const MAX_BYTES: u64 = 1 << 20;

/// The file's settings for `command`. The keys of other commands are checked and then skipped, so
/// that one file can serve them all.
pub fn settings<'a>(
    path: &Path,
    root: &'a Command,
    command: &'a Command,
) -> Result<Vec<Setting<'a>>> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read the config file {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_BYTES, "{} is too large for a config file", path.display());
    let file = ConfigFile { path, text: &text, root, command };
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        let line = text.lines().nth(line_index(&text, offset)).unwrap_or_default();
        // Text copied from a web page often has these characters, which look like the right ones.
        let why = match line.contains(['\u{a0}', '“', '”', '‘', '’']) {
            true => "it has a no-break space or a curly quote: type the line again",
            false => error.message(),
        };
        anyhow!("{}: this is not TOML: {why}", file.place(offset))
    })?;
    file.read(table.get_ref(), None)
}

struct ConfigFile<'a, 'b> {
    path: &'b Path,
    text: &'b str,
    root: &'a Command,
    command: &'a Command,
}

impl<'a> ConfigFile<'a, '_> {
    /// Reads the top level of the file, or with `section` the table of one command, such as `[serve]`.
    fn read(&self, table: &DeTable<'_>, section: Option<&Command>) -> Result<Vec<Setting<'a>>> {
        let mut settings = vec![];
        let mut of_section = vec![];
        let mut seen = BTreeSet::new();
        let is_ours = section.is_none_or(|section| section.get_name() == self.command.get_name());
        for (typed, value) in table {
            let place = self.place(typed.span().start);
            let name = normalize(typed.get_ref());
            ensure!(seen.insert(name.clone()), "{place}: `{name}` is given twice");
            let inner = self.root.find_subcommand(&name).filter(|command| is_configurable(command));
            if let (None, Some(inner), DeValue::Table(table)) = (section, inner, value.get_ref()) {
                of_section.extend(self.read(table, Some(inner))?);
                continue;
            }
            self.check_key(&name, section).context(place.clone())?;
            if let Some(flag) = flags(self.command).find(|flag| is_ours && key(flag) == name) {
                let origin = format!("{place}, `{name}`");
                let values = self.values(flag, value.get_ref()).context(origin.clone())?;
                settings.push(Setting { flag, values, origin });
            }
        }
        // A command's own table wins over the top level.
        settings.retain(|setting| of_section.iter().all(|other| other.flag != setting.flag));
        settings.extend(of_section);
        Ok(settings)
    }

    fn check_key(&self, name: &str, section: Option<&Command>) -> Result<()> {
        let keys: Vec<_> = match section {
            Some(command) => flags(command).map(key).collect(),
            None => all_flags(self.root).map(key).collect(),
        };
        if keys.contains(&name) {
            return Ok(());
        }
        if keys.contains(&&*format!("{name}-file")) {
            bail!(
                "a secret does not belong here: put it in a file of its own, named by `{name}-file`"
            );
        }
        if let Some(section) =
            section.filter(|_| all_flags(self.root).any(|flag| key(flag) == name))
        {
            bail!("`{name}` is not an option of `{}`", section.get_name());
        }
        let sections =
            CONFIGURABLE.into_iter().filter(|&command| section.is_none() && command != name);
        match nearest(name, keys.into_iter().chain(sections)) {
            Some(key) => bail!("unknown key `{name}`: did you mean `{key}`?"),
            None => bail!(
                "unknown key `{name}`: the keys are the options in `profiler {} --help`",
                section.unwrap_or(self.command).get_name()
            ),
        }
    }

    fn values(&self, flag: &Arg, value: &DeValue<'_>) -> Result<Vec<String>> {
        let takes_pairs = flag.get_value_names().is_some_and(|names| names[0].contains('='));
        let values = match value {
            DeValue::Table(table) if takes_pairs => self.pairs(flag, table)?,
            // These take one value with commas, and cannot be repeated.
            DeValue::Array(_) if ["attach", model::EventKinds::OPTION].contains(&key(flag)) => {
                vec![texts(value)?.join(",")]
            }
            _ => texts(value)?,
        };
        // Paths are relative to the file, since a service's working folder is seldom the one meant.
        let beside_file = |value: String| match self.path.parent() {
            Some(folder) if !value.is_empty() && is_path(flag, &value) => {
                folder.join(value).to_string_lossy().into()
            }
            _ => value,
        };
        Ok(values.into_iter().map(beside_file).collect())
    }

    fn pairs(&self, flag: &Arg, table: &DeTable<'_>) -> Result<Vec<String>> {
        let mut pairs = vec![];
        for (name, value) in table {
            if all_flags(self.root)
                .any(|other| !is_list(other) && key(other) == normalize(name.get_ref()))
            {
                report::say(&format!(
                    "warning: {}: `{}` counts as part of [{}]; to set the option, move it above",
                    self.place(name.span().start),
                    name.get_ref(),
                    key(flag)
                ));
            }
            let values = texts(value.get_ref())?;
            pairs.extend(values.iter().map(|value| format!("{}={value}", name.get_ref())));
        }
        Ok(pairs)
    }

    fn place(&self, offset: usize) -> String {
        format!("{} line {}", self.path.display(), line_index(self.text, offset) + 1)
    }
}

fn line_index(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn normalize(key: &str) -> String {
    key.trim().trim_start_matches('-').to_lowercase().replace('_', "-")
}

fn texts(value: &DeValue<'_>) -> Result<Vec<String>> {
    Ok(vec![match value {
        DeValue::String(text) => text.trim().into(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            let lists = items.iter().map(|item| texts(item.get_ref()));
            return Ok(lists.collect::<Result<Vec<_>>>()?.concat());
        }
        DeValue::Table(_) => {
            bail!("expected a value, and not a table; a key with a dot needs quotes")
        }
    }])
}
