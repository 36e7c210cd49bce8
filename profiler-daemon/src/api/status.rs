//! The answer to `GetStatus`.

use fleet::ShippingStatus;
use history::store::Overview;
use model::{Effect, Progress, Reason};

use super::{convert, live::Live, proto};

pub fn response(
    stored: Overview,
    progress: Option<Progress>,
    live: Option<&Live>,
) -> proto::GetStatusResponse {
    let mut warnings = stored.warnings;
    for warning in progress.iter().flat_map(|progress| &progress.warnings) {
        warnings.push(warning.text.clone());
    }
    warnings.extend(live.and_then(|live| live.options.labels.pods.as_ref()?.problem()));
    let is_stuck = progress.as_ref().is_some_and(|it| it.complete_until == 0);
    if is_stuck {
        warnings.push("the daemon is waiting for the disk, so these are the stored figures".into());
    }
    let (samples, counts) = progress
        .filter(|_| !is_stuck)
        .map_or((stored.samples, stored.counts), |it| (it.samples, it.counts));
    let counters = Reason::ALL.iter().map(|&reason| convert::counter((reason, counts.get(reason))));
    let shippers = live.iter().flat_map(|live| &live.shippers);
    proto::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        sampling: live.is_some(),
        thread_time: live.is_some_and(|live| live.options.capture.thread_time),
        started_unix_ms: live.map_or(0, |live| live.started),
        frequency_hz: live.map_or(0, |live| live.options.capture.frequency),
        samples,
        lost_samples: counts.total(Effect::Lost),
        counters: counters.collect(),
        stored_window: stored.window.map(Into::into),
        stored_samples: stored.samples,
        stored_bytes: stored.bytes,
        shipping: shippers.map(|it| it.status().into()).collect(),
        warnings,
        ..Default::default()
    }
}

impl From<ShippingStatus> for proto::Shipping {
    fn from(status: ShippingStatus) -> Self {
        Self {
            destination: status.destination.into(),
            url: status.url,
            shipped_samples: status.shipped_samples,
            lost_samples: status.lost_samples,
            lag_ms: status.lag_millis,
            failed_attempts: status.failed_attempts,
            sent_bytes: status.sent_bytes,
            error: status.error.unwrap_or_default(),
        }
    }
}
