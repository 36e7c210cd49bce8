//! The tarball, the .deb and the DaemonSet. They hold this build, unless `cargo xtask dist
//! --verify` hands in the real ones.

use serde_json::{Value, json};

use crate::support::{Folded, Lab, Outcome, Running, eventually};

pub fn is_release() -> bool {
    std::env::var_os("PROFILER_TEST_PACKAGES").is_some()
}

/// Puts the packages in `dist`.
pub fn pack(lab: &Lab) {
    lab.run(match is_release() {
        true => "cp -r $PROFILER_TEST_PACKAGES dist",
        false => "$SOURCE/../deploy/package.sh bin/profiler dist 1",
    });
}

/// Also unpacks the tarball in `local`.
fn unpack(lab: &Lab) {
    pack(lab);
    lab.run("mkdir local; tar -C local --strip-components 1 -xf dist/*-x86_64-linux.tar.gz");
}

/// A runc container that runs as root, in a network of its own, with the folder `rootfs`.
struct Machine<'a> {
    lab: &'a Lab,
    name: String,
    runc: Running,
}

impl<'a> Machine<'a> {
    /// `prepare` runs first, and what it mounts only the container sees.
    fn start(lab: &'a Lab, prepare: &str, mut config: Value, more_mounts: Vec<Value>) -> Self {
        let mut mounts = vec![
            json!({"destination": "/proc", "type": "proc", "source": "proc"}),
            json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]}),
            json!({"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance"]}),
            json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]}),
        ];
        mounts.extend(more_mounts);
        config["ociVersion"] = "1.0.2".into();
        config["mounts"] = mounts.into();
        config["linux"]["readonlyPaths"] = json!(["/proc/sys", "/proc/sysrq-trigger"]);
        lab.write("config.json", config.to_string());
        let name = format!("profiler-test-{}", std::process::id());
        let runc = lab.spawn(&format!(
            "unshare --mount sh -ec '{prepare}\nexec runc --root runc run {name}' >log 2>&1"
        ));
        Self { lab, name, runc }
    }

    fn run(&self, command: &str) -> Outcome {
        self.lab.try_run(&format!("runc --root runc exec {} {command}", self.name))
    }

    fn wait_until(&mut self, command: &str) {
        eventually(command, || {
            assert!(self.runc.0.try_wait().unwrap().is_none(), "{}", self.lab.read("log"));
            self.run(command).code == Some(0)
        });
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        self.lab.try_run(&format!("runc --root runc delete --force {}", self.name));
    }
}

fn process(command: &Value, variables: Vec<String>, capabilities: Vec<String>) -> Value {
    json!({
        "args": command, "cwd": "/", "env": variables, "user": {"uid": 0, "gid": 0},
        "capabilities": {"bounding": capabilities, "permitted": capabilities, "effective": capabilities},
    })
}

#[test]
fn the_tarball_profiles_a_program_and_has_its_manual() {
    let lab = lab!(parallel);
    unpack(&lab);
    lab.compile("shapes", "shapes", "");
    lab.run("local/bin/profiler record --frequency 499 -o out.folded -- ./shapes plain 0.4");
    lab.folded("out.folded").assert_share("shapes;_start;*;main;plain;work;*", 0.8);
    lab.run("cd dist; sha256sum --check SHA256SUMS");
    assert!(lab.read("local/share/man/man1/profiler-run.1").contains(r"\-\-config"));
    lab.write(
        "complete",
        "source local/share/bash-completion/completions/profiler
         COMP_WORDS=(profiler run --max-d) COMP_CWORD=2; _profiler profiler --max-d run
         echo $COMPREPLY",
    );
    assert_eq!(lab.run("bash complete").stdout, "--max-disk\n");

    // A static binary must not try to load the module, and a dynamic one must.
    lab.write("nsswitch.conf", "hosts: absent [UNAVAIL=return] files\n");
    lab.write("hosts", "127.0.0.1 node.test\n");
    let outcome = lab.try_run(
        "unshare --mount --net sh -ec 'busybox ip link set lo up
         for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
         local/bin/profiler status --server node.test'",
    );
    let error = outcome.fails(1, "cannot connect to https://node.test").stderr;
    assert_eq!(error.contains("Connection refused"), is_release(), "{error}");
}

