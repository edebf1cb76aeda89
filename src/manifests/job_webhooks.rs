//! The webhooks for jobs of every kind.
//!
//! They select narrowly: those that fail closed see only what names a queue, and the others give up quickly.

use serde_json::{Value, json};

use super::admission_registration::{
    CREATE, WRITE, condition, denying_policy, has_annotation, hook, is_critical_pod, not_from_berth, rule,
};
use super::{Endpoint, with};
use crate::api::COMPONENT;
use crate::api::config::Config;
use crate::api::kueue::{self, DEFAULT_LOCAL_QUEUE, FRAMEWORKS, Framework, annotation, framework, label};
use crate::api::pod::MIRROR_ANNOTATION;

pub const MUTATE_PATH: &str = "/mutate-job";
pub const VALIDATE_PATH: &str = "/validate-job";
pub const JOB_KIND_PATH: &str = "/validate-job-kind";
pub const QUEUE_POLICY_PATH: &str = "/validate-queue-policy";

const DEFAULT_QUEUE_POLICY: &str = "berth-default-queue";
/// For hooks that see unqueued objects, so that a berth that hangs delays them little.
const SHORT_TIMEOUT_SECONDS: u8 = 3;
/// The labels and annotations of a gated pod that berth acts on.
const POD_KEYS: [&str; 12] = [
    label::QUEUE_NAME,
    label::PRIORITY_CLASS,
    label::MAX_EXEC_TIME_SECONDS,
    label::PREBUILT_WORKLOAD_NAME,
    label::MANAGED,
    label::POD_GROUP_NAME,
    annotation::POD_GROUP_TOTAL_COUNT,
    annotation::POD_SUSPENDING_PARENT,
    annotation::RETRIABLE_IN_GROUP,
    annotation::ROLE_HASH,
    annotation::ADMISSION_GATED_BY,
    annotation::HOLD,
];

pub(super) struct JobWebhooks<'a> {
    pub endpoint: &'a Endpoint,
    pub config: &'a Config,
}

