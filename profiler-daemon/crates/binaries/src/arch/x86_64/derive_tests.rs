//! Rules for pieces of assembly. The end-to-end tests compare with the tables of real binaries.

use std::process::Command;

use proptest::prelude::*;

use profiler_common::arch::STACK_POINTER;

use super::{derive::derive, instructions::is_return_point, prologue::outside_own_frame};
use crate::arch::{
    code::{Code, CodeSite, Derived, MissingCode},
    rules::{RegisterRules, Saved},
};

struct Bytes(Vec<u8>);

impl Code for Bytes {
    fn at(&self, address: u64) -> Result<&[u8], MissingCode> {
        Ok(self.0.get(address as usize..).unwrap_or_default())
    }
}

/// Gives the code, after some padding, and the address of the label `here`.
fn assemble(source: &str) -> (Bytes, u64) {
    let folder = tempfile::tempdir().unwrap();
    let text =
        format!("start: .long here - start\n.fill 28, 1, 0xcc\n{source}\n.fill 16, 1, 0xcc\n");
    std::fs::write(folder.path().join("a.s"), text).unwrap();
    let line = "as a.s -o a.o && objcopy -O binary -j .text a.o a.bin";
    assert!(Command::new("sh").args(["-c", line]).current_dir(&folder).status().unwrap().success());
    let bytes = std::fs::read(folder.path().join("a.bin")).unwrap();
    let here = u32::from_le_bytes(*bytes.first_chunk().unwrap());
    (Bytes(bytes), here.into())
}

fn describe(rules: RegisterRules) -> String {
    let register = if rules.cfa.register == STACK_POINTER { "sp" } else { "bp" };
    match rules.frame_pointer {
        Saved::Unchanged => format!("{register}+{}", rules.cfa.offset),
        saved => format!("{register}+{} {saved:?}", rules.cfa.offset),
    }
}

fn derived(source: &str) -> String {
    let (code, address) = assemble(source);
    let is_return_address = source.contains("call *%rax; here:");
    let site = CodeSite { address, is_return_address, function: None, entry_point: 0 };
    match derive(&code, &site, &mut 0).unwrap() {
        Derived::Rules(rules) => describe(rules),
        other => format!("{other:?}"),
    }
}

#[test]
fn frames_are_found_on_the_way_to_a_return() {
    for (source, expected) in [
        ("here: push %rbp; mov %rsp, %rbp; and $-32, %rsp; call *%rax; leave; ret", "sp+8"),
        ("call *%rax; here: add $24, %rsp; pop %rbx; pop %rbp; ret", "sp+48 AtCfa(-16)"),
        ("here: sub %rax, %rsp; lea -8(%rbp), %rsp; pop %rbx; pop %rbp; ret", "bp+16 AtCfa(-16)"),
        ("here: pop %rbx; jmp *%rax", "sp+16"),
        ("here: jz 1f; jmp *(%rdx,%rax,8); 1: add $8, %rsp; ret", "sp+16"),
        (
            "here: lea -0x8000(%rsp), %r11; 1: sub $0x1000, %rsp; cmp %r11, %rsp; jne 1b
             add $0x8000, %rsp; ret",
            "sp+8",
        ),
        // The callee is known not to need an aligned stack.
        ("call *%rax; here: inc %eax; ret", "sp+8"),
    ] {
        assert_eq!(derived(source), expected, "{source}");
    }
}

#[test]
fn a_function_that_never_returns_does_not_borrow_the_next_one_s_frame() {
    let next = "push %rbx; call *%rdx; pop %rbx; ret";
    for (source, expected) in [
        (
            format!("push %rbp; push %rbx; sub $8, %rsp; call *%rax; here: {next}"),
            "sp+32 AtCfa(-16)",
        ),
        (
            "push %r12; mov $0, %esi; push %rbp; push %rbx; 1: call *%rax; here: jmp 1b".into(),
            "sp+32 AtCfa(-24)",
        ),
        (format!("call *%rax; here: nop; {next}"), "Unknown"),
        ("here: jmp here".into(), "Unknown"),
        ("here: jmp *%rdx".into(), "sp+8"),
        ("push %rbx; call *%rax; .p2align 4; here: jmp *%rdx".into(), "sp+8"),
        (".fill 13, 1, 0xcc; add %rcx, %rdx; here: jmp *%rdx".into(), "Unknown"),
    ] {
        assert_eq!(derived(&source), expected, "{source}");
    }
}

#[test]
fn the_start_of_a_thread_and_a_signal_trampoline_are_recognised() {
    let clone = "xor %ebp, %ebp; pop %rdi; call *%rax; here: mov $60, %eax; syscall; hlt; ret";
    assert_eq!(derived(clone), "Root");
    assert_eq!(derived("here: mov $15, %rax; syscall"), "SignalTrampoline");
}

#[test]
fn only_the_address_after_a_call_is_returned_to() {
    for (source, expected) in [
        ("call start; here:", true),
        ("call *0x100(%rax,%rbx,8); here:", true),
        ("mov %rax, %rbx; here:", false),
        ("call start; nop; here:", false),
    ] {
        let (Bytes(code), here) = assemble(source);
        let (before, after) = code.split_at(here as usize);
        assert_eq!(is_return_point(before, after), expected, "{source}");
    }
}

#[test]
fn a_frame_pointer_is_trusted_only_between_prologue_and_epilogue() {
    for (source, expected) in [
        ("here: push %rbp; mov %rsp, %rbp", Some("sp+8")),
        ("here: mov %rsp, %rbp", Some("sp+16")),
        ("push %rbp; push %r15; here: sub $16, %rsp; lea 24(%rsp), %rbp", Some("sp+24")),
        ("here: inc %eax; pop %rbp; ret", None),
        ("here: call *%rax; push %rbp; mov %rsp, %rbp", None),
        ("here: cmp (%r15), %rsp; ja start; ret $8", Some("sp+8")),
        ("here: pop %r10; lea (%rsp,%rcx,8), %rsp; push %r10; ret", Some("sp+8")),
    ] {
        let (Bytes(code), here) = assemble(source);
        let rules = outside_own_frame(&code[here as usize..]);
        assert_eq!(rules.map(describe).as_deref(), expected, "{source}");
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(200))]

    #[test]
    fn any_bytes_take_bounded_work(bytes in prop::collection::vec(any::<u8>(), 600), is_return_address: bool) {
        let site = CodeSite { address: 300, is_return_address, function: None, entry_point: 1 };
        let mut work = 0;
        outside_own_frame(&bytes);
        derive(&Bytes(bytes), &site, &mut work).unwrap();
        prop_assert!(work < 30_000);
    }
}
