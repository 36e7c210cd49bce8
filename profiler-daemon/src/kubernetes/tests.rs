//! Owners and failures that a real cluster does not produce on demand. `tests/e2e/systems` has one.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use agent::process::{Lookup, PodName, PodSource};
use serde_json::{Value, json};

use super::{Api, PodCache, pod};

/// Answers with a status and a body, by the last two parts of the path.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<HashMap<String, (u16, Value)>>>);

impl Server {
    fn api(&self) -> Api {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let objects = self.0.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let path = head[0].split(' ').nth(1).unwrap();
                let key = path.split_once("/namespaces/shop/").expect("another path").1;
                let missing = (404, json!({"kind": "Status"}));
                let (status, body) = objects.lock().unwrap().get(key).cloned().unwrap_or(missing);
                write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").unwrap();
            }
        });
        Api::new(url, Path::new("")).unwrap()
    }

    /// An object's uid is its name. `owner` reads `API_VERSION KIND NAME`.
    fn add(&self, path: &str, owner: Option<&str>) {
        let owners = Vec::from_iter(owner.map(|owner| {
            let [version, kind, name] = owner.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true})
        }));
        let metadata = json!({
            "uid": path.rsplit('/').next(),
            "ownerReferences": owners,
            "labels": {"Team": "payments", "secret": "no"},
        });
        let object = json!({"metadata": metadata, "spec": {"nodeName": "node-1"}});
        self.0.lock().unwrap().insert(path.into(), (200, object));
    }

    fn refuse(&self, path: &str) {
        self.0.lock().unwrap().insert(path.into(), (403, json!({"kind": "Status"})));
    }
}

fn named(name: &str) -> PodName {
    PodName { namespace: "shop".into(), name: name.into(), uid: name.into() }
}

#[test]
fn a_workload_is_the_outermost_controller() {
    let server = Server::default();
    let api = server.api();
    server.add("replicasets/cart-5d", Some("apps/v1 Deployment cart"));
    server.add("replicasets/plain", None);
    server.add("jobs/report-29", Some("batch/v1 CronJob report"));
    for (owner, expected) in [
        (Some("apps/v1 ReplicaSet cart-5d"), Some("Deployment cart")),
        (Some("apps/v1 ReplicaSet plain"), Some("ReplicaSet plain")),
        (Some("apps/v1 ReplicaSet deleted-5d"), None),
        (Some("batch/v1 Job report-29"), Some("CronJob report")),
        (Some("other.example/v1 Job report-29"), Some("Job report-29")),
        (Some("v1 Node node-1"), None),
        (None, None),
    ] {
        server.add("pods/cart-5d-x", owner);
        let (pod, _) = pod::read(&api, &named("cart-5d-x"), &["team".into()]).unwrap().unwrap();
        let mut labels = pod.labels;
        let workload = labels.remove("workload_kind").zip(labels.remove("workload"));
        assert_eq!(workload.map(|(kind, name)| format!("{kind} {name}")).as_deref(), expected);
        assert_eq!(json!(labels), json!({"node": "node-1", "pod.team": "payments"}));
    }
}

#[test]
fn another_pod_of_the_name_or_a_name_that_is_a_path_gives_nothing() {
    let server = Server::default();
    server.add("pods/db-0", None);
    server.add("pods/../secrets/key", None);
    let earlier = PodName { uid: "earlier".into(), ..named("db-0") };
    let path = PodName { uid: "key".into(), ..named("../secrets/key") };
    for name in [earlier, path] {
        assert!(pod::read(&server.api(), &name, &[]).unwrap().is_none());
    }
}

fn wait_for(cache: &PodCache, name: &str, is_done: impl Fn(&Lookup) -> bool) -> Lookup {
    let began = Instant::now();
    loop {
        let lookup = cache.look_up(&named(name));
        if is_done(&lookup) {
            return lookup;
        }
        assert!(began.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_refusal_is_named_and_the_rest_comes_once_it_is_lifted() {
    let server = Server::default();
    server.add("pods/cart-5d-x", Some("apps/v1 ReplicaSet cart-5d"));
    server.refuse("replicasets/cart-5d");
    let cache = PodCache::start(server.api(), [].into()).unwrap();
    let partial = wait_for(&cache, "cart-5d-x", |it| matches!(it, Lookup::Known(_)));
    assert!(partial.is_pending());
    assert!(cache.problem().unwrap().contains("may not get replicasets"));

    server.add("replicasets/cart-5d", Some("apps/v1 Deployment cart"));
    let Lookup::Known(pod) = wait_for(&cache, "cart-5d-x", |it| !it.is_pending()) else { panic!() };
    assert_eq!((&*pod.labels["workload"], cache.problem()), ("cart", None));
    wait_for(&cache, "deleted", |it| matches!(it, Lookup::Gone));
}

#[test]
fn a_silent_server_holds_up_no_lookup() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = Api::new(format!("http://{}", silent.local_addr().unwrap()), Path::new("")).unwrap();
    let cache = PodCache::start(api, [].into()).unwrap();
    assert!(matches!(cache.look_up(&named("cart")), Lookup::Pending));
    // The request is still open, so the lookup did not wait for it.
    assert_eq!(cache.problem(), None);
}
