//! Runs the reconcilers against JSON objects that stand for the API server's.

mod cluster;
mod eviction;
mod groups;
mod multi_kueue;
mod parents;
mod random;
mod roles;
mod sizes;
mod topology;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::reconcile::{
    Definitions, JobAction, OwnerState, QueueMembership, ReconcileContext, reconcile_job, reconcile_workload,
};
use super::workload::JobWorkload;
use super::*;
use crate::api::kueue::{PriorityClassKind, ResourceFlavor, framework};

struct JobsFixture {
    kind: Arc<Integration>,
    job: Value,
    workload: Option<Value>,
    membership: QueueMembership,
    config: Config,
    flavor: ResourceFlavor,
}

/// For tests: a cluster in which every flavor is this one, and the priority class `pN` has the value N.
impl Definitions for ResourceFlavor {
    fn flavor(&self, _: &str) -> Option<&ResourceFlavor> {
        Some(self)
    }

    fn priority(&self, _: PriorityClassKind, name: &str) -> Option<i32> {
        name.strip_prefix('p')?.parse().ok()
    }

    fn default_priority_class(&self) -> Option<Name> {
        None
    }
}

fn true_condition(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

impl JobsFixture {
    fn new(change: Value) -> Self {
        let mut job = json!({
            "metadata": {"name": "sample", "uid": "u", "labels": {"kueue.x-k8s.io/queue-name": "q"}},
            "spec": {"suspend": true, "template": {
                "metadata": {"labels": {"controller-uid": "u"}},
                "spec": {"tolerations": [{"key": "own", "novel": 1}], "containers": [{"resources": {"limits": {"cpu": "1"}}}]},
            }},
        });
        json_patch::merge(&mut job, &change);
        let flavor = json!({"spec": {"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot"}]}});
        let flavor = serde_json::from_value(flavor).unwrap();
        let kind = Integration::built_in(&framework::JOB);
        Self { kind, job, workload: None, membership: QueueMembership::Queued, config: Config::default(), flavor }
    }

    /// Takes steps until there are none, and names them.
    fn settle(&mut self) -> Vec<&'static str> {
        let steps: Vec<_> = std::iter::from_fn(|| self.step()).take(20).collect();
        assert!(steps.len() < 20, "it does not settle: {steps:?}");
        steps
    }

    fn step(&mut self) -> Option<&'static str> {
        let job = self.kind.read(&self.job, None);
        let workload =
            self.workload.clone().map(|json| JobWorkload::of(Arc::new(serde_json::from_value(json).unwrap())));
        let now = "2026-01-01T00:01:40Z".parse::<Timestamp>().unwrap();
        let context = ReconcileContext {
            integration: &self.kind,
            config: &self.config,
            definitions: &self.flavor,
            now,
            fresh: true,
        };
        let owned: Vec<_> = workload.iter().filter(|workload| workload.is_owned_by(&job.id.uid)).collect();
        let action = match (reconcile_job(&job, self.membership, &owned, workload.as_ref(), &context).action, &workload)
        {
            (JobAction::Nothing, Some(workload)) => {
                let owner = if job.deleting { OwnerState::Missing } else { OwnerState::Present };
                reconcile_workload(workload, owner, false, &context).action
            }
            (action, _) => action,
        };
        Some(match action {
            JobAction::Nothing | JobAction::RequeueAt(_) | JobAction::Blocked => return None,
            JobAction::Reread | JobAction::EditPods(_) => panic!("{action:?}"),
            JobAction::EditJob(edit) => {
                match &self.kind.integration_type {
                    IntegrationType::Custom(custom) => custom.edit(&mut self.job, None, &edit).unwrap(),
                    _ => self.edit_job(batch_job::patch(&job, &edit)),
                }
                match edit {
                    JobEdit::Suspend | JobEdit::SuspendChild => "suspend",
                    JobEdit::ResetStartTime => "thaw",
                    JobEdit::UpdatePodSets { unsuspend: true, .. } => "start",
                    JobEdit::UpdatePodSets { unsuspend: false, .. } => "restore",
                }
            }
            JobAction::DeleteJob => {
                self.edit_job(json!({"metadata": {"deletionTimestamp": now}}));
                "delete job"
            }
            JobAction::CreateWorkload(workload) => {
                self.workload = Some(json!(workload));
                "create"
            }
            JobAction::PatchWorkload { status, patch, .. } => {
                self.edit_workload(patch);
                if status { "status" } else { "update" }
            }
            JobAction::DeleteWorkload { .. } => {
                self.edit_workload(json!({"metadata": {"deletionTimestamp": now}}));
                "delete"
            }
        })
    }

    fn edit_job(&mut self, patch: Value) {
        json_patch::merge(&mut self.job, &patch);
    }

    fn edit_workload(&mut self, patch: Value) {
        if let Some(workload) = &mut self.workload {
            json_patch::merge(workload, &patch);
        }
        self.workload
            .take_if(|w| w["metadata"]["deletionTimestamp"].is_string() && w["metadata"]["finalizers"] == json!([]));
    }

    fn admit(&mut self, count: i32) {
        let name = self.at("/spec/podSets/0/name");
        let assignment = json!({"name": name.as_str().unwrap_or("main"), "count": count, "flavors": {"cpu": "spot"}});
        let admission = json!({"clusterQueue": "cq", "podSetAssignments": [assignment]});
        let conditions = [true_condition("QuotaReserved", "QuotaReserved"), true_condition("Admitted", "Admitted")];
        self.edit_workload(json!({"status": {"admission": admission, "conditions": conditions}}));
    }

    fn running(change: Value, count: i32) -> Self {
        let mut fixture = Self::new(change);
        assert_eq!(fixture.settle(), ["create"]);
        fixture.admit(count);
        assert_eq!(fixture.settle(), ["start"]);
        fixture.edit_job(json!({"status": {"startTime": "2026-01-01T00:00:00Z"}}));
        fixture
    }

    fn evict(&mut self, reason: &str) {
        let conditions = self.workload.as_mut().unwrap()["status"]["conditions"].as_array_mut().unwrap();
        conditions.push(true_condition("Evicted", reason));
    }

    fn at(&self, pointer: &str) -> Value {
        self.workload.as_ref().and_then(|workload| workload.pointer(pointer)).cloned().unwrap_or_default()
    }

    fn condition(&self, kind: &str) -> String {
        let conditions = self.at("/status/conditions");
        let found = conditions.as_array().into_iter().flatten().find(|condition| condition["type"] == kind);
        found.map(|c| format!("{} {}", c["status"], c["reason"]).replace('"', "")).unwrap_or_default()
    }
}

