//! Which labels the sampled processes have.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Filter, Process, label, printable};

/// For each key, its values with their time, busiest first.
pub type LabelsInUse<'a> = BTreeMap<&'a str, Vec<(&'a str, u64)>>;

/// A message lists this many values of a label.
const LISTED_VALUES: usize = 10;

pub fn rank_labels<'a>(processes: impl Iterator<Item = (&'a Process, u64)>) -> LabelsInUse<'a> {
    let mut times = BTreeMap::<(&str, &str), u64>::new();
    for (process, nanos) in processes {
        for (key, value) in &process.labels {
            *times.entry((key, value)).or_default() += nanos;
        }
    }
    let mut labels = LabelsInUse::new();
    for ((key, value), nanos) in times {
        labels.entry(key).or_default().push((value, nanos));
    }
    labels.values_mut().for_each(|values| values.sort_by_key(|&(_, nanos)| Reverse(nanos)));
    labels
}

/// If a label of `filter` matches none of `processes`, says so, and lists what they have instead.
pub fn unknown_label(filter: &Filter, processes: &[Process]) -> Option<String> {
    let matches_none = |key: &&str| {
        let labels = filter.labels.iter().filter(|it| it.0 == *key).cloned().collect();
        let alone = Filter { labels, ..Filter::default() };
        !processes.iter().any(|process| alone.matches_process(process))
    };
    let wanted = filter.labels.iter().map(|(key, _)| key.as_str()).find(matches_none)?;
    let in_use = rank_labels(processes.iter().map(|process| (process, 0)));
    let called = in_use.iter().filter(|(key, _)| label::is_called(key, wanted));
    let values = Vec::from_iter(called.flat_map(|(_, values)| values).map(|(value, _)| *value));
    let text = if in_use.is_empty() {
        format!("nothing has the label {wanted}, or any other")
    } else if values.is_empty() {
        let keys = Vec::from_iter(in_use.keys().copied()).join(", ");
        format!("nothing has the label {wanted}{}; the labels in use are {keys}", source(wanted))
    } else {
        let listed = values[..values.len().min(LISTED_VALUES)].join(", ");
        match values.len().saturating_sub(LISTED_VALUES) {
            0 => format!("the values of {wanted} are {listed}"),
            more => format!("the values of {wanted} are {listed} and {more} more"),
        }
    };
    Some(printable(&text))
}

fn source(key: &str) -> &'static str {
    match key {
        label::WORKLOAD | label::WORKLOAD_KIND | label::NODE => {
            ", which needs `profiler run --kubernetes-api`"
        }
        label::IMAGE => "",
        _ if label::RESERVED.contains(&key) => "",
        _ => " (a pod's or a container's own label needs `profiler run --keep-label`)",
    }
}

#[test]
fn a_wrong_key_gets_the_keys_and_a_wrong_value_the_values() {
    let process = |workload: &str| Process {
        labels: [("workload".into(), workload.into()), ("pod.team".into(), "a".into())].into(),
        ..Process::default()
    };
    let message = |key: &str, value: &str| {
        let filter = Filter::default().with_labels(&[(key.into(), value.into())]);
        unknown_label(&filter, &[process("cart"), process("checkout")])
    };
    assert!(message("deployment", "cart").unwrap().ends_with("in use are pod.team, workload"));
    assert_eq!(message("workload", "kart").unwrap(), "the values of workload are cart, checkout");
    assert_eq!(message("team", "a"), None);
}
