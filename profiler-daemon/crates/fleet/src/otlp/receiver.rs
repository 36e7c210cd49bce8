//! The gRPC side: how a receiver is reached, and what its answers mean.

use std::{
    error::Error,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, profiles_service_client::ProfilesServiceClient,
};
use sys::Secret;
use tokio::runtime::Runtime;
use tokio_stream::StreamExt;
use tonic::{
    Code, Request, Status,
    body::Body,
    codec::CompressionEncoding,
    codegen::http,
    metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri},
};
use tonic_types::StatusExt;
use tower::ServiceExt;

use crate::{destination::Failure, trust::Trust};

const TOKEN_VARIABLE: &str = "PROFILER_OTLP_TOKEN";
const CONNECT_PATIENCE: Duration = Duration::from_secs(9);
/// Generous, since a request that we give up on may yet be stored, and then counts twice.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

pub type Header = (AsciiMetadataKey, AsciiMetadataValue);

pub struct Access {
    pub token_file: Option<PathBuf>,
    /// With a user, the token is the password of basic authentication.
    pub user: Option<String>,
    pub headers: Vec<Header>,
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

    /// The headers of each request, and the secrets in them, which must be kept out of messages.
    fn metadata(&self) -> Result<(MetadataMap, Vec<String>)> {
        let mut metadata = MetadataMap::new();
        for (key, value) in self.headers.iter().cloned() {
            metadata.append(key, value);
        }
        // A header may hold a key too. Short values are not secret, and would match innocent text.
        let values = self.headers.iter().filter_map(|it| it.1.to_str().ok());
        let mut secrets = Vec::from_iter(values.filter(|it| it.len() >= 12).map(String::from));
        let Some(token) = self.token()? else { return Ok((metadata, secrets)) };
        let (scheme, credentials) = match &self.user {
            Some(user) => ("Basic", BASE64_STANDARD.encode(format!("{user}:{}", token.expose()))),
            None => ("Bearer", token.expose().into()),
        };
        let mut value = AsciiMetadataValue::try_from(format!("{scheme} {credentials}"))?;
        value.set_sensitive(true);
        metadata.insert("authorization", value);
        secrets.extend([credentials, token.expose().into()]);
        Ok((metadata, secrets))
    }
}

pub struct Receiver {
    endpoint: Endpoint,
    access: Access,
}

impl Receiver {
    pub fn new(url: Uri, trust: &Trust, access: Access) -> Result<Self> {
        access.metadata()?;
        let mut endpoint =
            Endpoint::from(url).user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))?;
        if endpoint.uri().scheme_str() == Some("https") {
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
            endpoint = endpoint.tls_config(tls).context("cannot set up TLS for --otlp")?;
        }
        Ok(Self { endpoint, access })
    }

    /// Each batch gets a new connection, since no task runs between batches to keep one alive. This
    /// also picks up a new token, a new address or a new replica.
    pub fn connect(&self) -> Result<Connection> {
        let (metadata, secrets) = self.access.metadata()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime
            .block_on(async {
                tokio::time::timeout(CONNECT_PATIENCE, self.endpoint.connect()).await
            })
            .map_err(|_| anyhow!("no connection came about in {CONNECT_PATIENCE:?}"))?
            .map_err(|error| anyhow!("cannot connect: {}", root_cause(&error)))?;
        Ok(Connection { channel, metadata, secrets, runtime })
    }
}

/// A final answer: the request must not be sent again.
#[derive(Default)]
pub struct Answer {
    pub rejected_profiles: u64,
    pub complaint: String,
    pub sent_bytes: u64,
    /// It is about the settings, so every request would get it.
    pub is_about_settings: bool,
}

impl Answer {
    pub fn refusal(complaint: String) -> Self {
        Self { rejected_profiles: u64::MAX, complaint, ..Self::default() }
    }

    fn wrong_settings(complaint: String) -> Self {
        Self { is_about_settings: true, ..Self::refusal(complaint) }
    }
}

pub struct Connection {
    channel: Channel,
    metadata: MetadataMap,
    secrets: Vec<String>,
    runtime: Runtime,
}

impl Connection {
    /// Sends a request with no samples. If the settings are wrong, a real one would have to be dropped.
    pub fn check_settings(&self) -> Result<(), Failure> {
        match self.export(ExportProfilesServiceRequest::default())? {
            Answer { is_about_settings: true, complaint, .. } => Err(anyhow!(complaint).into()),
            _ => Ok(()),
        }
    }

    pub fn export(&self, message: ExportProfilesServiceRequest) -> Result<Answer, Failure> {
        let sent = Arc::new(AtomicU64::new(0));
        let channel = self
            .channel
            .clone()
            .map_request(|it: http::Request<Body>| it.map(|body| counted(body, sent.clone())));
        let mut client = ProfilesServiceClient::new(channel)
            .send_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Gzip);
        let request = Request::from_parts(self.metadata.clone(), Default::default(), message);
        let outcome = self
            .runtime
            .block_on(async { tokio::time::timeout(ANSWER_PATIENCE, client.export(request)).await })
            .map_err(|_| anyhow!("no answer came in {ANSWER_PATIENCE:?}"))?;
        let answer = match outcome {
            Ok(response) => {
                let partial = response.into_inner().partial_success.unwrap_or_default();
                let rejected_profiles = partial.rejected_profiles.max(0).cast_unsigned();
                Answer {
                    rejected_profiles,
                    complaint: self.redact(&partial.error_message),
                    ..Answer::default()
                }
            }
            Err(status) => self.interpret(&status)?,
        };
        Ok(Answer { sent_bytes: sent.load(Ordering::Relaxed), ..answer })
    }

    fn interpret(&self, status: &Status) -> Result<Answer, Failure> {
        let retry_after =
            status.get_details_retry_info().map(|it| it.retry_delay.unwrap_or_default());
        let said = format!("{:?}: {}", status.code(), self.redact(status.message()));
        let error = match (status.source(), status.code()) {
            // tonic gives a broken connection codes that would be final from a receiver.
            (Some(cause), _) => anyhow!(
                "the connection broke ({}): is this a gRPC port, and is the URL's scheme right?",
                root_cause(cause)
            ),
            (
                _,
                Code::Cancelled
                | Code::DeadlineExceeded
                | Code::Aborted
                | Code::OutOfRange
                | Code::Unavailable
                | Code::DataLoss,
            ) => anyhow!(said),
            (_, Code::ResourceExhausted) if retry_after.is_some() => anyhow!(said),
            // tonic says so only in words. A proxy's error page is no verdict on the samples.
            _ if ["grpc-status", "protocol error"]
                .iter()
                .any(|it| status.message().contains(it)) =>
            {
                anyhow!("{said}; what answers there is no gRPC receiver")
            }
            (_, Code::Unauthenticated | Code::PermissionDenied) => {
                let advice = "check the token, --otlp-user and --otlp-header";
                return Ok(Answer::wrong_settings(format!("{said}; {advice}")));
            }
            (_, Code::Unimplemented) => {
                return Ok(Answer::wrong_settings(format!(
                    "{said}; it must take profiles under gzip, for which a collector needs a profiles pipeline"
                )));
            }
            _ => return Ok(Answer::refusal(said)),
        };
        Err(Failure { error, retry_after })
    }

    fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "[secret]"))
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
