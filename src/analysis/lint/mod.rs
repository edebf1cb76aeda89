//! What the API server and berth's webhooks would refuse in some manifests, and what would never run.

mod kinds;
mod references;
mod reservations;
mod schema;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::schema::{SCHEMAS, SchemaValidator};
use super::manifest::{Diagnostic, Manifests, Severity};
use super::{ManifestKey, RawManifest, ResourceKind, SimulationInput, closest};
use crate::api::config::Config;
use crate::api::job_kind::JobKind;
use crate::api::json::items;
use crate::api::kueue::{self, Framework, annotation, label};
use crate::api::meta;
use crate::api::pod::NUMA_ANNOTATION;
use crate::api::reservation::RESERVATION_LABEL;
use crate::api::validate::{self, Problems, syntax};
use crate::jobs::Integration;

const LABELS: &[&str] = &[
    label::QUEUE_NAME,
    label::PRIORITY_CLASS,
    label::MAX_EXEC_TIME_SECONDS,
    label::POD_GROUP_NAME,
    label::PREBUILT_WORKLOAD_NAME,
    RESERVATION_LABEL,
];
const ANNOTATIONS: &[&str] = &[
    annotation::JOB_MIN_PARALLELISM,
    annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM,
    annotation::ADMISSION_GATED_BY,
    annotation::REQUIRED_TOPOLOGY,
    annotation::PREFERRED_TOPOLOGY,
    annotation::UNCONSTRAINED_TOPOLOGY,
    annotation::SLICE_TOPOLOGY,
    annotation::SLICE_SIZE,
    annotation::POD_SET_GROUP_NAME,
    annotation::POD_GROUP_TOTAL_COUNT,
    annotation::POD_GROUP_NAME,
    annotation::PREBUILT_WORKLOAD_NAME,
    annotation::SPREAD_TOPOLOGY,
    annotation::SPREAD_GROUP,
    annotation::STARVATION_GUARD,
    annotation::MIN_RUN_TIME,
    annotation::HOLD,
    NUMA_ANNOTATION,
];

pub struct LintResult {
    /// By file and line.
    pub diagnostics: Vec<Diagnostic>,
    pub checked: usize,
    pub passed_over: usize,
}

pub fn lint(manifests: Manifests, config: Option<Config>, now: Timestamp) -> LintResult {
    let Manifests { objects, mut diagnostics, .. } = manifests;
    let input = SimulationInput::new(&objects, config, now);
    let (own, checked) = one_by_one(&objects, &input);
    diagnostics.extend(own.into_iter().chain(input.diagnostics));
    // What follows from an error that has been reported would only bury it.
    let subject = |it: &Diagnostic| (it.at.file.clone(), it.object.clone());
    let faulty: BTreeSet<_> = diagnostics.iter().filter(|it| it.severity == Severity::Error).map(subject).collect();
    let across = references::check(input.cluster, &input.jobs, input.has_snapshot);
    diagnostics.extend(across.into_iter().filter(|it| !faulty.contains(&subject(it))));
    diagnostics.sort();
    diagnostics.dedup();
    LintResult { diagnostics, checked, passed_over: objects.len() - checked }
}

/// What is wrong with each object on its own, and how many are of kinds that matter.
pub fn one_by_one(objects: &[RawManifest], input: &SimulationInput) -> (Vec<Diagnostic>, usize) {
    let job_kinds = input.cluster.store().read_all::<JobKind>(ResourceKind::JobKind);
    let described: Vec<_> = job_kinds.map(|it| meta::kind_key(&it.spec.group, &it.spec.kind)).collect();
    let validator = SchemaValidator::default();
    let mut seen = BTreeMap::<&ManifestKey, &RawManifest>::new();
    let (mut diagnostics, mut checked) = (Vec::new(), 0);
    for object in objects {
        let (key, kind) = (&object.key, meta::kind_key(&object.key.group, &object.key.kind));
        let is_job = Framework::with_key(&kind).is_some() || kind == "CronJob.batch" || described.contains(&kind);
        let is_kueues = key.group.ends_with(kueue::GROUP);
        if !(is_job || is_kueues || key.group == "berth.dev" || key.resource_kind().is_some()) {
            let slip = kinds::misspelt(key);
            checked += usize::from(slip.is_some());
            diagnostics.extend(slip.map(|problem| Diagnostic::of_problem(object, &problem)));
            continue;
        }
        checked += 1;
        // An API server has checked what it has stored, but people edit the queues that they have exported.
        let is_stored = object.is_stored() || crate::api::history::is_page(&key.group, &key.kind);
        if (is_stored && (!is_kueues || key.kind == "Workload")) || ["Snapshot", "Configuration"].contains(&&*key.kind)
        {
            continue;
        }
        let mut report = |severity, all: Problems| {
            diagnostics.extend(all.into_iter().map(|it| Diagnostic::about(object, severity, &it.field, it.message)));
        };
        let value = object.written();
        let mut errors = check_structure(&validator, object, &value, is_job);
        if errors.is_empty() {
            errors = check_rules(object, input.cluster.config());
        }
        report(if is_stored && input.has_snapshot { Severity::Warning } else { Severity::Error }, errors);
        let mut warnings = Problems::default();
        check_label_typos("", &value, &mut warnings);
        let earlier = (!is_stored).then(|| seen.insert(key, object)).flatten();
        if let Some(at) = earlier.filter(|earlier| earlier.written() != value).map(|earlier| earlier.locate("")) {
            warnings.add("", format_args!("it replaces the one at {}:{}, which differs", at.file, at.line));
        }
        report(Severity::Warning, warnings);
    }
    (diagnostics, checked)
}

