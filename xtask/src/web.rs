//! The tools that check the web page. The page itself needs none.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const PACKAGES: &[&str] = &[
    "@eslint/js@10.0.1",
    "eslint@10.17.0",
    "globals@17.15.1",
    "playwright-core@1.66.1",
    "prettier@3.10.3",
    "speedscope@1.25.0",
    "typescript@7.1.2",
];

/// The release that was made for Firefox 153. Later ones send commands that Debian's does not know.
const PLAYWRIGHT_FOR_FIREFOX: &str = "playwright-core@1.62.1";

pub struct Node {
    bin: PathBuf,
    modules: PathBuf,
}

impl Node {
    fn install(shell: &Shell) -> Result<Self> {
        let modules = tools::npm(shell, "web-tools", PACKAGES)?;
        Ok(Self { bin: tools::node(shell, 22)?, modules })
    }

    fn tool<'a>(&self, shell: &'a Shell, name: &str) -> Cmd<'a> {
        let Self { bin, modules } = self;
        cmd!(shell, "{bin}/node {modules}/.bin/{name}").env("NODE_PATH", modules)
    }
}

pub fn install_browser(shell: &Shell) -> Result<Node> {
    tools::apt(shell, &["chromium", "fonts-dejavu-core"])?;
    Node::install(shell)
}

pub fn install_firefox(shell: &Shell) -> Result<()> {
    tools::apt(shell, &["firefox-esr"])?;
    tools::npm(shell, "firefox-tools", &[PLAYWRIGHT_FOR_FIREFOX]).map(drop)
}

pub fn lint(shell: &Shell) -> Result<()> {
    let node = Node::install(shell)?;
    let scripts = cmd!(shell, "git ls-files *.js *.mjs").read()?;
    let markup = cmd!(shell, "git ls-files *.css *.html").read()?;
    let format = node.tool(shell, "prettier").args(["--check", "--print-width", "100"]);
    format.args(scripts.lines().chain(markup.lines())).run()?;
    node.tool(shell, "eslint").args(["--max-warnings", "0"]).args(scripts.lines()).run()?;
    Ok(node.tool(shell, "tsc").args(["--project", "profiler-daemon"]).run()?)
}

pub fn bench(shell: &Shell, profiler: &Path) -> Result<()> {
    let (Node { bin, modules }, root) = (install_browser(shell)?, tools::as_root(shell)?);
    let script = "tests/web/frame-time.mjs";
    Ok(cmd!(shell, "env {root...} env NODE_PATH={modules} {bin}/node {script} {profiler}").run()?)
}
