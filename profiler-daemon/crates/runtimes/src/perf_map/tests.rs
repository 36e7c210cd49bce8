use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Mutex,
    time::UNIX_EPOCH,
};

use proptest::prelude::*;

use model::{Counts, Reason};
use sys::{Root, lock};

use super::{PerfMapState, reader::PerfMap};
use crate::code_map::CodeMap;

struct Fixture {
    folder: tempfile::TempDir,
    map: PerfMap,
    names: Mutex<CodeMap>,
    counts: Counts,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        let map = PerfMap::new(7, model::now() * 1_000_000);
        Self { folder, map, names: Mutex::default(), counts: Counts::default() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("tmp/perf-7.map")
    }

    fn file(&self) -> File {
        File::options().create(true).append(true).open(self.path()).unwrap()
    }

    fn refresh(&mut self) -> PerfMapState {
        let (root, owner) =
            (Root::at(self.folder.path()).unwrap(), rustix::process::geteuid().as_raw());
        self.map.refresh(&root, &[owner], &self.names, &mut self.counts)
    }

    fn append(&mut self, bytes: impl AsRef<[u8]>) -> PerfMapState {
        self.file().write_all(bytes.as_ref()).unwrap();
        self.refresh()
    }

    fn name(&self, address: u64) -> String {
        lock(&self.names).find(address, 1).map(|code| code.name.to_string()).unwrap_or_default()
    }
}

#[test]
fn every_runtime_s_spelling_is_read_and_bad_lines_are_counted() {
    let mut it = Fixture::new();
    it.append("0x100 10 with spaces (int32) \r\n00000000000002AB 0x0000000000000010 jvm\n\nnonsense\n300 zz bad\n400 10\n");
    it.append(b"500 10 caf\xff\nffffffffffffffff 10 wraps\n600 10 half");
    assert_eq!(
        [0x10f, 0x110, 0x2ab, 0x500, 0x600].map(|at| it.name(at)),
        ["with spaces (int32)", "", "jvm", "caf\u{fffd}", ""]
    );
    assert_eq!(it.counts.get(Reason::PerfMapBadLine), 4);
    it.append(" done\n");
    assert_eq!(it.name(0x600), "half done");
}

#[test]
fn truncation_and_rewriting_are_followed() {
    let mut it = Fixture::new();
    it.append("100 10 first\n200 10 second\n");
    for text in ["100 10 short\n", "100 10 other\n", "100 10 a name that is longer\n300 10 more\n"]
    {
        // File times move in ticks of up to 10 ms.
        std::thread::sleep(std::time::Duration::from_millis(20));
        fs::write(it.path(), text).unwrap();
        it.refresh();
        assert_eq!([it.name(0x100), it.name(0x200)], [&text.lines().next().unwrap()[7..], ""]);
    }
}

#[test]
fn an_earlier_process_s_lines_are_not_trusted() {
    let mut it = Fixture::new();
    it.file().write_all(b"100 10 old\n").unwrap();
    it.file().set_modified(UNIX_EPOCH).unwrap();
    assert_eq!(it.refresh(), PerfMapState::Stale);
    assert_eq!(it.append("200 10 new\n"), PerfMapState::Read);
    assert_eq!([it.name(0x100), it.name(0x200)], ["", "new"]);
}

#[test]
fn hostile_files_neither_leak_nor_block() {
    let mut it = Fixture::new();
    let outside = tempfile::NamedTempFile::new().unwrap();
    fs::write(&outside, "100 10 secret\n").unwrap();
    for target in [
        outside.path().into(),
        PathBuf::from(format!("../../../../..{}", outside.path().display())),
        "/dev/zero".into(),
    ] {
        std::os::unix::fs::symlink(target, it.path()).unwrap();
        assert_eq!(it.refresh(), PerfMapState::Missing);
        fs::remove_file(it.path()).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, it.path(), 0o600.into()).unwrap();
    assert_eq!(it.refresh(), PerfMapState::NotAFile);
    fs::remove_file(it.path()).unwrap();

    it.file().write_all(b"100 10 secret\n").unwrap();
    let root = Root::at(it.folder.path()).unwrap();
    assert_eq!(
        it.map.refresh(&root, &[u32::MAX], &it.names, &mut it.counts),
        PerfMapState::OtherOwner
    );
    assert_eq!(it.name(0x100), "");
    it.file().set_len(1 << 36).unwrap();
    assert_eq!(it.refresh(), PerfMapState::Garbage);
}

#[test]
fn a_long_line_is_skipped_whole() {
    let mut it = Fixture::new();
    it.append(format!("100 10 {}", "x".repeat(200_000)));
    it.append("200 10 still the long line\n300 10 next\n");
    assert_eq!([0x100, 0x200, 0x300].map(|at| it.name(at)), ["", "", "next"]);
    assert_eq!(it.counts.get(Reason::PerfMapBadLine), 1);
}

#[test]
fn five_million_lines_leave_only_the_live_code() {
    let mut it = Fixture::new();
    let mut out = std::io::BufWriter::new(it.file());
    (0..5_000_000).for_each(|line| writeln!(out, "{:x} 40 f{line}", line % 1000 * 64).unwrap());
    drop(out);
    it.refresh();
    assert_eq!(lock(&it.names).len(), 1000);
    assert_eq!(it.name(64), "f4999001");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]

    #[test]
    fn the_last_entry_wins_however_the_writes_are_split(
        entries in prop::collection::vec((0_u64..200, 1_u64..40, "[a-z][a-z :]{0,8}[a-z]", "(0x)?", "\r?\n", "([g-z ]{1,9}\n)?"), 1..30),
        write_size in 1_usize..60,
    ) {
        let lines = entries.iter().map(|(start, len, name, prefix, end, junk)| format!("{prefix}{start:x} {len:x} {name}{end}{junk}"));
        let mut it = Fixture::new();
        lines.collect::<String>().as_bytes().chunks(write_size).for_each(|part| _ = it.append(part));
        for address in 0..240 {
            let last = entries.iter().rposition(|entry| (entry.0..entry.0 + entry.1).contains(&address));
            // Code that later code overlaps has been freed, all of it.
            let live = last.filter(|&at| !entries[at + 1..].iter().any(|later| later.0 < entries[at].0 + entries[at].1 && entries[at].0 < later.0 + later.1));
            prop_assert_eq!(it.name(address), live.map_or("", |at| &entries[at].2));
        }
    }
}
