use serde_json::{Value, json};

use super::*;

fn read<T: serde::de::DeserializeOwned>(base: &Value, change: &Value) -> T {
    let mut object = base.clone();
    json_patch::merge(&mut object, change);
    serde_json::from_value(object).unwrap()
}

/// Each row is a merge patch and what the problems must contain; "" means that there are none.
#[track_caller]
fn check<T: serde::de::DeserializeOwned>(base: &Value, rows: Value, rules: impl Fn(&T) -> Problems) {
    for row in [json!([{}, ""])].iter().chain(rows.as_array().unwrap()) {
        let (found, expected) = (rules(&read(base, &row[0])).to_string(), row[1].as_str().unwrap());
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{}: {found:?}", row[0]);
    }
}

fn groups(quota: Value) -> Value {
    let cpu: Value = read(&json!({"name": "cpu", "nominalQuota": 4}), &quota);
    json!([{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [cpu]}]}])
}

#[test]
fn cluster_queues() {
    let base = json!({"spec": {"cohortName": "all", "resourceGroups": groups(json!({}))}});
    let quota = |quota| json!({"spec": {"resourceGroups": groups(quota)}});
    let twice = [groups(json!({}))[0].clone(), groups(json!({}))[0].clone()];
    let swapped = json!([{"coveredResources": ["a", "b"], "flavors": [
        {"name": "f", "resources": [{"name": "b", "nominalQuota": 1}, {"name": "a", "nominalQuota": 1}]},
    ]}]);
    let on = |flavor| json!({"admissionChecks": [{"name": "c", "onFlavors": [flavor]}]});
    let rows = json!([
        [quota(json!({"nominalQuota": "2E", "borrowingLimit": 0, "lendingLimit": "4000m"})), ""],
        [quota(json!({"nominalQuota": -1})), "resources[0].nominalQuota: -1 is negative"],
        [quota(json!({"nominalQuota": "1e40"})), "is too large"],
        [quota(json!({"lendingLimit": "4001m"})), "lendingLimit: is more than there is to lend; use at most 4"],
        [{"spec": {"cohortName": null, "resourceGroups": groups(json!({"borrowingLimit": 1}))}}, "set spec.cohortName"],
        [{"spec": {"resourceGroups": twice}}, "resourceGroups[1].coveredResources[0]: \"cpu\" is covered twice"],
        [{"spec": {"resourceGroups": twice}}, "resourceGroups[1].flavors[0].name: \"plain\" is listed twice"],
        [{"spec": {"resourceGroups": swapped}}, "list a, b, in that order"],
        [{"spec": {"fairSharing": {"weight": 0}}}, ""],
        [{"spec": {"fairSharing": {"weight": "1n"}}}, "spec.fairSharing.weight"],
        [{"spec": {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}}, "[0].operator"],
        [{"spec": {"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}}, "needs reclaimWithinCohort"],
        [{"spec": {"flavorFungibility": {"preference": "BorrowingOverPreemption"}}}, "flavorFungibility.preference"],
        [{"spec": {"admissionChecksStrategy": on("plain")}}, ""],
        [{"spec": {"admissionChecksStrategy": on("spot")}}, "\"spot\" is not a flavor of this queue"],
        [{"spec": {"concurrentAdmissionPolicy": {}}}, "concurrent admission"],
        [{"metadata": {"annotations": {"berth.dev/min-run-time": "10m"}}}, ""],
        [{"metadata": {"annotations": {"berth.dev/starvation-guard": "10"}}}, "is not a duration"],
    ]);
    check(&base, rows, cluster_queue);
}

#[test]
fn cohorts_may_lend_more_than_their_own_quota() {
    let base = json!({"spec": {"parentName": "root", "resourceGroups": groups(json!({"lendingLimit": 9}))}});
    check(&base, json!([[{"spec": {"parentName": null}}, "set spec.parentName"]]), cohort);
}

#[test]
fn flavors() {
    let taint = json!({"key": "spot", "effect": "NoSchedule"});
    let tolerate = |toleration| json!({"spec": {"tolerations": [toleration]}});
    let rows = json!([
        [{"spec": {"nodeLabels": {"a b": "c"}}}, "spec.nodeLabels: \"a b\" is not valid"],
        [{"spec": {"nodeLabels": {"a": "-"}}}, "spec.nodeLabels[a]"],
        [{"spec": {"nodeTaints": [taint, taint]}}, "spec.nodeTaints[1]: an earlier taint"],
        [tolerate(json!({"operator": "Exists"})), ""],
        [tolerate(json!({"value": "a"})), "tolerations[0].key"],
        [tolerate(json!({"key": "a", "operator": "Exists", "value": "a"})), "tolerations[0].value"],
        [tolerate(json!({"key": "a", "operator": "Gt"})), "tolerations[0].operator"],
        [tolerate(json!({"key": "a", "effect": "Evict"})), "tolerations[0].effect"],
        [tolerate(json!({"key": "a", "tolerationSeconds": 1})), "tolerations[0].tolerationSeconds"],
        [{"spec": {"topologyName": "racks"}}, "spec.nodeLabels: topologyName needs"],
    ]);
    check(&json!({}), rows, resource_flavor);

    let in_racks = json!({"spec": {"topologyName": "racks", "nodeLabels": {"pool": "a"}}});
    let rows = json!([
        [{"spec": {"nodeLabels": {"pool": "b"}, "tolerations": [{"operator": "Exists"}]}}, ""],
        [{"spec": {"topologyName": "rows"}}, "spec.topologyName: cannot change"],
        [{"spec": {"topologyName": null}}, "spec.topologyName: cannot change"],
    ]);
    check(&in_racks, rows, |new| resource_flavor_update(new, &read(&in_racks, &json!({}))));
}

fn template(requests: Value) -> Value {
    json!({"spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]}})
}

fn a_job(suspend: bool) -> Value {
    json!({
        "metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}},
        "spec": {"suspend": suspend, "parallelism": 4, "template": template(json!({"cpu": "1"}))},
    })
}

fn label(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}})
}

fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}})
}

