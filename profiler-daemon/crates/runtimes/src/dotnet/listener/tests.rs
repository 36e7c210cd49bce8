use model::EventKind::{Allocation, Exception};
use proptest::prelude::*;
use sys::{MILLISECOND, SECOND};

use super::{
    decoder::{Decoded, Decoder, decode_any},
    governor::Governor,
    subscriptions::THROW,
    tally::{self, Key, Sum},
};
use crate::dotnet::{nettrace::RawEvent, tests::utf16};

/// The share of a core that a minute's storm costs, if unchecked it would cost `share`.
fn governed_cost(share: f64, busy_cores: u64) -> f64 {
    const STEP: u64 = MILLISECOND;
    let mut governor = Governor::new(0);
    let (mut heard_until, mut spent) = (u64::MAX, 0);
    for now in (0..60 * SECOND).step_by(STEP as usize) {
        governor.earn(now, busy_cores * STEP);
        governor.charge(Allocation, STEP / 10_000);
        assert!(!governor.must_pause(Allocation), "a cheap kind is paused");
        if now < heard_until && !governor.must_pause(Exception) {
            let cost = (share * STEP as f64) as u64;
            governor.charge(Exception, cost);
            spent += cost;
        } else {
            heard_until = governor.resume(Exception, share).map_or(0, |it| now.saturating_add(it));
        }
    }
    spent as f64 / (60 * SECOND) as f64
}

#[test]
fn a_storm_costs_a_hundredth_of_the_process_or_of_a_core() {
    for (share, cores, expected) in [
        (0.005, 1, 0.00499..0.00501),
        (0.02, 0, 0.007..0.011),
        (0.9, 1, 0.007..0.011),
        (0.9, 8, 0.06..0.081),
    ] {
        let cost = governed_cost(share, cores);
        assert!(expected.contains(&cost), "{share} on {cores} cores costs {cost}");
    }
}

#[test]
fn the_message_of_an_exception_is_not_kept() {
    let payload = [utf16("SoldOut"), utf16("a secret")].concat();
    let event = RawEvent { number: THROW, payload, ..RawEvent::default() };
    let Some(Decoded::Sum(sum)) = Decoder::default().decode(0, event) else { panic!() };
    assert_eq!((&*sum.key.type_name, sum.value), ("SoldOut", 1));
}

fn sums(values: &[u64]) -> Vec<Sum> {
    let sum = |(thread, &value)| Sum { key: Key { thread, ..Key::default() }, time: 0, value };
    (0..).zip(values).map(sum).collect()
}

#[test]
fn a_rare_stack_keeps_its_share_over_many_samplings() {
    let sums = sums(&[9000, 7, 993]);
    let picked = (0..1000).flat_map(|it| tally::resample(&sums, 20_000, 2, f64::from(it) / 1000.0));
    let rare: u64 = picked.filter(|it| it.key.thread == 1).map(|it| it.value).sum();
    assert!((10_000..=20_000).contains(&rare), "{rare}, and 14,000 on average");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(300))]

    #[test]
    fn sampled_sums_add_up_exactly(values in prop::collection::vec(1_u64..1 << 40, 1..100), wanted in 0_u64..1 << 44, phase in 0.0..0.999) {
        let picked = tally::resample(&sums(&values), wanted, 24, phase);
        prop_assert!(picked.len() <= 24);
        prop_assert_eq!(tally::total(&picked), wanted);
    }

    #[test]
    fn no_payload_makes_a_reader_panic(payload in prop::collection::vec(prop_oneof![Just(0), Just(1), Just(255), any::<u8>()], 0..600)) {
        decode_any(&payload);
    }

    #[test]
    fn a_readable_name_is_made_of_any_text(name in "([\\[\\]()<>,&!`+.|$]|__|b__|g__|d|0|é|System.__Canon){1,40}") {
        let readable = crate::dotnet::readable::name(&name).unwrap_or_default();
        prop_assert!(readable.len() <= 4 * name.len());
    }
}
