//! The web page, in Chromium and, with `--full`, in Firefox.

mod history;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Browser, HOSTILE, Lab, assert_near, now, sleep};

fn during(action: impl FnOnce()) -> [i64; 2] {
    let began = now();
    action();
    [began, now()]
}

fn build_programs(lab: &Lab) {
    lab.compile("shop", "checkout/rootfs/shop", "-static");
    lab.compile("shapes", "shapes", "");
    lab.compile("split", "split", "");
    lab.write("hostile", HOSTILE);
    lab.run(
        r#"cp -r checkout search; strip shapes -o stripped
           objcopy --redefine-sym "work=$(cat hostile)" shapes '<i>'"#,
    );
}

#[test]
fn the_page_reads_a_stored_history() {
    read_stored_history(&lab!(parallel), Browser::Chromium);
}

#[test]
#[ignore = "only with --full"]
fn firefox_reads_a_stored_history() {
    read_stored_history(&lab!(parallel), Browser::Firefox);
}

#[test]
fn an_engineer_finds_what_grew_and_takes_it_to_perfview() {
    look_back_at_incident(&lab!(), Browser::Chromium);
}

#[test]
#[ignore = "only with --full"]
fn an_engineer_does_the_same_in_firefox() {
    look_back_at_incident(&lab!(), Browser::Firefox);
}

fn read_stored_history(lab: &Lab, browser: Browser) {
    let window = history::write(&lab.path("data"));
    let daemon = lab.daemon_under("env TZ=UTC", "--name none --http 0");
    let facts = json!({
        "link": daemon.link(), "from": window.from, "to": window.to, "template": history::TEMPLATE,
    });
    lab.browse_in(browser, "stored", &facts.to_string());
}

fn look_back_at_incident(lab: &Lab, browser: Browser) {
    build_programs(lab);
    for (name, id) in [("checkout", "c1"), ("search", "c2")] {
        let path = format!("var/lib/docker/containers/{id:0<64}/config.v2.json");
        lab.write(&path, json!({"Name": name}).to_string());
    }
    let mut checkout = lab.container("checkout", "c1", "docker/ID", &[], &["/shop", "10", "2"]);
    let mut search = lab.container("search", "c2", "docker/ID", &[], &["/shop", "20", "0"]);
    checkout.runc.read_line();
    search.runc.read_line();
    let started = now();
    let daemon = lab.daemon_under(
        "unshare --mount sh -c 'mount --bind var /var; exec \"$@\"' -",
        "--thread-time --frequency 499 --name shop --name stripped --name '<i>' --name split",
    );
    let quiet = during(|| sleep(3.0));
    sleep(0.5);
    let incident = during(|| {
        checkout.runc.send_line();
        checkout.runc.read_line();
    });
    sleep(0.5);
    lab.run("./stripped plain 0.2; './<i>' plain 0.2");
    let base = format!("--base-from {} --base-to {}", quiet[0], quiet[1]);
    daemon.ask("export --name '<i>' -o hostile.svg").ok();
    daemon.ask(&format!("diff --name '<i>' {base} -o hostile.diff.svg")).ok();
    sleep(0.3);
    let stall = during(|| {
        daemon.process.signal(Signal::STOP);
        lab.run("./split 3 3000");
        daemon.process.signal(Signal::CONT);
    });
    sleep(0.6);

    let facts = json!({
        "link": daemon.link(), "hostile": HOSTILE,
        "started": started, "quiet": quiet, "incident": incident, "stall": stall,
    });
    let selected = lab.browse_in(browser, "incident", &facts.to_string()).json();

    let expected =
        daemon.export(&format!("--container checkout --from {} --to {}", selected[0], selected[1]));
    expected.assert_share("shop;*;main;reprice_catalog;*", 0.5);
    assert_eq!(lab.folded("saved.folded").0, expected.0);
    let trace = lab.trace("saved.trace.zip");
    assert_near(trace.total(), expected.total() * 1000.0 / 499.0, 2.0);
    trace.assert_share("Process shop (1);*!reprice_catalog;*", 0.5);
    assert!(lab.run("go tool pprof -top saved.pb.gz").stdout.contains("match_rule"));
    for name in ["saved.speedscope.json", "saved.svg", "saved.diff.svg"] {
        assert!(lab.read(name).contains("match_rule"), "{name}");
    }
    assert!(lab.read("saved.diff.svg").contains("red is more"));
}