#[test]
#[ignore = "only with --full"]
fn lintian_finds_no_error_in_the_deb() {
    let lab = lab!(parallel);
    pack(&lab);
    // A test build needs libraries, which the package does not declare.
    let excused = if is_release() {
        ""
    } else {
        "--suppress-tags undeclared-elf-prerequisites,missing-dependency-on-libc"
    };
    lab.run(&format!("lintian --allow-root --fail-on error {excused} dist/*.deb"));
}

/// systemd boots on a throwaway copy of this host's files, with no units but those of the test.
fn boot(lab: &Lab) -> Machine<'_> {
    lab.write(
        "prepare",
        r"mkdir layers rootfs; mount -t tmpfs none layers; mkdir layers/upper layers/work
          mount -t overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work none rootfs
          cd rootfs
          rm -rf etc/systemd/system usr/lib/systemd/system usr/lib/systemd/system-generators usr/sbin/policy-rc.d
          rm -f var/lib/man-db/auto-update
          mkdir -p etc/systemd/system usr/lib/systemd/system
          for target in sysinit basic multi-user; do echo '[Unit]' > usr/lib/systemd/system/$target.target; done",
    );
    let capabilities = "BPF PERFMON SYS_PTRACE DAC_OVERRIDE CHECKPOINT_RESTORE SYSLOG SYS_NICE SYS_ADMIN \
                        CHOWN FOWNER KILL MKNOD NET_ADMIN SETGID SETPCAP SETUID SYS_CHROOT";
    let config = json!({
        "root": {"path": "rootfs"},
        "process": process(
            &json!(["/lib/systemd/systemd", "--unit=multi-user.target"]),
            ["PATH=/usr/sbin:/usr/bin", "container=runc"].map(Into::into).into(),
            capabilities.split(' ').map(|it| format!("CAP_{it}")).collect(),
        ),
        "linux": {"namespaces": (["pid", "mount", "network", "ipc", "uts", "cgroup"].map(|it| json!({"type": it})))},
    });
    let mounts = vec![
        json!({"destination": "/run", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]}),
        json!({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"}),
        json!({"destination": "/mnt", "source": lab.path(""), "options": ["bind"]}),
    ];
    let mut machine = Machine::start(lab, "sh -e prepare", config, mounts);
    machine.wait_until("systemctl is-active multi-user.target");
    machine
}

#[test]
fn the_deb_profiles_a_program_under_its_hardened_unit() {
    let lab = lab!();
    unpack(&lab);
    lab.compile("shapes", "shapes", "-fno-omit-frame-pointer");
    let mut machine = boot(&lab);
    let install = "sh -c 'dpkg --install /mnt/dist/*_amd64.deb'";
    machine.run(install).ok();
    machine.wait_until("profiler status");
    machine.run("systemctl is-enabled profiler").ok();
    machine.run("systemd-analyze security --threshold 45 profiler").ok();

    // An upgrade keeps the settings, and restarts the daemon.
    let settings = r"frequency = 499\nthread-time = true\nlisten = 7098\n";
    machine.run(&format!("sh -c 'printf \"{settings}\" >> /etc/profiler/profiler.toml'")).ok();
    machine.run(install).ok();
    machine.wait_until("profiler status");
    let status = machine.run("profiler status --json --server localhost").json();
    assert_eq!((&status["frequency_hz"], &status["warnings"]), (&499.into(), &json!([])));

    // The daemon has neither this /home nor this /tmp, where the perf map is.
    let export = |name: &str, arguments: &str| {
        machine.run(&format!("install -o nobody -m 700 /mnt/shapes /home/{name}")).ok();
        machine.run(&format!("setpriv --reuid 65534 /home/{name} {arguments}")).ok();
        machine.run(&format!("profiler export --name {name} -o /mnt/out.folded")).ok();
        lab.folded("out.folded")
    };
    export("jit", "through_jit 0.5 made").assert_share("jit;_start;*;made;work;*", 0.8);
    export("reader", "in_syscall 0.3").assert_share("reader;_start;*;vfs_read_[k];*", 0.7);

    machine.run("dpkg --remove profiler").ok();
    machine.run("sh -ec '! systemctl is-active profiler && test -d /var/lib/profiler'").ok();
    machine.run("dpkg --purge profiler").ok();
    assert_eq!(machine.run("find /etc /var/lib -maxdepth 4 -name 'profiler*'").ok().stdout, "");
}

