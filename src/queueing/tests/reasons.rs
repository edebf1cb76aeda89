//! The messages of pending Workloads, and that doing what they say helps.

use serde_json::Value;

use super::fixture::{Job, group};
use super::model::NamespacedName;
use super::model::Resolvability::{Never, NotNow};
use super::queueing::FeasibilityChecker;
use super::{QueueingFixture, job, json};

/// A change to the set-up: the kind, the name and a patch.
type Step = (&'static str, &'static str, Value);

fn queue(spec: Value) -> Step {
    ("ClusterQueue", "a", json!({"spec": spec}))
}

fn flavor(spec: Value) -> Step {
    ("ResourceFlavor", "f", json!({"spec": spec}))
}

fn quota(flavors: &str) -> Step {
    queue(json!({"resourceGroups": [group("cpu", flavors)]}))
}

fn waiting_with((kind, name, patch): Step, job: Job) -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({}));
    fixture.apply(kind, name, patch);
    fixture.submit(job);
    fixture
}

fn why(fixture: &QueueingFixture) -> (&'static str, super::model::Resolvability) {
    let reason =
        fixture.queues.why(&NamespacedName { namespace: "team".into(), name: "w".into() }, fixture.now).unwrap();
    (reason.code(), reason.resolvability())
}

#[test]
fn each_fault_in_the_set_up_is_named_and_its_remedy_admits() {
    let checks = |list| queue(json!({"admissionChecksStrategy": list}));
    let cases = [
        (
            ("LocalQueue", "a", json!(null)),
            "LocalQueue a does not exist in this namespace. Create it, or name another in the label kueue.x-k8s.io/queue-name.",
            ("LocalQueue", "a", json!({"spec": {"clusterQueue": "a"}})),
        ),
        (
            ("LocalQueue", "a", json!({"spec": {"stopPolicy": "Hold"}})),
            "LocalQueue a is stopped. Set its spec.stopPolicy to None to resume.",
            ("LocalQueue", "a", json!({"spec": {"stopPolicy": "None"}})),
        ),
        (
            ("ClusterQueue", "a", json!(null)),
            "ClusterQueue a does not exist. Create it, or use another LocalQueue.",
            queue(json!({"namespaceSelector": {}, "resourceGroups": [group("cpu", "f=4")]})),
        ),
        (
            ("ResourceFlavor", "f", json!(null)),
            "ClusterQueue a is inactive: ResourceFlavor f does not exist; create it or unlist it.",
            flavor(json!({})),
        ),
        (
            checks(json!({"admissionChecks": [{"name": "c"}]})),
            "ClusterQueue a is inactive: AdmissionCheck c does not exist; create it or unlist it.",
            checks(json!(null)),
        ),
        (
            flavor(json!({"topologyName": "racks"})),
            "ClusterQueue a is inactive: Topology racks, which a flavor names, does not exist; create it.",
            flavor(json!({"topologyName": null})),
        ),
        (
            quota("f=1e30"),
            "ClusterQueue a is inactive: spec.resourceGroups: \"1e30\" is too large; the limit is 1000000E.",
            quota("f=2"),
        ),
        (
            queue(json!({"namespaceSelector": null})),
            "ClusterQueue a has no namespaceSelector, so it admits from no namespace. Set spec.namespaceSelector to {} to allow all.",
            queue(json!({"namespaceSelector": {}})),
        ),
        (
            queue(json!({"namespaceSelector": {"matchLabels": {"team": "ml"}}})),
            "The namespaceSelector of ClusterQueue a does not match namespace team. Label the namespace, or use another queue.",
            ("Namespace", "team", json!({"metadata": {"labels": {"team": "ml"}}})),
        ),
        (
            queue(json!({"resourceGroups": [group("memory", "f=1Gi")]})),
            "It can never fit: it needs 2 cpu, and ClusterQueue a has no quota for cpu. \
             Drop the request, or add cpu to the queue's coveredResources.",
            quota("f=2"),
        ),
        (
            quota("f=1"),
            "It can never fit in ClusterQueue a: flavor f gives at most 1 and it needs 2 cpu, so ask for less or raise the quota.",
            ("Cohort", "all", json!({"spec": {"resourceGroups": [group("cpu", "f=1")]}})),
        ),
        (
            flavor(json!({"nodeTaints": [{"key": "spot", "value": "yes", "effect": "NoSchedule"}]})),
            "It can never fit in ClusterQueue a: flavor f has the taint spot=yes:NoSchedule, so add a toleration.",
            flavor(json!({"tolerations": [{"operator": "Exists"}]})),
        ),
    ];
    for (fault, message, (kind, name, suggestion)) in cases {
        let mut fixture = waiting_with(fault, job("w", "a", 2));
        assert_eq!((fixture.message("w"), why(&fixture).1), (message, Never));
        fixture.apply(kind, name, suggestion);
        fixture.settle();
        assert_eq!(fixture.running(), ["w"], "{message}");
    }
}

