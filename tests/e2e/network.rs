//! `--listen`, `--http` and `--server`: encryption, credentials and limits.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::support::{Daemon, Lab, Outcome, eventually};

const TOKEN: &str = "Tr0ub4dor+and/three=horses";
const TLS: &str = "--tls-cert server.pem --tls-key server.key";
/// A network of its own, in which 192.0.2.1 is this host.
const OWN_NETWORK: &str = "unshare --net sh -ec 'busybox ip link set lo up; \
                           busybox ip address add 192.0.2.1/32 dev lo; exec \"$@\"' -";

fn make_credentials(lab: &Lab) {
    lab.run("sh $SOURCE/workloads/certificates.sh");
    lab.write("token", format!("\u{feff}{TOKEN}\r\n"));
}

/// Runs one command in the daemon's network.
fn beside(lab: &Lab, daemon: &Daemon<'_>, command: &str) -> Outcome {
    lab.try_run(&format!("nsenter --net --target {} env {command}", daemon.process.pid()))
}

/// `HOST:PORT` of `--listen`.
fn grpc_address(lab: &Lab) -> String {
    eventually("the daemon has said where it is", || lab.read("log").contains("--server "));
    let log = lab.read("log");
    let url = log.lines().find_map(|line| line.split_once("--server ")).unwrap().1;
    url.split_once("://").unwrap().1.into()
}

const CURL: &str = "curl -s --noproxy '*' -o body -w '%{http_code}'";

#[test]
fn the_network_needs_encryption_and_authentication() {
    let lab = lab!(parallel);
    make_credentials(&lab);
    lab.write("empty", "\n");
    let run = |options: &str| {
        lab.try_run(&format!(
            "unshare --net timeout 20 profiler run --attach none --data-dir data --socket socket {options}"
        ))
    };
    for listener in ["--listen 0.0.0.0:1", "--http [::]:1", "--listen 192.0.2.1"] {
        run(listener).fails(2, "without encryption").fails(2, "ssh -L").fails(2, "--insecure");
        run(&format!("{listener} --token-file token")).fails(2, "without encryption");
        run(&format!("{listener} {TLS}")).fails(2, "without authentication");
    }
    run("--tls-cert server.pem").fails(2, "--tls-key");
    run("--tls-client-ca ca.pem").fails(2, "--tls-cert");
    run("--tls-cert server.pem --tls-key client.key").fails(1, "as the key of server.pem");
    run("--tls-cert server.key --tls-key server.key").fails(1, "holds no certificate");
    run("--tls-cert server.pem --tls-key token").fails(1, "holds no private key");
    run("--token-file empty").fails(1, "is empty");
    assert!(!lab.path("data").exists(), "nothing was sampled");

    let ask =
        |url| lab.try_run(&format!("unshare --net profiler ps --token-file token --server {url}"));
    ask("http://192.0.2.1:1").fails(2, "would get the token unencrypted");
    ask("http://192.0.2.1:1 --insecure").fails(1, "cannot connect to http://192.0.2.1:1");
    assert!(!ask("https://me:hunter2@192.0.2.1").fails(2, "no user").stderr.contains("hunter2"));
}

