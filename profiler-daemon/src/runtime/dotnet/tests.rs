use proptest::prelude::*;

use super::{
    names,
    nettrace::{Event, Method, Parser},
};
use crate::seeded;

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

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn push_object(stream: &mut Vec<u8>, name: &str, content: &[u8]) {
    stream.extend(
        [
            &[5, 5, 1][..],
            &[4, 0, 0, 0, 4, 0, 0, 0],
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
fn block(type_id: u8, payloads: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut block = [&[20, 0, 1, 0][..], &[0; 16]].concat();
    for payload in payloads {
        block.extend([0x81, type_id, 1]);
        prost::encoding::encode_varint(payload.len() as u64, &mut block);
        block.extend(payload);
    }
    block
}

fn stream(methods: &[Method]) -> Vec<u8> {
    let mut stream = b"Nettrace\x14\0\0\0!FastSerialization.1".to_vec();
    push_object(&mut stream, "Trace", &[&[0; 24][..], &1000_u64.to_le_bytes(), &[0; 16]].concat());
    let definition = [
        &9_u32.to_le_bytes()[..],
        &utf16("Microsoft-Windows-DotNETRuntime"),
        &143_u32.to_le_bytes(),
    ]
    .concat();
    push_object(&mut stream, "MetadataBlock", &block(0, [definition].into_iter()));
    push_object(&mut stream, "StackBlock", &[0; 7]);
    let payload = |it: &Method| {
        let numbers = [0, it.module, it.start, it.len.into()].map(u64::to_le_bytes);
        [
            numbers.as_flattened(),
            &u32::from(it.is_dynamic).to_le_bytes(),
            &utf16(&it.class),
            &utf16(&it.name),
            &utf16(&it.signature),
        ]
        .concat()
    };
    push_object(&mut stream, "EventBlock", &block(9, methods.iter().map(payload)));
    stream.push(1);
    stream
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
    #![proptest_config(seeded(300))]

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
