use std::{io::Write, sync::Arc};

use model::EventKind::{Allocation, Exception};
use proptest::prelude::*;
use sys::{MILLISECOND, SECOND, Waker, lock};

use super::{
    decoder::{Decoded, Decoder, decode_any},
    governor::{Governor, rest},
    session::Session,
    shared::Context,
    subscriptions::THROW,
    tally::{self, Key, Sum},
};
use crate::dotnet::{
    ipc::{self, Endpoint},
    nettrace::RawEvent,
    session_tests::{accept_command, made_up_runtime},
    tests::{block, head_for, push_object, utf16},
};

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
        (0.02, 0, 0.006..0.011),
        (0.9, 1, 0.006..0.011),
        (0.9, 8, 0.05..0.081),
    ] {
        let cost = governed_cost(share, cores);
        assert!(expected.contains(&cost), "{share} on {cores} cores costs {cost}");
    }
}

#[test]
fn exceptions_rest_longer_the_more_are_thrown() {
    let rest_ms = |per_second: f64| rest(Exception, per_second / 1e9).div_ceil(MILLISECOND);
    assert_eq!([0.0, 1000.0, 50_000.0, 1e7].map(rest_ms), [0, 100, 5000, 10_000]);
}

#[test]
fn a_paused_trace_is_followed_by_a_trace_of_nothing() {
    let (target, socket, _root) = made_up_runtime();
    let context = Context { target, shared: Arc::default(), waker: Waker::new().unwrap() };
    let (shared, waker) = (context.shared.clone(), context.waker.clone());
    let listening = std::thread::spawn(move || {
        let Context { target, .. } = &context;
        let endpoint = Endpoint::new(target, ipc::sockets(target).remove(0));
        let folder = target.folder().unwrap();
        let mut session = Session::new(&context, endpoint, &folder);
        session.open([Exception].into_iter().collect(), 10).and_then(|()| session.run())
    });
    let (mut trace, _) = accept_command(&socket);
    let mut storm = head_for(THROW);
    push_object(&mut storm, "EventBlock", &block(9, std::iter::repeat_n(utf16("E"), 20_000)));
    trace.write_all(&storm).unwrap();
    let stop = accept_command(&socket).1;
    drop(trace);

    let (empty, start) = accept_command(&socket);
    assert!(start.windows(8).any(|keywords| keywords == (1_u64 << 60).to_le_bytes()));
    assert_eq!(accept_command(&socket).1, stop);
    lock(&shared).is_finishing = true;
    waker.wake();
    drop(empty);
    listening.join().unwrap().unwrap();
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
