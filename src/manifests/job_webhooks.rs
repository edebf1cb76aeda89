//! The webhooks for jobs of every kind.
//!
//! They select narrowly: those that fail closed see only what names a queue, and the others give up quickly.

use serde_json::{Value, json};

use super::Endpoint;
use super::kueue_webhooks::{CREATE, WRITE, hook, not_from_berth, object, rule, with};
use crate::api::COMPONENT;
use crate::api::config::Config;
use crate::api::kueue::{self, DEFAULT_LOCAL_QUEUE, FRAMEWORKS, Framework, Restraint, annotation, framework, label};
use crate::api::pod::{CRITICAL_PRIORITY_CLASSES, MIRROR_ANNOTATION};

pub const MUTATE_PATH: &str = "/mutate-job";
pub const VALIDATE_PATH: &str = "/validate-job";
pub const JOB_KIND_PATH: &str = "/validate-job-kind";

const DEFAULT_QUEUE_POLICY: &str = "berth-default-queue";
/// For hooks that see unqueued objects, so that a berth that hangs delays them little.
const SHORT_TIMEOUT_SECONDS: u8 = 3;
/// The labels and annotations of a held pod that berth acts on.
const POD_KEYS: [&str; 11] = [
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
];

pub(super) struct JobWebhooks<'a> {
    pub endpoint: &'a Endpoint,
    pub config: &'a Config,
}

