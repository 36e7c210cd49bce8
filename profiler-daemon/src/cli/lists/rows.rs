//! The rows of a list of functions, as a table and as JSON.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api::{proto, proto::frame::Kind},
    cli::{report, report::percent},
};

pub fn show(
    summary: &proto::Summary,
    json: Option<Value>,
    print_table: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match json {
        Some(value) => {
            report::say(&report::headline(summary));
            report::print_json(&value)?;
        }
        None => {
            report::print(&report::headline(summary))?;
            print_table()?;
        }
    }
    report::caveats(summary).iter().for_each(|line| report::say(line));
    Ok(())
}

pub fn function_json(function: &proto::Function) -> Value {
    let frame = function.frame.clone().unwrap_or_default();
    let kind = match frame.kind() {
        Kind::Kernel => "kernel",
        Kind::Managed => "managed",
        Kind::Marker if frame.module == "type" || frame.module == "thread" => &frame.module,
        Kind::Marker => "marker",
        Kind::Process => "process",
        _ => "native",
    };
    json!({
        "name": frame.name, "module": frame.module, "kind": kind, "inlined": frame.inlined,
        "self_samples": function.self_samples, "total_samples": function.total_samples,
        "self_time_ns": function.self_time_ns, "total_time_ns": function.total_time_ns,
        "self_states": report::states_json(function.self_states),
    })
}

/// For another type than time, renames the fields of `function_json` after what they hold.
pub fn in_unit(function: Value, summary: &proto::Summary) -> Value {
    let (unit, Value::Object(fields)) = (unit_names(summary).1, &function) else { return function };
    if summary.sample_type() == proto::SampleType::Unspecified {
        return function;
    }
    let kept = fields.iter().filter(|(key, _)| !key.ends_with("_samples") && *key != "self_states");
    let renamed = kept.map(|(key, value)| match key.strip_suffix("_ns") {
        Some(start) => (format!("{}_{unit}", start.trim_end_matches("_time")), value.clone()),
        None => (key.clone(), value.clone()),
    });
    Value::Object(renamed.chain([("estimated".into(), summary.estimated.into())]).collect())
}

/// The heading of a column of amounts, and the end of their keys in JSON.
pub fn unit_names(summary: &proto::Summary) -> (&'static str, &'static str) {
    match summary.sample_type() {
        proto::SampleType::Unspecified => ("SAMPLES", "time_ns"),
        proto::SampleType::Alloc => ("BYTES", "bytes"),
        proto::SampleType::Exception => ("THROWS", "throws"),
        proto::SampleType::Lock => ("WAITED", "wait_ns"),
    }
}

pub fn print_functions(functions: &[proto::Function], summary: &proto::Summary) -> Result<()> {
    let headings =
        [&["SELF", "TOTAL", unit_names(summary).0][..], &STATE_HEADINGS, &["MODULE", "FUNCTION"]];
    let mut rows = vec![headings.concat().into_iter().map(Into::into).collect()];
    rows.extend(functions.iter().map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        let own = percent(function.self_time_ns, summary.time_ns);
        let total = percent(function.total_time_ns, summary.time_ns);
        let amount = self_amount(function, summary);
        let names = [frame.module.clone(), report::readable_name(frame)];
        [&[own, total, amount][..], &state_cells(function.self_states), &names].concat()
    }));
    report::print_table(&rows, 7)
}

pub fn self_amount(function: &proto::Function, summary: &proto::Summary) -> String {
    match summary.sample_type() {
        proto::SampleType::Unspecified => function.self_samples.to_string(),
        _ => report::value(summary, function.self_time_ns),
    }
}

pub const STATE_HEADINGS: [&str; 4] = ["ON_CPU", "SLEEPING", "UNINTERRUPTIBLE", "WAITING_FOR_CPU"];

/// Without thread time these cells are empty, and `print_table` then leaves their columns out.
pub fn state_cells(states: Option<proto::States>) -> [String; 4] {
    let cell = |nanos| if nanos > 0 { report::seconds(nanos) } else { String::new() };
    report::by_state(states.unwrap_or_default()).map(cell)
}
