//! Says why a query found no samples.

use anyhow::Result;
use model::{Effect, Filter, Process, Reason, Window};

use super::{
    coverage::how_to_record, labels_in_use::unknown_label, profile::Profile, selection::Selection,
};
use crate::{
    budget,
    store::{GroupBy, History, ScanRequest},
};

/// What is known of the host only while it is being sampled.
pub struct Sampling {
    pub filter: Filter,
    /// Whether only the command of `profiler record` is sampled.
    pub only_commands: bool,
    pub running: Vec<Process>,
}

/// How far around the window to look for the process at other times.
const NEARBY_MILLIS: i64 = 3_600_000;
/// About what a process takes in memory, with its labels.
const PROCESS_BYTES: usize = 2048;
/// A window with no more unwatched time than this counts as watched throughout.
const MAX_UNWATCHED_MILLIS: u64 = 10;

/// The error message for a query that found no samples. It never calls time idle unless the daemon
/// was watching then, and kept all that it sampled.
pub fn why_empty(
    history: &dyn History,
    profile: &Profile,
    sampling: Option<Sampling>,
) -> Result<String> {
    let Selection { window, filter, thread_time, sample_type, .. } = &profile.selection;
    let lost = profile.counts.total(Effect::Lost);
    let outside = profile.counts.get(Reason::OutsideNamespace);
    let was_watched = profile.watched.millis() > 0;

    let mut reasons = vec![if !was_watched {
        why_unwatched(history, &profile.selection)?
    } else if *thread_time && !profile.has_waits {
        "blocked time was not recorded then: start `profiler run` with --thread-time, or leave it out here".into()
    } else if profile.has_dropped_stacks {
        format!("{} leaves out every stack", profile.selection.stack_filter)
    } else if !filter.is_empty() && !has_match(history, &profile.selection, sampling.as_ref())? {
        let hint = label_hint(history, &profile.selection, sampling.as_ref());
        let hint = hint.as_deref().unwrap_or("`profiler ps` lists those that were sampled");
        format!("no such process: nothing matches {filter}; {hint}")
    } else if let Some(kind) = sample_type.and_then(|it| it.event_kind()) {
        match profile.has_events {
            true => format!("the processes that were listened to had no {} events", kind.name()),
            false => how_to_record(kind),
        }
    } else if lost > 0 && filter.is_empty() {
        "none was kept".into()
    } else if lost > 0 {
        format!("if {filter} had any, none was kept")
    } else {
        let idle = what_was_idle(filter, sampling.as_ref(), outside > 0);
        match watched_part(profile) {
            Some(part) => format!("{part}, and in that time {idle}"),
            None => idle,
        }
    }];
    if let Some(Sampling { filter: only, .. }) = &sampling
        && was_watched
        && !only.is_empty()
        && only != filter
    {
        reasons.push(format!("only {only} is being sampled"));
    }
    if lost > 0 {
        reasons.push(format!("{lost} samples were lost, and `profiler status` says why"));
    }
    if outside > 0 {
        reasons.push(format!(
            "{outside} samples were of processes outside the profiler's PID namespace"
        ));
    }
    reasons.extend(profile.warnings.iter().cloned());
    Ok(format!("no samples from {window}: {}", reasons.join("; ")))
}

pub(super) fn why_unwatched(history: &dyn History, selection: &Selection) -> Result<String> {
    let Selection { window, filter, .. } = selection;
    let is_fleet = history.delay_millis().is_some();
    Ok(match history.overview()?.window {
        None => "that is outside the stored range: the store is empty".into(),
        Some(_) if is_fleet && !filter.labels.is_empty() => {
            format!("no host that matches {filter} has shipped anything from then")
        }
        Some(stored) if stored.overlaps(*window) => {
            "the profiler was not running then, or could not write".into()
        }
        Some(stored) => format!("that is outside the stored range, which is {stored}"),
    })
}

/// Whether a process that matches the filter is running, or was sampled near the window.
fn has_match(
    history: &dyn History,
    selection: &Selection,
    sampling: Option<&Sampling>,
) -> Result<bool> {
    let Selection { window, filter, .. } = selection;
    let mut running = sampling.iter().flat_map(|sampling| &sampling.running);
    let mut exists = running.any(|process| filter.matches_process(process));
    let nearby = Window { from: window.from - NEARBY_MILLIS, to: window.to + NEARBY_MILLIS };
    let any_thread = Filter { tids: vec![], ..filter.clone() };
    history.scan(&ScanRequest::without_rows(nearby, &any_thread), &mut |snapshot| {
        let mut processes = snapshot.processes.iter();
        exists |= processes.any(|process| snapshot.is_filtered || filter.matches_process(process));
        Ok(Ok(()))
    })?;
    Ok(exists)
}

/// It is only a hint, so a window with too many processes to read goes without.
fn label_hint(
    history: &dyn History,
    selection: &Selection,
    sampling: Option<&Sampling>,
) -> Option<String> {
    selection.filter.labels.first()?;
    let everything = Filter::default();
    let without_rows = ScanRequest::without_rows(selection.window, &everything);
    let mut processes = sampling.map_or(vec![], |sampling| sampling.running.clone());
    let request = ScanRequest { group_by: GroupBy::Processes, ..without_rows };
    let scanned = history.scan(&request, &mut |snapshot| {
        budget::reserve(PROCESS_BYTES * snapshot.processes.len())?;
        processes.extend(snapshot.processes.iter().cloned());
        Ok(Ok(()))
    });
    scanned.ok().and_then(|_| unknown_label(&selection.filter, &processes))
}

fn what_was_idle(
    filter: &Filter,
    sampling: Option<&Sampling>,
    has_unseen_processes: bool,
) -> String {
    if !filter.tids.is_empty() {
        format!(
            "no thread that matches {filter} used a CPU: it was idle, or there is no such thread"
        )
    } else if !filter.is_empty() {
        format!("the process that matches {filter} was idle, or not running then")
    } else if sampling.is_some_and(|sampling| sampling.only_commands) {
        "the command was idle, or too short for this --frequency".into()
    } else if has_unseen_processes || sampling.is_some_and(|sampling| !sampling.filter.is_empty()) {
        "the processes that the profiler samples were idle".into()
    } else {
        "the CPUs were idle".into()
    }
}

/// Says how much of the window was watched, unless that is nearly all of it.
fn watched_part(profile: &Profile) -> Option<String> {
    let whole = profile.selection.window.millis() as u64;
    let unwatched = whole.saturating_sub(profile.watched_millis);
    (unwatched > MAX_UNWATCHED_MILLIS).then(|| {
        let seconds = profile.watched_millis as f64 / 1000.0;
        format!("the profiler was watching for only {seconds:.2} s of it")
    })
}