#[test]
fn workloads_are_named_as_in_kueue() {
    let mut id =
        ObjectId { name: "sample".into(), uid: "11111111-2222-3333-4444-555555555555".into(), ..ObjectId::default() };
    assert_eq!(construct_workload::workload_name(&framework::JOB.resource(), &id), "job-sample-5b05d");
    id.name = format!("{}.{}", "a".repeat(242), "b".repeat(10)).into();
    assert_eq!(
        crate::api::validate::syntax::subdomain(&construct_workload::workload_name(&framework::JOB.resource(), &id)),
        Ok(())
    );
}

#[test]
fn a_whole_life_takes_four_writes() {
    let mut fixture = JobsFixture::running(json!({}), 1);
    fixture.edit_job(json!({"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}));
    assert_eq!(fixture.settle(), ["status", "update"]);
    assert_eq!(
        (fixture.condition("Finished").as_str(), fixture.at("/metadata/finalizers")),
        ("True Succeeded", json!([]))
    );
}

#[test]
fn quota_is_held_until_the_pods_are_gone_and_the_job_is_as_it_was() {
    let change =
        json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "4"}}, "spec": {"parallelism": 10}});
    let mut fixture = JobsFixture::running(change.clone(), 7);
    assert_eq!(fixture.job["spec"]["parallelism"], 7);
    assert_eq!(
        fixture.job["spec"]["template"]["spec"]["tolerations"],
        json!([{"key": "own", "novel": 1}, {"key": "spot"}])
    );
    fixture.edit_job(json!({"status": {"active": 7}}));
    fixture.evict("Preempted");
    assert_eq!(fixture.settle(), ["suspend"]);
    fixture.edit_job(json!({"status": {"active": 0}}));
    assert_eq!(fixture.settle(), ["thaw", "restore", "status"]);
    // The API server drops empty maps.
    fixture
        .edit_job(json!({"spec": {"template": {"metadata": {"annotations": null}, "spec": {"nodeSelector": null}}}}));
    assert_eq!(fixture.job["spec"], JobsFixture::new(change).job["spec"]);
    assert_eq!(
        [fixture.condition("QuotaReserved"), fixture.condition("Requeued")],
        ["False Pending", "True Preempted"]
    );
    assert_eq!(fixture.at("/status/accumulatedPastExecutionTimeSeconds"), 100);
}

