//! Turns each view of a profile into messages.

use std::cmp::Reverse;

use anyhow::Result;
use history::{
    query,
    query::{
        Call, Compared, ComparedFunction, FlameGraph, Group, Grouping, Profile, Resolution,
        Timeline,
    },
};
use model::{Filter, Node};
use tonic::Status;

use super::{
    convert, proto,
    proto::{
        get_flame_graph_response, get_timeline_response, list_calls_response, list_labels_response,
    },
    reply::{Parts, Reply},
};

const MAX_LABEL_VALUES: usize = 100;

/// In a request, a limit of zero means that there is none.
pub fn limit(number: u32) -> usize {
    if number == 0 { usize::MAX } else { number as usize }
}

pub fn grouping(number: i32, label: &str) -> Result<Grouping, Status> {
    match proto::Grouping::try_from(number) {
        Ok(proto::Grouping::Unspecified | proto::Grouping::Process) => Ok(Grouping::Process),
        Ok(proto::Grouping::Container) => Ok(Grouping::Container),
        Ok(proto::Grouping::Thread) => Ok(Grouping::Thread),
        Ok(proto::Grouping::Host) => Ok(Grouping::Host),
        Ok(proto::Grouping::Label) if label.is_empty() => {
            Err(Status::invalid_argument("say which label to group by"))
        }
        Ok(proto::Grouping::Label) => Ok(Grouping::Label(label.into())),
        Err(_) => Err(Status::invalid_argument("the grouping is unknown")),
    }
}

pub fn resolution(request: &proto::GetTimelineRequest) -> Result<Resolution, Status> {
    let max_buckets = match request.max_buckets {
        0 => 300,
        count @ 2..=2000 => count as usize,
        _ => return Err(Status::invalid_argument("max_buckets must be from 2 to 2000")),
    };
    let max_groups = match request.max_groups {
        0 => 10,
        count @ ..=100 => count as usize,
        _ => return Err(Status::invalid_argument("max_groups must be at most 100")),
    };
    Ok(Resolution {
        grouping: grouping(request.grouping, &request.label)?,
        max_buckets,
        max_groups,
        has_pauses: request.gc_pauses,
        has_waits: request.waits,
        has_throttling: request.throttling,
    })
}

pub fn comparison(compared: Compared<'_>) -> Option<proto::Comparison> {
    compared.base.map(|base| proto::Comparison {
        base: Some(convert::summary(&base.profile)),
        watched_ms: base.scaled_to_millis,
        base_watched_ms: base.profile.watched_millis,
        base_labels: base.profile.selection.base_labels.iter().cloned().map(Into::into).collect(),
    })
}

/// Sends all parts of a profile but the last, and returns that.
pub fn profile_parts(
    profile: &Profile,
    send: impl FnMut(proto::Profile) -> Result<()>,
) -> Result<proto::Profile> {
    let mut parts = Parts::new(
        proto::Profile { summary: Some(convert::summary(profile)), ..Default::default() },
        send,
    );
    parts.extend(
        |part| &mut part.processes,
        profile.processes.iter().map(|totals| convert::process(profile, totals)),
    )?;
    parts.extend(|part| &mut part.frames, profile.frames.iter().map(convert::frame))?;
    let stacks = profile.entries.iter().map(|entry| {
        let mut frames: Vec<_> = Node::path(&profile.nodes, entry.node).collect();
        frames.reverse();
        proto::Stack {
            process: entry.process,
            frames,
            samples: entry.weight.samples,
            time_ns: entry.weight.nanos,
        }
    });
    parts.extend(|part| &mut part.stacks, stacks)?;
    Ok(parts.finish())
}

pub fn processes(profile: &Profile, reply: &Reply<proto::ListProcessesResponse>) -> Result<()> {
    let mut busiest: Vec<_> = profile.processes.iter().collect();
    busiest.sort_by_key(|totals| (Reverse(totals.weight.nanos), totals.process.pid));
    let processes = busiest.into_iter().map(|totals| convert::process(profile, totals));
    let first = proto::ListProcessesResponse {
        summary: Some(convert::summary(profile)),
        processes: vec![],
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.processes, processes)?;
    reply.send(parts.finish())
}

pub fn flame_graph(
    compared: Compared<'_>,
    inverted: bool,
    max_nodes: usize,
    reply: &Reply<proto::GetFlameGraphResponse>,
) -> Result<()> {
    let build = if inverted { FlameGraph::inverted } else { FlameGraph::top_down };
    let graph = build(compared, max_nodes)?;
    let nodes = graph.nodes.iter().map(|node| get_flame_graph_response::Node {
        depth: node.depth,
        frame: node.label,
        self_samples: node.self_weight.samples,
        total_samples: node.total_weight.samples,
        self_time_ns: node.self_weight.nanos,
        total_time_ns: node.total_weight.nanos,
        base_self_time_ns: node.self_weight.base_nanos,
        base_total_time_ns: node.total_weight.base_nanos,
    });
    let first = proto::GetFlameGraphResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        widest_omitted_ns: graph.widest_omitted_nanos,
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.frames, graph.labels.iter().map(convert::label))?;
    parts.extend(|part| &mut part.nodes, nodes)?;
    reply.send(parts.finish())
}

