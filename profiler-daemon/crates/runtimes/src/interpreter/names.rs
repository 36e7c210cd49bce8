//! From a note to its frame. Functions that were noted by their address are read on a worker, once.

use std::{collections::BTreeSet, sync::Arc};

use model::Frame;
use profiler_common::walk::MAX_TEXT_BYTES;
use sys::{Job, Pending};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    language::{Code, CodeKey, Language, Spelling},
    notes::Note,
    opening::Opened,
};
use crate::{
    memory::{Cache, Function, Memory, unknown_frame},
    target::Target,
};

/// Further functions are asked for by the next job.
const MAX_WANTED: usize = 4096;
const READS_PER_FUNCTION: u32 = 128;

type Reading = Option<Option<Code>>;

#[derive(Default)]
pub struct Names {
    read: Cache<CodeKey, Reading>,
    wanted: BTreeSet<CodeKey>,
    job: Option<Job<Vec<(CodeKey, Reading)>>>,
    /// By the hash of their texts.
    spelled: Cache<u64, Function>,
}

impl Names {
    /// Takes in what has been read.
    pub fn collect(&mut self) {
        let Some(Ok(readings)) = self.job.as_ref().map(Job::poll) else { return };
        self.job = None;
        for (key, reading) in readings.unwrap_or_default() {
            self.wanted.remove(&key);
            let code = reading.as_ref().and_then(Option::as_ref);
            let bytes = code.map_or(0, |it| it.function.bytes() + size_of_val(&*it.lines));
            self.read.insert(key, reading, bytes);
        }
    }

    /// An error if its function has yet to be read, and `None` if it has no frame to show.
    pub fn frame<L: Language>(&mut self, note: &Note<'_>) -> Result<Option<Arc<Frame>>, ()> {
        Ok(match *note {
            Note::Code { key, offset } => match self.read.get(&key) {
                Some(Some(code)) => code.as_ref().map(|code| at_offset(code, offset)),
                Some(None) => Some(unknown_frame()),
                None => {
                    self.wanted.extend((self.wanted.len() < MAX_WANTED).then_some(key));
                    return Err(());
                }
            },
            Note::Spelled { line, texts: Some(texts) } => Some(self.spell::<L>(texts, line)),
            Note::Spelled { texts: None, .. } => Some(unknown_frame()),
            Note::Entry { .. } => None,
        })
    }

    fn spell<L: Language>(&mut self, texts: [&[u8]; 3], line: u32) -> Arc<Frame> {
        let hash = texts.iter().fold(0, |seed, text| xxh3_64_with_seed(text, seed));
        if let Some(function) = self.spelled.get(&hash) {
            return function.at_line(line);
        }
        let [file, scope, name] = texts.map(|text| {
            let ending = if text.len() + 1 == MAX_TEXT_BYTES { "…" } else { "" };
            String::from_utf8_lossy(text) + ending
        });
        let function = Function::new(
            L::spell(&Spelling { scope: &scope, name: &name, file: &file }),
            &file,
            0,
        );
        let (frame, bytes) = (function.at_line(line), function.bytes());
        self.spelled.insert(hash, function, bytes);
        frame
    }

    /// Has the functions read that `frame` has lacked.
    pub fn request<L: Language>(&mut self, target: &Target, opened: &Arc<Opened<L>>) -> Pending {
        let start = || {
            let (wanted, opened, clock) =
                (std::mem::take(&mut self.wanted), opened.clone(), target.host.clock);
            target.run_later(move || {
                let read = |key| {
                    (
                        key,
                        opened
                            .language
                            .read(&Memory::new(&*opened.file, clock, READS_PER_FUNCTION), key),
                    )
                };
                wanted.into_iter().map(read).collect()
            })
        };
        self.job.get_or_insert_with(start).pending()
    }
}

fn at_offset(code: &Code, offset: u64) -> Arc<Frame> {
    // A frame that has not begun is just before its first instruction.
    let offset = if offset as i32 >= -8 { (offset as i32).max(0) as u32 } else { u32::MAX };
    let after = code.lines.partition_point(|&(start, _)| start <= offset);
    code.function.at_line(code.lines[..after].last().map_or(0, |&(_, line)| line))
}
