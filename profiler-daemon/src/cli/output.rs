//! Where `export`, `record` and `diff` write: to files, or to standard output.

use std::{
    io::{BufWriter, IsTerminal, Write},
    os::unix::fs::{PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use tempfile::NamedTempFile;

use super::{
    frames::FrameArguments,
    report,
    review::{at_most_one, require},
    usage::Usage,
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

const FORMAT_NAMES: &str = "svg, folded, trace.zip, nettrace, pprof or speedscope";
const STANDARD_OUTPUT: &str = "-";

#[derive(Args)]
pub struct OutputArguments {
    /// Files to write; the extension picks the format: .svg, .folded, .trace.zip (PerfView),
    /// .nettrace (PerfView, with the events of .NET), .pb.gz (pprof) or .speedscope.json. Or - for
    /// standard output, with --format
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1.., value_parser = output)]
    output: Vec<Output>,
    /// The format for `-o -`: svg, folded, trace.zip, nettrace, pprof or speedscope
    #[arg(long, value_parser = format)]
    format: Option<Format>,
}

#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    stem: String,
    format: Format,
}

/// Takes a file's extension too.
fn format(input: &str) -> Result<Format, String> {
    match input.trim().trim_start_matches('.').to_lowercase().replace(['-', '_'], ".").as_str() {
        "pprof" => Ok(Format::Pprof),
        "speedscope" => Ok(Format::Speedscope),
        name => (EXTENSIONS.iter().find(|(extension, _)| extension[1..] == *name))
            .map(|&(_, format)| format)
            .ok_or_else(|| format!("expected {FORMAT_NAMES}")),
    }
}

fn output(input: &str) -> Result<Output, String> {
    if input == STANDARD_OUTPUT {
        let (path, stem) = (input.into(), "profile".into());
        return Ok(Output { path, stem, format: Format::Unspecified });
    }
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
    fn is_standard(&self) -> bool {
        self.path.as_os_str() == STANDARD_OUTPUT
    }

    fn name(&self) -> String {
        if self.is_standard() { "standard output".into() } else { self.path.display().to_string() }
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.name())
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
        report::say(&format!("Wrote {} ({size}).{next}", self.name()));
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
        let standard_outputs = self.output.iter().filter(|output| output.is_standard()).count();
        let standard = ("--output -", standard_outputs > 0);
        let format = ("--format", self.format.is_some());
        require(&[standard], format, &format!("say which of {FORMAT_NAMES} to write"))?;
        require(&[format], standard, "a file's format goes by its extension")?;
        ensure!(standard_outputs <= 1, Usage("give --output - only once".into()));
        let mut formats = self.output.iter().map(|output| output.format).chain(self.format);
        let has_zip = formats.any(|format| format == Format::TraceZip);
        at_most_one(
            &[("--type", frames.event_kind().is_some()), ("a .trace.zip", has_zip)],
            "that holds only CPU and thread time; for PerfView's other views, write a .nettrace",
        )
    }

    pub fn prepare(mut self) -> Result<Outputs> {
        if let Some(output) = self.output.iter_mut().find(|output| output.is_standard()) {
            // A terminal changes line ends, and would obey escape codes in a function's name.
            let advice =
                "redirect it to a file, and run `kubectl exec` or `docker exec` without -t";
            let is_terminal = std::io::stdout().is_terminal();
            ensure!(
                !is_terminal,
                Usage(format!("--output - does not write to a terminal: {advice}"))
            );
            output.format = self.format.unwrap_or_default();
        }
        Outputs::prepare(self.output)
    }
}

impl Outputs {
    /// Tries each path, so that a bad one is reported before a recording and not after it.
    pub fn prepare(outputs: Vec<Output>) -> Result<Self> {
        let mut files = outputs.iter().filter(|output| !output.is_standard());
        files.try_for_each(|output| output.temporary_file().map(drop))?;
        Ok(Self { files: outputs, owner: None })
    }

    pub fn uses_standard_output(&self) -> bool {
        self.files.iter().any(Output::is_standard)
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
            let mut file = (!output.is_standard()).then(|| output.temporary_file()).transpose()?;
            let bar = report::progress("{spinner} {msg} {bytes} {elapsed}", true)
                .with_message(output.name());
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
                let out: &mut dyn Write = match &mut file {
                    Some(file) => file.as_file_mut(),
                    None => &mut std::io::stdout(),
                };
                let written = out.write_all(&part.data).and_then(|()| out.flush());
                written.with_context(|| output.cannot_write())?;
                bar.inc(part.data.len() as u64);
            }
            if let Some(file) = file {
                self.finish(output, file)?;
            }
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
