//! The answer to `ListCollectors`.

use anyhow::Result;
use history::query::{Collections, ProcessCollections};

use super::{
    convert, proto,
    reply::{Parts, Reply},
};

pub fn send(found: Collections, reply: &Reply<proto::ListCollectorsResponse>) -> Result<()> {
    let summary = proto::Summary {
        window: Some(found.selection.window.into()),
        counters: found.counts.iter().map(convert::counter).collect(),
        warnings: found.warnings,
        ..Default::default()
    };
    let first = proto::ListCollectorsResponse { summary: Some(summary), collectors: vec![] };
    let mut parts = Parts::new(first, |part| reply.send(part));
    parts.extend(|part| &mut part.collectors, found.processes.iter().map(collector))?;
    reply.send(parts.finish())
}

fn collector(it: &ProcessCollections) -> proto::Collector {
    let causes = it.causes.iter().map(|(&(generation, reason, background), totals)| {
        proto::collector::Cause {
            generation,
            reason: reason.into(),
            background,
            collections: totals.count,
            pause_ns: totals.nanos,
        }
    });
    proto::Collector {
        process: Some(convert::identity(&it.process)),
        listened_ms: it.listened_millis,
        causes: causes.collect(),
        pause_ns: it.paused_nanos(),
        median_pause_ns: it.pauses.get(it.pauses.len() / 2).copied().unwrap_or(0),
        longest_pause_ns: it.pauses.last().copied().unwrap_or(0),
        allocated_bytes: it.allocated_bytes,
        heap_bytes: it.heap_bytes,
        peak_heap_bytes: it.peak_heap_bytes,
        compiled_methods: it.compilations.count,
        compile_ns: it.compilations.nanos,
        most_pool_workers: it.most_workers,
        pool_starvations: it.starvations,
        pool_blockings: it.blockings,
    }
}
