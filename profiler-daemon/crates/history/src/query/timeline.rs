//! CPU time in each bucket of a window, for the busiest groups.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Counts, Progress, Refusal, SampleType, Window};

use super::{
    container_match::ContainerMatch,
    groups::{Group, Grouping},
    profile::Weight,
    selection::Selection,
    stack_filter::StackFilter,
    step::step_millis,
    watched::Watched,
};
use crate::{
    budget,
    store::{Events, GroupBy, History, Row, ScanRequest, Snapshot, StackDetail},
};

/// This many take 128 MiB.
const MAX_CELLS: usize = 8 << 20;
/// A group takes about as much memory as this many cells.
const GROUP_CELLS: usize = 16;

#[derive(Clone)]
pub struct Resolution {
    pub grouping: Grouping,
    /// At least 2, since even the shortest window can span the boundary of two buckets.
    pub max_buckets: usize,
    pub max_groups: usize,
    /// Whether the pauses of garbage collectors are wanted, which takes a second scan.
    pub has_pauses: bool,
    /// Whether time off a CPU counts too.
    pub has_waits: bool,
    /// Whether throttling is wanted, which takes another scan.
    pub has_throttling: bool,
}

#[derive(Clone, Default)]
pub struct Bucket {
    pub from: i64,
    pub watched_millis: u64,
    pub lost_samples: f64,
    /// One for each group.
    pub nanos: Vec<u64>,
    pub other_nanos: u64,
    /// Of all selected processes together.
    pub paused_nanos: u64,
    pub throttled_nanos: u64,
}

#[derive(Default)]
pub struct Timeline {
    /// The selection that was applied, after any ambiguous container name was resolved.
    pub selection: Selection,
    pub weight: Weight,
    pub counts: Counts,
    pub warnings: Vec<String>,
    pub bucket_millis: i64,
    /// Each with its total nanoseconds, busiest first.
    pub groups: Vec<(Group, u64)>,
    pub buckets: Vec<Bucket>,
}

/// Some of one group's time in one bucket. Most groups are active in few buckets, so each has a
/// list of these, in which a bucket may occur more than once.
#[derive(Clone)]
struct Cell {
    bucket: u32,
    nanos: u64,
}

struct Builder {
    timeline: Timeline,
    resolution: Resolution,
    cells: HashMap<Group, Vec<Cell>>,
    /// What counts towards `MAX_CELLS`.
    cell_count: usize,
    watched: Vec<Window>,
    containers: ContainerMatch,
}

pub fn timeline(
    history: &dyn History,
    selection: &Selection,
    resolution: Resolution,
    progress: Option<&Progress>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Timeline> {
    let selection = &Selection { stack_filter: StackFilter::default(), ..selection.clone() };
    let size = step_millis(history, selection.window, resolution.max_buckets);
    let mut builder = Builder::new(selection, resolution.clone(), size);
    let group_by = match resolution.grouping {
        Grouping::Process => GroupBy::Programs,
        Grouping::Container | Grouping::Label(_) => GroupBy::Processes,
        Grouping::Host => GroupBy::Hosts,
        Grouping::Thread => GroupBy::Threads,
    };
    let request = ScanRequest {
        group_by,
        stacks: StackDetail::None,
        step_millis: Some(size),
        waits: resolution.has_waits,
        sample_type: None,
        events: Events::None,
        ..selection.scan_request(is_cancelled)
    };
    let damage = history.scan(&request, &mut |snapshot| {
        let advice = "the window holds too many threads or processes: shorten it, or add a filter";
        ensure!(builder.cell_count < MAX_CELLS, Refusal::TooLarge(advice.into()));
        budget::reserve(size_of::<Cell>() * builder.cell_count + 200 * snapshot.threads.len())?;
        Ok(builder.add(snapshot))
    })?;

    if let Some(selection) = builder.containers.correction(selection)? {
        return timeline(history, &selection, resolution, progress, is_cancelled);
    }
    let mut timeline = builder.finish(resolution.max_groups, progress);
    timeline.warnings.extend(damage);
    let stalls = [
        (resolution.has_pauses, SampleType::Pause),
        (resolution.has_throttling, SampleType::Throttle),
    ];
    for (_, stall) in stalls.into_iter().filter(|(is_wanted, _)| *is_wanted) {
        let request = ScanRequest {
            sample_type: Some(stall),
            group_by: GroupBy::Hosts,
            waits: false,
            ..request
        };
        history.scan(&request, &mut |snapshot| Ok(timeline.add_stalls(stall, snapshot)))?;
    }
    Ok(timeline)
}

impl Timeline {
    /// Adds pauses or throttling. One that is longer than what is left of its bucket goes on in the next.
    fn add_stalls(&mut self, stall: SampleType, snapshot: &Snapshot) -> Result<()> {
        let selected = self.selection.threads(snapshot);
        let size = self.bucket_millis;
        snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| selected[row.thread as usize]) {
                // A fleet's row is a sum over many processes.
                let duration_ns = if snapshot.is_filtered { 0 } else { row.weight_ns };
                let pause = Row { duration_ns, ..*row };
                let first = self.buckets.partition_point(|it| it.from + size <= row.time);
                for bucket in
                    self.buckets[first..].iter_mut().take_while(|it| it.from < pause.span().to)
                {
                    let part = pause.within(Window { from: bucket.from, to: bucket.from + size });
                    let sum = match stall {
                        SampleType::Pause => &mut bucket.paused_nanos,
                        _ => &mut bucket.throttled_nanos,
                    };
                    *sum = sum.saturating_add(part.weight_ns);
                }
            }
            Ok(())
        })
    }
}

