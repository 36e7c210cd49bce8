//! Where requests go, and by which protocol.

use anyhow::Result;
use tonic::transport::Uri;

use super::{
    access::Access,
    answer::Connection,
    grpc::{self, GrpcConnection},
    http::{self, HttpConnection},
};
use crate::trust::Trust;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

enum Endpoint {
    Grpc(Box<tonic::transport::Endpoint>),
    Http(http::Endpoint),
}

pub struct Receiver {
    endpoint: Endpoint,
    access: Access,
}

impl Receiver {
    pub fn new(url: Uri, protocol: Protocol, trust: &Trust, access: Access) -> Result<Self> {
        access.credentials()?;
        let endpoint = match protocol {
            Protocol::Grpc => Endpoint::Grpc(grpc::endpoint(url, trust)?.into()),
            Protocol::Http => Endpoint::Http(http::Endpoint::new(&url, trust)?),
        };
        Ok(Self { endpoint, access })
    }

    /// Each batch gets a new connection, since no task runs between batches to keep one alive. This
    /// also picks up a new token, a new address or a new replica.
    pub(super) fn connect(&self) -> Result<Box<dyn Connection>> {
        let credentials = self.access.credentials()?;
        Ok(match &self.endpoint {
            Endpoint::Grpc(endpoint) => Box::new(GrpcConnection::open(endpoint, credentials)?),
            Endpoint::Http(it) => Box::new(HttpConnection { endpoint: it.clone(), credentials }),
        })
    }
}
