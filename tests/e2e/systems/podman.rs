use super::{build_image, documented, import_images, make_roots, sampled, sandbox::Sandbox};
use crate::support::Folded;

#[test]
#[ignore = "only with --full"]
fn containers_of_root_and_of_a_user_have_their_names() {
    let lab = lab!();
    make_roots(&lab);
    let sandbox = Sandbox::start(&lab, "podman");
    sandbox.run(&import_images("podman"));
    sandbox.run(&build_image(&lab, "podman"));
    let start = documented("docs/containers.md", "Podman");
    let start = start.replace("podman run", "podman run --network none");

    let confined = start.replace("--security-opt seccomp=unconfined", "").replace(" -d ", " --rm ");
    let refusal = sandbox.try_run(&confined).fails(1, "seccomp=unconfined").stderr;
    assert!(!refusal.contains("--cap-add"), "it has all capabilities: {refusal}");
    sandbox.run(&start);
    let ask = |query: &str| sandbox.try_run(&format!("podman exec profiler profiler {query}"));
    sandbox.wait_until("podman exec profiler profiler status");

    sandbox.run(
        "useradd -m -d $PWD/home -u 4242 someone; install -d -o someone -m 700 /run/user/4242",
    );
    let rootless = "setpriv --reuid 4242 --regid 4242 --init-groups \
                    env HOME=$PWD/home XDG_RUNTIME_DIR=/run/user/4242 podman";
    sandbox.run(&format!("exec >log 2>&1; {}", import_images(rootless)));
    for (podman, name) in [("podman", "of-root"), (rootless, "of-user")] {
        sandbox.run(&format!("{podman} run -d --network none --name {name} shop:1 >id 2>log"));
        let process = sampled(50, || ask(&format!("ps --json --container {name} --name app")));
        let labels = ["container_id", "image", "host"].map(|key| &process["labels"][key]);
        assert_eq!(labels, [lab.read("id").trim(), "localhost/shop:1", "node1"]);
        let export = format!("export --container {name} --pid 1 -o - --format folded");
        Folded::parse(&ask(&export).ok().stdout, ' ').assert_share("app;_start;*;spin;*", 0.8);
    }
    ask("ps --container of-user --name conmon").fails(1, "no such process");
}