/// A row's time in each of `count` buckets from `start` on. Only a wait can be in more than one.
fn cells_of(row: &Row, start: i64, size: i64, count: usize) -> impl Iterator<Item = Cell> {
    let index = |time: i64| ((time - start) / size).clamp(0, count as i64 - 1);
    let first = index(row.time);
    let last = if row.duration_ns == 0 { first } else { index(row.span().to - 1) };
    (first..=last).map(move |bucket| {
        let from = start + bucket * size;
        let nanos = row.within(Window { from, to: from + size }).weight_ns;
        Cell { bucket: bucket as u32, nanos }
    })
}

/// Spreads `count` samples, lost at unknown times `during` a period, evenly over its buckets. The
/// shares are fractions, because a bucket whose share was rounded to zero would look idle.
fn spread_loss(buckets: &mut [Bucket], size: i64, window: Window, during: Window, count: u64) {
    let seen = during.within(window);
    let first = buckets.partition_point(|it| it.from + size <= seen.from);
    for bucket in buckets[first..].iter_mut().take_while(|it| it.from < seen.to) {
        let millis = Window { from: bucket.from, to: bucket.from + size }.within(seen).millis();
        bucket.lost_samples += count as f64 * millis.max(0) as f64 / during.millis().max(1) as f64;
    }
}

impl Builder {
    fn new(selection: &Selection, resolution: Resolution, bucket_millis: i64) -> Self {
        let Window { from, to } = selection.window;

        let starts = (from - from % bucket_millis..to).step_by(bucket_millis as usize);
        let buckets = starts.map(|from| Bucket { from, ..Bucket::default() }).collect();
        let timeline = Timeline {
            selection: selection.clone(),
            bucket_millis,
            buckets,
            ..Timeline::default()
        };
        Self {
            timeline,
            resolution,
            cells: HashMap::default(),
            cell_count: 0,
            watched: vec![],
            containers: ContainerMatch::default(),
        }
    }

