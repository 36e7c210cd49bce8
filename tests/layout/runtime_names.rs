//! Finds identifiers that name a language runtime.

use std::collections::BTreeSet;

use crate::source::Crate;

const RUNTIMES: [&str; 8] = ["dotnet", "jvm", "java", "python", "nodejs", "coreclr", "ruby", "php"];
/// The one exception. The inferno crate calls the palette that our flame graphs use `Java`.
const INFERNO_PALETTE: [&str; 2] = ["MultiPalette", "Java"];

pub fn find(source: &Crate) -> Vec<String> {
    let mut findings = BTreeSet::new();
    for (location, module) in &source.0 {
        let paths = module.paths.iter().filter(|path| !is_inferno_palette(path));
        for identifier in paths.flatten().chain(module.imports.keys()) {
            if names_a_runtime(identifier) {
                findings.insert(format!("`{identifier}` in crate::{}", location.join("::")));
            }
        }
    }
    findings.into_iter().collect()
}

fn is_inferno_palette(path: &[String]) -> bool {
    path.last_chunk::<2>().is_some_and(|end| *end == INFERNO_PALETTE)
}

/// The name may be part of one word, as in `libjvm`, or two whole words, as in `DotNet`. It may not
/// end inside a second word, or `node_json` would count.
fn names_a_runtime(identifier: &str) -> bool {
    let words = words(identifier);
    RUNTIMES.iter().any(|runtime| {
        words.iter().any(|word| word.contains(runtime))
            || words.windows(2).any(|pair| pair.concat() == *runtime)
    })
}

/// The words of a name in snake case or camel case, in lower case.
fn words(identifier: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in identifier.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

#[test]
fn a_runtime_is_found_in_identifiers_only() {
    let count = |text| find(&Crate::example(&[("lib.rs", text)])).len();
    for text in [
        "struct DotNet;",
        "mod python {}",
        "use runtimes::{a, b::JVMFlags};",
        "use a::B as CoreClr;",
        "fn f() { assert!(attach.libjvm) }",
        "const IS_NODE_JS: bool = true;",
        "fn f() { Language::Java }",
    ] {
        assert_eq!(count(text), 1, "{text}");
    }
    for text in [
        "/// For Java.\nconst NAME: &str = \"dotnet\"; // And Python.",
        "#[cfg(test)] mod tests { fn python() {} }",
        "#[test] fn java() {}",
        "fn node_json(obj_vma: u64) {}",
        "fn f() { Palette::Multi(color::MultiPalette::Java) }",
    ] {
        assert_eq!(count(text), 0, "{text}");
    }
}
