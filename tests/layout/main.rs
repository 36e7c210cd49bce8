//! Checks the layout of the source: no cycle between the modules of a crate, and no runtime named
//! outside the `runtimes` crate. It only reads files, and needs no privileges.

mod cycles;
mod resolve;
mod runtime_names;
mod source;

use std::{
    fs,
    path::{Path, PathBuf},
};

use source::Crate;

const DAEMON: &str = env!("CARGO_MANIFEST_DIR");

/// The daemon and each of its libraries, with the folder that it is in.
fn real_crates() -> Vec<(PathBuf, Crate)> {
    let libraries = fs::read_dir(Path::new(DAEMON).join("crates")).unwrap();
    let mut folders: Vec<_> = libraries.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders.push(DAEMON.into());
    folders.sort();
    let read = |folder: PathBuf| {
        let source = Crate::read(&|file| fs::read_to_string(folder.join("src").join(file)).ok());
        (folder, source)
    };
    folders.into_iter().map(read).collect()
}

fn assert_none_found(what: &str, find: impl Fn(&Path, &Crate) -> Vec<String>) {
    let mut findings = vec![];
    for (folder, source) in real_crates() {
        let name = folder.file_name().unwrap().display();
        findings.extend(find(&folder, &source).iter().map(|finding| format!("{name}: {finding}")));
    }
    assert!(findings.is_empty(), "{what}:\n{}", findings.join("\n"));
}

#[test]
fn no_modules_import_each_other() {
    assert_none_found("these modules import each other", |_, source| cycles::find(source));
}

#[test]
fn only_the_runtimes_crate_names_a_runtime() {
    assert_none_found("this code belongs in crates/runtimes", |folder, source| {
        if folder.ends_with("crates/runtimes") { vec![] } else { runtime_names::find(source) }
    });
}
