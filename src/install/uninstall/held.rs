//! What would stay suspended, gated or undeletable once berth is gone, and how to release it.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use serde_json::{Value, json};

use crate::api::install_names::SCHEDULER_NAME;
use crate::api::json::{items, text};
use crate::api::kueue::{self, annotation, label};
use crate::api::queue_policy::QueuePolicy;
use crate::install::installed::{QUEUE_KINDS, is_condition_true, kueue_objects};
use crate::k8s::{ApiClient, path_of, stub};

/// Where the built-in kinds keep the field that suspends them.
const SUSPEND_FIELDS: [&str; 3] = ["/spec/suspend", "/spec/runPolicy/suspend", "/spec/rayClusterConfig/suspend"];

#[derive(Default)]
pub(super) struct LeftoverObjects {
    /// Suspended jobs and gated pods.
    pub waiting: Vec<Value>,
    /// Jobs whose Workload was deactivated, or whose kind we cannot resume.
    pub stopped: Vec<Value>,
    /// Pods that wait for berth's own scheduler.
    pub unscheduled: Vec<Value>,
    pub with_finalizer: Vec<Value>,
    /// By kind.
    pub queue_objects: BTreeMap<&'static str, usize>,
}

fn has_kueue_prefix(name: &Value) -> bool {
    text(name).strip_prefix(kueue::GROUP).is_some_and(|rest| rest.starts_with('/'))
}

fn has_finalizer(object: &Value) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(has_kueue_prefix)
}

fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| has_kueue_prefix(&gate["name"]))
}

fn is_held(object: &Value) -> bool {
    object["metadata"]["annotations"][annotation::HOLD] == "true"
}

fn suspend_field(job: &Value) -> Option<&'static str> {
    SUSPEND_FIELDS.into_iter().find(|field| job.pointer(field).is_some_and(|value| value == true))
}

impl LeftoverObjects {
    /// Without `queueing`, Kueue's objects are somebody else's.
    pub async fn find(client: &ApiClient, queueing: bool) -> Result<Self> {
        let is_unscheduled =
            |pod: &Value| pod["spec"]["schedulerName"] == SCHEDULER_NAME && pod["spec"]["nodeName"].is_null();
        let matters = |pod: &Value| is_unscheduled(pod) || is_gated(pod) || has_finalizer(pod);
        let pods = client.of::<Pod>("").manifests("", matters).await?;
        let pods_that = |test: &dyn Fn(&Value) -> bool| pods.iter().filter(|pod| test(pod)).cloned().collect();
        let mut held = Self { unscheduled: pods_that(&is_unscheduled), ..Self::default() };
        if !queueing {
            return Ok(held);
        }
        (held.stopped, held.waiting) = pods.iter().filter(|pod| is_gated(pod)).cloned().partition(is_held);
        held.with_finalizer = pods_that(&has_finalizer);
        let suspended = client.of::<Job>("").manifests(label::QUEUE_NAME, |job| suspend_field(job).is_some()).await?;
        let mut jobs: BTreeMap<_, _> = suspended.into_iter().map(|job| (path_of(&job), job)).collect();
        for kind in QUEUE_KINDS.into_iter().chain(["Workload"]) {
            let objects = kueue_objects(client, kind).await?;
            for workload in objects.iter().filter(|object| kind == "Workload" && !is_condition_true(object, "Finished"))
            {
                held.note_owner(client, workload, &mut jobs).await?;
            }
            held.queue_objects.extend((!objects.is_empty()).then_some((kind, objects.len())));
            held.with_finalizer.extend(objects.into_iter().filter(has_finalizer));
        }
        // An earlier version has no such kind.
        let policies = client.of::<QueuePolicy>("").manifests("", |_| true).await.unwrap_or_default();
        held.queue_objects.extend((!policies.is_empty()).then_some(("QueuePolicy", policies.len())));
        held.waiting.extend(jobs.into_values());
        Ok(held)
    }

    async fn note_owner(
        &mut self,
        client: &ApiClient,
        workload: &Value,
        jobs: &mut BTreeMap<String, Value>,
    ) -> Result<()> {
        let owners = items(&workload["metadata"]["ownerReferences"]);
        let Some(owner) = owners.iter().find(|owner| owner["controller"] == true && owner["kind"] != "Pod") else {
            return Ok(());
        };
        let namespace = text(&workload["metadata"]["namespace"]);
        let reference = stub(text(&owner["apiVersion"]), text(&owner["kind"]), namespace, text(&owner["name"]));
        let job = match jobs.remove(&path_of(&reference)) {
            Some(job) => job,
            None => client.get_stored(&reference).await?.unwrap_or(reference),
        };
        match (suspend_field(&job), workload["spec"]["active"] != false) {
            (Some(_), true) if !is_held(workload) => drop(jobs.insert(path_of(&job), job)),
            (None, true) if is_condition_true(workload, "Admitted") => {}
            _ => self.stopped.push(job),
        }
        Ok(())
    }
}

pub(super) async fn remove_finalizers(client: &ApiClient, object: &Value) -> Result<()> {
    let others = |stored: &Value| {
        items(&stored["metadata"]["finalizers"])
            .iter()
            .filter(|name| !has_kueue_prefix(name))
            .cloned()
            .collect::<Value>()
    };
    client.edit(object, |stored| json!({"metadata": {"finalizers": others(stored)}})).await
}

pub(super) async fn resume(client: &ApiClient, object: &Value) -> Result<()> {
    let patch = |stored: &Value| match suspend_field(stored) {
        Some(field) => field[1..].rsplit('/').fold(json!(false), |inner, key| json!({key: inner})),
        None if is_gated(stored) => {
            let others =
                items(&stored["spec"]["schedulingGates"]).iter().filter(|gate| !has_kueue_prefix(&gate["name"]));
            json!({"spec": {"schedulingGates": others.collect::<Vec<_>>()}})
        }
        None => json!({}),
    };
    client.edit(object, patch).await
}
