//! Where a process's labels come from.
//!
//! Its cgroup gives the ids of its container and pod. The files of the container's runtime give
//! their names and the image. Where those files are not in the usual place, the container's monitor
//! leads to them. A [`PodSource`] adds what only Kubernetes knows. The [`Finder`] joins all of this.

mod cgroup;
mod finder;
mod monitor;
mod runtime_files;
mod sources;

pub(super) use finder::{Finder, Found};
#[cfg(fuzzing)]
pub use runtime_files::fuzz;
pub use sources::{LabelSources, Lookup, Pod, PodName, PodSource, kept_labels, label_entry};
