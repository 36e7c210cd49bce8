//! Walks over stacks that only arm64 has.

use std::convert::Infallible;

use model::Reason;
use sys::MemoryCopy;

use super::*;
use crate::{
    arch::{Address, RegisterRules, Registers, STACK_POINTER, Saved},
    unwind::{Input, Next, Rule, unwind},
};

const SP: u64 = 0x7000;
const LEAF: Rule = Rule::Table(RegisterRules::FRAMELESS);

/// As GCC builds it, with the record at the bottom.
fn framed(bytes: i32) -> Rule {
    Rule::Table(RegisterRules {
        cfa: Address { register: STACK_POINTER, offset: bytes, then_add: None },
        return_address: Saved::AtCfa(8 - bytes),
        frame_pointer: Saved::AtCfa(-bytes),
        base_pointer: Saved::Unchanged,
    })
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn in_leaf(fp: u64) -> Registers {
    Registers { ip: 0x110, lr: 0x210, sp: SP, fp, system_call: -1, ..Registers::default() }
}

/// The code of function `n` lies around `n * 0x100`, and `rules[n - 1]` holds throughout it.
/// Gives the functions on the stack, leaf first.
fn walk(rules: &[Rule], input: &Input<'_>) -> (Vec<u64>, Result<u64, Reason>) {
    let mut visited = vec![];
    let Ok(outcome) = unwind::<Infallible>(input, |at| {
        visited.push(at.address / 0x100);
        Ok(rules.get((at.address / 0x100).wrapping_sub(1) as usize).copied().map(Next::Rule))
    });
    (visited[..outcome.frames].to_vec(), outcome.end)
}

#[test]
fn only_a_leaf_returns_through_the_link_register() {
    let (registers, stack) = (in_leaf(SP), bytes(&[0, 0x310]));
    let input = Input::new(&registers, &stack);
    assert_eq!(walk(&[LEAF, framed(16), Rule::Root], &input), (vec![1, 2, 3], Ok(SP + 16)));
    assert_eq!(walk(&[LEAF, LEAF, Rule::Root], &input), (vec![1, 2], Err(Reason::UnsupportedRule)));
}

#[test]
fn signatures_and_tags_are_removed_from_return_addresses() {
    let registers = Registers { lr: 0x0035_0000_0000_0210, ..in_leaf(SP) };
    let stack = bytes(&[0, 0x0a7f_0000_0000_0310]);
    assert_eq!(walk(&[LEAF, framed(16), Rule::Root], &Input::new(&registers, &stack)).0, [1, 2, 3]);
}

#[test]
fn a_table_takes_over_from_a_frame_pointer_whose_frame_has_an_unknown_size() {
    // The first frame has 32 bytes, and holds a stale return address above its record.
    let (registers, stack) = (in_leaf(SP), bytes(&[SP + 32, 0x210, 0, 0x410, 0, 0x310, 0, 0]));
    let rules = [Rule::FramePointer, framed(32), Rule::Root, Rule::Root];
    assert_eq!(walk(&rules, &Input::new(&registers, &stack)), (vec![1, 2, 3], Ok(SP + 64)));
}

#[test]
fn a_signal_restores_the_link_register_of_the_leaf_that_it_interrupted() {
    let mut words = [0; 80];
    let offsets = signal_frame_offsets();
    for (register, value) in [(30, 0x410), (31, SP + 640), (32, 0x300)] {
        words[offsets[register] as usize / 8] = value;
    }
    let (registers, stack) = (in_leaf(0), bytes(&words));
    let rules = [LEAF, Rule::Signal, LEAF, Rule::Root];
    assert_eq!(walk(&rules, &Input::new(&registers, &stack)), (vec![1, 2, 3, 4], Ok(SP + 640)));
}

#[test]
fn a_new_thread_does_not_get_the_callers_of_its_parent() {
    let mut registers = Registers { system_call: 220, ..in_leaf(SP) };
    let functions =
        |registers: &Registers| walk(&[LEAF, Rule::Root], &Input::new(registers, &[])).0;
    assert_eq!(functions(&registers), [1, 2]);
    registers.x[1] = SP;
    assert_eq!(functions(&registers), [1]);
}

#[test]
fn only_at_the_start_of_the_stack_does_a_return_to_zero_end_it() {
    let (registers, stack) = (in_leaf(SP), bytes(&[0, 0]));
    let end =
        |initial_sp| walk(&[framed(16)], &Input { initial_sp, ..Input::new(&registers, &stack) }).1;
    assert_eq!([end(SP + 16), end(SP + 4096)], [Ok(SP + 16), Err(Reason::BadFrame)]);
}

#[test]
fn go_s_faked_call_keeps_the_link_register_of_a_leaf() {
    let (registers, stack) = (in_leaf(0), bytes(&[0x200, 0, 0x310, 0]));
    let rules = [Rule::Interrupt(go_frame(16)), Rule::Table(go_frame(0)), Rule::Root];
    assert_eq!(walk(&rules, &Input::new(&registers, &stack)), (vec![1, 2, 3], Ok(SP + 32)));
}

#[test]
fn go_s_call_of_c_leads_to_the_goroutine_by_its_depth() {
    let (registers, stack, goroutine) =
        (in_leaf(0), bytes(&[0xc000, 32]), bytes(&[0, 0, 0x310, 0, 0, 0]));
    let other_stack = MemoryCopy { start: 0x1000, bytes: &goroutine };
    let rules = [LEAF, Rule::CallOfC(go_frame(16)), Rule::Root];
    let input = Input::new(&registers, &stack);
    assert_eq!(walk(&rules, &input), (vec![1, 2], Err(Reason::StackSwitch)));
    assert_eq!(walk(&rules, &Input { other_stack, ..input }), (vec![1, 2, 3], Ok(0x1020)));
}
