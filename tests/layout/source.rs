//! Reads a crate's modules as tokens, and notes what each one defines, imports and mentions.
//!
//! Comments, strings and code that is compiled only for tests are left out. Working on tokens, and
//! not on a syntax tree, means that the arguments of macros are seen too.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

/// The segments of a path such as `super::store::Reader`.
pub type Segments = Vec<String>;

/// The modules of a crate, by their path from its root. The root's path is empty.
#[derive(Default)]
pub struct Crate(pub BTreeMap<Segments, Module>);

#[derive(Default)]
pub struct Module {
    pub defined: BTreeSet<String>,
    /// The names that `use` brings in, each with the path that it stands for.
    pub imports: BTreeMap<String, Segments>,
    /// The paths of `use path::*`, without the star.
    pub globs: Vec<Segments>,
    /// Every path in a `use` or in the code. A lone identifier is a path of one segment.
    pub paths: Vec<Segments>,
}

/// Gives the text of a file by its path under `src`, or `None` if there is no such file.
type Files<'a> = &'a dyn Fn(&str) -> Option<String>;

const DEFINING_KEYWORDS: [&str; 7] = ["fn", "struct", "enum", "trait", "type", "const", "static"];

impl Crate {
    pub fn read(files: Files<'_>) -> Self {
        let mut source = Self::default();
        source.scan_file(&[], &["lib.rs".into()], files);
        source
    }

    /// A crate for a test of these checks, from the name and the text of each file.
    pub fn example(files: &[(&str, &str)]) -> Self {
        Self::read(&|wanted| {
            files.iter().find(|(name, _)| *name == wanted).map(|(_, text)| text.to_string())
        })
    }

    fn scan_file(&mut self, module: &[String], candidates: &[String], files: Files<'_>) {
        let text = candidates.iter().find_map(|name| files(name));
        let text = text.unwrap_or_else(|| panic!("none of {candidates:?} exists"));
        self.scan(module, text.parse().unwrap(), files);
    }

    fn module(&mut self, path: &[String]) -> &mut Module {
        self.0.entry(path.to_vec()).or_default()
    }

    fn scan(&mut self, module: &[String], stream: TokenStream, files: Files<'_>) {
        self.module(module);
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        loop {
            rest = match rest {
                [] => return,
                [hash, bang, attribute, ..]
                    if is(hash, "#") && is(bang, "!") && is_for_tests(attribute) =>
                {
                    return;
                }
                [hash, attribute, after @ ..] if is(hash, "#") && is_for_tests(attribute) => {
                    skip_item(after)
                }
                [keyword, TokenTree::Ident(name), body, after @ ..] if is(keyword, "mod") => {
                    let child = [module, &[name.to_string()]].concat();
                    self.module(module).paths.push(vec![name.to_string()]);
                    if let TokenTree::Group(body) = body {
                        self.scan(&child, body.stream(), files);
                    } else {
                        let stem = child.join("/");
                        let candidates = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
                        self.scan_file(&child, &candidates, files);
                    }
                    after
                }
                // `use<T>` is a bound on a return type, and no import.
                [keyword, next, ..] if is(keyword, "use") && !is(next, "<") => {
                    let end = rest.iter().position(|token| is(token, ";")).unwrap();
                    self.module(module).add_use(&[], &rest[1..end]);
                    &rest[end..]
                }
                [TokenTree::Group(group), after @ ..] => {
                    self.scan(module, group.stream(), files);
                    after
                }
                [TokenTree::Ident(word), after @ ..] => {
                    let module = self.module(module);
                    if let Some(TokenTree::Ident(name)) = after.first()
                        && DEFINING_KEYWORDS.iter().any(|keyword| word == keyword)
                    {
                        module.defined.insert(name.to_string());
                    }
                    let (path, after) = split_path(rest);
                    module.paths.push(path);
                    after
                }
                [_, after @ ..] => after,
            };
        }
    }
}

impl Module {
    /// Takes one tree of a `use`, such as `a::{self, b as c, d::*}`.
    fn add_use(&mut self, prefix: &[String], tree: &[TokenTree]) {
        let mut path = prefix.to_vec();
        let mut alias = None;
        for (index, token) in tree.iter().enumerate() {
            match token {
                TokenTree::Group(branches) => {
                    let branches: Vec<_> = branches.stream().into_iter().collect();
                    for branch in branches.split(|token| is(token, ",")) {
                        self.add_use(&path, branch);
                    }
                    return;
                }
                _ if is(token, "*") => {
                    self.paths.push([&path[..], &["*".into()]].concat());
                    self.globs.push(path);
                    return;
                }
                _ if is(token, "as") => {
                    alias = Some(tree[index + 1].to_string());
                    break;
                }
                TokenTree::Ident(segment) if segment != "self" || path.is_empty() => {
                    path.push(segment.to_string())
                }
                _ => {}
            }
        }
        // An empty tree is what follows a trailing comma.
        if let Some(last) = path.last().filter(|_| !tree.is_empty()) {
            self.imports.insert(alias.unwrap_or(last.clone()), path.clone());
            self.paths.push(path);
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

/// Whether this is the part in brackets of an attribute such as `#[cfg(test)]` or `#[test]`.
fn is_for_tests(attribute: &TokenTree) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["[test]", "[cfg(test)]", "[cfg(all(test,", "[tokio::test"]
        .iter()
        .any(|start| text.starts_with(start))
}

/// Returns the tokens after the item, statement or field that `tokens` starts with.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let mut words = tokens.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
    let first = words.find(|word| !is(word, "pub")).map(ToString::to_string).unwrap_or_default();
    let is_function = words.next().is_some_and(|word| is(word, "fn"));
    let ends_item = |token: &TokenTree| match &*first {
        "use" | "let" | "const" | "static" | "type" if !is_function => is(token, ";"),
        "const" | "async" | "unsafe" | "fn" | "mod" | "impl" | "struct" | "enum" | "trait" => {
            is(token, ";") || is_group(token, Delimiter::Brace)
        }
        _ => is(token, ";") || is(token, ",") || is_group(token, Delimiter::Brace),
    };
    tokens.iter().position(ends_item).map_or(&[], |end| &tokens[end + 1..])
}

/// Splits off the path that `tokens` starts with.
fn split_path(tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let mut path = vec![tokens[0].to_string()];
    let mut rest = &tokens[1..];
    while let [TokenTree::Punct(first), second, TokenTree::Ident(segment), after @ ..] = rest
        && (first.as_char(), first.spacing()) == (':', Spacing::Joint)
        && is(second, ":")
    {
        path.push(segment.to_string());
        rest = after;
    }
    (path, rest)
}
