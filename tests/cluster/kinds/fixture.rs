//! A cluster with every kind switched on, a scheduler that asks berth, and kubelets in two blocks.

use std::ops::Deref;
use std::sync::LazyLock;

use crate::harness::{self, *};
use crate::jobs::namespace::*;
use crate::placement::fixture::{QUICK_TAKEOVER, kubeconfig_of};
pub use berth::api::json::items;
use berth::api::kueue::FRAMEWORKS;

pub const BLOCK: &str = "example.com/block";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct KindsFixture {
    pub cluster: Cluster,
    pub berth: Berth,
    _nodes: Vec<Node>,
}

pub static FIXTURE: LazyLock<KindsFixture> = LazyLock::new(|| KindsFixture::start(4).unwrap());

impl KindsFixture {
    pub fn start(nodes: usize) -> Result<Self> {
        let frameworks = json!(FRAMEWORKS.map(|known| known.name));
        Self::with_config(nodes, &format!("{}integrations: {{frameworks: {frameworks}}}", quick_release()))
    }

    /// berth has only the permissions of `deploy/rbac.yaml`, and starts before any custom kind is installed.
    pub fn with_config(nodes: usize, config: &str) -> Result<Self> {
        let cluster = harness::control_plane()?;
        let berth = cluster.prepare_berth(config)?;
        berth.install(&berth.manifests()?)?;
        cluster.apply(include_str!("../../../deploy/rbac.yaml"))?;
        berth.set_kubeconfig(kubeconfig_of(&cluster, "berth")?);
        berth.start()?;
        let custom = FRAMEWORKS.into_iter().filter(|known| known.group.contains('.'));
        let mut crds: Vec<_> = custom.map(|it| crd(it.group, it.version, it.kind, it.plural, "Namespaced")).collect();
        crds.push(crd("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime", "trainingruntimes", "Namespaced"));
        crds.iter().try_for_each(|crd| cluster.create(CRDS, crd).map(drop))?;
        berth.install(include_str!("../../../examples/job-kind/crd.yaml"))?;
        cluster.start_controller_manager()?;
        cluster.start_scheduler(&berth.scheduler_config()?)?;
        let specs = (0..nodes).map(|index| {
            let (spec, half) = (NodeSpec::new(&format!("node-{index}"), Machine::small()), (index / 2).to_string());
            spec.label("pool", "yard").label(BLOCK, &half).label(ZONE, &half)
        });
        Ok(Self { _nodes: cluster.start_nodes(specs)?, cluster, berth })
    }

    pub fn tenant(&self, name: &'static str, cpus: u32) -> Result<Tenant<'_>> {
        let namespace = TestNamespace::new(&self.cluster, name, cpus)?;
        self.cluster
            .patch(&format!("{KUEUE}/resourceflavors/{name}"), &json!({"spec": {"nodeLabels": {"pool": "yard"}}}))?;
        namespace.edit_queue(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
        Ok(Tenant(namespace))
    }
}

/// A configuration under which a test can wait for work to leave the queues.
pub fn quick_release() -> String {
    QUICK_TAKEOVER.replace("berth: {", "berth: {releaseDelaySeconds: 1, ")
}

/// A CRD without a schema.
fn crd(group: &str, version: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    json!({
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A pod template that requests a tenth of a CPU, so that a quota of 1 holds ten.
pub fn template(restart_policy: &str) -> Value {
    let container = json!({"name": "app", "image": "nothing:1", "resources": {"requests": {"cpu": "100m"}}});
    let spec = json!({"containers": [container], "restartPolicy": restart_policy, "dnsPolicy": "Default"});
    json!({"metadata": {"labels": {"app": "sample"}}, "spec": spec})
}

pub fn queued(object: Value) -> Value {
    with(object, json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))
}

pub fn pod(name: &str) -> Value {
    queued(with(template("Never"), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})))
}

/// `object` is a pod or a template.
pub fn in_group(object: Value, group: &str, total: u32) -> Value {
    let labels = json!({"kueue.x-k8s.io/pod-group-name": group});
    let annotations = json!({"kueue.x-k8s.io/pod-group-total-count": total.to_string()});
    queued(with(object, json!({"metadata": {"labels": labels, "annotations": annotations}})))
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {key: value}}}))
}