#[test]
fn new_jobs() {
    let rows = json!([
        [label("queue-name", Some("Team_A")), "queue-name]: \"Team_A\" is not valid"],
        [label("max-exec-time-seconds", Some("0")), "max-exec-time-seconds"],
        [label("max-exec-time-seconds", Some("4294967297")), "max-exec-time-seconds"],
        [annotation("job-min-parallelism", "3"), ""],
        [annotation("job-min-parallelism", "4"), "below the Job's count of pods, 4"],
        [annotation("job-completions-equal-parallelism", "yes"), "must be \"true\" or \"false\""],
        [annotation("job-completions-equal-parallelism", "true"), "needs completionMode: Indexed"],
        [annotation("elastic-job", "true"), ""],
        [{"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true", "kueue.x-k8s.io/job-min-parallelism": "3"}}}, "cannot be partly admitted"],
        [annotation("admission-gated-by", "example.com/a, example.com/b"), ""],
        [annotation("admission-gated-by", "example.com/a,"), "admission-gated-by"],
        [{"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}, "MultiKueue"],
        [{"spec": {"template": annotation("podset-required-topology", "a rack")}}, "podset-required-topology]"],
        [{"spec": {"template": {"spec": {"resourceClaims": [{"name": "gpu"}]}}}}, "either resourceClaimTemplateName"],
        [{"spec": {"template": template(json!({"cpu": "1e40"}))}}, "containers[0].resources.requests[cpu]"],
    ]);
    check(&a_job(true), rows, job);
}

#[test]
fn edited_jobs() {
    for (suspend, frozen) in [(true, ""), (false, "cannot change while the job runs")] {
        let old = read(&a_job(suspend), &json!({}));
        let rows = json!([
            [label("queue-name", Some("other")), frozen],
            [label("queue-name", None), frozen],
            [label("priority-class", Some("high")), frozen],
            [label("max-exec-time-seconds", Some("5")), frozen],
            [label("prebuilt-workload-name", Some("w")), frozen],
            [{"spec": {"parallelism": 9}}, ""],
            [annotation("admission-gated-by", "example.com/a"), "only at creation"],
        ]);
        check(&a_job(suspend), rows, |new| job_update(new, &old, false));
    }
    let base: Value =
        read(&read(&a_job(false), &label("priority-class", Some("low"))), &annotation("job-min-parallelism", "4"));
    let rows = json!([
        [label("priority-class", Some("high")), ""],
        [label("priority-class", None), "cannot be removed"],
        [{"spec": {"parallelism": 9}}, "spec.parallelism"],
        [read::<Value>(&label("queue-name", None), &json!({"spec": {"suspend": true}})), "has a default queue"],
    ]);
    check(&base, rows, |new| job_update(new, &read(&base, &json!({})), true));
}

