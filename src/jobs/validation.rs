//! Validates a queued object of any kind.

use std::collections::BTreeSet;

use serde_json::Value;

use super::pod::{self, PodMembership};
use super::{GenericJob, Integration, IntegrationType, JobSource, MAX_POD_SETS, construct_workload, metadata_of};
use crate::api::config::{Config, Features};
use crate::api::job::{JobView, is_elastic};
use crate::api::json::text;
use crate::api::kueue::{annotation, framework};
use crate::api::meta;
use crate::api::validate::{self, Problems, annotation_field, syntax};

/// `referenced` is what [`Integration::reference`] names; while that is missing, the pod sets go unchecked.
pub fn validate_create(integration: &Integration, object: &Value, referenced: Option<&Value>) -> Problems {
    if let IntegrationType::Job = integration.integration_type {
        return view(object).map_or_else(|problems| problems, |job| validate::job(&job));
    }
    let mut problems = common_rules(&integration.read(object, referenced), object, referenced);
    if matches!(integration.integration_type, IntegrationType::Pod) && !text(&object["spec"]["nodeName"]).is_empty() {
        problems.add("spec.nodeName", "a queued pod cannot choose its node; use a nodeSelector");
    }
    problems
}

/// Why the configuration rules out a new elastic job. One that exists already stays elastic.
pub fn unavailable(object: &Value, config: &Config) -> Problems {
    let mut problems = Problems::default();
    let why = match config.features {
        _ if !is_elastic(&metadata_of(object)) => return problems,
        Features { elastic_jobs: false, .. } => "the feature gate ElasticJobsViaWorkloadSlices is off",
        Features { elastic_topology: false, .. }
            if object["spec"].to_string().contains(annotation::TOPOLOGY_PREFIX) =>
        {
            "the job has a topology request, and the feature gate ElasticJobsViaWorkloadSlicesWithTAS is off"
        }
        _ if object["kind"] == framework::RAY_JOB.kind && !config.integrations.enables(framework::RAY_CLUSTER.name) => {
            "the job takes its size from its RayCluster, and integrations.frameworks does not list ray.io/raycluster"
        }
        _ => return problems,
    };
    problems.add(
        annotation_field(annotation::ELASTIC_JOB),
        format_args!("{why}; change berth's configuration, or remove this"),
    );
    problems
}

/// Reports only what the update makes worse, so that a broken object stays open to repair.
pub fn validate_update(
    integration: &Integration,
    new: &Value,
    old: &Value,
    referenced: Option<&Value>,
    has_default_queue: bool,
) -> Problems {
    if let IntegrationType::Job = integration.integration_type {
        return match (view(new), view(old)) {
            (Ok(new), Ok(old)) => validate::job_update(&new, &old, has_default_queue),
            (Ok(new), Err(_)) => validate::job(&new),
            (Err(problems), _) => problems,
        };
    }
    let (before, now) = (integration.read(old, referenced), integration.read(new, referenced));
    let mut problems = common_rules(&now, new, referenced).without_preexisting(&common_rules(&before, old, referenced));
    let (new_metadata, old_metadata) = (metadata_of(new), metadata_of(old));
    // A Deployment or the like may join the queues at any time. Its pods then do so as they are replaced.
    let joins = matches!(integration.integration_type, IntegrationType::Serving(_)) && before.queue.is_none();
    if !joins {
        let runs = (!before.suspended, !now.suspended);
        problems.extend(validate::job_metadata_update(&new_metadata, &old_metadata, runs, has_default_queue));
    }
    match &integration.integration_type {
        IntegrationType::Pod => problems.extend(validate::pod_metadata_update(&new_metadata, &old_metadata)),
        IntegrationType::Serving(serving) => problems.extend(serving.validate_update(new, old)),
        IntegrationType::Job | IntegrationType::Custom(_) => {}
    }
    problems
}

/// The rules for both creation and update.
fn common_rules(job: &GenericJob, object: &Value, referenced: Option<&Value>) -> Problems {
    let metadata = metadata_of(object);
    let mut problems = validate::job_metadata(&metadata);
    if meta::annotation(&metadata, annotation::JOB_MIN_PARALLELISM).is_some() {
        let field = annotation_field(annotation::JOB_MIN_PARALLELISM);
        problems.add(field, "only a batch Job can start with fewer pods; remove this");
    }
    problems.extend(job.source.as_ref().map(|source| source.unsupported.clone()).unwrap_or_default());
    match (&job.error, &job.source) {
        (Some(_), _) if job.has_reference && referenced.is_none() => {}
        (Some(error), _) => problems.add(&error.field, &error.message),
        (None, Some(source)) => problems.extend(pod_sets(job, source)),
        (None, None) => {}
    }
    problems
}

fn view(object: &Value) -> Result<JobView, Problems> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let mut problems = Problems::default();
        problems.add(error.path(), error.inner());
        problems
    })
}

/// The problems name the job's own fields, not the Workload's.
pub(super) fn pod_sets(job: &GenericJob, source: &JobSource) -> Problems {
    let mut problems = Problems::default();
    if is_elastic(&source.metadata) && job.elastic.is_none() {
        let message = "only a batch Job, RayJob, RayCluster or RayService can be an elastic job; remove this";
        problems.add(annotation_field(annotation::ELASTIC_JOB), message);
    }
    let count = job.pod_sets.len();
    if !(1..=MAX_POD_SETS).contains(&count) {
        problems.add("spec", format!("a queued job needs from 1 to {MAX_POD_SETS} pod sets, and this has {count}"));
    }
    let mut names = BTreeSet::new();
    for (set, from) in job.pod_sets.iter().zip(&source.templates) {
        validate::pod_template(&from.field, &from.template, &mut problems);
        let named = syntax::dns_label(&set.name).map_err(|fault| format!("the name of this pod set: {fault}"));
        problems.check(&from.field, named);
        if !names.insert(&set.name) {
            problems.add(&from.field, format!("two pod sets are named {:?}; rename one", syntax::shortened(&set.name)));
        }
    }
    // One pod of several says nothing about the size of its pod set.
    let is_one_of_several = source.templates.iter().all(|from| from.field.is_empty())
        && pod::membership_of(&source.metadata).0 != PodMembership::Alone
        && job.pod_sets.iter().map(|set| i64::from(set.count)).sum::<i64>() <= 1;
    if let (true, Ok(sets)) = (problems.is_empty() && !is_one_of_several, construct_workload::pod_sets(job, source)) {
        let field = |index: usize| format!("{}.metadata.annotations", source.templates[index].field);
        problems.extend(validate::topology_requests(&sets, field));
    }
    problems
}
