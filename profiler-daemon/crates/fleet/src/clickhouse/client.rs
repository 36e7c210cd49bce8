//! Sends statements to ClickHouse, and waits for their answers.

use std::{
    io::{BufReader, Read, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use model::{Refusal, printable};
use sys::Secret;
use ureq::{Agent, Body, RequestBuilder, typestate::WithBody};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    address::Address,
    native,
    native::{Column, Encoder},
};
use crate::trust::Trust;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const STATEMENT_PATIENCE: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: u64 = 4 << 30;

/// The name and the values of a table of one column, which is sent along with a statement. The
/// statement refers to it as `IN name` or `FROM name`.
pub type ExternalTable<'a> = (&'a str, &'a [u64]);

#[derive(Clone)]
pub struct Client {
    pub address: Address,
    /// How long one statement may take.
    patience: Duration,
    agent: Agent,
    authorization: Option<Arc<str>>,
    sent_bytes: Arc<AtomicU64>,
    /// Whether the server has the settings for asynchronous inserts. An old one refuses them.
    has_async_inserts: Arc<AtomicBool>,
}

impl Client {
    pub fn new(address: Address, password: Option<&Secret>, trust: &Trust) -> Result<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_PATIENCE))
            // By default, old servers hang up after 3 idle seconds.
            .max_idle_age(Duration::from_secs(1));
        if address.is_encrypted() {
            config = config.tls_config(trust.for_http()?);
        }
        let authorization = (address.user.is_some() || password.is_some()).then(|| {
            let user = address.user.as_deref().unwrap_or("default");
            let pair = format!("{user}:{}", password.map_or("", Secret::expose));
            format!("Basic {}", BASE64_STANDARD.encode(pair)).into()
        });
        Ok(Self {
            address,
            patience: STATEMENT_PATIENCE,
            agent: config.build().into(),
            authorization,
            sent_bytes: Arc::default(),
            has_async_inserts: Arc::default(),
        })
    }

    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// The bytes in the bodies of requests since the last call.
    pub fn take_sent_bytes(&self) -> u64 {
        self.sent_bytes.swap(0, Ordering::Relaxed)
    }

    pub fn table(&self, name: &str) -> String {
        format!("`{}`.{name}", self.address.database)
    }

    pub fn execute(&self, statement: &str) -> Result<()> {
        self.send_command(self.request(), statement.as_bytes())
    }

    /// Must be called before the first insert, and again if the server may have been replaced.
    pub fn learn_settings(&self) -> Result<()> {
        let statement = "SELECT count() FROM system.settings WHERE name = 'wait_for_async_insert'";
        self.has_async_inserts.store(self.numbers(statement, &[])? == [1], Ordering::Relaxed);
        Ok(())
    }

    /// In each of the table's partitions that it touches, the block is stored whole or not at all.
    pub fn insert(&self, table: &str, block: Encoder) -> Result<()> {
        let mut body = GzEncoder::new(vec![], Compression::new(2));
        block.finish().iter().try_for_each(|part| body.write_all(part))?;
        let mut request = (self.request().header("Content-Encoding", "gzip"))
            .query("query", format!("INSERT INTO {} FORMAT Native", self.table(table)))
            // Otherwise a Distributed table reports success before any shard has the rows.
            .query("insert_distributed_sync", "1");
        if self.has_async_inserts.load(Ordering::Relaxed) {
            // Otherwise success may only mean that the rows are in a buffer.
            request = request.query("wait_for_async_insert", "1");
        }
        self.send_command(request, &body.finish()?)
    }

    /// Calls `visit` with each row's number and the columns that hold it.
    pub fn select<const N: usize>(
        &self,
        statement: &str,
        sets: &[ExternalTable<'_>],
        mut visit: impl FnMut(usize, &[Column; N]) -> Result<()>,
    ) -> Result<()> {
        let mut statement = format!("{statement} FORMAT Native");
        let mut request = self.request();
        let boundary = format!("{:032x}", fastrand::u128(..));
        let mut body = vec![];
        for (plain_name, values) in sets {
            let contents = Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()));
            // Versions 25.4 to 25.7 cache what a condition matched by its text alone.
            let name = format!("{plain_name}_{:032x}", xxh3_128(&contents));
            for word in ["IN", "FROM"] {
                statement =
                    statement.replace(&format!("{word} {plain_name}"), &format!("{word} {name}"));
            }
            request = (request.query(format!("{name}_structure"), "id UInt64"))
                .query(format!("{name}_format"), "RowBinary");
            write!(
                body,
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"; filename=\"{name}\"\r\n\r\n"
            )?;
            body.extend(contents.into_iter().chain(*b"\r\n"));
        }
        request = request.query("query", statement);
        if !sets.is_empty() {
            write!(body, "--{boundary}--\r\n")?;
            request = request.content_type(format!("multipart/form-data; boundary={boundary}"));
        }
        let answer = self.send(request, &body)?.into_with_config().limit(MAX_ANSWER_BYTES);
        let mut answer = BufReader::with_capacity(64 << 10, answer.reader());
        // An error in the middle of an answer comes as text, which is no block.
        let broken =
            |error| self.failure(&format!("broke off its answer ({error:#}); see its log"));
        while let Some((rows, columns)) = native::read(&mut answer).map_err(broken)? {
            (0..rows).try_for_each(|row| visit(row, &columns))?;
        }
        Ok(())
    }

    /// The values of a statement that selects one column of numbers.
    pub fn numbers(&self, statement: &str, sets: &[ExternalTable<'_>]) -> Result<Vec<u64>> {
        let mut numbers = vec![];
        self.select(statement, sets, |row, [column]| {
            numbers.push(column.number(row));
            Ok(())
        })?;
        Ok(numbers)
    }

    fn request(&self) -> RequestBuilder<WithBody> {
        let request = self.agent.post(format!("{}/", self.address.origin));
        let request = request.config().timeout_global(Some(self.patience)).build();
        let request = request.query_pairs(self.address.settings.iter().map(|it| (&it.0, &it.1)));
        match &self.authorization {
            Some(value) => request.header("Authorization", &**value),
            None => request,
        }
    }

    fn send(&self, request: RequestBuilder<WithBody>, body: &[u8]) -> Result<Body> {
        self.sent_bytes.fetch_add(body.len() as u64, Ordering::Relaxed);
        let response = request
            .send(body)
            .map_err(|error| self.failure(&format!("does not answer: {error}")))?;
        match response.status() {
            status if status == 200 => Ok(response.into_body()),
            status => {
                Err(self.failure(&format!("says {status}: {}", start_of(response.into_body())?)))
            }
        }
    }

    /// Sends a statement whose answer must be empty. Any text means that the server is not
    /// ClickHouse, or that it failed after it had sent the status.
    fn send_command(&self, request: RequestBuilder<WithBody>, body: &[u8]) -> Result<()> {
        let text = start_of(self.send(request, body)?)?;
        ensure!(text.is_empty(), self.failure(&format!("says: {text}")));
        Ok(())
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        Refusal::Unavailable(format!("ClickHouse at {} {what}", self.address)).into()
    }
}

fn start_of(body: Body) -> Result<String> {
    let mut bytes = vec![];
    body.into_reader().take(600).read_to_end(&mut bytes)?;
    Ok(printable(&String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ")))
}
