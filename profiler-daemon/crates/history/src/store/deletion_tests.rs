//! Files that someone deletes while the writer uses them.

use std::{fs, path::Path};

use model::{Progress, Reason, Sink, Window};

use super::{
    files,
    reader::Reader,
    recorder::Recorder,
    tests::{START, commit_at, parts, read, stacks},
    writer::{Limits, Writer},
};
use crate::query::{self, Selection};

/// Commits one sample of the process `pid`, in the second of that number.
fn commit_sample(recorder: &mut Recorder, pid: u32) -> Progress {
    let end = 1000 * i64::from(pid);
    let (process, head, frames) = parts(&(end - 500, pid, vec![1]));
    recorder.add(&process, &head, &frames);
    commit_at(recorder, START + end)
}

/// Starts a recorder whose first partition has a sample of process 1.
fn start(folder: &Path) -> Recorder {
    let writer = Writer::open(folder, Limits::NONE).unwrap();
    let mut recorder = Recorder::start_at(writer, None, START).unwrap();
    commit_sample(&mut recorder, 1);
    recorder
}

fn pids(folder: &Path) -> Vec<u32> {
    stacks(&read(folder, Window::ALL).unwrap()).into_keys().map(|(pid, _)| pid).collect()
}

fn texts(progress: &Progress) -> String {
    progress.warnings.iter().map(|warning| &*warning.text).collect()
}

#[test]
fn a_deleted_partition_or_folder_is_reported_and_replaced() {
    let deletions: [fn(&Path); 3] = [
        |folder| fs::remove_file(files::path(folder, 1)).unwrap(),
        |folder| files::remove(&files::path(folder, 1)),
        |folder| fs::remove_dir_all(folder).unwrap(),
    ];
    for delete in deletions {
        let parent = tempfile::tempdir().unwrap();
        let folder = &parent.path().join("data");
        let mut recorder = start(folder);
        delete(folder);
        let progress = commit_sample(&mut recorder, 2);
        assert!(texts(&progress).contains("0000000001.profile.db was deleted"));

        let reader = Reader::open(folder, None).unwrap();
        let selection =
            Selection { window: Window { from: START, to: START + 2000 }, ..Selection::default() };
        let profile = query::profile(&reader, &selection, Some(&progress), &|| false).unwrap();
        let why = query::why_empty(&reader, &profile, None).unwrap();
        assert!(why.contains("was deleted") && !why.contains("idle"), "{why}");

        let progress = commit_sample(&mut recorder, 3);
        assert_eq!(pids(folder), [3]);
        assert_eq!(progress.counts.get(Reason::StoreFailed), 1);
        let second_writer = Writer::open(folder, Limits::NONE).err().unwrap();
        assert!(second_writer.to_string().contains("another profiler"));
        recorder.finish().unwrap();
        let mut left: Vec<_> =
            fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, ["0000000002.profile.db", "lock"]);
    }
}

#[test]
fn a_deleted_log_is_reported_and_what_it_held_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = start(folder.path());
    fs::remove_file(folder.path().join("0000000001.profile.db-wal")).unwrap();
    assert!(texts(&commit_at(&mut recorder, START + 1200)).contains("db-wal was deleted"));
    commit_sample(&mut recorder, 2);
    assert_eq!(pids(folder.path()), [1, 2]);
    recorder.finish().unwrap();
}

#[test]
fn a_deleted_lock_is_taken_again_and_costs_no_sample() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = start(folder.path());
    fs::remove_file(folder.path().join("lock")).unwrap();
    assert_eq!(texts(&commit_sample(&mut recorder, 2)), "");
    assert!(Writer::open(folder.path(), Limits::NONE).is_err());
    assert_eq!(pids(folder.path()), [1, 2]);
    recorder.finish().unwrap();
}

#[test]
fn nothing_is_written_while_another_writer_has_taken_the_folder() {
    let parent = tempfile::tempdir().unwrap();
    let folder = &parent.path().join("data");
    let mut recorder = start(folder);
    fs::remove_dir_all(folder).unwrap();
    let other = Writer::open(folder, Limits::NONE).unwrap();
    for pid in 2..=3 {
        assert!(texts(&commit_sample(&mut recorder, pid)).contains("another profiler"));
    }
    assert!(files::list(folder).unwrap().is_empty());

    // The warning ends even if nothing is sampled.
    drop(other);
    assert!(!texts(&commit_at(&mut recorder, START + 3200)).contains("another profiler"));
    let progress = commit_sample(&mut recorder, 4);
    assert_eq!(pids(folder), [4]);
    assert_eq!(progress.counts.get(Reason::StoreFailed), 2);
    recorder.finish().unwrap();
}