#[test]
fn a_token_over_tls_opens_grpc_the_page_and_the_metrics() {
    let lab = lab!(parallel);
    make_credentials(&lab);
    let name = lab.unique("shapes");
    lab.compile("shapes", &name, "");
    let options = format!("--name {name} --listen 0.0.0.0 --http 0.0.0.0 {TLS} --token-file token");
    let daemon = lab.daemon_under(OWN_NETWORK, &options);
    let run = |command: &str| beside(&lab, &daemon, command);
    lab.run(&format!("./{name} plain 0.3"));

    let (server, trusted) = ("--server 192.0.2.1", "--server 192.0.2.1 --server-ca ca.pem");
    run(&format!("PROFILER_TOKEN={TOKEN} profiler export {trusted} -o remote.folded")).ok();
    lab.folded("remote.folded").assert_share(&format!("{name};*;plain;work;*"), 0.8);
    assert_eq!(lab.folded("remote.folded").0, daemon.export("").0);
    run(&format!("profiler top {trusted}")).fails(1, "token is missing or wrong");
    run(&format!("PROFILER_TOKEN={TOKEN}x profiler top {trusted}")).fails(1, "missing or wrong");
    run(&format!("profiler top {server} --server-ca other-ca.pem")).fails(1, "--server-ca");
    run(&format!("SSL_CERT_FILE=ca.pem profiler top {server} --token-file token")).ok();
    run("profiler top --server localhost --server-ca ca.pem").fails(1, "not valid for name");
    run("profiler top --server http://192.0.2.1:7098").fails(1, "may want https://");
    run(&format!("profiler top {server}:7097 --server-ca ca.pem")).fails(1, "its --listen address");

    let bearer = format!("-H 'authorization: Bearer {TOKEN}'");
    let grpcurl = |options: &str, call: &str| {
        run(&format!("grpcurl -cacert ca.pem {options} 127.0.0.1:7098 {call}"))
    };
    assert_eq!(grpcurl(&bearer, "grpc.health.v1.Health/Check").json()["status"], "SERVING");
    grpcurl("", "list").fails(1, "Unauthenticated");

    let curl = |options: &str, path: &str| {
        let trust = "--cacert ca.pem --resolve node.test:7097:192.0.2.1";
        run(&format!("{CURL} {trust} {options} https://node.test:7097/{path}")).stdout
    };
    let from =
        |origin: &str| curl(&format!("{bearer} -H 'Origin: {origin}' -d ''"), "api/GetStatus");
    assert_eq!(
        [curl("", ""), curl("", "metrics"), curl(&bearer, "metrics")],
        ["200", "401", "200"]
    );
    assert_eq!(curl("-d ''", "api/GetStatus"), "401");
    let origins = ["http://node.test:7097", "https://other.test", "https://node.test:7097"];
    assert_eq!(origins.map(from), ["403", "403", "200"]);

    assert!(daemon.link().starts_with("https://") && daemon.link().ends_with(":7097/"));
    let help = run(&format!("PROFILER_TOKEN={TOKEN} profiler run --help")).ok().stdout;
    for text in [lab.read("body"), lab.read("log"), daemon.ask("status").ok().stdout, help] {
        assert!(!text.contains(TOKEN), "{text}");
    }

    // Half a renewal leaves the old certificate in use.
    lab.run("cp stranger.pem server.pem");
    run(&format!("profiler status {trusted} --token-file token")).ok();
    lab.run("cp stranger.key server.key");
    run(&format!("profiler status {server} --server-ca other-ca.pem --token-file token")).ok();
}

#[test]
fn a_client_certificate_stands_in_for_a_token() {
    let lab = lab!(parallel);
    make_credentials(&lab);
    lab.run(r"sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/' ca.pem server.pem server.key");
    let options =
        format!("--name none --listen 192.0.2.1 --http 192.0.2.1 {TLS} --tls-client-ca ca.pem");
    let daemon = lab.daemon_under(OWN_NETWORK, &options);
    for (name, is_let_in) in [("client", true), ("stranger", false), ("", false)] {
        let [ours, curls] =
            [["--client-cert", "--client-key"], ["--cert", "--key"]].map(|[cert, key]| {
                if name.is_empty() {
                    String::new()
                } else {
                    format!("{cert} {name}.pem {key} {name}.key")
                }
            });
        let status = format!("profiler status --server 192.0.2.1 --server-ca ca.pem {ours}");
        match is_let_in {
            true => beside(&lab, &daemon, &status).ok(),
            false => beside(&lab, &daemon, &status).fails(1, "--client-cert"),
        };
        let curl =
            format!("{CURL} --cacert ca.pem {curls} -d '' https://192.0.2.1:7097/api/GetStatus");
        assert_eq!(beside(&lab, &daemon, &curl).stdout, if is_let_in { "200" } else { "000" });
    }
}

