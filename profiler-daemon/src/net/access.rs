//! Who may ask.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, header};
use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;
use sys::Secret;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn random() -> io::Result<Self> {
        // Up to 256 bytes always come whole.
        let mut bytes = [0; 16];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(format!("{:032x}", u128::from_ne_bytes(bytes)).into()))
    }

    /// From `file`, or else from the environment.
    pub fn configured(file: Option<&Path>) -> Result<Option<Self>> {
        let Some(secret) = Secret::read(file, "PROFILER_TOKEN")? else { return Ok(None) };
        ensure!(
            secret.expose().is_ascii(),
            "the token must be ASCII, to fit in a header: make one with `openssl rand -hex 32`"
        );
        Ok(Some(Self(secret.expose().into())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The token is no cookie, since a browser sends those to every port of a host.
    fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        given.and_then(|it| it.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

#[derive(Clone)]
pub enum Access {
    /// Whoever gets as far as a request: past a socket's mode, or a check of client certificates.
    Connected,
    /// Our own user and root, on loopback.
    OwnUser,
    Token(Token),
}

#[derive(Debug, PartialEq)]
pub enum Denial {
    NoToken,
    OtherUser,
    Full,
}

/// One connection. Each of its requests has this among its extensions.
pub struct Visit {
    pub(super) access: Access,
    pub(super) is_own_user: bool,
    pub(super) places: Arc<Semaphore>,
    pub(super) place: OnceLock<OwnedSemaphorePermit>,
}

impl Visit {
    /// Checks one request. With the first that passes, the connection may stay.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Denial> {
        match &self.access {
            Access::Token(token) if !token.is_in(headers) => return Err(Denial::NoToken),
            Access::OwnUser if !self.is_own_user => return Err(Denial::OtherUser),
            _ => {}
        }
        if !self.is_admitted() {
            let place = self.places.clone().try_acquire_owned().map_err(|_| Denial::Full)?;
            self.place.set(place).ok();
        }
        Ok(())
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.place.get().is_some()
    }
}
