//! The sources of labels that the user chooses.

use std::{collections::BTreeMap, sync::Arc};

use model::Labels;
use serde_json::Value;

/// A longer value is cut. Kubernetes allows names of 253 bytes.
const MAX_VALUE_BYTES: usize = 256;
/// With a registry, a tag and a digest, the name of an image can be longer than other values.
const MAX_IMAGE_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct LabelSources {
    /// The keys of the pods' and containers' own labels that are kept, in lower case.
    pub kept: Arc<[String]>,
    pub pods: Option<Arc<dyn PodSource>>,
}

pub trait PodSource: Send + Sync {
    /// Samples wait for this, so it must return within moments, whatever its server does.
    fn look_up(&self, pod: &PodName) -> Lookup;

    /// Why labels are missing now, if they are.
    fn problem(&self) -> Option<String>;
}

/// A pod as its runtime knows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone)]
pub enum Lookup {
    Known(Arc<Pod>),
    /// There is no such pod.
    Gone,
    /// No answer has come yet.
    Pending,
}

impl Lookup {
    /// Whether asking again may give more.
    pub fn is_pending(&self) -> bool {
        match self {
            Self::Known(pod) => pod.is_partial,
            Self::Gone => false,
            Self::Pending => true,
        }
    }
}

pub struct Pod {
    pub labels: Labels,
    /// By the id of a container.
    pub images: BTreeMap<String, String>,
    /// Whether its owners have yet to be read.
    pub is_partial: bool,
}

pub fn label_entry(key: &str, value: &str) -> (String, String) {
    let (value, limit) = match key {
        model::label::IMAGE => (model::label::short_image(value), MAX_IMAGE_BYTES),
        _ => (value, MAX_VALUE_BYTES),
    };
    (key.into(), value[..value.floor_char_boundary(limit)].into())
}

/// The entries of the JSON object `labels` whose keys are `kept`, each behind `prefix`.
pub fn kept_labels(labels: &Value, kept: &[String], prefix: &str) -> Labels {
    let entry = |(key, value): (&String, &Value)| {
        let key = kept.iter().find(|it| it.eq_ignore_ascii_case(key))?;
        let value = value.as_str().filter(|it| !it.is_empty())?;
        Some(label_entry(&format!("{prefix}{key}"), value))
    };
    labels.as_object().into_iter().flatten().filter_map(entry).collect()
}
