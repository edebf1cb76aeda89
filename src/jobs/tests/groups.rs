//! Single steps for pod groups, and Workloads from manifests.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{JobsFixture, true_condition};
use crate::api::kueue::framework;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{JobAction, PodEdit, ReconcileContext, reconcile_pods};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{Integration, IntegrationRegistry, OfflineJobs};

const NOW: &str = "2026-01-01T00:01:00Z";

fn with(mut base: Value, change: &Value) -> Value {
    json_patch::merge(&mut base, change);
    base
}

fn manifest(name: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/pod-group-name": "group"});
    let annotations = json!({"kueue.x-k8s.io/pod-group-total-count": "2"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "uid": name, "labels": labels, "annotations": annotations},
        "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
    })
}

/// The next step for the pods `a`, `b` and so on, under the admitted Workload of the first two as they were made.
fn next(changes: &[Value], status: &Value) -> String {
    let (fixture, kind) = (JobsFixture::new(json!({})), Integration::built_in(&framework::POD));
    let context = ReconcileContext {
        integration: &kind,
        config: &fixture.config,
        definitions: &fixture.flavor,
        now: NOW.parse().unwrap(),
        fresh: true,
    };
    let read = |(name, change): (&str, &Value)| {
        let mut pod = manifest(name);
        kind.suspend(&mut pod);
        GatedPod::read(&with(pod, change)).unwrap()
    };
    let first = ["a", "b"].map(|name| read((name, &json!({}))));
    let workload = json!(crate::jobs::reconcile::workload_of_pods(&first, &context).unwrap());
    let conditions = [true_condition("QuotaReserved", "QuotaReserved"), true_condition("Admitted", "Admitted")];
    let status = with(json!({"admission": {"clusterQueue": "cq"}, "conditions": conditions}), status);
    let workload =
        JobWorkload::of(Arc::new(serde_json::from_value(with(workload, &json!({"status": status}))).unwrap()));
    let pods: Vec<_> = ["a", "b", "c"].into_iter().zip(changes).map(read).collect();
    let step = reconcile_pods(&pods.iter().collect::<Vec<_>>(), Some(&workload), &context);
    let describe = |edit: &PodEdit| match edit {
        PodEdit::Stop { id, .. } => format!("stop {}", id.name),
        PodEdit::Patch { id, patch } if patch["metadata"].get("finalizers").is_some() => format!("free {}", id.name),
        PodEdit::Patch { id, .. } => format!("start {}", id.name),
    };
    match step.action {
        JobAction::EditPods(edits) => edits.iter().map(describe).collect::<Vec<_>>().join(", "),
        JobAction::PatchWorkload { patch, .. } => patch.to_string(),
        action => format!("{action:?} {:?}", step.event),
    }
}

