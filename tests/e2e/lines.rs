//! Inlined functions and source lines.

use serde_json::Value;

use crate::support::{Lab, eventually};

const INLINED: &str = "*;main;shop::outer(int);shop::middle(int);shop::inner(int);*";

/// The share of the sampled addresses at which llvm-symbolizer finds the same functions and lines.
fn agreement(lab: &Lab, name: &str, arguments: &str, debug_file: &str) -> f64 {
    let mut sampled = lab.sampled_addresses(name, &format!("./{name} {arguments}"));
    sampled.retain(|it| *it.frame.module == *name);
    lab.write(
        "addresses",
        String::from_iter(sampled.iter().map(|it| format!("{:#x}\n", it.address))),
    );
    let answers = lab
        .run(&format!(
            "llvm-symbolizer --obj={debug_file} --no-demangle --output-style=JSON < addresses"
        ))
        .stdout;
    let mut disagreements = 0;
    let mut inlined = 0;
    for (sampled, answer) in sampled.iter().zip(answers.lines()) {
        // The outermost function is named by its symbol, and a path may be spelt in several ways.
        let describe = |lines: Vec<(String, String, u64)>| {
            let outermost = lines.len() - 1;
            Vec::from_iter(lines.into_iter().enumerate().map(|(depth, (function, file, line))| {
                let file = file.rsplit('/').next().filter(|_| line != 0).map(String::from);
                ((depth < outermost).then_some(function), file, line)
            }))
        };
        let ours = sampled
            .frame
            .lines()
            .into_iter()
            .map(|it| (it.function.to_string(), it.file.to_string(), it.line.into()));
        let answer: Value = serde_json::from_str(answer).unwrap();
        let theirs = answer["Symbol"].as_array().unwrap().iter().map(|it| {
            let function = binaries::demangle(it["FunctionName"].as_str().unwrap());
            (function, it["FileName"].as_str().unwrap().into(), it["Line"].as_u64().unwrap())
        });
        let [ours, theirs] = [ours.collect(), theirs.collect()].map(describe);
        inlined += usize::from(theirs.len() > 1);
        if ours != theirs {
            disagreements += 1;
            println!("{:#x}\n  ours {ours:?}\n  llvm {theirs:?}", sampled.address);
        }
    }
    println!("{disagreements} of {} addresses differ, and {inlined} are inlined", sampled.len());
    assert!(inlined >= 10 && answers.lines().count() == sampled.len());
    1.0 - f64::from(disagreements) / sampled.len() as f64
}

#[test]
fn cpp_agrees_with_llvm_symbolizer_in_each_form_of_dwarf() {
    let lab = lab!(parallel);
    let name = lab.unique("cpp");
    for (version, then) in [
        (4, "true"),
        (5, "objcopy --compress-debug-sections=zlib $it"),
        (5, "objcopy --compress-debug-sections=zstd $it"),
        (5, "objcopy --only-keep-debug $it $it.dbg; objcopy -S --add-gnu-debuglink=$it.dbg $it"),
    ] {
        lab.run(&format!(
            "it={name}; [ -e v{version} ] || c++ -O2 -g -gdwarf-{version} $SOURCE/workloads/inlined.cpp -o v{version}
             rm -f $it; cp v{version} $it; {then}"
        ));
        assert!(
            agreement(&lab, &name, "words", &format!("v{version}")) >= 0.99,
            "{version}: {then}"
        );
    }
}

#[test]
fn rust_agrees_with_llvm_symbolizer() {
    let lab = lab!(parallel);
    let name = lab.unique("rust");
    lab.run(&format!("rustc -O -g --edition 2024 $SOURCE/workloads/inlined.rs -o {name}"));
    assert!(agreement(&lab, &name, "", &name) >= 0.99);
}

#[test]
fn stripped_go_agrees_with_llvm_symbolizer_on_its_dwarf() {
    let lab = lab!(parallel);
    let name = lab.unique("go");
    lab.run(&format!(
        "CGO_ENABLED=0 go build -ldflags=-compressdwarf=false -o whole $SOURCE/workloads/inlined.go; strip whole -o {name}"
    ));
    assert!(agreement(&lab, &name, "", "whole") >= 0.99);
}

