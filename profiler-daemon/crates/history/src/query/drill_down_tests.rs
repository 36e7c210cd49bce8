//! Sorting, stack filters, threads and waiters, on a history whose every sample is known.

use std::io::Read;

use model::SampleType;

use super::{
    test_store::{MILLISECOND, Store, seconds},
    *,
};
use crate::export::Format;

fn shop() -> Store {
    let store = Store::new();
    store.run(seconds(0, 10), true, |run| {
        run.add(1, "shop;web;main;pay;hash", 50);
        run.add(1, "shop;batch;main;pay;hash", 5);
        run.add(1, "shop;web;main;pay;log", 20);
        run.add(1, "shop;web;main;browse;log", 15);
        run.add(1, "cron;cron;main;tidy", 10);
        run.add(2, "shop;web;main;pay;libc.so.6!pthread_mutex_lock;[sleeping]", 300);
        run.add(2, "shop;web;main;browse;libc.so.6!pthread_mutex_lock;[sleeping]", 100);
        run.add(2, "shop;pool;worker;libc.so.6!pthread_cond_wait;[sleeping]", 900);
        run.listen("shop", seconds(0, 10), true);
        run.allocate(1, "shop;web;main;pay", 4096);
        run.allocate(1, "shop;batch;main;browse", 512);
    });
    store
}

fn select(focus: &[&str], ignore: &[&str]) -> Selection {
    let texts = |texts: &[&str]| Vec::from_iter(texts.iter().map(|it| it.to_string()));
    let stack_filter = StackFilter::new(&texts(focus), &texts(ignore), |_| None).unwrap();
    Selection { window: seconds(0, 10), stack_filter, ..Selection::default() }
}

fn folded(store: &Store, selection: &Selection) -> String {
    String::from_utf8(store.export(Format::Folded, selection)).unwrap()
}

/// Each name with its self time in milliseconds.
fn ranked(functions: Vec<ComparedFunction<'_>>) -> String {
    let text = |it: &ComparedFunction<'_>| {
        format!("{} {}", it.frame.name, it.self_weight.nanos / MILLISECOND)
    };
    Vec::from_iter(functions.iter().map(text)).join(", ")
}

#[test]
fn functions_rank_by_their_own_time_or_their_total() {
    let store = shop();
    let top = |sort| {
        let profile = &store.profile(&Selection { sort, ..select(&[], &[]) });
        ranked(Compared { profile, base: None }.functions(3))
    };
    assert_eq!(top(Sort::SelfTime), "hash 55, log 35, tidy 10");
    assert_eq!(top(Sort::TotalTime), "main 0, pay 0, hash 55");
}

#[test]
fn focus_keeps_whole_stacks_and_ignore_wins() {
    let store = shop();
    assert_eq!(folded(&store, &select(&["PAY"], &["log"])), "shop;main;pay;hash 55\n");
    let either = "cron;main;tidy 10\nshop;main;browse;log 15\n";
    assert_eq!(folded(&store, &select(&["tidy", "/^b/"], &[])), either);
    let bytes = Selection { sample_type: Some(SampleType::Allocation), ..select(&[], &["pay"]) };
    assert_eq!(folded(&store, &bytes), "shop;main;browse 512\n");

    for granularity in [Granularity::Stacks, Granularity::Processes, Granularity::ProgramTotals] {
        let profile = store.profile(&Selection { granularity, ..select(&["log"], &[]) });
        assert_eq!((profile.weight.samples, profile.processes.len()), (35, 1));
        assert!(profile.warnings[0].starts_with("--focus log keeps 35.0% of the total"));
    }
    let profile = &store.profile(&select(&["tidy"], &[]));
    assert_eq!(ranked(Compared { profile, base: None }.functions(9)), "tidy 10, main 0");
}

#[test]
fn a_trace_for_perfview_has_only_the_stacks_in_focus() {
    let bytes = shop().export(Format::TraceZip, &select(&["browse"], &[]));
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(bytes)).unwrap();
    let mut text = String::new();
    archive.by_index(0).unwrap().read_to_string(&mut text).unwrap();
    assert_eq!((text.matches("cpu-clock").count(), text.matches("browse").count()), (15, 15));
}

#[test]
fn a_filter_that_leaves_nothing_is_named() {
    let store = shop();
    let why = |selection| why_empty(&store.reader(), &store.profile(&selection), None).unwrap();
    assert!(why(select(&[], &["main"])).ends_with(": --ignore main leaves out every stack"));
    let hint = "no function matches --focus pay|log (a regular expression goes between slashes)";
    assert!(why(select(&["pay|log"], &[])).ends_with(hint));
}

#[test]
fn the_name_of_a_thread_follows_its_process() {
    let store = shop();
    let mut selection = select(&["hash"], &[]);
    let mut bytes = vec![];
    let packed = store.export(Format::Pprof, &selection);
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    let pprof = String::from_utf8_lossy(&bytes);
    assert!(pprof.contains("thread") && pprof.contains("batch"));

    selection.view.threads = true;
    let expected = "shop;batch;main;pay;hash 5\nshop;web;main;pay;hash 50\n";
    assert_eq!(folded(&store, &selection), expected);
    let speedscope = String::from_utf8(store.export(Format::Speedscope, &selection)).unwrap();
    assert!(speedscope.contains(r#""name":"batch""#));
    let compared = Compared { profile: &store.profile(&selection), base: None };
    assert_eq!(ranked(compared.threads(9)), "web 50, batch 5");
    assert_eq!(ranked(compared.functions(1)), "hash 55");
}

#[test]
fn waits_go_to_the_application_and_idle_threads_apart() {
    let profile = &shop().profile(&Selection { thread_time: true, ..select(&[], &[]) });
    let compared = Compared { profile, base: None };
    assert_eq!(ranked(compared.functions(2)), "pthread_cond_wait 900, pthread_mutex_lock 400");
    assert_eq!(ranked(compared.waiters(3)), "pay 300, browse 100, hash 55");
    assert_eq!(ranked(compared.idle(9)), "worker 900");
}
