//! Tries every option of every command, alone and together with each other option.
//!
//! A new option fails these tests until it is in `SAMPLES`. When you add it there, ask of each other
//! option of its command whether both still have their effect. If not, make the command's `review`
//! refuse the pair or warn of it, and add the pair to `SPECIAL_PAIRS`.

use std::collections::BTreeSet;

use clap::FromArgMatches;

use super::{command::Command, review::Review, settings, usage::Usage};
use crate::api::proto;

/// The time at which the queries below are taken to be made: 2026-03-01 06:00 UTC.
const NOW: i64 = 1_772_344_800_000;

/// Each sample starts with the option that it stands for. Any further option is one that the first
/// cannot be given without. An option has several samples if its value matters to other options.
const SAMPLES: &[&[&str]] = &[
    SELECTION,
    &[
        // The source of a query.
        "--socket s",
        "--data-dir d",
        "--server https://host",
        "--server http://host",
        "--server-ca f",
        "--client-cert f --client-key f",
        "--client-key f --client-cert f",
        // Output.
        "--base-from 2026-03-01T01:00Z",
        "--base-to 2026-03-01T02:00Z",
        "--base-where k=w",
        "--output a.svg",
        "--format svg --output -",
        "--limit 5",
        "--fail-over 5%",
        "--json",
        "--interval 2s",
        "--type alloc",
        "--lines",
        "--no-inline",
        "--threads",
        "--focus f",
        "--ignore i",
        "--sort total",
        "--callers f",
        "--callees f",
        "--symbols d",
        // Sampling and history.
        "--frequency 9",
        "--stack-copy 8KiB",
        "--attach none",
        "--dotnet-events gc",
        "--keep-label k",
        "--kubernetes-api in-cluster",
        "--kubernetes-account d --kubernetes-api in-cluster",
        "--duration 2s",
        "-- true",
        "--user u -- true",
        "--retention 1d",
        "--fleet-retention 1d",
        "--max-disk 1GB",
        "--config f",
        // Listeners.
        "--socket-group g",
        "--listen 8000",
        "--listen off",
        "--http 8000",
        "--http 8001",
        "--http off",
        "--metrics 8001",
        "--tls-cert f --tls-key f",
        "--tls-key f --tls-cert f",
        "--tls-client-ca f --tls-cert f --tls-key f",
        "--token-file f",
        "--insecure",
        // Shipping.
        "--host-name h",
        "--label k=v",
        "--clickhouse https://host",
        "--clickhouse http://host",
        "--clickhouse-password-file f",
        "--outbound-ca f",
        "--outbound-cert f --outbound-key f",
        "--outbound-key f --outbound-cert f",
        "--otlp https://host",
        "--otlp http://host",
        "--otlp-token-file f --otlp https://host",
        "--otlp-user u --otlp https://host",
        "--otlp-header k=v --otlp https://host",
        "--otlp-protocol http --otlp https://host",
        "--otlp-omit thread.id --otlp https://host",
    ],
];

/// The samples that choose what a query counts.
const SELECTION: &[&str] = &[
    "--last 1m",
    "--from 2026-03-01T05:00Z",
    "--to 2026-03-01T05:20Z",
    "--thread-time",
    "--pid 1",
    "--tid 1",
    "--name n",
    "--container c",
    "--pod p",
    "--host h",
    "--where k=v",
];

/// These commands have no options. `collect` reads its own, and is tested in `perfcollect`.
const WITHOUT_OPTIONS: [&str; 3] = ["collect", "completions", "man-pages"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Works,
    Warns,
    Refused,
}
use Outcome::{Refused, Warns, Works};

const QUERIES: &[&str] = &["export", "top", "ps", "diff", "gc", "explain", "watch", "status"];
const SERVERS: &[&str] = &["run", "serve"];
const SHIPPERS: &[&str] = &["run", "serve", "ship"];
const CLIENT_TLS: &[&str] = &["--server-ca", "--client-cert", "--client-key"];
const SERVER_TLS: &[&str] = &["--tls-cert", "--tls-key", "--tls-client-ca"];
const OUTBOUND_TLS: &[&str] = &["--outbound-ca", "--outbound-cert", "--outbound-key"];

type Names = &'static [&'static str];

