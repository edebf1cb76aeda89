//! From an admission to bound pods: both cores, with stand-ins for the jobs' controllers and for the scheduler.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, from_value};

use super::api::kueue::{Conditions, HOSTNAME_LABEL, TOPOLOGY_GATE, condition};
use super::fixture::Job;
use super::{QueueingFixture, job, json};
use crate::model::ObjectId;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::placement::{NodeObject, PlacementAction, PlacementCore, PlacementSettings};

const REFUSAL: &str = "0/3 nodes are available: 1 node(s) exceed max volume count.";

struct Cluster {
    fixture: QueueingFixture,
    placement: PlacementCore,
    seconds: u64,
    pods: BTreeMap<String, Value>,
    /// What webhooks and controllers add to the pod of each rank.
    mutate: fn(u32) -> Value,
    /// The nodes on which the scheduler refuses pods, and what it then writes into their status.
    refusing: &'static str,
    refusal: Value,
    /// Pods that were evicted one by one, and the seconds at which a Workload was.
    lost_pods: usize,
    evictions: Vec<u64>,
    made: usize,
}

fn gang(pods: u32, cpus: u32) -> Job {
    let request = json!({"required": "rack", "podIndexLabel": "rank"});
    job("w", "a", cpus).pod_set(json!({"count": pods, "topologyRequest": request}))
}

fn with(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

fn requesting(cpus: &[u32]) -> Value {
    let containers: Vec<_> = cpus.iter().map(|cpus| json!({"resources": {"requests": {"cpu": cpus}}})).collect();
    json!({"spec": {"containers": containers}})
}

fn own_claim(rank: u32) -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{rank}")}}]}})
}

fn apart_from(app: &str) -> Value {
    let term = json!({"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
}

fn unschedulable(reason: &str) -> Value {
    json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason, "message": REFUSAL}]})
}

