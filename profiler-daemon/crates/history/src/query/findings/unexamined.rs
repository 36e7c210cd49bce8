//! Says what was not recorded, and so could not be looked at.

use anyhow::Result;
use model::{EventKind, Reason};

use super::sources::Sources;
use crate::{
    query::{coverage::Coverage, profile::Profile},
    store::{Events, GroupBy, ScanRequest},
};

const NO_BASE: &str = "changes: there is no history just before this window; choose a base";
const NO_WAITS: &str = "waiting for a CPU, locks outside .NET, and most blocking calls: thread time \
                        was not recorded; start the daemon with --thread-time";
const FEW_WAITS: &str = "waits in part of the window: thread time was not recorded throughout";
const NO_EVENTS: &str =
    "pauses, exceptions and thread pools: only .NET reports these, and no such process was heard";
const NO_LIMITS: &str = "the throttling of some processes: the daemon could not see their cgroups; \
                         in a container, give it the host's cgroup namespace and /sys/fs/cgroup";

pub fn list(sources: &Sources<'_>, cpu: &Profile, has_base: bool) -> Result<Vec<String>> {
    let selection = &cpu.selection;
    let request = ScanRequest {
        group_by: GroupBy::Processes,
        events: Events::Listening,
        is_cancelled: sources.is_cancelled,
        ..ScanRequest::without_rows(selection.window, &selection.filter)
    };
    let kinds = EventKind::ALL.into_iter().filter(|&kind| kind != EventKind::Compilation);
    let mut coverages = Vec::from_iter(kinds.map(Coverage::new));
    let mut has_unseen_limits = false;
    sources.history.scan(&request, &mut |snapshot| {
        coverages.iter_mut().for_each(|coverage| coverage.add(selection, snapshot));
        has_unseen_limits |= snapshot.counts.get(Reason::CpuLimitUnseen) > 0;
        Ok(Ok(()))
    })?;
    let notes = [
        (!has_base, NO_BASE),
        (!cpu.has_waits, NO_WAITS),
        (cpu.has_waits && cpu.wait_millis < cpu.watched_millis, FEW_WAITS),
        (coverages.iter().all(|it| !it.was_recorded), NO_EVENTS),
        (has_unseen_limits, NO_LIMITS),
    ];
    let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into());
    Ok(notes.chain(Coverage::joint_notes(&coverages)).collect())
}
