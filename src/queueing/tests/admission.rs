//! Order, quota and flavors.

use serde_json::Value;

use super::api::kueue::ReclaimablePods;
use super::fixture::group;
use super::{QueueingFixture, job, json};

const FAIR: &str = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}";

fn strategy(name: &str) -> Value {
    json!({"queueingStrategy": name})
}

#[test]
fn a_head_that_does_not_fit_blocks_only_a_strict_queue() {
    for (name, running) in [("StrictFIFO", &["old"][..]), ("BestEffortFIFO", &["old", "y"])] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=10", strategy(name));
        for job in [job("old", "a", 6), job("x", "a", 6), job("y", "a", 3)] {
            fixture.submit(job);
        }
        assert_eq!(fixture.running(), running, "{name}");
        fixture.finish("old");
        assert_eq!(fixture.running(), ["x", "y"], "{name}");
    }
}

#[test]
fn priority_goes_before_age_and_arrival_settles_ties() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=1", json!({}));
    fixture.add(job("oldest", "a", 1));
    for name in ["z", "m", "b"] {
        fixture.add(job(name, "a", 1));
        fixture.now -= std::time::Duration::from_secs(1);
    }
    fixture.submit(job("urgent", "a", 1).priority(1));
    for name in ["urgent", "oldest", "z", "m", "b"] {
        assert_eq!(fixture.running(), [name]);
        fixture.finish(name);
    }
}

#[test]
fn a_borrowing_limit_caps_a_queue() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=7+2", json!({}));
    fixture.queue("b", "f=8", json!({}));
    fixture.submit(job("ten", "a", 10));
    fixture.submit(job("nine", "a", 9));
    assert_eq!(fixture.running(), ["nine"]);
    assert_eq!(fixture.usage("a"), ["9", "2"]);
    assert!(fixture.message("ten").contains("can never fit"));
}

#[test]
fn a_lending_limit_keeps_quota_back() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=6", json!({}));
    fixture.queue("b", "f=10-3", json!({}));
    for job in [job("a10", "a", 10), job("a9", "a", 9), job("b8", "b", 8), job("b7", "b", 7)] {
        fixture.submit(job);
    }
    assert_eq!(fixture.running(), ["a9", "b7"]);
    assert!(fixture.message("a10").contains("gives at most 9"));
}

#[test]
fn cohorts_have_quota_and_limits_of_their_own() {
    let mut fixture = QueueingFixture::new();
    fixture.apply("Cohort", "all", json!({"spec": {"resourceGroups": [group("cpu", "f=10")]}}));
    fixture.apply("Cohort", "x", json!({"spec": {"parentName": "all", "resourceGroups": [group("cpu", "f=0+2")]}}));
    fixture.queue("c", "f=4", json!({}));
    fixture.queue("a", "f=4", json!({"cohortName": "x"}));
    fixture.queue("b", "f=2", json!({"cohortName": "x"}));
    for job in [job("a9", "a", 9), job("c15", "c", 15), job("a6", "a", 6), job("a5", "a", 5)] {
        fixture.submit(job);
    }
    assert_eq!(fixture.running(), ["a5", "c15"]);
    assert!(fixture.message("a9").contains("gives at most 8"));
}

