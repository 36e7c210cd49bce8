//! Turns a block into requests. The same block and limit always give the same ones.

use std::collections::BTreeMap;

use history::store::{Batch, Row, SealedBlock};
use model::{SampleType, ThreadState, Window};
use opentelemetry_proto::tonic::{
    collector::profiles::v1development::ExportProfilesServiceRequest,
    common::v1::{InstrumentationScope, any_value::Value},
    profiles::v1development::{Profile, ResourceProfiles, Sample, ScopeProfiles},
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use super::{dictionary::Dictionary, omitted::Omitted, resource};

/// Before compression. gRPC servers take 4 MiB unless they are told otherwise, and Pyroscope
/// measures a profile again after it has made it pprof.
pub const MAX_BYTES: usize = 3 << 20;
/// Pyroscope's limit for a profile.
const MAX_SAMPLES: usize = 16_000;

/// How much goes in one request.
#[derive(Clone, Copy)]
pub struct Limit {
    /// A single stack may take more, up to `MAX_BYTES`.
    pub bytes: usize,
    pub has_one_profile: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Cpu { period_ns: u64 },
    Wait,
    Measure(SampleType),
}

/// The rows of one thread with one stack, which make one of OTLP's samples.
struct Group {
    process: u32,
    kind: Kind,
    rows: Vec<Row>,
}

impl Group {
    fn shares_profile(&self, other: &Self) -> bool {
        (self.process, self.kind) == (other.process, other.kind)
    }
}

/// The share of a block that goes in one request.
pub struct Part {
    /// `None` for a single stack that no request has room for.
    pub request: Option<ExportProfilesServiceRequest>,
    /// The number of CPU samples.
    pub samples: u64,
    pub profiles: u64,
    /// Whether a smaller limit would give a smaller request.
    pub is_divisible: bool,
    /// Where the next part starts.
    pub end: usize,
}

pub struct Parts<'a> {
    batch: &'a Batch,
    block_id: u64,
    omitted: Omitted,
    groups: Vec<Group>,
    /// The time that the rows of each kind span. The block's own window would not do: after an idle
    /// night it starts hours before its first sample.
    windows: BTreeMap<Kind, Window>,
}

impl<'a> Parts<'a> {
    pub fn new(batch: &'a Batch, block: &SealedBlock, omitted: Omitted) -> Self {
        let kind = |row: &Row| match ThreadState::try_from(row.kind as i32) {
            Ok(ThreadState::Running) => Kind::Cpu { period_ns: row.weight_ns },
            _ => SampleType::from_code(row.kind).map_or(Kind::Wait, Kind::Measure),
        };
        let key =
            |row: &Row| (batch.threads[row.thread as usize].0, kind(row), row.thread, row.stack);
        let has_stack =
            |row: &&Row| SampleType::from_code(row.kind).is_some_and(SampleType::has_stacks);
        let measures = block.measures.iter().filter(has_stack);
        let mut rows = Vec::from_iter(block.rows.iter().chain(measures).copied());
        rows.sort_by_key(key);
        let mut windows = BTreeMap::new();
        for row in &rows {
            let window = windows.entry(kind(row)).or_insert(row.span());
            *window = window.union(row.span());
        }
        let groups = rows.chunk_by(|a, b| key(a) == key(b)).map(|rows| {
            let (process, kind, ..) = key(&rows[0]);
            Group { process, kind, rows: rows.into() }
        });
        Self { batch, block_id: block.id, omitted, groups: groups.collect(), windows }
    }

    /// `start` is zero, or the `end` of a part.
    pub fn at(&self, start: usize, limit: Limit) -> Option<Part> {
        let rest = self.groups.get(start..).filter(|rest| !rest.is_empty())?;
        let mut groups = &rest[..rest.len().min(MAX_SAMPLES)];
        if limit.has_one_profile {
            groups = groups.chunk_by(Group::shares_profile).next()?;
        }
        let request = loop {
            let max_bytes = if groups.len() > 1 { limit.bytes } else { MAX_BYTES };
            match self.request(groups, start).filter(|it| it.encoded_len() <= max_bytes) {
                None if groups.len() > 1 => groups = &groups[..groups.len() / 2],
                request => break request,
            }
        };
        Some(Part {
            request,
            samples: (groups.iter().filter(|it| matches!(it.kind, Kind::Cpu { .. })))
                .map(|group| group.rows.iter().map(|row| row.count).sum::<u64>())
                .sum(),
            profiles: groups.chunk_by(Group::shares_profile).count() as u64,
            is_divisible: groups.len() > 1,
            end: start + groups.len(),
        })
    }