impl JobWebhooks<'_> {
    pub fn mutating(&self) -> Vec<Value> {
        let again = |hook| with(hook, json!({"reinvocationPolicy": "IfNeeded"}));
        let batch = self.hook("mjob.kb.io", "/mutate-batch-v1-job", vec![rule_for(&framework::JOB, CREATE)], &[]);
        let mut hooks = vec![self.if_queued(batch.clone())];
        let not_held = format!("!{} || !object.spec.?suspend.orValue(false)", is_labelled("object"));
        hooks.extend(self.unlabelled("jobs", batch, &[("not-held-yet", &not_held)]));

        let others: Vec<_> = self.other_kinds().collect();
        if !others.is_empty() {
            let operations = |known: &Framework| if known.restraint == Restraint::Gate { WRITE } else { CREATE };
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
        hooks.into_iter().map(again).collect()
    }

    /// A StatefulSet's pods carry only an annotation, which no object selector can see.
    fn pod_defaults(&self) -> Vec<Value> {
        let has_note = |key| format!("'{key}' in object.metadata.?annotations.orValue({{}})");
        let asks = format!("{} || {}", is_labelled("object"), has_note(annotation::POD_SUSPENDING_PARENT));
        let critical = format!("object.spec.?priorityClassName.orValue('') in {}", json!(CRITICAL_PRIORITY_CLASSES));
        let of_job =
            "object.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == 'batch/v1' && o.kind == 'Job')";
        let follows_job = if self.config.integrations.enables(framework::JOB.name) { of_job } else { "false" };
        let may_join = format!("!({}) && !({critical}) && !({follows_job})", has_note(MIRROR_ANNOTATION));
        let queued = if self.config.manage_jobs_without_queue_name { format!("{asks} || {may_join}") } else { asks };
        let hook =
            self.hook("mpod.kb.io", MUTATE_PATH, vec![rule_for(&framework::POD, CREATE)], &[("queued", &queued)]);
        let not_held = format!("!('{}' in object.metadata.?labels.orValue({{}}))", label::MANAGED);
        let unlabelled = self.unlabelled("pods", hook.clone(), &[("may-join", &may_join), ("not-held-yet", &not_held)]);
        [hook].into_iter().chain(unlabelled).collect()
    }

    /// JobKinds come and go, so these hooks cover every custom kind: if it names a queue, or berth may write to it.
    fn job_kind_defaults(&self) -> [Value; 2] {
        let (custom, rules) = (self.is_custom_kind(), vec![every_kind(CREATE)]);
        let hook = self.hook("job-kinds.berth.dev", MUTATE_PATH, rules.clone(), &[("custom-kind", &custom)]);
        let granted = format!(
            "{custom} && authorizer.serviceAccount('{}', '{COMPONENT}').group(request.resource.group)\
             .resource(request.resource.resource).check('patch').allowed()",
            self.config.namespace
        );
        let unlabelled = self.hook("unlabelled-job-kinds.berth.dev", MUTATE_PATH, rules, &[("granted", &granted)]);
        [with(hook, queue_label("Exists")), with(fail_open(unlabelled), queue_label("DoesNotExist"))]
    }

    pub fn validating(&self) -> Vec<Value> {
        let batch_matters = format!(
            "{} || object.spec.template.?metadata.?annotations.orValue({{}}).exists(key, key.startsWith('{}'))",
            changes(&["metadata.?labels", "metadata.?annotations", "spec.?parallelism", "spec.?completions"]),
            annotation::TOPOLOGY_PREFIX
        );
        let batch = self.hook(
            "vjob.kb.io",
            "/validate-batch-v1-job",
            vec![rule_for(&framework::JOB, WRITE)],
            &[("matters", &batch_matters)],
        );
        let (from_others, custom) = (not_from_berth(), self.is_custom_kind());
        // The controllers of these kinds write annotations and finalizers of their own.
        let matters = format!("{} || {}", changes(&["metadata.?labels", "?spec"]), changes_keys(&POD_KEYS));
        let conditions = [("not-from-berth", from_others.as_str()), ("matters", &matters), ("custom-kind", &custom)];
        let described = self.hook("job-kinds.berth.dev", VALIDATE_PATH, vec![every_kind(WRITE)], &conditions);
        let mut hooks = vec![self.if_queued(batch), with(described, queue_label("Exists"))];

        let rules: Vec<_> = self.other_kinds().map(|known| rule_for(known, WRITE)).collect();
        hooks.extend(
            (!rules.is_empty())
                .then(|| self.if_queued(self.hook("kinds.berth.dev", VALIDATE_PATH, rules, &conditions[..2]))),
        );
        let queues_pods = self.config.integrations.enables(framework::POD.name);
        if queues_pods {
            let matters = format!("request.operation != 'UPDATE' || {}", changes_keys(&POD_KEYS));
            let rules = vec![rule_for(&framework::POD, WRITE)];
            let hook = self.hook("vpod.kb.io", VALIDATE_PATH, rules, &[conditions[0], ("matters", &matters)]);
            hooks.push(with(hook, label_selector(label::MANAGED, "Exists")));
        }
        // This one only warns that a label has no effect.
        let is_off = |known: &&Framework| **known != framework::JOB && !self.config.integrations.enables(known.name);
        let mut rules: Vec<_> = FRAMEWORKS.into_iter().filter(is_off).map(|known| rule_for(known, WRITE)).collect();
        rules.extend(queues_pods.then(|| rule_for(&framework::POD, &["UPDATE"])));
        let asks = format!(
            "!has(object.metadata.ownerReferences) && (request.operation == 'CREATE' || !{})",
            is_labelled("oldObject")
        );
        let warning = self.hook("unqueued-kinds.berth.dev", VALIDATE_PATH, rules, &[("newly-labelled", &asks)]);
        hooks.push(with(fail_open(warning), queue_label("Exists")));
        hooks.push(hook(
            self.endpoint,
            "vjobkind.berth.dev",
            JOB_KIND_PATH,
            vec![rule("berth.dev", "v1", &["jobkinds"], WRITE)],
        ));
        hooks
    }

    /// The hooks for unlabelled objects fail open. Where a namespace has a default queue, the API server itself refuses
    /// a job that berth has not seen, so that an outage is no way around the quota.
    pub fn default_queue_policy(&self) -> [Value; 2] {
        let covered = |known: &&Framework| **known == framework::JOB || self.config.integrations.enables(known.name);
        let rules: Vec<_> = FRAMEWORKS.into_iter().filter(covered).map(|known| rule_for(known, CREATE)).collect();
        let unqueued = format!("'{}' in object.metadata.?annotations.orValue({{}})", annotation::UNQUEUED);
        let is_replica = format!(
            "request.resource.resource == 'pods' && (has(object.metadata.ownerReferences) \
             || object.spec.?priorityClassName.orValue('') in {})",
            json!(CRITICAL_PRIORITY_CLASSES)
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
        let binding = json!({
            "policyName": DEFAULT_QUEUE_POLICY,
            "paramRef": {"name": DEFAULT_LOCAL_QUEUE, "parameterNotFoundAction": "Allow"},
            "validationActions": ["Deny"],
        });
        [
            object("ValidatingAdmissionPolicy", DEFAULT_QUEUE_POLICY, json!({"spec": policy})),
            object("ValidatingAdmissionPolicyBinding", DEFAULT_QUEUE_POLICY, json!({"spec": binding})),
        ]
    }

    fn other_kinds(&self) -> impl Iterator<Item = &'static Framework> {
        let is_other = |known: &&Framework| **known != framework::JOB && **known != framework::POD;
        FRAMEWORKS.into_iter().filter(is_other).filter(|known| self.config.integrations.enables(known.name))
    }

    fn hook(&self, name: &str, path: &str, rules: Vec<Value>, conditions: &[(&str, &str)]) -> Value {
        with(
            hook(self.endpoint, name, path, rules),
            json!({"namespaceSelector": self.managed_namespaces(), "matchConditions": only_if(conditions)}),
        )
    }

    fn if_queued(&self, hook: Value) -> Value {
        if self.config.manage_jobs_without_queue_name { hook } else { with(hook, queue_label("Exists")) }
    }

    /// For default queues. Only a hook that was called once is called again, so this one also catches a label that a
    /// later webhook adds.
    fn unlabelled(&self, what: &str, hook: Value, conditions: &[(&str, &str)]) -> Option<Value> {
        let changes = json!({"name": format!("unlabelled-{what}.berth.dev"), "matchConditions": only_if(conditions)});
        (!self.config.manage_jobs_without_queue_name).then(|| with(fail_open(hook), changes))
    }

    /// Whether the request is for a kind that a JobKind could describe.
    fn is_custom_kind(&self) -> String {
        let built_in = FRAMEWORKS.iter().map(|known| known.key().to_string());
        let external =
            self.config.integrations.external_frameworks.iter().map(|it| format!("{}.{}", it.kind, it.group));
        format!(
            "request.resource.group.contains('.') && !request.resource.group.endsWith('.k8s.io') \
             && request.resource.group != '{}' && !(request.kind.kind + '.' + request.kind.group in {})",
            kueue::GROUP,
            json!(built_in.chain(external).collect::<Vec<_>>())
        )
    }

    fn managed_namespaces(&self) -> Value {
        let selector = self.config.managed_jobs_namespace_selector.clone().unwrap_or_default();
        let unmanaged = self.config.unmanaged_namespaces();
        let mut terms = vec![json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": unmanaged})];
        terms.extend(selector.match_expressions.iter().flatten().map(|term| json!(term)));
        with(json!(selector), json!({"matchExpressions": terms}))
    }
}

fn rule_for(known: &Framework, operations: &[&str]) -> Value {
    rule(known.group, known.version, &[known.plural], operations)
}

fn every_kind(operations: &[&str]) -> Value {
    with(rule("*", "*", &["*"], operations), json!({"scope": "Namespaced"}))
}

fn only_if(conditions: &[(&str, &str)]) -> Option<Value> {
    let list = conditions.iter().map(|(name, expression)| json!({"name": name, "expression": expression}));
    (!conditions.is_empty()).then(|| list.collect())
}

fn fail_open(hook: Value) -> Value {
    with(hook, json!({"failurePolicy": "Ignore", "timeoutSeconds": SHORT_TIMEOUT_SECONDS}))
}

fn label_selector(key: &str, operator: &str) -> Value {
    json!({"objectSelector": {"matchExpressions": [{"key": key, "operator": operator}]}})
}

fn queue_label(operator: &str) -> Value {
    label_selector(label::QUEUE_NAME, operator)
}

fn is_labelled(object: &str) -> String {
    format!("('{}' in {object}.metadata.?labels.orValue({{}}))", label::QUEUE_NAME)
}

/// A creation, or an update of one of these fields.
fn changes(fields: &[&str]) -> String {
    let changed = fields.iter().map(|field| format!(" || object.{field} != oldObject.{field}"));
    format!("request.operation != 'UPDATE'{}", changed.collect::<String>())
}

fn changes_keys(keys: &[&str]) -> String {
    let differs =
        ["labels", "annotations"].map(|map| format!("object.metadata.?{map}[?key] != oldObject.metadata.?{map}[?key]"));
    format!("{}.exists(key, {})", json!(keys), differs.join(" || "))
}
