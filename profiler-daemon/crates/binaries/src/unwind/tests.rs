use std::convert::Infallible;

use model::Reason;
use proptest::prelude::*;

use super::*;
use crate::arch::{self, PROGRAM_COUNTER, STACK_POINTER};

const SP: u64 = 0x7000;
/// It has nothing on the stack but its return address.
const FRAMELESS: Rule = Rule::Table(RegisterRules::with_frame(0, Saved::Unchanged));
const SWITCH: Rule = Rule::StackSwitch(Some(RegisterRules::FRAME_POINTER));

/// The code of function `n` lies around `n * 0x100`, and `rules[n - 1]` holds throughout it.
/// Gives the functions on the stack, leaf first.
fn walk(
    rules: &[Rule],
    fp: u64,
    words: &[u64],
    cut_by: Option<Reason>,
) -> (Vec<u64>, Result<u64, Reason>) {
    let registers = arch::Registers { ip: 0x110, sp: SP, fp, ..Default::default() };
    let stack: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let input = Input { cut_by, ..Input::new(&registers, &stack) };
    let mut visited = vec![];
    let Ok(outcome) = unwind::<Infallible>(&input, |Position { address, .. }| {
        visited.push(address / 0x100);
        Ok(rules.get((address / 0x100).wrapping_sub(1) as usize).copied().map(Next::Rule))
    });
    assert!((1..=visited.len()).contains(&outcome.frames));
    (visited[..outcome.frames].to_vec(), outcome.end)
}

#[test]
fn tables_and_frame_pointers_mix() {
    let saves_fp = Rule::Table(RegisterRules::with_frame(8, Saved::AtCfa(-16)));
    let words = [SP + 24, 0x210, 0, 0, 0x310];
    assert_eq!(
        walk(&[saves_fp, Rule::FramePointer, Rule::Root], 0xbad, &words, None),
        (vec![1, 2, 3], Ok(SP + 40))
    );
}

#[test]
fn the_chain_leads_off_a_system_stack_whether_or_not_the_leaf_has_a_frame() {
    let (own_stack, with_frame) = (SP + (1 << 30), Rule::Table(RegisterRules::FRAME_POINTER));
    for (leaf, fp, words, chain) in [
        (with_frame, SP, &[own_stack, 0x210][..], &[0x110_u64, 0x210, 0x310, 0x410][..]),
        (FRAMELESS, own_stack, &[0x210], &[0x110, 0x310, 0x410]),
    ] {
        let rules = [leaf, SWITCH, FRAMELESS, Rule::Root];
        let registers = arch::Registers { ip: 0x110, sp: SP, fp, ..Default::default() };
        let stack = Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
        let chain = &Vec::from_iter(chain.iter().map(|it| it.to_ne_bytes()));
        let input = Input { chain, ..Input::new(&registers, &stack) };
        let rule_at = |at: Position| Ok(Some(Next::Rule(rules[at.address as usize / 0x100 - 1])));
        let Ok(outcome) = unwind::<Infallible>(&input, rule_at);
        assert_eq!((outcome.frames, outcome.end.is_ok()), (4, true));
    }
}

#[test]
fn a_call_that_ends_a_function_belongs_to_that_function() {
    assert_eq!(walk(&[FRAMELESS, Rule::Root, Rule::OPAQUE], 0, &[0x300], None).0, [1, 2]);
}

#[test]
fn a_frame_pointer_that_an_epilogue_has_popped_is_kept() {
    let epilogue = Rule::Table(RegisterRules::with_frame(0, Saved::AtCfa(-16)));
    assert_eq!(
        walk(&[epilogue, Rule::FramePointer, Rule::Root], SP + 8, &[0x210, 0, 0x310], None).0,
        [1, 2, 3]
    );
}

#[test]
fn a_guess_that_leads_nowhere_is_taken_back() {
    let rules = [Rule::FramePointer, FRAMELESS];
    assert_eq!(walk(&rules, SP, &[0, 0x210, 0xdead_beef], None), (vec![1], Err(Reason::BadFrame)));
    assert_eq!(walk(&rules, SP, &[SP, 0x110], None), (vec![1], Err(Reason::NoUnwindInfo)));
    assert_eq!(walk(&rules, 3, &[], None), (vec![1], Err(Reason::NoUnwindInfo)));
}

#[test]
fn a_copy_that_ends_early_keeps_its_frames_and_says_why() {
    let cap = Reason::CopyCap;
    assert_eq!(walk(&[FRAMELESS], 0, &[0x110, 0x110], Some(cap)), (vec![1, 1, 1], Err(cap)));
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let saved = || {
        prop_oneof![
            Just(Saved::Unchanged),
            (-32_i32..32).prop_map(Saved::AtCfa),
            (0..=PROGRAM_COUNTER, any::<i32>())
                .prop_map(|(register, offset)| Saved::AtRegister(register, offset)),
            (0..=PROGRAM_COUNTER).prop_map(Saved::InRegister),
        ]
    };
    let cfa = (arch::FRAME_POINTER..=arch::FRAME_POINTER + 2, -2..6, any::<Option<u8>>())
        .prop_map(|(register, words, then_add)| Address { register, offset: 8 * words, then_add });
    let table = (cfa, saved(), saved(), saved()).prop_map(
        |(cfa, return_address, frame_pointer, base_pointer)| {
            Rule::Table(RegisterRules { cfa, return_address, frame_pointer, base_pointer })
        },
    );
    prop_oneof![4 => table, 2 => Just(Rule::FramePointer), 1 => Just(Rule::Signal), 1 => Just(SWITCH)]
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(1000))]

    #[test]
    fn garbage_never_passes_for_a_whole_stack(
        rules in prop::collection::vec(any_rule(), 4),
        fp in SP..SP + 256,
        words in prop::collection::vec(prop_oneof![0x100_u64..0x500, (0_u64..32).prop_map(|it| SP + 8 * it), any::<u64>()], 0..64),
    ) {
        prop_assert!(walk(&rules, fp, &words, None).1.is_err());
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(1000))]

    /// Each record has a sound return address of its own, and points to any record.
    #[test]
    fn frame_pointers_that_go_round_give_each_frame_at_most_once(links in prop::collection::vec(0_u64..16, 16)) {
        let records = (2..).zip(links).map(|(function, link)| [SP + 16 * link, function * 0x100 + 0x10]);
        let (functions, end) = walk(&[Rule::FramePointer; 17], SP, &Vec::from_iter(records.flatten()), None);
        prop_assert!(functions.is_sorted_by(|callee, caller| callee < caller), "{functions:?}");
        prop_assert!(end.is_err());
    }
}

#[test]
fn a_signal_frame_that_returns_to_itself_ends_the_walk() {
    let mut words = [0; 80];
    for (register, value) in [(STACK_POINTER, SP), (PROGRAM_COUNTER, 0x110)] {
        words[arch::signal_frame_offsets()[usize::from(register)] as usize / 8] = value;
    }
    assert_eq!(walk(&[Rule::Signal], 0, &words, None).1, Err(Reason::BadFrame));
}
