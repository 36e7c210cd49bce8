//! Installs the container systems and the OTLP receiver that the tests start.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

pub const COLLECTOR: &str = "tests/tools/collector";

pub fn install(shell: &Shell, full: bool) -> Result<()> {
    layer(shell, "docker", &["docker.io", "tini"])?;
    layer(shell, "apparmor", &["apparmor"])?;
    collector(shell)?;
    if full {
        layer(shell, "podman", &["podman", "crun", "uidmap", "fuse-overlayfs", "tini"])?;
        let node = ["docker.io", "containernetworking-plugins", "prometheus", "tini"];
        layer(shell, "node", &node)?;
        let kubernetes =
            ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"];
        tools::conda(shell, "kubernetes", &kubernetes)?;
        tools::apt(shell, &["lintian"])?;
    }
    Ok(())
}

/// Unpacks Debian packages, and whatever else they need, for a test to lay over `/usr` and `/etc`.
/// Installing them would start services, and change the host's network.
fn layer(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    tools::once(shell, name, |folder| {
        tools::apt_update(shell)?;
        let root = tools::as_root(shell)?;
        let scratch = shell.create_temp_dir()?;
        let archives = scratch.path();
        shell.create_dir(archives.join("partial"))?;
        cmd!(shell, "env {root...} apt-get install -qq --no-install-recommends --reinstall")
            .args(["--download-only", "-o", "APT::Sandbox::User=root", "-o"])
            .arg(format!("Dir::Cache::archives={}", archives.display()))
            .args(packages)
            .run()?;
        for part in ["usr/bin", "usr/sbin", "usr/lib", "etc"] {
            shell.create_dir(folder.join(part))?;
        }
        for part in ["bin", "sbin", "lib"] {
            std::os::unix::fs::symlink(format!("usr/{part}"), folder.join(part))?;
        }
        for archive in shell.read_dir(archives)? {
            if archive.extension().is_some_and(|it| it == "deb") {
                // `newuidmap` must belong to root.
                cmd!(
                    shell,
                    "env {root...} tar -x --keep-directory-symlink --no-overwrite-dir -C {folder}"
                )
                .stdin(cmd!(shell, "dpkg-deb --fsys-tarfile {archive}").output()?.stdout)
                .quiet()
                .run()?;
            }
        }
        Ok(())
    })
}

/// Go builds it again only if its source has changed.
fn collector(shell: &Shell) -> Result<()> {
    let (go, program) = (tools::go_tools(shell)?, tools::cache(shell)?.join("collector"));
    let build = cmd!(shell, "{go}/go build -C {COLLECTOR} -buildvcs=false -o {program}");
    Ok(build.env("CGO_ENABLED", "0").run()?)
}
