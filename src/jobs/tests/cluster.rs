//! One namespace in memory, with the API server's finalizers and garbage collector, for tests that span many steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{JobsFixture, true_condition};
use crate::api::config::Config;
use crate::api::json::{items, text};
use crate::api::kueue::ResourceFlavor;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{Ancestor, JobAction, JobKey, JobLister, JobScope, PodEdit, Reconciler};
use crate::jobs::validation::validate_create;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, IntegrationRegistry, IntegrationType, batch_job};
use crate::model::NamespacedName;

const NOW: &str = "2026-01-01T00:01:40Z";

pub struct FakeCluster {
    pub objects: Vec<Value>,
    scope: JobScope,
    flavor: ResourceFlavor,
    created: i64,
}

#[derive(Default)]
struct Summaries {
    jobs: BTreeMap<JobKey, GenericJob>,
    pods: Vec<GatedPod>,
    workloads: Vec<JobWorkload>,
}

impl JobLister for Summaries {
    fn job(&self, key: &JobKey) -> Option<&GenericJob> {
        self.jobs.get(key)
    }

    fn pods_of(&self, key: &JobKey) -> impl Iterator<Item = &GatedPod> {
        self.pods.iter().filter(move |pod| JobKey::of_pod(pod) == *key)
    }

    fn workload(&self, key: &NamespacedName) -> Option<&JobWorkload> {
        self.workloads.iter().find(|workload| workload.id.name == key.name)
    }

    fn workloads_of(&self, key: &JobKey) -> impl Iterator<Item = &JobWorkload> {
        self.workloads.iter().filter(move |workload| JobKey::of_workload(workload).as_ref() == Some(key))
    }

    fn ancestor(&self, _: &GenericJob) -> Option<&Option<Ancestor>> {
        Some(&None)
    }
}

