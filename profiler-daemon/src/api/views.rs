//! The results that the web page is made of, as messages.

use anyhow::Result;
use history::{
    query,
    query::{Call, Compared, FlameView, Group, Grouping, Resolution, Timeline},
};
use model::Filter;
use tonic::Status;

use super::{
    convert, proto,
    proto::{get_flame_graph_response, get_timeline_response, list_calls_response},
    reply::{Parts, Reply},
};

/// Zero stands for "not set".
pub fn limit(number: u32) -> usize {
    if number == 0 { usize::MAX } else { number as usize }
}

pub fn grouping(number: i32) -> Result<Grouping, Status> {
    match proto::Grouping::try_from(number) {
        Ok(proto::Grouping::Unspecified | proto::Grouping::Process) => Ok(Grouping::Process),
        Ok(proto::Grouping::Container) => Ok(Grouping::Container),
        Ok(proto::Grouping::Thread) => Ok(Grouping::Thread),
        Ok(proto::Grouping::Host) => Ok(Grouping::Host),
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
    Ok(Resolution { grouping: grouping(request.grouping)?, max_buckets, max_groups })
}

pub fn comparison(compared: Compared<'_>) -> Option<proto::Comparison> {
    compared.base.map(|base| proto::Comparison {
        base: Some(convert::summary(&base.profile)),
        watched_ms: base.scaled_to_millis,
        base_watched_ms: base.profile.watched_millis,
    })
}

pub fn flame_graph(
    compared: Compared<'_>,
    inverted: bool,
    max_nodes: usize,
    reply: &Reply<proto::GetFlameGraphResponse>,
) -> Result<()> {
    let build = if inverted { FlameView::inverted } else { FlameView::top_down };
    let view = build(compared, max_nodes);
    let nodes = view.nodes.iter().map(|node| get_flame_graph_response::Node {
        depth: node.depth,
        frame: node.label,
        self_samples: node.own.weight.samples,
        total_samples: node.total.weight.samples,
        self_time_ns: node.own.weight.nanos,
        total_time_ns: node.total.weight.nanos,
        base_self_time_ns: node.own.base_nanos,
        base_total_time_ns: node.total.base_nanos,
    });
    let first = proto::GetFlameGraphResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        widest_omitted_ns: view.widest_omitted_nanos,
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|it| &mut it.frames, view.labels.iter().map(convert::label))?;
    parts.extend(|it| &mut it.nodes, nodes)?;
    reply.send(parts.finish())
}

pub fn functions(
    compared: Compared<'_>,
    limit: usize,
    reply: &Reply<proto::ListFunctionsResponse>,
) -> Result<()> {
    let functions = compared.functions(limit).into_iter().map(|function| proto::Function {
        frame: Some(convert::frame(function.frame)),
        self_samples: function.own.weight.samples,
        total_samples: function.total.weight.samples,
        self_time_ns: function.own.weight.nanos,
        self_states: convert::states(compared.profile, function.own_states),
        total_time_ns: function.total.weight.nanos,
        base_self_time_ns: function.own.base_nanos,
        base_total_time_ns: function.total.base_nanos,
    });
    let first = proto::ListFunctionsResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        functions: vec![],
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|it| &mut it.functions, functions)?;
    reply.send(parts.finish())
}

pub fn calls(
    compared: Compared<'_>,
    function: &proto::Frame,
    reply: &Reply<proto::ListCallsResponse>,
) -> Result<()> {
    let [callers, callees] =
        query::calls(compared, |it| *it.name == function.name && convert::frame(it) == *function);
    let call = |call: &Call<'_>| list_calls_response::Call {
        frame: Some(convert::label(&call.label)),
        time_ns: call.weight.weight.nanos,
        base_time_ns: call.weight.base_nanos,
    };
    let first = proto::ListCallsResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        ..Default::default()
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|it| &mut it.callers, callers.iter().map(call))?;
    parts.extend(|it| &mut it.callees, callees.iter().map(call))?;
    reply.send(parts.finish())
}

fn group(group: &Group, outer: &Filter, time_ns: u64, base_time_ns: u64) -> proto::Group {
    let filter = group.filter(outer).map(Into::into);
    proto::Group { name: group.name(outer), filter, time_ns, base_time_ns }
}

pub fn groups(
    compared: Compared<'_>,
    grouping: Grouping,
    reply: &Reply<proto::ListGroupsResponse>,
) -> Result<()> {
    let filter = &compared.profile.selection.filter;
    let groups = (query::rank_groups(compared, grouping).into_iter())
        .map(|(it, pair)| group(&it, filter, pair.weight.nanos, pair.base_nanos));
    let first = proto::ListGroupsResponse {
        summary: Some(convert::summary(compared.profile)),
        comparison: comparison(compared),
        groups: vec![],
    };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|it| &mut it.groups, groups)?;
    reply.send(parts.finish())
}

pub fn timeline(timeline: Timeline, reply: &Reply<proto::GetTimelineResponse>) -> Result<()> {
    let filter = &timeline.selection.filter;
    let groups = timeline.groups.iter().map(|(it, nanos)| group(it, filter, *nanos, 0));
    let buckets = timeline.buckets.into_iter().map(|bucket| get_timeline_response::Bucket {
        from_unix_ms: bucket.from,
        watched_ms: bucket.watched_millis,
        lost_samples: bucket.lost_samples,
        time_ns: bucket.nanos,
        other_time_ns: bucket.other_nanos,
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
    parts.extend(|it| &mut it.groups, groups)?;
    parts.extend(|it| &mut it.buckets, buckets)?;
    reply.send(parts.finish())
}
