use proptest::prelude::*;

use super::{
    names,
    nettrace::{Event, Method, Parser},
};

fn shown(name: &str) -> String {
    let frame = names::frame(name);
    format!("{}!{}", frame.module, frame.name)
}

#[test]
fn events_and_perf_maps_give_one_spelling_for_all_tiers() {
    let signature = "instance void  (int32,class System.String[])".into();
    let method = Method {
        module: 0,
        start: 0,
        len: 1,
        is_dynamic: false,
        class: "Shop.Cart".into(),
        name: "Add".into(),
        signature,
    };
    for name in [
        &*names::spell(&method, names::assembly("/app/Shop.Core.dll")),
        "instance void [Shop.Core] Shop.Cart::Add(int32,class [System.Runtime]System.String[])[OptimizedTier1]",
        "instance class [System.Runtime]System.String[] [Shop.Core] Shop.Cart::Add(int32,class [System.Runtime]System.String[])[QuickJitted]",
    ] {
        assert_eq!(shown(name), "Shop.Core!Shop.Cart.Add(int32,System.String[])");
    }
    assert_eq!(
        shown("void [App] A.List`1[System.__Canon]::.ctor()"),
        "App!A.List`1[System.__Canon]..ctor()"
    );
    assert_eq!(
        ["stub<7> Kind<Owner>", "stub Kind<Owner>"].map(shown),
        ["coreclr![stub] Kind<Owner>"; 2]
    );
}

