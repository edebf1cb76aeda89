//! How a StatefulSet or a LeaderWorkerSet is split into Workloads.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{JobsFixture, true_condition};
use crate::api::kueue::{Framework, framework};
use crate::jobs::Integration;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{
    JobAction, PodEdit, QueueMembership, ReconcileContext, reconcile_parent, workloads_of_parent,
};
use crate::jobs::workload::JobWorkload;

/// The next step for a parent that was admitted as `before` and now is `after`, with gated pods of these ordinals.
fn next(known: &'static Framework, before: Value, after: Value, ordinals: &[i32]) -> String {
    let (fixture, kind) = (JobsFixture::new(json!({})), Integration::built_in(known));
    let now = "2026-01-01T00:00:00Z".parse().unwrap();
    let context = ReconcileContext {
        integration: &kind,
        config: &fixture.config,
        definitions: &fixture.flavor,
        now,
        fresh: true,
    };
    let read = |spec: Value| {
        let metadata = json!({"name": "set", "uid": "u", "labels": {"kueue.x-k8s.io/queue-name": "q"}});
        let mut object = json!({"metadata": metadata, "spec": spec});
        kind.suspend(&mut object);
        kind.read(&object, None)
    };
    let admitted = workloads_of_parent(&read(before), &context).unwrap().into_iter().map(|mut workload| {
        let conditions = [true_condition("QuotaReserved", "QuotaReserved"), true_condition("Admitted", "Admitted")];
        workload.status = serde_json::from_value(json!({"admission": {}, "conditions": conditions})).unwrap();
        JobWorkload::of(Arc::new(workload))
    });
    let pods = ordinals.iter().map(|ordinal| {
        let metadata = json!({
            "name": format!("set-{ordinal}"),
            "labels": {"leaderworkerset.sigs.k8s.io/name": "set"},
            "annotations": {"kueue.x-k8s.io/pod-suspending-parent": known.kind.to_lowercase()},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set", "uid": "u", "controller": true}],
        });
        let mut pod = json!({"metadata": metadata, "spec": {}});
        Integration::built_in(&framework::POD).suspend(&mut pod);
        GatedPod::read(&pod).unwrap()
    });
    let (workloads, pods): (Vec<_>, Vec<_>) = (admitted.collect(), pods.collect());
    let (workloads, pods): (Vec<_>, Vec<_>) = (workloads.iter().collect(), pods.iter().collect());
    let name = |(PodEdit::Patch { id, .. } | PodEdit::Stop { id, .. }): &PodEdit| id.name.to_string();
    let stem = |name: &str| name.rsplit_once('-').unwrap().0.to_owned();
    match reconcile_parent(&read(after), QueueMembership::Queued, &pods, &workloads, &context).action {
        JobAction::CreateWorkload(new) => {
            format!("create {} of {}", stem(&new.metadata.name.unwrap()), new.spec.pod_sets[0].count)
        }
        JobAction::PatchWorkload { status: true, patch, .. } => patch["status"]["conditions"][0]["reason"].to_string(),
        JobAction::PatchWorkload { patch, .. } => format!("resize to {}", patch["spec"]["podSets"][0]["count"]),
        JobAction::DeleteWorkload { id, .. } => format!("delete {}", stem(&id.name)),
        JobAction::EditPods(edits) => format!("start {}", edits.iter().map(name).collect::<Vec<_>>().join(" ")),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_stateful_set_grows_by_a_second_workload_unless_it_must_stay_together() {
    let plain = |replicas| json!({"replicas": replicas, "template": {}});
    let racked = |replicas| {
        let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
        json!({"replicas": replicas, "template": {"metadata": {"annotations": annotations}}})
    };
    let from_seven = || json!({"replicas": 2, "ordinals": {"start": 7}, "template": {}});
    for (before, after, ordinals, expected) in [
        (plain(2), plain(2), &[][..], "Nothing"),
        (plain(2), plain(5), &[0, 1, 2], "start set-0 set-1"),
        (plain(2), plain(5), &[2], "create statefulset-set-2 of 3"),
        (plain(5), plain(2), &[], "resize to 2"),
        (plain(2), plain(0), &[], r#""OnHold""#),
        (racked(2), racked(5), &[], "delete statefulset-set"),
        (from_seven(), from_seven(), &[0, 7, 8, 9], "start set-7 set-8"),
        (plain(2), plain(i32::MAX), &[i32::MAX], "create statefulset-set-2 of 2147483645"),
    ] {
        assert_eq!(next(&framework::STATEFUL_SET, before, after, ordinals), expected);
    }
}

#[test]
fn a_leader_worker_set_has_a_workload_for_each_replica_and_each_surge() {
    let set = |replicas| json!({"replicas": replicas, "leaderWorkerTemplate": {"size": 4, "workerTemplate": {}}});
    for (replicas, ordinals, expected) in [
        (2, &[1][..], "start set-1"),
        (3, &[], "create leaderworkerset-set-2 of 4"),
        (2, &[2], "create leaderworkerset-set-2 of 4"),
        (1, &[], "delete leaderworkerset-set-1"),
    ] {
        assert_eq!(next(&framework::LEADER_WORKER_SET, set(2), set(replicas), ordinals), expected);
    }
}
