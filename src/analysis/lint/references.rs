//! Checks across objects: references, cycles, and jobs that could never run.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::analysis::jobs::{SubmitResult, submissions};
use crate::analysis::manifest::{Diagnostic, Severity};
use crate::analysis::pods::{pod_for, pod_info};
use crate::analysis::{ClusterModel, ObjectStore, RawManifest, ResourceKind, closest};
use crate::api::json::{items, text};
use crate::api::kueue::{Workload, label};
use crate::api::reservation::RESERVATION_LABEL;
use crate::api::validate::label_field;
use crate::model::Resolvability;
use crate::model::reason::{BookingObstacle, DeviceCause, InactiveReason, QueueReason};
use crate::queueing::QueueingCore;

struct ReferenceChecker<'a> {
    store: &'a ObjectStore,
    has_snapshot: bool,
    diagnostics: Vec<Diagnostic>,
}

pub fn check(mut cluster: ClusterModel, jobs: &[RawManifest], has_snapshot: bool) -> Vec<Diagnostic> {
    let snapshot = cluster.snapshot();
    let mut checker = ReferenceChecker { store: snapshot.store(), has_snapshot, diagnostics: Vec::new() };
    checker.check_queues(snapshot.queueing());
    checker.diagnostics.extend(super::reservations::check(&snapshot));
    let mut queued = Vec::new();
    for (job, result) in submissions(&snapshot, jobs) {
        checker.check_job(job, &result);
        if let SubmitResult::Queued(workloads) = result {
            let pods = workloads.iter().flat_map(|it| &it.spec.pod_sets).filter_map(|set| set.template.view().ok());
            for name in pods.flat_map(|pod| pod.spec.resource_claims).filter_map(|it| it.resource_claim_template_name) {
                checker.check_reference(job, "", ResourceKind::ResourceClaimTemplate, &name);
            }
            queued.extend(workloads.into_iter().take(1).map(|workload| (job, workload)));
        }
    }
    let mut diagnostics = checker.diagnostics;
    for (job, workload) in queued {
        diagnostics.extend(never_runs(&mut cluster, job, &workload));
    }
    diagnostics
}

/// `path` leads to the metadata, as `spec.template.` does.
fn label_at<'a>(job: &'a Value, path: &str, key: &str) -> &'a Value {
    &path.split_terminator('.').fold(job, |value, field| &value[field])["metadata"]["labels"][key]
}

/// Where a queue label is written that the job's author may have taken for the job's own.
fn stray_labels(job: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    let paths: &[&str] = match text(&job["kind"]) {
        "Job" | "Deployment" | "StatefulSet" => &["spec.template."],
        "CronJob" => &["spec.jobTemplate.spec.template.", ""],
        _ => &[],
    };
    paths.iter().filter_map(|path| Some((*path, label_at(job, path, label::QUEUE_NAME).as_str()?)))
}

