//! Which app an interpreter or a virtual machine runs. Other arguments may be secrets, so only the
//! name of a script, archive, module or class is ever kept.

/// Options whose value is the next argument.
const TAKE_A_VALUE: &[&str] = &[
    "-X",
    "-W",
    "-cp",
    "-classpath",
    "--class-path",
    "--module-path",
    "--add-modules",
    "--add-opens",
    "--add-exports",
    "-r",
    "--require",
    "--import",
    "--loader",
    "--runtimeconfig",
    "--depsfile",
    "--roll-forward",
    "--fx-version",
];

pub fn is_host(program: &str) -> bool {
    matches!(program, "dotnet" | "java" | "node" | "nodejs") || program.starts_with("python")
}

pub fn find(program: &str, arguments: &[String]) -> Option<String> {
    let mut words = arguments.iter().skip(1).map(String::as_str);
    while let Some(word) = words.next() {
        let is_short_option = word.starts_with('-') && !word.starts_with("--");
        match word {
            "-p" if program == "java" => drop(words.next()),
            _ if TAKE_A_VALUE.contains(&word) => drop(words.next()),
            // Code on the command line follows.
            "-" | "-e" | "-p" | "-pe" | "--eval" | "--print" => return None,
            _ if program.starts_with("python")
                && is_short_option
                && (word.ends_with('c') || word.starts_with("-c")) =>
            {
                return None;
            }
            _ if word == "exec" || word.starts_with(['-', '@']) => {}
            _ => return word.rsplit('/').next().filter(|name| name.len() <= 128).map(Into::into),
        }
    }
    None
}

#[test]
fn the_app_is_found_among_options_and_code_is_not_kept() {
    let app = |line: &str| {
        let words: Vec<String> = line.split(' ').map(Into::into).collect();
        find(&words[0], &words)
    };
    assert_eq!(app("dotnet exec /srv/Shop.dll --key secret").unwrap(), "Shop.dll");
    assert_eq!(app("java -Xmx1g -cp a.jar:b.jar shop.Main").unwrap(), "shop.Main");
    assert_eq!(app("java -Dkey=secret -jar /srv/shop.jar").unwrap(), "shop.jar");
    assert_eq!(app("python3 -X perf -m shop.web").unwrap(), "shop.web");
    assert_eq!(
        [app("python3 -uc secret()"), app("node -e secret()"), app("node")],
        [None, None, None]
    );
}