/// Commands, two lists of samples, and the outcome of any sample of one list with any of the other.
/// A sample is named by its first words. Every pair that is not here works.
const SPECIAL_PAIRS: &[(Names, Names, Names, Outcome)] = &[
    (QUERIES, &["--last"], &["--from"], Refused),
    (
        &["export", "top", "diff", "record"],
        &["--type"],
        &["--thread-time", "--dotnet-events"],
        Refused,
    ),
    (&["top"], &["--sort"], &["--callers", "--callees"], Warns),
    (&["diff"], &["--fail-over"], &["--lines"], Refused),
    (QUERIES, &["--socket"], &["--data-dir"], Refused),
    (QUERIES, &["--socket", "--data-dir"], &["--server"], Refused),
    (QUERIES, &["--socket", "--data-dir", "--server http://host"], CLIENT_TLS, Warns),
    (QUERIES, &["--socket", "--data-dir"], &["--token-file", "--insecure"], Warns),
    (QUERIES, &["--server https://host"], &["--insecure"], Warns),
    (QUERIES, &["--socket", "--server"], &["--symbols"], Refused),
    (&["export", "record"], &["--format"], &["--output"], Refused),
    (SERVERS, &["--listen 8000"], &["--http 8000"], Refused),
    (SERVERS, &["--metrics 8001"], &["--http 8001"], Refused),
    (SERVERS, &["--http off", "--insecure"], SERVER_TLS, Warns),
    (SERVERS, &["--http off"], &["--token-file", "--insecure"], Warns),
    (SHIPPERS, &["--clickhouse http://host", "--otlp http://host"], OUTBOUND_TLS, Warns),
];

fn option_of(sample: &str) -> &str {
    sample.split(' ').next().unwrap()
}

/// Each command, with the samples of all its options.
fn commands() -> Vec<(String, Vec<&'static str>)> {
    let mut commands = vec![];
    for command in settings::command().get_subcommands() {
        let name = command.get_name();
        if WITHOUT_OPTIONS.contains(&name) {
            assert_eq!(command.get_arguments().count(), 1, "`{name}` has gained an option");
            continue;
        }
        let mut samples = vec![];
        // The files of `diff` replace many of its options, and are tested in `diff`.
        for argument in command.get_arguments().filter(|it| name != "diff" || !it.is_positional()) {
            let option = format!("--{}", argument.get_long().unwrap_or_default());
            let mut own = SAMPLES.concat();
            own.retain(|sample| option_of(sample) == option);
            assert!(!own.is_empty(), "`{name} {option}` has no sample: see the top of this file");
            samples.extend(own);
        }
        commands.push((name.to_owned(), samples));
    }
    commands
}

/// The command line for these samples, with whatever else they and the command require.
fn line(command: &str, samples: &[&str]) -> String {
    let required = match command {
        "export" | "record" => "--output a.svg",
        "diff" | "explain" => "--base-from 2026-03-01T01:00Z --base-to 2026-03-01T02:00Z",
        _ => "",
    };
    let has = |option: &str| samples.iter().any(|sample| option_of(sample) == option);
    let reads_folder =
        QUERIES.contains(&command) && has("--symbols") && !has("--socket") && !has("--server");
    let source = if reads_folder { "--data-dir d" } else { "" };
    let split = |text: &str| -> Vec<String> {
        format!(" {text}").split(" --").skip(1).map(|option| format!("--{option}")).collect()
    };
    // The samples' own options come first, so that they win over those that another sample needs.
    let own = samples.iter().map(|sample| split(sample).remove(0));
    let needed = samples.iter().chain([&required, &source]).flat_map(|sample| split(sample));
    let mut options: Vec<String> = vec![];
    for option in own.chain(needed) {
        if !options.iter().any(|earlier| option_of(earlier) == option_of(&option)) {
            options.push(option);
        }
    }
    options.sort_by_key(|option| option_of(option) == "--");
    format!("{command} {}", options.join(" "))
}

fn parse(line: &str) -> Command {
    let words = ["profiler"].into_iter().chain(line.split_whitespace());
    let matches = settings::command().try_get_matches_from(words);
    Command::from_arg_matches(&matches.unwrap_or_else(|error| panic!("{line}: {error}"))).unwrap()
}

/// The warnings, or the error.
fn review(line: &str) -> Result<Vec<String>, String> {
    let mut review = Review::default();
    match parse(line).review(&mut review) {
        Ok(()) => Ok(review.warnings),
        Err(error) => Err(error.downcast::<Usage>().expect("the exit status must be 2").0),
    }
}

/// Whether a message names all these options, and then gives a cause.
fn explains(message: &str, options: &[&str]) -> bool {
    message.split_once(": ").is_some_and(|(problem, cause)| {
        let is_named = |option: &&str| problem.split(' ').any(|word| word == *option);
        options.iter().all(is_named) && !cause.is_empty()
    })
}

#[test]
fn every_pair_of_options_works_or_is_explained() {
    let mut rows_used = BTreeSet::new();
    for (command, samples) in commands() {
        for (index, &one) in samples.iter().enumerate() {
            for &other in samples[..index].iter().filter(|other| option_of(other) != option_of(one))
            {
                let is_in = |list: Names, sample: &str| {
                    list.iter().any(|start| format!("{sample} ").starts_with(&format!("{start} ")))
                };
                let row = SPECIAL_PAIRS.iter().position(|&(commands, left, right, _)| {
                    commands.contains(&&*command)
                        && (is_in(left, one) && is_in(right, other)
                            || is_in(left, other) && is_in(right, one))
                });
                rows_used.extend(row);

                let line = line(&command, &[one, other]);
                let options = [one, other].map(option_of);
                let outcome = match review(&line) {
                    Err(error) => {
                        assert!(explains(&error, &options), "{line}: {error}");
                        Refused
                    }
                    Ok(warnings) if warnings.iter().any(|text| explains(text, &options)) => Warns,
                    Ok(_) => Works,
                };
                assert_eq!(outcome, row.map_or(Works, |row| SPECIAL_PAIRS[row].3), "{line}");
            }
        }
    }
    assert_eq!(rows_used.len(), SPECIAL_PAIRS.len());
}

