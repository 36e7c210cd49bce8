//! Rules for pieces of assembly.

use std::process::Command;

use proptest::prelude::*;

use super::*;
use crate::arch::{
    Code, CodeSite, Derived, MissingCode, PltEntry, RegisterRules, STACK_POINTER, Saved,
};

struct Bytes(Vec<u8>);

impl Code for Bytes {
    fn at(&self, address: u64) -> Result<&[u8], MissingCode> {
        Ok(self.0.get(address as usize..).unwrap_or_default())
    }
}

fn assemble(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.s"), format!(".arch armv8.5-a\n{source}\n")).unwrap();
    let line =
        "aarch64-linux-gnu-as a.s && aarch64-linux-gnu-objcopy -O binary -j .text a.out a.bin";
    assert!(Command::new("sh").args(["-c", line]).current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("a.bin")).unwrap()
}

/// The frame address, and where the return address and the frame pointer are.
fn describe(rules: Option<RegisterRules>) -> String {
    let Some(RegisterRules { cfa, return_address, frame_pointer, .. }) = rules else {
        return "none".into();
    };
    let place = |saved| match saved {
        Saved::AtCfa(offset) => offset.to_string(),
        Saved::InRegister(number) => format!("x{number}"),
        other => format!("{other:?}"),
    };
    let register = if cfa.register == STACK_POINTER { "sp" } else { "fp" };
    format!("{register}+{} {} {}", cfa.offset, place(return_address), place(frame_pointer))
}

/// At the label `here`, which is a return address if it follows `blr x1`.
fn derived(source: &str) -> String {
    let code = assemble(&format!("start: .long here - start; {source}; .long 0"));
    let address = u32::from_le_bytes(*code.first_chunk().unwrap()).into();
    let is_return_address = source.contains("blr x1; here:");
    let site = CodeSite { address, is_return_address, function: None, entry_point: 0 };
    match derive(&Bytes(code), &site, &mut 0).unwrap() {
        Derived::Rules(rules) => describe(Some(rules)),
        other => format!("{other:?}"),
    }
}

#[test]
fn the_return_address_moves_from_the_link_register_to_the_frame_and_back() {
    let function = "paciasp; stp x29, x30, [sp, -48]!; mov x29, sp; blr x1; \
                    ldp x29, x30, [sp], 48; autiasp; ret";
    let instructions = Vec::from_iter(function.split("; "));
    let at = |index: usize| {
        let (before, after) = instructions.split_at(index);
        derived(&format!("{}; here: {}", before.join("; "), after.join("; ")))
    };
    let (bare, framed) = ("sp+0 x30 Unchanged", "sp+48 -40 -48");
    assert_eq!([0, 1, 2, 3, 4, 5, 6].map(at), [bare, bare, framed, framed, framed, bare, bare]);
}

#[test]
fn frames_of_every_shape() {
    for (source, expected) in [
        ("here: add x0, x0, 1; add sp, sp, 32; ret", "sp+32 x30 Unchanged"),
        ("blr x1; here: ldr x30, [sp], 16; retaa", "sp+16 -16 Unchanged"),
        ("blr x1; here: mov sp, x29; ldp x29, x30, [sp], 32; ret", "fp+32 -24 -32"),
        (
            "blr x1; here: ldp x29, x30, [sp]; mov x12, 0x1110; movk x12, 1, lsl 16; add sp, sp, x12; ret",
            "sp+69904 -69896 -69904",
        ),
        // A tail call through a pointer, and the jump of a `switch`.
        ("blr x1; here: ldp x29, x30, [sp], 16; br x2", "sp+16 -8 -16"),
        ("here: mov x16, x2; br x16", "sp+0 x30 Unchanged"),
        ("here: add x2, x2, w0, sxtb 2; br x2", "Unknown"),
        ("here: ldr x11, 1f; br x11; 1: .quad 0", "sp+0 x30 Unchanged"),
        ("nop; here: mov x8, 139; svc 0", "SignalTrampoline"),
        ("ldp x1, x0, [sp], 16; blr x1; here: mov x8, 93; svc 0", "Root"),
    ] {
        assert_eq!(derived(source), expected, "{source}");
    }
}

#[test]
fn a_call_that_never_returns_takes_no_rule_from_the_next_function() {
    for next in ["ret", "stp x29, x30, [sp, -16]!; blr x2; ldp x29, x30, [sp], 16; ret"] {
        assert_eq!(derived(&format!("blr x1; here: {next}")), "Unknown");
        let prologue = "ret; sub sp, sp, 64; stp x29, x30, [sp, 32]";
        assert_eq!(derived(&format!("{prologue}; blr x1; here: {next}")), "sp+64 -24 -32");
    }
}