pub fn functions(
    compared: Compared<'_>,
    limit: usize,
    reply: &Reply<proto::ListFunctionsResponse>,
) -> Result<()> {
    let convert = |function: ComparedFunction<'_>| proto::Function {
        frame: Some(convert::frame(function.frame)),
        self_samples: function.self_weight.samples,
        total_samples: function.total_weight.samples,
        self_time_ns: function.self_weight.nanos,
        self_states: convert::states(compared.profile, function.self_states),
        total_time_ns: function.total_weight.nanos,
        base_self_time_ns: function.self_weight.base_nanos,
        base_total_time_ns: function.total_weight.base_nanos,
    };
    let idle = Compared { base: None, ..compared }.idle(usize::MAX);
    let first = proto::ListFunctionsResponse {
        idle_time_ns: idle.iter().map(|function| function.self_weight.nanos).sum(),
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.functions, compared.functions(limit).into_iter().map(convert))?;
    parts.extend(|part| &mut part.types, compared.types(limit).into_iter().map(convert))?;
    parts.extend(|part| &mut part.threads, compared.threads(limit).into_iter().map(convert))?;
    parts.extend(|part| &mut part.waiters, compared.waiters(limit).into_iter().map(convert))?;
    parts.extend(|part| &mut part.idle, compared.idle(limit).into_iter().map(convert))?;
    reply.send(parts.finish())
}

pub fn calls(
    compared: Compared<'_>,
    function: &proto::Frame,
    reply: &Reply<proto::ListCallsResponse>,
) -> Result<()> {
    let [callers, callees] = query::calls(compared, |frame| {
        // Whether it is inlined can differ between results, and an older client drops its readable name.
        *frame.name == function.name && {
            let readable_name = function.readable_name.clone();
            proto::Frame { inlined: function.inlined, readable_name, ..convert::frame(frame) }
                == *function
        }
    });
    let call = |call: &Call<'_>| list_calls_response::Call {
        frame: Some(convert::label(&call.label)),
        time_ns: call.weight.nanos,
        base_time_ns: call.weight.base_nanos,
    };
    let first = proto::ListCallsResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.callers, callers.iter().map(call))?;
    parts.extend(|part| &mut part.callees, callees.iter().map(call))?;
    reply.send(parts.finish())
}

fn group(group: &Group, outer: &Filter, time_ns: u64, base_time_ns: u64) -> proto::Group {
    let filter = group.filter(outer).map(Into::into);
    proto::Group { name: group.name(outer), filter, time_ns, base_time_ns }
}

pub fn groups(
    compared: Compared<'_>,
    grouping: &Grouping,
    reply: &Reply<proto::ListGroupsResponse>,
) -> Result<()> {
    let filter = &compared.profile.selection.filter;
    let groups = query::rank_groups(compared, grouping)
        .into_iter()
        .map(|(key, weight)| group(&key, filter, weight.nanos, weight.base_nanos));
    let first = proto::ListGroupsResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        groups: vec![],
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.groups, groups)?;
    reply.send(parts.finish())
}

pub fn labels(profile: &Profile, reply: &Reply<proto::ListLabelsResponse>) -> Result<()> {
    let processes = profile.processes.iter().map(|it| (&it.process, it.weight.nanos));
    let labels = query::rank_labels(processes).into_iter().map(|(key, values)| {
        let values = values.into_iter().take(MAX_LABEL_VALUES).map(|(value, _)| value.into());
        list_labels_response::Label { key: key.into(), values: values.collect() }
    });
    let first =
        proto::ListLabelsResponse { summary: Some(convert::summary(profile)), labels: vec![] };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.labels, labels)?;
    reply.send(parts.finish())
}

pub fn timeline(timeline: Timeline, reply: &Reply<proto::GetTimelineResponse>) -> Result<()> {
    let filter = &timeline.selection.filter;
    let groups = timeline.groups.iter().map(|(key, nanos)| group(key, filter, *nanos, 0));
    let buckets = timeline.buckets.into_iter().map(|bucket| get_timeline_response::Bucket {
        from_unix_ms: bucket.from,
        watched_ms: bucket.watched_millis,
        lost_samples: bucket.lost_samples,
        time_ns: bucket.nanos,
        other_time_ns: bucket.other_nanos,
        gc_pause_ns: bucket.paused_nanos,
        throttled_ns: bucket.throttled_nanos,
    });
    let summary = proto::Summary {
        window: Some(timeline.selection.window.into()),
        samples: timeline.weight.samples,
        time_ns: timeline.weight.nanos,
        counters: timeline.counts.iter().map(convert::counter).collect(),
        warnings: timeline.warnings,
        ..Default::default()
    };
    let first = proto::GetTimelineResponse {
        summary: Some(summary),
        bucket_ms: timeline.bucket_millis as u64,
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.groups, groups)?;
    parts.extend(|part| &mut part.buckets, buckets)?;
    reply.send(parts.finish())
}
