//! Names that a process has chosen so that an unkeyed hash takes its stack for another's.

use std::{path::Path, sync::Arc};

use model::{Frame, FrameKind, Node, Sink, Window, stack_sort_key};
use rusqlite::Connection;

use super::{
    files,
    format::{Hashes, pack},
    recorder::Recorder,
    tests::{parts, read},
    writer::{Limits, Writer},
};

/// Functions with their modules, outermost first.
type Stack = [(&'static str, &'static str); 2];

const VICTIM: Stack = [("main", "shop"), ("checkout", "shop")];
/// These names were found by running XXH3 backwards. In the first, the leaf collides with the
/// victim's. In the second no frame does, but the whole stack does.
const FORGERIES: [Stack; 2] =
    [[("main", "shop"), ("HWaUA1tI", "e057115")], [("mine", "evil"), ("TXMVn8JX", "e007522")]];

fn frames(stack: Stack) -> [Frame; 2] {
    stack.map(|(name, module)| Frame::new(FrameKind::Native, name, module, None))
}

fn unkeyed_hash(stack: Stack) -> u64 {
    stack_sort_key(frames(stack).iter().map(Frame::sort_key))
}

/// Writes a partition with one sample for each PID.
fn write(folder: &Path, samples: &[(u32, Stack)]) {
    let mut recorder = Recorder::start(Writer::open(folder, Limits::NONE).unwrap(), None).unwrap();
    for &(pid, stack) in samples {
        let (process, head, _) = parts(&(0, pid, vec![]));
        recorder.add(
            &process,
            &head,
            &Vec::from_iter(frames(stack).into_iter().rev().map(Arc::new)),
        );
    }
    recorder.finish().unwrap();
}

/// The PID, the leaf and the samples of each entry.
fn leaves(folder: &Path) -> Vec<(u32, String, u64)> {
    let profile = read(folder, Window::ALL).unwrap();
    let mut leaves = vec![];
    for entry in &profile.entries {
        let leaf = Node::path(&profile.nodes, entry.node).next().unwrap();
        let pid = profile.processes[entry.process as usize].process.pid;
        leaves.push((pid, profile.frames[leaf as usize].name.to_string(), entry.weight.samples));
    }
    leaves.sort();
    leaves
}

#[test]
fn a_forged_stack_misnames_nothing_in_its_own_partition_or_a_later_one() {
    for forgery in FORGERIES {
        assert_eq!(unkeyed_hash(forgery), unkeyed_hash(VICTIM));
        let expected = [(1, forgery[1].0.into(), 1), (2, "checkout".into(), 1)];

        let together = tempfile::tempdir().unwrap();
        write(together.path(), &[(1, forgery), (2, VICTIM)]);
        assert_eq!(leaves(together.path()), expected);

        let apart = tempfile::tempdir().unwrap();
        write(apart.path(), &[(1, forgery)]);
        write(apart.path(), &[(2, VICTIM)]);
        assert_eq!(leaves(apart.path()), expected);
    }
}

#[test]
fn a_stack_that_was_stored_under_an_unkeyed_hash_still_merges_with_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &[(2, VICTIM)]);
    let hashes = pack(&Hashes { of_stacks: vec![unkeyed_hash(VICTIM)] }).unwrap();
    let connection = Connection::open(files::path(folder.path(), 1)).unwrap();
    assert_eq!(connection.execute("UPDATE blocks SET hashes = ?", [hashes]).unwrap(), 1);
    write(folder.path(), &[(1, FORGERIES[1]), (2, VICTIM)]);
    assert_eq!(leaves(folder.path()), [(1, "TXMVn8JX".into(), 1), (2, "checkout".into(), 2)]);
}
