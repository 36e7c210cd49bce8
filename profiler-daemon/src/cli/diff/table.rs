//! Prints a comparison, as a table or as JSON.

use std::{cmp::Reverse, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api::{
        proto,
        proto::{ListFunctionsResponse as Ranking, SampleType, Sort},
    },
    cli::{lists, report},
};

/// All that differs between the output for windows and that for files.
pub struct Heading {
    headlines: [String; 2],
    /// The title of the column beside BASE.
    column: &'static str,
    /// The length by which values are divided, if they are shown as rates.
    seconds: Option<f64>,
}

impl Heading {
    pub fn of_windows(ranking: &Ranking) -> Self {
        let [window, base] = summaries(ranking).map(|summary| report::headline(&summary));
        let millis = ranking.comparison.as_ref().map_or(0, |comparison| comparison.watched_ms);
        let labels = ranking.comparison.iter().flat_map(|comparison| &comparison.base_labels);
        let labels: String = labels.map(|it| format!(", {}={}", it.key, it.value)).collect();
        Self {
            headlines: [format!("Window  {window}"), format!("Base    {base}{labels}")],
            column: "WINDOW",
            seconds: Some(millis.max(1) as f64 / 1000.0),
        }
    }

    pub fn of_files(ranking: &Ranking, [base_path, new_path]: &[PathBuf; 2]) -> Self {
        let [new, base] =
            summaries(ranking).map(|summary| match report::window(&summary).millis() {
                0 => report::amount(&summary),
                millis => {
                    format!("{} in {:.2} s", report::amount(&summary), millis as f64 / 1000.0)
                }
            });
        let headlines = [
            format!("New   {}: {new}", new_path.display()),
            format!("Base  {}: {base}", base_path.display()),
        ];
        Self { headlines, column: "NEW", seconds: None }
    }

    /// What a value is multiplied by to be shown, and what the table then means.
    fn unit(&self, sample_type: SampleType, sort: Sort) -> (f64, String) {
        let (scale, subject) = match (sample_type, sort) {
            (SampleType::Unspecified, Sort::Total) => (1e-6, "Total time in milliseconds"),
            (SampleType::Unspecified, _) => (1e-6, "Self time in milliseconds"),
            (SampleType::Alloc, _) => (1.0 / 1024.0, "KiB allocated"),
            (SampleType::Exception, _) => (1.0, "Throws"),
            (SampleType::Lock, _) => (1e-6, "Milliseconds waited"),
        };
        let is_time = matches!(sample_type, SampleType::Unspecified | SampleType::Lock);
        let rest = match self.seconds {
            Some(_) if is_time => " for each second: 1000 is one thread all the time.",
            Some(_) => " for each second.",
            None => ", as recorded: files are not scaled by their duration.",
        };
        (scale / self.seconds.unwrap_or(1.0), format!("{subject}{rest}"))
    }
}

/// That of the window, and then that of the base.
pub fn summaries(ranking: &Ranking) -> [proto::Summary; 2] {
    let base = ranking.comparison.as_ref().and_then(|comparison| comparison.base.clone());
    [ranking.summary.clone(), base].map(Option::unwrap_or_default)
}

/// The time by which a function is ranked: in the base, and then in the window.
fn times(function: &proto::Function, sort: Sort) -> [u64; 2] {
    match sort {
        Sort::Total => [function.base_total_time_ns, function.total_time_ns],
        _ => [function.base_self_time_ns, function.self_time_ns],
    }
}

fn change(function: &proto::Function, sort: Sort) -> i64 {
    let [before, after] = times(function, sort);
    (after as i64).saturating_sub(before as i64)
}

/// Applies a limit as `ListFunctions` does, to a ranking that was asked for without one.
pub fn keep_largest_changes(ranking: &mut Ranking, sort: Sort, limit: u32) {
    let other = if sort == Sort::Total { Sort::Self_ } else { Sort::Total };
    let changes = |function: &proto::Function| [sort, other].map(|by| change(function, by));
    for list in [&mut ranking.functions, &mut ranking.types, &mut ranking.threads] {
        if limit != 0 && list.len() > limit as usize {
            list.sort_by_key(|function| Reverse(changes(function).map(i64::unsigned_abs)));
            list.truncate(limit as usize);
            list.sort_by_key(|function| Reverse(changes(function)));
        }
    }
}

pub fn print(ranking: &Ranking, heading: &Heading, sort: Sort, json: bool) -> Result<()> {
    let [summary, base] = summaries(ranking);
    if json {
        heading.headlines.iter().for_each(|line| report::say(line));
        let all = ranking.functions.iter().chain(&ranking.types).chain(&ranking.threads);
        report::print_json(&all.map(|it| lists::in_unit(function_json(it), &summary)).collect())?;
    } else {
        heading.headlines.iter().try_for_each(|line| report::print(line))?;
        let (scale, meaning) = heading.unit(summary.sample_type(), sort);
        report::print(&meaning)?;
        let print_list = |list, title| {
            print_changes(list, ["CHANGE", "BASE", heading.column, "MODULE", title], sort, scale)
        };
        for (list, title) in [(&ranking.threads, "THREAD"), (&ranking.types, "TYPE")] {
            if !list.is_empty() {
                print_list(list, title)?;
                report::print("")?;
            }
        }
        print_list(&ranking.functions, "FUNCTION")?;
    }
    report::say_caveats(&summary, Some(&base));
    Ok(())
}

fn function_json(function: &proto::Function) -> Value {
    let mut value = lists::function_json(function);
    value["base_self_time_ns"] = json!(function.base_self_time_ns);
    value["base_total_time_ns"] = json!(function.base_total_time_ns);
    value["change_ns"] = json!(change(function, Sort::Self_));
    value
}

fn print_changes(
    functions: &[proto::Function],
    titles: [&str; 5],
    sort: Sort,
    scale: f64,
) -> Result<()> {
    let mut rows = vec![titles.map(Into::into).to_vec()];
    let ran = functions.iter().filter(|function| times(function, sort) != [0, 0]);
    rows.extend(ran.map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        let [before, after] = times(function, sort);
        vec![
            format!("{:+.1}", change(function, sort) as f64 * scale),
            format!("{:.1}", before as f64 * scale),
            format!("{:.1}", after as f64 * scale),
            if frame.kind() == proto::frame::Kind::Marker {
                String::new()
            } else {
                frame.module.clone()
            },
            report::readable_name(frame),
        ]
    }));
    report::print_table(&rows, 3)
}