#[test]
fn each_fault_in_the_workload_is_named() {
    let w = || job("w", "a", 2);
    let gated = json!({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": "example.com/budget"}}});
    let cases = [
        (job("w", "", 2), "LocalQueueMissing", Never, "It names no LocalQueue."),
        (job("w", "a", "two"), "Unreadable", Never, "spec.podSets[main].template: cpu: \"two\" is not a quantity"),
        (job("w", "a", -1), "Unreadable", Never, "cpu is negative"),
        (w().with(gated), "AdmissionGated", NotNow, "Admission is gated by example.com/budget."),
        (w().with(json!({"spec": {"active": false}})), "Deactivated", Never, "Set its spec.active to true"),
        (
            w().pod(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]})),
            "DevicesNotCountable",
            Never,
            "use a resourceClaimTemplateName",
        ),
        (
            w().pod_set(json!({"topologyRequest": {"required": "rack"}})),
            "NeverFits",
            Never,
            "flavor f has no topologyName",
        ),
        (
            w().pod(json!({"nodeSelector": {"pool": "y"}})),
            "NeverFits",
            Never,
            "flavor f has nodeLabels that the nodeSelector",
        ),
    ];
    for (job, code, resolvability, text) in cases {
        let fixture = waiting_with(flavor(json!({"nodeLabels": {"pool": "x"}})), job);
        assert_eq!(why(&fixture), (code, resolvability));
        assert!(fixture.message("w").contains(text), "{}", fixture.message("w"));
    }
}

#[test]
fn a_shortage_has_dated_figures_that_alone_cause_no_write() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4 g=2", json!({}));
    for job in [job("one", "a", 1), job("two", "a", 2), job("on-g", "a", 2), job("w", "a", 3)] {
        fixture.submit(job);
    }
    let message = "Waiting for quota in ClusterQueue a: it needs 3 cpu. It starts when enough is freed, or the quota \
                   is raised. As of 2030-01-01T00:00:04Z, flavor f had 1 of the 3 cpu free; \
                   flavor g had 0 of the 3 cpu free.";
    assert_eq!((fixture.message("w"), why(&fixture)), (message, ("AwaitingQuota", NotNow)));
    fixture.finish("one");
    fixture.wait(60);
    let mut restarted = fixture.restarted();
    restarted.settle();
    assert_eq!((restarted.message("w"), restarted.writes), (message, 0));
}

#[test]
fn a_loan_is_named_for_as_long_as_it_is_the_cause() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({}));
    fixture.queue("b", "f=0", json!({}));
    for job in [job("borrower", "b", 3), job("w", "a", 3)] {
        fixture.submit(job);
    }
    let words = "has lent it to other queues. Its spec.preemption.reclaimWithinCohort is Never";
    assert!(fixture.message("w").contains(words), "{}", fixture.message("w"));
    fixture.submit(job("own", "a", 3).priority(9));
    fixture.finish("borrower");
    fixture.wait(11);
    assert_eq!(fixture.running(), ["own"]);
    assert!(fixture.message("w").contains("or the quota is raised") && !fixture.message("w").contains("lent"));
}

