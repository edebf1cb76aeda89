use serde_json::{Value, json};

use super::{
    gang, input, job, kueue, node, of_class, pod_spec, priority_class, queue, racks, settled, with, workload_of,
};
use crate::analysis::explain::{Explanation, JobState, StageStatus, explain, explain_without_workload};
use crate::analysis::node_map::{allocations, node_rows};
use crate::analysis::{ClusterModel, RawManifest, ReadPermissions, ResourceKind, WorkloadPhase};

fn why(cluster: &ClusterModel, job: &str) -> Explanation {
    let key = workload_of(cluster, job);
    let mut cluster = cluster.clone();
    // As `berth why` reads it. Only its completion mode matters.
    cluster.put(RawManifest::of(&with(super::job(job, "main", 1, 1), json!({"metadata": {"namespace": "team"}}))));
    let snapshot = cluster.snapshot();
    let mut explanation = explain(&snapshot, &key, None).unwrap();
    if let Some(found) = super::suggestions_for(&snapshot, &key) {
        explanation.add_suggestions(found);
    }
    explanation
}

/// The first sentence of each.
fn suggestions(explanation: &Explanation) -> Vec<&str> {
    explanation.remedies.iter().map(|it| it.text.split_inclusive(". ").next().unwrap().trim_end()).collect()
}

fn stuck_at(explanation: &Explanation) -> Vec<(&str, StageStatus)> {
    explanation
        .stages
        .iter()
        .filter(|it| matches!(it.mark, StageStatus::Waiting | StageStatus::Blocked))
        .map(|it| (it.name, it.mark))
        .collect()
}

#[test]
fn a_shortage_has_its_numbers_its_position_and_the_smallest_changes() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let classes =
        [("low", 1), ("middle", 5), ("high", 9), ("top", 99)].map(|(name, value)| priority_class(name, value)).to_vec();
    let jobs =
        vec![of_class(job("runs", "main", 1, 12), "middle"), job("ahead", "main", 1, 9), job("mine", "main", 4, 3)];
    let explanation =
        why(&settled(&[queue("main", 20, preempts), queue("spare", 12, json!({})), classes, jobs].concat()), "mine");
    assert_eq!((explanation.state, stuck_at(&explanation)), (JobState::NotNow, vec![("Quota", StageStatus::Waiting)]));
    assert!(explanation.message.contains("flavor standard had 8 of the 12 cpu free"), "{}", explanation.message);
    assert_eq!(explanation.place.as_ref().map(|it| (it.position, it.of)), Some((2, Some(2))));
    let expected = [
        "Run 2 pods at once.",
        "Ask for 2 cpu in container app.",
        "Give it the WorkloadPriorityClass high (9).",
        "Move it to LocalQueue spare.",
        "Raise the cpu quota of flavor standard in ClusterQueue main to 36.",
    ];
    assert_eq!(suggestions(&explanation), expected);
    assert!(explanation.remedies[2].text.contains("It preempts Job/runs in team."));
    assert!(
        explanation.remedies.iter().all(|it| !it.tried && it.text.ends_with("it is unknown whether its pods fit."))
    );
    assert_eq!(
        explanation.remedies[0].commands,
        [r#"kubectl patch -n team job.batch/mine --type merge -p '{"spec":{"parallelism":2}}'"#]
    );
}

