//! Checks across objects: references, cycles, and jobs that could never run.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::analysis::input::is_stored;
use crate::analysis::jobs::{SubmitResult, key_of, submissions};
use crate::analysis::manifest::{Diagnostic, Severity};
use crate::analysis::{ClusterSnapshot, RawManifest, ResourceKind, SimulationInput, closest, items_at, text_at};
use crate::api::kueue::{self, Workload, label};
use crate::api::validate::label_field;
use crate::model::Resolvability;
use crate::model::reason::{InactiveReason, QueueReason};

struct ReferenceChecker<'a> {
    snapshot: &'a ClusterSnapshot,
    has_snapshot: bool,
    diagnostics: Vec<Diagnostic>,
}

pub fn check(SimulationInput { mut snapshot, jobs, has_snapshot, .. }: SimulationInput) -> Vec<Diagnostic> {
    let (mut diagnostics, mut queued) = (Vec::new(), Vec::new());
    let mut check = ReferenceChecker { snapshot: &snapshot, has_snapshot, diagnostics: Vec::new() };
    check.queues();
    for (job, fate) in submissions(&snapshot, &jobs) {
        let value = job.value();
        let labels = if job.key.kind == "CronJob" { "spec.jobTemplate." } else { "" };
        let label = |key: &str| {
            value.pointer(&format!("/{}metadata/labels", labels.replace('.', "/"))).and_then(|it| it[key].as_str())
        };
        let field = |key| format!("{labels}{}", label_field(key));
        let is_named = label(label::PRIORITY_CLASS).is_none_or(|class| {
            check.refers(job, &field(label::PRIORITY_CLASS), ResourceKind::WorkloadPriorityClass, class)
        });
        let queue = label(label::QUEUE_NAME).map(|name| (field(label::QUEUE_NAME), name));
        let queue = queue.or(value["spec"]["queueName"].as_str().map(|name| ("spec.queueName".into(), name)));
        let mut say =
            |severity, field: &str, message| diagnostics.push(Diagnostic::about(job, severity, field, message));
        match fate {
            SubmitResult::Refused(problems) => {
                problems.into_iter().for_each(|it| say(Severity::Error, &it.field, it.message))
            }
            SubmitResult::Unqueued(why) => match (&queue, misplaced_label(&value)) {
                (Some((field, _)), _) => say(Severity::Warning, field, why),
                (None, Some(field)) => {
                    say(Severity::Warning, &field, "has no effect here; put it on the job itself".into())
                }
                _ => {}
            },
            SubmitResult::Stuck(why) if is_named => {
                say(Severity::Warning, "", format!("with only these files, it cannot be queued: {why}"))
            }
            SubmitResult::Stuck(_) => {}
            SubmitResult::Queued(workloads) => {
                if let Some((field, name)) = &queue {
                    check.refers(job, field, ResourceKind::LocalQueue, name);
                }
                queued.extend(workloads.into_iter().take(1).map(|workload| (job, workload)));
            }
        }
    }
    diagnostics.append(&mut check.diagnostics);
    for (job, workload) in queued {
        diagnostics.extend(never_runs(&mut snapshot, job, &workload));
    }
    diagnostics
}

fn misplaced_label(job: &Value) -> Option<String> {
    let has_label = |path: &&str| {
        job.pointer(&format!("/{}metadata/labels", path.replace('.', "/")))
            .is_some_and(|it| !it[label::QUEUE_NAME].is_null())
    };
    let paths: &[&str] = match text_at(job, "/kind") {
        "Job" => &["spec.template."],
        "CronJob" => &["", "spec.jobTemplate.spec.template."],
        _ => &[],
    };
    paths.iter().copied().find(has_label).map(|path| format!("{path}{}", label_field(label::QUEUE_NAME)))
}

/// What `berth why` would say of the job, where it has not been said of its queue.
fn never_runs(snapshot: &mut ClusterSnapshot, job: &RawManifest, workload: &Workload) -> Option<Diagnostic> {
    let (key, json) = (key_of(workload), serde_json::to_string(workload).ok()?);
    let stored = ResourceKind::Workload.key(&key.namespace, &key.name);
    snapshot.put(RawManifest::with_json(stored.clone(), kueue::API_VERSION, json));
    snapshot.sync_topology_nodes();
    snapshot.queues.observe(snapshot.now);
    let why = snapshot.queues.why(&key, snapshot.now).filter(|why| why.resolvability() == Resolvability::Never);
    let pods = workload.spec.pod_sets.iter().filter(|_| snapshot.has(ResourceKind::Node));
    let unplaceable = pods
        .filter_map(|set| {
            snapshot.placement.warning(&crate::analysis::pods::placeable(&snapshot.pod_for(workload, set))?)
        })
        .next();
    snapshot.remove(&stored);
    let knows_namespace = snapshot.get(ResourceKind::Namespace, "", &key.namespace).is_some();
    let severity = match &why {
        Some(QueueReason::NamespaceNotSelected { has_selector, .. }) if !has_selector => None,
        Some(QueueReason::NamespaceNotSelected { .. }) if !knows_namespace => Some(Severity::Warning),
        Some(
            QueueReason::LocalQueueMissing { .. } | QueueReason::ClusterQueueMissing { .. } | QueueReason::Deactivated,
        ) => None,
        Some(QueueReason::LocalQueueStopped { .. } | QueueReason::ClusterQueueInactive { .. }) | None => None,
        // Nodes come and go, and the files may have none.
        Some(QueueReason::NoRoom { .. }) => snapshot.has(ResourceKind::Node).then_some(Severity::Warning),
        Some(_) => Some(Severity::Error),
    };
    let said = severity.zip(why.map(|why| format!("{why:#}"))).or(unplaceable.map(|why| (Severity::Warning, why)))?;
    Some(Diagnostic::about(job, said.0, "", said.1))
}

