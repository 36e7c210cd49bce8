use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use model::{Counts, Reason, Sink, Window};
use proptest::prelude::*;
use rusqlite::{Connection, OpenFlags};

use super::{block::Block, open_partition::OpenPartition, tests::*, *};

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    entries
        .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
        .collect()
}

fn pids(folder: &Path) -> (Vec<u32>, String) {
    let profile = read(folder, Window::ALL).unwrap();
    (stacks(&profile).into_keys().map(|it| it.0).collect(), profile.warnings.join("\n"))
}

#[test]
fn damaged_partitions_are_set_aside_and_named_until_they_are_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    (1..=3).for_each(|pid| write(folder, &[(0, pid, vec![1])], 1));
    // The writer finds the first when it starts. Only a query finds the other.
    fs::write(files::path(folder, 1), [0xff; 8192]).unwrap();
    let connection = Connection::open(files::path(folder, 3)).unwrap();
    connection.execute("UPDATE blocks SET names = x'00'", []).unwrap();
    // A stack that is known already would not be unpacked.
    connection.execute("UPDATE extras SET samples = x'00'", []).unwrap();
    drop(connection);
    let (answering, told) = pids(folder);
    assert!(answering == [2] && told.contains("0000000003.profile.db cannot be read"), "{told}");

    write(folder, &[(0, 4, vec![1])], 1);
    let (answering, told) = pids(folder);
    assert_eq!(answering, [2, 4]);
    let overview = Reader::open(folder, None).unwrap().overview().unwrap();
    for name in ["0000000001.damaged.db", "0000000003.damaged.db"] {
        assert!(told.contains(name) && overview.warnings.join("").contains(name), "{told}");
    }
    assert_eq!(contents(folder)["0000000001.damaged.db"], [0xff; 8192]);

    std::thread::sleep(Duration::from_millis(10));
    Writer::open(folder, Limits { retention: Duration::ZERO, ..Limits::NONE }).unwrap().recover();
    assert!(contents(folder).keys().all(|name| !name.contains("damaged")));
    assert_eq!(pids(folder).0, [2, 4]);
}

#[test]
fn a_newer_format_is_refused_and_no_byte_of_its_folder_changes() {
    let live = tempfile::tempdir().unwrap();
    let limits = Limits { max_bytes: 0, ..Limits::NONE };
    (1..=2).for_each(|pid| write(live.path(), &[(0, pid, vec![1])], 1));
    fs::remove_file(live.path().join("lock")).unwrap();
    let newer = Connection::open(files::path(live.path(), 2)).unwrap();
    newer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 4").unwrap();
    let crashed = contents(live.path());
    drop(newer);
    for before in [crashed, contents(live.path())] {
        let folder = tempfile::Builder::new().prefix("a?b %41#").tempdir().unwrap();
        before.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let refusal = Writer::open(folder.path(), limits).err().unwrap();
        assert!(refusal.to_string().contains("has format 4"));
        assert!(contents(folder.path()) == before, "{:?}", before.keys());
        assert!(
            read(folder.path(), Window::ALL).err().unwrap().to_string().contains("has format 4")
        );
    }
}

#[test]
fn a_partition_cut_to_any_length_is_damage() {
    for length in [0, 1, 99, 100, 4096] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        (1..=2).for_each(|pid| write(folder, &[(0, pid, vec![1])], 1));
        let file = fs::File::options().write(true).open(files::path(folder, 1)).unwrap();
        file.set_len(length).unwrap();
        let (answering, told) = pids(folder);
        assert!(
            answering == [2] && told.contains("01.profile.db cannot be read"),
            "{length}: {told}"
        );

        write(folder, &[], 1);
        assert!(pids(folder).1.contains("0000000001.damaged.db is damaged"), "{length}");
    }
}