#[test]
fn a_partly_admitted_job_gets_its_size_back_when_somebody_else_clears_its_admission() {
    let annotations = json!({"kueue.x-k8s.io/job-min-parallelism": "1"});
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"parallelism": 5}});
    let mut fixture = JobsFixture::running(change, 2);
    fixture.edit_workload(json!({"status": {"admission": null, "conditions": []}}));
    assert_eq!(fixture.settle(), ["suspend", "thaw", "restore"]);
    assert_eq!([fixture.job["spec"]["parallelism"].clone(), fixture.at("/spec/podSets/0/count")], [5, 5]);
}

#[test]
fn an_operators_job_is_suspended_and_restored_in_one_write_unless_it_was_edited() {
    let running = || {
        let mut fixture = JobsFixture::new(json!({}));
        let worker = json!({"template": fixture.job["spec"]["template"]});
        fixture.kind = Integration::built_in(&framework::TF_JOB);
        fixture.job["spec"] = json!({"runPolicy": {"suspend": false}, "tfReplicaSpecs": {"Worker": worker}});
        assert_eq!(fixture.settle(), ["restore", "create"]);
        fixture.admit(1);
        assert_eq!(fixture.settle(), ["start"]);
        fixture.edit_job(json!({"status": {"replicaStatuses": {"Worker": {"active": 1}}}}));
        fixture
    };
    let mut evicted = running();
    assert!(evicted.job.to_string().contains("spot"));
    evicted.evict("Preempted");
    assert_eq!(evicted.settle(), ["restore"]);
    assert!(evicted.job["spec"]["runPolicy"]["suspend"] == true && !evicted.job.to_string().contains("spot"));
    assert_eq!(evicted.condition("QuotaReserved"), "True QuotaReserved");
    evicted.edit_job(json!({"status": null}));
    assert_eq!(evicted.settle(), ["status"]);

    let mut edited = running();
    edited.edit_job(json!({"spec": {"tfReplicaSpecs": {"Worker": {"replicas": 2}}}}));
    assert_eq!(edited.settle(), ["suspend"]);
}

#[test]
fn reclaimable_pods_leave_quota_for_exactly_the_remaining_work() {
    for (parallelism, completions, status, expected) in [
        (4, 6, json!({"succeeded": 2}), Value::Null),
        (4, 6, json!({"succeeded": 3}), json!(1)),
        (4, 6, json!({"succeeded": 5}), json!(3)),
        (10, 6, json!({"succeeded": 1}), json!(1)),
        (4, 6, json!({"succeeded": 1, "failedIndexes": "0,2-3"}), json!(2)),
        (4, 6, json!({"succeeded": 1, "failedIndexes": "x,0-2147483647,9-1"}), Value::Null),
    ] {
        let spec = json!({"spec": {"parallelism": parallelism, "completions": completions}});
        let mut fixture = JobsFixture::running(spec, parallelism.min(completions));
        fixture.edit_job(json!({"status": status}));
        fixture.settle();
        assert_eq!(fixture.at("/status/reclaimablePods/0/count"), expected, "{status}");
    }
}

#[test]
fn readiness_is_reported_once_reached_lost_and_regained() {
    let mut fixture = JobsFixture::running(json!({}), 1);
    for (ready, expected) in [(0, ""), (1, "True Started"), (0, "False WaitForRecovery"), (1, "True Recovered")] {
        fixture.edit_job(json!({"status": {"ready": ready}}));
        fixture.settle();
        assert_eq!(fixture.condition("PodsReady"), expected);
    }
}

#[test]
fn readiness_awaits_no_pod_that_will_never_come() {
    let ending = |kind| json!({"conditions": [{"type": kind, "status": "True"}]});
    for (completions, status, expected) in [
        (Some(3), json!({"ready": 2, "failedIndexes": "1"}), true),
        (Some(3), json!({"ready": 1, "failedIndexes": "1"}), false),
        (Some(3), json!({"ready": 1, "succeeded": 1, "failedIndexes": "1"}), true),
        // Another index takes the place of the one that failed.
        (Some(9), json!({"ready": 2, "failedIndexes": "1"}), false),
        (Some(9), json!({"ready": 3, "failedIndexes": "1"}), true),
        (Some(3), json!({"ready": 1, "active": 1, "succeeded": 1}), false),
        (None, json!({"ready": 1, "active": 1, "succeeded": 1}), true),
        (None, json!({"ready": 0, "active": 1, "succeeded": 1}), false),
        (None, json!({"ready": 2, "active": 2}), false),
        (Some(3), ending("SuccessCriteriaMet"), true),
        (Some(3), ending("FailureTarget"), true),
        (Some(3), ending("Suspended"), false),
    ] {
        let mut fixture = JobsFixture::running(json!({"spec": {"parallelism": 3, "completions": completions}}), 3);
        fixture.edit_job(json!({"status": status}));
        fixture.settle();
        assert_eq!(fixture.condition("PodsReady") == "True Started", expected, "{completions:?} {status}");
    }
}

