//! Where a custom kind keeps its pod sets.

use kube::core::ApiResource;
use serde_json::Value;

use super::Compiler;
use super::expression::{Activation, CelExpression};
use crate::api::job_kind::PodSetRule;
use crate::api::json::items;
use crate::api::kueue::{MAIN_POD_SET, PodTemplate};
use crate::api::validate::{Problem, syntax};
use crate::jobs::field_path::{self, FieldPath};
use crate::jobs::{JobPodSet, MAX_POD_SETS, PodIndexLabels, SourceTemplate, template};

/// Implement this for a kind whose pod sets a JobKind cannot describe. Its JobKind says all the rest.
pub trait PodSetSource: Send + Sync {
    /// Another object that the pod sets come from.
    fn reference(&self, _job: &Value) -> Option<Reference> {
        None
    }

    /// The pod sets as they would run now.
    fn find(&self, job: &Value, referenced: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem>;

    /// For a kind that keeps admission's additions apart from its templates: removes them, and returns true.
    fn clear(&self, _job: &mut Value) -> bool {
        false
    }

    /// Makes the pod set run as if this merge patch had been applied to its template.
    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value);
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub resource: ApiResource,
    /// In the job's namespace, or else cluster-wide.
    pub namespaced: bool,
    pub name: String,
}

/// A pod set as it is found in the JSON of a job.
#[derive(Clone, Debug, Default)]
pub struct FoundPodSet {
    pub name: String,
    /// The template's path in the job.
    pub path: FieldPath,
    pub template: Value,
    /// Where `template` has resources that the kind's controller works out: the template without them.
    pub declared_template: Option<Value>,
    /// The template that the kind's controller uses if there is none at `path`.
    pub default_template: Option<Value>,
    /// Where admission's additions go, if not into the template.
    pub info_path: Option<FieldPath>,
    pub count: i32,
    pub done: i32,
    pub unready: bool,
    pub indexes: PodIndexLabels,
    pub first_index: i32,
}

impl FoundPodSet {
    pub fn summarize(self) -> Result<(JobPodSet, SourceTemplate), Problem> {
        let Self { name, path, count, done, indexes, first_index, .. } = self;
        let template = PodTemplate::new(&self.template);
        let (hash, info) = template::read(&template).map_err(|error| Problem::new(&path, error))?;
        let still_needed = (done > 0).then(|| (count - done).max(0));
        let declared = self.declared_template.and_then(|declared| template::read(&PodTemplate::new(&declared)).ok());
        let declared_requests = declared.map(|(hash, _)| hash.requests);
        let name = name.into();
        let set = JobPodSet { name, count, min_count: None, still_needed, first_index, hash, declared_requests, info };
        Ok((set, SourceTemplate { field: path.to_string().into(), template, indexes }))
    }
}

/// One entry of a JobKind's `spec.podSets`.
pub(super) struct CompiledPodSetRule {
    name: String,
    for_each: Option<FieldPath>,
    name_path: Option<FieldPath>,
    order: Vec<String>,
    when: Option<CelExpression>,
    template: FieldPath,
    default_template: Option<CelExpression>,
    added_containers: Option<CelExpression>,
    count: Option<CelExpression>,
    done: Option<CelExpression>,
    ready: Option<CelExpression>,
    first_index: Option<CelExpression>,
    index_label: Option<String>,
    sub_group_label: Option<String>,
    sub_group_count: Option<CelExpression>,
}

impl PodSetSource for Vec<CompiledPodSetRule> {
    fn find(&self, job: &Value, _: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem> {
        let mut activation = Activation::new(job);
        let mut sets = Vec::new();
        for rule in self {
            for (path, name) in rule.entries(job)? {
                if rule.for_each.is_some() {
                    activation.set_item(path.get(job).unwrap_or_default());
                }
                if activation.is_true(&rule.when, true)? {
                    sets.push(FoundPodSet { name: name.to_lowercase(), ..rule.pod_set(job, &path, &activation)? });
                }
            }
        }
        Ok(sets)
    }

    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value) {
        let template = set.path.make(job);
        if template.is_null() {
            *template = set.default_template.clone().unwrap_or_default();
        }
        field_path::merge(template, patch);
        if set.default_template.as_ref() == Some(template) {
            set.path.remove(job);
        }
    }
}

