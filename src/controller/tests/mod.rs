//! The controllers against a scripted API server, on a paused clock.

mod elastic;
mod history;
mod job;
mod placement;
mod provisioning;
mod queueing;
mod release_delay;
mod run;
mod scheduler_version;
mod standby;
mod volumes;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Manager, Readiness};
use crate::api::config::Config;
use crate::k8s::fake_api_server::{FakeApiServer, FakeRequest};
use crate::k8s::leader_election::LeaderElector;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

thread_local! {
    static CLOCK_SHIFT: Cell<SignedDuration> = const { Cell::new(SignedDuration::ZERO) };
}

/// For the calling test alone.
fn set_clock(time: Timestamp) {
    CLOCK_SHIFT.set(CLOCK_SHIFT.get() + now().duration_until(time));
}

/// A wall clock that advances with the clock of the test's runtime.
pub(super) fn now() -> Timestamp {
    static ORIGIN: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (Timestamp::now(), std::time::Instant::now().into()));
    let (wall, origin) = *ORIGIN;
    let now = Instant::now();
    // A runtime's clock may have been paused before the origin was taken.
    wall + now.saturating_duration_since(origin) - origin.saturating_duration_since(now) + CLOCK_SHIFT.get()
}

/// Running controllers, and an API server that can serve their requests from the objects that it holds.
struct Cluster {
    server: FakeApiServer,
    /// By plural and name.
    objects: BTreeMap<(String, String), Value>,
    tasks: JoinSet<()>,
}

impl Cluster {
    /// The controllers to test are started on the manager, which then goes to [`Self::run`].
    fn new() -> (Self, Manager) {
        let (client, server) = FakeApiServer::new();
        let mut config = Config::default();
        config.berth.report_timeout = Duration::from_hours(24);
        (Self { server, objects: BTreeMap::new(), tasks: JoinSet::new() }, Manager::new(client, Arc::new(config)))
    }

    /// Returns once the informers have had time to sync.
    async fn run(&mut self, manager: Manager) {
        self.tasks = manager.run();
        sleep(SECOND / 10).await;
    }

    fn apply(&mut self, plural: &str, object: Value) -> Value {
        let stored = self.server.apply(plural, object);
        self.objects.insert((plural.into(), stored["metadata"]["name"].as_str().unwrap().into()), stored.clone());
        stored
    }

    /// Makes discovery find this kind alone, in version v1.
    fn install_crd(&self, group: &str, kind: &str) {
        let version = format!("{group}/v1");
        let group = json!({"name": group, "versions": [{"groupVersion": version, "version": "v1"}]});
        self.server.serve("GET", "/apis", 200, json!({"groups": [group]}));
        let plural = format!("{}s", kind.to_lowercase());
        let resource = json!({"name": plural, "singularName": "", "kind": kind, "namespaced": true, "verbs": []});
        let resources = json!({"groupVersion": version, "resources": [resource]});
        self.server.serve("GET", &format!("/apis/{version}"), 200, resources);
    }

    fn add_queue_of_one_cpu(&mut self) {
        let flavors = json!([{"name": "default", "resources": [{"name": "cpu", "nominalQuota": "1"}]}]);
        let spec =
            json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]});
        self.apply("namespaces", object("team", json!({})));
        self.apply("resourceflavors", object("default", json!({"spec": {}})));
        self.apply("clusterqueues", object("main", json!({"spec": spec})));
        self.apply("localqueues", namespaced("queue", json!({"spec": {"clusterQueue": "main"}})));
    }

    fn get(&self, plural: &str, name: &str) -> &Value {
        &self.objects[&(plural.into(), name.into())]
    }

    fn patch(&mut self, plural: &str, name: &str, patch: &Value) -> Value {
        let object = with(self.get(plural, name).clone(), patch.clone());
        self.apply(plural, object)
    }

    /// Carries out a request as an API server would.
    fn serve(&mut self, request: FakeRequest) {
        let path = request.path.trim_end_matches("/status").to_owned();
        let (rest, last) = path.rsplit_once('/').unwrap();
        if request.method == "POST" {
            let uid = json!({"metadata": {"namespace": "team", "uid": request.body["metadata"]["name"]}});
            let created = self.apply(last, with(request.body.clone(), uid));
            return request.respond(created);
        }
        let key = (rest.rsplit('/').next().unwrap().to_owned(), last.to_owned());
        let Some(stored) = self.objects.get(&key).cloned() else { return request.fail(404, "not found") };
        let version = &request.body["metadata"]["resourceVersion"];
        match request.method.as_str() {
            "GET" => request.respond(stored),
            "PATCH" if version.is_string() && *version != stored["metadata"]["resourceVersion"] => {
                request.fail(409, "modified")
            }
            "PATCH" => {
                let patched = self.patch(&key.0, &key.1, &request.body);
                request.respond(patched);
            }
            "DELETE" => {
                self.objects.remove(&key);
                self.server.delete(&key.0, stored.clone());
                request.respond(stored);
            }
            _ => panic!("{request:?}"),
        }
    }

    /// Serves requests until one is `wanted`, and leaves that one to the test.
    async fn serve_until(&mut self, limit: Duration, wanted: impl Fn(&FakeRequest) -> bool) -> Option<FakeRequest> {
        let deadline = Instant::now() + limit;
        while let Some(request) = self.server.request_within(deadline - Instant::now()).await {
            if wanted(&request) {
                return Some(request);
            }
            self.serve(request);
        }
        assert!(self.tasks.try_join_next().is_none(), "a task has stopped");
        None
    }

    async fn next(&mut self, method: &str, path_suffix: &str) -> FakeRequest {
        let request =
            self.serve_until(MINUTE, |request| request.method == method && request.path.ends_with(path_suffix));
        request.await.unwrap_or_else(|| panic!("no {method} {path_suffix} came"))
    }

    /// Serves all requests for a minute.
    async fn settle(&mut self) {
        self.serve_until(MINUTE, |_| false).await;
    }

    /// How many Events with this reason were recorded.
    fn events(&self, reason: &str) -> usize {
        self.server.events().iter().filter(|event| event["reason"] == reason).count()
    }
}

/// With a Lease that outlasts the test.
async fn leading(manager: &Manager) -> Readiness {
    let (client, mut server) = FakeApiServer::new();
    let mut config = Config::default();
    config.leader_election.lease_duration = Duration::from_hours(48);
    config.leader_election.renew_deadline = Duration::from_hours(24);
    let mut elector = LeaderElector::new(client, &config, None);
    let api_server = async {
        loop {
            let request = server.next_request().await;
            let lease = request.body.clone();
            if request.method == "GET" { request.fail(404, "not found") } else { request.respond(lease) }
        }
    };
    tokio::select! {
        _ = elector.acquire() => {}
        () = api_server => {}
    }
    Readiness::new(elector.guard(), manager.informers.sync_state())
}

fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

/// A cluster-scoped object, whose UID is its name.
fn object(name: &str, fields: Value) -> Value {
    with(json!({"metadata": {"name": name, "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"}}), fields)
}

fn namespaced(name: &str, fields: Value) -> Value {
    with(object(name, fields), json!({"metadata": {"namespace": "team"}}))
}

/// A pod template that requests one CPU.
fn template() -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}]}})
}

fn workload(name: &str) -> Value {
    let pod_sets = json!([{"name": "main", "count": 1, "template": template()}]);
    namespaced(name, json!({"spec": {"queueName": "queue", "podSets": pod_sets}}))
}

fn condition(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"})
}

fn is_true(object: &Value, kind: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}