#[test]
fn one_tenant_never_reads_the_names_of_another() {
    let theirs = |name, cpus| {
        job(name, "secret-queue", cpus).with(json!({"metadata": {"namespace": "secret-team", "uid": "0f3a"}}))
    };
    let guard = json!({"metadata": {"annotations": {"berth.dev/starvation-guard": "1s"}}});
    let strict = json!({"spec": {"queueingStrategy": "StrictFIFO"}});
    let preempting = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    for settings in [guard, strict, preempting] {
        let mut fixture = waiting_with(("ClusterQueue", "a", settings), job("running", "a", 1));
        fixture.apply("LocalQueue", "secret-team/secret-queue", json!({"spec": {"clusterQueue": "a"}}));
        fixture.submit(theirs("secret-job", 4).priority(5));
        fixture.submit(job("w", "a", 1));
        let events: Vec<_> = fixture.events.iter().filter(|event| event.object.namespace == "team").collect();
        let seen = format!("{:?} {:?} {events:?}", fixture.workloads["running"], fixture.workloads["w"]);
        assert!(seen.contains("a job of another namespace") && !seen.contains("secret"), "{seen}");
    }
}

#[test]
fn the_front_of_a_strict_queue_follows_its_head() {
    let mut fixture = waiting_with(queue(json!({"queueingStrategy": "StrictFIFO"})), job("running", "a", 4));
    for index in 0..12 {
        fixture.submit(job(&format!("w{index}"), "a", 4));
    }
    assert!(fixture.message("w11").ends_with("As of 2030-01-01T00:00:13Z, first in line was Workload w0."));
    fixture.finish("running");
    assert!(fixture.message("w1").starts_with("Waiting for quota"));
    assert!(["w2", "w8"].iter().all(|name| fixture.message(name).starts_with("Waiting behind Workload w1 in")));
}

#[test]
fn a_flood_is_explained_at_a_bounded_rate_and_not_at_the_cost_of_others() {
    let mut fixture = QueueingFixture::new();
    for index in 0..600 {
        fixture.add(job(&format!("flood{index}"), "missing", 1));
    }
    fixture.submit(job("w", "other", 1));
    assert!(fixture.writes <= 251 && fixture.message("w").starts_with("LocalQueue other does not exist"));
    fixture.wait(15);
    assert_eq!(fixture.writes, 601);
}

#[test]
fn the_feasibility_check_rejects_only_what_can_never_fit() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({}));
    fixture.queue("b", "f=4-1", json!({}));
    let queues = ["a", "b"].map(|name| {
        let mut object = fixture.setup[&("ClusterQueue".into(), name.into())].clone();
        object["metadata"] = json!({"name": name});
        serde_json::from_value(object).unwrap()
    });
    let checker = FeasibilityChecker::new(&fixture.config, &queues, [], [], []);
    let verdict = |queue, job: Job| {
        let sets: Vec<_> = serde_json::from_str(&job.0["spec"]["podSets"].to_string()).unwrap();
        checker.never_fits(queue, &sets).map(|reason| reason.code())
    };
    assert_eq!(verdict("a", job("w", "", 5)), None);
    assert_eq!(verdict("a", job("w", "", 1).pod_set(json!({"count": 9, "minCount": 5}))), None);
    assert_eq!(verdict("a", job("w", "", 6)), Some("NeverFits"));
    assert_eq!(verdict("a", job("w", "", 1).requests(json!({"memory": "1Gi"}))), Some("ResourceNotCovered"));
    assert_eq!(verdict("missing", job("w", "", 6)), None);
}