#[test]
fn taints_and_node_labels_choose_the_flavor() {
    let tolerations = json!([{"key": "spot", "operator": "Exists"}]);
    let term = json!({"matchExpressions": [{"key": "type", "operator": "NotIn", "values": ["spot"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let cases = [
        (json!({}), json!([]), "f2"),
        (json!({}), tolerations.clone(), "f1"),
        (json!({"tolerations": tolerations}), json!([]), "f1"),
        (json!({"tolerations": tolerations, "nodeSelector": {"type": "fixed"}}), json!([]), "f2"),
        (json!({"tolerations": tolerations, "nodeSelector": {"zone": "z"}}), json!([]), "f1"),
        (json!({"tolerations": tolerations, "affinity": affinity}), json!([]), "f2"),
    ];
    for (pod, own, flavor) in cases {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f1=4 f2=4", json!({}));
        let taints = json!([{"key": "spot", "effect": "NoSchedule"}]);
        let spot = json!({"nodeLabels": {"type": "spot"}, "nodeTaints": taints, "tolerations": own});
        fixture.apply("ResourceFlavor", "f1", json!({"spec": spot}));
        fixture.apply("ResourceFlavor", "f2", json!({"spec": {"nodeLabels": {"type": "fixed"}}}));
        fixture.submit(job("w", "a", 1).pod(pod.clone()));
        assert_eq!(fixture.placed()["w"], flavor, "{pod}");
    }
}

#[test]
fn fungibility_chooses_between_borrowing_and_the_next_flavor() {
    for (policy, flavor, first) in [("MayStopSearch", "f1", ["4", "2"]), ("TryNextFlavor", "f2", ["0", "0"])] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f1=2 f2=10", json!({"flavorFungibility": {"whenCanBorrow": policy}}));
        fixture.queue("b", "f1=8", json!({}));
        fixture.submit(job("w", "a", 4));
        assert_eq!((fixture.placed()["w"], fixture.usage("a")), (flavor, first.map(String::from)));
    }
}

#[test]
fn a_head_that_does_not_borrow_goes_first() {
    let mut fixture = QueueingFixture::new();
    for (name, quota) in [("a", "f=4"), ("b", "f=4"), ("c", "f=0")] {
        fixture.queue(name, quota, json!({}));
    }
    fixture.add(job("y", "c", 6).priority(100));
    fixture.submit(job("x", "a", 4));
    assert_eq!(fixture.running(), ["x"]);
}

#[test]
fn fair_sharing_admits_the_lower_share_first() {
    let mut fixture = QueueingFixture::with_config(FAIR);
    fixture.apply("Cohort", "all", json!({"spec": {"resourceGroups": [group("cpu", "f=12")]}}));
    fixture.queue("a", "f=0", json!({}));
    fixture.queue("b", "f=0", json!({"fairSharing": {"weight": 3}}));
    fixture.submit(job("a2", "a", 2));
    fixture.submit(job("b6", "b", 6));
    fixture.add(job("a3", "a", 3));
    fixture.submit(job("b3", "b", 3));
    assert_eq!(fixture.running(), ["a2", "b3", "b6"]);
    assert_eq!(["a", "b"].map(|queue| fixture.status(queue).fair_sharing.unwrap().weighted_share), [167, 250]);
    fixture.apply("ClusterQueue", "a", json!({"spec": {"fairSharing": {"weight": 0}}}));
    fixture.settle();
    assert_eq!(fixture.status("a").fair_sharing.unwrap().weighted_share, i64::MAX);
}

#[test]
fn partial_admission_takes_the_largest_size_that_fits() {
    for (min, count) in [(4, Some(7)), (7, Some(7)), (8, None)] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=10", json!({}));
        fixture.submit(job("old", "a", 3));
        fixture.submit(job("w", "a", 1).pod_set(json!({"count": 10, "minCount": min})));
        let admitted =
            |fixture: &QueueingFixture| fixture.workloads["w"].status.admission.as_ref()?.pod_set_assignments[0].count;
        assert_eq!(admitted(&fixture), count);
        fixture.finish("old");
        assert_eq!(admitted(&fixture), count.or(Some(10)), "it never grows");
    }
}

#[test]
fn reclaimable_pods_free_their_quota_at_once() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({}));
    fixture.submit(job("w", "a", 1).pod_set(json!({"count": 4})));
    fixture.submit(job("next", "a", 2));
    for (count, usage) in [(0, "4"), (1, "3"), (3, "3")] {
        fixture.edit("w", |workload| {
            workload.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count }]
        });
        fixture.settle();
        assert_eq!(fixture.usage("a")[0], usage);
    }
    assert_eq!(fixture.running(), ["next", "w"]);
}

