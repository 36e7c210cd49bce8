use serde_json::{Value, json};

use super::{checks::eventually, lab::Lab, process::Running};

/// A runc container as locked down as they come: no capabilities, a user that is not root, a
/// read-only root, and its own PID, mount, network and user namespaces.
pub struct Container<'a> {
    lab: &'a Lab,
    bundle: String,
    cgroup_root: String,
    pub id: String,
    /// That of its first process, as the host sees it.
    pub pid: u32,
    pub runc: Running,
}

pub fn container_config(cgroup: &str, shared: &[&str], command: &[&str]) -> Value {
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        json!({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["mode=1777"]}),
    ];
    mounts.extend(
        shared
            .iter()
            .map(|it| json!({"destination": it, "source": it, "options": ["rbind", "ro"]})),
    );
    let ids = json!([{"containerID": 0, "hostID": 100_000, "size": 65_536}]);
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "process": {"args": command, "cwd": "/", "env": ["PATH=/bin:/usr/bin"], "user": {"uid": 1000, "gid": 1000}, "noNewPrivileges": true},
        "mounts": mounts,
        "linux": {
            "cgroupsPath": cgroup,
            "namespaces": (["pid", "mount", "user", "network", "ipc"].map(|kind| json!({"type": kind}))),
            "uidMappings": ids, "gidMappings": ids,
        },
    })
}

impl Lab {
    /// Runs `command` with `BUNDLE/rootfs` as its root. `ID` in `cgroup` stands for `id`, which is
    /// padded to full length. `shared` are folders of the host that it may read.
    pub fn container(
        &self,
        bundle: &str,
        id: &str,
        cgroup: &str,
        shared: &[&str],
        command: &[&str],
    ) -> Container<'_> {
        let id = format!("{id:0<64}");
        let cgroup_root = self.unique(&format!("profiler-test-{}-{bundle}-", std::process::id()));
        let cgroup = format!("/{cgroup_root}/{}", cgroup.replace("ID", &id));
        let config = container_config(&cgroup, shared, command);
        let points: Vec<_> = config["mounts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{bundle}/rootfs{}", it["destination"].as_str().unwrap()))
            .collect();
        self.run(&format!("mkdir -p {}; chmod 1777 {bundle}/rootfs/tmp", points.join(" ")));
        self.write(&format!("{bundle}/config.json"), config.to_string());
        let mut runc = self.spawn(&format!(
            "runc --root runc run --bundle {bundle} --pid-file {bundle}/pid {bundle}"
        ));
        let pid_file = self.path(format!("{bundle}/pid"));
        eventually("the container starts", || {
            let has_ended = runc.0.try_wait().unwrap().is_some();
            assert!(pid_file.exists() || !has_ended, "runc failed");
            pid_file.exists()
        });
        let pid = std::fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
        std::fs::remove_file(pid_file).unwrap();
        Container { lab: self, bundle: bundle.into(), cgroup_root, id, pid, runc }
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        let Self { bundle, cgroup_root: root, .. } = self;
        self.lab.try_run(&format!("runc --root runc delete --force {bundle}"));
        self.lab.try_run(&format!(
            "find /sys/fs/cgroup/{root} /sys/fs/cgroup/*/{root} -depth -type d -delete"
        ));
    }
}
