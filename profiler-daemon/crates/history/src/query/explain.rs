//! Says why a query found no samples.

use anyhow::Result;
use model::{Effect, Filter, Process, Reason, Window};

use super::{profile::Profile, selection::Selection};
use crate::store::{History, ScanRequest};

/// What is known of the host only while it is being sampled.
pub struct Sampling {
    pub filter: Filter,
    pub only_commands: bool,
    pub running: Vec<Process>,
}

/// How far around the window to look for the process at other times.
const NEARBY_MILLIS: i64 = 3_600_000;

pub fn why_empty(
    history: &dyn History,
    profile: &Profile,
    sampling: Option<Sampling>,
) -> Result<String> {
    let Selection { window, filter, thread_time, .. } = &profile.selection;
    let was_watched = profile.watched.millis() > 0;
    let (lost, outside) =
        (profile.counts.total(Effect::Lost), profile.counts.get(Reason::OutsideNamespace));
    let mut why = match if was_watched { None } else { history.overview()?.window } {
        None if !was_watched => "that is outside the stored range: the store is empty".into(),
        Some(_) if !was_watched && history.delay_millis().is_some() && !filter.labels.is_empty() => {
            format!("no host that matches {filter} has shipped anything from then")
        }
        Some(stored) if !was_watched && stored.overlaps(*window) => {
            "the profiler was not running then, or could not write".into()
        }
        Some(stored) if !was_watched => {
            format!("that is outside the stored range, which is {stored}")
        }
        _ if *thread_time && !profile.has_waits => {
            "blocked time was not recorded then: start `profiler run` with --thread-time, or leave it out here".into()
        }
        _ if lost > 0 && filter.is_empty() => "none was kept".into(),
        _ if sampling.as_ref().is_some_and(|it| it.only_commands) && filter.is_empty() => {
            "the command was idle, or too short for this --frequency".into()
        }
        _ if filter.is_empty() => "the CPUs were idle".into(),
        _ => {
            let mut exists =
                sampling.iter().flat_map(|it| &it.running).any(|it| filter.matches_process(it));
            let nearby =
                Window { from: window.from - NEARBY_MILLIS, to: window.to + NEARBY_MILLIS };
            let any_thread = Filter { tids: vec![], ..filter.clone() };
            history.scan(&ScanRequest::without_rows(nearby, &any_thread), &mut |snapshot| {
                let mut processes = snapshot.processes.iter();
                exists |= processes.any(|it| snapshot.is_filtered || filter.matches_process(it));
                Ok(Ok(()))
            })?;
            match exists {
                true if filter.tids.is_empty() => {
                    format!("the process that matches {filter} was idle, or not running then")
                }
                true => format!(
                    "no thread that matches {filter} used a CPU: it was idle, or there is no such thread"
                ),
                false => format!(
                    "no such process: nothing matches {filter}; `profiler ps` lists those that were sampled"
                ),
            }
        }
    };
    if let Some(only) =
        sampling.map(|it| it.filter).filter(|it| was_watched && !it.is_empty() && it != filter)
    {
        why += &format!("; only {only} is being sampled");
    }
    if lost > 0 {
        why += &format!("; {lost} samples were lost, and `profiler status` says why");
    }
    if outside > 0 {
        why +=
            &format!("; {outside} samples were of processes outside the profiler's PID namespace");
    }
    profile.warnings.iter().for_each(|warning| why += &format!("; {warning}"));
    Ok(format!("no samples from {window}: {why}"))
}
