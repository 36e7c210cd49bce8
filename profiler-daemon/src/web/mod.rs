//! The HTTP server behind `--http`. It serves the web page (`assets`), the page's queries (`routes`
//! and `times`) and Prometheus's `metrics`. `guard` decides which requests get through.

mod assets;
mod cost;
mod guard;
mod metrics;
mod routes;
mod server;
mod times;

pub use guard::Site;
pub use server::{Server, serve_metrics};