    /// Adds nothing of a partition that turns out to be damaged.
    fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        let Timeline { selection, bucket_millis, buckets, .. } = &mut self.timeline;
        let Some(start) = buckets.first().map(|it| it.from) else { return Ok(()) };
        let selected = selection.threads(snapshot);
        let Resolution { ref grouping, has_waits, .. } = self.resolution;
        let by_thread = *grouping == Grouping::Thread;
        let owners = if by_thread { snapshot.threads.len() } else { snapshot.processes.len() };
        // For each thread or each process of the partition.
        let mut cells = vec![Vec::<Cell>::new(); owners];
        let mut weight = Weight::default();
        let mut was_sampled = vec![false; snapshot.processes.len()];
        snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| row.kind == 0 || has_waits) {
                let process = snapshot.threads[row.thread as usize].0;
                was_sampled[process as usize] = true;
                if !selected[row.thread as usize] {
                    continue;
                }
                weight += Weight::of(row);
                let cells = &mut cells[if by_thread { row.thread } else { process } as usize];
                for cell in cells_of(row, start, *bucket_millis, buckets.len()) {
                    match cells.last_mut() {
                        Some(last) if last.bucket == cell.bucket => last.nanos += cell.nanos,
                        _ => cells.push(cell),
                    }
                }
            }
            Ok(())
        })?;

        for (owner, mut cells) in cells.into_iter().enumerate() {
            if cells.is_empty() {
                continue;
            }
            let group = if by_thread {
                let (process, thread) = &snapshot.threads[owner];
                Group::of_thread(&snapshot.processes[*process as usize], thread)
            } else {
                Group::of_process(grouping, &snapshot.processes[owner])
            };
            let known = self.cells.entry(group).or_default();
            self.cell_count += cells.len() + if known.is_empty() { GROUP_CELLS } else { 0 };
            known.append(&mut cells);
        }
        self.containers.add(selection, snapshot, &was_sampled);
        for &(during, count) in &snapshot.losses {
            spread_loss(buckets, *bucket_millis, selection.window, during, count);
        }
        for (reason, count) in snapshot.counts.iter() {
            if reason.concerns_host(false) {
                self.timeline.counts.add(reason, count);
            }
        }
        self.timeline.weight += weight;
        self.watched.extend(&snapshot.watched);
        Ok(())
    }

    fn finish(self, max_groups: usize, progress: Option<&Progress>) -> Timeline {
        let mut timeline = self.timeline;
        let total = |cells: &[Cell]| cells.iter().map(|cell| cell.nanos).sum::<u64>();
        let mut ranked: Vec<_> = self
            .cells
            .into_iter()
            .map(|(group, cells)| (Reverse(total(&cells)), group, cells))
            .collect();
        ranked.sort_unstable_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));

        let watched = Watched::new(self.watched, progress, timeline.selection.window);
        for bucket in &mut timeline.buckets {
            let whole = Window { from: bucket.from, to: bucket.from + timeline.bucket_millis };
            bucket.watched_millis = watched.millis_within(whole);
            bucket.nanos = vec![0; ranked.len().min(max_groups)];
        }
        for (rank, (Reverse(total), group, cells)) in ranked.into_iter().enumerate() {
            for Cell { bucket, nanos } in cells {
                let bucket = &mut timeline.buckets[bucket as usize];
                *bucket.nanos.get_mut(rank).unwrap_or(&mut bucket.other_nanos) += nanos;
            }
            if rank < max_groups {
                timeline.groups.push((group, total));
            }
        }
        timeline.warnings.extend(watched.warnings());
        timeline
    }
}

#[test]
fn a_few_lost_samples_mark_all_the_time_in_which_they_may_lie() {
    let mut buckets = [0, 10, 20, 30, 40].map(|from| Bucket { from, ..Bucket::default() });
    spread_loss(&mut buckets, 10, Window { from: 0, to: 45 }, Window { from: 15, to: 55 }, 2);
    assert_eq!(buckets.map(|it| it.lost_samples), [0.0, 0.25, 0.5, 0.5, 0.25]);
}

#[test]
fn a_wait_is_split_among_the_buckets_that_it_lasts() {
    let cells = |row| Vec::from_iter(cells_of(&row, 100, 10, 5).map(|it| (it.bucket, it.nanos)));
    let sample = Row { time: 115, weight_ns: 20_000_000, ..Row::default() };
    assert_eq!(cells(sample), [(1, 20_000_000)]);
    let wait = Row { duration_ns: 20_000_000, ..sample };
    assert_eq!(cells(wait), [(1, 5_000_000), (2, 10_000_000), (3, 5_000_000)]);
}