#[test]
fn a_dynamic_method_has_the_same_name_in_every_process() {
    let spelled = |signature: &str| {
        let method = Method {
            class: "dynamicClass".into(),
            name: "lambda_method4".into(),
            signature: signature.into(),
            ..Method::default()
        };
        shown(&names::spell(&method, "App"))
    };
    for address in ["0x7fbb5c2e19d8", "00007FBB5C2E19D8"] {
        assert_eq!(
            spelled(&format!(
                "pMT: {address}  (pMT: {address},class System.Object,pMT: {address}&)"
            )),
            "App!dynamicClass.lambda_method4(?,System.Object,?&)"
        );
        assert_eq!(
            shown(&format!(
                "void [App] dynamicClass::f(Shop.Cart /* MT: {address} */,int32)[Optimized]"
            )),
            "App!dynamicClass.f(Shop.Cart,int32)"
        );
    }
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

pub fn push_object(stream: &mut Vec<u8>, name: &str, content: &[u8]) {
    let version = if name == "Trace" { 4 } else { 2 };
    stream.extend(
        [
            &[5, 5, 1][..],
            &[version, 0, 0, 0, version, 0, 0, 0],
            &(name.len() as u32).to_le_bytes(),
            name.as_bytes(),
            &[6],
        ]
        .concat(),
    );
    if name != "Trace" {
        stream.extend((content.len() as u32).to_le_bytes());
        stream.resize(stream.len().next_multiple_of(4), 0);
    }
    stream.extend([content, &[6]].concat());
}

/// Each event is one tick after the last.
pub fn block(type_id: u8, payloads: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut block = [&[20, 0, 1, 0][..], &[0; 16]].concat();
    for payload in payloads {
        block.extend([0x81, type_id, 1]);
        prost::encoding::encode_varint(payload.len() as u64, &mut block);
        block.extend(payload);
    }
    block
}

/// Up to its first event. Type 9 is the load of a method.
pub fn head() -> Vec<u8> {
    head_for(143)
}

/// Type 9 is the runtime's event `number`.
pub fn head_for(number: u32) -> Vec<u8> {
    let mut stream = b"Nettrace\x14\0\0\0!FastSerialization.1".to_vec();
    push_object(&mut stream, "Trace", &[&[0; 24][..], &1000_u64.to_le_bytes(), &[0; 16]].concat());
    let definition = [
        &9_u32.to_le_bytes()[..],
        &utf16("Microsoft-Windows-DotNETRuntime"),
        &number.to_le_bytes(),
    ]
    .concat();
    push_object(&mut stream, "MetadataBlock", &block(0, [definition].into_iter()));
    push_object(&mut stream, "StackBlock", &[0; 11]);
    stream
}

fn payload(it: &Method) -> Vec<u8> {
    let numbers = [0, it.module, it.start, it.len.into()].map(u64::to_le_bytes);
    [
        numbers.as_flattened(),
        &u32::from(it.is_dynamic).to_le_bytes(),
        &utf16(&it.class),
        &utf16(&it.name),
        &utf16(&it.signature),
    ]
    .concat()
}

pub fn loads_of(methods: &[Method]) -> Vec<u8> {
    block(9, methods.iter().map(payload))
}

fn stream(methods: &[Method]) -> Vec<u8> {
    let mut stream = head();
    push_object(&mut stream, "EventBlock", &loads_of(methods));
    stream.push(1);
    stream
}

/// Of loads, each with its thread, sequence number and tick.
fn loads(events: &[(u8, u32, u64)]) -> Vec<u8> {
    let (class, name, signature) = Default::default();
    let payload =
        payload(&Method { module: 0, start: 0, len: 1, is_dynamic: false, class, name, signature });
    let (mut block, mut last) = (block(9, [].into_iter()), (0_u32, 0));
    for &(thread, sequence, tick) in events {
        block.extend([0x83, 9]);
        let step = sequence.wrapping_sub(last.0).wrapping_sub(1);
        for number in
            [step.into(), thread.into(), 0, tick.wrapping_sub(last.1), payload.len() as u64]
        {
            prost::encoding::encode_varint(number, &mut block);
        }
        block.extend(&payload);
        last = (sequence, tick);
    }
    block
}

fn sequence_point(threads: &[(u64, u32)]) -> Vec<u8> {
    let mut block = [&[0; 8][..], &(threads.len() as u32).to_le_bytes()].concat();
    for (thread, sequence) in threads {
        block.extend([&thread.to_le_bytes()[..], &sequence.to_le_bytes()].concat());
    }
    block
}

fn read(objects: &[(&str, Vec<u8>)]) -> Vec<(u64, Event)> {
    let (mut stream, mut events) = (head(), vec![]);
    objects.iter().for_each(|(name, content)| push_object(&mut stream, name, content));
    Parser::default().feed(&stream, |time, event| events.push((time, event))).unwrap();
    events
}

#[test]
fn every_way_of_dropping_events_is_noticed_once() {
    let drops = |before: &[(u8, u32)], point: &[(u64, u32)], after: &[(u8, u32)]| {
        let block = |events: &[(u8, u32)]| {
            ("EventBlock", loads(&Vec::from_iter(events.iter().map(|it| (it.0, it.1, 1)))))
        };
        let events = read(&[block(before), ("SPBlock", sequence_point(point)), block(after)]);
        events.iter().filter(|(_, event)| *event == Event::Dropped).count()
    };
    assert_eq!(drops(&[(7, 1), (7, 2), (8, 1)], &[(7, 2), (8, 1), (9, 0)], &[(7, 3), (9, 1)]), 0);
    assert_eq!(drops(&[(7, 1), (7, 2)], &[(7, 1)], &[(7, 3)]), 0, "a point is a lower bound");
    assert_eq!(drops(&[(7, 1), (7, 2), (7, 1)], &[], &[]), 0, "a thread's id came again");
    assert_eq!(drops(&[(7, 1), (7, 3)], &[(7, 3)], &[]), 1, "in the middle");
    assert_eq!(drops(&[(7, 2)], &[], &[]), 1, "a thread's first");
    assert_eq!(drops(&[(7, 1)], &[(7, 5)], &[(7, 6)]), 1, "a thread's last");
    assert_eq!(drops(&[], &[(7, 5)], &[]), 1, "all of a thread's");
    assert_eq!(drops(&[(7, u32::MAX), (7, 0)], &[(7, u32::MAX)], &[]), 1, "none by wrapping");
}

#[test]
fn the_events_of_several_threads_come_in_order_of_time() {
    let events = read(&[("EventBlock", loads(&[(7, 1, 1), (7, 2, 5), (8, 1, 3)]))]);
    assert_eq!(Vec::from_iter(events.iter().map(|(time, _)| time / 1_000_000)), [0, 1, 3, 5]);
}

#[test]
fn a_block_that_needs_a_newer_reader_is_refused() {
    let (mut stream, needed_version) = (head(), head().len() + 7);
    push_object(&mut stream, "EventBlock", &loads(&[]));
    assert!(Parser::default().feed(&stream, |_, _| {}).is_ok());
    stream[needed_version] += 1;
    assert!(Parser::default().feed(&stream, |_, _| {}).is_err());
}

fn any_methods() -> impl Strategy<Value = Vec<Method>> {
    let method = (any::<(u64, u64, u32, bool)>(), "\\PC{0,20}", "\\PC{0,20}", "\\PC{0,20}")
        .prop_map(|((module, start, len, is_dynamic), class, name, signature)| Method {
            module,
            start,
            len,
            is_dynamic,
            class,
            name,
            signature,
        });
    prop::collection::vec(method, 0..10)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(300))]

    #[test]
    fn a_stream_reads_the_same_however_it_is_split(methods in any_methods(), piece in 1_usize..200) {
        let (mut parser, mut events) = (Parser::default(), vec![]);
        for bytes in stream(&methods).chunks(piece) {
            parser.feed(bytes, |time, event| events.push((time, event))).unwrap();
        }
        let loads = methods.into_iter().zip(1..).map(|(method, tick)| (tick * 1_000_000, Event::Load(method)));
        let expected: Vec<_> = [(0, Event::Start)].into_iter().chain(loads).chain([(0, Event::End)]).collect();
        prop_assert_eq!(events, expected);
    }

    #[test]
    fn a_damaged_stream_gives_no_more_methods_than_it_held(methods in any_methods(), damage in any::<[(prop::sample::Index, u8); 3]>()) {
        let mut bytes = stream(&methods);
        damage.iter().for_each(|(at, value)| *at.get_mut(&mut bytes) = *value);
        let mut loads = 0;
        Parser::default().feed(&bytes, |_, event| loads += usize::from(matches!(event, Event::Load(_)))).ok();
        prop_assert!(loads <= methods.len());
    }

    #[test]
    fn any_perf_map_name_gives_a_managed_frame(name in "([\\[\\]() ,<]|::|stub|class |é|A){1,20}") {
        prop_assert!(!names::frame(&name).module.is_empty());
    }
}
