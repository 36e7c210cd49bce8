//! Authentication: which clients get an answer.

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

const TOKEN_VARIABLE: &str = "PROFILER_TOKEN";

#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn random() -> io::Result<Self> {
        // The kernel always fills a buffer of up to 256 bytes.
        let mut bytes = [0; 16];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(format!("{:032x}", u128::from_ne_bytes(bytes)).into()))
    }

    /// Reads the token from `file`, or else from `PROFILER_TOKEN`.
    pub fn configured(file: Option<&Path>) -> Result<Option<Self>> {
        let Some(secret) = Secret::read(file, TOKEN_VARIABLE)? else { return Ok(None) };
        ensure!(
            secret.expose().is_ascii(),
            "the token must be ASCII, to fit in a header: make one with `openssl rand -hex 32`"
        );
        Ok(Some(Self(secret.expose().into())))
    }

    pub fn is_in_environment() -> bool {
        std::env::var_os(TOKEN_VARIABLE).is_some_and(|token| !token.is_empty())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The token travels in `Authorization`. A browser would send a cookie to every port of the host.
    fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        given.and_then(|text| text.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

/// What a client needs in order to get an answer.
#[derive(Clone)]
pub enum Access {
    /// Nothing but a connection. The socket's file mode or TLS client certificates may limit who
    /// can make one.
    Connected,
    /// To connect over loopback as our own user or as root.
    OwnUser,
    Token(Token),
}

#[derive(Debug, PartialEq)]
pub enum Denial {
    NoToken,
    OtherUser,
    TooManyConnections,
}

/// The state of one connection. Each of its requests carries this in its extensions.
pub struct Connection {
    access: Access,
    is_own_user: bool,
    /// The listener's limit on authenticated connections.
    slots: Arc<Semaphore>,
    /// Taken by the first request that authenticates, and held until the connection closes.
    slot: OnceLock<OwnedSemaphorePermit>,
}

impl Connection {
    pub(super) fn new(access: Access, is_own_user: bool, slots: Arc<Semaphore>) -> Self {
        Self { access, is_own_user, slots, slot: OnceLock::new() }
    }

    /// Authenticates one request. Once a request has passed, the connection may stay open.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Denial> {
        match &self.access {
            Access::Token(token) if !token.is_in(headers) => return Err(Denial::NoToken),
            Access::OwnUser if !self.is_own_user => return Err(Denial::OtherUser),
            _ => {}
        }
        if !self.is_admitted() {
            let slot = self.slots.clone().try_acquire_owned();
            self.slot.set(slot.map_err(|_| Denial::TooManyConnections)?).ok();
        }
        Ok(())
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.slot.get().is_some()
    }
}