#[test]
fn edits_of_a_waiting_job_reach_its_workload() {
    let label = |key: &str, value| json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}});
    let selector = json!({"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}});
    for (edit, pointer, expected) in [
        (json!({"spec": {"parallelism": 3}}), "/spec/podSets/0/count", json!(3)),
        (selector, "/spec/podSets/0/template/spec/nodeSelector/zone", json!("a")),
        (label("queue-name", "other"), "/spec/queueName", json!("other")),
        (label("priority-class", "p7"), "/spec/priority", json!(7)),
        (label("max-exec-time-seconds", "9"), "/spec/maximumExecutionTimeSeconds", json!(9)),
    ] {
        let mut fixture = JobsFixture::new(json!({}));
        fixture.settle();
        fixture.edit_job(edit);
        assert_eq!((fixture.settle(), fixture.at(pointer)), (vec!["update"], expected));
    }
}

#[test]
fn nothing_runs_without_an_admission_that_covers_it() {
    let replaced = ["suspend", "thaw", "restore", "delete", "update", "create"];
    let mut grown = JobsFixture::running(json!({}), 1);
    grown.edit_job(json!({"spec": {"parallelism": 2}}));
    assert_eq!(grown.settle(), replaced);
    assert_eq!(grown.at("/spec/podSets/0/template/spec/nodeSelector"), json!({}));

    let mut resumed = JobsFixture::new(json!({}));
    resumed.settle();
    resumed.edit_job(json!({"spec": {"suspend": false}}));
    assert_eq!(resumed.settle(), ["suspend", "restore"]);

    let mut resumed_early = JobsFixture::new(json!({}));
    resumed_early.settle();
    resumed_early.admit(1);
    resumed_early.edit_job(json!({"spec": {"suspend": false}}));
    assert_eq!(resumed_early.settle(), ["suspend", "restore", "start"]);

    let mut without_workload = JobsFixture::running(json!({}), 1);
    without_workload.workload = None;
    assert_eq!(without_workload.settle(), ["suspend", "thaw", "restore", "create"]);

    let mut finished = JobsFixture::running(json!({}), 1);
    finished.edit_workload(json!({"status": {"conditions": [true_condition("Finished", "Failed")]}}));
    assert_eq!(finished.settle(), ["suspend", "thaw", "restore", "update"]);

    let mut child = JobsFixture::new(json!({"spec": {"suspend": false}}));
    child.membership = QueueMembership::Child { parent_may_run: false };
    assert_eq!(child.settle(), ["suspend"]);
}

#[test]
fn a_job_that_cannot_start_is_queued_again_once_it_is_repaired() {
    let selector = |pool| json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": pool}}}}});
    let mut fixture = JobsFixture::new(selector("fixed"));
    fixture.settle();
    fixture.admit(1);
    assert_eq!(
        (fixture.settle(), fixture.condition("Finished").as_str()),
        (vec!["status", "update"], "True FailedToStart")
    );
    fixture.edit_job(selector("spot"));
    assert_eq!(fixture.settle(), ["delete", "create"]);
}

#[test]
fn a_job_that_leaves_the_queues_takes_its_workload_along_unless_it_runs() {
    let mut fixture = JobsFixture::running(json!({}), 1);
    fixture.membership = QueueMembership::Unqueued;
    assert!(fixture.settle().is_empty());
    fixture.edit_job(json!({"spec": {"suspend": true}}));
    assert_eq!(fixture.settle(), ["thaw", "restore", "delete", "update"]);
}

#[test]
fn a_job_that_berth_deactivated_is_deleted_after_its_retention() {
    for (kept, deleted) in [(100, true), (101, false)] {
        let mut fixture = JobsFixture::running(json!({}), 1);
        fixture.config.object_retention_policies.workloads.after_deactivated_by_kueue =
            Some(std::time::Duration::from_secs(kept));
        fixture.edit_workload(json!({"spec": {"active": false}}));
        fixture.evict("DeactivatedDueToMaximumExecutionTimeExceeded");
        assert_eq!(fixture.settle().contains(&"delete job"), deleted);
        assert_eq!(fixture.at("/status/accumulatedPastExecutionTimeSeconds"), Value::Null);
    }
}