#[test]
fn a_group_starts_only_the_pods_that_its_workload_has_quota_for() {
    let (gated, running) = (json!({}), json!({"spec": {"schedulingGates": null, "nodeName": "n"}}));
    let ended = |phase| with(running.clone(), &json!({"status": {"phase": phase}}));
    let deleted = |pod: Value, at| with(pod, &json!({"metadata": {"deletionTimestamp": at}}));
    let no_finalizer = json!({"metadata": {"finalizers": []}});
    let larger = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "9"}}}]}});
    let started = json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": "group"}}});
    let not_retriable = json!({"metadata": {"annotations": {"kueue.x-k8s.io/retriable-in-group": "false"}}});
    let stopped = json!({"status": {"conditions": [{"type": "TerminationTarget", "status": "True"}]}});
    let reserved = true_condition("QuotaReserved", "QuotaReserved");
    let evicted = json!({"conditions": [reserved, true_condition("Evicted", "Preempted")]});
    let stopping = json!({"conditions": [reserved, true_condition("Evicted", "Preempted"), true_condition("WaitingForReplacementPods", "Preempted")]});
    let short = json!({"conditions": [reserved, true_condition("Admitted", "Admitted"), true_condition("WaitingForReplacementPods", "PodsFailed")]});
    let admitted = json!({});
    for (pods, status, expected) in [
        (vec![gated.clone(), gated.clone()], &admitted, "start a, start b"),
        (vec![gated.clone(), running.clone(), gated.clone()], &admitted, "stop c"),
        (vec![running.clone(), ended("Failed"), gated.clone()], &admitted, r#""uid":"c""#),
        (vec![running.clone(), ended("Failed"), larger.clone()], &short, "The pod c differs from its group"),
        (vec![running.clone(), with(running.clone(), &larger)], &admitted, "stop b"),
        (vec![running.clone(), with(with(running.clone(), &larger), &started)], &admitted, "Nothing"),
        (vec![running.clone(), ended("Succeeded")], &admitted, "reclaimablePods"),
        (vec![ended("Succeeded"), deleted(ended("Succeeded"), NOW)], &admitted, "2 of 2 pods succeeded"),
        (vec![ended("Succeeded"), with(ended("Failed"), &not_retriable)], &admitted, "1 of 2 pods succeeded"),
        (vec![ended("Succeeded"), with(deleted(ended("Succeeded"), NOW), &stopped)], &short, "reclaimablePods"),
        (vec![running.clone(), deleted(running.clone(), NOW)], &admitted, "free b"),
        (vec![running.clone(), gated.clone()], &evicted, "stop a"),
        (vec![with(deleted(running.clone(), NOW), &no_finalizer)], &stopping, "RequeueAt(2026-01-01T00:01:10Z)"),
        (vec![with(deleted(running.clone(), "2026-01-01T00:00:00Z"), &no_finalizer)], &stopping, r#""admission":null"#),
    ] {
        let found = next(&pods, status);
        assert!(found.contains(expected), "{expected}: {found}");
    }
}

#[test]
fn manifests_give_their_workloads_without_a_cluster() {
    let (fixture, integrations) = (JobsFixture::new(json!({})), IntegrationRegistry::built_in(|_| true));
    let spread = json!({"metadata": {"annotations": {"berth.dev/spread-topology": "zone"}}, "spec": {}});
    let object = |api_version, kind, spec| {
        let metadata = json!({"name": "x", "labels": {"kueue.x-k8s.io/queue-name": "q"}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let job = object("batch/v1", "Job", json!({"parallelism": 4, "template": {}}));
    let group = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": spread}});
    let objects = [manifest("a"), manifest("b")];
    let offline = OfflineJobs { integrations: &integrations, config: &fixture.config, objects: &objects };
    for (object, counts, spread_group) in [
        (manifest("a"), &[2][..], None),
        (object("batch/v1", "CronJob", json!({"jobTemplate": job})), &[4], None),
        (with(job, &json!({"metadata": {"labels": null}})), &[], None),
        (object("apps/v1", "Deployment", json!({"replicas": 2, "template": spread})), &[1, 1], Some("Deployment/x")),
        (object("apps/v1", "StatefulSet", json!({"replicas": 5, "template": {}})), &[5], None),
        (object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", group), &[3, 3], Some("LeaderWorkerSet/x")),
    ] {
        assert_eq!(offline.problems(&object).to_string(), "");
        let workloads = offline.workloads(&object, &fixture.flavor).unwrap();
        assert_eq!(
            workloads.iter().map(|workload| workload.spec.pod_sets[0].count).collect::<Vec<_>>(),
            counts,
            "{object}"
        );
        for workload in workloads {
            let template: Value = workload.spec.pod_sets[0].template.parse().unwrap();
            assert_eq!(template["metadata"]["annotations"]["berth.dev/spread-group"].as_str(), spread_group);
            assert_eq!(workload.spec.queue_name, "q");
        }
    }
    let alone = OfflineJobs { objects: &[], ..offline }.workloads(&manifest("a"), &fixture.flavor);
    assert_eq!(alone.unwrap_err(), "its group has 1 of its 2 pods");
}
