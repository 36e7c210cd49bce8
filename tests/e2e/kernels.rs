//! Real profiles on older kernels, whose verifiers are stricter, and with settings that only a VM may change.

use crate::support::{Folded, Lab, assert_near, part_of};

/// Boots with the programs in `root/bin`, and gives what `init` printed. A guest that dies fails the test.
fn boot(lab: &Lab, series: &str, init: &str, cpus: u32) -> String {
    lab.run(&format!(
        "cp bin/profiler /bin/busybox root/bin; install $SOURCE/workloads/{init} root/init
         programs='/usr/bin/unshare /usr/bin/setpriv'
         cp --parents $programs $(ldd bin/profiler $programs | grep -o '/[^ ]*[.]so[^ ]*' | sort -u) root
         cd root; find . | cpio --quiet -o -H newc > ../initramfs",
    ));
    // With a thread for each CPU, QEMU before 8.1 can keep running code that the guest has replaced.
    // Linux then dies on a stale `int3` when it patches itself, as it does for hotplug and perf events.
    let console = lab.run(&format!(
        "timeout 400 qemu-system-x86_64 -accel tcg,thread=single -smp {cpus} -m 768 -nic none -nographic -no-reboot -initrd initramfs \
         -kernel $PROFILER_TEST_KERNELS/vmlinuz-{series} \
         -append 'console=ttyS0 loglevel=1 no_console_suspend oops=panic panic=-1 maxcpus=2' </dev/null"
    ));
    let console = console.stdout.replace('\r', "");
    assert!(console.contains("=== end\n"), "the guest died:\n{console}");
    console
}

fn check_kernel(series: &str) {
    let lab = lab!();
    lab.compile("split", "root/bin/split", "");
    lab.compile("shapes", "root/bin/shapes", "");
    lab.compile("waits", "root/bin/waits", "");
    lab.run("CGO_ENABLED=0 go build -o root/bin/deep $SOURCE/workloads/deep.go");
    lab.run("cp $TOOLS/apparmor/sbin/apparmor_parser root/bin");
    // Emulated CPUs take turns, and one misses its timer's ticks while another runs.
    let console = boot(&lab, series, "vm-init.sh", 1);
    let part = |name: &str| part_of(&console, name);
    let profile = |name: &str| {
        assert!(part(&format!("{name} log")).contains("Wrote"), "{}", part(&format!("{name} log")));
        Folded::parse(part(name), ' ')
    };
    let says = |name: &str, text: &str| assert!(part(name).contains(text), "{}", part(name));

    says("doctor", &format!("ok    kernel: Linux {series}."));
    says("doctor", "ok    sampler");
    let split = profile("split");
    split.assert_whole(0.98);
    for (function, share) in [("heavy", 0.6), ("medium", 0.3), ("light", 0.1)] {
        assert_near(
            split.share(&format!("split;_start;*;main;{}{function};spin;*", "descend;".repeat(30))),
            share,
            0.08,
        );
    }
    profile("syscall")
        .assert_share("shapes;_start;*;in_syscall;read;entry_SYSCALL_64*;vfs_read_[k];*", 0.7);
    profile("hole").assert_share("shapes;_start;*;over_hole;work;*", 0.8);
    profile("go").assert_share("deep;runtime.goexit*", 0.7);
    // The one CPU is shared with the daemon, which takes seconds to start when it is emulated.
    profile("naps")
        .assert_none("*bpf_*")
        .only(|stack| !stack.ends_with(";[waiting for CPU]"))
        .assert_share("split;_start;*;main;nap;*;hrtimer_nanosleep_[k];*[sleeping];", 0.7);
    profile("deadlock").assert_share("waits;*;take_both;*;do_futex_[k];*[sleeping];", 0.66);
    // On one CPU, one of the two always waits. That is timed, while an emulated timer misses CPU time.
    let is_wait = |it: &str| it.ends_with(";[sleeping]") || it.ends_with(";[waiting for CPU]");
    // `taskset` waits too, for as long as the emulated daemon takes to read it.
    let waited = profile("ping-pong").with("waits;*").only(is_wait);
    assert!((1.9..3.4).contains(&(waited.total() / 199.0)), "{}", part("ping-pong"));
    waited.assert_share("*;p*ng;*", 0.5);
    // Three threads have waited for the four seconds since each step, and not for its length.
    for step in ["step 3600", "step -7200"] {
        let listing: serde_json::Value = serde_json::from_str(part(step)).unwrap();
        let seconds = listing[0]["time_ns"].as_f64().unwrap() / 3e9;
        assert!((3.5..15.0).contains(&seconds), "{seconds} after {step}");
    }
    profile("kernel-threads")
        .assert_share("kworker*;kthread_[k];worker_thread_[k];*", 0.8)
        .assert_none("*[truncated]*");
    profile("container").assert_share("shapes;_start;*;plain;work;*", 0.8);

    says("doctor", "ok    other processes");
    says("apparmor", "FAIL  other processes: AppArmor's profile container hides");
    says("apparmor log", "apparmor=unconfined");
    says("paranoid", "FAIL  perf events: perf_event_paranoid is 3");
    profile("hidden").assert_share("shapes;_start;*;in_syscall;read;[unknown]_[k];", 0.7);
    says("hidden log", "kptr_restrict=1");
    says("lockdown", "FAIL  lockdown");
    says("unlisted lockdown", "FAIL  lockdown");
}

#[test]
fn linux_6_1() {
    check_kernel("6.1");
}

#[test]
#[ignore = "only with --full"]
fn linux_6_12() {
    check_kernel("6.12");
}

fn check_faults(series: &str) {
    let lab = lab!();
    lab.compile("shapes", "root/bin/shapes", "");
    let console = boot(&lab, series, "vm-faults.sh", 3);
    println!("{console}");
    let counter = |part: &str, name: &str| {
        let status: serde_json::Value = serde_json::from_str(part_of(&console, part)).unwrap();
        status["counters"][name].as_f64().unwrap()
    };
    // Each was asked for by the time at which it ran. An emulated timer can miss ticks.
    for name in ["returned", "new", "woken"] {
        let profile = Folded::parse(part_of(&console, name), ' ');
        assert!(profile.total() > 40.0, "{name}");
        profile.assert_share("*;_start;*;main;plain;work;*", 0.6);
    }
    // The new CPU was busy for a second before the daemon could know of it.
    let unwatched = counter("after", "cpu_unwatched") - counter("before", "cpu_unwatched");
    assert!((150.0..600.0).contains(&unwatched), "{unwatched}");

    assert_eq!(counter("after", "seconds_suspended"), 0.0);
    assert!((1.0..10.0).contains(&counter("roomy", "seconds_suspended")));
    let told = part_of(&console, "gap");
    assert!(told.contains("the host was suspended"));
    let gaps = told.lines().find(|line| line.contains("no history")).unwrap();
    assert_eq!(gaps.matches(" from ").count(), 1);

    assert_eq!(counter("roomy", "memory_sheds"), 0.0);
    assert!(counter("short", "memory_sheds") > 0.0);
}

#[test]
fn cpus_come_and_go_the_host_sleeps_and_memory_runs_short() {
    check_faults("6.1");
}

#[test]
#[ignore = "only with --full"]
fn cpus_come_and_go_on_6_12() {
    check_faults("6.12");
}
