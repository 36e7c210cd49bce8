//! Serves the files of the page, which are compiled into the binary. They hold no profile data, and
//! so need no token.

use axum::{Router, http::header, routing::get};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("../../page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "controls.css",
    "controls.js",
    "dom.js",
    "downloads.js",
    "filter-controls.js",
    "findings.js",
    "flame-draw.js",
    "flame-search.js",
    "flame-text.js",
    "flame-tree.js",
    "flame.js",
    "format.js",
    "function-panel.js",
    "icon.svg",
    "index.html",
    "keys.js",
    "label-controls.js",
    "layout.css",
    "live.js",
    "main.js",
    "messages.js",
    "names.js",
    "palette.js",
    "problem.js",
    "range-form.js",
    "requests.js",
    "search.js",
    "summary.js",
    "table.js",
    "tables.js",
    "theme.js",
    "time-controls.js",
    "timeline-draw.js",
    "timeline.js",
    "token.js",
    "tooltip.js",
    "view.js",
    "wording.js",
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, text)| {
        let (path, content_type) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            Some("svg") => (path, "image/svg+xml"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        router.route(path, get(([(header::CONTENT_TYPE, content_type)], text)))
    })
}

#[test]
fn every_file_of_the_page_is_served() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).unwrap();
    let mut paths =
        Vec::from_iter(folder.map(|entry| format!("/{}", entry.unwrap().file_name().display())));
    paths.sort();
    assert_eq!(paths, Vec::from_iter(FILES.iter().map(|&(path, _)| path)));
}
