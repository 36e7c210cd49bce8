//! Whole, named stacks for programs that were built without frame pointers.

use crate::support::assert_near;

const MAIN: &str = "*;_start;__libc_start_main*;main;";

#[test]
fn a_known_split_comes_out_right_in_every_format() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let recorded = lab
        .run("profiler record --frequency 997 -o a.folded -o a.trace.zip a.svg -- ./split 6 100");
    let cpu_seconds: f64 = recorded.stdout.trim().parse().unwrap();
    let profile = lab.folded("a.folded");
    for (function, share) in [("heavy", 0.6), ("medium", 0.3), ("light", 0.1)] {
        let stack = format!(
            "split;_start;__libc_start_main;__libc_start_call_main;main;{}{function};spin;*",
            "descend;".repeat(100)
        );
        assert_near(profile.share(&stack), share, 0.03);
    }
    assert_near(profile.total() / (cpu_seconds * 997.0), 1.0, 0.05);
    assert_near(lab.trace("a.trace.zip").total(), profile.total() * 1000.0 / 997.0, 1.0);
    assert!(recorded.stderr.contains("without unpacking"));
    assert!(lab.read("a.svg").contains(&format!("total_samples=\"{}\"", profile.total())));
}

#[test]
fn deep_stacks_are_whole_within_the_cap_and_marked_beyond_it() {
    let lab = lab!();
    lab.compile("split", "split", "");
    lab.record("./split 0.5 3000")
        .with("*;spin;")
        .assert_share(&format!("{MAIN}{}*", "descend;".repeat(3000)), 1.0);
    let cut = lab.run("profiler record --stack-copy 4KiB -o a.folded -- ./split 0.5 3000");
    lab.folded("a.folded").with("*;spin;").assert_share("split;[truncated];descend;descend;*", 1.0);
    assert!(cut.stderr.contains("deeper than --stack-copy"), "{}", cut.stderr);
}

#[test]
fn awkward_shapes_unwind_in_every_kind_of_binary() {
    let lab = lab!(parallel);
    for flags in [
        "",
        "-no-pie",
        "-static -DSTATIC",
        "-static-pie -DSTATIC",
        "-fcf-protection -Wl,-z,now,-z,ibtplt",
    ] {
        lab.compile("shapes", "shapes", flags);
        for (mode, below) in [
            ("in_syscall", "*read;entry_SYSCALL_64*_[k];*"),
            ("in_vdso", "*;__vdso_clock_gettime;*"),
            ("in_prologues", "*"),
            ("in_plt", "*"),
            ("in_signal", "*;__restore_rt;handler;work;*"),
            ("realigned", "work;*"),
            ("over_hole", "work;*"),
        ] {
            let profile = lab.record(&format!("./shapes {mode} 0.3"));
            profile.assert_whole(0.99).assert_share(&format!("{MAIN}{mode};{below}"), 0.5);
            // Starting and ending take a share too, which depends on the host.
            let is_other =
                |stack: &str| ["execve", "_dl_", "do_exit"].iter().any(|it| stack.contains(it));
            profile.only(|it| !is_other(it)).assert_share(&format!("{MAIN}{mode};*"), 0.97);
        }
    }
}

#[test]
fn plt_stubs_have_names() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "-fno-builtin");
    lab.record("./shapes stuck_in_plt 1").assert_share("*;main;stuck_in_plt;toascii@plt;*", 0.9);
}

#[test]
fn threads_reach_their_start() {
    let lab = lab!(parallel);
    // A large thread-local block lies between the stack and the thread pointer, so a hint is set.
    for flags in ["", "-DLARGE_TLS"] {
        lab.compile("shapes", "shapes", flags);
        for mode in ["in_thread", "without_main_thread"] {
            lab.record(&format!("./shapes {mode} 2"))
                .assert_share("shapes;*clone*;start_thread;thread_main;work;*", 0.98);
        }
    }
}

#[test]
fn a_stack_is_finished_or_marked_and_gains_no_caller() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "");
    // Its frame pointer leads to a forged frame, and its instructions to the true one.
    lab.record("./shapes without_table 0.3")
        .with("*;work;*")
        .assert_share(&format!("{MAIN}without_table;no_table;work;*"), 1.0);
    lab.record("./shapes past_forged_return 0.3")
        .with("*;work;*")
        .assert_share("shapes;[truncated];no_return;work;*", 1.0);
    lab.record("./shapes in_fiber 0.3")
        .assert_share("*;plain;work;*", 0.95)
        .assert_none("*;main;*;plain;*");
}

#[test]
fn a_signal_handler_on_its_own_stack_has_its_callers() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "");
    // The first samples show the daemon where the other stack is.
    let profile = lab.record("./shapes on_signal_stack 1").with("*;work;*");
    let whole = format!("{MAIN}on_signal_stack;in_signal;*kill*;__restore_rt;handler;work;*");
    let cut = "shapes;[truncated];*kill*;__restore_rt;handler;work;*";
    assert_eq!(
        profile.with(&whole).total() + profile.with(cut).total(),
        profile.total(),
        "{profile}"
    );
    profile.assert_share(&whole, 0.97);
}

