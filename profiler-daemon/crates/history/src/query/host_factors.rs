//! What the base of each host is multiplied by: the time for which the host was watched in the
//! window, over that in the base.

use std::collections::BTreeMap;

use super::{
    notes::{first_few, list},
    profile::Profile,
};
use crate::store::HostTime;

/// The samples of each of these are read once more. Any further hosts share one factor.
const MAX_UNEVEN_HOSTS: usize = 32;
/// Factors that differ by less than this share are taken to be equal.
const TOLERANCE: f64 = 0.01;
/// A host that was watched for less than this share of the base has too few samples to scale up.
const LEAST_SHARE: f64 = 0.05;

/// For time on a CPU or for events, and then for waits.
pub type Factors = [f64; 2];
/// Milliseconds in the window, and then in the base.
type Times = [f64; 2];

pub struct HostFactors {
    pub common: Factors,
    /// By name, the hosts that have factors of their own.
    pub uneven: BTreeMap<String, Factors>,
    pub notes: Vec<String>,
}

struct Host {
    name: String,
    /// One for each of the two factors.
    watched: [Times; 2],
    /// The time in the window that each factor scales to.
    targets: [f64; 2],
    has_match: bool,
}

pub fn differ(one: f64, other: f64) -> bool {
    (one - other).abs() > TOLERANCE * one.max(other)
}

impl HostFactors {
    /// Each pair has the window first, and then the base. One machine's history lists no hosts.
    pub fn new(profiles: [&Profile; 2], hosts: [Vec<HostTime>; 2]) -> Self {
        let has_waits = profiles[0].selection.thread_time;
        let watched = profiles.map(|it| it.watched_millis as f64);
        let overall =
            [watched, if has_waits { profiles.map(|it| it.wait_millis as f64) } else { watched }];
        let usual = overall.map(|[window, base]| window / base.max(1.0));
        let mut factors = Self { common: usual, uneven: BTreeMap::new(), notes: vec![] };
        if differ(usual[0], usual[1]) {
            factors.notes.push(format!(
                "waits were recorded {}, and are scaled by that",
                against(overall[1])
            ));
        }
        let mut hosts = pair_up(hosts, has_waits);
        if hosts.len() > 1 {
            let mut new_hosts = Vec::new();
            for (kind, overall) in overall.into_iter().enumerate() {
                new_hosts.extend(set_targets(&mut hosts, kind, overall));
            }
            new_hosts.sort();
            new_hosts.dedup();
            factors.set_uneven(hosts);
            if !new_hosts.is_empty() {
                let names = list(&Vec::from_iter(new_hosts.iter().map(String::as_str)));
                factors.notes.push(format!(
                    "little or nothing was recorded of {names}, whose time therefore counts as a \
                     rise; to leave a host out, filter by the others"
                ));
            }
        }
        factors
    }

    fn set_uneven(&mut self, mut hosts: Vec<Host>) {
        let usual = self.common;
        let error =
            |host: &Host, kind: usize| host.targets[kind] - usual[kind] * host.watched[kind][1];
        let weight = |host: &Host| error(host, 0).abs() + error(host, 1).abs();
        hosts.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let mut notes = vec![];
        let mut others = vec![];
        for host in hosts {
            let own = pooled(&[&host], usual);
            let kind = (0..2).find(|&kind| differ(own[kind], usual[kind]));
            if let Some(kind) = kind {
                let verb = ["was watched", "recorded waits"][kind];
                let times = against(host.watched[kind]);
                notes.push(format!("host {} {verb} {times}, and is scaled by that", host.name));
            }
            if kind.is_some() && self.uneven.len() < MAX_UNEVEN_HOSTS {
                self.uneven.insert(host.name, own);
            } else {
                others.push(host);
            }
        }
        if notes.len() > self.uneven.len() {
            self.common = pooled(&Vec::from_iter(&others), usual);
        }
        self.notes.extend(first_few(notes, "hosts"));
    }
}

fn against([window, base]: Times) -> String {
    format!("for {:.1} s, against {:.1} s in the window", base / 1000.0, window / 1000.0)
}

/// The factors of these hosts together.
fn pooled(hosts: &[&Host], usual: Factors) -> Factors {
    [0, 1].map(|kind| {
        let base: f64 = hosts.iter().map(|host| host.watched[kind][1]).sum();
        let target: f64 = hosts.iter().map(|host| host.targets[kind]).sum();
        if base > 0.0 { target / base } else { usual[kind] }
    })
}

