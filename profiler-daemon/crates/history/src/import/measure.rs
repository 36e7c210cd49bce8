//! Chooses which of a sample's values to read, and says how many samples stand behind it.

use anyhow::{Context, Result};
use model::SampleType;

use super::{tables::Tables, wire::DAMAGED};
use crate::query::Weight;

/// Names of values that mean the same as ours, in the order in which one is chosen.
const EVENTS: [(&str, SampleType); 4] = [
    ("alloc_space", SampleType::Allocation),
    ("exceptions", SampleType::Exception),
    ("lock_time", SampleType::Lock),
    ("delay", SampleType::Lock),
];

#[derive(Clone, Copy)]
pub struct Measure {
    pub sample_type: Option<SampleType>,
    pub is_thread_time: bool,
    column: usize,
    /// Turns the value into our unit.
    factor: u64,
    count: Count,
}

/// Where the number of samples comes from.
#[derive(Clone, Copy)]
enum Count {
    Column(usize),
    /// One was taken for each so much of the value.
    Period(u64),
    /// The file does not say, so each of its records counts as one.
    One,
}

impl Measure {
    /// With no `wanted` type, time comes first, and then whatever the file has.
    pub fn choose(tables: &Tables<'_>, wanted: Option<SampleType>) -> Result<Self> {
        let texts = |[name, unit]: [u64; 2]| {
            anyhow::Ok((tables.text(name)?.to_lowercase(), tables.text(unit)?.to_lowercase()))
        };
        let columns: Vec<_> =
            tables.sample_types.iter().copied().map(texts).collect::<Result<_>>()?;
        let (period_name, period_unit) = texts(tables.period_type)?;
        let period = Some(tables.period).filter(|&period| period > 0);
        let samples = columns.iter().position(|(name, _)| name == "samples" || name == "sample");

        let describe = |(column, (name, unit)): (usize, &(String, String))| {
            let sample_type = EVENTS.iter().find(|(event, _)| event == name).map(|(_, it)| *it);
            let factor = match sample_type {
                None | Some(SampleType::Lock) => nanos_in(unit)?,
                Some(_) => 1,
            };
            // Go scales its counts of allocations up, so its period is the better guide.
            let by_period = period.filter(|_| period_unit == *unit).map(Count::Period);
            let by_count = columns.iter().position(|(_, unit)| unit == "count").map(Count::Column);
            let count = samples.map(Count::Column).or(by_period).or(by_count).unwrap_or(Count::One);
            Some(Self { sample_type, is_thread_time: name == "wall", column, factor, count })
        };
        let mut measures = Vec::from_iter(columns.iter().enumerate().filter_map(describe));
        // Some profilers write only counts of samples, and the time that one stands for.
        if let (Some(column), Some(period), Some(unit)) = (samples, period, nanos_in(&period_unit))
        {
            let (factor, count) = (period.saturating_mul(unit), Count::Column(column));
            let is_thread_time = period_name == "wall";
            let is_of_events = EVENTS.iter().any(|(event, _)| *event == period_name);
            let measure = Self { sample_type: None, is_thread_time, column, factor, count };
            measures.extend(Some(measure).filter(|_| !is_of_events));
        }
        let chosen = measures.iter().find(|measure| measure.sample_type == wanted);
        chosen.or(measures.first().filter(|_| wanted.is_none())).copied().with_context(|| {
            let held = columns.iter().map(|(name, unit)| format!("{name:.40} ({unit:.40})"));
            let wanted = wanted.map_or("time, allocated bytes or throws", |it| it.value_type().0);
            format!("it does not measure {wanted}, but {}", Vec::from_iter(held).join(", "))
        })
    }

    pub fn weigh(self, values: &[u64]) -> Result<Weight> {
        let value_in = |column: usize| {
            let value = *values.get(column).context(DAMAGED)? as i64;
            u64::try_from(value).ok().context("it has negative values, as a difference does")
        };
        let value = value_in(self.column)?;
        let samples = match self.count {
            Count::Column(column) => value_in(column)?,
            Count::Period(period) => ((value + period / 2) / period).max(1),
            Count::One => 1,
        };
        Ok(Weight { samples, nanos: value.saturating_mul(self.factor) })
    }
}

fn nanos_in(unit: &str) -> Option<u64> {
    match unit {
        "nanoseconds" | "nanosecond" | "ns" => Some(1),
        "microseconds" | "microsecond" | "us" => Some(1_000),
        "milliseconds" | "millisecond" | "ms" => Some(1_000_000),
        "seconds" | "second" | "s" => Some(1_000_000_000),
        _ => None,
    }
}
