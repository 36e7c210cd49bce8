//! Reads the runtime's own count of throws, which goes on while their events are paused.
//!
//! The variable is not exported. But the runtime lists its internal calls, each as a function and
//! then its name, and one of them only returns that variable.

use binaries::arch;
use sys::{ProcDir, TargetMemory};

use crate::{dotnet::clr, target::Target};

const FUNCTION: &str = "GetExceptionCount";
const FUNCTION_BYTES: usize = 32;
const MAX_DATA_BYTES: u64 = 4 << 20;

pub struct ThrowCounter {
    memory: Box<dyn TargetMemory>,
    address: u64,
    last: u32,
    total: u64,
}

impl ThrowCounter {
    pub fn find(target: &Target, folder: &ProcDir) -> Option<Self> {
        let exports = clr::runtime_exports(target, folder).ok()?;
        let name = exports.constant(FUNCTION)?.to_ne_bytes();
        let memory = folder.memory().ok()?;
        let function = exports.initialised_data().find_map(|data| {
            let start = data.start & !7;
            let mut bytes = vec![0; (data.end - start).min(MAX_DATA_BYTES) as usize];
            memory.read(start, &mut bytes).ok()?;
            let entry = bytes.as_chunks().0.windows(2).find(|pair| pair[1] == name)?;
            Some(u64::from_ne_bytes(entry[0]))
        })?;
        let mut code = [0; FUNCTION_BYTES];
        memory.read(function, &mut code).ok()?;
        let address = arch::variable_returned_by(&code, function)?;
        Some(Self { memory: Box::new(memory), address, last: 0, total: 0 })
    }

    /// Only the difference between two results has a meaning.
    pub fn read(&mut self) -> Option<u64> {
        let count = self.memory.word(self.address)? as u32;
        self.total += u64::from(count.wrapping_sub(std::mem::replace(&mut self.last, count)));
        Some(self.total)
    }
}