impl ReferenceChecker<'_> {
    /// Whether the object is there. If the files have none of its kind, the cluster may.
    fn refers(&mut self, from: &RawManifest, field: &str, sort: ResourceKind, name: &str) -> bool {
        let (snapshot, namespace) = (self.snapshot, &from.key.namespace);
        if name.is_empty() || snapshot.get(sort, namespace, name).is_some() {
            return true;
        }
        let others: Vec<_> = snapshot
            .all(sort)
            .filter(|it| ["", namespace].contains(&&*it.key.namespace))
            .map(|it| it.key.name.as_str())
            .collect();
        let missing = format!("the files have no {} {name}", sort.kind())
            + &if sort.is_namespaced() { format!(" in the namespace {namespace}") } else { String::new() };
        let (severity, hint) = match closest(name, others.iter().copied()) {
            Some(meant) => (Severity::Error, format!("did you mean {meant}?")),
            None if self.has_snapshot || (sort == ResourceKind::ResourceFlavor && !others.is_empty()) => {
                (Severity::Error, "add it, or name another".into())
            }
            None => (Severity::Warning, "add it, unless the cluster has it".into()),
        };
        self.diagnostics.push(Diagnostic::about(
            from,
            if is_stored(from) { Severity::Warning } else { severity },
            field,
            format!("{missing}; {hint}"),
        ));
        false
    }

    fn queues(&mut self) {
        let snapshot = self.snapshot;
        for object in snapshot.all(ResourceKind::ClusterQueue).chain(snapshot.all(ResourceKind::Cohort)) {
            let value = object.value();
            for (group, entry) in items_at(&value, "/spec/resourceGroups").enumerate() {
                for (index, flavor) in items_at(entry, "/flavors").enumerate() {
                    let field = format!("spec.resourceGroups[{group}].flavors[{index}].name");
                    self.refers(object, &field, ResourceKind::ResourceFlavor, text_at(flavor, "/name"));
                }
            }
            for (index, check) in items_at(&value, "/spec/admissionChecksStrategy/admissionChecks").enumerate() {
                let field = format!("spec.admissionChecksStrategy.admissionChecks[{index}].name");
                self.refers(object, &field, ResourceKind::AdmissionCheck, text_at(check, "/name"));
            }
            if object.key.resource_kind() == Some(ResourceKind::Cohort) {
                self.cycle(object);
            } else if value["spec"]["namespaceSelector"].is_null() {
                let message = "is not set, so no namespace may use this queue; {} lets all in";
                self.diagnostics.push(Diagnostic::about(object, Severity::Warning, "spec.namespaceSelector", message));
            }
        }
        for (from, field, sort) in [
            (ResourceKind::LocalQueue, "clusterQueue", ResourceKind::ClusterQueue),
            (ResourceKind::ResourceFlavor, "topologyName", ResourceKind::Topology),
        ] {
            for object in snapshot.all(from) {
                self.refers(
                    object,
                    &format!("spec.{field}"),
                    sort,
                    object.value()["spec"][field].as_str().unwrap_or_default(),
                );
            }
        }
        for report in snapshot.queues.queue_reports() {
            if let (Some(InactiveReason::Invalid(why)), Some(object)) =
                (report.inactive, snapshot.get(ResourceKind::ClusterQueue, "", report.name))
            {
                self.diagnostics.push(Diagnostic::about(
                    object,
                    Severity::Warning,
                    "",
                    format!("it would admit nothing: {why}"),
                ));
            }
        }
    }

    /// The queues see only those cycles that have a ClusterQueue below them.
    fn cycle(&mut self, cohort: &RawManifest) {
        let parent = |name: &str| {
            Some(self.snapshot.get(ResourceKind::Cohort, "", name)?.value()["spec"]["parentName"].as_str()?.to_owned())
        };
        let (mut chain, mut seen) = (vec![cohort.key.name.to_string()], BTreeSet::new());
        while let Some(next) =
            chain.last().and_then(|name| parent(name)).filter(|next| seen.insert(next.clone()) && seen.len() <= 65)
        {
            chain.push(next);
        }
        let message = match chain.len() > 64 {
            true => "it has more than 64 cohorts above it; flatten the tree".into(),
            false if seen.contains(&chain[0]) => {
                format!("the cohorts form a cycle: {}; change one parentName", chain.join(" > "))
            }
            false => return,
        };
        self.diagnostics.push(Diagnostic::about(cohort, Severity::Error, "spec.parentName", message));
    }
}
