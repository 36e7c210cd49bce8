use clap::FromArgMatches;

use super::regression::{judge, share};
use crate::{
    api::proto,
    cli::{command::Command, review::Review, settings, usage::Usage},
};

const PERIOD: u64 = 10_000_000;

/// Takes each function's samples in the base and in the new profile. One of the base stands for
/// `base_period`. The functions are called `f0`, `f1` and so on.
fn ranking(samples: &[[u64; 2]], base_period: u64) -> proto::ListFunctionsResponse {
    let function = |(index, [base, new]): (usize, &[u64; 2])| proto::Function {
        frame: Some(proto::Frame { name: format!("f{index}"), ..Default::default() }),
        base_self_time_ns: base * base_period,
        self_time_ns: new * PERIOD,
        ..Default::default()
    };
    let [base, summary] = [0, 1].map(|side| {
        Some(proto::Summary {
            samples: samples.iter().map(|it| it[side]).sum(),
            ..Default::default()
        })
    });
    proto::ListFunctionsResponse {
        summary,
        comparison: Some(proto::Comparison { base, ..Default::default() }),
        functions: samples.iter().enumerate().map(function).collect(),
        ..Default::default()
    }
}

fn failed(ranking: &proto::ListFunctionsResponse, share: f64) -> Vec<String> {
    let name = |line: &String| line.split_once(" rose").unwrap().0.to_owned();
    judge(ranking, share).failures.iter().map(name).collect()
}

/// Samples 200 functions, of which the nth takes time in proportion to 1/n.
fn sampled(random: &mut fastrand::Rng, totals: [f64; 2]) -> Vec<[u64; 2]> {
    let mut poisson = |mean: f64| {
        let mut left = mean;
        let arrivals = std::iter::repeat_with(|| {
            left += (1.0 - random.f64()).ln();
            left
        });
        arrivals.take_while(|&left| left > 0.0).count() as u64
    };
    let sum: f64 = (1..=200).map(|rank| 1.0 / f64::from(rank)).sum();
    (1..=200).map(|rank| totals.map(|total| poisson(total / sum / f64::from(rank)))).collect()
}

#[test]
fn noise_alone_fails_under_one_comparison_in_100_even_with_no_allowance() {
    let mut random = fastrand::Rng::with_seed(1);
    for (totals, base_period) in [
        ([30.0, 30.0], PERIOD),
        ([2000.0, 2000.0], PERIOD),
        ([200.0, 2000.0], 10 * PERIOD),
        ([2000.0, 200.0], PERIOD / 10),
    ] {
        let fails =
            |_: &u32| !failed(&ranking(&sampled(&mut random, totals), base_period), 0.0).is_empty();
        let alarms = (0..500).filter(fails).count();
        assert!(alarms <= 5, "{alarms} of 500 with {totals:?} samples");
    }
}

#[test]
fn a_function_that_doubles_is_found_among_many() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let mut samples = sampled(&mut random, [3000.0; 2]);
        samples[1][1] += sampled(&mut random, [0.0, 3000.0])[1][1];
        let mut names = failed(&ranking(&samples, PERIOD), 0.05);
        names.retain(|name| name != "the total");
        assert_eq!(names, ["f1"]);
    }
}

#[test]
fn a_rise_must_pass_both_the_limit_and_the_noise() {
    let names = |samples: &[[u64; 2]], share| failed(&ranking(samples, PERIOD), share);
    let moved = [[9000, 8400], [1000, 1600]];
    assert_eq!(names(&moved, 0.05), ["f1"]);
    assert_eq!(names(&moved, 0.07), [""; 0]);
    assert_eq!(names(&[[1000, 1100]; 10], 0.05), ["the total"]);
    assert_eq!(names(&[[1000, 100]], 0.0), [""; 0]);
    assert_eq!(names(&[[0, 50]], 0.05), ["the total", "f0"]);

    let few = judge(&ranking(&[[10, 15]], PERIOD), 0.05);
    assert!(few.failures.is_empty() && few.within_noise[0].contains("by 50.0%"));
}

#[test]
fn code_with_no_name_is_judged_together() {
    let names = |samples: &[[u64; 2]]| {
        let mut ranking = ranking(samples, PERIOD);
        for function in &mut ranking.functions[1..] {
            function.frame.as_mut().unwrap().flaw = "no_symbol".into();
        }
        failed(&ranking, 0.05)
    };
    assert_eq!(names(&[[900, 900], [500, 0], [0, 500]]), [""; 0]);
    assert_eq!(names(&[[900, 500], [500, 0], [0, 900]]), ["code with no name"]);
}

#[test]
fn a_percentage_is_read_as_it_is_typed() {
    assert_eq!(
        ["5%", " 5 % ", "5", "0.5%", "0"].map(share),
        [0.05, 0.05, 0.05, 0.005, 0.0].map(Ok)
    );
    assert!(["0.05", "-1%", "nan%", "inf", "", "five"].map(share).iter().all(Result::is_err));
}

#[test]
fn files_refuse_the_options_of_a_history_and_take_the_rest() {
    let refusal = |options: &str| {
        let words = ["profiler", "diff"].into_iter().chain(options.split_whitespace());
        let matches = settings::command().try_get_matches_from(words).unwrap();
        let outcome = Command::from_arg_matches(&matches).unwrap().review(&mut Review::default());
        outcome.err().map(|error| error.downcast::<Usage>().unwrap().0).unwrap_or_default()
    };
    for given in
        ["--socket s", "--last 1m", "--base-to 1m", "--pid 1", "--symbols d", "--thread-time"]
    {
        let option = given.split(' ').next().unwrap();
        let expected = format!("{option} cannot be used with files: ");
        assert!(refusal(&format!("a b {given}")).starts_with(&expected), "{given}");
    }
    let rest = "-n 1 --json -o a.svg --sort total --type alloc --no-inline --threads --focus f";
    assert_eq!(refusal(&format!("a b --fail-over 5% {rest}")), "");
    assert!(refusal("a").contains("needs a second file"));
    assert!(refusal("").contains("say what to compare"));
}