#[test]
fn plain_obstacles_are_cleared_one_after_the_other() {
    let tainted = kueue("ResourceFlavor", "standard", json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    let cases: [(Vec<Value>, &str, &str, &str); 5] = [
        (queue("main", 9, json!({"stopPolicy": "Hold"})), "main", "Queue", "Resume ClusterQueue main."),
        (queue("main", 9, json!({})), "mian", "Queue", "Move it to LocalQueue main."),
        (queue("main", 9, json!({}))[1..].to_vec(), "main", "Queue", "Create the ResourceFlavor standard."),
        (
            [queue("main", 9, json!({})), vec![tainted]].concat(),
            "main",
            "Flavor",
            "Tolerate the taint spot:NoSchedule.",
        ),
        (
            queue("main", 3, json!({"namespaceSelector": null})),
            "main",
            "Queue",
            "Open ClusterQueue main to all namespaces, and run 1 pod at once.",
        ),
    ];
    for (setup, queue, stage, suggestion) in cases {
        let explanation = why(&settled(&[setup, vec![job("mine", queue, 2, 2)]].concat()), "mine");
        assert_eq!(
            (explanation.state, stuck_at(&explanation), suggestions(&explanation)[0]),
            (JobState::Never, vec![(stage, StageStatus::Blocked)], suggestion)
        );
    }
}

#[test]
fn a_gang_that_fits_no_rack_gets_smaller_pods_or_a_looser_request() {
    let explanation = why(&settled(&[racks(), vec![gang("mine", 5)]].concat()), "mine");
    assert_eq!(
        (explanation.state, stuck_at(&explanation)),
        (JobState::Never, vec![("Topology", StageStatus::Blocked)])
    );
    let loosen = "Use kueue.x-k8s.io/podset-preferred-topology in place of kueue.x-k8s.io/podset-required-topology.";
    assert_eq!(suggestions(&explanation), ["Ask for 4 cpu in container app.", loosen]);
}

#[test]
fn a_pod_shows_where_it_nearly_fits_and_the_map_shows_the_stranded_capacity() {
    let pod = |name: &str, node: Option<&str>| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": name}, "spec": with(pod_spec(5), json!({"nodeName": node}))});
    let held = |name: &str, cpus| json!({"namespace": "team", "name": name, "state": "Admitted", "containers": {"app": {"cpus": cpus}}});
    let mut objects = [node("n", "r"), vec![pod("a", Some("n")), pod("b", Some("n")), pod("mine", None)]].concat();
    objects[1]["spec"]["pods"] = json!({"a": held("a", "1-5"), "b": held("b", "8-12")});
    let mut cluster = input(&objects).cluster;
    let mut snapshot = cluster.snapshot();
    let explanation = explain_without_workload(&snapshot, &ResourceKind::Pod.key("team", "mine"), &objects[4]);
    assert_eq!((explanation.state, explanation.nodes[0].nearness), (JobState::NotNow, 0.8), "{}", explanation.message);
    assert_eq!(suggestions(&explanation), ["Ask for 3 cpu in container app."]);
    assert!(explanation.remedies[0].text.ends_with("must be created again. It then fits on n."));

    let row = node_rows(&mut snapshot).remove(0);
    let free: Vec<_> = row.numa_nodes.iter().map(|numa| (numa.room[0].free, numa.room[0].stranded)).collect();
    assert_eq!((row.zone.as_str(), row.rack.as_str(), free), ("east", "r", vec![(2.0, true), (3.0, true)]));
    let allocated = allocations(&snapshot, "n").unwrap();
    let holders: String = allocated
        .units
        .iter()
        .map(|it| it.holder.map_or(if it.unusable { "x" } else { "." }, |at| &allocated.holders[at].pod))
        .collect();
    assert_eq!(holders, "xaaaaa..bbbbb...");
}

#[test]
fn a_tenant_gets_the_published_reason_and_what_it_suggests() {
    let whole =
        settled(&[queue("main", 20, json!({})), vec![job("runs", "main", 1, 12), job("mine", "main", 4, 3)]].concat());
    let (key, message) = (workload_of(&whole, "mine"), why(&whole, "mine").message);
    let own = |kind: &ResourceKind| {
        (*kind, matches!(kind, ResourceKind::LocalQueue | ResourceKind::Workload).then(|| "team".into()))
    };
    let mut cluster = ClusterModel::new(
        whole.config().clone(),
        whole.now(),
        ReadPermissions {
            limited: ResourceKind::ALL.iter().map(own).collect(),
            lacks_config: true,
            knows_config: false,
        },
    );
    cluster.put_all(
        whole.store().all(ResourceKind::LocalQueue).chain(whole.store().all(ResourceKind::Workload)).cloned().collect(),
    );
    assert!(why(&cluster, "mine").message.contains("has not said yet"));

    let condition = crate::api::kueue::new_condition("QuotaReserved", false, "Pending", &message, whole.now());
    cluster.put(RawManifest::of(&with(
        whole.store().get(ResourceKind::Workload, "team", &key.name).unwrap().value(),
        json!({"status": {"conditions": [condition]}}),
    )));
    let explanation = why(&cluster, "mine");
    assert_eq!(
        (&explanation.message, stuck_at(&explanation), suggestions(&explanation)),
        (&message, vec![("Quota", StageStatus::Waiting)], vec!["Run 2 pods at once."])
    );
    assert!(!explanation.remedies[0].tried && explanation.unseen.contains(&"clusterqueues".into()));
}

#[test]
fn a_trial_that_resumes_a_draining_queue_keeps_what_runs_in_it() {
    let jobs = vec![job("runs", "main", 1, 6), job("mine", "main", 2, 3)];
    let mut cluster = settled(&[queue("main", 9, json!({})), jobs].concat());
    cluster.put(RawManifest::of(&queue("main", 9, json!({"stopPolicy": "HoldAndDrain"}))[1]));
    assert_eq!(suggestions(&why(&cluster, "mine"))[0], "Resume ClusterQueue main, and run 1 pod at once.");
}

#[test]
fn a_snapshot_reflects_every_change_since_the_last() {
    let jobs = vec![job("runs", "main", 1, 6), job("mine", "main", 1, 6)];
    let mut cluster = settled(&[queue("main", 9, json!({})), jobs].concat());
    let key = workload_of(&cluster, "mine");
    assert_eq!(cluster.snapshot().pending_in(&"main".into()), std::slice::from_ref(&key));
    cluster.remove(&ResourceKind::LocalQueue.key("team", "main"));
    assert_eq!(explain(&cluster.snapshot(), &key, None).unwrap().reason, Some("LocalQueueMissing"));
}

#[test]
fn conditions_without_an_admission_are_taken_at_their_word() {
    let now = super::NOW.parse().unwrap();
    let conditions = ["QuotaReserved", "Admitted"].map(|it| crate::api::kueue::new_condition(it, true, "R", "", now));
    let workload = with(kueue("Workload", "w", json!({"podSets": []})), json!({"status": {"conditions": conditions}}));
    assert_eq!(WorkloadPhase::of(&serde_json::from_value(workload).unwrap()), WorkloadPhase::Admitted);
}

#[test]
fn a_pod_beyond_the_admitted_count_is_named_even_if_its_owner_is_unknown() {
    let admitted = settled(&[queue("main", 20, json!({})), vec![job("mine", "main", 2, 1)]].concat());
    let workload = workload_of(&admitted, "mine").name;
    let pod = |name: &str, change: Value| {
        let (labels, annotations) =
            (json!({"kueue.x-k8s.io/podset": "main"}), json!({"kueue.x-k8s.io/workload": workload}));
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": "child", "uid": "child", "controller": true});
        let metadata = json!({
            "namespace": "team", "name": name, "uid": name, "labels": labels, "annotations": annotations,
            "ownerReferences": [owner],
        });
        RawManifest::of(&with(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(1)}),
            change,
        ))
    };
    let bound = json!({"spec": {"nodeName": "n"}});
    for (second, is_surplus) in [
        (json!({}), true),
        (json!({"metadata": {"labels": null}}), true),
        (json!({"status": {"phase": "Failed"}}), false),
        (json!({"metadata": {"annotations": null, "ownerReferences": null}}), false),
        (json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}), false),
    ] {
        let mut cluster = admitted.clone();
        cluster.put_all(vec![
            pod("a", bound.clone()),
            RawManifest::of(&with(pod("b", bound.clone()).value(), second.clone())),
            pod("c", json!({})),
        ]);
        let Explanation { reason, message, .. } = why(&cluster, "mine");
        assert_eq!(reason == Some("OverAdmittedCount"), is_surplus, "{second}: {message}");
        assert_eq!(message.starts_with("Pod c is one more") && message.contains("quota for 2 pods"), is_surplus);
    }
}
