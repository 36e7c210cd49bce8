//! `profiler diff`, of two windows or of two files.
//!
//! Either way the functions are ranked as `ListFunctions` does it. `table` prints that ranking, and
//! `regression` judges it for `--fail-over`.

mod given;
mod regression;
mod table;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use history::import;
use model::Window;

pub use regression::Regression;

use self::{given::Tracked, table::Heading};
use super::{
    frames,
    frames::FrameArguments,
    output,
    output::{Output, Outputs},
    query::Query,
    report,
    review::{Review, at_most_one},
    sampling::Interrupts,
    usage::Usage,
    values,
    window::BaseArguments,
};
use crate::{api, api::proto};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Compare two pprof files instead of two windows. This is the one from before the change
    #[arg(value_name = "BASE.pb.gz")]
    base_file: Option<PathBuf>,
    /// The one from after it
    #[arg(value_name = "NEW.pb.gz")]
    new_file: Option<PathBuf>,
    /// Exit with status 3 if the total, or one function's self time, rose by more than this share of
    /// the base's total, and by more than sampling noise explains
    #[arg(long, value_name = "PERCENT%", value_parser = regression::share)]
    fail_over: Option<f64>,
    /// Compare with the processes that have this label instead, as in --where image=shop:2
    /// --base-where image=shop:1. The base is then the same window, unless --base-from says otherwise
    #[arg(long, value_name = "LABEL=VALUE", value_parser = values::label)]
    base_where: Vec<(String, String)>,
    /// Also draw a flame graph, coloured by the change
    #[arg(short, long, value_name = "FILE.svg", value_parser = output::svg_output)]
    output: Option<Output>,
    /// How many functions to list; 0 for all
    #[arg(long, short = 'n', value_name = "N", default_value = "30")]
    limit: u32,
    /// Rank by the change in self time, or in total time, which includes the functions called
    #[arg(long, value_name = "self|total", default_value = "self", value_parser = frames::sort)]
    sort: proto::Sort,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    query: Tracked<Query>,
    #[command(flatten)]
    base: Tracked<BaseArguments>,
    #[command(flatten)]
    frames: FrameArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        let by_lines = self.selection(proto::Selection::default()).lines;
        at_most_one(
            &[("--fail-over", self.fail_over.is_some()), ("--lines", by_lines)],
            "a line that has only moved would count as a rise",
        )?;
        self.frames.review(self.query.value.thread_time)?;
        if self.files()?.is_none() {
            self.base_window()?;
            return self.query.value.review(review);
        }
        let base_where = (!self.base_where.is_empty()).then_some("--base-where");
        match self.query.first_given.as_deref().or(self.base.first_given.as_deref()).or(base_where)
        {
            Some(option) => bail!(Usage(format!(
                "{option} cannot be used with files: it chooses samples from a history, and a file \
                 is compared whole; give it to the `export` or `record` that writes the file"
            ))),
            None => Ok(()),
        }
    }

    fn files(&self) -> Result<Option<[PathBuf; 2]>> {
        match (&self.base_file, &self.new_file) {
            (Some(base), Some(new)) => Ok(Some([base.clone(), new.clone()])),
            (Some(only), None) => bail!(Usage(format!(
                "{} needs a second file to be compared with: give BASE.pb.gz and then NEW.pb.gz",
                only.display()
            ))),
            (None, _) => Ok(None),
        }
    }

    /// `None` stands for the window itself.
    fn base_window(&self) -> Result<Option<Window>> {
        let missing = "say what to compare: give --base-from and --base-to, --base-where, or two .pb.gz files";
        let window = self.base.value.get(model::now())?;
        ensure!(window.is_some() || !self.base_where.is_empty(), Usage(missing.into()));
        Ok(window)
    }

    fn selection(&self, start: proto::Selection) -> proto::Selection {
        let base_labels = self.base_where.iter().cloned().map(Into::into).collect();
        proto::Selection { sort: self.sort.into(), base_labels, ..self.frames.apply(start) }
    }

    /// `--fail-over` judges all functions, and not only those that are listed.
    fn functions_needed(&self) -> u32 {
        if self.fail_over.is_some() { 0 } else { self.limit }
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    tokio::select! {
        outcome = diff(arguments) => outcome,
        () = interrupts.next() => bail!("interrupted; no partial file was left"),
    }
}

async fn diff(arguments: Arguments) -> Result<()> {
    // The flame graph is written before anything is printed, so that `| head` cannot keep it back.
    let outputs = Outputs::prepare(Vec::from_iter(arguments.output.clone()))?;
    let (mut ranking, heading) = match arguments.files()? {
        Some(files) => compare_files(&arguments, files, &outputs).await?,
        None => compare_windows(&arguments, &outputs).await?,
    };
    let verdict = arguments.fail_over.map(|share| regression::judge(&ranking, share));
    table::keep_largest_changes(&mut ranking, arguments.sort, arguments.limit);
    let printed = table::print(&ranking, &heading, arguments.sort, arguments.json);
    // A closed pipe counts as success, and must not hide a regression.
    verdict.map_or(Ok(()), regression::Verdict::report).and(printed)
}

async fn compare_windows(
    arguments: &Arguments,
    outputs: &Outputs,
) -> Result<(proto::ListFunctionsResponse, Heading)> {
    let mut selection = arguments.selection(arguments.query.value.selection()?);
    let request = proto::ListFunctionsRequest {
        selection: Some(selection.clone()),
        limit: arguments.functions_needed(),
        base: arguments.base_window()?.map(Into::into).or(selection.window),
    };
    let bar = report::progress("{spinner} {elapsed}", true);
    let mut client = arguments.query.value.connect().await?;
    let ranking = api::join_functions(client.list_functions(request).await?.into_inner()).await?;
    drop(bar);

    ensure!(
        ranking.comparison.as_ref().is_some_and(|it| it.base_labels == selection.base_labels),
        "the daemon is too old for --base-where: upgrade it"
    );
    let [summary, base] = table::summaries(&ranking);
    selection.window = summary.window;
    outputs.write_against(client, selection, base.window).await?;
    let heading = Heading::of_windows(&ranking);
    Ok((ranking, heading))
}

async fn compare_files(
    arguments: &Arguments,
    paths: [PathBuf; 2],
    outputs: &Outputs,
) -> Result<(proto::ListFunctionsResponse, Heading)> {
    let bar = report::progress("{spinner} {elapsed}", true);
    let selection = arguments.selection(proto::Selection::default());
    let [base_path, new_path] = paths.clone();
    // On a thread of its own, reading does not keep Ctrl-C from being noticed.
    let reading = tokio::task::spawn_blocking(move || {
        let selection = api::selection(Some(selection))?;
        import::FilePair::new(read(&base_path, &selection)?, read(&new_path, &selection)?)
    });
    let pair = std::sync::Arc::new(reading.await??);
    let ranking = api::rank_files(pair.clone(), arguments.functions_needed()).await?;
    drop(bar);

    outputs.write_with(|out| history::export::write_diff_svg(&pair.new, &pair.base, out))?;
    let heading = Heading::of_files(&ranking, &paths);
    Ok((ranking, heading))
}

fn read(path: &Path, selection: &history::query::Selection) -> Result<history::query::Profile> {
    let profile =
        File::open(path).map_err(Into::into).and_then(|file| import::read_pprof(file, selection));
    profile.with_context(|| format!("cannot read {}", path.display()))
}
