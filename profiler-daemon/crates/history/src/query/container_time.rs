//! Scales a base that has other labels than its window.
//!
//! Two images seldom run for equally long, or in equally many containers: one replaces the other, or
//! is a canary. So they are compared for each second that a container ran.

use anyhow::Result;
use foldhash::HashMap;
use model::{Window, label};

use super::{
    profile::Profile,
    selection::Selection,
    step::{bucket_millis, step_millis},
    watched::Watched,
};
use crate::store::{Events, GroupBy, History, LeafDetail, ScanRequest, StackDetail};

/// The start and the end of a container are first found to within this share of the window.
const STEPS: usize = 500;
/// If containers ran for fewer steps than this on average, they are read again in shorter ones.
const STEPS_OF_CONTAINER: usize = 100;
const SHORTEST_REREAD_MILLIS: i64 = 1000;

pub fn scale_by_container_time(
    history: &dyn History,
    window: &Profile,
    base: &mut Profile,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<()> {
    let [now, before] = [window, base].map(|it| running_time(history, &it.selection, is_cancelled));
    let (now, before) = (now?, before?);
    let millis = window.watched_millis as f64 * before.millis as f64 / now.millis.max(1) as f64;
    base.watched_millis = (millis.round() as u64).max(1);
    base.warnings.push(format!(
        "it ran {before}, against {now} in the window, and is scaled by that; each counts from its \
         first sample to its last"
    ));
    Ok(())
}

struct RunningTime {
    containers: usize,
    millis: u64,
}

impl std::fmt::Display for RunningTime {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = self.millis as f64 / 1000.0;
        match self.containers {
            1 => write!(out, "for {seconds:.1} s in 1 container"),
            count => write!(out, "for {seconds:.1} s in {count} containers together"),
        }
    }
}

fn running_time(
    history: &dyn History,
    selection: &Selection,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<RunningTime> {
    let mut step = step_millis(history, selection.window, STEPS);
    loop {
        let time = read_in_steps(history, selection, step, is_cancelled)?;
        let average = Window { from: 0, to: time.millis as i64 / time.containers.max(1) as i64 };
        let shorter = bucket_millis(average, STEPS_OF_CONTAINER).max(SHORTEST_REREAD_MILLIS);
        if shorter >= step {
            return Ok(time);
        }
        step = shorter;
    }
}

/// The selected processes of a host that are in no container count as one.
fn read_in_steps(
    history: &dyn History,
    selection: &Selection,
    step: i64,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<RunningTime> {
    let request = ScanRequest {
        group_by: GroupBy::Processes,
        stacks: StackDetail::None,
        leaves: LeafDetail::None,
        step_millis: Some(step),
        sample_type: None,
        events: Events::None,
        ..selection.scan_request(is_cancelled)
    };
    let mut spans = HashMap::<String, Window>::default();
    let mut watched = vec![];
    history.scan(&request, &mut |snapshot| {
        watched.extend(&snapshot.watched);
        let selected = selection.threads(snapshot);
        let mut of_processes = vec![None::<Window>; snapshot.processes.len()];
        let read = snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| selection.includes(row, &selected)) {
                let from = row.time - row.time % step;
                let seen = Window { from, to: row.span().to.max(from + step) };
                let span = &mut of_processes[snapshot.threads[row.thread as usize].0 as usize];
                *span = Some(span.unwrap_or(seen).union(seen));
            }
            Ok(())
        });
        for (process, span) in snapshot.processes.iter().zip(of_processes) {
            let Some(span) = span else { continue };
            let owner = process.label(label::CONTAINER_ID).or(process.label(label::HOST));
            let known = spans.entry(owner.unwrap_or_default().into()).or_insert(span);
            *known = known.union(span);
        }
        Ok(read)
    })?;
    let watched = Watched::new(watched, None, selection.window);
    let millis = spans.values().map(|&span| watched.millis_within(span)).sum();
    Ok(RunningTime { containers: spans.len(), millis })
}

#[test]
fn a_canary_is_compared_for_each_second_that_a_container_ran() {
    use super::{
        Base, Compared,
        test_store::{Store, seconds},
    };
    let store = Store::new();
    store.run(seconds(0, 100), false, |run| {
        for second in 0..100 {
            for id in 1..=3 {
                run.add(second, &format!("shop image=old container_id={id};main;work"), 10);
            }
            if second >= 50 {
                run.add(second, "shop image=new container_id=4;main;work", 20);
            }
        }
    });
    let image = |name: &str| vec![("image".into(), name.into())];
    let mut selection = Selection { window: seconds(-40_000, 40_000), ..Selection::default() };
    selection.filter.labels = image("new");
    let mut read = |base| {
        selection.base_labels = image(base);
        let mut profile = store.profile(&selection);
        let base = Base::read(&store.reader(), &mut profile, selection.window, None, &|| false);
        base.map(|base| (profile, base))
    };
    let (profile, base) = read("old").unwrap();
    let work = Compared { profile: &profile, base: Some(&base) }.functions(1)[0].self_weight;
    let ratio = work.nanos as f64 / work.base_nanos as f64;
    assert!((1.96..2.04).contains(&ratio), "{ratio}");
    let error = read("older").err().unwrap().to_string();
    assert!(error.contains("the values of image are new, old"), "{error}");
}
