//! `top --callers` and `top --callees`

use anyhow::{Result, bail};
use model::Frame;
use serde_json::{Value, json};

use super::rows::{function_json, in_unit, unit_names};
use crate::{
    api::{Client, proto, proto::frame::Kind},
    cli::{report, report::percent},
};

/// A name, its module, and room for a readable name that is longer.
const MAX_FUNCTION_BYTES: usize = 4 * Frame::MAX_NAME_BYTES;
const MAX_SUGGESTIONS: usize = 10;

#[derive(Clone, Copy)]
pub enum Side {
    Callers,
    Callees,
}

/// Parses the value of either option.
pub fn function(input: &str) -> Result<String, String> {
    match input.trim() {
        "" => Err("the name is empty".into()),
        name if name.len() > MAX_FUNCTION_BYTES => {
            Err(format!("a name may have at most {MAX_FUNCTION_BYTES} bytes"))
        }
        name => Ok(name.into()),
    }
}

/// Each way in which a frame may be named.
fn spellings(frame: &proto::Frame) -> Vec<String> {
    let mut names = vec![frame.name.clone()];
    names.extend(Some(frame.readable_name.clone()).filter(|name| !name.is_empty()));
    if frame.kind() == Kind::Kernel {
        names.push(format!("{}_[k]", frame.name));
    }
    let in_module = names.iter().map(|name| format!("{}!{name}", frame.module));
    names.iter().cloned().chain(in_module).map(|name| model::printable(&name)).collect()
}

/// Whether `wanted` is `name` with parts cut out, as in a narrow table.
fn is_shortened(wanted: &str, name: &str) -> bool {
    let [start, middle @ .., end] = &Vec::from_iter(wanted.split(report::ELLIPSIS))[..] else {
        return false;
    };
    let mut rest = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    for piece in middle {
        rest = rest.and_then(|rest| Some(rest.split_once(piece)?.1));
    }
    rest.is_some()
}

/// Whether `wanted` is `name` without its parameters, or without some of what qualifies it.
fn is_abridged(wanted: &str, name: &str) -> bool {
    name.match_indices(wanted).any(|(start, _)| {
        let (before, after) = (&name[..start], &name[start + wanted.len()..]);
        let is_in_brackets =
            before.matches(['(', '<']).count() > before.matches([')', '>']).count();
        (before.is_empty() || before.ends_with(['.', ':', '#']) && !is_in_brackets)
            && (after.is_empty() || after.starts_with(['(', ' ']))
    })
}

/// The one function, type or thread that `wanted` names. A whole name wins over a part of one.
pub fn find<'a>(
    wanted: &str,
    lists: &'a proto::ListFunctionsResponse,
) -> Result<&'a proto::Function> {
    let all = || lists.functions.iter().chain(&lists.types).chain(&lists.threads);
    let matching = |test: &dyn Fn(&str) -> bool| {
        let names = |function: &proto::Function| function.frame.as_ref().map(spellings);
        Vec::from_iter(all().filter(|it| names(it).iter().flatten().any(|name| test(name))))
    };
    let tests: [fn(&str, &str) -> bool; 3] = [|a, b| a == b, is_shortened, is_abridged];
    for test in tests {
        let mut found = matching(&|name| test(wanted, name));
        // A main thread has its program's name, which a function may have too.
        let is_code = |it: &&proto::Function| it.frame.iter().all(|it| it.kind() != Kind::Marker);
        if found.iter().any(is_code) {
            found.retain(is_code);
        }
        match found[..] {
            [] => {}
            [function] => return Ok(function),
            _ => bail!("{wanted} fits {} functions; give one of:{}", found.len(), list(&found)),
        }
    }
    let lower = wanted.to_lowercase();
    match &matching(&|name| name.to_lowercase().contains(&lower))[..] {
        [] => bail!("no sampled function is named {wanted}; `profiler top -n 0` lists them all"),
        similar => {
            bail!("no sampled function is named {wanted}; these are similar:{}", list(similar))
        }
    }
}

fn list(functions: &[&proto::Function]) -> String {
    let frames = functions.iter().take(MAX_SUGGESTIONS).filter_map(|it| it.frame.as_ref());
    let line = |frame: &proto::Frame| model::printable(&format!("{}!{}", frame.module, frame.name));
    let mut text: String = frames.map(|frame| format!("\n  {}", line(frame))).collect();
    if let more @ 1.. = functions.len().saturating_sub(MAX_SUGGESTIONS) {
        text += &format!("\n  and {more} more");
    }
    text
}

