//! Finds out how a JVM was started, without contacting it.

use sys::{ProcDir, SECOND};

use crate::target::Target;

/// What the JVM publishes about itself in `hsperfdata`, and its command line.
pub struct Flags {
    pub arguments: String,
    pub capabilities: Option<String>,
}

impl Flags {
    pub fn read(target: &Target, folder: &ProcDir) -> Self {
        let users = target
            .root
            .list("/tmp")
            .into_iter()
            .filter(|name| name.starts_with("hsperfdata_"))
            .take(100);
        let started = target.unix_start_time() / SECOND as i64;
        let data = users.map(|user| format!("/tmp/{user}/{}", target.ns_pid)).find_map(|path| {
            let about = target.root.locate(path.as_ref()).ok()?.stat().ok()?;
            (target.owners.contains(&about.st_uid) && about.st_mtime >= started - 1)
                .then(|| target.root.read(path, 1 << 20).ok())?
        });
        let counter = |name| data.as_deref().and_then(|data| text_counter(data, name));
        let options = folder.list("environ").into_iter().filter(|it| {
            it.split('=').next().is_some_and(|key| key.contains("JAVA") && key.ends_with("OPTIONS"))
        });
        let sources = options
            .chain(folder.list("cmdline"))
            .chain(counter("java.rt.vmFlags"))
            .chain(counter("java.rt.vmArgs"));
        Self {
            arguments: sources.collect::<Vec<_>>().join(" "),
            capabilities: counter("sun.rt.jvmCapabilities"),
        }
    }

    /// The last mention wins.
    pub fn is_on(&self, flag: &str) -> bool {
        self.arguments.rfind(flag).is_some_and(|at| self.arguments[..at].ends_with('+'))
    }
}

/// An entry of `hsperfdata` is a 20-byte header, which ends with the offset of the value, and its name.
fn text_counter(data: &[u8], name: &str) -> Option<String> {
    let at = data
        .windows(name.len() + 1)
        .position(|it| it.strip_suffix(b"\0") == Some(name.as_bytes()))?;
    let entry = data.get(at.checked_sub(20)?..)?;
    let value = entry.get(u32::from_ne_bytes(*entry[16..].first_chunk()?) as usize..)?;
    Some(model::name_of(value).into())
}

#[test]
fn the_last_mention_of_a_flag_wins() {
    let is_on = |arguments: &str| {
        Flags { arguments: arguments.into(), capabilities: None }.is_on("PreserveFramePointer")
    };
    assert_eq!(
        ["", "-XX:+PreserveFramePointer", "-XX:+PreserveFramePointer -XX:-PreserveFramePointer"]
            .map(is_on),
        [false, true, false]
    );
}
