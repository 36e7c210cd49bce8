//! Spells methods as .NET developers know them: `Shop.Cart.Add(int32)`, in the module `Shop.Core`.

use model::{Frame, FrameKind};

use super::nettrace::Method;

/// Starts a name in the code map that is already `MODULE NUL METHOD`.
const SPELLED: char = '\0';
pub const RUNTIME_LIBRARY: &str = "libcoreclr.so";
pub const RUNTIME_MODULE: &str = "coreclr";

pub fn stub() -> Frame {
    Frame::new(FrameKind::Managed, "[stub]", RUNTIME_MODULE, None)
}

pub fn assembly(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or(path);
    let name = [".ni.dll", ".dll", ".exe"]
        .iter()
        .find_map(|extension| file.strip_suffix(extension))
        .unwrap_or(file);
    &name[..name.floor_char_boundary(255)]
}

pub fn spell(method: &Method, assembly: &str) -> String {
    let Method { class, name, signature, .. } = method;
    if class.is_empty() && signature.is_empty() {
        return format!("{SPELLED}{RUNTIME_MODULE}{SPELLED}[stub] {name}");
    }
    // Two spaces stand where the name would be: `instance void  (int32)`.
    let parameters = signature
        .find("  (")
        .map(|at| at + 2)
        .or_else(|| signature.find('('))
        .map_or("", |at| &signature[at..]);
    let dot = if class.is_empty() { "" } else { "." };
    format!("{SPELLED}{assembly}{SPELLED}{class}{dot}{name}{}", without_keywords(parameters))
}

/// Takes a name from `spell`.
pub fn is_dynamic(name: &str) -> bool {
    name.contains("\0dynamicClass.")
}

fn without_keywords(text: &str) -> String {
    ["value class ", "valuetype ", "class "]
        .iter()
        .fold(text.into(), |text: String, keyword| text.replace(keyword, ""))
}

/// Takes a name from `spell`, or from a perf map.
pub fn frame(name: &str) -> Frame {
    let spelled = name
        .strip_prefix(SPELLED)
        .and_then(|it| it.split_once(SPELLED))
        .map(|(module, method)| (module, method.into()));
    let (module, method) = spelled.or_else(|| from_perf_map(name)).unwrap_or_else(|| {
        // `stub<7> Kind<Owner>`, or one of the older forms without the word.
        let kind = name
            .strip_prefix("stub")
            .and_then(|it| it.split_once(' '))
            .map_or(name, |(_, kind)| kind);
        (RUNTIME_MODULE, format!("[stub] {kind}"))
    });
    Frame::new(FrameKind::Managed, &without_addresses(&method), module, None)
}

/// The signature of a dynamic method gives a type by the address of its method table, which differs
/// in each process. An event has only `pMT: ADDRESS`, and a perf map has `Name /* MT: ADDRESS */`.
fn without_addresses(name: &str) -> String {
    let replace = |text: &str, before: &str, after: &str, replacement: &str| {
        let mut parts = text.split(before);
        let mut out = String::from(parts.next().unwrap_or_default());
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == 'x');
            out += replacement;
            out += rest.strip_prefix(after).unwrap_or(rest);
        }
        out
    };
    replace(&replace(name, "pMT: ", "", "?"), " /* MT: ", " */", "")
}

/// From `instance void [Shop.Core] Shop.Cart::Add(class [System.Runtime]System.String)[OptimizedTier1]`.
/// The method's own assembly is the only one that a space follows.
fn from_perf_map(line: &str) -> Option<(&str, String)> {
    let (before_name, _) = line.split_once("::")?;
    let end = before_name.rmatch_indices("] ").map(|(at, _)| at).find(|&at| {
        line[..at].rfind('[').is_some_and(|start| start + 1 < at && line[..start].ends_with(' '))
    })?;
    let assembly = &line[line[..end].rfind('[')? + 1..end];
    let method = &line[end + 2..];
    let method = &method[..=method.rfind(')')?];
    Some((assembly, without_keywords(&without_assemblies(method)).replacen("::", ".", 1)))
}

/// Drops each `[Assembly]` that stands before a type's name.
fn without_assemblies(text: &str) -> String {
    let mut parts = text.split('[');
    let mut out = String::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_once(']').filter(|(_, rest)| {
            out.ends_with([' ', '(', ',', '<']) && rest.starts_with(char::is_alphabetic)
        }) {
            Some((_, rest)) => out += rest,
            None => out = out + "[" + part,
        }
    }
    out
}
