//! History that moves between the processors.

use super::{boot, compile};
use crate::{
    fleet::{Server, serve},
    support::{Folded, assert_near},
};

#[test]
#[ignore = "only with --full"]
fn each_opens_the_store_of_the_other_and_the_fleet_merges_both() {
    let lab = lab!();
    let name = lab.unique("split");
    lab.compile("split", &name, "");
    let daemon = lab.daemon(&format!("--frequency 199 --name {name}"));
    lab.run(&format!("./{name} 3"));
    daemon.stop();
    compile(&lab, "split", &name, "-g");
    lab.run(&format!(
        "cp -r data work/x86; mkdir debug; cp work/{name} debug; aarch64-linux-gnu-strip -g work/{name}"
    ));
    let script = format!(
        "profiler run --frequency 199 --name {name} --data-dir arm --socket /tmp/socket --http off 2>/dev/null &
         until [ -S /tmp/socket ]; do sleep 1; done
         {name} 4; kill $!; wait
         for store in x86 arm; do
             profiler export --data-dir $store -o out.folded 2>/dev/null; show $store cat out.folded
         done
         echo '=== archive'; tar -cz arm | base64"
    );
    let console = boot(&lab, "6.1", &[], &script);
    lab.write("archive", console.part("archive"));
    lab.run("base64 -d archive | tar -xz");
    let export = |options: &str| {
        lab.run(&format!("profiler export {options} -o out.folded"));
        lab.read("out.folded")
    };
    assert_eq!(export("--data-dir data"), console.part("x86"));
    assert_eq!(export("--data-dir arm"), console.part("arm"));
    Folded::parse(&export("--data-dir arm --symbols debug --lines"), ' ')
        .assert_share("*;heavy split.c:27;spin split.c:*", 0.5);

    let server = Server::started(&lab);
    let url = server.url();
    let _fleet = serve(&lab, &format!("--clickhouse {url}"));
    let spin_rows = |source: &str| {
        let rows = lab.run(&format!("profiler top {source} --last 1h --json")).json();
        let spin = rows.as_array().unwrap().iter().filter(|row| row["name"] == "spin");
        Vec::from_iter(spin.map(|row| row["self_time_ns"].as_f64().unwrap()))
    };
    let mut sum = 0.0;
    for store in ["data", "arm"] {
        lab.run(&format!(
            "profiler ship --data-dir {store} --host-name {store} --clickhouse {url}"
        ));
        sum += spin_rows(&format!("--data-dir {store}"))[0];
    }
    let [merged] = spin_rows("--socket fleet")[..] else { panic!("spin has not one row") };
    assert_near(merged, sum, 0.001 * sum);
}
