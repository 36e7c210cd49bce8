use serde_json::json;

use super::{
    assert_heavy_became_heavier, build_image, documented, import_images, make_roots, sampled,
    sandbox::Sandbox,
};
use crate::support::{Folded, eventually};

#[test]
fn the_image_builds_and_profiles_containers_under_another_data_root() {
    let lab = lab!();
    make_roots(&lab);
    let sandbox = Sandbox::start(&lab, "docker");
    sandbox.start_docker("--data-root /var/lib/elsewhere");
    sandbox.run(&import_images("docker"));
    sandbox.run(&build_image(&lab, "docker"));
    let start = documented("docs/containers.md", "Docker 20.10");
    let start = start.replace("docker run", "docker run --read-only --tmpfs /run");
    sandbox.run(&format!("{start} --keep-label Team --frequency 499"));
    let ask = |query: &str| sandbox.try_run(&format!("docker exec profiler profiler {query}"));
    sandbox.wait_until("docker exec profiler profiler status");
    assert!(ask("doctor").ok().stdout.contains("ok    other processes"));

    let run = "docker run -d --network none --user 1000:1000 --cap-drop ALL";
    let id = sandbox.run(&format!("{run} --name old -l team=payments -l unlisted=x shop:1")).stdout;
    let old = sampled(300, || ask("ps --json --container old --name app"));
    let labels = json!({
        "container_id": id.trim(), "container_name": "old", "image": "shop:1",
        "container.team": "payments", "host": "node1",
    });
    assert_eq!((&old["labels"], &old["ns_pid"]), (&labels, &json!(1)));

    sandbox.run(&format!("{run} --name new shop:2"));
    sampled(200, || ask("ps --json --where image=docker.io/library/shop:2 --name app"));
    let diff = "diff -n 0 --json --name app --where image=shop:2 --base-where image=shop:1";
    assert_heavy_became_heavier(&ask(diff).json());
    ask("top --where image=shop").fails(1, "shop:1, shop:2");
    ask("top --where workload=shop").fails(1, "--kubernetes-api").fails(1, "container.team, ");

    let folded = ask("export --where team=payments --name app -o - --format folded").ok().stdout;
    Folded::parse(&folded, ' ').assert_share("app;_start;*;main;*;heavy;spin;*", 0.4);
    ask("export --name app -o - --format trace.zip > out.trace.zip").ok();
    lab.trace("out.trace.zip").assert_share("*descend*", 0.9);
    let on_terminal = "docker exec -t profiler profiler export -o - --format svg";
    assert!(sandbox.try_run(on_terminal).stdout.contains("without -t"));

    let doctor = sandbox.try_run("docker run --network none --pid host profiler profiler doctor");
    assert!(doctor.stdout.contains("Docker 20.10 needs SYS_ADMIN"), "{}", doctor.stdout);

    // Out here, the browser can reach the page. The daemon finds the names through each shim's root.
    let daemon = lab.daemon("--name app --keep-label team --http 0");
    eventually("both images are sampled", || {
        let has_samples = |image| daemon.ask(&format!("ps --where image={image}")).code == Some(0);
        has_samples("shop:1") && has_samples("shop:2")
    });
    lab.browse("labels", &json!({"link": daemon.link()}).to_string());
    daemon.stop();
    crate::fleet::assert_filters_agree(&lab, &["--where image=shop:2", "--where team=payments"]);
}