/// The hosts that ran a selected process on either side.
fn pair_up(sides: [Vec<HostTime>; 2], has_waits: bool) -> Vec<Host> {
    let mut hosts = BTreeMap::new();
    for (side, times) in sides.into_iter().enumerate() {
        for HostTime { name, watched_millis, wait_millis, has_match } in times {
            let new =
                Host { name: name.clone(), watched: [[0.0; 2]; 2], targets: [0.0; 2], has_match };
            let host = hosts.entry(name).or_insert(new);
            host.has_match |= has_match;
            host.watched[0][side] = watched_millis as f64;
            host.watched[1][side] = if has_waits { wait_millis } else { watched_millis } as f64;
        }
    }
    hosts.into_values().filter(|host| host.has_match).collect()
}

/// A host is scaled to its own time in the window. But a new host may have replaced it, so the time of
/// new hosts makes up for what others have lost. Returns the new hosts if they have time left over.
fn set_targets(hosts: &mut [Host], kind: usize, [window, base]: Times) -> Vec<String> {
    let is_new = |host: &Host| host.watched[kind][1] < LEAST_SHARE * base;
    let expected = |host: &Host| host.watched[kind][1] * window / base.max(1.0);
    let gain = |host: &Host| host.watched[kind][0] - expected(host);
    let spare: f64 = hosts.iter().filter(|it| is_new(it)).map(|it| gain(it).max(0.0)).sum();
    let lost: f64 = hosts.iter().filter(|it| !is_new(it)).map(|it| (-gain(it)).max(0.0)).sum();
    let made_up = (spare / lost.max(1.0)).min(1.0);
    for host in hosts.iter_mut() {
        host.targets[kind] = match is_new(host) {
            true => expected(host),
            false => host.watched[kind][0] + made_up * (-gain(host)).max(0.0),
        };
    }
    let has_spare = spare - lost > LEAST_SHARE * window;
    let new_hosts = hosts.iter().filter(|it| has_spare && is_new(it) && gain(it) > 0.0);
    new_hosts.map(|host| host.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host has its seconds in a window and in a base, both of a minute.
    fn factors(hosts: &[(String, u64, u64)]) -> HostFactors {
        let minute = Profile { watched_millis: 60_000, ..Profile::default() };
        let side = |side: usize| {
            let time = |(name, window, base): &(String, u64, u64)| HostTime {
                name: name.clone(),
                watched_millis: 1000 * [window, base][side],
                wait_millis: 0,
                has_match: true,
            };
            hosts.iter().map(time).filter(|it| it.watched_millis > 0).collect()
        };
        HostFactors::new([&minute; 2], [side(0), side(1)])
    }

    fn beside_a_steady_host(b: [u64; 2], c: [u64; 2]) -> HostFactors {
        factors(&[("a".into(), 60, 60), ("b".into(), b[0], b[1]), ("c".into(), c[0], c[1])])
    }

    #[test]
    fn a_host_that_was_down_is_scaled_on_its_own() {
        let found = beside_a_steady_host([60, 30], [0, 60]);
        assert_eq!(found.common, [1.0; 2]);
        assert_eq!(found.uneven, [("b".into(), [2.0; 2]), ("c".into(), [0.0; 2])].into());
        assert!(found.notes[1].starts_with("host b was watched for 30.0 s, against 60.0 s"));
    }

    #[test]
    fn a_new_host_takes_the_place_of_one_that_left_or_else_is_named() {
        let replaced = beside_a_steady_host([10, 60], [50, 0]);
        assert!(replaced.uneven.is_empty() && replaced.notes.is_empty());
        let added = beside_a_steady_host([60, 60], [60, 1]);
        assert!(added.uneven.is_empty() && added.notes[0].contains("recorded of c, whose time"));
    }

    #[test]
    fn hosts_past_the_limit_share_a_factor() {
        let down = (0..MAX_UNEVEN_HOSTS + 2).map(|number| (format!("down-{number}"), 60, 30));
        let found = factors(&Vec::from_iter(down.chain([("up".into(), 60, 60)])));
        assert_eq!((found.uneven.len(), found.common), (MAX_UNEVEN_HOSTS, [1.5; 2]));
    }
}