impl CompiledPodSetRule {
    pub(super) fn compile(index: usize, rule: &PodSetRule, compiler: &mut Compiler) -> Self {
        let at = |field: &str| format!("spec.podSets[{index}].{field}");
        let problems = &mut compiler.problems;
        match (&rule.for_each, &rule.name) {
            (Some(_), Some(_)) => problems.add(at("name"), "entries of forEach are named by namePath; remove this"),
            (None, _) if rule.name_path.is_some() || !rule.order.is_empty() => {
                problems.add(at("forEach"), "set it, or remove namePath and order");
            }
            (_, name) => problems.check(at("name"), name.as_deref().map_or(Ok(()), syntax::dns_label)),
        }
        let label_key = |key: &Option<String>| key.as_deref().map_or(Ok(()), syntax::qualified_name);
        problems.check(at("podIndexLabel"), label_key(&rule.pod_index_label));
        problems.check(at("subGroupIndexLabel"), label_key(&rule.sub_group_index_label));
        if rule.sub_group_index_label.is_some() != rule.sub_group_count.is_some() {
            problems.add(at("subGroupCount"), "set it together with subGroupIndexLabel");
        }
        compiler.has_item = rule.for_each.is_some();
        let compiled = Self {
            name: rule.name.clone().unwrap_or(MAIN_POD_SET.into()),
            for_each: rule.for_each.as_ref().map(|text| compiler.path(&at("forEach"), text)),
            name_path: rule.name_path.as_ref().map(|text| compiler.path(&at("namePath"), text)),
            order: rule.order.clone(),
            when: compiler.condition(&at("when"), &rule.when),
            template: compiler.path(&at("template"), &rule.template),
            default_template: compiler.expression(&at("defaultTemplate"), &rule.default_template),
            added_containers: compiler.expression(&at("addedContainers"), &rule.added_containers),
            count: compiler.count(&at("count"), &rule.count),
            done: compiler.count(&at("done"), &rule.done),
            ready: compiler.condition(&at("ready"), &rule.ready),
            first_index: compiler.count(&at("firstIndex"), &rule.first_index),
            index_label: rule.pod_index_label.clone(),
            sub_group_label: rule.sub_group_index_label.clone(),
            sub_group_count: compiler.count(&at("subGroupCount"), &rule.sub_group_count),
        };
        compiler.has_item = false;
        compiled
    }

    /// The path and the name of each entry.
    fn entries(&self, job: &Value) -> Result<Vec<(FieldPath, String)>, Problem> {
        let Some(all) = &self.for_each else { return Ok(vec![(FieldPath::default(), self.name.clone())]) };
        let entries: Vec<_> = match all.get(job) {
            None => Vec::new(),
            Some(Value::Array(items)) => (0..items.len()).map(|index| (all.index(index), index.to_string())).collect(),
            Some(Value::Object(fields)) => {
                let mut keys: Vec<_> = fields.keys().filter(|key| !fields[*key].is_null()).collect();
                keys.sort_by_key(|key| (self.order.iter().position(|first| first == *key).unwrap_or(usize::MAX), *key));
                keys.into_iter().map(|key| (all.field(key), key.clone())).collect()
            }
            Some(_) => return Err(Problem::new(all, "must be a list or a map")),
        };
        if entries.len() > MAX_POD_SETS {
            return Err(Problem::new(all, format_args!("a job can have {MAX_POD_SETS} pod sets at most; merge some")));
        }
        let Some(name_path) = &self.name_path else { return Ok(entries) };
        let named = |(path, _): (FieldPath, String)| {
            let field = path.join(name_path);
            let name = field.get(job).and_then(Value::as_str).ok_or_else(|| Problem::new(&field, "must be a name"))?;
            Ok((path, name.to_owned()))
        };
        entries.into_iter().map(named).collect()
    }

    fn pod_set(&self, job: &Value, entry: &FieldPath, activation: &Activation) -> Result<FoundPodSet, Problem> {
        let path = entry.join(&self.template);
        let evaluate = |cel: &Option<CelExpression>| cel.as_ref().map_or(Ok(None), |cel| activation.value(cel));
        let default_template = evaluate(&self.default_template)?;
        let template = path.get(job).or(default_template.as_ref()).filter(|template| template.is_object());
        let mut template = template.ok_or_else(|| Problem::new(&path, "must be a pod template"))?.clone();
        if let Some(added) = evaluate(&self.added_containers)? {
            let containers = FieldPath::of(&["spec", "containers"]).make(&mut template);
            *containers = [items(containers), items(&added)].concat().into();
        }
        let count = match (&self.count, activation.count(&self.count)?) {
            (Some(expression), None) => return Err(expression.problem("reads a field that the job lacks; set it")),
            (_, count) => count.unwrap_or(1),
        };
        let sub_groups = self.sub_group_label.clone().zip(activation.count(&self.sub_group_count)?);
        Ok(FoundPodSet {
            path,
            template,
            default_template,
            count,
            done: activation.count(&self.done)?.unwrap_or(0),
            unready: !activation.is_true(&self.ready, true)?,
            indexes: PodIndexLabels { index_label: self.index_label.clone(), sub_groups },
            first_index: activation.count(&self.first_index)?.unwrap_or(0),
            ..FoundPodSet::default()
        })
    }
}
