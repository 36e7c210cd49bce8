//! Takes the runtimes' events out of a finished partition, to leave the room to thread time.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result};
use model::{EventDetail, Listening};
use rusqlite::{Connection, OpenFlags, types::Value};

use super::{
    database, files,
    format::{EventRecords, pack, unpack},
};

const DELETED: &str = "they were deleted to leave --max-disk to the CPU history; raise it";

/// The room that the events of a partition take.
pub fn event_bytes(path: &Path) -> Result<u64> {
    let connection = open(path)?;
    if database::version(&connection)? == 1 {
        return Ok(0);
    }
    let sql = "SELECT total(length(measures)) + total(length(events)) FROM blocks";
    Ok(connection.query_row(sql, [], |row| row.get::<_, f64>(0))? as u64)
}

/// Works on a copy, which then takes the file's place, so neither a crash nor a reader sees half of it.
pub fn remove_events(path: &Path) -> Result<()> {
    let draft = files::draft_path(path.parent().context("it has no folder")?);
    let outcome = copy_without_events(path, &draft).and_then(|()| {
        let copy = File::open(&draft)?;
        copy.set_modified(path.metadata()?.modified()?)?;
        copy.sync_all()?;
        Ok(std::fs::rename(&draft, path)?)
    });
    files::remove(&draft);
    outcome
}

fn open(path: &Path) -> Result<Connection> {
    database::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?.context("it was deleted meanwhile")
}

fn copy_without_events(path: &Path, draft: &Path) -> Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(draft)?;
    let source = open(path)?;
    let mut copy = database::connect(draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database::create_tables(&copy)?;
    let transaction = copy.transaction()?;
    let mut blocks = source.prepare("SELECT * FROM blocks")?;
    let [measures, events] = ["measures", "events"].map(|name| blocks.column_index(name));
    let (measures, events, columns) = (measures?, events?, blocks.column_count());
    let insert = format!("INSERT INTO blocks VALUES ({})", vec!["?"; columns].join(", "));
    let mut rows = blocks.query([])?;
    while let Some(row) = rows.next()? {
        let mut values = (0..columns).map(|it| row.get(it)).collect::<Result<Vec<Value>, _>>()?;
        values[measures] = Value::Null;
        values[events] = Value::Blob(only_the_reason(row.get_ref(events)?.as_blob()?)?);
        transaction.execute(&insert, rusqlite::params_from_iter(values))?;
    }
    for name in [database::PROVISIONAL, database::BY_PROCESS, database::BY_PROGRAM] {
        for blob in database::extras(&source, name)? {
            transaction.execute("INSERT INTO extras VALUES (?, ?)", (name, blob))?;
        }
    }
    Ok(transaction.commit()?)
}

/// Keeps the spans of listening, so that a query can say what is missing.
fn only_the_reason(blob: &[u8]) -> Result<Vec<u8>> {
    let mut records: EventRecords = unpack(blob)?;
    records.entries.retain_mut(|record| {
        let Some(EventDetail::Listening(listening)) = &mut record.event.detail else {
            return false;
        };
        if listening.recorded != 0 {
            let wanted = listening.wanted;
            *listening = Listening { wanted, why: DELETED.into(), ..Listening::default() };
        }
        true
    });
    records.merge_spans();
    pack(&records)
}