/// What `berth why` would say of the job, where it has not been said of its queue.
fn never_runs(cluster: &mut ClusterModel, job: &RawManifest, workload: &Workload) -> Option<Diagnostic> {
    let object = RawManifest::of_workload(workload);
    cluster.put(object.clone());
    let snapshot = cluster.snapshot();
    let why = snapshot.queueing().why(&object.key.namespaced_name(), snapshot.now());
    let why = why.filter(|why| why.resolvability() == Resolvability::Never || matches!(why, QueueReason::Devices(_)));
    let has_nodes = snapshot.store().has(ResourceKind::Node);
    let warning = |set| snapshot.placement().never_fits_warning(&pod_info(&pod_for(&snapshot, workload, set))?);
    let unplaceable = if has_nodes { workload.spec.pod_sets.iter().find_map(warning) } else { None };
    cluster.remove(&object.key);
    let knows_namespace = cluster.store().get(ResourceKind::Namespace, "", &object.key.namespace).is_some();
    let severity = match &why {
        Some(QueueReason::NamespaceNotSelected { has_selector, .. }) if !has_selector => None,
        Some(QueueReason::NamespaceNotSelected { .. }) if !knows_namespace => Some(Severity::Warning),
        Some(QueueReason::LocalQueueMissing { .. } | QueueReason::ClusterQueueMissing { .. }) => None,
        Some(QueueReason::LocalQueueStopped { .. } | QueueReason::ClusterQueueInactive { .. }) => None,
        Some(QueueReason::Deactivated | QueueReason::Held) | None => None,
        Some(QueueReason::Booking { obstacle: BookingObstacle::Missing, .. }) => None,
        // Nodes come and go, and the files may have none.
        Some(QueueReason::NoRoom { .. }) => has_nodes.then_some(Severity::Warning),
        Some(QueueReason::Devices(problem)) => match problem.cause {
            DeviceCause::TemplateMissing(_) => None,
            DeviceCause::NoMappings if !cluster.permissions().knows_config => Some(Severity::Warning),
            // A driver makes the classes and the slices, so the files seldom have them.
            DeviceCause::ClassMissing(_) | DeviceCause::TooFew { .. } | DeviceCause::NoSource { .. } => {
                cluster.store().has(ResourceKind::ResourceSlice).then_some(Severity::Warning)
            }
            _ => Some(Severity::Error),
        },
        Some(_) => Some(Severity::Error),
    };
    match severity.zip(why) {
        Some((severity, why)) => Some(Diagnostic::about(job, severity, "", format!("{why:#}"))),
        None => unplaceable.map(|why| Diagnostic::about(job, Severity::Warning, "", why)),
    }
}

