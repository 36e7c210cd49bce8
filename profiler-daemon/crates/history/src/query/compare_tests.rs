//! Comparisons of programs that have not changed, on histories whose every sample is known.

use model::SampleType;

use super::{
    test_store::{MILLISECOND, Store, seconds},
    *,
};
use crate::export::write_diff_svg;

/// The second ten seconds, and the first as their base.
fn compare(store: &Store, selection: Selection) -> (Profile, Base) {
    let selection =
        Selection { window: seconds(10, 20), granularity: Granularity::Stacks, ..selection };
    let mut profile = store.profile(&selection);
    let base = Base::read(&store.reader(), &mut profile, seconds(0, 10), None, &|| false).unwrap();
    (profile, base)
}

/// Of each function that has self time, in this unit: that in the base, and that in the window.
fn changes((profile, base): &(Profile, Base), unit: u64) -> Vec<String> {
    let functions = Compared { profile, base: Some(base) }.functions(usize::MAX);
    let text = |it: &ComparedFunction<'_>| {
        let ComparedWeight { base_nanos, nanos, .. } = it.self_weight;
        let [before, now] = [base_nanos, nanos].map(|it| (it + unit / 2) / unit);
        format!("{}!{} {before} {now}", it.frame.module, it.frame.name)
    };
    let mut lines =
        Vec::from_iter(functions.iter().filter(|it| it.self_weight.width() > 0).map(text));
    lines.sort();
    lines
}

fn has_note(base: &Base, start: &str) -> bool {
    base.profile.warnings.iter().any(|note| note.starts_with(start))
}

#[test]
fn an_upgrade_that_renames_files_changes_only_what_got_slower() {
    let store = Store::new();
    store.run(seconds(0, 20), false, |run| {
        for (second, version, slower, plugin) in [(1, "1.0.0", 10, "gif"), (11, "1.0.1", 30, "png")]
        {
            let start = format!("shop-{version};t;shop-{version}!main");
            run.add(second, &format!("{start};libshop.so.{version}!steady"), 100);
            run.add(second, &format!("{start};libshop.so.{version}!slower"), slower);
            run.add(second, &format!("{start};lib{plugin}.so.1!decode"), 5);
        }
    });
    let both = compare(&store, Selection::default());
    let expected = [
        "libgif.so.1!decode 5 0",
        "libpng.so.1!decode 0 5",
        "libshop.so.1.0.1!slower 10 30",
        "libshop.so.1.0.1!steady 100 100",
    ];
    assert_eq!(changes(&both, MILLISECOND), expected);
    let (profile, base) = &both;
    assert!(has_note(base, "libshop.so.1.0.0 counts as libshop.so.1.0.1"));

    let compared = Compared { profile, base: Some(base) };
    let steady =
        ComparedWeight { samples: 100, nanos: 100 * MILLISECOND, base_nanos: 100 * MILLISECOND };
    for build in [FlameGraph::top_down, FlameGraph::inverted] {
        let graph = build(compared, usize::MAX).unwrap();
        let nodes =
            graph.nodes.iter().filter(|it| graph.labels[it.label as usize].key().0 == "steady");
        assert_eq!(Vec::from_iter(nodes.map(|node| node.total_weight)), [steady]);
    }
    let [callers, _] = calls(compared, |frame| &*frame.name == "steady");
    assert_eq!(Vec::from_iter(callers.iter().map(|call| call.weight)), [steady]);
    let mut svg = vec![];
    write_diff_svg(profile, base, &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    let title = svg.split("<title>").find(|it| it.starts_with("steady (")).unwrap();
    assert!(title.contains("; 0.00%)"), "{title}");
}

#[test]
fn versions_merge_during_a_rollout_and_not_when_they_run_side_by_side() {
    let store = Store::new();
    store.run(seconds(0, 20), false, |run| {
        run.add(1, "shop;t;libshop.so.9!pay", 100);
        run.add(11, "shop;t;libshop.so.9!pay", 60);
        run.add(11, "shop;t;libshop.so.10!pay", 40);
        for second in [1, 11] {
            run.add(second, "old;t;libssl.so.1.1!sign", 7);
            run.add(second, "new;t;libssl.so.3!sign", 3);
        }
    });
    let expected = ["libshop.so.10!pay 100 100", "libssl.so.1.1!sign 7 7", "libssl.so.3!sign 3 3"];
    assert_eq!(changes(&compare(&store, Selection::default()), MILLISECOND), expected);
}

#[test]
fn waits_are_scaled_by_the_time_in_which_they_were_recorded() {
    // Waits are recorded from one second on, or up to one.
    for (switch, starts_with_waits, waits) in [(8, false, "1000 1000"), (12, true, "200 200")] {
        let store = Store::new();
        for (from, to, has_waits) in
            [(0, switch, starts_with_waits), (switch, 20, !starts_with_waits)]
        {
            store.run(seconds(from, to), has_waits, |run| {
                for second in from..to {
                    run.add(second, "shop;t;work", 10);
                    run.add(second, "shop;t;nap;[sleeping]", if has_waits { 100 } else { 0 });
                }
            });
        }
        let both = compare(&store, Selection { thread_time: true, ..Selection::default() });
        assert_eq!(changes(&both, MILLISECOND), [&format!("app!nap {waits}"), "app!work 100 100"]);
        let (profile, base) = &both;
        assert!(has_note(base, "waits were recorded for"));
        // A client scales the base's total by this ratio.
        let ratio = base.scaled_to_millis as f64 / base.profile.watched_millis as f64;
        assert!(
            (base.profile.weight.nanos as f64 * ratio / profile.weight.nanos as f64 - 1.0).abs()
                < 1e-3
        );
    }
}

#[test]
fn events_are_scaled_by_the_time_for_which_each_program_was_listened_to() {
    let store = Store::new();
    store.run(seconds(0, 20), false, |run| {
        run.listen("late", seconds(0, 8), false);
        run.listen("late", seconds(8, 20), true);
        (8..20).for_each(|second| run.allocate(second, "late;t;steady", 100));
        // It was idle before, and so has really changed.
        run.listen("woken", seconds(8, 20), true);
        (8..20).for_each(|second| run.allocate(second, "woken;t;busier", 100));
    });
    let sample_type = Some(SampleType::Allocation);
    let both = compare(&store, Selection { sample_type, ..Selection::default() });
    assert_eq!(changes(&both, 10), ["app!busier 20 100", "app!steady 100 100"]);
    assert!(has_note(&both.1, "late was listened to for 20% of its time, against 100%"));
}