/// The callers or the callees of one function.
pub struct Table<'a> {
    side: Side,
    function: &'a proto::Function,
    calls: Vec<proto::list_calls_response::Call>,
}

impl<'a> Table<'a> {
    pub async fn read(
        client: &mut Client,
        selection: &proto::Selection,
        side: Side,
        function: &'a proto::Function,
        rows: usize,
    ) -> Result<Self> {
        let request = proto::ListCallsRequest {
            selection: Some(selection.clone()),
            function: function.frame.clone(),
            base: None,
        };
        let mut stream = client.list_calls(request).await?.into_inner();
        let mut calls = vec![];
        while let Some(part) = stream.message().await? {
            calls.extend(match side {
                Side::Callers => part.callers,
                Side::Callees => part.callees,
            });
        }
        calls.truncate(rows);
        Ok(Self { side, function, calls })
    }

    fn relation(&self) -> &'static str {
        match self.side {
            Side::Callers => "caller",
            Side::Callees => "callee",
        }
    }

    pub fn json(&self, summary: &proto::Summary) -> Vec<Value> {
        let row = |call: &proto::list_calls_response::Call| {
            let frame = call.frame.clone();
            let it = function_json(&proto::Function { frame, ..Default::default() });
            let row = json!({
                "relation": self.relation(), "name": it["name"], "module": it["module"],
                "kind": it["kind"], "inlined": it["inlined"], "total_time_ns": call.time_ns,
            });
            in_unit(row, summary)
        };
        self.calls.iter().map(row).collect()
    }

    pub fn print(&self, summary: &proto::Summary) -> Result<()> {
        let proto::Function { frame, self_time_ns, total_time_ns, .. } = self.function;
        let name = report::readable_name(frame.clone().unwrap_or_default());
        let [own, total] = [self_time_ns, total_time_ns].map(|&it| percent(it, summary.time_ns));
        report::print(&format!("{name}: {total} in total, {own} by itself"))?;
        if self.calls.is_empty() {
            return report::print(&format!("No {} of it was sampled.", self.relation()));
        }
        let amount = match summary.sample_type() {
            proto::SampleType::Unspecified => "TIME",
            _ => unit_names(summary).0,
        };
        let headings = ["SHARE", "TOTAL", amount, "MODULE", &self.relation().to_uppercase()];
        let mut rows = vec![headings.map(Into::into).to_vec()];
        rows.extend(self.calls.iter().map(|call| {
            let frame = call.frame.clone().unwrap_or_default();
            vec![
                percent(call.time_ns, *total_time_ns),
                percent(call.time_ns, summary.time_ns),
                report::value(summary, call.time_ns),
                if frame.kind() == Kind::Process { "process".into() } else { frame.module.clone() },
                report::readable_name(frame),
            ]
        }));
        report::print_table(&rows, 3)
    }
}

#[test]
fn a_function_is_found_by_any_name_that_fits_only_it() {
    let function = |(module, name, readable_name): (&str, &str, &str)| {
        let [module, name, readable_name] = [module, name, readable_name].map(String::from);
        let frame = proto::Frame { module, name, readable_name, ..Default::default() };
        proto::Function { frame: Some(frame), ..Default::default() }
    };
    let functions = [
        ("liba.so", "init", ""),
        ("libb.so", "init", ""),
        ("app", "pay", ""),
        ("app", "shop::pay(shop::Total)", ""),
        ("Shop", "Shop.Cart+<Add>d__1.MoveNext()", "Shop.Cart.Add (async)"),
    ];
    let functions = functions.map(function).to_vec();
    let lists = proto::ListFunctionsResponse { functions, ..Default::default() };
    for (wanted, index) in [
        ("libb.so!init", 1),
        ("pay", 2),
        ("shop::pay", 3),
        ("shop::p…Total)", 3),
        ("Shop.Cart.Add (async)", 4),
        ("Shop.Cart+<Add>d__1.MoveNext()", 4),
        ("Cart.Add", 4),
    ] {
        assert_eq!(find(wanted, &lists).unwrap(), &lists.functions[index], "{wanted}");
    }
    let error = |wanted| find(wanted, &lists).unwrap_err().to_string();
    assert_eq!(
        error("init"),
        "init fits 2 functions; give one of:\n  liba.so!init\n  libb.so!init"
    );
    assert!(error("Total").ends_with("these are similar:\n  app!shop::pay(shop::Total)"));
    assert!(error("other").starts_with("no sampled function is named other; `profiler top"));
}
