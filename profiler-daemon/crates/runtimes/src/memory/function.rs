//! The frames of a managed function, one for each of its lines.

use std::sync::{Arc, LazyLock, Mutex};

use model::{Build, Frame, FrameKind, Line, Reason};
use sys::lock;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const LINE_BITS: u32 = 24;
/// A frame for a further line is made anew each time.
const MAX_KEPT_LINES: usize = 32;
const MAX_PATH_BYTES: usize = 1024;

/// Managed code has no binary. Its frames take the place of one whose addresses are line numbers.
static SOURCE_CODE: LazyLock<Arc<Build>> =
    LazyLock::new(|| Arc::new(Build { key: 1, has_sources: true, ..Build::default() }));

pub struct Function {
    frame: Frame,
    file: Arc<str>,
    start_line: u32,
    lines: Mutex<Vec<(u32, Arc<Frame>)>>,
}

impl Function {
    /// With an empty `file`, its frames have no source.
    pub fn new(mut frame: Frame, file: &str, start_line: u32) -> Self {
        let file = &file[..file.floor_char_boundary(MAX_PATH_BYTES)];
        if !file.is_empty() {
            let place = xxh3_64_with_seed(file.as_bytes(), start_line.into());
            frame = frame.in_build(SOURCE_CODE.clone(), place >> (LINE_BITS + 1) << LINE_BITS);
        }
        Self { frame, file: file.into(), start_line, lines: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.frame.name
    }

    /// Zero stands for a line that is not known.
    pub fn at_line(&self, line: u32) -> Arc<Frame> {
        let line = if line >> LINE_BITS == 0 { line } else { 0 };
        let mut lines = lock(&self.lines);
        if let Some((_, frame)) = lines.iter().find(|(known, _)| *known == line) {
            return frame.clone();
        }
        let function = self.frame.name.clone();
        let source =
            [Line { function, file: self.file.clone(), line, start_line: self.start_line }];
        let frame = self.frame.at_offset_code(line + 1).with_source(Some(&source.into()));
        let frame = Arc::new(frame);
        if lines.len() < MAX_KEPT_LINES {
            lines.push((line, frame.clone()));
        }
        frame
    }

    /// With the frames of a few lines.
    pub fn bytes(&self) -> usize {
        4 * self.frame.bytes() + self.file.len()
    }
}

/// For code that was gone when its runtime's memory was read.
pub fn unknown_frame() -> Arc<Frame> {
    static FRAME: LazyLock<Arc<Frame>> =
        LazyLock::new(|| Frame::unknown(FrameKind::Managed, Reason::CodeGone).into());
    FRAME.clone()
}
