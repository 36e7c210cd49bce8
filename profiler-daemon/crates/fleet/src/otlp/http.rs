//! OTLP over HTTP, in binary Protocol Buffers.

use std::{io::Write, time::Duration};

use anyhow::{Result, anyhow};
use flate2::{Compression, write::GzEncoder};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use prost::Message;
use ureq::{
    Agent, Body,
    http::{Response, Uri},
};

use super::{
    access::Credentials,
    answer::{ANSWER_PATIENCE, Answer, CONNECT_PATIENCE, Connection, says_too_large},
};
use crate::{destination::Failure, trust::Trust};

const PATH: &str = "/v1development/profiles";
const PROTOBUF: &str = "application/x-protobuf";
const MAX_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Endpoint {
    url: String,
    agent: Agent,
}

impl Endpoint {
    /// As in OpenTelemetry's own settings, the path for profiles is added to that of `base`.
    pub fn new(base: &Uri, trust: &Trust) -> Result<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_global(Some(ANSWER_PATIENCE))
            // A connection thus lasts for one batch.
            .max_idle_age(Duration::from_secs(1));
        if base.scheme_str() == Some("https") {
            config = config.tls_config(trust.for_http()?);
        }
        let base = base.to_string();
        let url = format!("{}{PATH}", base.trim_end_matches('/').trim_end_matches(PATH));
        Ok(Self { url, agent: config.build().into() })
    }
}

pub struct HttpConnection {
    pub endpoint: Endpoint,
    pub credentials: Credentials,
}

impl Connection for HttpConnection {
    fn export(&self, message: ExportProfilesServiceRequest) -> Result<(Answer, u64), Failure> {
        let body = compressed(&message.encode_to_vec())?;
        let mut request = self.endpoint.agent.post(&self.endpoint.url);
        for (key, value) in self.credentials.headers.as_ref() {
            request = request.header(key, value);
        }
        let request = request.content_type(PROTOBUF).header("Content-Encoding", "gzip");
        let response = request.send(&body).map_err(|error| match error {
            ureq::Error::Protocol(_) => {
                anyhow!("what answers is no HTTP server: is it a gRPC port?")
            }
            _ => anyhow!(
                "no answer came ({error}): is this an HTTP port, and is the URL's scheme right?"
            ),
        })?;
        Ok((self.interpret(response)?, body.len() as u64))
    }
}

fn compressed(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(vec![], Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

impl HttpConnection {
    fn interpret(&self, response: Response<Body>) -> Result<Answer, Failure> {
        let (head, mut body) = response.into_parts();
        let media_type = body.mime_type().unwrap_or_default().to_owned();
        let bytes = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let bytes = bytes.map_err(|error| anyhow!("it broke off its answer: {error}"))?;
        let no_receiver = || anyhow!("{}; what answers there is no OTLP receiver", head.status);
        if head.status.is_success() {
            let is_ours = media_type == PROTOBUF || media_type.is_empty() && bytes.is_empty();
            let response = ExportProfilesServiceResponse::decode(&*bytes).ok().filter(|_| is_ours);
            return Ok(Answer::taken(response.ok_or_else(no_receiver)?, &self.credentials));
        }

        let message = match tonic_types::Status::decode(&*bytes) {
            Ok(status) if media_type == PROTOBUF => status.message,
            _ => String::from_utf8_lossy(&bytes).trim().into(),
        };
        let said = format!("{}: {}", head.status, self.credentials.redact(&message));
        let retry_after = head.headers.get("Retry-After").and_then(|it| wait(it.to_str().ok()?));
        Ok(match head.status.as_u16() {
            429 => Answer::Busy(said, retry_after),
            // Older releases of Pyroscope give all errors this status.
            500 if said.contains("rate limit") => Answer::Busy(said, retry_after),
            413 => Answer::TooLarge(said),
            400 if says_too_large(&said) => Answer::TooLarge(said),
            401 | 403 => Answer::not_admitted(&said),
            408 | 502..=504 => return Err(Failure { retry_after, ..anyhow!(said).into() }),
            // A proxy's error page is no verdict on the samples.
            _ if media_type == "text/html" => return Err(no_receiver().into()),
            300..=399 => Answer::WrongSettings(format!("{said}; give --otlp the URL it leads to")),
            404 | 405 | 415 | 501 => Answer::takes_no_profiles(&said),
            _ => Answer::Refused(said),
        })
    }
}

/// `Retry-After` holds seconds or a date.
fn wait(header: &str) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::parse(header).ok()?.timestamp();
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    };
    header.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}
