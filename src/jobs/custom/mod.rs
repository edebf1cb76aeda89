//! Integrations for custom kinds that can be suspended. A JobKind describes each, and the built-in ones too.

mod app_wrapper;
mod expression;
mod pod_sets;
mod ray_service;
mod spark;
#[cfg(test)]
mod tests;
mod train_job;

use std::sync::LazyLock;

use serde_json::{Value, json};

use self::expression::{Activation, CelExpression};
use self::pod_sets::{CompiledPodSetRule, PodSetSource};
pub use self::pod_sets::{FoundPodSet, Reference};
use super::field_path::{self, FieldPath};
use super::{GenericJob, JobEdit, JobOutcome, JobSource, RecreatedChildren, metadata_of};
use crate::api::job_kind::{JobKindSpec, PodSetRule};
use crate::api::kueue::{Framework, annotation, framework};
use crate::api::validate::{Problem, Problems};

static DESCRIPTIONS: LazyLock<Vec<JobKindSpec>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("built_in.yaml")).expect("a test reads every built-in description")
});

pub struct CustomKind {
    suspend: FieldPath,
    suspended_value: Value,
    running_value: Value,
    resume_separately: bool,
    stops_in_one_write: bool,
    pod_sets: Box<dyn PodSetSource>,
    recreated_children: Option<fn(&Value) -> RecreatedChildren>,
    active: Option<CelExpression>,
    ready: Option<CelExpression>,
    succeeded: Option<CelExpression>,
    failed: Option<CelExpression>,
    message: Option<CelExpression>,
    ignored: Option<CelExpression>,
    priority_class: Option<CelExpression>,
    unsupported: Vec<(Option<CelExpression>, Problem)>,
}

/// Gathers the problems of a JobKind while its parts are compiled.
#[derive(Default)]
struct Compiler {
    problems: Problems,
    has_item: bool,
}

impl Compiler {
    fn path(&mut self, field: &str, text: &str) -> FieldPath {
        FieldPath::parse(text).map_err(|rule| self.problems.add(field, rule)).unwrap_or_default()
    }

    fn pod_sets(&mut self, rules: &[PodSetRule]) -> Vec<CompiledPodSetRule> {
        rules.iter().enumerate().map(|(index, rule)| CompiledPodSetRule::compile(index, rule, self)).collect()
    }

    fn expression(&mut self, field: &str, text: &Option<String>) -> Option<CelExpression> {
        let variables: &[_] = if self.has_item { &["self", "item"] } else { &["self"] };
        let compiled = CelExpression::compile(&format!("the JobKind's {field}"), text.as_ref()?, variables);
        compiled.map_err(|error| self.problems.add(field, error)).ok()
    }

    fn condition(&mut self, field: &str, text: &Option<String>) -> Option<CelExpression> {
        self.tried(field, text, |activation, expression| activation.is_true(expression, false).err())
    }

    fn count(&mut self, field: &str, text: &Option<String>) -> Option<CelExpression> {
        self.tried(field, text, |activation, expression| activation.count(expression).err())
    }

    fn text(&mut self, field: &str, text: &Option<String>) -> Option<CelExpression> {
        self.tried(field, text, |activation, expression| activation.text(expression).err())
    }

    /// CEL has no types here, but an empty job shows up a constant of the wrong type and a loop that costs too much.
    fn tried(&mut self, field: &str, text: &Option<String>, evaluate: DryRun) -> Option<CelExpression> {
        let expression = self.expression(field, text);
        let mut activation = Activation::new(&json!({}));
        activation.set_item(&json!({}));
        if let Some(problem) = evaluate(&activation, &expression) {
            self.problems.add(field, problem.message);
        }
        expression
    }
}

type DryRun = fn(&Activation, &Option<CelExpression>) -> Option<Problem>;

impl CustomKind {
    pub fn compile(spec: &JobKindSpec) -> Result<Self, Problems> {
        let mut compiler = Compiler::default();
        let suspend = &spec.suspend;
        if suspend.suspended_value.is_some() != suspend.running_value.is_some()
            || (suspend.running_value.is_some() && suspend.suspended_value == suspend.running_value)
        {
            compiler.problems.add("spec.suspend", "give suspendedValue and runningValue two values, or set neither");
        }
        let unsupported = spec.refuse.iter().enumerate().map(|(index, refusal)| {
            let when = compiler.condition(&format!("spec.refuse[{index}].when"), &Some(refusal.when.clone()));
            (when, Problem::new(&refusal.field, &refusal.message))
        });
        let custom = Self {
            unsupported: unsupported.collect(),
            suspend: compiler.path("spec.suspend.path", &suspend.path),
            suspended_value: suspend.suspended_value.as_ref().map_or(json!(true), |value| json!(value)),
            running_value: suspend.running_value.as_ref().map_or(json!(false), |value| json!(value)),
            resume_separately: suspend.resume_separately,
            stops_in_one_write: false,
            pod_sets: Box::new(compiler.pod_sets(&spec.pod_sets)),
            recreated_children: None,
            active: compiler.condition("spec.active", &spec.active),
            ready: compiler.condition("spec.ready", &spec.ready),
            succeeded: compiler.condition("spec.succeeded", &spec.succeeded),
            failed: compiler.condition("spec.failed", &spec.failed),
            message: compiler.text("spec.message", &spec.message),
            ignored: compiler.condition("spec.ignored", &spec.ignored),
            priority_class: compiler.text("spec.priorityClassName", &spec.priority_class_name),
        };
        if compiler.problems.is_empty() { Ok(custom) } else { Err(compiler.problems) }
    }