impl Cluster {
    /// Nodes of 12 CPUs, whose rack is their first letter.
    fn new(nodes: &str) -> Self {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=1000", json!({}));
        let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]);
        fixture.apply("Topology", "t", json!({"spec": {"levels": levels}}));
        fixture.apply("ResourceFlavor", "f", json!({"spec": {"topologyName": "t", "nodeLabels": {"pool": "p"}}}));
        let mut placement = PlacementCore::new(PlacementSettings::new(&fixture.config));
        let flavor = from_value(fixture.setup[&("ResourceFlavor".into(), "f".into())].clone()).unwrap();
        placement.set_flavor("f".into(), Some(&flavor));
        for name in nodes.split_whitespace() {
            let labels = json!({"pool": "p", "rack": &name[..1], HOSTNAME_LABEL: name});
            let status = json!({"allocatable": {"cpu": "12"}, "conditions": [{"type": "Ready", "status": "True"}]});
            let node = from_value(json!({"metadata": {"name": name, "labels": labels}, "status": status})).unwrap();
            placement.set_node(&name.into(), Some(NodeObject::of(&node).unwrap()));
        }
        let (seconds, pods, refusing, lost_pods, evictions, made) = Default::default();
        let (mutate, refusal) = (|_| json!({}), unschedulable("Unschedulable"));
        Self { fixture, placement, seconds, pods, mutate, refusing, refusal, lost_pods, evictions, made }
    }

    fn now(&self) -> Duration {
        Duration::from_secs(100_000 + self.seconds)
    }

    fn set_pod(&mut self, pod: &Value) {
        self.placement.set_pod(PodInfo::of(&from_value(pod.clone()).unwrap()), self.now());
    }

    fn stranger(&mut self, node: &str, fields: &Value) {
        let pod = json!({"metadata": {"namespace": "team", "name": node, "uid": node}, "spec": {"nodeName": node}});
        self.set_pod(&with(pod, fields));
    }

    fn set_claim(&mut self, name: &str, claim: Value) {
        let id = ObjectId { namespace: "team".into(), name: name.into(), ..ObjectId::default() };
        self.placement.set_claim(&id, Some(&from_value(claim).unwrap()));
    }

    fn bind_claim(&mut self, name: &str, node: &str) {
        let terms = json!([{"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node]}]}]);
        let volume = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
        self.set_claim(name, json!({"spec": {"volumeName": name}}));
        self.placement.set_volume(&name.into(), VolumeAffinity::of(&from_value(volume).unwrap()));
    }

    fn delete_pod(&mut self, name: &str) {
        let pod = self.pods.remove(name).unwrap();
        self.placement.remove_pod(&pod["metadata"]["uid"].as_str().unwrap().into());
    }

    /// Keeps one pod for each rank while the Workload is admitted, and none otherwise.
    fn run_job_controller(&mut self) {
        let workload = self.fixture.workloads["w"].clone();
        self.placement.set_workload(&workload);
        if self.fixture.running().is_empty() {
            self.evictions.extend((!self.pods.is_empty()).then_some(self.seconds));
            return self.pods.clone().keys().for_each(|name| self.delete_pod(name));
        }
        let set = &workload.spec.pod_sets[0];
        for (rank, name) in (0..set.count as u32).map(|rank| (rank, format!("w-{rank}"))) {
            if self.pods.contains_key(&name) {
                continue;
            }
            self.made += 1;
            let metadata = json!({
                "namespace": "team", "name": name, "uid": self.made.to_string(), "creationTimestamp": self.fixture.now,
                "ownerReferences": workload.metadata.owner_references, "annotations": {"kueue.x-k8s.io/workload": "w"},
                "labels": {"kueue.x-k8s.io/podset": "main", "rank": rank.to_string()},
            });
            let spec = json!({"schedulingGates": [{"name": TOPOLOGY_GATE}], "nodeSelector": {"pool": "p"}});
            let pod = with(set.template.parse().unwrap(), &json!({"metadata": metadata, "spec": spec}));
            let pod = with(pod, &(self.mutate)(rank));
            self.set_pod(&pod);
            self.pods.insert(name, pod);
        }
    }

    fn schedule(&mut self, name: &str, node: &str) {
        let mut change = json!({"spec": {"schedulingGates": null, "nodeSelector": {HOSTNAME_LABEL: node}}});
        match self.refusing.contains(node) {
            true => change["status"] = self.refusal.clone(),
            false => change["spec"]["nodeName"] = node.into(),
        }
        let pod = with(self.pods[name].clone(), &change);
        self.set_pod(&pod);
        self.pods.insert(name.into(), pod);
    }

    /// Returns each pod's node by rank, with `-` for none.
    fn wait(&mut self, seconds: u64) -> String {
        for _ in 0..seconds {
            self.seconds += 1;
            self.fixture.queues.apply_node_delta(self.placement.take_node_delta(self.now()));
            self.fixture.wait(1);
            self.run_job_controller();
            for action in self.placement.poll(self.now()) {
                match action {
                    PlacementAction::Ungate(pod, path) => self.schedule(&pod.name, &path.0[0].1),
                    PlacementAction::EvictForReplacement(pod) => {
                        self.lost_pods += 1;
                        self.delete_pod(&pod.name);
                    }
                    _ => {}
                }
            }
        }
        self.pods.values().map(|pod| pod["spec"]["nodeName"].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
    }

    fn run(&mut self, job: Job, seconds: u64) -> String {
        self.fixture.add(job);
        self.wait(seconds)
    }

    fn eviction_message(&self) -> &str {
        &self.fixture.workloads["w"].status.conditions.of_type(condition::EVICTED).unwrap().message
    }

    fn is_unharmed(&self) -> bool {
        self.lost_pods == 0 && self.evictions.is_empty()
    }
}

#[test]
fn what_only_the_real_pods_show_changes_the_assignment_while_they_are_gated() {
    type Mutation = fn(u32) -> Value;
    let cases: [(&str, u32, Mutation, &str); 6] = [
        ("a1 a2", 4, |_| requesting(&[3, 1]), "a1 a1 a1 a2"),
        ("a1 b1 b2", 4, |_| requesting(&[3, 1]), "b1 b1 b1 b2"),
        ("a1 a2", 3, |rank| requesting(&[3, rank]), "a1 a1 a2"),
        ("a1 b1", 2, |_| json!({"spec": {"nodeSelector": {"rack": "b"}}}), "b1 b1"),
        ("a1 b1 b2", 2, |_| with(apart_from("w"), &json!({"metadata": {"labels": {"app": "w"}}})), "b1 b2"),
        ("a1 b1 b2 b3", 3, own_claim, "b3 b1 b3"),
    ];
    for (nodes, pods, mutate, expected) in cases {
        let mut cluster = Cluster { mutate, ..Cluster::new(nodes) };
        for (claim, node) in [("data-0", "b3"), ("data-1", "b1"), ("data-2", "b3")] {
            cluster.bind_claim(claim, node);
        }
        assert_eq!(cluster.run(gang(pods, 3), 8), expected, "{}", mutate(0));
        assert!(cluster.is_unharmed(), "{}", mutate(0));
    }
}

#[test]
fn a_pod_without_rules_keeps_clear_of_one_whose_anti_affinity_is_against_it() {
    let mut cluster = Cluster { mutate: |_| json!({"metadata": {"labels": {"app": "w"}}}), ..Cluster::new("a1 a2") };
    cluster.stranger("a1", &apart_from("w"));
    assert_eq!(cluster.run(gang(2, 3), 8), "a2 a2");
    assert!(cluster.is_unharmed());
}

#[test]
fn pods_that_fit_nowhere_wait_without_quota_for_room_of_their_real_size() {
    let mut cluster = Cluster { mutate: |_| requesting(&[3, 1]), ..Cluster::new("a1 a2") };
    cluster.stranger("a2", &requesting(&[12]));
    assert_eq!(cluster.run(gang(4, 3), 300), "");
    assert!(cluster.eviction_message().starts_with("Its pods request more than their template, and 1 of them"));
    assert!(cluster.fixture.message("w").contains("had room for 3"), "{}", cluster.fixture.message("w"));
    assert_eq!((cluster.fixture.usage("a")[0].as_str(), cluster.evictions.len()), ("0", 1));
    cluster.placement.remove_pod(&"a2".into());
    assert_eq!(cluster.wait(2), "a1 a1 a1 a2");
}

#[test]
fn a_template_gets_another_try_in_case_the_webhook_has_gone() {
    let mut cluster = Cluster { mutate: |_| requesting(&[3, 1]), ..Cluster::new("a1") };
    assert_eq!(cluster.run(gang(4, 3), 30), "");
    cluster.mutate = |_| json!({});
    assert_eq!([cluster.wait(500), cluster.wait(100)], ["", "a1 a1 a1 a1"]);
}

#[test]
fn a_workload_waits_without_quota_for_the_node_that_has_its_volume() {
    let claims = json!({"berth.dev/volume-claims": "0:data", "kueue.x-k8s.io/component-workload-index": "0"});
    let stateful_set = gang(1, 3).with(json!({"metadata": {"annotations": claims}}));
    for job in [gang(1, 3).pod(own_claim(0)["spec"].clone()), stateful_set] {
        let mut cluster = Cluster { mutate: own_claim, ..Cluster::new("a1 a2") };
        cluster.bind_claim("data-0", "a2");
        cluster.stranger("a2", &requesting(&[12]));
        assert_eq!(cluster.run(job, 5), "");
        assert!(cluster.fixture.message("w").contains("cannot reach the volume of claim data-0 (1)"));
        cluster.placement.remove_pod(&"a2".into());
        assert_eq!(cluster.wait(2), "a2");
        assert!(cluster.is_unharmed());
    }
}

#[test]
fn a_pod_stays_gated_while_its_volume_is_being_made() {
    let mut cluster = Cluster { mutate: own_claim, ..Cluster::new("a1 a2") };
    cluster
        .set_claim("data-1", json!({"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": "x"}}}));
    assert_eq!(cluster.run(gang(2, 3), 20), "- -");
    cluster.bind_claim("data-1", "a2");
    assert_eq!(cluster.wait(6), "a2 a2");
    assert!(cluster.is_unharmed());
}

#[test]
fn a_job_that_is_refused_at_its_start_is_requeued_with_the_reason_and_goes_elsewhere() {
    let mut cluster = Cluster { refusing: "a1", ..Cluster::new("a1 a2") };
    assert_eq!(cluster.run(gang(2, 3), 14), "- -");
    assert_eq!((cluster.wait(5).as_str(), cluster.fixture.usage("a")[0].as_str()), ("", "0"));
    let cause = format!("The scheduler cannot place its pod w-0 in {HOSTNAME_LABEL}=a1: {REFUSAL}");
    assert!(cluster.fixture.message("w").ends_with(&cause), "{}", cluster.fixture.message("w"));
    assert_eq!((cluster.wait(6).as_str(), cluster.lost_pods), ("a2 a2", 0));
}

#[test]
fn a_job_that_runs_has_only_its_refused_pod_moved() {
    let mut cluster = Cluster::new("a1 a2");
    assert_eq!(cluster.run(gang(2, 3), 2), "a1 a1");
    cluster.fixture.set_condition("w", condition::PODS_READY, true, "Started");
    cluster.refusing = "a1";
    cluster.delete_pod("w-1");
    assert_eq!(cluster.wait(20), "a1 a2");
    assert_eq!((cluster.lost_pods, cluster.evictions.len()), (1, 0));
}

#[test]
fn a_refusal_that_no_domain_mends_is_retried_ever_more_slowly() {
    let managed = |_| json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}});
    let nodes = "a1 a2 a3 a4 a5 a6";
    let mut cluster = Cluster { refusing: nodes, mutate: managed, ..Cluster::new(nodes) };
    cluster.run(gang(1, 3), 2000);
    let pauses: Vec<_> = cluster.evictions.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(cluster.evictions[0] < 80 && pauses.is_sorted() && pauses.last() > Some(&600), "{:?}", cluster.evictions);
    assert!(pauses.len() < 7 && cluster.lost_pods == 4, "{pauses:?} {}", cluster.lost_pods);
    cluster.refusing = "";
    assert_ne!(cluster.wait(640).trim_matches('-'), "", "it runs once the cause is mended");
}

