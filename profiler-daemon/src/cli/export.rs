//! `profiler export`, and the writing of files for `record`.

use std::{
    io::{BufWriter, Write},
    os::unix::fs::{PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use tempfile::NamedTempFile;

use super::{
    frames::FrameArguments,
    query::Query,
    report,
    review::{Review, at_most_one},
    sampling::Interrupts,
};
use crate::api::{Client, proto, proto::export_request::Format};

const EXTENSIONS: [(&str, Format); 6] = [
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".trace.zip", Format::TraceZip),
    (".nettrace", Format::Nettrace),
    (".pb.gz", Format::Pprof),
    (".speedscope.json", Format::Speedscope),
];

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    outputs: OutputArguments,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    frames: FrameArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.frames.review(self.query.thread_time)?;
        self.outputs.review(&self.frames)?;
        self.query.review(review)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let selection = arguments.frames.apply(arguments.query.selection()?);
    let outputs = arguments.outputs.prepare()?;
    tokio::select! {
        outcome = async { outputs.write(arguments.query.connect().await?, selection).await } => outcome,
        () = interrupts.next() => bail!("interrupted; no partial file was left"),
    }
}

#[derive(Args)]
pub struct OutputArguments {
    /// Files to write; the extension picks the format: .svg, .folded, .trace.zip (PerfView),
    /// .nettrace (PerfView, with the events of .NET), .pb.gz (pprof) or .speedscope.json
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1.., value_parser = output)]
    output: Vec<Output>,
}

#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    stem: String,
    format: Format,
}

fn output(input: &str) -> Result<Output, String> {
    let name = input.rsplit('/').next().unwrap_or(input);
    let lower = name.to_ascii_lowercase();
    let (stem, format) = (EXTENSIONS.iter())
        .find_map(|&(extension, format)| Some((lower.strip_suffix(extension)?.len(), format)))
        .ok_or_else(|| {
            format!(
                "the name must end in one of {}",
                EXTENSIONS.map(|(extension, _)| extension).join(", ")
            )
        })?;
    Ok(Output { path: input.into(), stem: name[..stem].into(), format })
}

pub fn svg_output(input: &str) -> Result<Output, &'static str> {
    output(input)
        .ok()
        .filter(|output| output.format == Format::Svg)
        .ok_or("the name must end in .svg")
}

impl Output {
    fn folder(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    fn announce(&self, size: ByteSize) {
        let next = match self.format {
            Format::Svg => " Open it in a browser.",
            Format::TraceZip => " Open the zip itself in PerfView, without unpacking it.",
            Format::Nettrace => " Open it in PerfView 3.1.21 or later.",
            Format::Pprof => " Open it with `go tool pprof`.",
            Format::Speedscope => " Open it in speedscope.",
            _ => "",
        };
        report::say(&format!("Wrote {} ({size}).{next}", self.path.display()));
    }

    /// A file beside the output, which is renamed to it once it is complete.
    fn temporary_file(&self) -> Result<NamedTempFile> {
        ensure!(!self.path.is_dir(), "{}: it is a folder", self.cannot_write());
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix(".profiler-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(self.folder());
        // The error's own text would name the temporary file.
        file.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                anyhow::anyhow!("{}: its folder does not exist", self.cannot_write())
            }
            kind => anyhow::anyhow!("{}: {kind}", self.cannot_write()),
        })
    }
}

/// Outputs whose paths have been found to be writable.
pub struct Outputs {
    files: Vec<Output>,
    /// A user and a group, if the files are not to be our own.
    owner: Option<(u32, u32)>,
}

impl OutputArguments {
    pub fn review(&self, frames: &FrameArguments) -> Result<()> {
        let has_zip = self.output.iter().any(|output| output.format == Format::TraceZip);
        at_most_one(
            &[("--type", frames.event_kind().is_some()), ("a .trace.zip", has_zip)],
            "that holds only CPU and thread time; for PerfView's other views, write a .nettrace",
        )
    }

    pub fn prepare(self) -> Result<Outputs> {
        Outputs::prepare(self.output)
    }
}

impl Outputs {
    /// Tries each path, so that a bad one is reported before a recording and not after it.
    pub fn prepare(outputs: Vec<Output>) -> Result<Self> {
        outputs.iter().try_for_each(|output| output.temporary_file().map(drop))?;
        Ok(Self { files: outputs, owner: None })
    }

    pub fn give_to(&mut self, user: u32, group: u32) {
        self.owner = Some((user, group));
    }

    /// Gives a complete file its name.
    fn finish(&self, output: &Output, file: NamedTempFile) -> Result<()> {
        // Some file systems have no owners. The profile is worth more than its owner.
        if let Some((user, group)) = self.owner
            && let Err(error) = fchown(file.as_file(), Some(user), Some(group))
        {
            report::say(&format!("warning: cannot give you {}: {error}", output.path.display()));
        }
        file.as_file().sync_all().with_context(|| output.cannot_write())?;
        file.persist(&output.path).with_context(|| output.cannot_write())?;
        Ok(())
    }

    /// For contents that do not come from a query.
    pub fn write_with(&self, write: impl Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        for output in &self.files {
            let file = output.temporary_file()?;
            let mut buffered = BufWriter::new(file.as_file());
            let written = write(&mut buffered).and_then(|()| Ok(buffered.flush()?));
            drop(buffered);
            written.with_context(|| output.cannot_write())?;
            let size = ByteSize(file.as_file().metadata()?.len());
            self.finish(output, file)?;
            output.announce(size);
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.files[0].folder()
    }

    pub async fn write(&self, client: Client, selection: proto::Selection) -> Result<()> {
        self.write_against(client, selection, None).await
    }

    /// With a `base`, no summary is printed, since the caller prints one for both windows.
    pub async fn write_against(
        &self,
        mut client: Client,
        mut selection: proto::Selection,
        base: Option<proto::Window>,
    ) -> Result<()> {
        let mut printed = vec![];
        for output in &self.files {
            let mut file = output.temporary_file()?;
            let bar = report::progress("{spinner} {msg} {bytes} {elapsed}", true)
                .with_message(output.path.display().to_string());
            let request = proto::ExportRequest {
                selection: Some(selection.clone()),
                format: output.format.into(),
                name: output.stem.clone(),
                base,
            };
            let mut stream = client.export(request).await?.into_inner();
            let mut summary = proto::Summary::default();
            while let Some(part) = stream.message().await? {
                summary = part.summary.unwrap_or(summary);
                file.as_file_mut().write_all(&part.data).with_context(|| output.cannot_write())?;
                bar.inc(part.data.len() as u64);
            }
            self.finish(output, file)?;
            let size = ByteSize(bar.position());
            drop(bar);

            // Later files use the window that the first one got, so that all hold the same samples.
            selection.window = summary.window;
            for line in std::iter::once(report::headline(&summary)).chain(report::caveats(&summary))
            {
                if base.is_none() && !printed.contains(&line) {
                    report::say(&line);
                    printed.push(line);
                }
            }
            output.announce(size);
        }
        Ok(())
    }
}