impl JobWebhooks<'_> {
    pub fn mutating(&self) -> Vec<Value> {
        let reinvoked = |hook| with(hook, json!({"reinvocationPolicy": "IfNeeded"}));
        let batch = self.hook("mjob.kb.io", "/mutate-batch-v1-job", vec![rule_for(&framework::JOB, CREATE)], &[]);
        let mut hooks = vec![self.if_queued(batch.clone())];
        let not_held = format!("!{} || !object.spec.?suspend.orValue(false)", is_labelled("object"));
        hooks.extend(self.unlabelled("jobs", batch, &[("not-held-yet", &not_held)]));

        let others: Vec<_> = self.other_kinds().collect();
        if !others.is_empty() {
            let operations = |known: &Framework| if known.uses_scheduling_gate() { WRITE } else { CREATE };
            let rules = others.iter().map(|known| rule_for(known, operations(known))).collect();
            let matters = changes(&["metadata.?labels", "spec.?template", "spec.?leaderWorkerTemplate"]);
            hooks.push(self.if_queued(self.hook("kinds.berth.dev", MUTATE_PATH, rules, &[("matters", &matters)])));
            let rules = others.iter().map(|known| rule_for(known, CREATE)).collect();
            hooks.extend(self.unlabelled("kinds", self.hook("", MUTATE_PATH, rules, &[]), &[]));
        }
        if self.config.integrations.enables(framework::POD.name) {
            hooks.extend(self.pod_defaults());
        }
        hooks.extend(self.job_kind_defaults());
        hooks.extend(self.for_submitters());
        hooks.into_iter().map(reinvoked).collect()
    }

    /// A StatefulSet's pods carry only an annotation, which no object selector can see.
    fn pod_defaults(&self) -> Vec<Value> {
        let names_queue = format!("{} || {}", is_labelled("object"), has_annotation(annotation::POD_SUSPENDING_PARENT));
        let of_job =
            "object.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == 'batch/v1' && o.kind == 'Job')";
        let follows_job = if self.config.integrations.enables(framework::JOB.name) { of_job } else { "false" };
        let exempt = self.in_exempt_namespace();
        let may_join = format!("!({}) && !({exempt}) && !({follows_job})", has_annotation(MIRROR_ANNOTATION));
        let queued = if self.config.manage_jobs_without_queue_name {
            format!("{names_queue} || {may_join}")
        } else {
            names_queue
        };
        let hook =
            self.hook("mpod.kb.io", MUTATE_PATH, vec![rule_for(&framework::POD, CREATE)], &[("queued", &queued)]);
        let not_held = format!("!('{}' in object.metadata.?labels.orValue({{}}))", label::MANAGED);
        let unlabelled = self.unlabelled("pods", hook.clone(), &[("may-join", &may_join), ("not-held-yet", &not_held)]);
        [hook].into_iter().chain(unlabelled).collect()
    }

    /// JobKinds come and go, so these hooks cover every custom kind: if it names a queue, or berth may write to it.
    fn job_kind_defaults(&self) -> [Value; 2] {
        let custom = self.is_custom_kind();
        let rules = vec![every_kind(CREATE)];
        let hook = self.hook("job-kinds.berth.dev", MUTATE_PATH, rules.clone(), &[("custom-kind", &custom)]);
        let may_patch = format!(
            "{custom} && authorizer.serviceAccount('{}', '{COMPONENT}').group(request.resource.group)\
             .resource(request.resource.resource).check('patch').allowed()",
            self.config.namespace
        );
        let unlabelled = self.hook("unlabelled-job-kinds.berth.dev", MUTATE_PATH, rules, &[("granted", &may_patch)]);
        [with(hook, queue_label("Exists")), with(fail_open(unlabelled), queue_label("DoesNotExist"))]
    }

    pub fn validating(&self) -> Vec<Value> {
        let batch_matters = format!(
            "{} || object.spec.template.?metadata.?annotations.orValue({{}}).exists(key, key.startsWith('{}'))",
            changes(&["metadata.?labels", "metadata.?annotations", "spec.?parallelism", "spec.?completions"]),
            annotation::TOPOLOGY_PREFIX
        );
        let rules = vec![rule_for(&framework::JOB, WRITE)];
        let batch = self.hook("vjob.kb.io", "/validate-batch-v1-job", rules, &[("matters", &batch_matters)]);
        let from_others = not_from_berth();
        let custom = self.is_custom_kind();
        // The controllers of these kinds write annotations and finalizers of their own.
        let matters = format!("{} || {}", changes(&["metadata.?labels", "?spec"]), changes_keys(&POD_KEYS));
        let conditions = [("not-from-berth", from_others.as_str()), ("matters", &matters), ("custom-kind", &custom)];
        let job_kinds = self.hook("job-kinds.berth.dev", VALIDATE_PATH, vec![every_kind(WRITE)], &conditions);
        let mut hooks = vec![self.if_queued(batch), with(job_kinds, queue_label("Exists"))];

        let rules: Vec<_> = self.other_kinds().map(|known| rule_for(known, WRITE)).collect();
        if !rules.is_empty() {
            hooks.push(self.if_queued(self.hook("kinds.berth.dev", VALIDATE_PATH, rules, &conditions[..2])));
        }
        let queues_pods = self.config.integrations.enables(framework::POD.name);
        if queues_pods {
            let matters = format!("request.operation != 'UPDATE' || {}", changes_keys(&POD_KEYS));
            let rules = vec![rule_for(&framework::POD, WRITE)];
            let hook = self.hook("vpod.kb.io", VALIDATE_PATH, rules, &[conditions[0], ("matters", &matters)]);
            hooks.push(with(hook, label_selector(label::MANAGED, "Exists")));
        }
        // The next webhook only warns that a label has no effect.
        let is_off = |known: &&Framework| **known != framework::JOB && !self.config.integrations.enables(known.name);
        let mut rules: Vec<_> = FRAMEWORKS.into_iter().filter(is_off).map(|known| rule_for(known, WRITE)).collect();
        rules.extend(queues_pods.then(|| rule_for(&framework::POD, &["UPDATE"])));
        rules.push(rule("batch", "v1", &["cronjobs"], WRITE));
        let names_queue = format!(
            "!has(object.metadata.ownerReferences) && (request.operation == 'CREATE' || !{})",
            is_labelled("oldObject")
        );
        let warning = self.hook("unqueued-kinds.berth.dev", VALIDATE_PATH, rules, &[("newly-labelled", &names_queue)]);
        hooks.push(with(fail_open(warning), queue_label("Exists")));
        let rules = vec![rule("berth.dev", "v1", &["jobkinds"], WRITE)];
        hooks.push(hook(self.endpoint, "vjobkind.berth.dev", JOB_KIND_PATH, rules));
        let rules = vec![rule("berth.dev", "v1", &["queuepolicies"], WRITE)];
        hooks.push(hook(self.endpoint, "vqueuepolicy.berth.dev", QUEUE_POLICY_PATH, rules));
        hooks
    }

    /// The hooks for unlabelled objects fail open. Where a namespace has a default queue, the API server itself refuses
    /// a job that berth has not seen, so that an outage is no way around the quota.
    pub fn default_queue_policy(&self) -> [Value; 2] {
        let covered = |known: &&Framework| **known == framework::JOB || self.config.integrations.enables(known.name);
        let rules: Vec<_> = FRAMEWORKS.into_iter().filter(covered).map(|known| rule_for(known, CREATE)).collect();
        let unqueued = has_annotation(annotation::UNQUEUED);
        let (critical, exempt) = (is_critical_pod(), self.in_exempt_namespace());
        let is_replica = format!(
            "request.resource.resource == 'pods' && (has(object.metadata.ownerReferences) || {critical} || {exempt})"
        );
        let constraints = json!({"resourceRules": rules, "namespaceSelector": self.managed_namespaces()});
        let policy = json!({
            "failurePolicy": "Ignore",
            "paramKind": {"apiVersion": kueue::API_VERSION, "kind": "LocalQueue"},
            "matchConstraints": with(constraints, queue_label("DoesNotExist")),
            "validations": [{
                "expression": format!("{unqueued} || {is_replica}"),
                "reason": "Forbidden",
                "message": "this namespace has a default LocalQueue, and berth could not be reached to queue the job; try again",
            }],
        });
        let binding = json!({"paramRef": {"name": DEFAULT_LOCAL_QUEUE, "parameterNotFoundAction": "Allow"}});
        denying_policy(DEFAULT_QUEUE_POLICY, policy, binding)
    }

    fn other_kinds(&self) -> impl Iterator<Item = &'static Framework> {
        let is_other = |known: &&Framework| **known != framework::JOB && **known != framework::POD;
        FRAMEWORKS.into_iter().filter(is_other).filter(|known| self.config.integrations.enables(known.name))
    }

    pub(super) fn hook(&self, name: &str, path: &str, rules: Vec<Value>, conditions: &[(&str, &str)]) -> Value {
        let scope = json!({"namespaceSelector": self.managed_namespaces(), "matchConditions": only_if(conditions)});
        with(hook(self.endpoint, name, path, rules), scope)
    }

    pub(super) fn if_queued(&self, hook: Value) -> Value {
        if self.config.manage_jobs_without_queue_name { hook } else { with(hook, queue_label("Exists")) }
    }

    /// A copy of `hook` for objects that name no queue, which may get the default one. Only a hook that was called once
    /// is called again, so the copy also catches a label that a later webhook adds.
    fn unlabelled(&self, what: &str, hook: Value, conditions: &[(&str, &str)]) -> Option<Value> {
        let changes = json!({"name": format!("unlabelled-{what}.berth.dev"), "matchConditions": only_if(conditions)});
        (!self.config.manage_jobs_without_queue_name).then(|| with(fail_open(hook), changes))
    }

    /// Whether the request is for a kind that a JobKind could describe.
    pub(super) fn is_custom_kind(&self) -> String {
        let built_in = FRAMEWORKS.iter().map(|known| known.key().to_string());
        let external =
            self.config.integrations.external_frameworks.iter().map(|known| format!("{}.{}", known.kind, known.group));
        format!(
            "request.resource.group.contains('.') && !request.resource.group.endsWith('.k8s.io') \
             && request.resource.group != '{}' && !(request.kind.kind + '.' + request.kind.group in {})",
            kueue::GROUP,
            json!(built_in.chain(external).collect::<Vec<_>>())
        )
    }

    /// The cluster may depend on the pods there, so they are queued only if they ask for it.
    fn in_exempt_namespace(&self) -> String {
        format!("request.namespace in {}", json!(self.config.exempt_namespaces().collect::<Vec<_>>()))
    }

    fn managed_namespaces(&self) -> Value {
        let selector = self.config.managed_jobs_namespace_selector.clone().unwrap_or_default();
        let unmanaged = self.config.unmanaged_namespaces();
        let mut terms = vec![json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": unmanaged})];
        terms.extend(selector.match_expressions.iter().flatten().map(|term| json!(term)));
        with(json!(selector), json!({"matchExpressions": terms}))
    }
}

