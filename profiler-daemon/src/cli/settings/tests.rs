use clap::{Arg, Command};

use super::{
    environment::Environment,
    flags::{all_flags, flags, key},
    merge::{command, further_words},
};

/// With a second configurable command, whatever the real ones take.
fn root() -> Command {
    let real = command();
    let [run, top, record] =
        ["run", "top", "record"].map(|name| real.find_subcommand(name).unwrap().clone());
    let flags = ["config", "socket", "only-served"].map(|name| Arg::new(name).long(name));
    let [config, socket, own] = flags;
    let config = config.value_parser(clap::value_parser!(std::path::PathBuf));
    Command::new("profiler").subcommands([
        run,
        top,
        record,
        Command::new("serve").args([config, socket, own]),
    ])
}

fn environment(variables: &str) -> Environment {
    let pairs = variables.split(' ').filter_map(|it| it.split_once('='));
    Environment::new(pairs.map(|(name, value)| (format!("PROFILER_{name}").into(), value.into())))
}

/// The further words, sorted, or the error. The file's folder is left out of both.
fn words(line: &str, variables: &str, file: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    std::fs::write(&path, file).unwrap();
    let variables = format!("{variables} CONFIG={}", path.display());
    let line = Vec::from_iter(["profiler"].into_iter().chain(line.split(' ')).map(Into::into));
    let text = match further_words(root(), &line, &environment(&variables)) {
        Ok(mut words) => {
            words.sort();
            words.join(" ")
        }
        Err(error) => format!("{error:#}"),
    };
    text.replace(&*folder.path().to_string_lossy(), "DIR")
}

#[test]
fn flags_win_over_the_environment_which_wins_over_the_file() {
    let file = "frequency = 1\nretention = '1d'\nmax-disk = '1GB'\nthread-time = true\nname = 'a'";
    assert_eq!(
        words("run --frequency 3 --name c", "FREQUENCY=2 RETENTION=2d MAX_DISK= NAME=b", file),
        "--max-disk=1GB --retention=2d --thread-time"
    );
    assert_eq!(words("run", "THREAD_TIME=No", "thread-time = true"), "");
    assert_eq!(words("run", "TOKEN=secret", "token-file = 'token'"), "");
    assert_eq!(words("run --help", "", "nonsense"), "");
}

#[test]
fn files_as_people_write_them() {
    for (file, expected) in [
        ("\u{feff}Max_Disk = 2_000_000\r\n--http = false\r\n", "--http=false --max-disk=2000000"),
        ("pid = [1, '2,3']\nname = '-a,b'", "--name=-a,b --pid=1 --pid=2,3"),
        ("attach = ['dotnet', 'jvm']", "--attach=dotnet,jvm"),
        ("where = ['a=b']", "--where=a=b"),
        ("[where]\nunit = ['a', 'b']\nv = 1.10", "--where=unit=a --where=unit=b --where=v=1.10"),
        ("data-dir = 'data'\nsocket = '/s'", "--data-dir=DIR/data --socket=/s"),
    ] {
        assert_eq!(words("run", "", file), expected);
    }
    assert_eq!(words("run", "WHERE=a=1,b=2,", ""), "--where=a=1 --where=b=2");
}

#[test]
fn one_file_serves_several_commands() {
    let file = "socket = '/a'\nfrequency = 9\nonly-served = 1\n[serve]\nsocket = '/b'";
    assert_eq!(words("run", "", file), "--frequency=9 --socket=/a");
    assert_eq!(words("serve", "", file), "--only-served=1 --socket=/b");
}

#[test]
fn mistakes_name_their_place_and_never_quote_a_value() {
    for (variables, file, expected) in [
        ("", "\nfrequncy = 1", "p.toml line 2: unknown key `frequncy`: did you mean `frequency`?"),
        ("", "disk = 1", "did you mean `max-disk`?"),
        ("", "[serv]", "did you mean `serve`?"),
        ("", "zzz = 1", "`profiler run --help`"),
        ("", "[serve]\nfrequency = 1", "`frequency` is not an option of `serve`"),
        ("", "token = 'hunter2'", "named by `token-file`"),
        ("", "\n\ntoken = hunter2", "line 3: this is not TOML"),
        ("", "\nfrequency =\u{a0}9", "line 2: this is not TOML: it has a no-break space"),
        ("", "max-disk = 'hunter2'", "line 1, `max-disk`: expected a size"),
        ("", "max-disk = '1GB'\nmax_disk = '2GB'", "given twice"),
        ("", "socket = ['a', 'b']", "not a list"),
        ("", "socket = ''", "is empty"),
        ("", "attach = []", "or none"),
        ("", "[http]\nport = 1", "not a table"),
        ("INSECURE=hunter2", "", "PROFILER_INSECURE: expected true or false"),
    ] {
        let error = words("run", variables, file);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_query_takes_only_its_source_from_the_environment() {
    let variables = "SERVER=a SERVER_CA=b NAME=c PID=1 THREAD_TIME=1 DATA_DIR=d TLS_CERT=e";
    assert_eq!(words("top", variables, "socket = 'f'"), "--server-ca=b --server=a");
    assert_eq!(words("top --data-dir d", "SERVER=a SOCKET=b", ""), "");
    assert!(words("top", "SERVER=a SOCKET=b", "").contains("cannot be used with PROFILER_SERVER"));
    assert_eq!(words("record", variables, ""), "");
}

#[test]
fn variables_for_a_server_apply_only_when_one_is_asked() {
    let variables = "SERVER_CA=a TOKEN_FILE=b";
    assert_eq!(words("top --server c", variables, ""), "--server-ca=a --token-file=b");
    assert_eq!(words("top", variables, ""), "");
    assert_eq!(words("top --data-dir d", &format!("{variables} SERVER=c"), ""), "");
}

#[test]
fn a_secret_with_both_of_its_variables_gets_a_warning() {
    let root = command();
    let warnings = |variables| {
        let environment = environment(variables);
        environment.unused_secrets(
            &environment.settings(flags(root.find_subcommand("run").unwrap())).unwrap(),
        )
    };
    assert_eq!(
        warnings("OTLP_TOKEN=hunter2 OTLP_TOKEN_FILE=a TOKEN=hunter2 CLICKHOUSE_PASSWORD_FILE=b"),
        [
            "PROFILER_OTLP_TOKEN has no effect with PROFILER_OTLP_TOKEN_FILE: the file wins; unset one of them"
        ]
    );
}

#[test]
fn only_variables_that_look_mistaken_get_a_warning() {
    let variables =
        "PORT=1 PORT_7097_TCP=1 SERVICE_HOST=1 HTTP_PORT=1 TEST_TOOLS=1 TOKEN=1 SERVER=1";
    assert_eq!(
        environment(&format!("{variables} RETENSION=1")).warnings(&root()),
        [
            "warning: PROFILER_RETENSION is no setting, and is ignored: did you mean PROFILER_RETENTION?"
        ]
    );
}

#[test]
fn the_sample_file_holds_when_its_examples_are_switched_on() {
    let sample = include_str!("../../../../deploy/profiler.toml");
    assert_eq!(words("run", "", sample), "");
    let lines = sample.lines().map(|it| it.strip_prefix('#').filter(|it| !it.starts_with(' ')));
    let words = words("run", "", &Vec::from_iter(lines.flatten()).join("\n"));
    assert!(words.starts_with("--") && words.contains("--retention=7d"), "{words}");
    // Kubernetes would set such a variable, and it is not ours.
    assert!(all_flags(&command()).all(|it| !key(it).ends_with("port")));
}
