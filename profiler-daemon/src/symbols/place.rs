//! One value of `--symbols`.

use std::{convert::Infallible, path::PathBuf, str::FromStr};

#[derive(Clone)]
pub enum Place {
    Folder(PathBuf),
    /// With no slash at its end.
    Server(String),
}

impl FromStr for Place {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.trim().split_once("://") {
            Some((scheme, rest)) => {
                Self::Server(format!("{}://{}", scheme.to_lowercase(), rest.trim_end_matches('/')))
            }
            None => Self::Folder(text.into()),
        })
    }
}
