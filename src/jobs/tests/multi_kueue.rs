//! berth as a worker, given what a real MultiKueue manager sent. `tests/data/README.md` describes the recording.

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Deserializer, Value, json};

use super::cluster::{FakeCluster, name_of, with};
use super::eviction::replica;
use crate::api::json::text;
use crate::api::validate;

#[derive(Deserialize)]
struct Dispatch {
    name: String,
    workloads: Vec<Value>,
    objects: Vec<Value>,
}

fn recording() -> Vec<Dispatch> {
    let file = GzDecoder::new(&include_bytes!("../../../tests/data/multikueue/sent.jsonl.gz")[..]);
    let all: Vec<_> = Deserializer::from_reader(file).into_iter().map(Result::unwrap).collect();
    assert_eq!(all.len(), 18);
    all
}

impl Dispatch {
    /// The first copy is admitted before the job comes, and any others after it.
    fn start(&self) -> FakeCluster {
        // The worker's class has another value than the manager's.
        let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "p7"});
        let mut cluster = FakeCluster::new("");
        for (index, copy) in self.workloads.iter().enumerate() {
            assert_eq!(validate::workload(&serde_json::from_value(copy.clone()).unwrap()).to_string(), "");
            cluster.create(with(copy.clone(), json!({"spec": {"priorityClassRef": class}})));
            cluster.admit(name_of(copy));
            for object in self.objects.iter().filter(|_| index == 0) {
                let stored = cluster.create(object.clone());
                if matches!(text(&object["kind"]), "StatefulSet" | "LeaderWorkerSet") {
                    cluster.create(replica(&stored, 0));
                    cluster.create(replica(&stored, 1));
                }
            }
            cluster.settle();
        }
        cluster
    }

    /// Of its pods, or else of the job itself.
    fn started(&self, cluster: &FakeCluster) -> Vec<bool> {
        let pods = cluster.all("Pod");
        let objects = if pods.is_empty() { cluster.all(text(&self.objects[0]["kind"])) } else { pods };
        let is_started = |object: &Value| {
            object["metadata"]["deletionTimestamp"].is_null()
                && object.to_string().contains(r#""kueue.x-k8s.io/multikueue-worker-workload-pod":"true""#)
        };
        objects.into_iter().map(is_started).collect()
    }

    fn assert_copies_are_intact(&self, cluster: &FakeCluster) {
        let specs = |workload: &Value| with(workload["spec"].clone(), json!({"priorityClassRef": null}));
        let stored: Vec<_> = cluster.all("Workload").into_iter().map(specs).collect();
        assert_eq!(stored, self.workloads.iter().map(specs).collect::<Vec<_>>(), "{}", self.name);
        for copy in &self.workloads {
            assert_eq!(cluster.condition("Workload", name_of(copy), "Finished"), "", "{}", self.name);
        }
    }
}

#[test]
fn every_kind_starts_under_the_managers_copies_and_leaves_them_as_they_are() {
    for dispatch in recording() {
        let cluster = dispatch.start();
        dispatch.assert_copies_are_intact(&cluster);
        let started = dispatch.started(&cluster);
        assert!(!started.is_empty() && started.iter().all(|it| *it), "{}: {started:?}", dispatch.name);
    }
}

/// The manager would take a finished copy for the end of the job.
#[test]
fn an_evicted_copy_gives_its_quota_back_and_does_not_finish() {
    for dispatch in recording() {
        let mut cluster = dispatch.start();
        for pod in dispatch.objects.iter().filter(|object| object["kind"] == "Pod") {
            cluster.patch("Pod", name_of(pod), json!({"metadata": {"finalizers": ["example.com/slow"]}}));
        }
        for name in dispatch.workloads.iter().map(name_of) {
            cluster.evict(name, "Preempted", json!({}));
            assert!(cluster.condition("Workload", name, "QuotaReserved").starts_with("False"), "{}", dispatch.name);
        }
        dispatch.assert_copies_are_intact(&cluster);
        assert!(!dispatch.started(&cluster).contains(&true), "{}", dispatch.name);
    }
}

#[test]
fn a_job_with_more_pods_than_its_copy_is_out_of_sync() {
    for (name, change) in
        [("job", json!({"parallelism": 3, "completions": 3})), ("statefulset", json!({"replicas": 3}))]
    {
        let dispatch = recording().into_iter().find(|dispatch| dispatch.name == name).unwrap();
        let (mut cluster, job) = (dispatch.start(), &dispatch.objects[0]);
        cluster.patch(text(&job["kind"]), name_of(job), json!({"spec": change}));
        cluster.settle();
        assert_eq!(cluster.condition("Workload", name_of(&dispatch.workloads[0]), "Finished"), "True OutOfSync");
        assert_eq!(cluster.all("Workload").len(), 1, "{name}");
    }
}
