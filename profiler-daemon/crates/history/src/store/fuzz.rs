//! A target for `cargo xtask fuzz`. No input may make it panic, hang or take much memory.

use std::sync::Arc;

use model::Build;
use prost::Message;

use super::{
    columns::Unpacker,
    dictionary::{Dictionary, Places, StackAt},
    flaw_classes::first_stacks_by_flaws,
    names::{Chunk, Chunks},
};

/// The blobs of a partition, as a faulty writer would leave them: with the right checksums.
pub fn partition(bytes: &[u8]) {
    let with_checksum =
        |message: &[u8]| [message, &crc32fast::hash(message).to_le_bytes()].concat();
    let mut unpacker = Unpacker::default();
    if let Ok(len) = unpacker.unpack(&with_checksum(bytes)) {
        unpacker.fill(0..len.min(1000), &mut vec![]);
    }

    // Each part is one chunk: its three numbers, and then its message.
    let mut parts = bytes.split(|&byte| byte == 0xff).filter_map(|part| {
        let (numbers, message) = part.split_first_chunk::<3>()?;
        let [count, nodes, first_function] = numbers.map(u32::from);
        Some(Chunk {
            packed: zstd::bulk::compress(message, 1).ok()?.into(),
            count,
            nodes,
            first_function,
        })
    });
    let [functions, sites, branches, sources] = [(); 4].map(|()| Vec::from_iter(parts.next()));
    let blob = with_checksum(&Chunks { functions, sites, branches, sources }.encode_to_vec());
    let mut dictionary = Dictionary::default();
    dictionary.builds.push(Arc::new(Build { has_sources: true, ..Build::default() }));
    if dictionary.extend(&blob, 2).is_ok() {
        let stacks = Vec::from_iter(
            (0..dictionary.stack_count()).map(|stack| StackAt { stack, leaf: stack % 3 }),
        );
        stacks.iter().try_for_each(|&stack| dictionary.coarse_leaf(stack).map(drop)).ok();
        dictionary.tree(&stacks, Places::ByInlining).ok();
        first_stacks_by_flaws(&mut dictionary).ok();
        if let Ok(tree) = dictionary.tree(&stacks, Places::All) {
            assert!(
                (0..stacks.len() as u32)
                    .all(|stack| tree.frames_of(stack).count() < tree.nodes.len())
            );
        }
    }
}