#[test]
fn every_format_shows_inlined_functions_and_lines_on_request() {
    let lab = lab!(parallel);
    let name = lab.unique("cpp");
    lab.run(&format!("c++ -O2 -g $SOURCE/workloads/inlined.cpp -o {name}"));
    lab.record(&format!("./{name}")).assert_share(INLINED, 0.9);

    let daemon = lab.daemon(&format!("--frequency 997 --name {name}"));
    // Its lines are there although it is gone at once.
    lab.run(&format!("./{name}; rm {name}"));
    eventually("the lines have been read", || {
        !daemon.ask("top").ok().stderr.contains("may lack inlined")
    });
    let hot_line = "*;shop::outer(int) inlined.cpp:16;shop::middle(int) inlined.cpp:15;shop::inner(int) inlined.cpp:13;*";
    daemon.export("--lines").assert_share(hot_line, 0.9);
    daemon
        .export("--no-inline")
        .assert_share("*;main;shop::outer(int);", 0.9)
        .assert_none("*shop::inner*");
    daemon.export("--no-inline --lines").assert_share("*;shop::outer(int) inlined.cpp:16;", 0.9);

    daemon.ask("export -o a.folded a.svg a.trace.zip a.pb.gz a.speedscope.json").ok();
    lab.folded("a.folded").assert_share(INLINED, 0.9);
    lab.trace("a.trace.zip").assert_share("*shop::middle*shop::inner*", 0.9);
    assert!(
        ["a.svg", "a.speedscope.json"]
            .iter()
            .all(|file| lab.read(file).contains("shop::inner(int)"))
    );
    let top = lab.run("go tool pprof -lines -top a.pb.gz").stdout;
    assert!(top.contains("inlined.cpp:13 (inline)"), "{top}");
    let functions = daemon.ask("top --json -n 0").json();
    let is_inlined = |name: &str| {
        functions.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["inlined"]
            .clone()
    };
    assert_eq!([is_inlined("shop::inner(int)"), is_inlined("shop::outer(int)")], [true, false]);
    assert_eq!(functions[0]["name"], "shop::inner(int)");
    lab.browse("lines", &daemon.link());
}

#[test]
fn damaged_debug_information_costs_only_the_lines() {
    let lab = lab!(parallel);
    lab.run(
        "c++ -O2 -g $SOURCE/workloads/inlined.cpp -o program
         head -c 100000 /dev/zero | tr '\\0' '\\377' > noise; objcopy --update-section .debug_info=noise program",
    );
    lab.record("./program").assert_share("*;main;shop::outer(int);", 0.9);
}

#[test]
fn go_build_takes_an_export_for_its_optimisations() {
    let lab = lab!(parallel);
    lab.run(
        "export CGO_ENABLED=0; cp $SOURCE/workloads/inlined.go .; go build -o program inlined.go
         profiler record --frequency 997 -o a.pb.gz -- ./program",
    );
    // With `-pgo`, `go build` would compile the whole library anew, so its two steps are run by hand.
    let compiled = lab.run(
        "export CGO_ENABLED=0; go tool preprofile -i a.pb.gz -o a.pgo
         go build -gcflags='-pgoprofile=a.pgo -d=pgodebug=1' -o faster inlined.go",
    );
    assert!(
        compiled.stderr.contains("hot-budget check allows inlining for call main.checksum"),
        "{}",
        compiled.stderr
    );
}

#[test]
#[ignore = "only with --full"]
fn go_build_pgo_accepts_an_export() {
    let lab = lab!(parallel);
    lab.run(
        "export CGO_ENABLED=0; cp $SOURCE/workloads/inlined.go .; go build -o program inlined.go
         profiler record --frequency 997 -o a.pb.gz -- ./program
         go build -pgo a.pb.gz -o faster inlined.go; go version -m faster | grep pgo",
    );
}
