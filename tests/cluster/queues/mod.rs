//! Queueing, on a real control plane. There is no Job controller, so a stopped Job frees its quota at once.

mod examples;
pub mod metrics;
mod objects;
mod restart;

use std::sync::LazyLock;

use crate::harness::objects::{condition, container, job, jobs, namespace, text};
use crate::harness::{self, *};

const CONFIG: &str = "
metrics: {enableClusterQueueResources: true}
objectRetentionPolicies: {workloads: {afterFinished: 3s}}
";

static SHARED: LazyLock<(Cluster, Berth)> = LazyLock::new(|| {
    let cluster = harness::control_plane().unwrap();
    let berth = cluster.start_berth(CONFIG).unwrap();
    (cluster, berth)
});

fn create(cluster: &Cluster, collection: &str, kind: &str, name: &str, spec: Value) -> Result<Value> {
    cluster.create(&format!("{KUEUE}/{collection}"), &kueue_object(kind, name, spec))
}

/// A namespace, a flavor, a ClusterQueue and a LocalQueue, all of one name.
struct Tenant<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

impl<'a> Tenant<'a> {
    fn new(cluster: &'a Cluster, name: &'a str, cpus: &str, more: Value) -> Result<Self> {
        let flavors = json!([{"name": name, "resources": [{"name": "cpu", "nominalQuota": cpus}]}]);
        let mut spec =
            json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]});
        json_patch::merge(&mut spec, &more);
        cluster.create("/api/v1/namespaces", &namespace(name))?;
        create(cluster, "resourceflavors", "ResourceFlavor", name, json!({}))?;
        create(cluster, "clusterqueues", "ClusterQueue", name, spec)?;
        create(cluster, &format!("namespaces/{name}/localqueues"), "LocalQueue", name, json!({"clusterQueue": name}))?;
        Ok(Self { cluster, name })
    }

    fn submit(&self, name: &str, pods: u32, cpus: &str) -> Result<()> {
        let mut job = job(name, self.name, json!({"containers": [container("app", json!({"cpu": cpus}))]}));
        json_patch::merge(&mut job, &json!({"spec": {"parallelism": pods, "completions": pods}}));
        self.cluster.create(&jobs(self.name), &job).map(drop)
    }

    /// A Workload with no job behind it. Returns its path.
    fn create_workload(&self, name: &str, cpus: &str, priority: i32) -> Result<String> {
        let template = json!({"spec": {"containers": [container("app", json!({"cpu": cpus}))]}});
        let spec = json!({"queueName": self.name, "priority": priority, "podSets": [{"template": template}]});
        let collection = format!("namespaces/{}/workloads", self.name);
        create(self.cluster, &collection, "Workload", name, spec)?;
        Ok(format!("{KUEUE}/{collection}/{name}"))
    }

    /// Writes what the Job controller writes.
    fn end(&self, name: &str, succeeded: bool) -> Result<()> {
        let (now, path) =
            (berth::api::kueue::whole_seconds(jiff::Timestamp::now()), format!("{}/{name}/status", jobs(self.name)));
        let kinds = if succeeded { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
        let conditions = kinds.map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"startTime": now, "completionTime": succeeded.then_some(&now), "conditions": conditions});
        self.cluster.patch(&path, &json!({"status": status})).map(drop)
    }

    fn await_start(&self, name: &str) -> Result<()> {
        let path = format!("{}/{name}", jobs(self.name));
        self.cluster
            .wait_until(&format!("{name} to start"), || Ok(self.cluster.get(&path)?["spec"]["suspend"] == false))
    }

    fn await_message(&self, job: &str, words: &str) -> Result<()> {
        self.cluster.wait_until(&format!("{job} to say {words:?}"), || {
            let workloads = self.cluster.list(&format!("{KUEUE}/namespaces/{}/workloads", self.name))?;
            let mut own = workloads.iter().filter(|it| it["metadata"]["ownerReferences"][0]["name"] == job);
            Ok(own.any(|it| condition(it, "QuotaReserved").is_some_and(|it| text(&it["message"]).contains(words))))
        })
    }

    fn await_queue(&self, admitted: u32, pending: u32, used: &str) -> Result<Value> {
        await_queue(self.cluster, self.name, admitted, pending, used)
    }
}

/// Waits for these counts, and this usage of the first flavor. Returns that usage.
fn await_queue(cluster: &Cluster, name: &str, admitted: u32, pending: u32, used: &str) -> Result<Value> {
    cluster.wait_for(&format!("{name} to run {admitted} on {used}, with {pending} waiting"), || {
        let status = &cluster.get(&format!("{KUEUE}/clusterqueues/{name}"))?["status"];
        let usage = &status["flavorsUsage"][0]["resources"][0];
        let matches =
            status["admittedWorkloads"] == admitted && status["pendingWorkloads"] == pending && usage["total"] == used;
        Ok(matches.then(|| usage.clone()))
    })
}

/// `state` is the status and the reason, such as `True Ready`.
fn await_condition(cluster: &Cluster, path: &str, kind: &str, state: &str) -> Result<Value> {
    cluster.wait_for(&format!("{path} to be {kind} {state}"), || {
        let object = cluster.get(path)?;
        let found = condition(&object, kind).map(|it| format!("{} {}", text(&it["status"]), text(&it["reason"])));
        Ok((found.as_deref() == Some(state)).then_some(object))
    })
}
