//! C, Go, containers and thread time.

use super::{COMPILER, assert_shares, boot, compile};
use crate::support::{Folded, Lab, assert_near, container_config};

const SIGNED: &str = "-mbranch-protection=standard";
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

#[track_caller]
fn assert_c_split(profile: &Folded) {
    profile.assert_whole_and_named(0.97);
    let path = |name| format!("*;_start;*;main;{}{name};spin;*", "descend;".repeat(20));
    assert_shares(profile, &[(path("heavy"), 0.6), (path("medium"), 0.3), (path("light"), 0.1)]);
}

#[test]
#[ignore = "only with --full"]
fn c_has_its_known_split_however_it_is_built() {
    let lab = lab!();
    let builds = [
        ("with", "-fno-omit-frame-pointer".into()),
        ("without", "-fomit-frame-pointer".into()),
        ("signed", SIGNED.to_string()),
        ("bare", format!("-fomit-frame-pointer {SIGNED} {NO_TABLES}")),
    ];
    builds.iter().for_each(|(name, flags)| compile(&lab, "split", name, flags));
    let script = builds.iter().map(|(name, _)| format!("profile {name} -- {name} 28\n"));
    let console = boot(&lab, "6.1", &[], &String::from_iter(script));
    builds.iter().for_each(|(name, _)| assert_c_split(&console.profile(name)));
}

const SHAPES: [(&str, &str); 10] = [
    ("in_syscall", "*;_start;*;in_syscall;*read;el0t_64_sync_[k];*;vfs_read_[k];*"),
    ("in_vdso", "*;_start;*;main;in_vdso;*"),
    ("in_prologues", "*;_start;*;main;in_prologues;*"),
    ("stuck_in_plt", "*;_start;*;main;stuck_in_plt;toascii@plt;*"),
    ("in_signal", "*;_start;*;in_signal;*;__kernel_rt_sigreturn;handler;work;*"),
    ("on_signal_stack", "*;_start;*;on_signal_stack;in_signal;*;handler;work;*"),
    ("realigned", "*;_start;*;main;realigned;work;*"),
    ("in_fiber", "*;[truncated];*plain;work;*"),
    ("in_thread", "*;start_thread;thread_main;work;*"),
    ("through_jit", "*;_start;*;main;through_jit;[unknown];work;*"),
];

fn check_shapes(series: &str, page_size: &str) {
    let lab = lab!();
    compile(&lab, "shapes", "shapes", &format!("-g -fno-builtin {SIGNED}"));
    compile(
        &lab,
        "shapes",
        "bare",
        &format!("-fno-builtin -fomit-frame-pointer {SIGNED} {NO_TABLES}"),
    );
    let mut script = String::from(
        "show doctor profiler doctor
         show page grep -m 1 KernelPageSize /proc/self/smaps
         profile lines --lines -- shapes plain 3\n",
    );
    for program in ["shapes", "bare"] {
        script
            .extend(SHAPES.map(|(it, _)| format!("profile {program}.{it} -- {program} {it} 2\n")));
    }
    let console = boot(&lab, series, &[], &script);
    console.assert_says("page", page_size);
    console.assert_says("doctor", "ok    sampler");
    console
        .profile("shapes.in_vdso")
        .assert_share("*;now;clock_gettime;__kernel_clock_gettime;*", 0.2);
    console.profile("lines").assert_share("*;plain shapes.c:45;work shapes.c:44;*", 0.9);
    for program in ["shapes", "bare"] {
        for (shape, pattern) in SHAPES {
            // Nothing shows the size of the generated frame to a caller with no frame pointer.
            if program == "bare" && shape == "through_jit" {
                console
                    .profile(&format!("bare.{shape}"))
                    .assert_share("bare;[truncated];*work;*", 0.85);
                continue;
            }
            // The first samples on a signal stack end at the signal.
            let least = if shape == "on_signal_stack" { 0.4 } else { 0.85 };
            console.profile(&format!("{program}.{shape}")).assert_share(pattern, least);
        }
    }
}

#[test]
#[ignore = "only with --full"]
fn awkward_shapes_unwind_with_and_without_tables() {
    check_shapes("6.1", " 4 kB");
}

#[test]
#[ignore = "only with --full"]
fn pages_may_have_16_kib() {
    check_shapes("6.12", " 16 kB");
}

