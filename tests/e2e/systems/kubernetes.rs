use serde_json::{Value, json};

use super::{
    assert_heavy_became_heavier, build_image, documented, import_images, make_roots, sampled,
    sandbox::Sandbox,
};
use crate::support::{Lab, Outcome, eventually};

const ENVIRONMENT: &str = "export KUBECONFIG=$PWD/admin.conf PATH=$PATH:$TOOLS/kubernetes/bin";
const NODE: &str = "ds/profiler";
const FLEET: &str = "deploy/profiler-serve";

struct Cluster<'a>(Sandbox<'a>);

impl<'a> Cluster<'a> {
    /// It has the images, and a ClickHouse at 10.99.0.1.
    fn start(lab: &'a Lab) -> Self {
        make_roots(lab);
        let cluster = Self(Sandbox::start(lab, "node"));
        cluster.0.start_docker("");
        cluster.0.run(&import_images("docker"));
        cluster.0.run(&build_image(lab, "docker"));
        cluster.0.run(
            "docker tag profiler profiler:0.1.0
             docker save -o images.tar profiler:0.1.0 shop:1 shop:2 pause:1; kill $(cat /run/docker.pid)",
        );
        cluster.0.wait_until("test ! -e /run/docker.pid");
        cluster.run("$SOURCE/tools/kubernetes.sh").ok();
        lab.run(
            "python3 $SOURCE/tools/clickhouse_config.py clickhouse 8123 9000
             sed -i 's|<ip>127.0.0.1|<ip>::/0|g; s|127.0.0.1|10.99.0.1|' clickhouse/config.xml",
        );
        cluster.0.background("clickhouse-server --config-file=clickhouse/config.xml", "ch.log");
        cluster
    }

    fn run(&self, line: &str) -> Outcome {
        self.0.try_run(&format!("{ENVIRONMENT}; {line}"))
    }

    fn ask(&self, workload: &str, query: &str) -> Outcome {
        self.run(&format!("kubectl -n profiler exec {workload} -- profiler {query}"))
    }

    fn labels(&self, workload: &str, filter: &str) -> Value {
        let query = format!("ps --json --name app {filter}");
        sampled(5, || self.ask(workload, &query))["labels"].take()
    }

    fn warnings(&self) -> String {
        self.ask(NODE, "status --json").json()["warnings"].to_string()
    }
}

#[test]
#[ignore = "only with --full"]
fn the_manifests_profile_a_cluster_by_workload_and_image() {
    let lab = lab!();
    let cluster = Cluster::start(&lab);
    lab.run("sed -i s/clickhouse:8123/10.99.0.1:8123/ checkout/deploy/kustomization.yaml");
    let apply = format!("cd checkout; {}", documented("docs/deploy.md", "In a cluster"));
    cluster.run(&apply).ok();
    for workload in [NODE, FLEET] {
        cluster.run(&format!("kubectl -n profiler rollout status --timeout 120s {workload}")).ok();
    }
    cluster.run("kubectl apply -f $SOURCE/workloads/kubernetes.yaml").ok();
    cluster.run("kubectl rollout status --timeout 120s deploy/checkout").ok();

    check_labels(&cluster);
    check_rollout(&cluster);
    let svg = cluster.ask(NODE, "export --where workload=checkout -o - --format svg").ok().stdout;
    assert!(svg.contains("heavier") && svg.trim_end().ends_with("</svg>"));
    check_metrics(&lab, &cluster);
    check_refusal(&cluster, &apply);
}

