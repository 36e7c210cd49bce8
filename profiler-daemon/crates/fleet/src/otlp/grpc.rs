//! OTLP over gRPC.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result, anyhow};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, profiles_service_client::ProfilesServiceClient,
};
use tokio::runtime::Runtime;
use tokio_stream::StreamExt;
use tonic::{
    Code, Request, Status,
    body::Body,
    codec::CompressionEncoding,
    codegen::http,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri},
};
use tonic_types::StatusExt;
use tower::ServiceExt;

use super::{
    access::Credentials,
    answer::{ANSWER_PATIENCE, Answer, CONNECT_PATIENCE, Connection, says_too_large},
};
use crate::{destination::Failure, trust::Trust};

pub fn endpoint(url: Uri, trust: &Trust) -> Result<Endpoint> {
    let endpoint =
        Endpoint::from(url).user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))?;
    if endpoint.uri().scheme_str() != Some("https") {
        return Ok(endpoint);
    }
    // An IPv6 address is verified without its brackets.
    let name = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let mut tls = match &trust.authorities {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &trust.identity {
        tls = tls.identity(Identity::from_pem(certificate, key));
    }
    let tls = tls.domain_name(name);
    endpoint.tls_config(tls).context("cannot set up TLS for --otlp")
}

pub struct GrpcConnection {
    channel: Channel,
    credentials: Credentials,
    runtime: Runtime,
}

impl GrpcConnection {
    pub fn open(endpoint: &Endpoint, credentials: Credentials) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime
            .block_on(async { tokio::time::timeout(CONNECT_PATIENCE, endpoint.connect()).await })
            .map_err(|_| anyhow!("no connection came about in {CONNECT_PATIENCE:?}"))?
            .map_err(|error| anyhow!("cannot connect: {}", root_cause(&error)))?;
        Ok(Self { channel, credentials, runtime })
    }

    fn interpret(&self, status: &Status) -> Result<Answer, Failure> {
        let retry_after =
            status.get_details_retry_info().map(|it| it.retry_delay.unwrap_or_default());
        let said = format!("{:?}: {}", status.code(), self.credentials.redact(status.message()));
        let error = match (status.source(), status.code()) {
            // tonic gives a broken connection codes that would be final from a receiver.
            (Some(cause), _) => anyhow!(
                "the connection broke ({}): is this a gRPC port, and is the URL's scheme right? \
                 For OTLP over HTTP, give --otlp-protocol http",
                root_cause(cause)
            ),
            (_, Code::ResourceExhausted | Code::OutOfRange) if says_too_large(&said) => {
                return Ok(Answer::TooLarge(said));
            }
            // By the protocol this is final without `RetryInfo`, but Pyroscope's rate limit has none.
            (_, Code::ResourceExhausted) => return Ok(Answer::Busy(said, retry_after)),
            (
                _,
                Code::Cancelled
                | Code::DeadlineExceeded
                | Code::Aborted
                | Code::OutOfRange
                | Code::Unavailable
                | Code::DataLoss,
            ) => anyhow!(said),
            // tonic says so only in words. A proxy's error page is no verdict on the samples.
            _ if ["grpc-status", "protocol error"].iter().any(|it| said.contains(it)) => {
                anyhow!("{said}; what answers there is no gRPC receiver")
            }
            (_, Code::Unauthenticated | Code::PermissionDenied) => {
                return Ok(Answer::not_admitted(&said));
            }
            (_, Code::Unimplemented) => return Ok(Answer::takes_no_profiles(&said)),
            _ => return Ok(Answer::Refused(said)),
        };
        Err(Failure { retry_after, ..error.into() })
    }
}

impl Connection for GrpcConnection {
    fn export(&self, message: ExportProfilesServiceRequest) -> Result<(Answer, u64), Failure> {
        let sent = Arc::new(AtomicU64::new(0));
        let channel = self
            .channel
            .clone()
            .map_request(|it: http::Request<Body>| it.map(|body| counted(body, sent.clone())));
        let mut client = ProfilesServiceClient::new(channel)
            .send_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Gzip);
        let headers = self.credentials.headers.clone();
        let request = Request::from_parts(headers, Default::default(), message);
        let outcome = self
            .runtime
            .block_on(async { tokio::time::timeout(ANSWER_PATIENCE, client.export(request)).await })
            .map_err(|_| anyhow!("no answer came in {ANSWER_PATIENCE:?}"))?;
        let answer = match outcome {
            Ok(response) => Answer::taken(response.into_inner(), &self.credentials),
            Err(status) => self.interpret(&status)?,
        };
        Ok((answer, sent.load(Ordering::Relaxed)))
    }
}

/// Adds up the bytes of a body, which are compressed by now.
fn counted(body: Body, total: Arc<AtomicU64>) -> Body {
    let pieces = axum::body::Body::new(body).into_data_stream().map(move |piece| {
        piece.inspect(|bytes| _ = total.fetch_add(bytes.len() as u64, Ordering::Relaxed))
    });
    Body::new(axum::body::Body::from_stream(pieces))
}

/// The layers above it only repeat it, or say "transport error".
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error)
}
