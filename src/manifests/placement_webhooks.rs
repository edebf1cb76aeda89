//! The webhook configurations of placement, above all the binding webhook's, in either wiring.

use serde_json::{Value, json};

use super::admission_registration::{condition, has_annotation, hook, is_critical_pod, webhook_configurations};
use super::{Endpoint, Wiring, with};
use crate::api::anchor::ANCHOR_PATH;
use crate::api::config::Config;
use crate::api::install_names::{
    BINDING_TIMEOUT_SECONDS, CHECKED_NODE_PREFIX, PLACEMENT_WEBHOOKS, PROBE_LABEL, PROBE_PATH, ROUTE_PATH, SCHEDULER,
    SERVER, account_user,
};
use crate::api::kueue::{CHARGED_TO_ANNOTATION, label};
use crate::api::pod::{MIRROR_ANNOTATION, NUMA_ANNOTATION, RECHECK_ANNOTATION};

/// For calls whose failure must cost little.
const SHORT_TIMEOUT_SECONDS: u32 = 2;

pub fn placement_webhooks(endpoint: &Endpoint, config: &Config, wiring: Wiring, gate_token: &str) -> Vec<Value> {
    let exempt: Vec<_> = config.exempt_namespaces().collect();
    let namespaces = |operator| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": exempt}]});
    // By default a webhook here fails open, and covers the namespaces that are not exempt.
    let hook = |name: &str, path: &str, rules: Value, fields: Value| {
        let defaults = json!({
            "rules": rules,
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "timeoutSeconds": SHORT_TIMEOUT_SECONDS,
            "namespaceSelector": namespaces("NotIn"),
        });
        with(with(hook(endpoint, &format!("{name}.berth.dev"), path, Vec::new()), defaults), fields)
    };
    let path = |stage| format!("/gate/{gate_token}/{stage}");
    let bindings = json!([creations("", &["pods/binding", "bindings"])]);
    let pods = json!([creations("", &["pods"])]);
    let workloads = json!([
        creations("", &["pods"]),
        creations("batch", &["jobs"]),
        creations("apps", &["deployments", "statefulsets"])
    ]);

    let failure_policy = if config.berth.fails_open() { "Ignore" } else { "Fail" };
    let enforcing = |policy: &str, conditions: &[Value]| json!({"failurePolicy": policy, "timeoutSeconds": BINDING_TIMEOUT_SECONDS, "matchConditions": conditions});
    let in_exempt_namespaces =
        |conditions: &[Value]| json!({"namespaceSelector": namespaces("In"), "matchConditions": conditions});
    // Priority does not exempt a queued pod, whose quota must be checked.
    let critical = format!("{} && !{}", is_critical_pod(), has_queue_labels());
    let not_critical = condition("not-critical", &format!("!({critical})"));
    let critical_pods = [names_its_node(), condition("critical", &critical)];
    let check = |name, rules: &Value, fields| hook(name, &path("check"), rules.clone(), fields);
    let annotate = |name, fields| hook(name, &path("annotate"), bindings.clone(), fields);
    let briefly = |conditions: &[Value]| json!({"matchConditions": conditions});

    let mut mutating = Vec::new();
    let mut validating = match wiring {
        Wiring::ClusterScheduler => {
            mutating.push(annotate("annotate", enforcing("Ignore", &[])));
            vec![
                check("gate", &bindings, enforcing(failure_policy, &[])),
                check("pods.gate", &pods, enforcing(failure_policy, &[names_its_node(), not_critical])),
            ]
        }
        Wiring::OwnScheduler => {
            let unplaced = "object.spec.?nodeName.orValue('') == '' && object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']";
            let routed =
                [condition("unplaced", unplaced), not_critical.clone(), concerns_berth(""), keeps_pod_groups_whole()];
            let route = json!({
                "failurePolicy": failure_policy,
                "timeoutSeconds": BINDING_TIMEOUT_SECONDS,
                "sideEffects": "None",
                "matchConditions": routed,
            });
            let [by_scheduler, by_server] = [SCHEDULER, SERVER]
                .map(|account| format!("request.userInfo.username == '{}'", account_user(&config.namespace, account)));
            let by_others = format!("!({by_scheduler} || {by_server})");
            // berth has checked its own Binding, but only for the node that the field manager names.
            let is_for_another_node =
                format!("request.options.?fieldManager.orValue('') != '{CHECKED_NODE_PREFIX}' + object.target.name");
            let unchecked = format!("{by_scheduler} || ({by_server} && {is_for_another_node})");
            let when = |expression: &str| [condition("scheduler", expression)];
            mutating.push(annotate("annotate", enforcing("Ignore", &when(&by_scheduler))));
            // A Binding shows nothing of its pod, so the answer to one short call decides whether another scheduler's
            // Binding gets a second. A client that sets the annotation itself only has its Binding checked twice.
            let others = if config.berth.shadow {
                // Shadow mode annotates nothing, and so has no use for the first call.
                briefly(&when(&by_others))
            } else {
                mutating.push(annotate("others.annotate", briefly(&when(&by_others))));
                enforcing(
                    "Ignore",
                    &[condition("asked-for", &format!("{} && {by_others}", has_annotation(RECHECK_ANNOTATION)))],
                )
            };
            mutating.push(hook("route", ROUTE_PATH, pods.clone(), route));
            let direct = |not| [names_its_node(), not_critical.clone(), concerns_berth(not)];
            vec![
                check("gate", &bindings, enforcing(failure_policy, &when(&unchecked))),
                check("others.gate", &bindings, others),
                check("pods.gate", &pods, enforcing(failure_policy, &direct(""))),
                check("other-pods.gate", &pods, briefly(&direct("!"))),
            ]
        }
    };
    if !config.berth.shadow {
        // In every namespace, since any pod on its way may have picked a device that berth has given to another.
        let statuses =
            with(creations("resource.k8s.io", &["resourceclaims/status"]), json!({"operations": ["UPDATE"]}));
        let allocates = condition(
            "allocates",
            "object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()",
        );
        let fields = json!({"namespaceSelector": {"matchExpressions": null}, "matchConditions": [allocates]});
        mutating.push(hook("allocate", &path("allocate"), json!([statuses]), fields));
    }
    if config.berth.steer_kubelet && !config.berth.shadow {
        let is_single = format!("object.metadata.?annotations[?'{NUMA_ANNOTATION}'].orValue('') == 'single'");
        let aligned =
            condition("aligned", &format!("{is_single} && size(object.spec.?resourceClaims.orValue([])) > 0"));
        // Exempt pods and mirror pods are not steered.
        let is_checked = format!("!({}) && !({})", is_critical_pod(), has_annotation(MIRROR_ANNOTATION));
        let conditions = [aligned, condition("checked", &is_checked)];
        let fields = json!({"sideEffects": "None", "reinvocationPolicy": "IfNeeded", "matchConditions": conditions});
        mutating.push(hook("anchor", ANCHOR_PATH, pods.clone(), fields));
    }
    let probe = json!({
        "failurePolicy": "Fail",
        "timeoutSeconds": BINDING_TIMEOUT_SECONDS,
        "namespaceSelector": {"matchExpressions": null, "matchLabels": {"kubernetes.io/metadata.name": config.namespace}},
        "objectSelector": {"matchLabels": {PROBE_LABEL: "true"}},
    });
    validating.extend([
        hook("observe", &path("observe"), bindings, in_exempt_namespaces(&[])),
        hook("pods.observe", &path("observe"), pods.clone(), in_exempt_namespaces(&[names_its_node()])),
        check("critical.gate", &pods, briefly(&critical_pods)),
        hook("warn", &path("warn"), workloads, json!({"sideEffects": "None", "matchConditions": [not_a_controller()]})),
        hook("probe", PROBE_PATH, json!([creations("", &["configmaps"])]), probe),
    ]);
    if config.queues_every_pod() {
        // No pod is ordinary in a managed namespace, so a critical one must not pass while berth is down.
        let selector = config.managed_jobs_namespace_selector.clone().unwrap_or_default();
        let mut terms = vec![namespaces("NotIn")["matchExpressions"][0].clone()];
        terms.extend(selector.match_expressions.iter().flatten().map(|term| json!(term)));
        let managed = json!({"namespaceSelector": with(json!(selector), json!({"matchExpressions": terms}))});
        let pods = json!([creations("", &["pods"])]);
        validating.push(check(
            "managed-critical.gate",
            &pods,
            with(enforcing(failure_policy, &critical_pods), managed),
        ));
    }
    if config.berth.queueing {
        let resizes = json!([with(creations("", &["pods/resize"]), json!({"operations": ["UPDATE"]}))]);
        let resize = |name, fields| hook(name, &path("resize"), resizes.clone(), fields);
        let charged = has_annotation(CHARGED_TO_ANNOTATION);
        validating.extend([
            resize("resize", enforcing(failure_policy, &[condition("charged", &charged)])),
            // A pod has no record before it is bound, nor in the moment after it was created with a nodeName.
            resize("others.resize", briefly(&[condition("not-charged", &format!("!({charged})"))])),
        ]);
    }
    webhook_configurations(PLACEMENT_WEBHOOKS, &mutating, &validating)
}

