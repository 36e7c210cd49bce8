//! `--fail-over`: whether the total or a function rose by more than a limit, and by more than chance.
//!
//! If a function has not changed, each of its samples is as likely to be in the base as in the new
//! profile, once their rates of sampling are allowed for. Chernoff's bound then says how rare a split
//! as uneven as the observed one is. It holds for a handful of samples too, which the normal
//! approximation does not.

use anyhow::{Result, bail};

use super::table;
use crate::{
    api::{proto, proto::ListFunctionsResponse as Ranking},
    cli::report,
};

/// How often sampling noise alone may fail a comparison. Half goes to the total, and the functions
/// share the other half.
const FALSE_ALARM_RATE: f64 = 0.01;
const MAX_LINES: usize = 10;

/// The error that makes the command exit with status 3.
#[derive(Debug)]
pub struct Regression(String);

impl std::fmt::Display for Regression {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Regression {}

/// Parses `5%` as 0.05.
pub fn share(input: &str) -> Result<f64, &'static str> {
    let number = input.trim().trim_end_matches('%').trim_end().parse::<f64>();
    match number {
        Ok(fraction) if 0.0 < fraction && fraction < 1.0 && !input.contains('%') => Err(
            "that could be a fraction or a percentage: write it with its sign, as in 5% or 0.5%",
        ),
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("expected a percentage such as 5% or 0.5%"),
    }
}

/// The total or a function, with its value in the base and then in the new profile.
struct Candidate {
    name: String,
    values: [f64; 2],
}

impl Candidate {
    fn rise(&self) -> f64 {
        self.values[1] - self.values[0]
    }
}

pub struct Verdict {
    share: f64,
    /// Each describes a rise beyond the limit.
    pub failures: Vec<String>,
    pub within_noise: Vec<String>,
}

pub fn judge(ranking: &Ranking, share: f64) -> Verdict {
    let [summary, base] = table::summaries(ranking);
    let mut functions = candidates(&ranking.functions);
    functions.sort_by(|one, other| other.rise().total_cmp(&one.rise()));
    let totals = [0, 1].map(|side| functions.iter().map(|it| it.values[side]).sum());
    let total = Candidate { name: "the total".into(), values: totals };

    let noise = Noise::new(totals, [base.samples, summary.samples]);
    let for_total = (2.0 / FALSE_ALARM_RATE).ln();
    // A function with too few samples could never fail, so it takes no share of the false alarms.
    let can_fail = |it: &&Candidate| noise.most_evidence(it.values) > for_total;
    let for_function = for_total + (functions.iter().filter(can_fail).count().max(1) as f64).ln();

    let mut verdict = Verdict { share, failures: vec![], within_noise: vec![] };
    let tests = functions.iter().map(|function| (function, for_function));
    for (candidate, needed) in [(&total, for_total)].into_iter().chain(tests) {
        if candidate.rise() > share * totals[0] {
            let is_real = noise.evidence(candidate.values) > needed;
            let list = if is_real { &mut verdict.failures } else { &mut verdict.within_noise };
            list.push(describe(candidate, totals[0], &summary));
        }
    }
    verdict
}

/// Code with no name is known by its address, which moves with every build. So it counts as one.
fn candidates(functions: &[proto::Function]) -> Vec<Candidate> {
    let mut unnamed = Candidate { name: "code with no name".into(), values: [0.0; 2] };
    let mut named = vec![];
    for function in functions {
        let values = [function.base_self_time_ns, function.self_time_ns].map(|it| it as f64);
        let frame = function.frame.clone().unwrap_or_default();
        if frame.flaw.is_empty() {
            named.push(Candidate { name: report::readable_name(frame), values });
        } else {
            unnamed.values = [0, 1].map(|side| unnamed.values[side] + values[side]);
        }
    }
    named.push(unnamed);
    named
}

fn describe(candidate: &Candidate, base_total: f64, summary: &proto::Summary) -> String {
    let [before, after] = candidate.values.map(|value| report::value(summary, value as u64));
    let rise = format!("{} rose from {before} to {after}", candidate.name);
    match base_total {
        0.0 => rise,
        _ => {
            format!("{rise}, by {:.1}% of the base's total", 100.0 * candidate.rise() / base_total)
        }
    }
}

/// The value that one sample stands for, in the base and then in the new profile.
struct Noise([f64; 2]);

impl Noise {
    fn new(totals: [f64; 2], samples: [u64; 2]) -> Self {
        let period =
            |side: usize| Some(totals[side] / samples[side].max(1) as f64).filter(|&it| it > 0.0);
        // A side with no samples is taken to have been sampled as the other was.
        Self([0, 1].map(|side| period(side).or(period(1 - side)).unwrap_or(1.0)))
    }

    fn samples(&self, values: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|side| values[side] / self.0[side])
    }

    /// For each side, the chance that a sample of an unchanged function is in it.
    fn chances(&self) -> [f64; 2] {
        let [base, new] = self.0;
        [new, base].map(|period| period / (base + new))
    }

    /// Noise splits samples this unevenly with a probability of at most `exp(-evidence)`.
    fn evidence(&self, values: [f64; 2]) -> f64 {
        let samples = self.samples(values);
        let both = samples[0] + samples[1];
        let sides = samples.into_iter().zip(self.chances()).filter(|&(count, _)| count > 0.0);
        sides.map(|(count, chance)| count * (count / (both * chance)).ln()).sum()
    }

    /// The evidence if all these samples were in the new profile.
    fn most_evidence(&self, values: [f64; 2]) -> f64 {
        self.samples(values).iter().sum::<f64>() * -self.chances()[1].ln()
    }
}

impl Verdict {
    pub fn report(self) -> Result<()> {
        // This drops the error of dividing by 100, which would print 7% as 7.000000000000001%.
        let limit = format!("--fail-over {}%", (self.share * 1e8).round() / 1e6);
        for rise in self.failures.iter().take(MAX_LINES) {
            report::say(&format!("regression: {rise}"));
        }
        if let Some(more @ 1..) = self.failures.len().checked_sub(MAX_LINES) {
            report::say(&format!("note: {more} more not named here"));
        }
        match (self.failures.len(), self.within_noise.first()) {
            (0, None) => report::say(&format!("Nothing rose by more than {limit}.")),
            (0, Some(rise)) => report::say(&format!(
                "note: {rise}, but sampling noise can explain that, so {limit} passes; to tell, \
                 record for longer or with a higher --frequency"
            )),
            (1, _) => bail!(Regression(format!("1 rise is beyond {limit}"))),
            (count, _) => bail!(Regression(format!("{count} rises are beyond {limit}"))),
        }
        Ok(())
    }
}
