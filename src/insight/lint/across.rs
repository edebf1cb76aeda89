//! Checks across objects: references, cycles, and jobs that could never run.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::kueue::{self, Workload, label};
use crate::api::validate::label_field;
use crate::insight::input::is_stored;
use crate::insight::jobs::{Fate, key_of, submissions};
use crate::insight::manifest::{Complaint, Severity};
use crate::insight::{Input, Object, Picture, Sort, closest, items_at, text_at};
use crate::model::Outlook;
use crate::model::reason::{Inactivity, QueueReason};

struct Check<'a> {
    picture: &'a Picture,
    has_snapshot: bool,
    complaints: Vec<Complaint>,
}

pub fn check(Input { mut picture, jobs, has_snapshot, .. }: Input) -> Vec<Complaint> {
    let (mut complaints, mut queued) = (Vec::new(), Vec::new());
    let mut check = Check { picture: &picture, has_snapshot, complaints: Vec::new() };
    check.queues();
    for (job, fate) in submissions(&picture, &jobs) {
        let value = job.value();
        let labels = if job.key.kind == "CronJob" { "spec.jobTemplate." } else { "" };
        let label = |key: &str| {
            value.pointer(&format!("/{}metadata/labels", labels.replace('.', "/"))).and_then(|it| it[key].as_str())
        };
        let field = |key| format!("{labels}{}", label_field(key));
        let is_named = label(label::PRIORITY_CLASS)
            .is_none_or(|class| check.refers(job, &field(label::PRIORITY_CLASS), Sort::WorkloadPriorityClass, class));
        let queue = label(label::QUEUE_NAME).map(|name| (field(label::QUEUE_NAME), name));
        let queue = queue.or(value["spec"]["queueName"].as_str().map(|name| ("spec.queueName".into(), name)));
        let mut say = |severity, field: &str, message| complaints.push(Complaint::about(job, severity, field, message));
        match fate {
            Fate::Refused(problems) => problems.into_iter().for_each(|it| say(Severity::Error, &it.field, it.message)),
            Fate::Unqueued(why) => match (&queue, misplaced_label(&value)) {
                (Some((field, _)), _) => say(Severity::Warning, field, why),
                (None, Some(field)) => {
                    say(Severity::Warning, &field, "has no effect here; put it on the job itself".into())
                }
                _ => {}
            },
            Fate::Stuck(why) if is_named => {
                say(Severity::Warning, "", format!("with only these files, it cannot be queued: {why}"))
            }
            Fate::Stuck(_) => {}
            Fate::Queued(workloads) => {
                if let Some((field, name)) = &queue {
                    check.refers(job, field, Sort::LocalQueue, name);
                }
                queued.extend(workloads.into_iter().take(1).map(|workload| (job, workload)));
            }
        }
    }
    complaints.append(&mut check.complaints);
    for (job, workload) in queued {
        complaints.extend(never_runs(&mut picture, job, &workload));
    }
    complaints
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
fn never_runs(picture: &mut Picture, job: &Object, workload: &Workload) -> Option<Complaint> {
    let (key, json) = (key_of(workload), serde_json::to_string(workload).ok()?);
    let stored = Sort::Workload.key(&key.namespace, &key.name);
    picture.put(Object::with_json(stored.clone(), kueue::API_VERSION, json));
    picture.pass_survey();
    picture.queues.observe(picture.now);
    let why = picture.queues.why(&key, picture.now).filter(|why| why.outlook() == Outlook::Never);
    let pods = workload.spec.pod_sets.iter().filter(|_| picture.has(Sort::Node));
    let unplaceable = pods
        .filter_map(|set| picture.ledger.warning(&crate::insight::pods::placeable(&picture.pod_for(workload, set))?))
        .next();
    picture.remove(&stored);
    let knows_namespace = picture.get(Sort::Namespace, "", &key.namespace).is_some();
    let severity = match &why {
        Some(QueueReason::NamespaceNotSelected { has_selector, .. }) if !has_selector => None,
        Some(QueueReason::NamespaceNotSelected { .. }) if !knows_namespace => Some(Severity::Warning),
        Some(
            QueueReason::LocalQueueMissing { .. } | QueueReason::ClusterQueueMissing { .. } | QueueReason::Deactivated,
        ) => None,
        Some(QueueReason::LocalQueueStopped { .. } | QueueReason::ClusterQueueInactive { .. }) | None => None,
        // Nodes come and go, and the files may have none.
        Some(QueueReason::NoRoom { .. }) => picture.has(Sort::Node).then_some(Severity::Warning),
        Some(_) => Some(Severity::Error),
    };
    let said = severity.zip(why.map(|why| format!("{why:#}"))).or(unplaceable.map(|why| (Severity::Warning, why)))?;
    Some(Complaint::about(job, said.0, "", said.1))
}

impl Check<'_> {
    /// Whether the object is there. If the files have none of its kind, the cluster may.
    fn refers(&mut self, from: &Object, field: &str, sort: Sort, name: &str) -> bool {
        let (picture, namespace) = (self.picture, &from.key.namespace);
        if name.is_empty() || picture.get(sort, namespace, name).is_some() {
            return true;
        }
        let others: Vec<_> = picture
            .all(sort)
            .filter(|it| ["", namespace].contains(&&*it.key.namespace))
            .map(|it| it.key.name.as_str())
            .collect();
        let missing = format!("the files have no {} {name}", sort.kind())
            + &if sort.is_namespaced() { format!(" in the namespace {namespace}") } else { String::new() };
        let (severity, hint) = match closest(name, others.iter().copied()) {
            Some(meant) => (Severity::Error, format!("did you mean {meant}?")),
            None if self.has_snapshot || (sort == Sort::ResourceFlavor && !others.is_empty()) => {
                (Severity::Error, "add it, or name another".into())
            }
            None => (Severity::Warning, "add it, unless the cluster has it".into()),
        };
        self.complaints.push(Complaint::about(
            from,
            if is_stored(from) { Severity::Warning } else { severity },
            field,
            format!("{missing}; {hint}"),
        ));
        false
    }

    fn queues(&mut self) {
        let picture = self.picture;
        for object in picture.all(Sort::ClusterQueue).chain(picture.all(Sort::Cohort)) {
            let value = object.value();
            for (group, entry) in items_at(&value, "/spec/resourceGroups").enumerate() {
                for (index, flavor) in items_at(entry, "/flavors").enumerate() {
                    let field = format!("spec.resourceGroups[{group}].flavors[{index}].name");
                    self.refers(object, &field, Sort::ResourceFlavor, text_at(flavor, "/name"));
                }
            }
            for (index, check) in items_at(&value, "/spec/admissionChecksStrategy/admissionChecks").enumerate() {
                let field = format!("spec.admissionChecksStrategy.admissionChecks[{index}].name");
                self.refers(object, &field, Sort::AdmissionCheck, text_at(check, "/name"));
            }
            if object.key.sort() == Some(Sort::Cohort) {
                self.cycle(object);
            } else if value["spec"]["namespaceSelector"].is_null() {
                let message = "is not set, so no namespace may use this queue; {} lets all in";
                self.complaints.push(Complaint::about(object, Severity::Warning, "spec.namespaceSelector", message));
            }
        }
        for (from, field, sort) in [
            (Sort::LocalQueue, "clusterQueue", Sort::ClusterQueue),
            (Sort::ResourceFlavor, "topologyName", Sort::Topology),
        ] {
            for object in picture.all(from) {
                self.refers(
                    object,
                    &format!("spec.{field}"),
                    sort,
                    object.value()["spec"][field].as_str().unwrap_or_default(),
                );
            }
        }
        for report in picture.queues.queue_reports() {
            if let (Some(Inactivity::Invalid(why)), Some(object)) =
                (report.inactive, picture.get(Sort::ClusterQueue, "", report.name))
            {
                self.complaints.push(Complaint::about(
                    object,
                    Severity::Warning,
                    "",
                    format!("it would admit nothing: {why}"),
                ));
            }
        }
    }

    /// The queues see only those cycles that have a ClusterQueue below them.
    fn cycle(&mut self, cohort: &Object) {
        let parent = |name: &str| {
            Some(self.picture.get(Sort::Cohort, "", name)?.value()["spec"]["parentName"].as_str()?.to_owned())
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
        self.complaints.push(Complaint::about(cohort, Severity::Error, "spec.parentName", message));
    }
}
