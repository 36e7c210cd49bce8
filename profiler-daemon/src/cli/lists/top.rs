//! `profiler top`

use std::collections::HashMap;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{
    calls,
    rows::{
        STATE_HEADINGS, function_json, in_unit, print_functions, self_amount, show, state_cells,
        unit_names,
    },
};
use crate::{
    api::{Client, proto},
    cli::{frames, frames::FrameArguments, query::Query, report, report::percent, review::Review},
};

/// The table of idle threads only shows what was set apart, so it is short.
const IDLE_ROWS: usize = 5;

#[derive(Args)]
pub struct TopArguments {
    /// How many functions to list; 0 for all
    #[arg(long, short = 'n', value_name = "N", default_value = "30")]
    limit: u32,
    /// Rank by the time in a function itself, or by that with all that it calls [default: self]
    #[arg(long, value_name = "self|total", value_parser = frames::sort)]
    sort: Option<proto::Sort>,
    /// List the functions that call this one: its name, or MODULE!NAME
    #[arg(long, value_name = "FUNCTION", value_parser = calls::function)]
    callers: Option<String>,
    /// List the functions that this one calls
    #[arg(long, value_name = "FUNCTION", value_parser = calls::function)]
    callees: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub query: Query,
    #[command(flatten)]
    frames: FrameArguments,
}

impl TopArguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        for (when, function) in
            [("with --callers", &self.callers), ("with --callees", &self.callees)]
        {
            let sort = ("--sort", self.sort.is_some() && function.is_some());
            review.no_effect(&[sort], when, "a call has only one time to be ranked by");
        }
        self.frames.review(self.query.thread_time)?;
        self.query.review(review)
    }
}

pub async fn top(arguments: TopArguments) -> Result<()> {
    let TopArguments { limit, sort, callers, callees, json, query, frames } = arguments;
    let mut selection = frames.apply(query.selection()?);
    selection.set_sort(sort.unwrap_or_default());
    let wanted = [(calls::Side::Callers, callers), (calls::Side::Callees, callees)];
    let wanted = Vec::from_iter(wanted.into_iter().filter_map(|(side, name)| Some((side, name?))));
    // Both of these look functions up that may rank anywhere.
    let needs_all = !wanted.is_empty() || json && selection.thread_time;
    // The calls come from further requests, which must see the same samples.
    selection.settle = !wanted.is_empty();
    let rows = if limit == 0 { usize::MAX } else { limit as usize };

    let bar = report::progress("{spinner} {elapsed}", true);
    let mut client = query.connect().await?;
    let lists = list(&mut client, selection.clone(), if needs_all { 0 } else { limit }).await?;
    let summary = lists.summary.clone().unwrap_or_default();
    selection.window = summary.window;
    let mut tables = vec![];
    for (side, name) in &wanted {
        let function = calls::find(name, &lists)?;
        tables.push(calls::Table::read(&mut client, &selection, *side, function, rows).await?);
    }
    drop(bar);

    if tables.is_empty() {
        let json = json.then(|| lists_json(&lists, &summary, rows));
        return show(&summary, json, || print_lists(&lists, &summary, rows));
    }
    let json = json.then(|| tables.iter().flat_map(|table| table.json(&summary)).collect());
    show(&summary, json, || tables.iter().try_for_each(|table| table.print(&summary)))
}

async fn list(
    client: &mut Client,
    selection: proto::Selection,
    limit: u32,
) -> Result<proto::ListFunctionsResponse> {
    let request = proto::ListFunctionsRequest { selection: Some(selection), limit, base: None };
    crate::api::join_functions(client.list_functions(request).await?.into_inner()).await
}

fn lists_json(
    lists: &proto::ListFunctionsResponse,
    summary: &proto::Summary,
    rows: usize,
) -> Value {
    let to_json = |function| in_unit(function_json(function), summary);
    let functions = match summary.thread_time {
        true => waiters_json(lists, rows),
        false => lists.functions.iter().map(to_json).collect(),
    };
    let others = lists.types.iter().chain(lists.threads.iter().take(rows));
    functions.into_iter().chain(others.map(to_json)).collect()
}

/// The functions that rank by their plain time, each with what the table says of it.
fn waiters_json(lists: &proto::ListFunctionsResponse, rows: usize) -> Vec<Value> {
    let [waiters, idle] = [&lists.waiters, &lists.idle]
        .map(|list| list.iter().map(|it| (&it.frame, it)).collect::<HashMap<_, _>>());
    let row = |function: &proto::Function| {
        let mut value = function_json(function);
        let waiter = waiters.get(&function.frame);
        value["app_time_ns"] = json!(waiter.map_or(0, |it| it.self_time_ns));
        let states = waiter.and_then(|it| it.self_states).unwrap_or_default();
        value["app_states"] = report::states_json(Some(states));
        value["idle_time_ns"] = json!(idle.get(&function.frame).map_or(0, |it| it.self_time_ns));
        value
    };
    lists.functions.iter().take(rows).map(row).collect()
}

fn print_lists(
    lists: &proto::ListFunctionsResponse,
    summary: &proto::Summary,
    rows: usize,
) -> Result<()> {
    for (heading, list) in [("THREAD", &lists.threads), ("TYPE", &lists.types)] {
        if !list.is_empty() {
            print_shares(heading, list, summary)?;
            report::print("")?;
        }
    }
    // An older server sends neither of the two lists.
    if lists.waiters.is_empty() && lists.idle.is_empty() {
        return print_functions(&lists.functions, summary);
    }
    let busy_ns = summary.time_ns.saturating_sub(lists.idle_time_ns);
    print_functions(&lists.waiters, &proto::Summary { time_ns: busy_ns, ..summary.clone() })?;
    if lists.idle.is_empty() {
        return Ok(());
    }
    if !lists.waiters.is_empty() {
        report::print("")?;
    }
    report::print(&format!(
        "Set apart: {} ({}) in which threads were idle, waiting for work.",
        report::seconds(lists.idle_time_ns),
        percent(lists.idle_time_ns, summary.time_ns)
    ))?;
    let mut table = vec![["IDLE", "MODULE", "FUNCTION"].map(Into::into).to_vec()];
    let shown = if rows == usize::MAX { rows } else { IDLE_ROWS };
    table.extend(lists.idle.iter().take(shown).map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        let time = report::seconds(function.self_time_ns);
        vec![time, frame.module.clone(), report::readable_name(frame)]
    }));
    report::print_table(&table, 1)
}

/// For types or threads, among which all of the profile is shared.
fn print_shares(heading: &str, list: &[proto::Function], summary: &proto::Summary) -> Result<()> {
    let headings = [&["SHARE", unit_names(summary).0][..], &STATE_HEADINGS, &[heading]];
    let mut rows = vec![headings.concat().into_iter().map(Into::into).collect()];
    rows.extend(list.iter().map(|it| {
        let amounts = [percent(it.self_time_ns, summary.time_ns), self_amount(it, summary)];
        let name = report::readable_name(it.frame.clone().unwrap_or_default());
        [&amounts[..], &state_cells(it.self_states), &[name]].concat()
    }));
    report::print_table(&rows, 6)
}
