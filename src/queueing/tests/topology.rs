//! Gangs in virtual time, on nodes that come from a placement core.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::api::kueue::{CheckState, HOSTNAME_LABEL, condition};
use super::fixture::Job;
use super::{QueueingFixture, job, json};
use crate::model::pod_info::PodInfo;
use crate::placement::{NodeObject, PlacementCore, PlacementSettings};

pub(super) struct Racks {
    pub fixture: QueueingFixture,
    placement: PlacementCore,
}

const NOW: Duration = Duration::from_secs(100_000);

pub(super) fn gang(name: &str, pods: u32, cpus: u32) -> Job {
    job(name, "a", cpus).pod_set(json!({"count": pods, "topologyRequest": {"required": "rack"}}))
}

impl Racks {
    /// Queue `a` with ample quota, and nodes of 8 CPUs whose rack is their first letter.
    pub fn new(nodes: &str, queue: Value) -> Self {
        Self::with_fixture(QueueingFixture::new(), nodes, queue)
    }

    fn with_fixture(mut fixture: QueueingFixture, nodes: &str, queue: Value) -> Self {
        fixture.queue("a", "f=1000", queue);
        fixture.apply(
            "Topology",
            "t",
            json!({"spec": {"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]}}),
        );
        fixture.apply("ResourceFlavor", "f", json!({"spec": {"topologyName": "t", "nodeLabels": {"pool": "p"}}}));
        let mut racks = Self { placement: PlacementCore::new(PlacementSettings::new(&fixture.config)), fixture };
        for name in nodes.split_whitespace() {
            racks.node(name, json!({}));
        }
        racks
    }

    fn node(&mut self, name: &str, changes: Value) {
        let labels = json!({"pool": "p", "rack": &name[..1], HOSTNAME_LABEL: name});
        let status =
            json!({"allocatable": {"cpu": "8", "memory": "9Gi"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let mut node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
        json_patch::merge(&mut node, &changes);
        let update = (!node.is_null()).then(|| NodeObject::of(&serde_json::from_value(node).unwrap()).unwrap());
        self.placement.set_node(&name.into(), update);
        self.wait(0);
    }

    /// A pod on a node, of the Workload that its name starts with if there is one.
    fn pod(&mut self, name: &str, node: &str, cpus: u32, changes: Value) {
        let workload = name.split('-').next().filter(|workload| self.fixture.workloads.contains_key(*workload));
        let mut pod = json!({
            "metadata": {"namespace": "team", "name": name, "uid": name, "labels": {"kueue.x-k8s.io/podset": "main"}},
            "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpus}}}]},
        });
        json_patch::merge(&mut pod, &json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": workload}}}));
        json_patch::merge(&mut pod, &changes);
        self.placement.set_pod(PodInfo::of(&serde_json::from_value(pod).unwrap()), NOW);
    }

    pub fn wait(&mut self, seconds: u64) {
        for workload in self.fixture.workloads.values() {
            self.placement.set_workload(workload);
        }
        self.fixture.queues.apply_node_delta(self.placement.take_node_delta(NOW));
        self.fixture.wait(seconds);
    }

    pub fn submit(&mut self, job: Job) -> String {
        let name = job.0["metadata"]["name"].as_str().unwrap().to_owned();
        self.fixture.add(job);
        self.wait(2);
        self.assignment(&name)
    }

    pub fn assignment(&self, name: &str) -> String {
        let sets =
            self.fixture.workloads[name].status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
        let domains =
            sets.filter_map(|set| set.topology_assignment.as_ref()).flat_map(|assignment| assignment.domains());
        domains.map(|domain| format!("{}={}", domain.values.join("/"), domain.count)).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_gang_without_capacity_holds_no_quota_and_starts_when_a_pod_ends() {
    let mut racks = Racks::new("a1 a2 b1 b2 b3", json!({}));
    racks.node("b2", json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}));
    racks.node("b3", json!({"spec": {"unschedulable": true}}));
    racks.pod("unqueued", "a1", 5, json!({}));
    assert_eq!(racks.submit(gang("w", 3, 4)), "");
    assert_eq!(
        racks.fixture.message("w"),
        "Waiting for room on the nodes of flavor f: it needs 3 pods in one rack, each with 4 cpu. \
         Some nodes are closed to it: cordoned; untolerated taint repair. \
         It starts when that changes, or enough is freed on the others. \
         As of 2030-01-01T00:00:01Z, the best domain, a, had room for 2 of its pods. \
         3 of 5 nodes were excluded: cordoned (1); untolerated taint repair (1); too little cpu (1)."
    );
    assert_eq!(racks.fixture.usage("a")[0], "0");
    racks.placement.remove_pod(&"unqueued".into());
    racks.wait(1);
    assert_eq!(racks.assignment("w"), "a1=2 a2=1");
}

#[test]
fn a_stored_message_follows_its_cause_however_far_back_the_workload_is() {
    let mut racks = Racks::new("a1 a2 a3", json!({}));
    racks.node("a3", json!({"metadata": {"labels": {"disk": "fast"}}}));
    racks.node("a1", json!({"metadata": {"labels": {"disk": "fast"}}, "spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}));
    racks.pod("unqueued", "a3", 7, json!({}));
    for index in 0..300 {
        racks.fixture.add(gang(&format!("w{index:03}"), 1, 2).pod(json!({"nodeSelector": {"disk": "fast"}})));
    }
    let saying = |racks: &Racks, words| {
        racks.fixture.workloads.keys().filter(|it| racks.fixture.message(it).contains(words)).count()
    };
    racks.wait(30);
    assert_eq!(saying(&racks, "untolerated taint repair"), 300);

    racks.node("a1", json!({"metadata": {"labels": {"disk": "fast"}}, "spec": {"unschedulable": true}}));
    racks.wait(2);
    assert!(racks.fixture.message("w000").contains("closed to it: cordoned; ruled out by the node selector"));
    racks.wait(30);
    assert_eq!((saying(&racks, "taint"), saying(&racks, "cordoned (1)")), (0, 300));

    let writes = racks.fixture.writes;
    racks.pod("another", "a3", 1, json!({}));
    racks.wait(60);
    assert_eq!(racks.fixture.writes, writes, "the figures alone caused a write");
}

#[test]
fn a_gang_that_fits_by_totals_but_not_by_numa_goes_to_the_next_rack() {
    let mut racks = Racks::new("a1 b1 b2", json!({}));
    let numa_node = |id: u32| {
        let cores: Vec<_> = (id * 4..id * 4 + 4).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "cores": cores})
    };
    let settings = json!({"topologyPolicy": "single-numa-node", "topologyScope": "pod", "cpuPolicy": "static", "memoryPolicy": "None"});
    let report = json!({"settings": settings, "numaNodes": [numa_node(0), numa_node(1)], "reservedCpus": "0,1"});
    racks.placement.set_report(&"a1".into(), Some(Arc::new(serde_json::from_value(report).unwrap())), NOW);
    racks.placement.set_heartbeat(&"a1".into(), Some(NOW), NOW);
    let limits = json!({"containers": [{"name": "app", "resources": {"limits": {"cpu": 3, "memory": "1Gi"}}}]});
    let config = json!({"spec": {"resourceGroups": [super::fixture::group("cpu", "f=99"), super::fixture::group("memory", "m=9Gi")]}});
    racks.fixture.apply("ResourceFlavor", "m", json!({}));
    racks.fixture.apply("ClusterQueue", "a", config);
    assert_eq!(racks.submit(gang("pinned", 2, 0).pod(limits)), "b1=2");
    assert_eq!(racks.submit(gang("shared", 2, 3)), "a1=2");
}

#[test]
fn a_missing_level_is_named_with_the_way_out() {
    let mut racks = Racks::new("", json!({}));
    for name in ["a1", "a2"] {
        racks.node(name, json!({"metadata": {"labels": {"rack": null}}}));
    }
    racks.submit(gang("w", 2, 1));
    assert_eq!(
        racks.fixture.message("w"),
        "It can never fit on the present nodes of flavor f: it needs 2 pods in one rack, each with 1 cpu. \
         In this flavor, the label rack, \
         a level of Topology t, is missing on 2 of 2 nodes, so no job is placed there; label them, or use a Topology \
         without that level."
    );
    racks.node("a2", json!({}));
    racks.wait(1);
    assert_eq!(racks.assignment("w"), "a2=2");
}

#[test]
fn a_request_and_a_flavor_must_agree() {
    let mut racks = Racks::new("a1", json!({}));
    assert_eq!(racks.submit(job("implied", "a", 1)), "a1=1");
    racks.fixture.queue("a", "f=1000 plain=1", json!({}));
    let slices = json!({"required": HOSTNAME_LABEL, "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 1});
    for (name, request, words) in [
        ("none", json!(null), "flavor f has a topologyName, so ask for it with an annotation"),
        (
            "level",
            json!({"required": "zone"}),
            "has no level zone, so use one of rack, kubernetes.io/hostname; flavor plain has no topologyName",
        ),
        ("order", slices, "flavor f has rack no lower than kubernetes.io/hostname"),
    ] {
        racks.submit(job(name, "a", 2).pod_set(json!({"topologyRequest": request})));
        assert!(racks.fixture.message(name).contains(words), "{}", racks.fixture.message(name));
    }
}

#[test]
fn queues_that_decide_together_do_not_reserve_the_same_capacity() {
    let mut racks = Racks::new("a1 b1", json!({}));
    racks.fixture.queue("b", "f=1000", json!({}));
    racks.fixture.queue("c", "f=1000", json!({"cohortName": "apart"}));
    for queue in ["a", "b", "c"] {
        racks.fixture.add(gang(queue, 2, 3).with(json!({"spec": {"queueName": queue}})));
    }
    racks.wait(1);
    let mut assignments = ["a", "b", "c"].map(|name| racks.assignment(name));
    assignments.sort();
    assert_eq!(assignments, ["", "a1=2", "b1=2"]);
}

#[test]
fn preemption_clears_one_rack_and_waits_for_its_pods_to_go() {
    for config in ["", "fairSharing: {preemptionStrategies: [LessThanInitialShare]}"] {
        let queue = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
        let mut racks = Racks::with_fixture(QueueingFixture::with_config(config), "a1 a2 b1 b2", queue);
        for (name, priority, node) in [("p", 1, "a1"), ("q", 3, "a2"), ("r", 2, "b1"), ("s", 9, "b2")] {
            assert_eq!(racks.submit(gang(name, 1, 8).priority(priority)), format!("{node}=1"));
            racks.pod(&format!("{name}-0"), node, 8, json!({}));
        }
        racks.submit(gang("huge", 3, 8).priority(5));
        assert_eq!(racks.fixture.running(), ["p", "q", "r", "s"], "no rack could ever hold it");

        racks.fixture.stops_jobs = false;
        racks.submit(gang("w", 2, 8).priority(5));
        assert_eq!(racks.fixture.running(), ["r", "s"]);
        let deleting = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
        for (pod, node) in [("p-0", "a1"), ("q-0", "a2")] {
            racks.pod(pod, node, 8, deleting.clone());
        }
        racks.fixture.stops_jobs = true;
        racks.wait(5);
        assert_eq!(racks.fixture.running(), ["r", "s"], "nobody else goes while the victims' pods end");
        for pod in ["p-0", "q-0"] {
            racks.placement.remove_pod(&pod.into());
        }
        racks.wait(1);
        assert_eq!(racks.assignment("w"), "a1=1 a2=1");
    }
}

#[test]
fn lost_capacity_is_replaced_in_the_same_rack_or_the_gang_is_requeued() {
    let mut racks = Racks::new("a1 a2 a3 b1 b2 b3", json!({}));
    assert_eq!(racks.submit(gang("w", 2, 8)), "a1=1 a2=1");
    for (pod, node) in [("w-0", "a1"), ("w-1", "a2")] {
        racks.pod(pod, node, 8, json!({}));
    }
    racks.node("a1", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    racks.wait(60);
    assert_eq!(racks.assignment("w"), "a1=1 a2=1", "its pod may still be running");
    racks.pod("w-0", "a1", 8, json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    racks.wait(11);
    assert_eq!(racks.assignment("w"), "a2=1 a3=1");

    racks.node("a3", json!(null));
    racks.wait(11);
    let unhealthy = &racks.fixture.workloads["w"].status.unhealthy_nodes;
    assert_eq!(
        (racks.assignment("w").as_str(), unhealthy[0].name.as_str()),
        ("a2=1 a3=1", "a3"),
        "no pod asks for that room"
    );
    racks.pod("w-2", "", 8, json!({}));
    racks.fixture.stops_jobs = false;
    racks.wait(11);
    assert_eq!(racks.fixture.condition("w", condition::EVICTED), "True NodeFailures");
}

#[test]
fn a_failed_host_is_listed_at_once_and_until_it_recovers_or_is_replaced() {
    let unhealthy = |racks: &Racks| json!(racks.fixture.workloads["w"].status.unhealthy_nodes);
    for failure in [
        json!(null),
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        json!({"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}}),
    ] {
        let mut racks = Racks::new("a1 a2", json!({}));
        assert_eq!(racks.submit(gang("w", 1, 8)), "a1=1");
        racks.node("a1", failure.clone());
        assert_eq!(unhealthy(&racks), json!([{"name": "a1"}]), "{failure}");
        racks.node("a1", json!({}));
        assert_eq!(unhealthy(&racks), json!([]));
        racks.node("a1", failure);
        racks.wait(2);
        assert_eq!((unhealthy(&racks), racks.assignment("w").as_str()), (json!([]), "a2=1"));
        racks.pod("intruder", "a2", 8, json!({}));
        racks.wait(1);
        assert_eq!(unhealthy(&racks), json!([]), "a host that is merely full is healthy");
    }
}

#[test]
fn edits_to_the_levels_and_the_flavor_keep_what_is_admitted_and_requeue_the_rest() {
    let mut racks = Racks::new("a1 a2", json!({}));
    racks.node("a2", json!({"metadata": {"labels": {"row": "r"}}}));
    racks.node("b1", json!({"metadata": {"labels": {"row": "r", "pool": "q"}}, "spec": {"taints": [{"key": "t", "effect": "NoSchedule"}]}}));
    let in_row = |name| job(name, "a", 8).pod_set(json!({"topologyRequest": {"required": "row"}}));
    assert_eq!(racks.submit(gang("w", 1, 8)), "a1=1");
    racks.pod("w-0", "a1", 8, json!({}));
    assert_eq!([racks.submit(in_row("x")), racks.submit(in_row("y"))], ["", ""]);

    let levels = json!([{"nodeLabel": "row"}, {"nodeLabel": HOSTNAME_LABEL}]);
    racks.fixture.apply("Topology", "t", json!({"spec": {"levels": levels}}));
    racks.wait(20);
    assert_eq!(["w", "x", "y"].map(|name| racks.assignment(name)), ["a1=1", "a2=1", ""]);

    racks.pod("x-0", "a2", 8, json!({}));
    let spec = json!({"nodeLabels": {"pool": "q"}, "tolerations": [{"key": "t", "operator": "Exists"}]});
    racks.fixture.apply("ResourceFlavor", "f", json!({"spec": spec}));
    racks.wait(20);
    assert_eq!(["w", "x", "y"].map(|name| racks.assignment(name)), ["a1=1", "a2=1", "b1=1"]);

    // A pod that has to be replaced has no place under a level that is gone.
    racks.placement.remove_pod(&"w-0".into());
    racks.wait(20);
    assert_eq!(racks.fixture.condition("w", condition::EVICTED), "True NodeFailures");
    assert!(racks.fixture.message("w").contains("has no level rack"), "{}", racks.fixture.message("w"));
}

#[test]
fn with_a_provisioning_check_pods_are_placed_once_their_nodes_exist() {
    let mut racks = Racks::new("a1 a2", json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}}));
    let active = super::api::kueue::new_condition("Active", true, "Active", "", racks.fixture.now);
    let check =
        json!({"spec": {"controllerName": "kueue.x-k8s.io/provisioning-request"}, "status": {"conditions": [active]}});
    racks.fixture.apply("AdmissionCheck", "c", check);
    assert_eq!(racks.submit(gang("w", 2, 8)), "");
    assert!(racks.fixture.workloads["w"].has_quota_reserved_condition());
    racks.fixture.edit("w", |workload| {
        let check = &mut workload.status.admission_checks[0];
        check.state = CheckState::Ready;
        check.pod_set_updates =
            serde_json::from_value(json!([{"name": "main", "nodeSelector": {"rack": "b"}}])).unwrap();
    });
    let writes = racks.fixture.writes;
    racks.wait(13);
    assert!(racks.fixture.running().is_empty() && racks.fixture.message("w").contains("needs 2 pods in one rack"));
    let warnings = racks.fixture.events.iter().filter(|event| format!("{event:?}").contains("SecondPassFailed"));
    assert_eq!((warnings.count(), racks.fixture.writes - writes), (3, 1), "after 0, 2 and 6 s");
    for name in ["b1", "b2"] {
        racks.node(name, json!({}));
    }
    racks.wait(3);
    assert_eq!((racks.assignment("w").as_str(), racks.fixture.running()), ("b1=1 b2=1", vec!["w"]));
}

#[test]
fn never_is_said_only_when_no_flavor_could_do() {
    let mut racks = Racks::new("a1", json!({}));
    racks.fixture.queue("a", "f=1000 g=1000", json!({}));
    racks.fixture.apply("ResourceFlavor", "g", json!({"spec": {"topologyName": "t", "nodeLabels": {"pool": "q"}}}));
    for name in ["b1", "b2"] {
        racks.node(name, json!({"metadata": {"labels": {"pool": "q"}}}));
    }
    racks.pod("unqueued", "b1", 8, json!({}));
    racks.submit(gang("w", 2, 8));
    assert!(
        racks.fixture.message("w").starts_with("Waiting for room on the nodes of flavor g"),
        "{}",
        racks.fixture.message("w")
    );
}

#[test]
fn nothing_is_preempted_for_capacity_that_goes_to_a_replacement() {
    let mut racks = Racks::new("a1", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    for (name, priority) in [("high", 9), ("low", 1)] {
        racks.submit(gang(name, 1, 4).priority(priority));
    }
    racks.pod("high-0", "a1", 4, json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    racks.submit(gang("w", 1, 8).priority(5));
    assert_eq!(racks.fixture.running(), ["high", "low"]);
}

#[test]
fn a_refused_write_only_delays_the_repair() {
    let mut racks = Racks::new("a1 a2", json!({}));
    racks.submit(gang("w", 1, 8));
    racks.node("a1", json!(null));
    racks.fixture.now += Duration::from_secs(2);
    let write = racks.fixture.queues.decide(racks.fixture.now).writes.remove(0);
    racks.fixture.queues.write_refused(&write, "no".into(), racks.fixture.now);
    racks.fixture.wait(5);
    assert_eq!(racks.assignment("w"), "a2=1");
}

#[test]
fn an_eviction_for_lost_capacity_is_made_again_after_a_refusal_or_a_conflict() {
    for is_refused in [true, false] {
        let mut racks = Racks::new("a1", json!({}));
        racks.submit(gang("w", 1, 8));
        racks.node("a1", json!(null));
        let fixture = &mut racks.fixture;
        fixture.stops_jobs = false;
        fixture.now += Duration::from_secs(2);
        let write = fixture.queues.decide(fixture.now).writes.remove(0);
        // The write takes a while.
        fixture.now += Duration::from_secs(5);
        assert!(fixture.queues.decide(fixture.now).writes.is_empty());
        if is_refused {
            fixture.queues.write_refused(&write, "no".into(), fixture.now);
        } else {
            fixture.edit("w", |_| {});
        }
        fixture.wait(5);
        assert_eq!(fixture.condition("w", condition::EVICTED), "True NodeFailures", "{is_refused}");
    }
}