#[test]
fn each_resource_group_and_pod_set_gets_its_own_flavor() {
    let mut fixture = QueueingFixture::new();
    let groups = [group("cpu", "small=3 big=8"), group("example.com/gpu", "a=1 b=4"), group("pods", "any=5")];
    fixture.queue("a", "", json!({"resourceGroups": groups}));
    let set = |name, count, requests| json!({"name": name, "count": count, "template": {"spec": {"containers": [{"resources": {"requests": requests}}]}}});
    let sets =
        [set("driver", 1, json!({"cpu": 2, "unused": 0})), set("workers", 2, json!({"cpu": 1, "example.com/gpu": 1}))];
    fixture.submit(job("w", "a", 0).with(json!({"spec": {"podSets": sets}})));
    let expected = json!([
        {"name": "driver", "count": 1, "flavors": {"cpu": "small", "pods": "any"}, "resourceUsage": {"cpu": "2", "pods": "1"}},
        {
            "name": "workers", "count": 2, "flavors": {"cpu": "big", "example.com/gpu": "b", "pods": "any"},
            "resourceUsage": {"cpu": "2", "example.com/gpu": "2", "pods": "2"},
        },
    ]);
    assert_eq!(json!(fixture.workloads["w"].status.admission)["podSetAssignments"], expected);
    fixture.submit(job("three-more", "a", 1).pod_set(json!({"count": 3})));
    assert!(fixture.message("three-more").contains("flavor any had 2 of the 3 pods free"));
}

#[test]
fn an_earlier_pod_set_moves_on_to_leave_quota_for_a_later_one() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f1=4 f2=2", json!({}));
    let set = |name, cpus| json!({"name": name, "template": {"spec": {"containers": [{"resources": {"requests": {"cpu": cpus}}}]}}});
    fixture.submit(job("w", "a", 0).with(json!({"spec": {"podSets": [set("small", 2), set("large", 4)]}})));
    assert_eq!(fixture.placed()["w"], "f2");
}

#[test]
fn the_jobs_resource_counts_workloads_whatever_their_size() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "", json!({"resourceGroups": [group("jobs", "slots=5"), group("cpu", "f=100")]}));
    fixture.queue("b", "", json!({"resourceGroups": [group("jobs", "slots=1")]}));
    for index in 0..8 {
        fixture.submit(job(&format!("w{index}"), "a", 1).pod_set(json!({"count": 3})));
    }
    fixture.edit("w0", |workload| {
        workload.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count: 2 }]
    });
    fixture.settle();
    assert_eq!((fixture.running().len(), fixture.usage("a")), (6, ["6".into(), "1".into()]));
}

#[test]
fn very_large_quantities_stay_exact() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("huge", "f=2E", json!({}));
    fixture.queue("twin", "f=2E", json!({}));
    fixture.queue("small", "f=10", json!({"cohortName": null}));
    fixture.submit(job("three", "huge", 3));
    fixture.submit(job("one", "twin", 1));
    fixture.submit(job("absurd", "small", "8P").pod_set(json!({"count": 2000})));
    fixture.submit(job("largest", "huge", "1000000E").pod_set(json!({"count": i32::MAX})));
    assert_eq!(fixture.running(), ["one", "three"]);
    assert_eq!(["huge", "twin", "small"].map(|queue| fixture.usage(queue)[0].clone()), ["3", "1", "0"]);
    assert!(fixture.message("absurd").contains("gives at most 10 and it needs 16E cpu"));
}

#[test]
fn a_queue_whose_quota_is_lowered_keeps_its_jobs_and_admits_no_more() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=8", json!({}));
    fixture.queue("b", "f=2", json!({}));
    fixture.submit(job("old", "a", 8));
    fixture.queue("a", "other=8", json!({}));
    fixture.submit(job("new", "b", 1));
    assert_eq!(fixture.running(), ["old"], "its usage of a flavor that is no longer listed counts in the cohort");
    fixture.finish("old");
    assert_eq!(fixture.running(), ["new"]);
}

#[test]
fn a_cohort_cycle_stops_its_queues_until_it_is_opened() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=1", json!({}));
    fixture.queue("b", "f=1", json!({"cohortName": "other"}));
    fixture.apply("Cohort", "all", json!({"spec": {"parentName": "other"}}));
    fixture.submit(job("first", "a", 2));
    fixture.apply("Cohort", "other", json!({"spec": {"parentName": "all"}}));
    fixture.submit(job("second", "b", 2));
    assert_eq!(fixture.status("b").conditions[0].reason, "CohortCycle");
    fixture.finish("first");
    assert!(fixture.running().is_empty());
    fixture.apply("Cohort", "other", json!(null));
    fixture.settle();
    assert_eq!(fixture.running(), ["second"]);
}

