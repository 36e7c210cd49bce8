use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Mutex,
    time::UNIX_EPOCH,
};

use proptest::prelude::*;

use model::{Counts, Reason};
use sys::{Clock, Root, lock};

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
        let map = PerfMap::new(7, Clock::system().now(), Clock::system());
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
        lock(&self.names)
            .find(address, u64::MAX)
            .map(|code| code.name.to_string())
            .unwrap_or_default()
    }
}

#[test]
fn every_runtime_s_spelling_is_read_and_bad_lines_are_counted() {
    let mut fixture = Fixture::new();
    fixture.append("0x100 10 with spaces (int32) \r\n00000000000002AB 0x0000000000000010 jvm\n\nnonsense\n300 zz bad\n400 10\n");
    fixture.append(b"500 10 caf\xff\nffffffffffffffff 10 wraps\n600 10 half");
    assert_eq!(
        [0x10f, 0x110, 0x2ab, 0x500, 0x600].map(|at| fixture.name(at)),
        ["with spaces (int32)", "", "jvm", "caf\u{fffd}", ""]
    );
    assert_eq!(fixture.counts.get(Reason::PerfMapBadLine), 4);
    fixture.append(" done\n");
    assert_eq!(fixture.name(0x600), "half done");
}

#[test]
fn truncation_and_rewriting_are_followed() {
    let mut fixture = Fixture::new();
    fixture.append("100 10 first\n200 10 second\n");
    for text in ["100 10 short\n", "100 10 other\n", "100 10 a name that is longer\n300 10 more\n"]
    {
        // File times move in ticks of up to 10 ms.
        std::thread::sleep(std::time::Duration::from_millis(20));
        fs::write(fixture.path(), text).unwrap();
        fixture.refresh();
        assert_eq!(
            [fixture.name(0x100), fixture.name(0x200)],
            [&text.lines().next().unwrap()[7..], ""]
        );
    }
}

#[test]
fn a_rewrite_that_keeps_both_ends_and_adds_lines_is_noticed() {
    let text = |middle: &str, tail: &str| {
        let padding = "100 10 padding\n".repeat(10_000);
        format!("{padding}200 10 {middle}\n{padding}{tail}")
    };
    let mut fixture = Fixture::new();
    fixture.append(text("old", ""));
    fixture.file().set_len(0).unwrap();
    fixture.append(text("new", "300 10 more\n"));
    assert_eq!([fixture.name(0x200), fixture.name(0x300)], ["new", "more"]);
}

#[test]
fn an_earlier_process_s_lines_are_not_trusted() {
    let mut fixture = Fixture::new();
    fixture.file().write_all(b"100 10 old\n").unwrap();
    fixture.file().set_modified(UNIX_EPOCH).unwrap();
    assert_eq!(fixture.refresh(), PerfMapState::Stale);
    assert_eq!(fixture.append("200 10 new\n"), PerfMapState::Read);
    assert_eq!([fixture.name(0x100), fixture.name(0x200)], ["", "new"]);
}

#[test]
fn hostile_files_neither_leak_nor_block() {
    let mut fixture = Fixture::new();
    let outside = tempfile::NamedTempFile::new().unwrap();
    fs::write(&outside, "100 10 secret\n").unwrap();
    for target in [
        outside.path().into(),
        PathBuf::from(format!("../../../../..{}", outside.path().display())),
        "/dev/zero".into(),
    ] {
        std::os::unix::fs::symlink(target, fixture.path()).unwrap();
        assert_eq!(fixture.refresh(), PerfMapState::Missing);
        fs::remove_file(fixture.path()).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.path(), 0o600.into()).unwrap();
    assert_eq!(fixture.refresh(), PerfMapState::NotAFile);
    fs::remove_file(fixture.path()).unwrap();

    fixture.file().write_all(b"100 10 secret\n").unwrap();
    let root = Root::at(fixture.folder.path()).unwrap();
    assert_eq!(
        fixture.map.refresh(&root, &[u32::MAX], &fixture.names, &mut fixture.counts),
        PerfMapState::OtherOwner
    );
    assert_eq!(fixture.name(0x100), "");
    fixture.file().set_len(1 << 36).unwrap();
    assert_eq!(fixture.refresh(), PerfMapState::Garbage);
}

#[test]
fn a_long_line_is_skipped_whole() {
    let mut fixture = Fixture::new();
    fixture.append(format!("100 10 {}", "x".repeat(200_000)));
    fixture.append("200 10 still the long line\n300 10 next\n");
    assert_eq!([0x100, 0x200, 0x300].map(|at| fixture.name(at)), ["", "", "next"]);
    assert_eq!(fixture.counts.get(Reason::PerfMapBadLine), 1);
}

#[test]
fn five_million_lines_leave_only_the_live_code() {
    let mut fixture = Fixture::new();
    let mut out = std::io::BufWriter::new(fixture.file());
    (0..5_000_000).for_each(|line| writeln!(out, "{:x} 40 f{line}", line % 1000 * 64).unwrap());
    drop(out);
    fixture.refresh();
    assert_eq!(lock(&fixture.names).len(), 1000);
    assert_eq!(fixture.name(64), "f4999001");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]

    #[test]
    fn the_last_entry_wins_however_the_writes_are_split(
        entries in prop::collection::vec((0_u64..200, 1_u64..40, "[a-z][a-z :]{0,8}[a-z]", "(0x)?", "\r?\n", "([g-z ]{1,9}\n)?"), 1..30),
        write_size in 1_usize..60,
    ) {
        let lines = entries.iter().map(|(start, len, name, prefix, end, junk)| format!("{prefix}{start:x} {len:x} {name}{end}{junk}"));
        let mut fixture = Fixture::new();
        lines.collect::<String>().as_bytes().chunks(write_size).for_each(|part| _ = fixture.append(part));
        for address in 0..240 {
            let last = entries.iter().rposition(|entry| (entry.0..entry.0 + entry.1).contains(&address));
            // Code that later code overlaps has been freed, all of it.
            let live = last.filter(|&at| !entries[at + 1..].iter().any(|later| later.0 < entries[at].0 + entries[at].1 && entries[at].0 < later.0 + later.1));
            prop_assert_eq!(fixture.name(address), live.map_or("", |at| &entries[at].2));
        }
    }
}
