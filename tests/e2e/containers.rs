//! Containers, seen from the host.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::{Container, Lab, eventually};

const STATIC: &str = "-static -DSTATIC";
const POD: &str = "0a1b2c3d-1111-2222-3333-444455556666";

fn start<'a>(
    lab: &'a Lab,
    bundle: &str,
    id: &str,
    cgroup: &str,
    arguments: &[&str],
) -> Container<'a> {
    lab.compile(
        "shapes",
        &format!("{bundle}/rootfs/app"),
        &format!("{STATIC} -DWORK=work_of_{bundle}"),
    );
    lab.container(bundle, id, cgroup, &[], &[&["/app"], arguments].concat())
}

#[test]
fn two_containers_with_one_path_and_one_pid_stay_apart() {
    let lab = lab!();
    let mut a = start(&lab, "a", "abc1", "docker/ID", &["in_thread", "2"]);
    let daemon = lab.daemon("--frequency 499");
    let mut b = start(&lab, "b", "abc2", "system.slice/docker-ID.scope", &["in_thread", "2"]);
    assert_eq!((a.runc.wait(), b.runc.wait()), (Some(0), Some(0)));
    lab.run("rm -r a b");

    for (container, own, other) in [(&a, "a", "b"), (&b, "b", "a")] {
        let inside =
            daemon.export(&format!("--container {} --pid 1 --name app", &container.id[..4]));
        inside
            .assert_share(&format!("app;*;thread_main;work_of_{own};*"), 0.98)
            .assert_none(&format!("*work_of_{other}*"));
        assert_eq!(daemon.export(&format!("--pid {} --name app", container.pid)).0, inside.0);
        let listed = &daemon.ps(&format!("--container {} --name app", container.id))[0];
        assert_eq!(
            json!([listed["pid"], listed["ns_pid"], listed["container_id"]]),
            json!([container.pid, 1, container.id])
        );
    }
    assert_eq!(
        daemon.ps("--container abc2")[0]["labels"]["unit"],
        format!("docker-{}.scope", b.id)
    );
    let ambiguous = daemon.ask("top --container ABC").fails(1, "fits several");
    assert!(ambiguous.stderr.contains(&a.id) && ambiguous.stderr.contains(&b.id));

    daemon.ask("export --container abc2 -o one.trace.zip").ok();
    let thread = lab.trace("one.trace.zip").with("*!work_of_b;*");
    thread.assert_share("Process app (1);Thread (*);thread!helper;*", 1.0);
    let tid: u32 = thread.0[0].0.split(['(', ')']).nth(3).unwrap().parse().unwrap();
    assert!((2..20).contains(&tid), "{tid} is not the id seen inside");
    daemon
        .export(&format!("--container abc2 --tid {tid} --name app"))
        .assert_share("*;work_of_b;*", 0.98);
    daemon.ask("export --name app -o both.trace.zip").ok();
    let both = lab.trace("both.trace.zip");
    both.with("*!work_of_a;*").assert_share(&format!("Process app ({});*", a.pid), 1.0);
    both.with("*!work_of_b;*").assert_share(&format!("Process app ({});*", b.pid), 1.0);
}

#[test]
fn debug_files_and_perf_maps_are_read_from_inside() {
    let lab = lab!();
    lab.compile(
        "shapes",
        "a/rootfs/app",
        &format!("{STATIC} -fno-omit-frame-pointer -Wl,--build-id=0xaabbccdd"),
    );
    lab.run("cd a/rootfs; mkdir -p usr/lib/debug/.build-id/aa; objcopy --only-keep-debug app usr/lib/debug/.build-id/aa/bbccdd.debug; strip app");
    let daemon = lab.daemon("");
    lab.container("a", "aa", "docker/ID", &[], &["/app", "through_jit", "1", "made inside"])
        .runc
        .wait();
    daemon
        .export("--container aa --name app")
        .assert_share("app;_start;*;through_jit;made inside;work;*", 0.95);
}

#[test]
fn a_debug_link_cannot_lead_out_of_the_container() {
    let lab = lab!();
    lab.compile("shapes", "a/rootfs/app", STATIC);
    lab.run(
        "objcopy --only-keep-debug a/rootfs/app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg a/rootfs/app
         ln -s $PWD/app.dbg a/rootfs/app.dbg; mkdir a/rootfs/.debug; ln -s ../../../app.dbg a/rootfs/.debug/app.dbg
         mkdir -p a/rootfs/usr/lib/debug; mkfifo a/rootfs/usr/lib/debug/app.dbg",
    );
    let daemon = lab.daemon("");
    lab.container("a", "aa", "docker/ID", &[], &["/app", "plain", "0.5"]).runc.wait();
    daemon
        .export("--container aa --name app")
        .assert_whole(0.95)
        .assert_none("*;work;*")
        .assert_share("app;app+0x*", 0.9);
}

