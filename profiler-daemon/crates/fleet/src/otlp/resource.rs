//! Describes a process in the words of OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

use model::{Labels, Process, label};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value},
    resource::v1::Resource,
};

use super::omitted::Omitted;

const SERVICE_NAME: &str = "service.name";
/// The kinds of workload that have an attribute, `k8s.KIND.name`.
const WORKLOAD_KINDS: [&str; 7] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
    "ReplicaSet",
    "ReplicationController",
];

/// The labels that the user gave the `host` keep their keys.
pub fn describe(process: &Process, host: &Labels, omitted: &Omitted) -> Resource {
    let service =
        [process.label(label::CONTAINER_NAME), process.label(label::APP), Some(&process.name)];
    let service = service.into_iter().flatten().find(|it| !it.trim().is_empty());
    let fixed = [
        (SERVICE_NAME, text(service.unwrap_or("unknown_service"))),
        ("process.executable.name", text(&process.name)),
        ("process.pid", Value::IntValue(process.pid.into())),
        ("process.vpid", Value::IntValue(process.ns_pid.into())),
    ];
    let image = process.label(label::IMAGE).filter(|_| !host.contains_key(label::IMAGE));
    let fixed = fixed.into_iter().chain(image.into_iter().flat_map(image_attributes));
    let mut attributes = BTreeMap::from_iter(fixed.map(|(key, value)| (key.to_owned(), value)));
    for (key, value) in &process.labels {
        let name = match key.as_str() {
            label::HOST => "host.name".into(),
            // Pyroscope spells it so, and would refuse a profile with both.
            "service_name" => SERVICE_NAME.into(),
            _ if host.contains_key(key) => key.clone(),
            _ => attribute_name(process, key, value),
        };
        attributes.insert(name, text(value));
    }
    attributes.retain(|key, _| omitted.keeps(key));
    let pair = |(key, value)| KeyValue { key, value: Some(any(value)), key_strindex: 0 };
    Resource { attributes: attributes.into_iter().map(pair).collect(), ..Resource::default() }
}

fn attribute_name(process: &Process, key: &str, value: &str) -> String {
    if let Some(own) = key.strip_prefix(label::OF_POD) {
        return format!("k8s.pod.label.{own}");
    }
    if let Some(own) = key.strip_prefix(label::OF_CONTAINER) {
        return format!("container.label.{own}");
    }
    let kind = process.label(label::WORKLOAD_KIND).filter(|it| WORKLOAD_KINDS.contains(it));
    if let Some(kind) = kind.filter(|_| key == label::WORKLOAD) {
        return format!("k8s.{}.name", kind.to_lowercase());
    }
    let is_in_kubernetes = process.label(label::NAMESPACE).is_some();
    let name = match key {
        label::CONTAINER_ID => "container.id",
        label::CONTAINER_NAME if is_in_kubernetes => "k8s.container.name",
        label::CONTAINER_NAME => "container.name",
        label::NAMESPACE => "k8s.namespace.name",
        label::NODE => "k8s.node.name",
        label::POD_NAME if is_in_kubernetes => "k8s.pod.name",
        // Podman's pods have ids like those of containers.
        label::POD_ID if value.len() < 64 => "k8s.pod.uid",
        other => other,
    };
    name.into()
}

/// Takes `NAME[:TAG][@DIGEST]` apart. Pyroscope drops arrays, so the label `image` is sent too.
fn image_attributes(image: &str) -> Vec<(&'static str, Value)> {
    if image.starts_with("sha256:") {
        return vec![("container.image.id", text(image))];
    }
    let list = |it: &str| Value::ArrayValue(ArrayValue { values: vec![any(text(it))] });
    let (tagged, digest) = image.split_once('@').unzip();
    let tagged = tagged.unwrap_or(image);
    // A colon before a slash starts the registry's port.
    let (name, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
    let name = name.unwrap_or(tagged);
    let mut attributes = vec![("container.image.name", text(name))];
    attributes.extend(tag.map(|tag| ("container.image.tags", list(tag))));
    let digest = digest.map(|digest| list(&format!("{name}@{digest}")));
    attributes.extend(digest.map(|digest| ("container.image.repo_digests", digest)));
    attributes
}

fn text(text: &str) -> Value {
    Value::StringValue(text.into())
}

fn any(value: Value) -> AnyValue {
    AnyValue { value: Some(value) }
}

#[test]
fn labels_get_the_names_of_the_conventions_unless_the_user_gave_them() {
    let labels = [
        ("image", "registry.example:5000/shop:1.2@sha256:ab"),
        ("workload", "report"),
        ("workload_kind", "CronJob"),
        ("node", "node-1"),
        ("pod.team", "payments"),
        ("container.tier", "web"),
    ];
    let labels: Labels = labels.map(|(key, value)| (key.into(), value.into())).into();
    let process = Process { labels: labels.clone(), ..Process::default() };
    let attributes = |host: &Labels| {
        let all = describe(&process, host, &Omitted(vec!["process.pid"])).attributes;
        BTreeMap::from_iter(all.into_iter().map(|it| (it.key, it.value.unwrap().value.unwrap())))
    };
    let list = |it| Value::ArrayValue(ArrayValue { values: vec![any(text(it))] });
    let found = attributes(&Labels::new());
    for (key, value) in [
        ("container.image.name", text("registry.example:5000/shop")),
        ("container.image.tags", list("1.2")),
        ("container.image.repo_digests", list("registry.example:5000/shop@sha256:ab")),
        ("k8s.cronjob.name", text("report")),
        ("k8s.node.name", text("node-1")),
        ("k8s.pod.label.team", text("payments")),
        ("container.label.tier", text("web")),
    ] {
        assert_eq!(found[key], value);
    }
    assert!(!found.contains_key("process.pid"));
    let of_host = attributes(&labels);
    assert!(labels.iter().all(|(key, value)| of_host[key] == text(value)));
    assert_eq!(
        image_attributes("box:5000/shop"),
        [("container.image.name", text("box:5000/shop"))]
    );
}
