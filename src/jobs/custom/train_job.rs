//! A TrainJob runs the JobSet of its runtime, with its own node count, resources and patches.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::pod_sets::{FoundPodSet, PodSetSource, Reference};
use super::{additions, inner_pod_sets};
use crate::api::json::{items, text};
use crate::api::kueue::framework::{JOB_SET, TRAIN_JOB};
use crate::api::validate::Problem;
use crate::jobs::field_path::{self, FieldPath};

/// Owns the runtime patch that holds what admission adds.
const MANAGER: &str = "kueue.x-k8s.io/manager";
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the training container, and of the job for MPI's workers.
const NODE: &str = "node";

pub struct TrainJobPodSets;

impl PodSetSource for TrainJobPodSets {
    fn reference(&self, job: &Value) -> Option<Reference> {
        let named = &job["spec"]["runtimeRef"];
        let namespaced = named["kind"] == "TrainingRuntime";
        let kind = if namespaced { "TrainingRuntime" } else { "ClusterTrainingRuntime" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(TRAIN_JOB.group, TRAIN_JOB.version, kind));
        Some(Reference { resource, namespaced, name: text(&named["name"]).into() })
    }

    fn find(&self, job: &Value, runtime: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem> {
        let missing = || Problem::new("spec.runtimeRef", "this runtime does not exist; create it");
        let runtime = &runtime.ok_or_else(missing)?["spec"];
        let mut jobs = items(&runtime["template"]["spec"]["replicatedJobs"]).to_vec();
        let mut declared = Vec::new();
        for replicated in &mut jobs {
            let changes = items(&job["spec"]["runtimePatches"]).iter().flat_map(patched_jobs);
            let name = replicated["name"].clone();
            for change in changes.filter(|change| change["name"] == name) {
                overlay(replicated, change);
            }
            declared.push(resize(replicated, &job["spec"]["trainer"], &runtime["mlPolicy"]));
        }
        let job_set =
            json!({"spec": {"replicatedJobs": jobs}, "status": {"replicatedJobsStatus": job["status"]["jobsStatus"]}});
        let inside = FieldPath::of(&["spec", "runtimeRef", "template"]);
        let sets = inner_pod_sets(&JOB_SET, &job_set)
            .map_err(|problem| Problem::new("spec.runtimeRef", format_args!("in this runtime, {problem}")))?;
        let complete = |(set, declared_template): (FoundPodSet, _)| FoundPodSet {
            path: inside.join(&set.path),
            declared_template,
            ..set
        };
        Ok(sets.into_iter().zip(declared).map(complete).collect())
    }

    fn clear(&self, job: &mut Value) -> bool {
        let all = FieldPath::of(&["spec", "runtimePatches"]);
        let before = all.remove(job).unwrap_or_default();
        let others: Vec<_> = items(&before).iter().filter(|patch| patch["manager"] != MANAGER).cloned().collect();
        if !others.is_empty() {
            all.set(job, others);
        }
        true
    }

    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value) {
        let patches = items(&job["spec"]["runtimePatches"]);
        let position = patches.iter().position(|patch| patch["manager"] == MANAGER).unwrap_or(patches.len());
        let own = FieldPath::of(&["spec", "runtimePatches"]).index(position).make(job);
        let jobs = FieldPath::of(&["trainingRuntimeSpec", "template", "spec", "replicatedJobs"]);
        let change = json!({"name": set.name, "template": {"spec": {"template": additions(patch)}}});
        jobs.index(patched_jobs(own).len()).set(own, change);
        FieldPath::of(&["manager"]).set(own, MANAGER);
    }
}

fn patched_jobs(patch: &Value) -> &[Value] {
    items(&patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"])
}

/// The part of a runtime patch that bears on where pods go. A patch cannot change their resources.
fn overlay(replicated: &mut Value, change: &Value) {
    let change = &change["template"]["spec"]["template"];
    let template = FieldPath::of(&["template", "spec", "template"]).make(replicated);
    let mut gates = items(&template["spec"]["schedulingGates"]).to_vec();
    for gate in items(&change["spec"]["schedulingGates"]) {
        if !gates.contains(gate) {
            gates.push(gate.clone());
        }
    }
    let spec = &change["spec"];
    let placement = json!({
        "metadata": change["metadata"],
        "spec": {
            "nodeSelector": spec["nodeSelector"],
            "affinity": spec["affinity"],
            "tolerations": spec["tolerations"],
            "schedulingGates": (!gates.is_empty()).then_some(gates),
        },
    });
    field_path::merge(template, &additions(&placement));
}

/// If that changes resources, returns the pod template with the TrainJob's alone, as Trainer had it before 2.3.
fn resize(replicated: &mut Value, trainer: &Value, policy: &Value) -> Option<Value> {
    let is_trainer = replicated["template"]["metadata"]["labels"][STEP_LABEL] == "trainer";
    let is_node = replicated["name"] == NODE;
    let is_mpi = policy["mpi"].is_object();
    let launcher_trains = policy["mpi"]["runLauncherAsNode"] == true;
    let count = match field_path::number(&trainer["numNodes"]) {
        Some(nodes) if is_mpi && is_node && launcher_trains => (nodes - 1).max(1),
        Some(nodes) if (is_mpi && is_node) || (!is_mpi && is_trainer) => nodes,
        // Trainer reads a runtime's 0 as 1.
        _ if is_trainer && policy.is_object() => field_path::number(&policy["numNodes"]).unwrap_or(1).max(1),
        _ => field_path::number(&replicated["template"]["spec"]["parallelism"]).unwrap_or(1).max(1),
    };
    field_path::merge(replicated, &json!({"template": {"spec": {"parallelism": count, "completions": count}}}));
    if is_trainer {
        FieldPath::of(&["replicas"]).set(replicated, 1);
    }
    let resources = &trainer["resourcesPerNode"];
    let is_set = ["requests", "limits"].iter().any(|part| resources[part].is_object());
    let template = FieldPath::of(&["template", "spec", "template"]).make(replicated);
    let position = items(&template["spec"]["containers"]).iter().position(|found| found["name"] == NODE);
    let position = position.filter(|_| is_set && (is_trainer || (is_node && launcher_trains)))?;
    let of_node = FieldPath::of(&["spec", "containers"]).index(position).field("resources");
    let mut replaced = template.clone();
    of_node.set(&mut replaced, resources.clone());
    field_path::merge(of_node.make(template), resources);
    Some(replaced)
}