pub(super) fn rule_for(known: &Framework, operations: &[&str]) -> Value {
    rule(known.group, known.version, &[known.plural], operations)
}

pub(super) fn every_kind(operations: &[&str]) -> Value {
    with(rule("*", "*", &["*"], operations), json!({"scope": "Namespaced"}))
}

fn only_if(conditions: &[(&str, &str)]) -> Option<Value> {
    let list = conditions.iter().map(|(name, expression)| condition(name, expression));
    (!conditions.is_empty()).then(|| list.collect())
}

pub(super) fn fail_open(hook: Value) -> Value {
    with(hook, json!({"failurePolicy": "Ignore", "timeoutSeconds": SHORT_TIMEOUT_SECONDS}))
}

pub(super) fn label_selector(key: &str, operator: &str) -> Value {
    json!({"objectSelector": {"matchExpressions": [{"key": key, "operator": operator}]}})
}

fn queue_label(operator: &str) -> Value {
    label_selector(label::QUEUE_NAME, operator)
}

pub(super) fn is_labelled(object: &str) -> String {
    format!("('{}' in {object}.metadata.?labels.orValue({{}}))", label::QUEUE_NAME)
}

/// A creation, or an update of one of these fields.
pub(super) fn changes(fields: &[&str]) -> String {
    let changed = fields.iter().map(|field| format!(" || object.{field} != oldObject.{field}"));
    format!("request.operation != 'UPDATE'{}", changed.collect::<String>())
}

fn changes_keys(keys: &[&str]) -> String {
    let differs =
        ["labels", "annotations"].map(|map| format!("object.metadata.?{map}[?key] != oldObject.metadata.?{map}[?key]"));
    format!("{}.exists(key, {})", json!(keys), differs.join(" || "))
}