#[test]
fn c_code_that_go_calls_has_its_goroutine() {
    let lab = lab!(parallel);
    lab.run("CGO_ENABLED=1 CC=cc CGO_CFLAGS='-O2 -fomit-frame-pointer' go build -ldflags='-s -w' -o cgo $SOURCE/workloads/cgo.go");
    let profile = lab.record("./cgo");
    let in_c = profile.with("*;runtime.asmcgocall*;*");
    assert!(in_c.total() > 0.1 * profile.total(), "{profile}");
    in_c.assert_share(
        "cgo;runtime.goexit*;main.main;main.inC;*;runtime.cgocall;runtime.asmcgocall*",
        0.97,
    );
    profile.with("*;main.inGo;*").assert_share("*;main.main;main.inGo;main.scramble;*", 0.5);
}

#[test]
fn stock_programs_reach_the_start_of_their_threads() {
    let lab = lab!(parallel);
    lab.write("work.py", "import json, re\nfor i in range(60000): re.findall('[a-z]+', json.dumps({str(k): [k, 'ab'] for k in range(20)}))");
    lab.write(
        "work.pl",
        "my %h; for my $i (1..3000000) { $h{$i % 1000} = join '-', sort split //, $i }",
    );
    for command in [
        "/usr/bin/python3 work.py",
        "/usr/bin/perl work.pl",
        "sh -c 'head -c 8000000 /usr/bin/python3 | /usr/bin/xz -T2 --block-size=1MiB >/dev/null'",
    ] {
        let profile = lab.record(command);
        assert!(profile.total() > 500.0);
        profile.assert_whole(0.99);
        assert!(
            profile.share("*;__libc_start_main;*") + profile.share("*;start_thread;*") > 0.98,
            "{profile}"
        );
    }
}

#[test]
fn go_has_whole_stacks_and_names_even_when_stripped() {
    let lab = lab!(parallel);
    for flags in ["", "-ldflags='-s -w'", "-buildmode=pie -ldflags='-s -w'"] {
        lab.run(&format!("CGO_ENABLED=0 go build {flags} -o deep $SOURCE/workloads/deep.go"));
        let profile = lab.record("./deep");
        profile.assert_whole(0.98).assert_named(0.99);
        let whole = format!(
            "deep;runtime.goexit*;runtime.main;main.main;{}main.leaf;",
            "main.descend;".repeat(600)
        );
        profile.with("*;main.leaf;").assert_share(&whole, 1.0);
        // Go calls the vDSO on its system stack. A tenth of these samples land where it has no frame.
        profile
            .with("*clock_gettime;")
            .assert_share("deep;runtime.goexit*;main.churn;time.Now;*", 0.95);
    }
}

#[test]
fn cpp_and_rust_names_are_demangled() {
    let lab = lab!(parallel);
    lab.run("c++ -O2 $SOURCE/workloads/names.cpp -o cpp; rustc -O --edition 2024 $SOURCE/workloads/names.rs -o rust");
    lab.record("./cpp").assert_share(
        "*;café::Größe<long>::operator[](long);café::Größe<long>::operator()(long);*",
        0.95,
    );
    lab.record("./rust")
        .assert_whole(0.99)
        .assert_share("*;names::main;*names::Cart<*>::total;*", 0.95);
}

#[test]
fn a_stripped_binary_is_named_by_its_own_debug_file_only() {
    let lab = lab!(parallel);
    for flags in ["", "-Wl,--build-id=none"] {
        lab.compile("shapes", "shapes", flags);
        lab.compile("shapes", "other", &format!("{flags} -DWORK=wrong"));
        let symbols = lab.run("nm shapes | grep ' work$'").stdout;
        let start = u64::from_str_radix(&symbols[..16], 16).unwrap();
        lab.run("mkdir -p .debug; objcopy --only-keep-debug shapes .debug/shapes.dbg; objcopy -S --add-gnu-debuglink=.debug/shapes.dbg shapes");
        lab.record("./shapes plain 0.3").assert_share(&format!("{MAIN}plain;work;*"), 0.95);
        lab.run("objcopy --only-keep-debug other .debug/shapes.dbg");
        lab.record("./shapes plain 0.3")
            .assert_whole(0.99)
            .assert_share(&format!("*;shapes+{start:#x};*"), 0.95);
    }
}

#[test]
fn a_perf_map_names_generated_code() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "-fno-omit-frame-pointer");
    let recorded = lab.run(
        "profiler record -o a.folded a.svg -- ./shapes through_jit 0.5 'Shop.Cart add<script>; 2'",
    );
    std::fs::remove_file(format!("/tmp/perf-{}.map", recorded.stdout.split(' ').next().unwrap()))
        .unwrap();
    lab.folded("a.folded")
        .assert_share(&format!("{MAIN}through_jit;Shop.Cart add<script>:_2;work;*"), 0.9);
    assert!(
        lab.read("a.svg").contains("add&lt;script&gt;")
            && !lab.read("a.svg").contains("add<script>")
    );

    let without = lab.run("profiler record -o a.folded -- ./shapes through_jit 0.5");
    lab.folded("a.folded").assert_share(&format!("{MAIN}through_jit;[unknown];work;*"), 0.9);
    assert!(without.stderr.contains("it has no perf map"), "{}", without.stderr);
}
