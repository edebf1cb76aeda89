//! What is wrong with a queued object of any kind.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{GenericJob, Integration, IntegrationType, JobSource, MAX_POD_SETS, construct_workload, metadata_of, pod};
use crate::api::job::JobView;
use crate::api::kueue::annotation;
use crate::api::meta;
use crate::api::validate::{self, Problems, annotation_field, syntax};

impl Integration {
    /// For a new object. `referenced` is what [`Integration::reference`] names; while that is missing, the pod sets go unchecked.
    pub fn validate(&self, object: &Value, referenced: Option<&Value>) -> Problems {
        if let IntegrationType::Job = self.integration_type {
            return view(object).map_or_else(|problems| problems, |job| validate::job(&job));
        }
        let mut problems = self.standing_rules(object, referenced);
        if matches!(self.integration_type, IntegrationType::Pod)
            && object["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty())
        {
            problems.add("spec.nodeName", "a queued pod cannot choose its node; use a nodeSelector");
        }
        problems
    }

    /// Only what the update makes worse, so that a broken object stays open to repair.
    pub fn validate_update(
        &self,
        new: &Value,
        old: &Value,
        referenced: Option<&Value>,
        has_default_queue: bool,
    ) -> Problems {
        if let IntegrationType::Job = self.integration_type {
            return match (view(new), view(old)) {
                (Ok(new), Ok(old)) => validate::job_update(&new, &old, has_default_queue),
                (Ok(new), Err(_)) => validate::job(&new),
                (Err(problems), _) => problems,
            };
        }
        let mut problems = self.standing_rules(new, referenced).since(&self.standing_rules(old, referenced));
        let (before, now) = (self.read(old, referenced), self.read(new, referenced));
        let (new_metadata, old_metadata) = (metadata_of(new), metadata_of(old));
        // A Deployment or the like may join the queues at any time. Its pods then do so as they are replaced.
        let joins = matches!(self.integration_type, IntegrationType::Serving(_)) && before.queue.is_none();
        if !joins {
            let runs = (!before.suspended, !now.suspended);
            problems.extend(validate::job_metadata_update(&new_metadata, &old_metadata, runs, has_default_queue));
        }
        match &self.integration_type {
            IntegrationType::Pod => problems.extend(validate::pod_metadata_update(&new_metadata, &old_metadata)),
            IntegrationType::Serving(serving) => problems.extend(serving.validate_update(new, old)),
            IntegrationType::Job | IntegrationType::Custom(_) => {}
        }
        problems
    }

    fn standing_rules(&self, object: &Value, referenced: Option<&Value>) -> Problems {
        let (job, metadata) = (self.read(object, referenced), metadata_of(object));
        let mut problems = validate::job_metadata(&metadata);
        if meta::annotation(&metadata, annotation::JOB_MIN_PARALLELISM).is_some() {
            let field = annotation_field(annotation::JOB_MIN_PARALLELISM);
            problems.add(field, "only a batch Job can start with fewer pods; remove this");
        }
        job.source.iter().for_each(|source| problems.extend(source.unsupported.clone()));
        match (&job.error, &job.source) {
            (Some(_), _) if job.has_reference && referenced.is_none() => {}
            (Some(error), _) => problems.add(&error.field, &error.message),
            (None, Some(source)) => problems.extend(pod_sets(&job, source)),
            (None, None) => {}
        }
        problems
    }
}

fn view(object: &Value) -> Result<JobView, Problems> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let mut problems = Problems::default();
        problems.add(error.path(), error.inner());
        problems
    })
}

/// In the terms of the job's own fields.
pub(super) fn pod_sets(job: &GenericJob, source: &JobSource) -> Problems {
    let (mut problems, mut names) = (Problems::default(), BTreeSet::new());
    if !(1..=MAX_POD_SETS).contains(&job.pod_sets.len()) {
        let count = job.pod_sets.len();
        problems
            .add("spec", format_args!("a queued job needs from 1 to {MAX_POD_SETS} pod sets, and this has {count}"));
    }
    for (set, from) in job.pod_sets.iter().zip(&source.templates) {
        validate::pod_template(&from.field, &from.template, &mut problems);
        let named = syntax::dns_label(&set.name).map_err(|fault| format!("the name of this pod set: {fault}"));
        problems.check(&from.field, named);
        if !names.insert(&set.name) {
            problems.add(
                &from.field,
                format_args!("two pod sets are named {:?}; rename one", syntax::shortened(&set.name)),
            );
        }
    }
    // One pod of several says nothing about the size of its pod set.
    let is_part = source.templates.iter().all(|it| it.field.is_empty())
        && pod::membership_of(&source.metadata).0 != pod::PodMembership::Alone;
    if let (true, Ok(sets)) = (
        problems.is_empty() && (!is_part || job.pod_sets.iter().map(|set| i64::from(set.count)).sum::<i64>() > 1),
        construct_workload::pod_sets(job, source),
    ) {
        let field = |index: usize| format!("{}.metadata.annotations", source.templates[index].field);
        problems.extend(validate::topology_requests(&sets, field));
    }
    problems
}
