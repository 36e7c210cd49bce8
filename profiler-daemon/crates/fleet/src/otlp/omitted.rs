//! Attributes that the user wants left out, since some receivers keep a series for each value.

#[derive(Clone, Default)]
pub struct Omitted(pub Vec<&'static str>);

impl Omitted {
    pub const CHOICES: [&str; 8] = [
        "thread.id",
        "thread.name",
        "process.pid",
        "process.vpid",
        "container.id",
        "k8s.pod.name",
        "k8s.pod.uid",
        "host.name",
    ];

    pub(super) fn keeps(&self, attribute: &str) -> bool {
        !self.0.contains(&attribute)
    }
}
