//! The page's server: where it listens, and whom it lets in.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{Daemon, eventually};

struct Server {
    address: String,
    token: String,
}

impl Server {
    fn of(daemon: &Daemon<'_>) -> Self {
        let link = daemon.link();
        let (address, token) =
            link.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Self { address: address.into(), token: token.into() }
    }

    fn send(&self, text: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // The server may refuse before it has read everything.
        stream.write_all(text.as_bytes()).ok();
        BufReader::new(stream)
    }

    /// `headers` end in a line break. Returns the status, and the rest unread.
    fn post(&self, method: &str, headers: &str, body: &str) -> (u16, BufReader<TcpStream>) {
        let length = body.len();
        let mut response = self.send(&format!(
            "POST /api/{method} HTTP/1.1\r\n{headers}Content-Type: application/json\r\n\
             Content-Length: {length}\r\n\r\n{body}"
        ));
        let mut line = String::new();
        response.read_line(&mut line).unwrap();
        (line.split(' ').nth(1).unwrap().parse().unwrap(), response)
    }

    fn headers(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}\r\n", self.address, self.token)
    }
}

fn rest(mut response: impl Read) -> String {
    let mut text = String::new();
    response.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn only_the_token_from_our_own_site_gets_in() {
    let lab = lab!(parallel);
    let daemon = lab.daemon("--name none");
    let server = Server::of(&daemon);
    let silent = server.send("GET / HTTP/1.1\r\n");
    let no_body = server.send(&format!(
        "POST /api/Export HTTP/1.1\r\n{}Content-Type: application/json\r\nContent-Length: 9\r\n\r\n",
        server.headers()
    ));

    let Server { address, token } = &server;
    let (host, bearer) =
        (format!("Host: {address}\r\n"), format!("Authorization: Bearer {token}\r\n"));
    for (headers, expected) in [
        (format!("{host}{bearer}"), 200),
        (format!("{host}{bearer}Origin: http://{address}\r\n"), 200),
        (format!("Host: localhost:9\r\n{bearer}Origin: http://localhost:9\r\n"), 200),
        (format!("Host: [::1]\r\n{bearer}"), 200),
        (format!("{host}Authorization: Bearer {}\r\n", &token[1..]), 401),
        (format!("{host}Authorization: Bearer \r\n"), 401),
        (format!("{host}Cookie: token={token}\r\n"), 401),
        (format!("Host: example.com\r\n{bearer}"), 403),
        (format!("Host: 127.0.0.1.example.com\r\n{bearer}"), 403),
        (format!("Host: example.com@localhost\r\n{bearer}"), 403),
        (bearer.clone(), 403),
        (format!("{host}{bearer}Origin: http://127.0.0.1:9\r\n"), 403),
        (format!("{host}{bearer}Origin: null\r\n"), 403),
    ] {
        assert_eq!(server.post("GetStatus", &headers, "{}").0, expected, "{headers}");
    }
    for method in [
        "GetStatus",
        "GetTimeline",
        "GetFlameGraph",
        "ListFunctions",
        "ListCalls",
        "ListGroups",
        "Export",
        "ReadTimes",
    ] {
        assert_eq!(server.post(method, &host, "{}").0, 401, "{method}");
    }
    for (body, expected) in [("{}".into(), 404), ("{".into(), 400), (" ".repeat(66_000), 413)] {
        assert_eq!(server.post("GetFlameGraph", &server.headers(), &body).0, expected);
    }

    let page = rest(server.send(&format!("GET / HTTP/1.1\r\n{host}\r\n")));
    assert!(page.contains("<title>profiler") && page.contains("default-src 'none'"), "{page}");
    assert!(!page.contains(token));
    assert!(!rest(silent).contains("200 OK") && rest(no_body).contains("400 Bad"), "both time out");
}

#[test]
fn the_page_and_the_command_line_read_times_alike() {
    let lab = lab!(parallel);
    let daemon = lab.daemon_under("env TZ=UTC0", "--name none");
    let server = Server::of(&daemon);
    let read = |from: &str, to: &str| {
        let body = json!({"from": from, "to": to, "zone": "Asia/Kolkata"}).to_string();
        let (status, response) = server.post("ReadTimes", &server.headers(), &body);
        (status, rest(response).split_once("\r\n\r\n").unwrap().1.to_owned())
    };
    let five_minutes = "{\"fromUnixMs\":1766651400000,\"toUnixMs\":1766651700000}\n";
    for from in ["2025-12-25 14:00:00", "Thu Dec 25 02:00:00 PM IST 2025"] {
        assert_eq!(read(from, "14:05:00"), (200, five_minutes.into()));
        let top = format!("TZ=IST-5:30 profiler top --socket socket --from '{from}' --to 14:05:00");
        lab.try_run(&top).fails(1, "2025-12-25 08:30:00 to 08:35:00 UTC");
    }
    let recent: Value = serde_json::from_str(&read("now-10m", "").1).unwrap();
    let [from, to] = ["fromUnixMs", "toUnixMs"].map(|field| recent[field].as_i64().unwrap());
    assert_eq!(to - from, 600_000);

    for (from, to, cause) in [
        ("soon", "", "From: expected a time such as"),
        ("2999-01-01", "", "From: 2999-01-01 00:00:00 IST is in the future"),
        ("5m", "10m", "To: the end must come after the start"),
        ("5m", "14:00 EST", "To: EST is not the local zone"),
    ] {
        let (status, message) = read(from, to);
        assert!(status == 400 && message.starts_with(cause), "{status} {message}");
        assert!(!message.contains("--"), "{message}");
    }
}

#[test]
fn the_link_is_told_only_where_others_cannot_read_it() {
    let open = lab!(parallel);
    let private = open.another();
    open.run("touch log; chmod 644 log");
    private.run("touch log; chmod 600 log");
    let (first, second) = (open.daemon("--name none"), private.daemon("--name none"));
    let (one, two) = (Server::of(&first), Server::of(&second));
    assert!(one.address.starts_with("127.0.0.1:") && one.address != two.address);
    assert_ne!(one.token, two.token);
    let log = open.read("log");
    assert!(log.contains("status --socket socket") && !log.contains(&one.token), "{log}");
    assert!(private.read("log").contains(&second.link()));
    assert!(first.ask("status").ok().stdout.contains(&first.link()));

    let run = "profiler run --attach none --name none --data-dir other --socket other.sock --http";
    open.try_run(&format!("{run} {}", one.address)).fails(1, "choose another --http");
    first.stop();
    assert!(
        open.daemon("--name none --http off").ask("status --json").json()["page_url"].is_null()
    );
}

#[test]
fn a_browser_that_goes_away_gives_its_query_up() {
    let lab = lab!();
    // Long names make each answer larger than a socket holds.
    lab.run(&format!(
        "python3 $SOURCE/tools/make_wide.py | sed 's/step_/{}_/g' > wide.c; cc -O0 wide.c -o wide",
        "s".repeat(2500)
    ));
    let daemon = lab.daemon("--frequency 499 --name wide");
    let wide = lab.spawn("./wide 100");
    let samples = || daemon.ask("status --json").json()["samples"].as_u64();
    eventually("many stacks were seen", || samples() > Some(500));
    drop(wide);
    let server = Server::of(&daemon);
    let export = || server.post("Export", &server.headers(), r#"{"format": 1}"#);
    let unread: Vec<_> = (0..16).map(|_| export()).collect();
    assert!(unread.iter().all(|(status, _)| *status == 200));
    let (status, response) = export();
    assert!(status == 429 && rest(response).contains("too many queries"));
    drop(unread);
    eventually("there is room again", || export().0 == 200);
}

#[test]
fn the_metrics_port_has_no_profiles_and_needs_no_token() {
    let lab = lab!(parallel);
    let port = crate::support::free_port();
    let options = format!("--name none --http off --metrics {port}");
    let _daemon = lab.daemon_under("env PROFILER_TOKEN=0123456789abcdef0123", &options);
    let curl = format!("curl -sS --fail --noproxy '*' -H 'Host: node-1' http://127.0.0.1:{port}");
    crate::support::eventually("the metrics are served", || {
        lab.try_run(&format!("{curl}/metrics")).stdout.contains("profiler_samples_total")
    });
    for path in ["/", "/api/GetStatus -d {} -H 'Authorization: Bearer 0123456789abcdef0123'"] {
        lab.try_run(&format!("{curl}{path}")).fails(22, "404");
    }
}
