//! Stand-ins for the operators of custom kinds.

use std::sync::LazyLock;

use super::fixture::*;
use crate::harness::*;
use berth::api::kueue::FRAMEWORKS;

pub static SAMPLES: LazyLock<Value> = LazyLock::new(|| yaml(include_str!("operators.yaml")));

/// A queued job named `sample`.
pub fn sample(kind: &str) -> Value {
    let known = FRAMEWORKS.into_iter().find(|known| known.kind == kind);
    let api_version = known.map_or("trainer.kubeflow.org/v1alpha1".into(), |known| known.resource().api_version);
    let job =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "sample"}, "spec": SAMPLES[kind]["spec"]});
    if known.is_some() { queued(job) } else { job }
}

pub fn leader_worker_set() -> Value {
    let group = json!({"size": 3, "leaderTemplate": template("Always"), "workerTemplate": template("Always")});
    with(sample("LeaderWorkerSet"), json!({"spec": {"replicas": 2, "leaderWorkerTemplate": group}}))
}

/// Makes the StatefulSets that are missing.
pub fn reconcile_leader_worker_set(tenant: &Tenant, set: &Value) -> Result<()> {
    let (name, group) = (name_of(set), &set["spec"]["leaderWorkerTemplate"]);
    let labelled = |template: &Value, index: Option<&str>| {
        let labels =
            json!({"leaderworkerset.sigs.k8s.io/name": name, "leaderworkerset.sigs.k8s.io/group-index": index});
        with(template.clone(), json!({"metadata": {"labels": labels}}))
    };
    let ensure = |name: &str, template: Value, owner: &Value| {
        let stateful =
            with(replicated("StatefulSet", name, 2, template), json!({"spec": {"podManagementPolicy": "Parallel"}}));
        if tenant.cluster.find(&tenant.url(&stateful))?.is_none() {
            tenant.create(&owned_by(stateful, owner))?;
        }
        anyhow::Ok(())
    };
    ensure(name, labelled(&group["leaderTemplate"], None), set)?;
    for leader in tenant.pods()? {
        let index = leader["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str();
        if leader["metadata"]["labels"]["set"] == name && leader["metadata"]["deletionTimestamp"].is_null() {
            ensure(name_of(&leader), labelled(&group["workerTemplate"], index), &leader)?;
        }
    }
    Ok(())
}
