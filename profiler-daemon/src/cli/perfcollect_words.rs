//! Reads a command line in perfcollect's style: options with one dash and in any letter case, and
//! the trace's name anywhere among them.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, bail, ensure};

use super::usage::Usage;

#[derive(Default)]
pub struct Words<'a> {
    unread: VecDeque<&'a str>,
    trace_name: Option<&'a str>,
    /// The option that was read last, and the value that followed it after `=`.
    option: String,
    attached: Option<&'a str>,
    /// The options that take one value only, and have had it.
    answered: HashSet<String>,
    pub warnings: Vec<String>,
}

impl<'a> Words<'a> {
    pub fn new(words: &'a [String]) -> Self {
        let unread = words.iter().map(|word| word.trim()).filter(|word| !word.is_empty());
        Self { unread: unread.collect(), ..Self::default() }
    }

    /// The caller then reads the option's value with one of the methods below.
    pub fn next_option(&mut self) -> Result<Option<String>> {
        while let Some(word) = self.unread.pop_front() {
            let (start, attached) = word.split_once('=').unzip();
            if let Some(option) = option_name(start.unwrap_or(word)) {
                self.option = option.clone();
                self.attached = attached.map(str::trim);
                return Ok(Some(option));
            }
            ensure!(
                self.trace_name.is_none(),
                Usage(format!("`{word}` is a second trace name; options start with `-`"))
            );
            self.trace_name = Some(word);
        }
        Ok(None)
    }

    pub fn value(&mut self) -> Result<String> {
        let next_word = || self.unread.pop_front().filter(|word| option_name(word).is_none());
        match self.attached.or_else(next_word) {
            Some(value) => Ok(value.into()),
            None => bail!(Usage(format!("-{} needs a value", self.option))),
        }
    }

    /// The value of an option that makes no sense twice.
    pub fn only_value(&mut self) -> Result<String> {
        if !self.answered.insert(self.option.clone()) {
            self.warn("is given twice, and only its last value counts");
        }
        self.value()
    }

    pub fn choice(&mut self, choices: [&str; 2]) -> Result<String> {
        let chosen = self.only_value()?.to_lowercase();
        ensure!(
            choices.contains(&&*chosen),
            Usage(format!("-{} is {}", self.option, choices.join(" or ")))
        );
        Ok(chosen)
    }

    /// Whether an option that needs no value is on. It is, unless written as `-option=false`.
    pub fn switch(&self) -> Result<bool> {
        match &*self.attached.unwrap_or_default().to_lowercase() {
            "" | "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => {
                bail!(Usage(format!("-{} takes no value, other than =true or =false", self.option)))
            }
        }
    }

    /// `text` continues a sentence that starts with the option.
    pub fn warn(&mut self, text: &str) {
        self.warnings.push(format!("-{} {text}", self.option));
    }

    /// The name of the trace's file, once all options have been read.
    pub fn trace_file(&self) -> Result<String> {
        let Some(name) = self.trace_name else {
            bail!(Usage("the trace's name is missing, as in `collect NAME`".into()))
        };
        let has_ending = name.to_ascii_lowercase().ends_with(".trace.zip");
        Ok(format!("{name}{}", if has_ending { "" } else { ".trace.zip" }))
    }
}

/// The name in lower case and without its dashes, or `None` if the word is not an option.
pub fn option_name(word: &str) -> Option<String> {
    // A runbook that went through a word processor may have en or em dashes.
    const DASHES: [char; 3] = ['-', '–', '—'];
    let name = word.trim().strip_prefix(DASHES)?.trim_start_matches(DASHES);
    (!name.is_empty()).then(|| name.to_lowercase())
}