/// A Deployment or a StatefulSet that names no queue.
pub fn replicated(kind: &str, name: &str, replicas: u32, template: Value) -> Value {
    let template = with(template, json!({"metadata": {"labels": {"set": name}}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"set": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn owned_by(object: Value, owner: &Value) -> Value {
    let identity = json!({"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": true});
    let owner = with(identity, json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"]}));
    with(object, json!({"metadata": {"ownerReferences": [owner]}}))
}

pub fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].is_array()
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Such as `leader=1 worker=2`.
pub fn pod_sets(workload: &Value) -> String {
    let sets = items(&workload["spec"]["podSets"]).iter().map(|set| format!("{}={}", text(set, "/name"), set["count"]));
    sets.collect::<Vec<_>>().join(" ")
}

pub struct Tenant<'a>(TestNamespace<'a>);

impl<'a> Deref for Tenant<'a> {
    type Target = TestNamespace<'a>;

    fn deref(&self) -> &TestNamespace<'a> {
        &self.0
    }
}

impl Tenant<'_> {
    fn collection(&self, object: &Value) -> String {
        let (api_version, plural) = (text(object, "/apiVersion"), format!("{}s", text(object, "/kind").to_lowercase()));
        format!("/{}/{api_version}/namespaces/{}/{plural}", if api_version == "v1" { "api" } else { "apis" }, self.name)
    }

    pub fn url(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), name_of(object))
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        self.cluster.create(&self.collection(object), object)
    }

    pub fn change(&self, object: &Value, patch: Value) -> Result<Value> {
        self.cluster.patch(&self.url(object), &patch)
    }

    pub fn set_status(&self, object: &Value, status: &Value) -> Result<Value> {
        self.cluster
            .patch(&format!("{}/status", self.url(object)), &json!([{"op": "add", "path": "/status", "value": status}]))
    }

    pub fn await_object(&self, object: &Value, what: &str, ready: impl Fn(&Value) -> bool) -> Result<Value> {
        self.cluster.wait_for(what, || Ok(Some(self.cluster.get(&self.url(object))?).filter(&ready)))
    }

    pub fn pods(&self) -> Result<Vec<Value>> {
        let pods = self.cluster.list(&objects::pods(self.name))?;
        Ok(pods.into_iter().map(|pod| with(pod, json!({"apiVersion": "v1", "kind": "Pod"}))).collect())
    }

    /// Waits until there are only these pods.
    pub fn settled(&self, running: usize, gated: usize) -> Result<Vec<Value>> {
        self.cluster.wait_for(&format!("{running} running and {gated} gated pods in {}", self.name), || {
            let pods = self.pods()?;
            let count = |test: fn(&Value) -> bool| pods.iter().filter(|pod| test(pod)).count();
            let counts = [count(is_running), count(is_gated), pods.len()];
            Ok((counts == [running, gated, running + gated]).then_some(pods))
        })
    }

    pub fn all_workloads(&self, what: &str, ready: impl Fn(&[Value]) -> bool) -> Result<Vec<Value>> {
        self.cluster
            .wait_for(&format!("{what} in {}", self.name), || Ok(Some(self.workloads()?).filter(|all| ready(all))))
    }

    /// Waits for the queue to report this much CPU in use.
    pub fn uses(&self, cpu: &str) -> Result<()> {
        self.cluster.wait_until(&format!("{} to use {cpu} CPU", self.name), || {
            let queue = self.cluster.get(&format!("{KUEUE}/clusterqueues/{}", self.name))?;
            Ok(text(&queue, "/status/flavorsReservation/0/resources/0/total") == cpu)
        })
    }

    /// A Workload that preempts everything within a quota of 1.
    pub fn preempt(&self) -> Result<Value> {
        let sets = json!([{"count": 10, "template": template("Never")}]);
        self.create(&kueue_object(
            "Workload",
            "preemptor",
            json!({"queueName": "main", "priority": 100, "podSets": sets}),
        ))
    }
}
