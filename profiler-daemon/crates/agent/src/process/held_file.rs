//! An open file that the pipeline's thread may drop.

use std::ops::Deref;

use binaries::SourceFile;
use sys::Workers;

/// Closing a file can block, so a worker does it.
pub struct HeldFile {
    /// `None` only while it is dropped.
    file: Option<SourceFile>,
    workers: Workers,
}

impl HeldFile {
    pub fn new(file: SourceFile, workers: Workers) -> Self {
        Self { file: Some(file), workers }
    }
}

impl Deref for HeldFile {
    type Target = SourceFile;

    fn deref(&self) -> &SourceFile {
        self.file.as_ref().expect("only `drop` takes the file")
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        let file = self.file.take();
        self.workers.run(move || drop(file));
    }
}
