//! `/metrics`, in Prometheus's text format. It holds no name of a process, function or server.

use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::header, response::IntoResponse, routing::get};
use tokio::sync::Mutex;

use super::cost::Cost;
use crate::api::{
    Service, proto,
    proto::{counter::Effect, profiler_server::Profiler},
};

/// An answer is cached for this many times as long as it took to make, within the bounds below. So
/// neither a large store nor frequent scrapes add much to the cost that the metrics report.
const CACHE_FACTOR: u32 = 500;
const SHORTEST_CACHING: Duration = Duration::from_secs(2);
const LONGEST_CACHING: Duration = Duration::from_secs(60);

struct Scrapes {
    service: Service,
    /// The latest answer, and the time at which it goes stale.
    latest: Option<(String, Instant)>,
}

pub fn router(service: Service) -> Router {
    let scrapes = Arc::new(Mutex::new(Scrapes { service, latest: None }));
    Router::new().route("/metrics", get(scrape)).with_state(scrapes)
}

async fn scrape(State(scrapes): State<Arc<Mutex<Scrapes>>>) -> impl IntoResponse {
    let mut scrapes = scrapes.lock_owned().await;
    // This runs in a task of its own, so that the answer is cached even if the scraper hangs up.
    let text = tokio::spawn(async move { scrapes.text().await }).await;
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    text.map(|text| (content_type, text)).map_err(|_| axum::http::StatusCode::INTERNAL_SERVER_ERROR)
}

impl Scrapes {
    async fn text(&mut self) -> String {
        let began = Instant::now();
        if let Some((text, _)) = self.latest.as_ref().filter(|(_, stale)| began < *stale) {
            return text.clone();
        }
        let mut text = Text::default();
        if let Ok(Ok(cost)) = tokio::task::spawn_blocking(Cost::read).await {
            text.cost(&cost);
        }
        let request = tonic::Request::new(proto::GetStatusRequest {});
        let status = self.service.get_status(request).await.ok().map(tonic::Response::into_inner);
        let is_up = u8::from(status.is_some());
        text.single(
            "profiler_status_up",
            "Whether the figures of `profiler status` were read.",
            is_up,
        );
        if let Some(status) = &status {
            text.status(status);
            text.shipping(&status.shipping);
        }
        let stale = Instant::now()
            + (began.elapsed() * CACHE_FACTOR).clamp(SHORTEST_CACHING, LONGEST_CACHING);
        self.latest = Some((text.0.clone(), stale));
        text.0
    }
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn cost(&mut self, cost: &Cost) {
        self.single(
            "process_cpu_seconds_total",
            "CPU time, without that of BPF.",
            cost.cpu_seconds,
        );
        self.single("process_resident_memory_bytes", "Resident memory.", cost.resident_bytes);
        self.single("process_open_fds", "Open files.", cost.open_files);
        if let Some(bytes) = cost.bpf_map_bytes {
            self.single("profiler_bpf_map_bytes", "Memory of BPF maps.", bytes);
        }
        if let Some(seconds) = cost.bpf_seconds {
            let help = "CPU time of BPF programs while kernel.bpf_stats_enabled was set.";
            self.single("profiler_bpf_cpu_seconds_total", help, seconds);
        }
    }

    fn status(&mut self, status: &proto::GetStatusResponse) {
        self.labelled("profiler_build_info", "Always 1.", "version", [(&*status.version, 1)]);
        self.single("profiler_stored_bytes", "Size of the history.", status.stored_bytes);
        self.single("profiler_stored_samples", "Samples in the history.", status.stored_samples);
        if let Some(window) = status.stored_window {
            let oldest = seconds(window.from_unix_ms);
            self.single("profiler_stored_from_timestamp_seconds", "Start of the history.", oldest);
        }
        self.single("profiler_warnings", "Warnings in `profiler status`.", status.warnings.len());
        // When nothing is sampling, the counters below are totals of the stored history. Those fall
        // as history is deleted, which a Prometheus counter must not do.
        if !status.sampling {
            return;
        }
        let started = seconds(status.started_unix_ms);
        self.single("process_start_time_seconds", "When sampling started.", started);
        self.single(
            "profiler_frequency_hertz",
            "Samples a second on each CPU.",
            status.frequency_hz,
        );
        self.single("profiler_samples_total", "Samples taken.", status.samples);
        for (effect, name, help) in [
            (Effect::Lost, "profiler_lost_samples_total", "Samples that are in no profile."),
            (Effect::Truncated, "profiler_truncated_samples_total", "Samples with a cut stack."),
            (Effect::Unnamed, "profiler_unnamed_samples_total", "Samples with an unnamed frame."),
            (Effect::Other, "profiler_events_total", "The other counters of `profiler status`."),
        ] {
            let counters = status.counters.iter().filter(|counter| counter.effect() == effect);
            self.labelled(
                name,
                help,
                "reason",
                counters.map(|counter| (&*counter.name, counter.count)),
            );
        }
    }

    fn shipping(&mut self, all: &[proto::Shipping]) {
        let mut add = |name, help, value: fn(&proto::Shipping) -> f64| {
            let values = all.iter().map(|shipping| (&*shipping.destination, value(shipping)));
            self.labelled(&format!("profiler_shipping_{name}"), help, "destination", values);
        };
        add("lag_seconds", "Age of the oldest unsent block.", |it| it.lag_ms as f64 / 1000.0);
        add("samples_total", "Samples shipped.", |it| it.shipped_samples as f64);
        add("lost_samples_total", "Samples that will never be.", |it| it.lost_samples as f64);
        add("failures_total", "Attempts that failed.", |it| it.failed_attempts as f64);
        add("sent_bytes_total", "Bytes sent.", |it| it.sent_bytes as f64);
        add("up", "0 if the last attempt failed.", |it| it.error.is_empty().into());
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.header(name, help);
        self.0 += &format!("{name} {value}\n");
    }

    /// The label's values are fixed names of ours, so they need no escaping.
    fn labelled<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, impl Display)>,
    ) {
        for (index, (key, value)) in values.into_iter().enumerate() {
            if index == 0 {
                self.header(name, help);
            }
            self.0 += &format!("{name}{{{label}=\"{key}\"}} {value}\n");
        }
    }

    fn header(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }
}

fn seconds(millis: i64) -> f64 {
    millis as f64 / 1000.0
}

#[test]
fn shipping_is_reported_by_destination_and_without_its_url() {
    let mut text = Text::default();
    text.shipping(&[
        proto::Shipping {
            destination: "clickhouse".into(),
            url: "https://inner.example".into(),
            shipped_samples: 9_000_000_000,
            lost_samples: 2,
            lag_ms: 1500,
            failed_attempts: 4,
            sent_bytes: 5,
            error: "inner.example is down".into(),
        },
        proto::Shipping { destination: "otlp".into(), ..Default::default() },
    ]);
    let lines = text.0.lines().filter_map(|line| line.strip_prefix("profiler_shipping_"));
    let of_clickhouse = lines.filter_map(|line| line.split_once("{destination=\"clickhouse\"} "));
    assert_eq!(
        Vec::from_iter(of_clickhouse),
        [
            ("lag_seconds", "1.5"),
            ("samples_total", "9000000000"),
            ("lost_samples_total", "2"),
            ("failures_total", "4"),
            ("sent_bytes_total", "5"),
            ("up", "0"),
        ]
    );
    assert!(text.0.contains("profiler_shipping_up{destination=\"otlp\"} 1\n"));
    assert_eq!((text.0.matches("# TYPE").count(), text.0.contains("inner")), (6, false));
}