fn check_structure(validator: &SchemaValidator, object: &RawManifest, value: &Value, is_job: bool) -> Problems {
    let (key, mut problems) = (&object.key, Problems::default());
    let is_built_in = ["", "batch", "apps"].contains(&&*key.group);
    match SCHEMAS.kinds.get(&(object.api_version.to_string(), key.kind.to_string())) {
        Some(schema) => validator.check("", value, schema, &mut problems),
        None if key.group == kueue::GROUP || key.group == "berth.dev" => {
            let of_group = || SCHEMAS.kinds.keys().filter(|(version, _)| version.starts_with(key.group.as_str()));
            let versions: Vec<_> =
                of_group().filter(|(_, kind)| *kind == key.kind).map(|(version, _)| version.as_str()).collect();
            match closest(&key.kind, of_group().map(|(_, kind)| kind.as_str())) {
                _ if !versions.is_empty() => {
                    problems.add("apiVersion", format_args!("berth serves {}", versions.join(" and ")))
                }
                Some(kind) => problems.add("kind", format_args!("there is no such kind; did you mean {kind}?")),
                None => problems.add("kind", "berth does not offer this kind; remove the object"),
            }
        }
        None => match SCHEMAS.kinds.keys().find(|(_, kind)| is_built_in && *kind == key.kind) {
            Some((version, kind)) => problems.add("apiVersion", format_args!("must be {version} for a {kind}")),
            None => validator.check("metadata", &value["metadata"], &SCHEMAS.metadata, &mut problems),
        },
    }
    if is_job && is_built_in && problems.is_empty() {
        check_containers(&key.kind, value, &mut problems);
    }
    if key.resource_kind() == Some(ResourceKind::Workload) || (is_job && !is_built_in) {
        check_templates(validator, "spec", &value["spec"], &mut problems);
    }
    match key.name.as_str() {
        "" if problems.is_empty() => problems.add("metadata.name", "is required; add it"),
        "" => {}
        name => problems.check("metadata.name", syntax::subdomain(name)),
    }
    problems
}

/// The API server demands them, though its schema does not.
fn check_containers(kind: &str, value: &Value, problems: &mut Problems) {
    let field = match kind {
        "Pod" => "spec.containers",
        "CronJob" => "spec.jobTemplate.spec.template.spec.containers",
        _ => "spec.template.spec.containers",
    };
    if items(field.split('.').fold(value, |value, key| &value[key])).is_empty() {
        problems.add(field, "a pod needs at least one container; add one");
    }
}

/// The pod templates of kinds whose own schema is not known.
fn check_templates(validator: &SchemaValidator, path: &str, value: &Value, problems: &mut Problems) {
    match value {
        _ if path.ends_with(".template") && value["spec"]["containers"].is_array() && value["kind"].is_null() => {
            validator.check(path, value, &SCHEMAS.pod_template, problems);
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                check_templates(validator, &format!("{path}.{key}"), field, problems);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check_templates(validator, &format!("{path}[{index}]"), item, problems);
            }
        }
        _ => {}
    }
}

/// The webhook's own checks. Those of jobs come with their Workloads, in [`references`].
fn check_rules(object: &RawManifest, config: &Config) -> Problems {
    fn by<T: Resource + DeserializeOwned>(object: &RawManifest, check: impl Fn(&T) -> Problems) -> Problems {
        object.read().map(|parsed| check(&parsed)).unwrap_or_else(|problem| {
            let mut problems = Problems::default();
            problems.add(problem.field, problem.message);
            problems
        })
    }
    match object.key.resource_kind() {
        Some(ResourceKind::ClusterQueue) => by(object, validate::cluster_queue),
        Some(ResourceKind::QueuePolicy) => by(object, validate::queue_policy),
        Some(ResourceKind::Reservation) => by(object, validate::reservation),
        Some(ResourceKind::Cohort) => by(object, validate::cohort),
        Some(ResourceKind::LocalQueue) => by(object, validate::local_queue),
        Some(ResourceKind::ResourceFlavor) => by(object, validate::resource_flavor),
        Some(ResourceKind::AdmissionCheck) => by(object, validate::admission_check),
        Some(ResourceKind::Topology) => by(object, validate::topology),
        Some(ResourceKind::JobKind) => {
            by(object, |kind| Integration::from_job_kind(kind, config).err().unwrap_or_default())
        }
        _ => Problems::default(),
    }
}

/// Labels and annotations that nothing will read, though they were meant to be.
fn check_label_typos(path: &str, value: &Value, problems: &mut Problems) {
    let Value::Object(fields) = value else {
        for (index, item) in items(value).iter().enumerate() {
            check_label_typos(&format!("{path}[{index}]"), item, problems);
        }
        return;
    };
    let (own, others, other) = match path.rsplit_once("metadata.") {
        Some((_, "labels")) => (LABELS, ANNOTATIONS, "an annotation"),
        Some((_, "annotations")) => (ANNOTATIONS, LABELS, "a label"),
        _ => {
            for (key, field) in fields {
                check_label_typos(format!("{path}.{key}").trim_start_matches('.'), field, problems);
            }
            return;
        }
    };
    for key in fields.keys().filter(|key| !own.contains(&key.as_str())) {
        let is_near =
            |known: &&&str| strsim::osa_distance(&key[..key.floor_char_boundary(128)].to_lowercase(), known) <= 2;
        if others.contains(&key.as_str()) {
            problems.add(format_args!("{path}[{key}]"), format_args!("has no effect here; make it {other}"));
        } else if let Some(known) = own.iter().find(is_near) {
            problems.add(format_args!("{path}[{key}]"), format_args!("has no effect; did you mean {known}?"));
        }
    }
}
