//! Shipping to ClickHouse, and queries over it.

mod collisions;
mod comparisons;
mod events;
mod lines;
mod same_answers;
mod servers;
mod shipping;

use std::collections::BTreeMap;

pub use self::servers::Server;
use crate::support::{Folded, Lab, Running, eventually};

/// `profiler serve`, on the socket `fleet`.
pub fn serve(lab: &Lab, options: &str) -> Running {
    let server =
        lab.spawn(&format!("profiler serve --socket fleet --http off {options} 2>fleet.log"));
    eventually("serve answers", || {
        std::os::unix::net::UnixStream::connect(lab.path("fleet")).is_ok()
    });
    server
}

/// Ships the folder `data`, and sees that each of `filters` picks the same samples in the fleet.
pub fn assert_filters_agree(lab: &Lab, filters: &[&str]) {
    let server = servers::Server::started(lab);
    let clickhouse = format!("--clickhouse {}", server.url());
    lab.run(&format!("profiler ship --data-dir data {clickhouse}"));
    let _fleet = serve(lab, &clickhouse);
    for filter in filters {
        let [fleet, own] = ["--socket fleet", "--data-dir data"];
        assert_eq!(
            export(lab, &format!("{fleet} {filter}")),
            export(lab, &format!("{own} {filter}"))
        );
    }
    lab.try_run("profiler top --socket fleet --where colour=red").fails(1, "the labels in use are");
}

/// Without inlined functions, since a sum may have been shipped before those were known.
#[track_caller]
fn export(lab: &Lab, options: &str) -> BTreeMap<String, f64> {
    lab.run(&format!("profiler export --from 1000000000 --no-inline {options} -o out.folded"));
    sum([lab.folded("out.folded")])
}

fn sum(profiles: impl IntoIterator<Item = Folded>) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for (stack, samples) in profiles.into_iter().flat_map(|it| it.0) {
        *sums.entry(stack).or_default() += samples;
    }
    sums
}
