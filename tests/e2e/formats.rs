//! Each format, as the tool that it is for reads it.

use std::collections::BTreeMap;

use crate::support::{Folded, assert_near, now};

/// The output of `pprof -traces` has, for each sample, its labels and then its frames from the leaf.
fn pprof_stacks(traces: &str) -> BTreeMap<String, f64> {
    let mut stacks = BTreeMap::new();
    for sample in traces.split("-----------+").skip(1) {
        let (labels, frames): (Vec<_>, Vec<_>) =
            sample.lines().skip(1).map(str::trim).partition(|line| line.contains(":  "));
        let Some((count, leaf)) = frames.first().and_then(|it| it.split_once(' ')) else {
            continue;
        };
        let process = labels.iter().find_map(|it| it.strip_prefix("process:")).unwrap().trim();
        let frames = frames[1..].iter().rev().copied().chain([leaf.trim()]);
        let names = frames.map(|frame| frame.trim_end_matches(" (inline)"));
        let stack: Vec<_> = [process].into_iter().chain(names).collect();
        *stacks.entry(stack.join(";")).or_default() += count.parse::<f64>().unwrap();
    }
    // A short wait can have time and no samples.
    stacks.retain(|_, count| *count > 0.0);
    stacks
}

fn without_suffixes(folded: &Folded) -> BTreeMap<String, f64> {
    folded.0.iter().map(|(stack, count)| (stack.replace("_[k]", ""), *count)).collect()
}

#[test]
fn pprof_has_blocked_time_too() {
    let lab = lab!(parallel);
    let name = lab.unique("split");
    lab.compile("split", &name, "");
    let daemon = lab.daemon(&format!("--thread-time --name {name}"));
    lab.run(&format!("./{name} 1 3 100"));
    // Waits are rounded to samples in the order of their stacks, which inlined frames would change.
    daemon.ask("export --thread-time --no-inline -o a.pb.gz a.folded").ok();
    let folded = lab.folded("a.folded");
    folded.assert_share("*;nap;*;[sleeping];", 0.2);
    let traces = lab.run("go tool pprof -sample_index samples -traces a.pb.gz").stdout;
    assert_eq!(pprof_stacks(&traces), without_suffixes(&folded));
    assert!(lab.run("go tool pprof -top a.pb.gz").stdout.contains("Type: wall"));
}

#[test]
fn all_formats_agree() {
    let lab = lab!(parallel);
    let [shapes, other] = ["shapes", "other"].map(|prefix| lab.unique(prefix));
    lab.compile("shapes", &shapes, "");
    let daemon = lab.daemon(&format!("--frequency 500 --name {other} --name {shapes}"));
    let began = now();
    lab.run(&format!("cp {shapes} {other}; ./{other} plain 0.6; ./{shapes} in_syscall 0.2"));
    daemon
        .ask(&format!(
            "export --from {began} -o a.folded a.svg a.trace.zip a.pb.gz a.speedscope.json"
        ))
        .ok();
    let folded = lab.folded("a.folded");
    folded
        .assert_share(&format!("{other};*;plain;work;*"), 0.5)
        .assert_share(&format!("{shapes};*_[k];*"), 0.05);
    let (samples, millis) = (folded.total(), 2.0 * folded.total());

    assert_near(lab.trace("a.trace.zip").total(), millis, 0.01);
    assert!(lab.read("a.svg").contains(&format!(r#"total_samples="{samples}""#)));

    let traces = lab.run("go tool pprof -sample_index samples -traces a.pb.gz");
    assert_eq!(traces.stderr, "");
    assert_eq!(pprof_stacks(&traces.stdout), without_suffixes(&folded));
    let top = lab.run("go tool pprof -unit ms -top a.pb.gz").stdout;
    assert!(top.contains("Type: cpu") && top.contains(&format!("of {millis}ms total")), "{top}");

    let table = lab.browse("speedscope", "a.speedscope.json").json();
    let processes = [&*other, &*shapes].map(|name| (name, format!("{name};*")));
    let functions = ["work", "plain"].map(|name| (name, format!("*;{name};*")));
    for (name, pattern) in processes.into_iter().chain(functions) {
        let row = table.as_array().unwrap().iter().find(|row| row[2] == name);
        let millis = 2.0 * folded.with(&pattern).total();
        let shown = if millis < 1000.0 {
            format!("{millis:.2}ms")
        } else {
            format!("{:.2}s", millis / 1000.0)
        };
        assert!(
            row.is_some_and(|row| row[0].as_str().unwrap().starts_with(&shown)),
            "{name} has {shown}: {table}"
        );
    }
}

#[test]
fn standard_output_gets_the_profile_and_nothing_else() {
    let lab = lab!(parallel);
    lab.compile("split", "split", "");
    let told = lab.run("profiler record -o - out.folded --format Folded -- ./split 0.3");
    assert_eq!(told.stdout, lab.read("out.folded"));
    assert!(told.stderr.contains("Wrote standard output") && told.stdout.contains(";spin "));
    lab.try_run("profiler export -o -").fails(2, "--format");
    lab.try_run("profiler export --data-dir $SOURCE/fixtures/format-1 -o - --format png")
        .fails(2, "svg");
}