#[test]
fn a_partition_with_a_flipped_bit_in_its_format_is_skipped_and_left_untouched() {
    const NAME: &str = "0000000001.profile.db";
    let sound = tempfile::tempdir().unwrap();
    (1..=2).for_each(|pid| write(sound.path(), &[(0, pid, vec![1])], 1));
    for bit in 0..32 {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let mut before = contents(sound.path());
        // SQLite keeps `user_version` in the bytes 60 to 63.
        before.get_mut(NAME).unwrap()[60 + bit / 8] ^= 1 << (bit % 8);
        before.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());

        write(folder, &[(0, 3, vec![1])], 1);
        let (answering, told) = pids(folder);
        assert!(
            answering == [2, 3] && told.contains(NAME) && told.contains("format number"),
            "{bit}: {told}"
        );
        let overview = Reader::open(folder, None).unwrap().overview().unwrap();
        assert!(overview.warnings.concat().contains(NAME));
        let unreadable =
            Tail::new(folder, Default::default()).read(Position::default()).err().unwrap();
        assert!(unreadable.downcast_ref::<Unreadable>().unwrap().is_lost);

        Writer::open(folder, Limits { max_bytes: 0, ..Limits::NONE }).unwrap().recover();
        let after = contents(folder);
        assert_eq!(Vec::from_iter(after.keys()), [NAME, "lock"]);
        assert!(after[NAME] == before[NAME]);
    }
}

#[test]
fn only_time_up_to_the_last_commit_is_called_idle() {
    let folder = tempfile::tempdir().unwrap();
    let began = model::now() - 10_000;
    let writer = Writer::open(folder.path(), Limits::NONE).unwrap();
    let mut recorder = Recorder::start_at(writer, None, began).unwrap();
    // Sampling stops after 4 seconds, and the recorder 6 seconds later.
    commit_at(&mut recorder, began + 4000);
    recorder.finish().unwrap();
    let why = |from: i64, to: i64| {
        let profile = read(folder.path(), Window { from: began + from, to: began + to }).unwrap();
        crate::query::why_empty(&Reader::open(folder.path(), None).unwrap(), &profile, None)
            .unwrap()
    };
    assert!(why(0, 4000).ends_with(": the CPUs were idle"), "{}", why(0, 4000));
    assert!(why(4000, 6000).contains("outside the stored range"), "{}", why(4000, 6000));
    let partly = why(3500, 4200);
    assert!(
        partly.contains("watching for only 0.50 s of it, and in that time the CPUs"),
        "{partly}"
    );
}

#[test]
fn samples_that_pile_up_past_the_limit_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder =
        Recorder::start(Writer::open(folder.path(), Limits::NONE).unwrap(), None).unwrap();
    let (process, head, frames) = parts(&(0, 1, vec![1]));
    (0..500_007).for_each(|_| recorder.add(&process, &head, &frames));
    recorder.finish().unwrap();
    let profile = read(folder.path(), Window::ALL).unwrap();
    assert_eq!((profile.cpu_samples, profile.counts.get(Reason::StoreBehind)), (500_000, 7));
}

#[test]
fn a_suspend_is_a_gap_in_a_block() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::open(folder.path(), Limits::NONE).unwrap();
    let mut recorder = Recorder::start_at(writer, None, START).unwrap();
    let gap = Window { from: START + 2000, to: START + 7000 };
    recorder.add_gap(gap);
    commit_at(&mut recorder, START + 9000);
    let profile = read(folder.path(), Window { from: START, to: START + 9000 }).unwrap();
    assert_eq!(profile.warnings, [format!("no history from {gap}")]);
    assert_eq!(profile.counts.get(Reason::Suspended), 5);
    recorder.finish().unwrap();
}