#[test]
fn an_option_alone_gets_a_warning_only_if_it_has_no_effect() {
    let useless_alone: [(Names, Names); 6] = [
        (&["gc"], &["--tid"]),
        (QUERIES, CLIENT_TLS),
        (QUERIES, &["--token-file", "--insecure"]),
        (SHIPPERS, OUTBOUND_TLS),
        (SHIPPERS, &["--clickhouse-password-file"]),
        (&["ship"], &["--host-name", "--label"]),
    ];
    for (command, samples) in commands() {
        for sample in samples {
            let line = line(&command, &[sample]);
            let option = option_of(sample);
            let warnings = review(&line).unwrap();
            if useless_alone.iter().any(|(commands, options)| {
                commands.contains(&&*command) && options.contains(&option)
            }) {
                assert!(
                    warnings.iter().any(|text| explains(text, &[option])),
                    "{line}: {warnings:?}"
                );
            } else {
                assert_eq!(warnings, [""; 0], "{line}");
            }
        }
    }
}

#[test]
fn an_option_without_its_partner_is_refused() {
    for (command, samples) in commands() {
        for sample in samples {
            let Some((alone, rest)) = sample.split_once(" --") else { continue };
            let partner = format!("--{}", option_of(rest));
            let error = review(&line(&command, &[alone])).unwrap_err();
            assert!(explains(&error, &[option_of(alone), &partner]), "{command} {alone}: {error}");
        }
    }
}

#[test]
fn whole_setups_get_a_warning_only_for_what_is_useless() {
    let tls = "--tls-cert f --tls-key f";
    for (line, is_warned) in [
        ("top --server host --server-ca f --client-cert f --client-key f --token-file f", false),
        ("top --server localhost --server-ca f", false),
        ("top --server http://host --token-file f --insecure", false),
        (
            &*format!("run --listen 0.0.0.0 --http off {tls} --tls-client-ca f --token-file f"),
            false,
        ),
        (&*format!("run --listen 0.0.0.0 --http 0.0.0.0 {tls} --token-file f --insecure"), true),
        (&*format!("run --http 0.0.0.0 {tls} --insecure"), false),
        (&*format!("run --listen 0 --http 0 {tls} --insecure"), false),
        ("run --listen 0.0.0.0 --http off --token-file f --insecure", false),
        ("run --listen 8000 --http off --token-file f --insecure", true),
        ("run --listen 127.0.0.2:8000 --http 8000", false),
        ("run --clickhouse http://host --otlp https://host --outbound-ca f", false),
        ("serve --clickhouse https://host --clickhouse-password-file f --outbound-ca f", false),
    ] {
        let warnings = review(line).unwrap();
        assert_eq!(!warnings.is_empty(), is_warned, "{line}: {warnings:?}");
    }
    assert!(review("run --listen 0.0.0.0:8000 --http 8000").is_err());
    assert!(explains(&review("top --symbols d").unwrap_err(), &["--symbols", "--data-dir"]));
}

fn selection(options: &str) -> Option<proto::Selection> {
    let Command::Top(arguments) = parse(&format!("top {options}")) else { unreachable!() };
    arguments.query.selection_at(NOW).ok()
}

#[test]
fn each_option_of_a_selection_changes_it_beside_every_other() {
    for one in SELECTION {
        for other in SELECTION.iter().filter(|other| *other != one) {
            assert_ne!(selection(&format!("{one} {other}")), selection(other), "{one} {other}");
        }
    }
}

#[test]
fn a_window_ends_at_to_and_is_as_long_as_last() {
    for (options, minutes_before_now) in [
        ("", [5, 0]),
        ("--last 1m", [1, 0]),
        ("--to 2026-03-01T05:20Z --last 1m", [41, 40]),
        ("--to 2026-03-01T05:20Z", [45, 40]),
        ("--from 2026-03-01T05:00Z", [60, 0]),
        ("--from 2026-03-01T05:00Z --to 2026-03-01T05:20Z", [60, 40]),
    ] {
        let window = selection(options).unwrap().window.unwrap();
        let expected = minutes_before_now.map(|minutes| NOW - minutes * 60_000);
        assert_eq!([window.from_unix_ms, window.to_unix_ms], expected, "{options}");
    }
}