    /// Gives up as soon as it is sure to be too large. `start` is the place of the first group.
    fn request(&self, groups: &[Group], start: usize) -> Option<ExportProfilesServiceRequest> {
        let mut dictionary = Dictionary::default();
        let mut resource_profiles = vec![];
        for groups in groups.chunk_by(|a, b| a.process == b.process) {
            let of_one_kind = groups.chunk_by(|a, b| a.kind == b.kind);
            let profiles = of_one_kind
                .map(|it| self.profile(it, start, &mut dictionary))
                .collect::<Option<_>>()?;
            let scope = InstrumentationScope {
                name: "profiler".into(),
                version: env!("CARGO_PKG_VERSION").into(),
                ..Default::default()
            };
            let process = &self.batch.processes[groups[0].process as usize];
            resource_profiles.push(ResourceProfiles {
                resource: Some(resource::describe(process, &self.batch.host, &self.omitted)),
                scope_profiles: vec![ScopeProfiles {
                    scope: Some(scope),
                    profiles,
                    ..Default::default()
                }],
                ..Default::default()
            });
        }
        Some(ExportProfilesServiceRequest {
            resource_profiles,
            dictionary: Some(dictionary.finish()),
        })
    }

    fn profile(
        &self,
        groups: &[Group],
        start: usize,
        dictionary: &mut Dictionary,
    ) -> Option<Profile> {
        const OFF_CPU: (&str, &str) = ("off_cpu", "nanoseconds");
        let window = self.windows[&groups[0].kind];
        let (sample_type, period_type, period) = match groups[0].kind {
            // Pyroscope knows CPU time by exactly these names.
            Kind::Cpu { period_ns } => (("samples", "count"), ("cpu", "nanoseconds"), period_ns),
            Kind::Wait => (OFF_CPU, OFF_CPU, 1),
            Kind::Measure(it) => (it.value_type(), it.value_type(), 1),
        };
        let first = &groups[0].rows[0];
        let measure = SampleType::from_code(first.kind).map_or(0, |it| it as u64);
        let identity = [self.block_id, first.thread.into(), start as u64, period + measure];
        Some(Profile {
            samples: self.samples(groups, dictionary)?,
            sample_type: Some(dictionary.value_type(sample_type)),
            period_type: Some(dictionary.value_type(period_type)),
            period: period as i64,
            time_unix_nano: nanos(window.from),
            duration_nano: nanos(window.millis()),
            profile_id: xxh3_128(identity.map(u64::to_le_bytes).as_flattened())
                .to_le_bytes()
                .into(),
            ..Default::default()
        })
    }

    /// Pyroscope takes several timestamps, or one value, but not several values.
    fn samples(&self, groups: &[Group], dictionary: &mut Dictionary) -> Option<Vec<Sample>> {
        // Stacks that differ only in why a frame has no name, or in an omitted attribute, become one.
        let mut samples = BTreeMap::new();
        for Group { kind, rows, .. } in groups {
            let (_, thread) = &self.batch.threads[rows[0].thread as usize];
            let stack_index = dictionary.stack(&self.batch.tree, rows[0].stack);
            let attributes = [
                ("thread.id", Value::IntValue(thread.tid.into())),
                ("thread.name", Value::StringValue(thread.name.clone())),
            ];
            let attributes = attributes.map(|(key, value)| {
                self.omitted.keeps(key).then(|| dictionary.attribute(key, value))
            });
            if dictionary.bytes() > MAX_BYTES {
                return None;
            }
            let sample = samples.entry((attributes, stack_index)).or_insert_with(|| Sample {
                stack_index,
                attribute_indices: attributes.into_iter().flatten().collect(),
                ..Default::default()
            });
            if let Kind::Cpu { .. } = kind {
                sample.timestamps_unix_nano.extend(rows.iter().map(|it| nanos(it.time)));
            } else {
                sample.values.resize(1, 0);
                sample.values[0] += rows.iter().map(|it| it.weight_ns).sum::<u64>() as i64;
            }
        }
        Some(samples.into_values().collect())
    }
}

fn nanos(millis: i64) -> u64 {
    millis.max(0).cast_unsigned().saturating_mul(1_000_000)
}
