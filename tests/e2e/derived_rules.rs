//! The rules that are worked out from instructions, against the tables of real binaries.

use std::{collections::BTreeMap, fs::File, path::Path};

use binaries::{
    Binaries, CodeMiss, WorkBudget,
    unwind::{RegisterRules, Rule, Saved},
};

use crate::support::SampledAddress;

#[derive(Debug, Default)]
struct Tally {
    addresses: usize,
    derived: usize,
    /// One rule uses the frame pointer and the other the stack pointer, which only a sample could compare.
    incomparable: usize,
    wrong: Vec<String>,
}

/// Whether following `derived` gives what `truth` does. A register may be given up.
fn agrees(derived: RegisterRules, truth: RegisterRules) -> bool {
    // Tables keep the rule of a register after it has been popped, and some add it only after later pushes.
    let may_be_either = |it| matches!(it, Saved::Unchanged | Saved::Lost);
    let is_same = |ours: Saved, theirs: Saved| {
        ours == theirs
            || may_be_either(ours) && !is_live(theirs, truth)
            || theirs == Saved::Unchanged
    };
    derived.cfa == truth.cfa
        && (derived.frame_pointer == Saved::Lost
            || is_same(derived.frame_pointer, truth.frame_pointer))
}

/// Whether the place where a register is saved is still on the stack.
fn is_live(saved: Saved, rules: RegisterRules) -> bool {
    matches!(saved, Saved::AtCfa(offset) if offset + rules.cfa.offset >= 0)
}

fn compare(path: &Path, sampled: &[SampledAddress], tally: &mut Tally) {
    let mut binaries = Binaries::default();
    let file = File::open(path).unwrap();
    let loaded = binaries.loader.load(file.try_clone().unwrap(), path, None).unwrap().unwrap();
    let binary = binaries.adopt(&loaded);
    for &SampledAddress { address, is_caller, .. } in
        sampled.iter().filter(|it| *it.frame.module == *binary.contents.module)
    {
        let Some(Rule::Table(truth)) =
            binary.look_up(address, &WorkBudget::default()).unwrap().rule
        else {
            continue;
        };
        let rule = loop {
            match binary.derive_rule(address, is_caller, &WorkBudget::default()) {
                Ok(rule) => break rule,
                Err(CodeMiss::Needs(request)) => binary.add_code(request.read(Some(&file))),
                Err(CodeMiss::Stop(why)) => break Rule::Stop(why),
            }
        };
        tally.addresses += 1;
        tally.derived += usize::from(!matches!(rule, Rule::Stop(_)));
        match rule {
            Rule::Stop(_) => {}
            Rule::Derived(rules) if rules.cfa.register != truth.cfa.register => {
                tally.incomparable += 1
            }
            Rule::Derived(rules) if agrees(rules, truth) => {}
            _ => tally
                .wrong
                .push(format!("{} {address:#x}: {rule:?}, not {truth:?}", path.display())),
        }
    }
}

#[test]
fn derived_rules_agree_with_the_tables_of_real_binaries() {
    let lab = lab!(parallel);
    let name = lab.unique("real");
    lab.write("work.py", "import json, re\nfor i in range(25000): re.findall('[a-z]+', json.dumps({str(k): [k, 'ab'] for k in range(20)}))");
    lab.run(&format!(
        "mkdir python xz rust; ln -s /usr/bin/python3 python/{name}; ln -s /usr/bin/xz xz/{name}
         rustc -O --edition 2024 -C strip=symbols $SOURCE/workloads/inlined.rs -o rust/{name}"
    ));
    let sampled = lab.sampled_addresses(
        &name,
        &format!("python/{name} work.py; head -c 2000000 /usr/bin/python3 | xz/{name} | xz/{name} -d >/dev/null; rust/{name}"),
    );
    let mut tallies = BTreeMap::<_, Tally>::new();
    let libraries =
        ["libc.so.6", "liblzma.so.5"].map(|it| Path::new("/lib/x86_64-linux-gnu").join(it));
    for path in
        libraries.into_iter().chain(["/usr/bin/python3".into(), lab.path(format!("rust/{name}"))])
    {
        let path = path.canonicalize().unwrap();
        compare(&path, &sampled, tallies.entry(path.clone()).or_default());
    }
    println!("{tallies:#?}");
    let sum = |count: fn(&Tally) -> usize| tallies.values().map(count).sum::<usize>() as f64;
    let derived = sum(|it| it.derived);
    assert!(tallies.values().all(|it| it.addresses > 100), "{tallies:#?}");
    assert!(derived >= 0.99 * sum(|it| it.addresses), "{tallies:#?}");
    assert!(sum(|it| it.wrong.len()) < 0.001 * derived, "{tallies:#?}");
    assert!(sum(|it| it.incomparable) < 0.05 * derived, "{tallies:#?}");
}
