//! Real container systems, each in a sandbox, with the commands that the manual gives.

mod docker;
mod kubernetes;
mod podman;
mod sandbox;

use serde_json::Value;

use crate::support::{Lab, Outcome, eventually, source};

/// The command after the comment `# heading` in a page of the manual.
fn documented(page: &str, heading: &str) -> String {
    let text = std::fs::read_to_string(source(page)).unwrap();
    let (_, rest) = text.split_once(&format!("\n# {heading}\n")).unwrap();
    rest.replace("\\\n", "").lines().next().unwrap().into()
}

/// Makes the root folders of three images as tar files. `shop2.tar` calls `heavier` where `shop1.tar`
/// calls `heavy`.
fn make_roots(lab: &Lab) {
    lab.compile("split", "shop1/app", "-static");
    lab.compile("split", "shop2/app", "-static -Dheavy=heavier");
    lab.compile("pause", "pause/app", "-static");
    lab.run("for name in shop1 shop2 pause; do tar -C $name -cf $name.tar .; done");
}

/// A line of shell that imports those with `docker` or `podman`. Each shop is busy a fifth of the time.
fn import_images(program: &str) -> String {
    let import = format!(r#"{program} import -c 'CMD ["/app", "900", "5", "200"]'"#);
    format!("{import} shop1.tar shop:1; {import} shop2.tar shop:2; {import} pause.tar pause:1")
}

/// Lays out what `cargo xtask dist` leaves, in the folder `checkout`. Gives a line of shell that builds
/// the image `profiler` from that.
fn build_image(lab: &Lab, program: &str) -> String {
    crate::packages::pack(lab);
    lab.run(
        "mkdir -p checkout/target; mv dist checkout/target
         cp -r $SOURCE/../deploy $SOURCE/../.dockerignore checkout",
    );
    if !crate::packages::is_release() {
        lab.run(
            "cp --parents $(ldd bin/profiler | grep -o '/[^ ]*') checkout/target/dist/image-amd64",
        );
    }
    let build = documented("docs/deploy.md", "The image").replace("docker", program);
    format!("cd checkout; {build}")
}

/// The busiest process that `ps` lists, once it has this many samples.
#[track_caller]
fn sampled(least: u64, ps: impl Fn() -> Outcome) -> Value {
    let mut process = Value::Null;
    eventually("the process is sampled", || {
        let outcome = ps();
        if outcome.code == Some(0) {
            process = outcome.json()[0].take();
        } else {
            println!("{}", outcome.stderr);
        }
        process["samples"].as_u64() >= Some(least)
    });
    process
}

/// Checks the JSON of a `diff` of `shop:2` against `shop:1`.
#[track_caller]
fn assert_heavy_became_heavier(diff: &Value) {
    let total = |name: &str, side: &str| {
        let function = diff.as_array().unwrap().iter().find(|it| it["name"] == name);
        function.unwrap_or_else(|| panic!("no {name} in {diff}"))[side].as_f64().unwrap()
    };
    assert_eq!([total("heavy", "total_time_ns"), total("heavier", "base_total_time_ns")], [0.0; 2]);
    // Both do the same work, for however long each ran.
    let ratio = total("main", "total_time_ns") / total("main", "base_total_time_ns");
    assert!((0.5..2.0).contains(&ratio), "{ratio}");
}