    pub(super) fn built_in(known: &Framework) -> Self {
        let spec = DESCRIPTIONS.iter().find(|spec| spec.kind == known.kind);
        let described = spec.and_then(|spec| Self::compile(spec).ok()).expect("a test compiles every built-in kind");
        let pod_sets: Box<dyn PodSetSource> = match known {
            _ if *known == framework::APP_WRAPPER => Box::new(app_wrapper::AppWrapperPodSets),
            _ if *known == framework::SPARK_APPLICATION => Box::new(spark::SparkPodSets),
            _ if *known == framework::TRAIN_JOB => Box::new(train_job::TrainJobPodSets),
            _ => described.pod_sets,
        };
        let recreated_children = (*known == framework::RAY_SERVICE).then_some(ray_service::clusters as _);
        // Trainer takes patches only on a suspended job, and Spark's operator reruns one whose spec changes otherwise.
        let stops_in_one_write = ![&framework::TRAIN_JOB, &framework::SPARK_APPLICATION].contains(&known);
        Self { pod_sets, stops_in_one_write, recreated_children, ..described }
    }

    pub fn reference(&self, job: &Value) -> Option<Reference> {
        self.pod_sets.reference(job)
    }

    pub fn ignores(&self, job: &Value) -> bool {
        self.ignored.is_some() && Activation::new(job).is_true(&self.ignored, false) == Ok(true)
    }

    pub fn read(&self, object: &Value, referenced: Option<&Value>) -> GenericJob {
        let mut job = GenericJob {
            suspended: self.suspend.get(object) == Some(&self.suspended_value),
            resume_separately: self.resume_separately,
            stops_in_one_write: self.stops_in_one_write,
            has_reference: self.reference(object).is_some(),
            recreated_children: self.recreated_children.map(|read| Box::new(read(object))),
            ..GenericJob::from_metadata(&metadata_of(object))
        };
        job.error = self.read_into(&mut job, object, referenced).err().map(Box::new);
        job
    }

    /// What stopping and finishing need comes first, so that they work even if the rest cannot be read.
    fn read_into(&self, job: &mut GenericJob, object: &Value, referenced: Option<&Value>) -> Result<(), Problem> {
        let activation = Activation::new(object);
        job.ignored = activation.is_true(&self.ignored, false)?;
        let succeeded = activation.is_true(&self.succeeded, false)?;
        if succeeded || activation.is_true(&self.failed, false)? {
            let message = activation.text(&self.message).ok().flatten().unwrap_or_default();
            job.outcome = Some(JobOutcome { succeeded, message: message.into() });
        }
        if job.ignored || job.outcome.is_some() {
            return Ok(());
        }
        job.has_active_pods = activation.is_true(&self.active, false)?;
        let mut source = JobSource { metadata: metadata_of(object), ..JobSource::default() };
        for (when, problem) in &self.unsupported {
            if activation.is_true(when, false)? {
                source.unsupported.add(&problem.field, &problem.message);
            }
        }
        source.priority_class = activation.text(&self.priority_class)?.filter(|name| !name.is_empty()).map(Into::into);
        let source = job.source.insert(Box::new(source));
        let found = self.pod_sets.find(object, referenced)?;
        job.pods_ready = activation.is_true(&self.ready, true)? && found.iter().all(|set| !set.unready);
        let (sets, templates): (Vec<_>, _) = found.into_iter().map(FoundPodSet::summarize).collect::<Result<_, _>>()?;
        job.pod_sets = sets.into();
        source.templates = templates;
        Ok(())
    }

    pub fn set_suspended(&self, job: &mut Value, suspended: bool) {
        self.suspend.set(job, if suspended { &self.suspended_value } else { &self.running_value }.clone());
    }

    pub fn edit(&self, job: &mut Value, referenced: Option<&Value>, edit: &JobEdit) -> Result<(), Problem> {
        let stopping = FieldPath::of(&["metadata", "annotations", annotation::STOPPING]);
        let JobEdit::UpdatePodSets { pod_sets: targets, unsuspend } = edit else {
            if *edit == JobEdit::Suspend {
                stopping.set(job, "true");
            }
            self.set_suspended(job, true);
            return Ok(());
        };
        stopping.remove(job);
        self.set_suspended(job, !unsuspend);
        let keeps_info_apart = self.pod_sets.clear(job);
        if targets.is_empty() {
            return Ok(());
        }
        for (set, target) in self.pod_sets.find(job, referenced)?.iter().zip(targets) {
            let wanted = !keeps_info_apart || target.info.started_under().is_some();
            if let Some(patch) = set.clone().summarize()?.0.info.patch_to(&target.info).filter(|_| wanted) {
                self.pod_sets.apply(job, set, &patch);
            }
        }
        Ok(())
    }
}

/// The pod sets of a job of a built-in kind that is part of another job.
fn inner_pod_sets(known: &'static Framework, job: &Value) -> Result<Vec<FoundPodSet>, Problem> {
    match &super::Integration::built_in(known).integration_type {
        super::IntegrationType::Custom(custom) => custom.pod_sets.find(job, None),
        _ => Ok(Vec::new()),
    }
}

/// A merge patch without its removals.
fn additions(patch: &Value) -> Value {
    let mut added = json!({});
    field_path::merge(&mut added, patch);
    added
}