#[test]
#[ignore = "only with --full"]
fn musl_has_no_tables_and_its_own_ways_to_start() {
    let lab = lab!();
    lab.run("cpio --quiet -id '*aarch64-linux-musl/*' < $TOOLS/arm64/base.cpio");
    let libraries = "usr/lib/aarch64-linux-musl";
    let flags = format!(
        "-nostdinc -Iusr/include/aarch64-linux-musl -nostdlib {libraries}/Scrt1.o {libraries}/crti.o"
    );
    let shared = "-Llib/aarch64-linux-musl -lc -Wl,-I/lib/ld-musl-aarch64.so.1";
    for (program, libc) in [("shared", shared), ("static", &format!("-static {libraries}/libc.a"))]
    {
        compile(
            &lab,
            "chain",
            &format!("{program}.chain"),
            &format!("-DIN_LIBC {flags} {libc} -lgcc {libraries}/crtn.o"),
        );
        compile(
            &lab,
            "pool",
            &format!("{program}.pool"),
            &format!("{flags} {libc} -lgcc {libraries}/crtn.o"),
        );
    }
    let script = "for program in shared static; do
            profile $program.chain -- $program.chain
            sleep 6 | profile $program.pool --thread-time -- $program.pool
        done";
    let console = boot(&lab, "6.1", &[], script);
    for program in ["shared", "static"] {
        let chain = console.profile(&format!("{program}.chain"));
        chain.assert_whole(0.97).assert_share("*;main;*;middle;qsort_r;*", 0.5);
        console.profile(&format!("{program}.pool")).assert_whole(0.97);
    }
}

fn build_go(lab: &Lab, workload: &str, uses_c: bool) {
    lab.run(&format!(
        "GOARCH=arm64 CGO_ENABLED={} CC={COMPILER} CGO_CFLAGS='-O2 -fomit-frame-pointer' \
         go build -ldflags=-w -o work/{workload} $SOURCE/workloads/{workload}.go",
        u8::from(uses_c)
    ));
}

#[test]
#[ignore = "only with --full"]
fn go_has_its_known_split_and_its_goroutine_on_any_stack() {
    let lab = lab!();
    build_go(&lab, "split", false);
    build_go(&lab, "deep", false);
    build_go(&lab, "cgo", true);
    let console = boot(
        &lab,
        "6.1",
        &[],
        "profile split --lines -- split 25s; profile deep -- deep; profile cgo -- cgo",
    );
    let split = console.profile("split");
    split.assert_whole_and_named(0.97);
    let path = |name, line| format!("*;main.serve *;main.{name} split.go:{line};main.spin *");
    assert_shares(&split, &[(path("heavy", 20), 0.75), (path("light", 22), 0.25)]);

    let deep = console.profile("deep");
    deep.assert_whole(0.95)
        .with("*;main.descend;*")
        .assert_share("*;runtime.main;main.main;*", 0.97);
    deep.with("*;runtime.nanotime1;*").assert_share("deep;runtime.goexit*", 0.8);
    let in_c = console.profile("cgo").with("*;c_leaf;*");
    in_c.assert_share(
        "*;runtime.main;main.main;main.inC;*;runtime.asmcgocall;*c_middle;c_leaf;*",
        0.95,
    );
}

#[test]
#[ignore = "only with --full"]
fn a_container_and_thread_time() {
    let lab = lab!();
    compile(&lab, "split", "split", SIGNED);
    compile(&lab, "split", "app/rootfs/split", &format!("-static {SIGNED}"));
    compile(&lab, "waits", "waits", SIGNED);
    let id = "7".repeat(64);
    let config = container_config(&format!("/docker/{id}"), &[], &["/split", "600"]);
    lab.write("work/app/config.json", config.to_string());
    let script = "(cd app/rootfs; mkdir proc dev tmp)
        runc run --bundle app --detach app </dev/null
        profile container --duration 28s --container 7777 --pid 1
        runc delete --force app
        profile naps --thread-time -- split 20 5 150
        waits deadlock 600 >/dev/null &
        sleep 2
        profile deadlock --thread-time --duration 3s --pid $!";
    let console = boot(&lab, "6.1", &[], script);
    assert_c_split(&console.profile("container"));

    // The one CPU is shared with the daemon.
    let naps = console.profile("naps").only(|stack| !stack.ends_with(";[waiting for CPU]"));
    naps.assert_whole_and_named(0.97).assert_none("*bpf_*");
    assert_near(
        naps.share("split;_start;*;main;nap;*;hrtimer_nanosleep_[k];*[sleeping];"),
        0.75,
        0.03,
    );
    console.profile("deadlock").assert_share("waits;*;take_both;*;do_futex_[k];*[sleeping];", 0.66);
}