pub fn with(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

impl FakeCluster {
    /// From fields of the Configuration. Every built-in kind is queued.
    pub fn new(fields: &str) -> Self {
        let config =
            Config::parse(&format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{fields}"));
        let mut scope = JobScope::new(Arc::new(config.unwrap().0));
        scope.integrations = Arc::new(IntegrationRegistry::built_in(|_| true));
        Self { objects: Vec::new(), scope, flavor: JobsFixture::new(json!({})).flavor, created: 0 }
    }

    /// Through the webhooks, a second after the last object.
    pub fn create(&mut self, object: Value) -> Value {
        assert!(self.find(text(&object["kind"]), name_of(&object)).is_none(), "it exists: {object}");
        self.created += 1;
        let created = Timestamp::from_second(self.created).unwrap();
        let identity =
            json!({"namespace": "team", "uid": format!("uid-{}", self.created), "creationTimestamp": created});
        let mut object = with(object, json!({"metadata": identity}));
        if let Some(kind) = self.scope.integrations.of_object(&object) {
            kind.suspend(&mut object);
            assert_eq!(validate_create(kind, &object, None).to_string(), "");
        }
        self.objects.push(object.clone());
        object
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.all(kind).into_iter().find(|object| name_of(object) == name)
    }

    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) {
        let object = self.objects.iter_mut().find(|object| object["kind"] == kind && name_of(object) == name);
        json_patch::merge(object.unwrap_or_else(|| panic!("there is no {kind} {name}")), &patch);
        self.collect_garbage();
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        self.patch(kind, name, json!({"metadata": {"deletionTimestamp": NOW}}));
    }

    fn collect_garbage(&mut self) {
        let stays = |it: &Value| {
            it["metadata"]["deletionTimestamp"].is_null() || !items(&it["metadata"]["finalizers"]).is_empty()
        };
        self.objects.retain(stays);
        let exists = |owner: &Value| self.objects.iter().any(|it| it["metadata"]["uid"] == owner["uid"]);
        let orphan = self.objects.iter().find(|it| {
            let owners = items(&it["metadata"]["ownerReferences"]);
            it["metadata"]["deletionTimestamp"].is_null() && !owners.is_empty() && !owners.iter().any(exists)
        });
        if let Some(orphan) = orphan.cloned() {
            self.delete(text(&orphan["kind"]), name_of(&orphan));
        }
    }

    pub fn set_condition(&mut self, workload: &str, condition: Value) {
        let mut conditions = items(&self.find("Workload", workload).unwrap()["status"]["conditions"]).to_vec();
        conditions.retain(|known| known["type"] != condition["type"]);
        conditions.push(condition);
        self.patch("Workload", workload, json!({"status": {"conditions": conditions}}));
    }

    pub fn admit(&mut self, workload: &str) {
        let sets = items(&self.find("Workload", workload).unwrap()["spec"]["podSets"]).iter();
        let sets: Vec<_> = sets.map(|set| json!({"name": set["name"], "flavors": {"cpu": "spot"}})).collect();
        let admission = json!({"clusterQueue": "cq", "podSetAssignments": sets});
        self.patch("Workload", workload, json!({"status": {"admission": admission}}));
        self.set_condition(workload, true_condition("QuotaReserved", "QuotaReserved"));
        self.set_condition(workload, true_condition("Admitted", "Admitted"));
        self.set_condition(workload, with(true_condition("Evicted", "QuotaReserved"), json!({"status": "False"})));
        self.settle();
    }

    /// `change` is what goes with the eviction, such as a back-off.
    pub fn evict(&mut self, workload: &str, reason: &str, change: Value) {
        self.patch("Workload", workload, change);
        self.set_condition(workload, true_condition("Evicted", reason));
        self.settle();
    }

    /// Such as `True Admitted`.
    pub fn condition(&self, kind: &str, name: &str, condition: &str) -> String {
        let conditions = items(&self.find(kind, name).unwrap_or_default()["status"]["conditions"]);
        let found = conditions.iter().find(|known| known["type"] == condition);
        found.map(|found| format!("{} {}", text(&found["status"]), text(&found["reason"]))).unwrap_or_default()
    }

    /// Such as `a:deleted b:running c:gated`.
    pub fn pods(&self) -> String {
        let state = |pod: &Value| match (&pod["metadata"]["deletionTimestamp"], items(&pod["spec"]["schedulingGates"]))
        {
            (Value::String(_), _) => "deleted",
            (_, []) => "running",
            _ => "gated",
        };
        self.all("Pod").into_iter().map(|pod| format!("{}:{}", name_of(pod), state(pod))).collect::<Vec<_>>().join(" ")
    }

    /// Takes steps until there are none, and returns how many it took.
    pub fn settle(&mut self) -> usize {
        (0..50).position(|_| !self.step()).unwrap_or_else(|| panic!("it does not settle: {:#}", json!(self.objects)))
    }

    fn summaries(&self) -> Summaries {
        let mut all = Summaries::default();
        for object in &self.objects {
            match self.scope.integrations.of_object(object) {
                _ if object["kind"] == "Pod" => all.pods.push(GatedPod::read(object).unwrap()),
                Some(kind) => {
                    let job = kind.read(object, None);
                    all.jobs.insert(JobKey::new(kind.key.clone(), &job.id), job);
                }
                None => all.workloads.push(JobWorkload::of(Arc::new(serde_json::from_value(object.clone()).unwrap()))),
            }
        }
        all
    }

    fn step(&mut self) -> bool {
        let lister = self.summaries();
        let reconciler = Reconciler {
            lister: &lister,
            scope: &self.scope,
            definitions: &self.flavor,
            namespace_labels: &BTreeMap::new(),
            now: NOW.parse().unwrap(),
            fresh: true,
        };
        let keys = lister.jobs.keys().cloned().chain(lister.pods.iter().map(JobKey::of_pod));
        let of_jobs = keys.map(|key| (reconciler.job(&key).action, Some(key)));
        let of_workloads = lister.workloads.iter().map(|it| (reconciler.workload(&(&it.id).into(), true).action, None));
        let is_idle = JobAction::is_idle;
        let Some((action, key)) = of_jobs.chain(of_workloads).find(|(action, _)| !is_idle(action)) else {
            return false;
        };
        match (action, key) {
            (JobAction::CreateWorkload(workload), _) => {
                self.create(with(json!(workload), json!({"kind": "Workload"})));
            }
            (JobAction::PatchWorkload { id, patch, .. }, _) => self.patch("Workload", &id.name, patch),
            (JobAction::DeleteWorkload { id, .. }, _) => self.delete("Workload", &id.name),
            (JobAction::EditPods(edits), _) => edits.into_iter().for_each(|edit| self.edit_pod(edit)),
            (JobAction::EditJob(edit), Some(key)) => {
                let kind = self.scope.integration(&key.kind).unwrap();
                let is_job = |it: &&mut Value| it["kind"] == kind.resource.kind && name_of(it) == key.object.name;
                let job = self.objects.iter_mut().find(is_job).unwrap();
                match &kind.integration_type {
                    IntegrationType::Custom(custom) => custom.edit(job, None, &edit).unwrap(),
                    _ => json_patch::merge(job, &batch_job::patch(&lister.jobs[&key], &edit)),
                }
            }
            other => panic!("{other:?}"),
        }
        true
    }

    fn edit_pod(&mut self, edit: PodEdit) {
        match edit {
            PodEdit::Patch { id, patch } => self.patch("Pod", &id.name, patch),
            PodEdit::Stop { id, reason, .. } => {
                let conditions = [true_condition("TerminationTarget", &reason)];
                self.patch("Pod", &id.name, json!({"status": {"conditions": conditions}}));
                self.delete("Pod", &id.name);
            }
        }
    }
}