fn check_labels(cluster: &Cluster<'_>) {
    let mut labels = cluster.labels(NODE, "--where workload=checkout");
    for key in ["container_id", "pod_id", "pod_name"] {
        assert!(labels.as_object_mut().unwrap().remove(key).is_some());
    }
    let expected = json!({
        "container_name": "app", "image": "shop:1", "namespace": "default", "host": "node1",
        "node": "node1", "workload": "checkout", "workload_kind": "Deployment",
        "pod.app.kubernetes.io/name": "till",
    });
    assert_eq!(labels, expected);
    // The CronJob starts at the next full minute.
    eventually("the CronJob has a Job", || {
        cluster.run("kubectl get jobs").stdout.contains("report")
    });
    for (name, kind) in
        [("db", "StatefulSet"), ("agent", "DaemonSet"), ("migrate", "Job"), ("report", "CronJob")]
    {
        assert_eq!(
            cluster.labels(NODE, &format!("--where workload_kind={kind}"))["workload"],
            name
        );
    }
    let bare = cluster.labels(NODE, "--pod default/checkout-5d9f7c6b8d-x7k2p --where node=node1");
    assert_eq!(bare["workload"], Value::Null);
    cluster.ask(NODE, "ps --pod other/db-0").fails(1, "no such process");
    let table = cluster.ask(NODE, "ps --pod default/db-0").ok().stdout;
    assert!(table.contains("NAMESPACE") && table.contains("default"), "{table}");
}

fn check_rollout(cluster: &Cluster<'_>) {
    cluster.run("kubectl set image deploy/checkout app=shop:2").ok();
    cluster.run("kubectl rollout status --timeout 120s deploy/checkout").ok();
    let filter = "--name app --where workload=checkout --where image=shop:2";
    for source in [NODE, FLEET] {
        sampled(200, || cluster.ask(source, &format!("ps --json {filter}")));
        let diff = format!("diff -n 0 --json {filter} --base-where image=shop:1");
        assert_heavy_became_heavier(&cluster.ask(source, &diff).json());
        let both = "ps --json --name app --where app.kubernetes.io/name=till --where node=node1";
        assert_eq!(cluster.ask(source, both).json().as_array().unwrap().len(), 2);
        cluster.ask(source, "top --where deployment=checkout").fails(1, "workload, workload_kind");
    }
    assert_eq!(cluster.labels(FLEET, "--pod default/db-0")["workload"], "db");
}

fn check_metrics(lab: &Lab, cluster: &Cluster<'_>) {
    // Debian builds Prometheus without discovery for Kubernetes, so this follows the annotations for it.
    let pods = cluster.run("kubectl -n profiler get pods -o json").json()["items"].take();
    let addresses = pods.as_array().unwrap().iter().map(|pod| {
        let port = &pod["metadata"]["annotations"]["prometheus.io/port"];
        [&pod["status"]["podIP"], port].map(|it| it.as_str().unwrap())
    });
    let targets = Vec::from_iter(addresses.clone().map(|it| it.join(":")));
    let job = json!({"job_name": "pods", "static_configs": [{"targets": targets}]});
    let config = json!({"global": {"scrape_interval": "3s"}, "scrape_configs": [job]});
    lab.write("prometheus.yml", config.to_string());
    let options = "--config.file prometheus.yml --storage.tsdb.path tsdb";
    cluster.0.background(&format!("prometheus {options}"), "prometheus.log");
    let query = "promtool query instant http://127.0.0.1:9090";
    for (expression, value) in [("sum(up)", 2), ("count(profiler_samples_total > 0)", 1)] {
        cluster.0.wait_until(&format!("{query} '{expression} >= bool {value}' | grep '=> 1 '"));
    }

    for [address, _] in addresses {
        let curl = format!("curl -sS --noproxy '*' http://{address}");
        cluster.run(&format!("{curl}:7099/metrics | promtool check metrics")).ok();
        cluster.run(&format!("{curl}:7099/api/GetStatus --fail -d {{}}")).fails(22, "404");
        cluster.run(&format!("{curl}:7097")).fails(7, "connect");
    }
}

/// Without its rights the daemon goes on, says what it lacks, and catches up later.
fn check_refusal(cluster: &Cluster<'_>, apply: &str) {
    assert_eq!(cluster.warnings(), "[]");
    cluster.run("kubectl delete clusterrolebinding profiler").ok();
    cluster.run("kubectl create deployment late --image shop:2").ok();
    let labels = cluster.labels(NODE, "--pod 'late-*'");
    assert_eq!([&labels["image"], &labels["workload"]], [&json!("shop:2"), &Value::Null]);
    eventually("the status warns", || cluster.warnings().contains("may not get pods"));
    cluster.run(apply).ok();
    cluster.labels(NODE, "--where workload=late");
}