impl ReferenceChecker<'_> {
    fn warn(&mut self, object: &RawManifest, field: &str, message: impl Into<String>) {
        self.diagnostics.push(Diagnostic::about(object, Severity::Warning, field, message));
    }

    /// Returns whether the object is there. If the files have none of its kind, the cluster may.
    fn check_reference(&mut self, from: &RawManifest, field: &str, kind: ResourceKind, name: &str) -> bool {
        let namespace = &from.key.namespace;
        if name.is_empty() || self.store.get(kind, namespace, name).is_some() {
            return true;
        }
        let in_reach = self.store.all(kind).filter(|other| ["", namespace].contains(&&*other.key.namespace));
        let others: Vec<_> = in_reach.map(|other| other.key.name.as_str()).collect();
        let (severity, hint) = match closest(name, others.iter().copied()) {
            Some(meant) => (Severity::Error, format!("did you mean {meant}?")),
            None if self.has_snapshot || (kind == ResourceKind::ResourceFlavor && !others.is_empty()) => {
                (Severity::Error, "add it, or name another".into())
            }
            None => (Severity::Warning, "add it, unless the cluster has it".into()),
        };
        let severity = if from.is_stored() { Severity::Warning } else { severity };
        let within = if kind.is_namespaced() { format!(" in the namespace {namespace}") } else { String::new() };
        let message = format!("the files have no {} {name}{within}; {hint}", kind.kind());
        self.diagnostics.push(Diagnostic::about(from, severity, field, message));
        false
    }

    fn check_job(&mut self, job: &RawManifest, result: &SubmitResult) {
        let value = job.value();
        let path = if job.key.kind == "CronJob" { "spec.jobTemplate." } else { "" };
        let label = |key| Some((format!("{path}{}", label_field(key)), label_at(&value, path, key).as_str()?));
        let has_class = label(label::PRIORITY_CLASS)
            .is_none_or(|(field, class)| self.check_reference(job, &field, ResourceKind::WorkloadPriorityClass, class));
        if let Some((field, name)) = label(RESERVATION_LABEL) {
            self.check_reference(job, &field, ResourceKind::Reservation, name);
        }
        let in_spec = value["spec"]["queueName"].as_str().map(|name| ("spec.queueName".into(), name));
        let mut queue = label(label::QUEUE_NAME).or(in_spec);
        for (at, name) in stray_labels(&value).filter(|_| label(label::QUEUE_NAME).is_none()) {
            let field = format!("{at}{}", label_field(label::QUEUE_NAME));
            let is_obeyed = |workload: &Workload| workload.spec.queue_name == name;
            match result {
                SubmitResult::Queued(workloads) if workloads.iter().all(is_obeyed) => queue = Some((field, name)),
                SubmitResult::Refused(_) | SubmitResult::Stuck(_) => {}
                _ => {
                    let advice = format!("put it on the job itself, under {path}metadata.labels");
                    self.warn(job, &field, format!("has no effect here; {advice}"));
                }
            }
        }
        match (result, queue) {
            (SubmitResult::Refused(problems), _) => {
                self.diagnostics.extend(problems.iter().map(|problem| Diagnostic::of_problem(job, problem)));
            }
            (SubmitResult::Unqueued(why), Some((field, _))) => self.warn(job, &field, why),
            (SubmitResult::Stuck(why), _) if has_class => {
                self.warn(job, "", format!("with only these files, it cannot be queued: {why}"));
            }
            (SubmitResult::Queued(_), Some((field, queue))) => {
                self.check_reference(job, &field, ResourceKind::LocalQueue, queue);
            }
            _ => {}
        }
    }

    fn check_queues(&mut self, queueing: &QueueingCore) {
        use ResourceKind::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology};
        let store = self.store;
        for object in store.all(ClusterQueue).chain(store.all(Cohort)) {
            let spec = &object.value()["spec"];
            for (group, entry) in items(&spec["resourceGroups"]).iter().enumerate() {
                for (index, flavor) in items(&entry["flavors"]).iter().enumerate() {
                    let field = format!("spec.resourceGroups[{group}].flavors[{index}].name");
                    self.check_reference(object, &field, ResourceFlavor, text(&flavor["name"]));
                }
            }
            for (index, check) in items(&spec["admissionChecksStrategy"]["admissionChecks"]).iter().enumerate() {
                let field = format!("spec.admissionChecksStrategy.admissionChecks[{index}].name");
                self.check_reference(object, &field, AdmissionCheck, text(&check["name"]));
            }
            if object.key.resource_kind() == Some(Cohort) {
                self.check_cycle(object);
            } else if spec["namespaceSelector"].is_null() {
                let message = "is not set, so no namespace may use this queue; {} lets all in";
                self.warn(object, "spec.namespaceSelector", message);
            }
        }
        for (from, field, to) in [
            (LocalQueue, "clusterQueue", ClusterQueue),
            (ResourceFlavor, "topologyName", Topology),
            (ResourceKind::Reservation, "clusterQueue", ClusterQueue),
        ] {
            for object in store.all(from) {
                self.check_reference(object, &format!("spec.{field}"), to, text(&object.value()["spec"][field]));
            }
        }
        for policy in store.all(ResourceKind::QueuePolicy) {
            if self.check_reference(policy, "metadata.name", ClusterQueue, &policy.key.name)
                && let Some((_, problem)) = queueing.policy_problem(&policy.key.name)
            {
                self.warn(policy, "spec", problem);
            }
        }
        for report in queueing.queue_reports() {
            if let Some(InactiveReason::Invalid(why)) = report.inactive
                && let Some(object) = store.get(ClusterQueue, "", report.name)
            {
                self.warn(object, "", format!("it would admit nothing: {why}"));
            }
        }
    }

    /// The queueing core sees only those cycles that have a ClusterQueue below them.
    fn check_cycle(&mut self, cohort: &RawManifest) {
        let parent = |name: &str| {
            Some(self.store.get(ResourceKind::Cohort, "", name)?.value()["spec"]["parentName"].as_str()?.to_owned())
        };
        let (mut chain, mut seen) = (vec![cohort.key.name.to_string()], BTreeSet::new());
        while let Some(next) =
            chain.last().and_then(|name| parent(name)).filter(|next| seen.insert(next.clone()) && seen.len() <= 65)
        {
            chain.push(next);
        }
        let message = if chain.len() > 64 {
            "it has more than 64 cohorts above it; flatten the tree".into()
        } else if seen.contains(&chain[0]) {
            format!("the cohorts form a cycle: {}; change one parentName", chain.join(" > "))
        } else {
            return;
        };
        self.diagnostics.push(Diagnostic::about(cohort, Severity::Error, "spec.parentName", message));
    }
}
