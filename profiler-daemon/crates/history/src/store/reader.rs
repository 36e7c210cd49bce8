//! Reads a data folder, whether or not a daemon is writing to it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use model::{Filter, Refusal, Window};
use rusqlite::{Connection, OpenFlags};
use sys::{lock, memory};

use super::{
    damage, database,
    database::{NewerFormat, UnknownFormat},
    files, folder,
    format::{CounterRecords, unpack},
    history::{GroupBy, History, LeafDetail, Overview, ScanRequest, SnapshotVisitor, StackDetail},
    snapshot::{Detail, Events, Snapshot},
};
use crate::budget;

/// So many samples take some 50 ms to read one by one.
const CHEAP_SAMPLES: i64 = 1_000_000;

#[derive(Clone)]
pub struct Reader {
    folder: PathBuf,
    retention: Option<Duration>,
    /// The time that each finished partition covers, which saves opening it.
    finished: Arc<Mutex<BTreeMap<u64, Window>>>,
}

impl Reader {
    /// With a `retention`, older samples are hidden while their partition waits to be deleted.
    pub fn open(folder: &Path, retention: Option<Duration>) -> Result<Self> {
        let reader = Self { folder: folder.into(), retention, finished: Arc::default() };
        reader.files()?;
        Ok(reader)
    }

    fn files(&self) -> Result<Vec<(u64, PathBuf)>> {
        files::list(&self.folder)
            .with_context(|| format!("cannot read the data folder {}", self.folder.display()))
    }

    /// Visits the partitions, and returns warnings. It may skip those that do not overlap `window`.
    fn each_file(
        &self,
        window: Window,
        mut visit: impl FnMut(&Path, Connection) -> Result<Result<()>>,
    ) -> Result<Vec<String>> {
        let mut warnings = vec![];
        let files = self.files()?;
        lock(&self.finished)
            .retain(|number, _| files.binary_search_by_key(number, |it| it.0).is_ok());
        for (number, path) in files {
            let known = lock(&self.finished).get(&number).copied();
            if known.is_some_and(|it| !it.overlaps(window)) {
                continue;
            }
            let outcome = match database::open(&path, OpenFlags::SQLITE_OPEN_READ_ONLY) {
                Ok(Some(connection)) => {
                    if known.is_none()
                        && database::is_finished(&connection).unwrap_or(false)
                        && let Ok(Some(covered)) = database::window(&connection)
                    {
                        lock(&self.finished).insert(number, covered);
                    }
                    visit(&path, connection)?
                }
                Err(error) if error.is::<NewerFormat>() => return Err(error),
                Err(error)
                    if error.is::<UnknownFormat>() && files::modified(&path) < window.from =>
                {
                    continue;
                }
                other => other.map(drop),
            };
            if let Err(error) = outcome {
                warnings
                    .push(format!("{} cannot be read and is left out: {error}", path.display()));
                damage::suspect(&path);
            }
        }
        // These are listed last, so that a partition that is renamed meanwhile is not missed.
        for (_, path) in files::list_damaged(&self.folder)? {
            if files::modified(&path) >= window.from {
                warnings.push(format!("{} is damaged, and is left out", path.display()));
            }
        }
        warnings.extend(folder::full_disk_warning(&self.folder));
        Ok(warnings)
    }
}

impl History for Reader {
    /// A damaged partition is named in a warning, and the others are still read.
    fn scan(
        &self,
        request: &ScanRequest<'_>,
        visit: &mut SnapshotVisitor<'_>,
    ) -> Result<Vec<String>> {
        let window = request.window.younger_than(self.retention);
        self.each_file(window, |path, mut connection| {
            request.ensure_not_cancelled()?;
            if memory::limit().is_some() {
                budget::reserve(database::memory_needed(&connection, window).unwrap_or(0))?;
            }
            let snapshot = read(path, &mut connection, &ScanRequest { window, ..*request });
            drop(connection);
            match snapshot {
                Ok(Some(snapshot)) => match visit(&snapshot)? {
                    Err(error) if error.is::<Refusal>() => Err(error),
                    outcome => Ok(outcome),
                },
                Err(error) if error.is::<Refusal>() => Err(error),
                other => Ok(other.map(drop)),
            }
        })
    }

    fn overview(&self) -> Result<Overview> {
        let mut overview = Overview::default();
        overview.warnings = self.each_file(Window::ALL, |path, connection| {
            overview.bytes += files::bytes(path);
            Ok(overview.add(&connection))
        })?;
        overview.window = overview
            .window
            .map(|window| window.younger_than(self.retention))
            .filter(|window| window.millis() > 0);
        Ok(overview)
    }
}

fn read(
    path: &Path,
    connection: &mut Connection,
    request: &ScanRequest<'_>,
) -> Result<Option<Snapshot>> {
    let wants_addresses = match request.leaves {
        LeafDetail::None | LeafDetail::Inlined => false,
        LeafDetail::AddressIfCheap => {
            database::sample_count(connection, request.window)? <= CHEAP_SAMPLES
        }
        LeafDetail::Address => true,
    };
    let detail = match request.sample_type {
        Some(sample_type) => Detail::Measures(sample_type),
        None if wants_addresses && database::version(connection)? > 1 => Detail::Samples,
        None => detail(request),
    };
    let Some(mut snapshot) = Snapshot::read(path, connection, request.window, detail)? else {
        return Ok(None);
    };
    let splits = wants_addresses || request.leaves != LeafDetail::None && snapshot.has_sources();
    match detail {
        Detail::TotalsByFlaws if snapshot.has_many_samples() => snapshot.sum_by_flaws()?,
        Detail::TotalsByProgram if snapshot.has_many_samples() => {
            snapshot.sum_by_program(splits)?
        }
        _ if splits => snapshot.split_stacks_by_leaf(wants_addresses)?,
        _ => {}
    }
    if request.events != Events::None {
        snapshot.read_events(connection, request.events)?;
    }
    Ok(Some(snapshot))
}

/// The cheapest rows that can answer `request`.
fn detail(request: &ScanRequest<'_>) -> Detail {
    let by_name = Filter { names: request.filter.names.clone(), ..Filter::default() };
    match (request.group_by, request.stacks, request.step_millis) {
        _ if !request.rows => Detail::NoRows,
        _ if !request.filter.tids.is_empty() => Detail::Samples,
        (GroupBy::Threads, ..) => Detail::Samples,
        (_, StackDetail::None, step) if !request.waits && step.unwrap_or(0) % 60_000 == 0 => {
            Detail::Minutes
        }
        (.., Some(_)) => Detail::Samples,
        (GroupBy::Programs, StackDetail::Whole, _) if *request.filter == by_name => {
            Detail::TotalsByProgram
        }
        (_, StackDetail::Flaws, _) => Detail::TotalsByFlaws,
        _ => Detail::Totals,
    }
}

impl Overview {
    fn add(&mut self, connection: &Connection) -> Result<()> {
        let mut statement =
            connection.prepare("SELECT from_ms, to_ms, sample_count, tallies FROM blocks")?;
        let mut blocks = statement.query([])?;
        while let Some(block) = blocks.next()? {
            let window = Window { from: block.get(0)?, to: block.get(1)? };
            self.window = Some(self.window.map_or(window, |known| known.union(window)));
            self.samples = self.samples.saturating_add_signed(block.get(2)?);
            let counters: CounterRecords = unpack(block.get_ref(3)?.as_blob()?)?;
            self.counts.add_all(&counters.within(Window::ALL));
        }
        Ok(())
    }
}
