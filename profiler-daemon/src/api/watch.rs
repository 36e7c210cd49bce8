//! `Watch` runs one query for each interval, as fast as the client reads. Sampling never waits for it.

use std::time::Duration;

use anyhow::{Context, Result};
use history::{
    query,
    query::{Refusal, Selection},
};
use model::{Progress, Window};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{
    convert,
    proto::{WatchRequest, WatchResponse},
    query_thread,
    reply::{Reply, Stream},
    service::Service,
    views::profile_parts,
};

/// A client that is further behind than this, or than three intervals, skips ahead.
const MAX_LAG_MILLIS: i64 = 3000;

pub fn start(
    service: Service,
    request: WatchRequest,
    permit: OwnedSemaphorePermit,
) -> Result<Stream<WatchResponse>, Status> {
    match &service.live {
        None if service.history.delay_millis().is_none() => {
            let why = "watching needs a running daemon: start `profiler run`";
            return Err(Status::failed_precondition(why));
        }
        Some(live) if request.thread_time && !live.options.capture.thread_time => {
            let why = "blocked time is not being recorded: start `profiler run` with --thread-time";
            return Err(Status::failed_precondition(why));
        }
        _ => {}
    }
    let interval = match request.interval_ms {
        0 => 1000,
        interval @ 100..=3_600_000 => interval.into(),
        _ => {
            return Err(Status::invalid_argument(
                "the interval must be between 100 ms and an hour",
            ));
        }
    };
    let filter = convert::filter(request.filter).map_err(|error| convert::status(&error))?;
    let selection = Selection { filter, thread_time: request.thread_time, ..Selection::default() };
    let (reply, stream) = Reply::channel();
    tokio::spawn(async move {
        let _permit = permit;
        tokio::select! {
            () = reply.0.closed() => {}
            Err(error) = run(&service, &selection, interval, &reply) => {
                reply.0.send(Err(convert::status(&error))).await.ok();
            }
        }
    });
    Ok(stream)
}

async fn run(
    service: &Service,
    selection: &Selection,
    interval: i64,
    reply: &Reply<WatchResponse>,
) -> Result<()> {
    let mut from = now(service);
    loop {
        let lag = now(service) - from - interval;
        let skipped = if lag > MAX_LAG_MILLIS.max(3 * interval) { lag - lag % interval } else { 0 };
        let mut missed = (skipped > 0).then(|| Window { from, to: from + skipped }.into());
        // The clock may have been set back.
        from = (from + skipped).min(now(service));
        let window = Window { from, to: from + interval };
        from = window.to;
        let progress = wait_until_stored(service, window.to).await?;

        let history = service.history.clone();
        let mut selection = Selection { window, ..selection.clone() };
        selection.view.symbols = service.symbols(reply);
        let parts = query_thread::spawn(&reply.0, move || {
            let profile = query::profile(&*history, &selection, progress.as_ref(), &|| false)?;
            let mut parts = vec![];
            let last = profile_parts(&profile, |part| {
                parts.push((part, false));
                Ok(())
            })?;
            parts.push((last, true));
            anyhow::Ok(parts)
        });
        for (part, interval_complete) in parts.await?? {
            let response =
                WatchResponse { profile: Some(part), interval_complete, missed: missed.take() };
            reply.0.send(Ok(response)).await.map_err(|_| Refusal::Cancelled)?;
        }
    }
}

/// A fleet's samples arrive with a delay, so a watch of a fleet runs that far behind the clock.
fn now(service: &Service) -> i64 {
    model::now() - service.history.delay_millis().unwrap_or(0)
}

/// Waits until the store has all samples from before `time`.
async fn wait_until_stored(service: &Service, time: i64) -> Result<Option<Progress>> {
    loop {
        tokio::time::sleep(Duration::from_millis((time - now(service)).max(0) as u64 + 2)).await;
        if service.live.is_none() {
            return Ok(None);
        }
        let progress = service.flush(true).await.context("the daemon is stopping")?;
        if progress.complete_until >= time {
            return Ok(Some(progress));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
