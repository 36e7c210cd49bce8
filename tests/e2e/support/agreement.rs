//! Judges a profile against a known answer, or against another profiler's of the same run.

use std::collections::{BTreeMap, BTreeSet};

use super::{checks::assert_near, folded::Folded};

const TOP: usize = 20;
/// By total time, the top of a deep program is mostly its roots, which any profiler gets right.
const TOP_BY_TOTAL: usize = 100;

fn top<'a>(shares: &BTreeMap<&'a str, f64>, count: usize) -> Vec<&'a str> {
    let mut functions = Vec::from_iter(shares.keys().copied());
    functions.sort_by(|a, b| shares[b].total_cmp(&shares[a]));
    functions.truncate(count);
    functions
}

impl Folded {
    /// The share of stacks that are neither cut nor lack a name.
    pub fn whole_and_named(&self) -> f64 {
        let flaws = ["[truncated]", "[unknown]", "+0x"];
        let share =
            self.only(|it| !flaws.iter().any(|flaw| it.contains(flaw))).total() / self.total();
        println!("whole and named: {share:.4} of {} samples", self.total());
        share
    }

    #[track_caller]
    pub fn assert_whole_and_named(&self, least: f64) -> &Self {
        let (cut, unnamed) = (self.with("*[truncated];*"), self.unnamed());
        assert!(self.whole_and_named() >= least, "cut:\n{cut}unnamed:\n{unnamed}");
        self
    }

    /// For the workloads whose time is split 3 to 1 between two patterns. Two points need about 9,500
    /// samples, so a busy host that gives fewer is allowed more.
    #[track_caller]
    pub fn assert_split(&self, heavy: &str, light: &str) {
        let [heavy, light] = [heavy, light].map(|pattern| self.with(pattern).total());
        assert!(heavy + light > 0.9 * self.total() && heavy + light > 2000.0, "{self}");
        println!("heavy: {:.4} of {} samples", heavy / (heavy + light), heavy + light);
        let noise = 4.5 * (0.75 * 0.25 / (heavy + light)).sqrt();
        assert_near(heavy / (heavy + light), 0.75, noise.max(0.02));
    }

    /// Respells each frame, or leaves it out. Stacks with no frames left are dropped.
    pub fn map_frames(&self, spell: impl Fn(&str) -> Option<String>) -> Self {
        let respell = |stack: &str| Vec::from_iter(stack.split(';').filter_map(&spell)).join(";");
        Self(self.0.iter().map(|(stack, weight)| (respell(stack), *weight)).collect())
            .only(|stack| !stack.is_empty())
    }

    /// Each function's share, as the leaf or anywhere in the stack.
    fn function_shares(&self, as_leaf: bool) -> BTreeMap<&str, f64> {
        let (mut shares, total) = (BTreeMap::new(), self.total());
        for (stack, weight) in &self.0 {
            let frames = stack.rsplit(';').take(if as_leaf { 1 } else { usize::MAX });
            for function in BTreeSet::from_iter(frames) {
                *shares.entry(function).or_default() += weight / total;
            }
        }
        shares
    }

    /// For a profiler whose shares are skewed: the top functions of either profile must be in the
    /// other, and so must each one's usual caller.
    #[track_caller]
    pub fn assert_top_callers_agree(&self, theirs: &Self) {
        for (one, other) in [(self, theirs), (theirs, self)] {
            let functions = top(&one.function_shares(false), TOP);
            assert!(one.total() > 1000.0 && functions.len() == TOP, "{one}");
            for function in functions {
                let callers = one.callers_of(function);
                let (usual, _) = callers.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
                let found = other.callers_of(function);
                assert!(found.contains_key(usual), "{function}: {callers:#?} and {found:#?}");
            }
        }
    }

    /// The caller of a root is empty.
    fn callers_of(&self, function: &str) -> BTreeMap<&str, f64> {
        let mut callers = BTreeMap::new();
        for (stack, weight) in &self.0 {
            let calls = [""].into_iter().chain(stack.split(';')).zip(stack.split(';'));
            for (caller, _) in calls.filter(|&(_, callee)| callee == function) {
                *callers.entry(caller).or_default() += weight;
            }
        }
        callers
    }

    /// The top functions of either profile must have the same share in the other, apart from sampling
    /// noise and a `bias` that is a fraction of that share.
    #[track_caller]
    pub fn assert_top_agrees(&self, theirs: &Self, as_leaf: bool, bias: f64) {
        assert!(self.total().min(theirs.total()) > 1000.0, "ours:\n{self}theirs:\n{theirs}");
        let shares = [self, theirs].map(|profile| profile.function_shares(as_leaf));
        let count = if as_leaf { TOP } else { TOP_BY_TOTAL };
        let mut differences = vec![];
        let mut greatest = 0.0_f64;
        for function in shares.iter().flat_map(|it| top(it, count)).collect::<BTreeSet<_>>() {
            let [one, other] = [0, 1].map(|it| shares[it].get(function).copied().unwrap_or(0.0));
            let share = one.max(other).min(1.0);
            let variance = share * (1.0 - share) * (self.total().recip() + theirs.total().recip());
            greatest = greatest.max((one - other).abs());
            if (one - other).abs() > 4.5 * variance.sqrt() + bias * share {
                differences.push(format!("{function}: ours {one:.4}, theirs {other:.4}"));
            }
        }
        println!("the top shares differ by up to {greatest:.4}; as the leaf: {as_leaf}");
        assert!(differences.is_empty(), "{differences:#?}");
    }
}
