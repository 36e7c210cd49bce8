//! `POST /api/ReadTimes` reads the page's From and To with the parser of the command line.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use model::Window;
use serde::Deserialize;
use serde_json::json;

use crate::time::{Clock, Moment};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    from: String,
    /// Empty for now.
    to: String,
    /// The browser's zone, such as `Europe/Berlin`.
    zone: String,
}

pub async fn read(Json(request): Json<Request>) -> Response {
    match window(&request, model::now()) {
        Ok(Window { from, to }) => {
            let line = format!("{}\n", json!({"fromUnixMs": from, "toUnixMs": to}));
            ([(header::CONTENT_TYPE, "application/x-ndjson")], line).into_response()
        }
        Err(message) => (StatusCode::BAD_REQUEST, message).into_response(),
    }
}

/// An error starts with the name of the field that is at fault.
fn window(request: &Request, now: i64) -> Result<Window, String> {
    let clock = Clock::in_zone(now, &request.zone);
    let in_from = |problem| format!("From: {problem}");
    let in_to = |problem| format!("To: {problem}");

    let start: Moment = request.from.parse().map_err(in_from)?;
    let from = clock.resolve(&start).map_err(in_from)?;
    if !(0..now).contains(&from) {
        let when = if from < 0 { "before 1970" } else { "in the future" };
        return Err(in_from(format!("{} is {when}", clock.show(from))));
    }
    let to = match request.to.trim() {
        "" => now,
        text => text.parse().and_then(|end| clock.resolve_end(&end, &start)).map_err(in_to)?,
    };
    if to <= from {
        let [from, to] = [from, to].map(|time| clock.show(time));
        return Err(in_to(format!(
            "the end must come after the start, but {to} is not after {from}"
        )));
    }
    Ok(Window { from, to })
}
