//! The rules that are worked out from instructions, against the tables of Debian's libraries.

use std::{fs::File, path::Path};

use super::instructions::{Instruction, decode};
use crate::{
    Binaries, CodeMiss, WorkBudget,
    arch::{RegisterRules, Saved},
    unwind::Rule,
};

/// A register that has been saved may still hold the same value.
fn agrees(derived: RegisterRules, truth: RegisterRules, is_caller: bool) -> bool {
    let is_same = |ours, theirs| {
        let is_in_register = |it| matches!(it, Saved::Unchanged | Saved::InRegister(_));
        ours == theirs || !is_caller && (is_in_register(ours) || is_in_register(theirs))
    };
    derived.cfa == truth.cfa
        && is_same(derived.return_address, truth.return_address)
        && is_same(derived.frame_pointer, truth.frame_pointer)
}

#[test]
fn derived_rules_agree_with_the_tables_of_real_libraries() {
    let [mut addresses, mut derived, mut incomparable] = [0.0; 3];
    let mut wrong = vec![];
    for name in ["ld-linux-aarch64.so.1", "libc.so.6", "libgcc_s.so.1", "libstdc++.so.6"] {
        let path = Path::new("/usr/aarch64-linux-gnu/lib").join(name);
        let (file, bytes) = (File::open(&path).unwrap(), std::fs::read(&path).unwrap());
        let mut binaries = Binaries::default();
        let loaded = binaries.loader.load(file.try_clone().unwrap(), &path, None).unwrap().unwrap();
        let binary = binaries.adopt(&loaded);
        // In these files, offsets and addresses of code are equal.
        for start in loaded.contents.code[0].addresses.clone().step_by(4 * 37) {
            let instruction = decode(&bytes[start as usize..], start);
            let is_caller = instruction == Some(Instruction::Call);
            let address = if is_caller { start + 3 } else { start };
            let rule = binary.look_up(address, &WorkBudget::default()).unwrap().rule;
            // A `nop` is mostly padding, which never runs.
            let is_padding = bytes[start as usize..].starts_with(&0xd503_201f_u32.to_le_bytes());
            let Some(Rule::Table(truth)) = rule.filter(|_| !is_padding) else { continue };
            let rule = loop {
                match binary.derive_rule(address, is_caller, &WorkBudget::default()) {
                    Ok(rule) => break rule,
                    Err(CodeMiss::Needs(request)) => binary.add_code(request.read(Some(&file))),
                    Err(CodeMiss::Stop(why)) => break Rule::Stop(why),
                }
            };
            addresses += 1.0;
            derived += f64::from(!matches!(rule, Rule::Stop(_)));
            match rule {
                Rule::Stop(_) => {}
                Rule::Derived(rules) if rules.cfa.register != truth.cfa.register => {
                    incomparable += 1.0
                }
                Rule::Derived(rules) if agrees(rules, truth, is_caller) => {}
                _ => wrong.push(format!("{name} {address:#x}: {rule:?}, not {truth:?}")),
            }
        }
    }
    let tally =
        format!("{derived} of {addresses}, {incomparable} incomparable, {} wrong", wrong.len());
    println!("{tally}");
    assert!(addresses > 10_000.0 && derived > 0.95 * addresses, "{tally}");
    assert!(incomparable < 0.05 * derived, "{tally}");
    assert!((wrong.len() as f64) < 0.001 * derived, "{tally}: {wrong:#?}");
}