fn samples(pid: u32) -> Vec<TestSample> {
    (0..40).map(|time| (time, pid, vec![pid as u8, time as u8 % 5, 9])).collect()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(150))]

    /// With `is_inside`, the damage is under the checksum, as a faulty writer would leave it.
    #[test]
    fn a_damaged_blob_harms_no_other_partition_and_no_checksum_lets_it_through(
        column in prop::sample::select(&["keys", "hashes", "names", "samples"][..]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        is_inside: bool,
    ) {
        let folder = tempfile::tempdir().unwrap();
        (1..=2).for_each(|pid| write(folder.path(), &samples(pid), 40));
        // Too short for the roll-ups.
        let window = Window { from: START, to: START + 39 };
        let sound = stacks(&read(folder.path(), window).unwrap());

        let connection = Connection::open(files::path(folder.path(), 2)).unwrap();
        let sql = format!("SELECT id, {column} FROM blocks ORDER BY length({column}) DESC");
        let (id, blob): (i64, Vec<u8>) = connection.query_row(&sql, [], |row| row.try_into()).unwrap();
        let harm = |mut bytes: Vec<u8>| {
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            bytes
        };
        let blob = match (is_inside, column) {
            (false, _) => harm(blob),
            (true, "samples" | "names") => {
                let message = harm(blob[..blob.len() - 4].into());
                [&message[..], &crc32fast::hash(&message).to_le_bytes()].concat()
            }
            (true, _) => zstd::bulk::compress(&harm(zstd::decode_all(&blob[..]).unwrap()), 1).unwrap(),
        };
        connection.execute(&format!("UPDATE blocks SET {column} = ? WHERE id = ?"), (blob, id)).unwrap();

        let profile = read(folder.path(), window).unwrap();
        let is_named = profile.warnings.iter().any(|it| it.contains("0000000002"));
        if is_named {
            let first = sound.into_iter().filter(|(key, _)| key.0 == 1);
            prop_assert_eq!(stacks(&profile), first.collect::<BTreeMap<_, _>>());
        } else if is_inside {
            prop_assert!(profile.cpu_samples >= 39);
        } else {
            prop_assert_eq!(stacks(&profile), sound);
        }
    }
}

#[test]
fn a_partition_past_retention_takes_commits_until_the_recorder_leaves_it() {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits { retention: Duration::from_secs(8), ..Limits::NONE };
    let began = model::now() - 60_000;
    let writer = Writer::open(folder.path(), limits).unwrap();
    let mut recorder = Recorder::start_at(writer, None, began).unwrap();
    for time in [began + 100, began + 200] {
        let (process, head, frames) = parts(&(time - 1 - START, 1, vec![1]));
        recorder.add(&process, &head, &frames);
        commit_at(&mut recorder, time);
    }
    assert_eq!(stacks(&read(folder.path(), Window::ALL).unwrap()).values().sum::<u64>(), 2);

    // Nothing is sampled from here on, and nobody asks.
    (1..=2).for_each(|seconds| recorder.commit(began + 1000 * seconds, vec![]));
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while files::path(folder.path(), 1).exists() {
        assert!(std::time::Instant::now() < deadline, "the partition stays");
        std::thread::sleep(Duration::from_millis(5));
    }
    recorder.finish().unwrap();
}

#[test]
fn a_window_whose_samples_were_all_lost_is_not_called_idle() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::open(folder.path(), Limits::NONE).unwrap();
    let mut recorder = Recorder::start(writer, None).unwrap();
    let mut counts = Counts::default();
    counts.add(Reason::StoreBehind, 7);
    recorder.count(&counts);
    recorder.finish().unwrap();
    let profile = read(folder.path(), Window::ALL).unwrap();
    let reader = Reader::open(folder.path(), None).unwrap();
    let why = crate::query::why_empty(&reader, &profile, None).unwrap();
    assert!(why.contains("none was kept; 7 samples were lost"), "{why}");
}

#[test]
fn a_reader_that_opens_a_partition_during_a_peek_does_not_make_it_read_only() {
    let folder = tempfile::tempdir().unwrap();
    let mut crashed = OpenPartition::create(folder.path(), 1, 1 << 20).unwrap();
    crashed.append(Block::default(), &[]).unwrap();
    for round in 0..200 {
        let copy = folder.path().join(format!("{round}.db"));
        for (from, to) in
            files::with_side_files(&crashed.path).iter().zip(files::with_side_files(&copy))
        {
            if from.exists() {
                fs::copy(from, to).unwrap();
            }
        }
        let _reader = std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                std::thread::sleep(Duration::from_micros(3 * round));
                database::open(&copy, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
            });
            database::peek_format(&copy).unwrap();
            reader.join().unwrap()
        });
        let writer = database::open(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE).unwrap().unwrap();
        assert_eq!(writer.execute_batch("BEGIN IMMEDIATE; ROLLBACK"), Ok(()), "round {round}");
    }
}