#[test]
fn without_credentials_loopback_is_as_private_as_the_socket() {
    let lab = lab!(parallel);
    let nobody = "setpriv --reuid 65534";
    for address in ["127.0.0.1", "[::1]"] {
        let daemon = lab.daemon_under(OWN_NETWORK, &format!("--name none --listen {address}"));
        let status = format!("profiler status --json --server {address}");
        assert_eq!(beside(&lab, &daemon, &status).json()["page_url"], "http://127.0.0.1:7097/");
        beside(&lab, &daemon, &format!("{nobody} {status}")).fails(1, "only its own user");
        daemon.stop();
    }

    let options = "--name none --listen 0.0.0.0 --http 192.0.2.1 --insecure";
    let daemon = lab.daemon_under(OWN_NETWORK, options);
    let run = |command: &str| beside(&lab, &daemon, command);
    run(&format!("{nobody} profiler status --server http://192.0.2.1:7098")).ok();
    assert!(lab.read("log").contains("can read all profiles"));
    let link = daemon.link();
    let bearer = format!("-H 'Authorization: Bearer {}'", link.split_once("#token=").unwrap().1);
    let post = |headers: String| {
        let url = "http://192.0.2.1:7097/api/GetStatus";
        run(&format!("{CURL} -H 'Host: proxy.test' {headers} -d '' {url}")).stdout
    };
    let from = |origin| format!("{bearer} -H 'Origin: {origin}'");
    let requests = [String::new(), from("https://proxy.test"), from("http://other.test")];
    assert_eq!(requests.map(post), ["401", "200", "403"]);
}

#[test]
fn strangers_who_stall_keep_nobody_out_and_are_dropped() {
    let lab = lab!(parallel);
    make_credentials(&lab);
    let daemon = lab.daemon(&format!("--name none --listen 0 --http 0 {TLS} --token-file token"));
    let (grpc, page) = (grpc_address(&lab), daemon.link());
    let source = format!("--server {grpc} --server-ca ca.pem --token-file token");
    let mut watch = lab.spawn(&format!("profiler watch --json {source}"));
    assert!(watch.read_line().starts_with('{'));

    let python = "$TOOLS/python-tools/bin/python";
    let mut call = lab.spawn(&format!("{python} $SOURCE/tools/grpc_limits.py unix:socket --stall"));

    let files = || daemon.proc().fd_count().unwrap();
    let before = files();
    let stall = |address: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // The start of a handshake.
        stream.write_all(&[22, 3, 1, 1]).unwrap();
        stream
    };
    let addresses = [&*grpc, page.trim_start_matches("https://").trim_end_matches('/')];
    let stalled: Vec<_> = (0..200).flat_map(|_| addresses.map(stall)).collect();
    lab.run(&format!("profiler status {source}"));
    assert_eq!(lab.run(&format!("{CURL} --cacert ca.pem {page}")).stdout, "200");
    assert!(files() < before + 2 * 128 + 32, "{} files, from {before}", files());

    for mut stream in stalled {
        let end = stream.read(&mut [0; 64]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
    let ending = call.read_line();
    assert!(ending.contains("timeout"), "{ending}");
    assert!(watch.0.try_wait().unwrap().is_none(), "one who was let in may stay");
}

#[test]
fn grpc_refuses_what_is_too_large_or_too_much() {
    let lab = lab!(parallel);
    let _daemon = lab.daemon("--name none --listen 0");
    let address = grpc_address(&lab);
    let python = "$TOOLS/python-tools/bin/python";
    let outcomes = lab.run(&format!("{python} $SOURCE/tools/grpc_limits.py {address}")).json();
    let expected = serde_json::json!({
        "large": "OUT_OF_RANGE", "connections": 128, "one_more": "RESOURCE_EXHAUSTED",
    });
    assert_eq!(outcomes, expected);
    let status = format!("profiler status --server {address}");
    eventually("there is room again", || lab.try_run(&status).code == Some(0));
}

#[test]
fn the_page_takes_a_configured_token_over_tls() {
    let lab = lab!(parallel);
    make_credentials(&lab);
    let name = lab.unique("shapes");
    lab.compile("shapes", &name, "");
    let daemon = lab.daemon(&format!("--name {name} --http 0 {TLS} --token-file token"));
    lab.run(&format!("./{name} plain 0.3"));
    lab.browse("sign-in", &serde_json::json!({"link": daemon.link(), "token": TOKEN}).to_string());
}
