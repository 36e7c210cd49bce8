//! Passwords and tokens. They come from a file or the environment, and print as nothing.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

const MAX_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// From `file`, or else from the environment's `variable`. Space around it does not count.
    pub fn read(file: Option<&Path>, variable: &str) -> Result<Option<Self>> {
        match (file, std::env::var(variable)) {
            (Some(path), _) => Self::in_file(path).map(Some),
            (None, Ok(text)) if !text.is_empty() => Self::checked(&text, variable).map(Some),
            (None, _) => Ok(None),
        }
    }

    pub fn in_file(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::checked(&text, &path.display().to_string())
    }

    fn checked(text: &str, place: &str) -> Result<Self> {
        ensure!(
            text.len() as u64 <= MAX_BYTES,
            "{place} is longer than any secret: is it the right one?"
        );
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(!text.is_empty(), "{place} is empty: it should hold a secret");
        ensure!(
            !text.contains(char::is_control),
            "{place} must hold the secret alone, on one line"
        );
        Ok(Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("[secret]")
    }
}