#[test]
fn names_come_from_each_runtime_s_files() {
    let lab = lab!();
    let id = |start: &str| format!("{start:0<64}");
    let kubernetes = |prefix: &str, keys: [&str; 3]| {
        json!({"annotations": serde_json::Map::from_iter(
            keys.iter().zip(["web", "shop-1", "prod"]).map(|(key, value)| (format!("io.kubernetes.{key}"), json!(format!("{prefix}-{value}"))))
        )})
    };
    lab.write(
        &format!("var/lib/docker/containers/{}/config.v2.json", id("d1")),
        r#"{"Name": "/docker-web"}"#,
    );
    lab.write(
        &format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json", id("d2")),
        kubernetes(
            "containerd",
            ["cri.container-name", "cri.sandbox-name", "cri.sandbox-namespace"],
        )
        .to_string(),
    );
    lab.write(
        &format!("run/containers/storage/overlay-containers/{}/userdata/config.json", id("d3")),
        kubernetes("crio", ["container.name", "pod.name", "pod.namespace"]).to_string(),
    );
    lab.write(
        "var/lib/containers/storage/overlay-containers/containers.json",
        json!([{"id": id("d4"), "names": ["podman-web"]}]).to_string(),
    );
    lab.write(
        &format!("var/log/containers/kubelet-shop-1_kubelet-prod_kubelet-web-{}.log", id("d5")),
        "",
    );
    // Only the daemon sees these files in their usual places.
    let daemon = lab.daemon_under(
        "unshare --mount sh -c 'mount --bind run /run; mount --bind var /var; exec \"$@\"' -",
        "",
    );

    let slice = format!("kubepods.slice/kubepods-pod{}.slice", POD.replace('-', "_"));
    lab.compile("shapes", "a/rootfs/app", STATIC);
    for (id, runtime, cgroup) in [
        ("d1", "docker", "docker/ID".to_owned()),
        ("d2", "containerd", format!("{slice}/cri-containerd-ID.scope")),
        ("d3", "crio", format!("kubepods/besteffort/pod{POD}/crio-ID")),
        ("d4", "podman", "machine.slice/libpod-ID.scope".to_owned()),
        ("d5", "kubelet", format!("kubepods/pod{POD}/ID")),
    ] {
        let mut container = lab.container("a", id, &cgroup, &[], &["/app", "plain", "0.3"]);
        container.runc.wait();
        assert_eq!(
            daemon.ps(&format!("--container {runtime}-web --pid 1"))[0]["container_id"],
            container.id
        );
        if cgroup.contains("kubepods") {
            let labels = &daemon
                .ps(&format!("--pod '{runtime}-shop-*' --where namespace={runtime}-prod"))[0]["labels"];
            assert_eq!(
                json!([labels["pod_id"], labels["container_id"]]),
                json!([POD, container.id])
            );
        }
    }
    assert_eq!(daemon.ps("--pod 0a1b2c3d --name app").len(), 3);
}

#[test]
fn short_processes_in_a_container_keep_their_names_and_labels() {
    let lab = lab!();
    lab.compile("shapes", "a/rootfs/app", STATIC);
    lab.run("mkdir a/rootfs/bin; cp /bin/busybox a/rootfs/bin/sh");
    let daemon = lab.daemon("");
    let script = "i=0; while [ $i -lt 200 ]; do /app plain 0.02; i=$((i + 1)); done";
    lab.container("a", "aa", "docker/ID", &[], &["/bin/sh", "-c", script]).runc.wait();
    for _ in 0..30 {
        lab.container("a", "bb", "docker/ID", &[], &["/app", "plain", "0.02"]).runc.wait();
    }
    let identity = |about: std::fs::Metadata| (about.dev(), about.ino());
    let root = identity(lab.path("a/rootfs").metadata().unwrap());
    lab.run("rm -r a");

    let all = daemon.export("--name app");
    let [looped, brief] =
        ["aa", "bb"].map(|id| daemon.export(&format!("--name app --container {id}")));
    looped.assert_named(0.95).assert_whole(0.95);
    brief.assert_named(0.9);
    assert!(all.total() > 400.0 && looped.total() + brief.total() >= 0.98 * all.total());
    let holds_a_mount = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap();
        descriptors.filter_map(|it| it.ok()?.path().metadata().ok()).any(|it| identity(it) == root)
    };
    eventually("no container's root is held", || !holds_a_mount());
}

#[test]
fn an_overlay_root_works_for_processes_that_are_gone() {
    let lab = lab!();
    lab.compile("shapes", "lower/app", "");
    lab.run("mkdir upper merged");
    let profile = lab.record(
        "unshare --mount sh -ec 'mount -t tmpfs none upper; mkdir upper/files upper/work
         mount -t overlay -o lowerdir=lower,upperdir=upper/files,workdir=upper/work overlay merged
         for i in $(seq 50); do merged/app plain 0.005; done; chmod 700 merged/app; merged/app plain 0.25'",
    );
    profile.with("app;*").assert_named(0.95).assert_share("*;plain;work;*", 0.7);
}