#[test]
fn generated_code_is_known_to_be_outside_its_frame() {
    let outside = |source| describe(outside_own_frame(&assemble(source)));
    assert_eq!(outside("stp x29, x30, [sp, -16]!; mov x29, sp"), "sp+0 x30 Unchanged");
    assert_eq!(outside("mov x29, sp; blr x1"), "sp+16 x30 Unchanged");
    assert_eq!(outside("add sp, sp, 32; ret"), "sp+32 x30 Unchanged");
    assert_eq!([outside("ldp x29, x30, [sp], 16; ret"), outside("blr x1; ret")], ["none"; 2]);

    let prologue =
        assemble("sub x9, sp, 20, lsl 12; str xzr, [x9]; sub sp, sp, 48; stp x29, x30, [sp, 32]");
    assert_eq!(
        [8, 12, 16].map(|len| describe(after_prologue(&prologue[..len]))),
        ["sp+0 x30 Unchanged", "sp+48 x30 Unchanged", "sp+48 -8 -16"]
    );
    let epilogue = assemble("ldp x29, x30, [sp, 32]; add sp, sp, 48; cmp sp, x8; b.hi .+8; ret");
    assert_eq!(
        [0, 4, 8].map(|done| describe(in_epilogue(&epilogue[done..], 0, &(0..100)))),
        ["sp+48 -8 -16", "sp+48 x30 Unchanged", "sp+0 x30 Unchanged"]
    );
    let after_calls = ["add sp, sp, 16", "ldp x8, x12, [sp], 16", "ldp x29, x30, [sp], 16", "nop"];
    assert_eq!(after_calls.map(|it| pushed_for_call(&assemble(it))), [16, 16, 0, 0]);
}

#[test]
fn stubs_and_variables_are_found() {
    // This is `adrp x16` of the next page, which an assembler would leave to the linker.
    let entry = ".inst 0xb0000010; ldr x17, [x16, 24]; add x16, x16, 24";
    let table = assemble(&format!("{entry}; br x17; bti c; {entry}; autia1716; br x17"));
    assert_eq!(
        Vec::from_iter(plt_entries(&table, 0x5000, 0)),
        [0x5000..0x5010, 0x5010..0x5028].map(|addresses| PltEntry { addresses, slot: 0x6018 })
    );
    assert_eq!(jump_target(&assemble("bti c; b .+64"), 0x100), Some(0x144));
    let getter = ".inst 0xb0000010; ldr w0, [x16, 12]";
    assert_eq!(variable_returned_by(&assemble(&format!("{getter}; ret")), 0x5010), Some(0x600c));
    assert_eq!(variable_returned_by(&assemble(&format!("{getter}; blr x1; ret")), 0x5010), None);
}

fn runtime_function(words: &[u32], codes: &[u8]) -> Option<RuntimeFunction> {
    let words = [0x100_u32, 8].iter().chain(words).flat_map(|it| it.to_le_bytes());
    let memory = Vec::from_iter(words.chain(codes.iter().copied()).chain([0; 8]));
    RuntimeFunction::read(0, 0, |at, len| Some(memory.get(at as usize..)?.get(..len)?.to_vec()))
}

#[test]
fn unwind_codes_are_undone_as_far_as_they_have_run() {
    // stp fp, lr, [sp, -48]!; stp x19, x20, [sp, 32]; mov fp, sp; two instructions of the body;
    // ldp x19, x20, [sp, 32]; ldp fp, lr, [sp], 48; ret; and one more of the body.
    let codes = [0xe1, 0xc8, 0x04, 0x85, 0xe4, 0xe4, 0xe4, 0xe4];
    let function = runtime_function(&[2 << 27 | 1 << 22 | 9, 1 << 22 | 5], &codes).unwrap();
    assert_eq!(function.addresses, 0x100..0x124);
    let (bare, pushed, whole) = ("sp+0 x30 Unchanged", "sp+48 -40 -48", "fp+48 -40 -48");
    assert_eq!(
        [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|it| describe(function.rules(0x100 + 4 * it, &[]))),
        [bare, pushed, pushed, whole, whole, pushed, pushed, bare, whole]
    );

    // sub sp, sp, 0x400; stp fp, lr, [sp, 16]; add fp, sp, 16; and one epilogue, at the end.
    let codes = [0xe2, 0x02, 0x42, 0xc0, 0x40, 0xe4, 0xe4, 0xe4];
    let function = runtime_function(&[2 << 27 | 2 << 22 | 1 << 21 | 8], &codes).unwrap();
    assert_eq!(
        [1, 4, 5, 6, 7].map(|it| describe(function.rules(0x100 + 4 * it, &[]))),
        [
            "sp+1024 x30 Unchanged",
            "fp+1008 -1000 -1008",
            "sp+1024 -1000 -1008",
            "sp+1024 x30 Unchanged",
            bare
        ]
    );
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(2000))]

    #[test]
    fn any_bytes_are_safe_to_examine(words: Vec<u32>, is_return_address: bool, start: u64) {
        let code = Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        outside_own_frame(&code);
        after_prologue(&code);
        variable_returned_by(&code, start);
        prop_assert!(plt_entries(&code, start, 0).count() <= words.len());
        if let Some(function) = runtime_function(&[words.len() as u32 | 4 << 27], &code) {
            function.addresses.clone().for_each(|address| _ = function.rules(address, &[]));
        }
        let address = 4 * (words.len() as u64 / 2);
        let site = CodeSite { address, is_return_address, function: None, entry_point: 4 };
        prop_assert!(derive(&Bytes(code), &site, &mut 0).is_ok());
    }
}

#[test]
fn the_frame_of_lazy_binding_includes_what_the_plt_has_pushed() {
    let rules =
        RegisterRules { return_address: Saved::AtCfa(8), ..RegisterRules::after_pushes(208) };
    assert_eq!(describe(Some(corrected(rules))), "sp+224 -8 Unchanged");
    assert_eq!(corrected(RegisterRules::FRAME_POINTER), RegisterRules::FRAME_POINTER);
}