#[test]
fn the_daemonsets_privileges_are_enough_to_profile_another_container() {
    let lab = lab!();
    lab.compile("shapes", "a/rootfs/app", "-static -DSTATIC -fno-omit-frame-pointer");
    let read = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(sys.stdin))))";
    let documents = lab
        .run(&format!(
            "$TOOLS/python-tools/bin/python -c '{read}' < $SOURCE/../deploy/daemonset.yaml"
        ))
        .json();
    let pod = &documents[1]["spec"]["template"]["spec"];
    let (container, all) = (&pod["containers"][0], |list: &Value| list.as_array().unwrap().clone());
    let security = &container["securityContext"];

    // As in the image, the binary is alone, but for the libraries that a test build needs.
    lab.run(match is_release() {
        true => "mkdir -p rootfs/usr; tar -C rootfs/usr --strip-components 1 -xf $PROFILER_TEST_PACKAGES/*-x86_64-linux.tar.gz",
        false => "mkdir -p rootfs/usr; cp -r bin rootfs/usr; cp --parents $(ldd bin/profiler | grep -o '/[^ ]*') rootfs",
    });
    let mut variables = Vec::from(
        ["PATH=/usr/bin", "PROFILER_NAME=app", "PROFILER_ATTACH=none", "PROFILER_FREQUENCY=499"]
            .map(String::from),
    );
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    // The manifest's own variables need a cluster, which `systems::kubernetes` has.
    variables.push("PROFILER_HOST_NAME=node-1".into());
    let mut added = all(&security["capabilities"]["add"]);
    // As the manifest tells users of Debian's and Ubuntu's kernels to.
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    added.extend((paranoia.trim().parse::<i32>().unwrap() > 2).then(|| "SYS_ADMIN".into()));
    let capabilities = added.iter().map(|it| format!("CAP_{}", text(it))).collect();
    let own_pids = (pod["hostPID"] != true).then_some("pid");
    let namespaces = ["mount", "network", "ipc", "uts", "cgroup"].into_iter().chain(own_pids);
    let mut config = json!({
        "root": {"path": "rootfs", "readonly": security["readOnlyRootFilesystem"]},
        "process": process(&container["command"], variables, capabilities),
        "linux": {"namespaces": Vec::from_iter(namespaces.map(|it| json!({"type": it})))},
    });
    config["process"]["noNewPrivileges"] = (security["allowPrivilegeEscalation"] == false).into();
    let volumes = all(&container["volumeMounts"]).into_iter().map(|it| {
        let folder = lab.path(text(&it["name"]));
        std::fs::create_dir(&folder).unwrap();
        json!({"destination": it["mountPath"], "source": folder, "options": ["bind"]})
    });
    let mut machine = Machine::start(&lab, "", config, volumes.collect());
    machine.wait_until("profiler status");

    lab.run("chown 101000 a/rootfs/app; chmod 700 a/rootfs/app");
    lab.container("a", "aa", "docker/ID", &[], &["/app", "through_jit", "0.5", "made"]).runc.wait();
    machine.run("profiler export --host node-1 --container aa -o /run/profiler/out.folded").ok();
    Folded::parse(&lab.read("socket/out.folded"), ' ')
        .assert_share("app;_start;*;made;work;*", 0.8);
    let doctor = machine.run("profiler doctor --json").json();
    let is_about_pids = |check: &&Value| check["name"] == "/proc";
    let checks = all(&doctor["checks"]);
    // The tests may themselves be in a PID namespace.
    assert!(
        checks.iter().filter(|it| !is_about_pids(it)).all(|it| it["status"] == "ok"),
        "{doctor}"
    );
}
