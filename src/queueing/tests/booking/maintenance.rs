//! Both cores together, connected as the controllers connect them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{assert_has, at, cpus};
use crate::api::kueue::HOSTNAME_LABEL;
use crate::model::pod_info::PodInfo;
use crate::model::{ObjectId, Reason};
use crate::placement::{
    BindDecision, BindPod, BindRequest, CandidateNode, NodeObject, PlacementAction, PlacementCore, PlacementSettings,
};
use crate::queueing::tests::fixture::Job;
use crate::queueing::tests::{QueueingFixture, job};

const NODES: [&str; 3] = ["a1", "a2", "b1"];

struct Site {
    fixture: QueueingFixture,
    placement: PlacementCore,
}

impl Site {
    /// Queue `a` with 24 CPUs, on three nodes of 8 whose rack is their first letter.
    fn new(has_topology: bool) -> Self {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=24", json!({}));
        if has_topology {
            let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]);
            fixture.apply("Topology", "t", json!({"spec": {"levels": levels}}));
            fixture.apply("ResourceFlavor", "f", json!({"spec": {"topologyName": "t", "nodeLabels": {"pool": "p"}}}));
        }
        let mut placement = PlacementCore::new(PlacementSettings::new(&fixture.config));
        let flavor = serde_json::from_value(fixture.setup[&("ResourceFlavor".into(), "f".into())].clone()).unwrap();
        placement.set_flavor("f".into(), Some(&flavor));
        for name in NODES {
            let labels = json!({"pool": "p", "rack": &name[..1], "slot": &name[1..], HOSTNAME_LABEL: name});
            let status =
                json!({"allocatable": {"cpu": "8", "pods": "99"}, "conditions": [{"type": "Ready", "status": "True"}]});
            let node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
            placement.set_node(&name.into(), Some(NodeObject::of(&serde_json::from_value(node).unwrap()).unwrap()));
        }
        Self { fixture, placement }
    }

    fn now(&self) -> Duration {
        self.fixture.now.as_duration().try_into().unwrap()
    }

    fn wait(&mut self, seconds: u64) {
        if self.fixture.queues.needs_nodes() {
            self.fixture.queues.apply_node_delta(self.placement.take_node_delta(self.now()));
        }
        self.fixture.wait(seconds);
        self.placement.set_job_ends(self.fixture.queues.take_job_ends());
        self.fixture.workloads.values().for_each(|workload| self.placement.set_workload(workload));
    }

    /// Returns the verdict.
    fn book(&mut self, name: &str, window: (i64, i64), spec: Value) -> String {
        self.fixture.book(name, window, spec);
        self.wait(0);
        let verdict = self.fixture.verdict(name);
        let object = self.fixture.setup[&("Reservation".into(), name.into())].clone();
        self.placement.set_reservation(&name.into(), Some(&serde_json::from_value(object).unwrap()));
        verdict
    }

    fn submit(&mut self, job: Job) {
        self.fixture.add(job);
        self.wait(1);
    }

    /// A pod of the job of that name, or else of none.
    fn pod(&mut self, name: &str, node: Option<&str>) -> Arc<PodInfo> {
        let mut metadata = json!({"namespace": "team", "name": name, "uid": format!("pod-{name}")});
        if let Some(workload) = self.fixture.workloads.get(name) {
            metadata["ownerReferences"] = json!(workload.metadata.owner_references);
            metadata["labels"] = json!({"kueue.x-k8s.io/podset": "main"});
            metadata["annotations"] = json!({"kueue.x-k8s.io/workload": name});
        }
        let spec = json!({"nodeName": node, "containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}]});
        let pod = PodInfo::of(&serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
        self.placement.set_pod(pod.clone(), self.now());
        Arc::new(pod)
    }

    /// The nodes that the extender passes. The binding webhook must agree.
    fn open_to(&mut self, name: &str) -> Vec<&'static str> {
        let (pod, now) = (self.pod(name, None), self.now());
        let refusals =
            self.placement.filter(&pod, &NODES.map(|name| CandidateNode { name: name.into(), object: None }), now);
        for (node, refusal) in NODES.iter().zip(&refusals) {
            let pod = BindPod::Existing(pod.id.clone());
            let request = BindRequest { pod, node: (*node).into(), dry_run: true, observe_only: false };
            let code = match self.placement.decide_binding(&request, now) {
                BindDecision::Allow(_) => None,
                BindDecision::Refuse(reason) => Some(Reason::code(&reason)),
                other => panic!("{other:?}"),
            };
            assert_eq!([code, refusal.map(|it| it.code)], [refusal.map(|_| "Maintenance"); 2], "{name} on {node}");
        }
        NODES.into_iter().zip(refusals).filter(|(_, refusal)| refusal.is_none()).map(|(node, _)| node).collect()
    }

    fn hosts(&self, name: &str) -> Vec<String> {
        let sets = self.fixture.workloads[name].status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        let domains = sets.filter_map(|set| set.topology_assignment.as_ref()).flat_map(|it| it.domains());
        domains.map(|domain| domain.values.join("/")).collect()
    }
}

fn rack(name: &str) -> Value {
    json!({"nodeSelector": {"rack": name}})
}

fn gang(name: &str, pods: u32, cpus: u32) -> Job {
    job(name, "a", cpus).pod_set(json!({"count": pods, "topologyRequest": {"required": "rack"}}))
}

#[test]
fn every_usual_form_of_a_node_selector_works_and_a_slip_is_refused() {
    let rule =
        |key: &str, operator: &str, values: &[&str]| json!([{"key": key, "operator": operator, "values": values}]);
    let cases: [(Value, Result<&[&str], &str>); 13] = [
        (json!({"rack": "a"}), Ok(&["b1"])),
        (json!({"rack": "a", "slot": "2"}), Ok(&["a1", "b1"])),
        (json!({"matchLabels": {"rack": "b"}}), Ok(&["a1", "a2"])),
        (json!({"slot": "1", "matchExpressions": rule("rack", "NotIn", &["a"])}), Ok(&["a1", "a2"])),
        (
            json!({"nodeSelectorTerms": [{"matchFields": rule("metadata.name", "In", &["b1"])}, {"matchExpressions": rule("slot", "Gt", &["1"])}]}),
            Ok(&["a1"]),
        ),
        (json!({"rack": "z"}), Ok(&NODES)),
        (json!({}), Ok(&[])),
        (json!({"slot": 1}), Err("spec.nodeSelector[slot]: must be a text")),
        (json!({"matchLabel": {"rack": "a"}}), Err("spec.nodeSelector[matchLabel]: must be a text")),
        (json!({"matchExpressions": rule("rack", "Is", &["a"])}), Err("matchExpressions[0].operator")),
        (json!({"nodeSelectorTerms": [{"matchLabels": {"rack": "a"}}]}), Err("there is no field \"matchLabels\"")),
        (json!({"nodeSelectorTerms": [{"matchFields": rule("name", "In", &["a1"])}]}), Err("must be metadata.name")),
        (json!({"rack": "a", "matchLabels": {"rack": "b"}}), Err("gives one label two values")),
    ];
    for (selector, expected) in cases {
        let mut site = Site::new(false);
        let verdict = site.book("m", (100, 200), json!({"nodeSelector": selector}));
        site.submit(job("w", "a", 1));
        assert_eq!(site.open_to("w"), expected.unwrap_or(&NODES), "{selector}: {verdict}");
        assert_has(&verdict, expected.err().unwrap_or("Upcoming Accepted"));
        assert_eq!(site.fixture.publish("m").nodes, expected.ok().map(|open| 3 - open.len() as i32), "{selector}");
    }
}

#[test]
fn placement_holds_only_queued_pods_that_would_not_end_in_time_and_lets_them_in_afterwards() {
    let mut site = Site::new(false);
    site.submit(job("earlier", "a", 1).ending_after(50));
    site.book("m", (100, 200), json!({"nodeSelector": {}}));
    let policy = json!({"metadata": {"name": "a"}, "spec": {"runTime": {"default": "1m"}}});
    site.submit(job("endless", "a", 1));
    site.submit(job("long", "a", 1).ending_after(99));
    site.fixture.queues.set_queue_policy(&"a".into(), Some(&serde_json::from_value(policy).unwrap()), site.fixture.now);
    site.submit(job("default", "a", 1));
    let open = ["earlier", "default", "unqueued", "endless", "long"].map(|name| site.open_to(name).len());
    assert_eq!(open, [3, 3, 3, 0, 0]);
    let actions = site.placement.poll(site.now());
    let says = |action: &PlacementAction| matches!(action, PlacementAction::Explain(_, why) if why.contains("Reservation m closes"));
    assert_eq!(actions.iter().filter(|action| says(action)).count(), 2, "{actions:?}");

    let activated = |site: &mut Site, second| {
        site.fixture.wait_until_second(second);
        site.wait(0);
        let is_it = |pod: &ObjectId| pod.name == "endless";
        site.placement.poll(site.now()).iter().any(|it| matches!(it, PlacementAction::Activate(pod) if is_it(pod)))
    };
    assert!(!activated(&mut site, 199));
    assert_eq!(site.open_to("unqueued"), NODES);
    assert!(activated(&mut site, 200));
    assert_eq!(site.open_to("endless"), NODES);
}

#[test]
fn jobs_on_the_nodes_are_listed_and_then_evicted_in_time_for_their_grace_period() {
    let mut site = Site::new(false);
    let jobs = [
        (job("there", "a", 1).grace(10), "a1"),
        (job("short", "a", 1).ending_after(95), "a2"),
        (job("away", "a", 1), "b1"),
    ];
    for (job, node) in jobs {
        let name = job.0["metadata"]["name"].as_str().unwrap().to_owned();
        site.submit(job);
        site.pod(&name, Some(node));
    }
    site.pod("unqueued", Some("a1"));
    assert_has(
        &site.book("m", (100, 200), rack("a")),
        "1 job would still be running at the start, and will be evicted",
    );
    let listed = json!([{"namespace": "team", "workload": "there", "action": "Evict", "evictAt": at(75)}]);
    assert_eq!(json!(site.fixture.publish("m").still_running), listed);
    site.fixture.stops_jobs = false;
    site.fixture.wait_until_second(74);
    assert_eq!(site.fixture.running(), ["away", "short", "there"]);
    site.wait(1);
    assert_eq!(site.fixture.running(), ["away", "short"]);

    site.placement.remove_pod(&"pod-there".into());
    site.fixture.stops_jobs = true;
    site.wait(1);
    assert_eq!(site.fixture.running(), ["away", "short", "there"]);
    assert_eq!(site.open_to("there"), ["b1"]);
    assert_eq!(site.fixture.publish("m").evicted, ["team/there"]);
}

#[test]
fn a_pod_whose_owners_cannot_be_traced_is_held_by_the_workload_that_it_names() {
    let mut site = Site::new(false);
    site.book("m", (100, 200), rack("a"));
    site.submit(job("w", "a", 1));
    let owner = &mut site.fixture.workloads.get_mut("w").unwrap().metadata.owner_references.as_mut().unwrap()[0];
    (owner.api_version, owner.kind, owner.uid) = ("example.com/v1".into(), "Worker".into(), "unwatched".into());
    assert_eq!(site.open_to("w"), ["b1"]);
}

#[test]
fn a_gang_gets_the_nodes_only_while_it_would_end_in_time() {
    let mut site = Site::new(true);
    site.book("m", (100, 200), rack("a"));
    site.submit(gang("endless", 2, 8));
    assert_has(
        site.fixture.message("endless"),
        "closed to it: maintenance from 2030-01-01T00:01:40Z until 2030-01-01T00:03:20Z (Reservation m)",
    );
    site.submit(gang("small", 1, 8));
    site.submit(gang("short", 2, 8).ending_after(40));
    // It would end in time now, but not once its turn comes.
    site.submit(gang("late", 2, 8).ending_after(80));
    assert_eq!([site.hosts("small"), site.hosts("short")], [vec!["b1"], vec!["a1", "a2"]]);
    site.fixture.wait_until_second(199);
    assert_eq!(site.fixture.running(), ["small"]);
    site.wait(2);
    assert_eq!(site.fixture.running(), ["endless", "small"]);
}

#[test]
fn a_gang_whose_pods_have_yet_to_come_moves_away() {
    let mut site = Site::new(true);
    site.submit(gang("w", 1, 8));
    let before = site.hosts("w");
    site.book("m", (100, 200), rack(&before[0][..1]));
    site.wait(5);
    let after = site.hosts("w");
    assert!(after.len() == 1 && after[0][..1] != before[0][..1], "{before:?} {after:?}");
}

#[test]
fn maintenance_and_quota_conflict_if_too_few_nodes_are_left() {
    let mut site = Site::new(false);
    assert_has(&site.book("deadline", (100, 200), cpus("a", 16)), "Upcoming Accepted");
    assert_has(&site.book("one", (150, 250), rack("b")), "Upcoming Accepted");
    assert_has(
        &site.book("two", (199, 250), rack("a")),
        "Refused Conflict: spec.start: at 2030-01-01T00:03:19Z, together with Reservation deadline, one, the nodes of \
         flavor f would have 0 cpu outside maintenance, and 16 would be reserved",
    );
    site.submit(job("w", "a", 1));
    assert_eq!(site.open_to("w"), ["a1", "a2"]);
    assert_has(&site.book("more", (150, 160), cpus("a", 1)), "would have 16 cpu outside maintenance, and 17 would be");
    assert_has(&site.book("two", (200, 250), rack("a")), "Upcoming Accepted");

    let status = json!({"allocatable": {"cpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]});
    let node = serde_json::from_value(json!({"metadata": {"name": "c1"}, "status": status})).unwrap();
    site.placement.set_node(&"c1".into(), Some(NodeObject::of(&node).unwrap()));
    site.wait(5);
    assert_has(&site.fixture.verdict("more"), "Upcoming Accepted");
}