fn admitted_workload() -> Value {
    let true_condition = |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({
        "spec": {"queueName": "q", "podSets": [{"count": 4, "template": template(json!({"cpu": "0.5"}))}]},
        "status": {
            "conditions": [true_condition("QuotaReserved"), true_condition("Admitted")],
            "admission": {"clusterQueue": "cq", "podSetAssignments": [{"count": 4, "resourceUsage": {"cpu": "2", "jobs": "1"}}]},
            "reclaimablePods": [{"name": "main", "count": 1}],
        },
    })
}

#[test]
fn workloads() {
    let set =
        |change| json!({"spec": {"podSets": [read::<Value>(&admitted_workload()["spec"]["podSets"][0], &change)]}});
    let assign = |assignments| json!({"status": {"admission": {"podSetAssignments": assignments}}});
    // No QuotaReserved condition is needed for these to be checked.
    let slice = |values: Value, counts: Value| {
        let slices = [json!({"domainCount": 2, "valuesPerLevel": values, "podCounts": counts})];
        let sets = [json!({"topologyAssignment": {"levels": ["rack"], "slices": slices}})];
        json!({"status": {"conditions": [], "admission": {"podSetAssignments": sets}}})
    };
    let racks = |roots: &[&str]| json!([{"individual": {"roots": roots}}]);
    let rows = json!([
        [slice(racks(&["a", "b"]), json!({"individual": [1, 3]})), ""],
        [slice(json!([{"universal": "a"}, {"universal": "b"}]), json!({"universal": 2})), "one entry for each of the 1 levels"],
        [slice(racks(&["a"]), json!({"universal": 2})), "valuesPerLevel[0].individual.roots: must have domainCount entries, 2"],
        [slice(racks(&["a", "b"]), json!({"individual": [4]})), "podCounts.individual: must have domainCount entries"],
        [slice(racks(&["a", "b"]), json!({})), "podCounts: must have either universal or individual"],
        [slice(json!([{}]), json!({"universal": 2})), "valuesPerLevel[0]: must have either"],
        [{"spec": {"preemptionGates": [{"name": "kueue.x-k8s.io/multikueue"}]}}, ""],
        [set(json!({"minCount": 5})), "minCount: must be at most count, 4"],
        [set(json!({"template": template(json!({"pods": 1}))})), "requests[pods]"],
        [set(json!({"template": template(json!({"cpu": "-1"}))})), "is negative"],
        [set(json!({"template": {"spec": {"containers": "many"}}})), "podSets[0].template: spec.containers"],
        [set(json!({"template": {"metadata": {"labels": {"a": "b c"}}}})), "template.metadata.labels[a]"],
        [set(json!({"topologyRequest": {"podIndexLabel": "index"}})), ""],
        [set(json!({"topologyRequest": {"podSetSliceSize": 1}})), "topologyRequest: kueue.x-k8s.io/podset-slice-size"],
        [{"status": {"admission": null}}, "must be set while QuotaReserved"],
        [assign(json!([])), "one entry for each pod set"],
        [assign(json!([{"name": "other"}])), "there is no pod set \"other\"; use one of: main"],
        [assign(json!([{"count": 4, "resourceUsage": {"cpu": "1001m"}}])), "multiple of count"],
        [{"status": {"reclaimablePods": [{"name": "main", "count": 5}]}}, "at most the pod set's count"],
        [{"status": {"clusterName": "worker"}}, "MultiKueue"],
    ]);
    check(&admitted_workload(), rows, workload);

    let respelt = json!({"metadata": {"creationTimestamp": null}, "spec": template(json!({"cpu": "500m"}))["spec"]});
    let rows = json!([
        [set(json!({"count": 3})), ""],
        [set(json!({"count": 5})), "spec.podSets[0]: cannot change"],
        [set(json!({"template": respelt})), ""],
        [set(json!({"template": template(json!({"cpu": "1"}))})), "spec.podSets[0]: cannot change"],
        [{"spec": {"priority": 7, "active": false}}, ""],
        [{"spec": {"queueName": "other"}}, "spec.queueName"],
        [{"spec": {"maximumExecutionTimeSeconds": 5}}, "spec.maximumExecutionTimeSeconds"],
        [{"spec": {"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "a"}}}, "priorityClassRef"],
        [{"status": {"reclaimablePods": []}}, "keep \"main\" at 1 or more"],
        [assign(json!([{"count": 4, "resourceUsage": {"cpu": "2000m", "jobs": "1"}}])), ""],
        [{"status": {"admission": {"clusterQueue": "other"}}}, "but not edited"],
        [{"status": {"admission": null, "conditions": [], "reclaimablePods": []}}, ""],
    ]);
    check(&admitted_workload(), rows, |new| workload_update(new, &read(&admitted_workload(), &json!({}))));
}
