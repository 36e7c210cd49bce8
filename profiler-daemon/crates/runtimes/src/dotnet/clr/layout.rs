//! Where each release of the runtime keeps what we read. Members that none has moved are constants
//! beside the code that reads them.

use binaries::{
    Exports,
    arch::{ByProcessor, is_pointer},
};
use sys::ProcDir;

use crate::{
    dotnet::names::RUNTIME_LIBRARY,
    memory::{Memory, find_exports},
    target::Target,
};

#[derive(Clone, Copy)]
pub struct Release {
    pub major: u32,
    /// The members of a `Module`.
    pub module_name: u64,
    pub module_file: u64,
    pub module_ready_to_run: u64,
    /// In a `PEImage`: the layout that was loaded.
    pub loaded_layout: u64,
    /// The members of a `ReadyToRunInfo`.
    pub image_header: u64,
    pub composite_info: u64,
    pub entry_points: u64,
    /// The size of a plain `MethodDesc`, which the members of a dynamic one follow.
    pub method_bytes: u64,
    /// How many bits of its token a `MethodDesc` holds. Its chunk has the rest.
    pub token_bits: u32,
}

const NET_6: Release = Release {
    major: 6,
    module_name: 8,
    module_file: 16,
    module_ready_to_run: 1160,
    loaded_layout: 112,
    image_header: 8,
    composite_info: 32,
    entry_points: 416,
    method_bytes: 8,
    token_bits: 14,
};

const NET_8: Release = Release {
    major: 8,
    module_name: 264,
    module_file: 272,
    module_ready_to_run: 1152,
    loaded_layout: 120,
    image_header: 16,
    composite_info: 40,
    entry_points: 448,
    method_bytes: 8,
    token_bits: 12,
};

const NET_9: Release =
    Release { major: 9, module_file: 280, module_ready_to_run: 984, method_bytes: 16, ..NET_8 };

const NET_10: Release = Release {
    major: 10,
    module_name: 192,
    module_file: 216,
    module_ready_to_run: 704,
    loaded_layout: 128,
    entry_points: 376,
    ..NET_9
};

/// Before .NET 10 these structures hold locks of another size on arm64, where we have no offsets.
pub const RELEASES: &[Release] =
    ByProcessor::<&[Release]> { x86_64: &[NET_6, NET_8, NET_9, NET_10], aarch64: &[NET_10] }.get();

pub fn runtime_exports(target: &Target, folder: &ProcDir) -> Result<Exports, String> {
    find_exports(target, folder, &[RUNTIME_LIBRARY], "g_dacTable")
}

pub fn major_version(exports: &Exports) -> Option<u32> {
    exports.text_after("@(#)Version ")?.split('.').next()?.parse().ok()
}

/// The release, and where its list or map of code ranges is.
pub fn find(exports: &Exports, memory: &Memory<'_>) -> Result<(Release, u64), String> {
    const UNKNOWN: &str = "this program does not describe its memory as .NET does";
    let major = major_version(exports).ok_or(UNKNOWN)?;
    let release = RELEASES.iter().copied().find(|release| release.major == major);
    let release =
        release.ok_or(format!("this profiler does not know the memory of .NET {major}"))?;
    // The debugger's table of variables starts with the one that we need.
    let table = exports.address("g_dacTable").ok_or(UNKNOWN)?;
    let ranges = match major {
        6 => memory.u32(table).map(|offset| exports.in_process(offset)),
        _ => memory.pointer(table),
    };
    Ok((release, ranges.filter(|&address| is_pointer(address)).ok_or(UNKNOWN)?))
}
