//! Real ELF files for scripts. Each has one function, at the start of its only page of code.

use std::{collections::HashMap, fs, process::Command, sync::LazyLock};

/// The file offset of the code, and its address in the file's tables.
pub const CODE_OFFSET: u64 = 0x1000;

/// `first` and `second` are programs whose function starts the stack. Both are linked with
/// `libbase.so`. The function of `libNAME.so` is `NAME`, and keeps nothing on the stack.
static FILES: LazyLock<HashMap<&str, Vec<u8>>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let build = |file: &'static str, function: &str, directive: &str, flags: &str| {
        let source = format!(
            ".globl {function}\n.type {function}, @function\n{function}:\n.cfi_startproc\n\
             {directive}\n.fill 64, 1, 0x90\n.cfi_endproc\n.size {function}, 64\n"
        );
        fs::write(folder.path().join("code.s"), source).unwrap();
        let line =
            format!("cc -nostdlib -Wl,-z,separate-code,-z,noexecstack code.s -o {file} {flags}");
        let status = Command::new("sh").args(["-c", &line]).current_dir(&folder).status();
        assert!(status.unwrap().success());
        (file, fs::read(folder.path().join(file)).unwrap())
    };
    let libraries = ["libbase.so", "libalpha.so", "libbeta.so", "libtoy.so"]
        .map(|file| build(file, &file[3..file.len() - 3], "", "-shared"));
    let programs = ["first", "second"].map(|file| {
        let flags = format!("-pie -e {file}_main -L. -Wl,--no-as-needed -lbase");
        build(file, &format!("{file}_main"), ".cfi_undefined rip", &flags)
    });
    libraries.into_iter().chain(programs).collect()
});

pub fn all() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().map(|(name, bytes)| (*name, &bytes[..]))
}
