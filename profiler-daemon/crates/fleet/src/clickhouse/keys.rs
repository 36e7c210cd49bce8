//! The 64-bit keys under which the tables hold frames, stacks and owners.
//!
//! A key is a hash of the content, so that hosts agree on it and their sums merge. But a process
//! chooses that content, and must not be able to take the key of another's. So the hash is SipHash
//! under a secret that is kept in ClickHouse, where daemons can read it and profiled processes cannot.
//!
//! Readers never compute a key. If two hosts use different secrets, or one is a daemon that uses
//! none, the same name is stored under two keys, and `stacks` merges them when it reads.

use std::hash::Hasher;

use anyhow::{Result, anyhow};
use history::store::Tree;
use model::{Frame, Labels, Process, Source};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    client::Client,
    native::Encoder,
    schema::{SECRET_DAY, STACKS},
};
use crate::trust::crypto_provider;

pub struct Keys {
    secret: [u64; 2],
    /// The keys of the current tree's frames and stacks, by number. Zero stands for one that is not yet computed.
    frames: Vec<u64>,
    stacks: Vec<u64>,
}

impl Keys {
    pub fn new(secret: [u64; 2]) -> Self {
        Self { secret, frames: vec![], stacks: vec![] }
    }

    /// Uses the server's secret, and gives it one if it has none.
    pub fn from_server(client: &Client) -> Result<Self> {
        if let Some(secret) = oldest_secret(client)? {
            return Ok(Self::new(secret));
        }
        let secret = [random()?, random()?];
        // Hosts that do this at once each add a row, and then all use the oldest.
        let age_order = (model::now() as u64) << 20 | random()? >> 44;
        let row = Encoder::new(1)
            .numbers("day", "Date", [SECRET_DAY.into()].into_iter())
            .numbers("key", "UInt64", [age_order].into_iter())
            .number_lists("frames", [&secret[..]].into_iter());
        client.insert(STACKS, row)?;
        Ok(Self::new(oldest_secret(client)?.unwrap_or(secret)))
    }

    /// Call this before `frame` and `stack`, which take the numbers of this tree.
    pub fn start_tree(&mut self, tree: &Tree) {
        self.frames = vec![0; tree.frames.len()];
        self.stacks = vec![0; tree.leaves.len()];
    }

    pub fn frame(&mut self, tree: &Tree, number: u32) -> u64 {
        if self.frames[number as usize] == 0 {
            self.frames[number as usize] = self.of_frame(&tree.frames[number as usize]);
        }
        self.frames[number as usize]
    }

    /// The key of its function, plus its offset code. So a reader can get from one place in a
    /// function to another. The source is no part of it, since that may come later.
    pub fn of_frame(&self, frame: &Frame) -> u64 {
        let mut hasher = self.hasher(b'f');
        hasher.write(&[frame.kind as u8]);
        hasher.write(&frame.flaw.map_or(0, |reason| reason as u32).to_le_bytes());
        write_text(&mut hasher, &frame.name);
        write_text(&mut hasher, &frame.module);
        let Some(location) = &frame.location else { return hasher.finish() };
        let build = &location.build;
        for number in [
            location.function_start,
            build.code.start,
            build.code.end,
            build.code_offset,
            build.has_sources.into(),
        ] {
            hasher.write(&number.to_le_bytes());
        }
        hasher.write(&build.id);
        hasher.finish().wrapping_add(location.offset_code().into())
    }

    /// Stands for the source of the frame with this key.
    pub fn digest(&self, key: u64, source: &Source) -> u64 {
        let mut hasher = self.hasher(b'l');
        hasher.write(&key.to_le_bytes());
        for line in source.iter() {
            write_text(&mut hasher, &line.function);
            write_text(&mut hasher, &line.file);
            hasher.write([line.line, line.start_line].map(u32::to_le_bytes).as_flattened());
        }
        hasher.finish()
    }