#[test]
fn a_refusal_that_should_pass_changes_nothing_until_it_has_lasted_too_long() {
    let terminating = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
    let nominated = with(unschedulable("Unschedulable"), &json!({"nominatedNodeName": "a1"}));
    for (refusal, stranger) in [
        (nominated, None),
        (unschedulable("SchedulerError"), None),
        (unschedulable("Unschedulable"), Some(with(apart_from("w"), &terminating))),
    ] {
        let mutate = |_| json!({"metadata": {"labels": {"app": "w"}}});
        let mut cluster = Cluster { refusing: "a1", refusal, mutate, ..Cluster::new("a1") };
        stranger.iter().for_each(|fields| cluster.stranger("a1", fields));
        assert_eq!(cluster.run(gang(1, 3), 590), "-");
        assert!(cluster.is_unharmed(), "{}", cluster.refusal);
        assert_eq!(cluster.wait(40), "");
        assert!(cluster.eviction_message().contains("exceed max volume count"));
    }
}

#[test]
fn a_new_leader_finds_a_refused_pod_that_it_saw_as_a_standby() {
    let mut cluster = Cluster { refusing: "a1", ..Cluster::new("a1 a2") };
    cluster.run(gang(1, 3), 2);
    cluster.placement = Cluster::new("a1 a2").placement;
    cluster.pods.clone().values().for_each(|pod| cluster.set_pod(pod));
    cluster.placement.set_workload(&cluster.fixture.workloads["w"]);
    cluster.placement.stand_by(cluster.now());
    cluster.fixture = cluster.fixture.restarted();
    assert_eq!(cluster.wait(28), "a2");
}

#[test]
fn the_replacement_of_a_deployments_pod_goes_elsewhere_and_backs_off_as_that_pod_would() {
    let labels = json!({"kueue.x-k8s.io/managed": "true", "pod-template-hash": "5d4f"});
    let replica = gang(1, 3).pod_set(json!({"template": {"metadata": {"labels": labels}}}));
    let mut cluster = Cluster { refusing: "a1 a2 a3", ..Cluster::new("a1 a2 a3 a4") };
    cluster.fixture.add(replica.clone());
    while cluster.wait(1) != "a4" {
        assert!(cluster.seconds < 200, "{:?}", cluster.evictions);
        if cluster.evictions.last() == Some(&cluster.seconds) {
            cluster.placement.remove_workload(&"w".into());
            cluster.fixture.delete("w");
            cluster.fixture.add(replica.clone());
            assert_eq!(cluster.wait(2), "");
            assert!(cluster.fixture.message("w").ends_with(REFUSAL), "{}", cluster.fixture.message("w"));
        }
    }
    let [first, second, third] = cluster.evictions[..] else { panic!("{:?}", cluster.evictions) };
    assert!(third - second > second - first, "{:?}", cluster.evictions);
}