/// Matches a pod that is queued, or that some kubelet might pin. `not` is `!` or empty.
fn concerns_berth(not: &str) -> Value {
    let queued = format!("{} || {}", has_queue_labels(), has_annotation(NUMA_ANNOTATION));
    let containers = "(object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))";
    // A missing request has been given its limit by now.
    let guaranteed = "has(c.resources) && has(c.resources.limits) && has(c.resources.requests) && ['cpu', 'memory'].all(r, \
        r in c.resources.limits && r in c.resources.requests && \
        quantity(string(c.resources.limits[r])).compareTo(quantity(string(c.resources.requests[r]))) == 0)";
    let devices = "c.?resources.?limits.orValue({}).exists(r, r.contains('/') && !r.contains('kubernetes.io/'))";
    let pinned = format!(
        "{containers}.all(c, {guaranteed}) || [object.spec].all(c, {guaranteed}) || {containers}.exists(c, {devices})"
    );
    condition("queued-or-pinned", &format!("{not}({queued} || {pinned})"))
}

/// The pods of a PodGroup must share a scheduler, and one that has Kubernetes' gang scheduling on. That of berth may not,
/// so they stay with the cluster's. A queued job's pods are all routed, as their quota must hold while berth is down.
fn keeps_pod_groups_whole() -> Value {
    let is_in_group = "has(object.spec.schedulingGroup) || has(object.spec.workloadRef)";
    condition("no-pod-group", &format!("!({is_in_group}) || {}", has_queue_labels()))
}

fn has_queue_labels() -> String {
    let labels = json!([label::POD_SET, label::QUEUE_NAME]);
    format!("{labels}.exists(key, key in object.metadata.?labels.orValue({{}}))")
}

fn creations(group: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources})
}

/// The mirror of a static pod only records what the kubelet has done already.
fn names_its_node() -> Value {
    let mirror = has_annotation(MIRROR_ANNOTATION);
    condition("names-its-node", &format!("object.spec.?nodeName.orValue('') != '' && !({mirror})"))
}

/// Nobody reads the warnings that a built-in controller gets.
fn not_a_controller() -> Value {
    let user = "request.userInfo.username";
    let expression = format!(
        "{user} != 'system:kube-controller-manager' && !{user}.startsWith('system:serviceaccount:kube-system:')"
    );
    condition("not-a-controller", &expression)
}