    pub fn stack(&mut self, tree: &Tree, number: u32) -> u64 {
        if self.stacks[number as usize] == 0 {
            let mut hasher = self.hasher(b's');
            for frame in tree.stack(number) {
                hasher.write(&self.frame(tree, frame).to_le_bytes());
            }
            self.stacks[number as usize] = hasher.finish();
        }
        self.stacks[number as usize]
    }

    /// The key of a program or a process group: equal for equal names, advice and labels.
    pub fn owner(&self, owner: &Process) -> u64 {
        let mut hasher = self.hasher(b'o');
        hasher.write(&owner.ns_pid.to_le_bytes());
        write_text(&mut hasher, &owner.name);
        write_text(&mut hasher, &owner.advice);
        for (key, value) in &owner.labels {
            write_text(&mut hasher, key);
            write_text(&mut hasher, value);
        }
        hasher.finish()
    }

    /// `kind` keeps the keys of different things apart.
    #[expect(deprecated, reason = "its replacement takes no key, and may change its algorithm")]
    fn hasher(&self, kind: u8) -> impl Hasher + use<> {
        let mut hasher = std::hash::SipHasher::new_with_keys(self.secret[0], self.secret[1]);
        hasher.write(&[kind]);
        hasher
    }
}

/// No process chooses a host's labels, so this needs no secret. It must stay the same from one
/// version to the next, since the keys of the host's processes are made from it.
pub fn host_key(labels: &Labels) -> u64 {
    let texts = labels.iter().flat_map(|(key, value)| [key.as_str(), value]);
    let texts = ["", ""].into_iter().chain(texts);
    texts.fold(xxh3_64(&[0; 4]), |key, text| xxh3_64_with_seed(text.as_bytes(), key))
}

/// It starts with 16 bits of the host's key. So a host's processes sort side by side, where they
/// compress well and the index finds them.
pub fn process_key(host: u64, process: &Process) -> u64 {
    host & !(u64::MAX >> 16) | xxh3_64_with_seed(&process.id.to_le_bytes(), host) >> 16
}

/// The length goes first, so that no two lists of texts give the same bytes.
fn write_text(hasher: &mut impl Hasher, text: &str) {
    hasher.write(&(text.len() as u64).to_le_bytes());
    hasher.write(text.as_bytes());
}

fn oldest_secret(client: &Client) -> Result<Option<[u64; 2]>> {
    let statement = format!(
        "SELECT frames FROM {} WHERE day = toDate({SECRET_DAY}) ORDER BY key LIMIT 1",
        client.table(STACKS)
    );
    let mut secret = None;
    client.select(&statement, &[], |row, [frames]| {
        secret = frames.numbers(row).try_into().ok();
        Ok(())
    })?;
    Ok(secret)
}

fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    let filled = crypto_provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use model::{FrameKind, Node};

    use super::*;

    /// The keys of a tree's stacks, each of which is one of these functions.
    fn stack_keys(keys: &mut Keys, functions: [(&str, &str); 2]) -> [u64; 2] {
        let frames =
            functions.map(|(name, module)| Frame::new(FrameKind::Native, name, module, None));
        let nodes =
            vec![Node::default(), Node { parent: 0, frame: 0 }, Node { parent: 0, frame: 1 }];
        let tree = Tree { frames: frames.into(), nodes, leaves: vec![1, 2] };
        keys.start_tree(&tree);
        [0, 1].map(|stack| keys.stack(&tree, stack))
    }

    #[test]
    fn keys_follow_from_the_content_and_the_secret() {
        let mut keys = Keys::new([1, 2]);
        let [first, second] = stack_keys(&mut keys, [("ab", "c"), ("a", "bc")]);
        assert_ne!(first, second);
        assert_eq!(stack_keys(&mut keys, [("a", "bc"), ("ab", "c")]), [second, first]);

        let mut other_fleet = Keys::new([1, 3]);
        assert_ne!(stack_keys(&mut other_fleet, [("ab", "c"), ("a", "bc")])[0], first);
        assert_ne!(other_fleet.owner(&Process::default()), keys.owner(&Process::default()));
    }
}
