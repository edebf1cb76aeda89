use serde_json::{Value, json};

use super::check_state::check_state;
use super::request::{ProvisioningRequest, compose, request_name};
use crate::api::kueue::{CheckState, ProvisioningRequestConfigSpec, Workload};
use crate::controller::object_cache::CachedObjects;

const THEN: &str = "2026-01-01T00:00:00Z";

fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn holding(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": kind, "message": kind, "lastTransitionTime": THEN})
}

/// Three pod sets: two that differ only in their image, and one without a GPU.
fn workload(retries: i32, admitted: bool) -> Workload {
    let set = |name, image, resource: &str, count| {
        let container = json!({"name": "app", "image": image, "resources": {"limits": {resource: 1}}});
        json!({"name": name, "count": count, "template": {"spec": {"containers": [container]}}})
    };
    read(json!({
        "metadata": {"name": "train", "annotations": {"provreq.kueue.x-k8s.io/ttl": "5"}},
        "spec": {"podSets": [set("a", "x", "example.com/gpu", 2), set("b", "y", "example.com/gpu", 3), set("c", "x", "cpu", 1)]},
        "status": {
            "conditions": if admitted { vec![holding("QuotaReserved"), holding("Admitted")] } else { Vec::new() },
            "admission": {"podSetAssignments": [{"name": "a"}, {"name": "b"}, {"name": "c"}]},
            "admissionChecks": [{
                "name": "nodes",
                "state": if admitted { "Ready" } else { "Pending" },
                "message": "",
                "lastTransitionTime": THEN,
                "retryCount": retries,
            }],
        },
    }))
}

fn config(policy: Option<&str>) -> ProvisioningRequestConfigSpec {
    read(json!({
        "provisioningClassName": "queued",
        "parameters": {"ttl": "1", "zone": "z"},
        "managedResources": ["example.com/gpu"],
        "retryStrategy": {"backoffMaxSeconds": 200},
        "podSetMergePolicy": policy,
    }))
}

#[test]
fn pod_sets_are_merged_as_the_policy_says() {
    for (policy, counts) in [
        (None, json!([2, 3])),
        (Some("IdenticalPodTemplates"), json!([2, 3])),
        (Some("IdenticalWorkloadSchedulingRequirements"), json!([5])),
    ] {
        let (templates, request) =
            compose("r", &workload(0, false), &config(policy), &CachedObjects::default()).unwrap();
        let requested: Vec<_> =
            request["spec"]["podSets"].as_array().unwrap().iter().map(|set| &set["count"]).collect();
        assert_eq!(json!(requested), counts);
        assert_eq!(request["spec"]["parameters"], json!({"ttl": "5", "zone": "z"}));
        assert_eq!(
            templates[0]["template"]["spec"]["containers"][0]["resources"]["requests"],
            json!({"example.com/gpu": "1"})
        );
    }
}

#[test]
fn the_autoscalers_conditions_decide_the_check() {
    use CheckState::*;
    for (conditions, retries, admitted, state, delay) in [
        (&["Accepted"][..], 0, false, Pending, None),
        (&["Provisioned"], 0, false, Ready, None),
        (&["Failed"], 0, false, Retry, Some(60)),
        (&["Failed"], 1, false, Retry, Some(120)),
        (&["Failed"], 2, false, Retry, Some(200)),
        (&["Failed"], 3, false, Rejected, None),
        (&["Failed"], i32::MAX, false, Rejected, None),
        (&["Provisioned", "BookingExpired"], 0, false, Retry, Some(60)),
        (&["Provisioned", "BookingExpired"], 0, true, Ready, None),
        (&["Provisioned", "CapacityRevoked"], 0, true, Rejected, None),
    ] {
        let request: ProvisioningRequest =
            read(json!({"status": {"conditions": conditions.iter().map(|kind| holding(kind)).collect::<Vec<_>>()}}));
        let workload = workload(retries, admitted);
        let found = check_state(&workload, &workload.status.admission_checks[0], &config(None), &request);
        assert_eq!((found.state, found.requeue_after_seconds), (state, delay), "{conditions:?} after {retries}");
    }
}

#[test]
fn long_names_fit_and_stay_distinct() {
    let mut workload = workload(0, false);
    workload.metadata.name = Some("w".repeat(253));
    let names = [1, 2].map(|attempt| request_name(&workload, "nodes", attempt));
    assert!(names[0] != names[1] && names[0].len() == 253);
}
