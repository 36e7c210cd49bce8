//! If the loader can run it, its stacks are whole and named.

use crate::support::Lab;

const CHAIN: &str = "*;_start;*;main;outer;middle;";
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

/// The workloads run for two seconds of CPU time. Half a second gives samples enough.
fn shorten(lab: &Lab, workload: &str) {
    lab.run(&format!("sed 's|2 \\* CLOCKS_PER_SEC|CLOCKS_PER_SEC / 2|' $SOURCE/workloads/{workload}.c > {workload}.c"));
}

#[track_caller]
fn check(lab: &Lab, build: &str, expected: &str) {
    lab.run(build);
    let profile = lab.record("./program");
    // Starting, ending and reading the clock take a share too, which depends on the host.
    let is_other =
        |stack: &str| ["execve", "_dl_", "do_exit", ";clock"].iter().any(|it| stack.contains(it));
    profile.assert_whole(0.97).only(|it| !is_other(it)).assert_share(expected, 0.97);
}

#[test]
fn musl() {
    let lab = lab!(parallel);
    shorten(&lab, "chain");
    for flags in ["", "-static"] {
        check(
            &lab,
            &format!("musl-gcc -O2 -DIN_LIBC {flags} chain.c -o program"),
            &format!("{CHAIN}*"),
        );
    }
    lab.folded("out.folded").assert_named(0.97).assert_share("*;middle;qsort_r;trinkle;*", 0.5);
}

#[test]
fn other_tables_or_none() {
    let lab = lab!(parallel);
    shorten(&lab, "chain");
    for flags in ["-g", "-g -gz", "", "-O0", "-static"] {
        check(
            &lab,
            &format!("cc -O2 {flags} {NO_TABLES} chain.c -o program"),
            &format!("{CHAIN}inner;*"),
        );
    }
}

#[test]
fn names_only_in_minidebuginfo() {
    let lab = lab!(parallel);
    shorten(&lab, "chain");
    let build = "cc -O2 chain.c -o program; objcopy --only-keep-debug program mini; xz mini
                 strip program; objcopy --add-section .gnu_debugdata=mini.xz program";
    check(&lab, build, &format!("{CHAIN}inner;*"));
}

#[test]
fn no_section_headers() {
    let lab = lab!(parallel);
    shorten(&lab, "chain");
    let build =
        "cc -O2 -rdynamic -Dstatic= chain.c -o program; llvm-objcopy --strip-sections program";
    check(&lab, build, &format!("{CHAIN}inner;*"));
}

#[test]
fn code_on_anonymous_pages() {
    let lab = lab!(parallel);
    shorten(&lab, "huge_text");
    check(&lab, "cc -O2 huge_text.c -o program", &format!("{CHAIN}inner;*"));

    // This time the code has moved before the profiler starts.
    lab.run("sed -i 's|CLOCKS_PER_SEC / 2|60 * CLOCKS_PER_SEC|; s|while (clock|write(1, \"\\\\n\", 1); &|' huge_text.c; cc -w -O2 huge_text.c -o program");
    let mut program = lab.spawn("./program");
    program.read_line();
    lab.run(&format!(
        "profiler record --frequency 997 --duration 1s --pid {} -o out.folded",
        program.pid()
    ));
    lab.folded("out.folded").assert_share(&format!("{CHAIN}inner;*"), 0.97);
}

#[test]
fn a_prologue_or_an_epilogue_skips_no_caller() {
    let lab = lab!(parallel);
    shorten(&lab, "jit_prologue");
    check(&lab, "cc -O2 jit_prologue.c -o program", "*;main;jit_caller;*");
    lab.folded("out.folded")
        .assert_share("*;jit_caller;jit_callee;*", 0.3)
        .assert_none("*;main;jit_callee;*");
}