#[test]
fn past_usage_puts_the_lighter_local_queue_first() {
    let mut fixture =
        QueueingFixture::with_config("admissionFairSharing: {usageHalfLifeTime: 10m, usageSamplingInterval: 1m}");
    fixture.queue("a", "f=2", json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    fixture.apply("LocalQueue", "light", json!({"spec": {"clusterQueue": "a"}}));
    fixture.add(job("heavy1", "a", 1).priority(9));
    fixture.add(job("heavy2", "a", 1).priority(9));
    fixture.submit(job("light1", "light", 1));
    assert_eq!(fixture.running(), ["heavy1", "light1"], "an admission counts at once");
    fixture.finish("light1");
    fixture.submit(job("heavy3", "a", 1).priority(9));
    fixture.submit(job("light2", "light", 1));
    fixture.wait(600);
    fixture.finish("heavy1");
    assert_eq!(fixture.running(), ["heavy2", "light2"]);

    let key = super::model::NamespacedName { namespace: "team".into(), name: "a".into() };
    let score = |fixture: &QueueingFixture| fixture.queues.local_report(&key).unwrap().past_usage.unwrap().0;
    assert!((1.0..1.1).contains(&score(&fixture)), "half of 2 CPUs after one half-life, not {}", score(&fixture));
    for name in ["heavy3", "heavy2", "light2"] {
        fixture.finish(name);
    }
    fixture.wait(6 * 3600);
    assert_eq!(score(&fixture), 0.0);
}

/// An 8-GPU job that can use only flavor a, among overlapping 1-GPU jobs for a; and a late one for b.
fn large_job_among_small_ones(queue: Value) -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    fixture.queue("q", "", json!({"resourceGroups": [group("example.com/gpu", "a=8 b=8")]}));
    fixture.apply("ClusterQueue", "q", queue);
    for name in ["a", "b"] {
        fixture.apply("ResourceFlavor", name, json!({"spec": {"nodeLabels": {"pool": name}}}));
    }
    let gpus = |name, count, pool| {
        job(name, "q", 0).requests(json!({"example.com/gpu": count})).pod(json!({"nodeSelector": {"pool": pool}}))
    };
    fixture.submit(gpus("small1", 1, "a"));
    fixture.submit(gpus("large", 8, "a"));
    fixture.submit(gpus("small2", 1, "a"));
    fixture.wait(120);
    fixture.submit(gpus("small3", 1, "a"));
    fixture.submit(gpus("on-b", 1, "b"));
    fixture
}

#[test]
fn a_large_job_says_since_when_it_is_overtaken() {
    let fixture = large_job_among_small_ones(json!({}));
    assert_eq!(fixture.running(), ["on-b", "small1", "small2", "small3"]);
    assert!(fixture.message("large").contains("Later jobs have been overtaking it since 2030-01-01T00:00:03Z"));
}

#[test]
fn a_strict_queue_names_the_job_ahead() {
    let fixture = large_job_among_small_ones(json!({"spec": strategy("StrictFIFO")}));
    assert_eq!(fixture.running(), ["small1"]);
    assert!(fixture.message("on-b").starts_with("Waiting behind Workload large in ClusterQueue q"));
}

#[test]
fn the_starvation_guard_holds_only_the_flavor_that_is_needed() {
    let mut fixture =
        large_job_among_small_ones(json!({"metadata": {"annotations": {"berth.dev/starvation-guard": "1m"}}}));
    assert_eq!(fixture.running(), ["on-b", "small1", "small2"]);
    assert!(fixture.message("small3").contains("holds flavor a for Workload large"));
    let mut given_up = fixture.restarted();
    fixture.finish("small1");
    fixture.finish("small2");
    assert_eq!(fixture.running(), ["large", "on-b"]);
    fixture.wait(2);
    assert!(fixture.message("small3").starts_with("Waiting for quota"));

    given_up.settle();
    given_up.delete("large");
    given_up.settle();
    assert!(given_up.running().contains(&"small3"));
}
