//! The answer to `Export`: a summary, and then the file in pieces.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use history::{
    export::{Export, Format, write_diff_svg},
    query::Compared,
    store::History,
};
use tonic::Status;

use super::{
    convert,
    proto::{ExportRequest, ExportResponse, export_request},
    reply::Reply,
    views,
};

const MAX_NAME_BYTES: usize = 200;
/// The most of the file that one message holds.
const PIECE_BYTES: usize = 256 << 10;

pub fn format(request: &ExportRequest) -> Result<Format, Status> {
    let format = match request.format() {
        export_request::Format::Folded => Format::Folded,
        export_request::Format::Svg => Format::Svg,
        export_request::Format::TraceZip => Format::TraceZip,
        export_request::Format::Nettrace => Format::Nettrace,
        export_request::Format::Pprof => Format::Pprof,
        export_request::Format::Speedscope => Format::Speedscope,
        export_request::Format::Unspecified => {
            return Err(Status::invalid_argument("the format is missing or unknown"));
        }
    };
    if request.base.is_some() && format != Format::Svg {
        return Err(Status::invalid_argument("only an SVG can show a comparison"));
    }
    if format == Format::TraceZip
        && request.selection.as_ref().is_some_and(|it| it.sample_type != 0)
    {
        return Err(Status::invalid_argument(
            "a trace zip holds only CPU and thread time: for PerfView's other views, write a .nettrace",
        ));
    }
    Ok(format)
}

pub fn send(
    compared: Compared<'_>,
    history: &dyn History,
    format: Format,
    name: &str,
    reply: &Reply<ExportResponse>,
) -> Result<()> {
    let name = match name {
        "" => "profile",
        name => &name[..name.floor_char_boundary(MAX_NAME_BYTES)],
    };
    let export = Export { format, name, profile: compared.profile, history };
    let begin = |notes| {
        let mut summary = convert::summary(compared.profile);
        summary.warnings.extend(notes);
        let comparison = views::comparison(compared);
        reply.send(ExportResponse { summary: Some(summary), comparison, data: vec![] })
    };

    let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(reply));
    match compared.base {
        Some(base) => {
            begin(vec![]).and_then(|()| write_diff_svg(compared.profile, base, &mut out))?
        }
        None => export.write(&mut out, begin)?,
    }
    Ok(out.flush()?)
}

/// Sends each write as one message.
struct Pieces<'a>(&'a Reply<ExportResponse>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(PIECE_BYTES)];
        match self.0.send(ExportResponse { data: data.into(), ..Default::default() }) {
            Ok(()) => Ok(data.len()),
            Err(_) => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
