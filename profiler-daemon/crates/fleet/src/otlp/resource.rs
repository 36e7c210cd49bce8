//! Describes a process in the words of OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

use model::{Process, label};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    resource::v1::Resource,
};

const SERVICE_NAME: &str = "service.name";

pub fn describe(process: &Process) -> Resource {
    let text = |text: &str| Value::StringValue(text.into());
    let service =
        [process.label(label::CONTAINER_NAME), process.label(label::APP), Some(&process.name)];
    let service = service.into_iter().flatten().find(|it| !it.trim().is_empty());
    let mut attributes = BTreeMap::from([
        (SERVICE_NAME, text(service.unwrap_or("unknown_service"))),
        ("process.executable.name", text(&process.name)),
        ("process.pid", Value::IntValue(process.pid.into())),
        ("process.vpid", Value::IntValue(process.ns_pid.into())),
    ]);
    let is_in_kubernetes = process.label(label::NAMESPACE).is_some();
    for (key, value) in &process.labels {
        let key = match key.as_str() {
            label::HOST => "host.name",
            label::CONTAINER_ID => "container.id",
            label::CONTAINER_NAME if is_in_kubernetes => "k8s.container.name",
            label::CONTAINER_NAME => "container.name",
            label::NAMESPACE => "k8s.namespace.name",
            label::POD_NAME if is_in_kubernetes => "k8s.pod.name",
            // Podman's pods have ids like those of containers.
            label::POD_ID if value.len() < 64 => "k8s.pod.uid",
            // Pyroscope spells it so, and would refuse a profile with both.
            "service_name" => SERVICE_NAME,
            other => other,
        };
        attributes.insert(key, text(value));
    }
    let pair = |(key, value): (&str, _)| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        key_strindex: 0,
    };
    Resource { attributes: attributes.into_iter().map(pair).collect(), ..Resource::default() }
}
