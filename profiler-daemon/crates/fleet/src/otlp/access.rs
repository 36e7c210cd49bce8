//! The headers by which a receiver knows us.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use sys::Secret;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};

const TOKEN_VARIABLE: &str = "PROFILER_OTLP_TOKEN";

pub type Header = (AsciiMetadataKey, AsciiMetadataValue);

pub struct Access {
    pub token_file: Option<PathBuf>,
    /// With a user, the token is the password of basic authentication.
    pub user: Option<String>,
    pub headers: Vec<Header>,
}

/// The headers of each request.
pub struct Credentials {
    pub headers: MetadataMap,
    /// What must be kept out of messages.
    secrets: Vec<String>,
}

impl Access {
    pub fn token(&self) -> Result<Option<Secret>> {
        let token = Secret::read(self.token_file.as_deref(), TOKEN_VARIABLE)?;
        ensure!(
            token.is_some() || self.user.is_none(),
            "--otlp-user needs its password, in --otlp-token-file or {TOKEN_VARIABLE}"
        );
        Ok(token)
    }

    pub(super) fn credentials(&self) -> Result<Credentials> {
        let mut headers = MetadataMap::new();
        for (key, value) in self.headers.iter().cloned() {
            headers.append(key, value);
        }
        // A header may hold a key too. Short values are not secret, and would match innocent text.
        let values = self.headers.iter().filter_map(|it| it.1.to_str().ok());
        let mut secrets = Vec::from_iter(values.filter(|it| it.len() >= 12).map(String::from));
        let Some(token) = self.token()? else { return Ok(Credentials { headers, secrets }) };
        let (scheme, credentials) = match &self.user {
            Some(user) => ("Basic", BASE64_STANDARD.encode(format!("{user}:{}", token.expose()))),
            None => ("Bearer", token.expose().into()),
        };
        let mut value = AsciiMetadataValue::try_from(format!("{scheme} {credentials}"))?;
        value.set_sensitive(true);
        headers.insert("authorization", value);
        secrets.extend([credentials, token.expose().into()]);
        Ok(Credentials { headers, secrets })
    }
}

impl Credentials {
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "[secret]"))
    }
}
