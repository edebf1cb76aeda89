//! The ServiceAccounts, roles and bindings of berth's programs. docs/security.md gives the reason for each rule.

use serde_json::{Value, json};

use super::source::Function;
use super::{ValueSource, kind_rights, object};
use crate::api::config::Config;
use crate::api::install_names::{
    AGENT, GATE_SECRET, PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS, SCHEDULER, SCHEDULER_SECRET, SERVER, SERVER_SECRET,
};
use crate::api::json::text;
use crate::api::kueue;
use crate::manifests::policies::previous_leader_fence;
use crate::manifests::{Endpoint, Wiring, admission, ca_bundles, crds};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io/v1";
const WEBHOOKS: &str = "mutatingwebhookconfigurations validatingwebhookconfigurations";
const POLICIES: &str = "validatingadmissionpolicies validatingadmissionpolicybindings";

/// `resources` and `verbs` are lists of words.
pub(super) fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |list: &str| list.split_whitespace().collect::<Value>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

fn named<T: serde::Serialize>(names: &[T], mut rule: Value) -> Value {
    rule["resourceNames"] = json!(names);
    rule
}

/// Placement, which is all that berth does beside a Kueue.
fn placement_rules() -> Vec<Value> {
    let mut rules = vec![
        rule("", "pods", "get list watch patch"),
        rule("", "pods/status", "patch"),
        rule("", "pods/eviction events", "create"),
        rule("", "nodes", "get list watch patch"),
        // To learn that a pod with a nodeName was not created.
        rule("", "resourcequotas", "list"),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule("berth.dev", "nodereports", "list watch"),
        // To count DRA devices.
        rule("resource.k8s.io", "deviceclasses resourceclaims resourceclaimtemplates resourceslices", "list watch"),
        // To check a Binding's claims, and to clear them after a refusal.
        rule("resource.k8s.io", "resourceclaims", "get"),
        rule("resource.k8s.io", "resourceclaims/binding resourceclaims/status", "patch"),
        rule("batch", "jobs", "list watch"),
        rule(kueue::GROUP, "resourceflavors topologies workloads", "list watch"),
        // To check who may read the metrics.
        rule("authentication.k8s.io", "tokenreviews", "create"),
        rule("authorization.k8s.io", "subjectaccessreviews", "create"),
    ];
    rules.extend(ca_bundles::kinds().map(|kind| rule(&kind.group, &kind.plural, "list watch")));
    rules
}

fn queueing_rules(source: &dyn ValueSource) -> Vec<Value> {
    let read = "get list watch";
    let statuses = "admissionchecks/status clusterqueues/status cohorts/status localqueues/status workloads/status";
    let mut rules = vec![
        rule("", "namespaces limitranges", read),
        // To place the pods of a gang where their volumes are.
        rule("", "persistentvolumeclaims persistentvolumes", "list watch"),
        rule("node.k8s.io", "runtimeclasses", read),
        rule("scheduling.k8s.io", "priorityclasses", read),
        rule(kueue::GROUP, "cohorts localqueues provisioningrequestconfigs workloadpriorityclasses", read),
        rule(kueue::GROUP, "admissionchecks clusterqueues resourceflavors topologies", "get list watch patch"),
        rule(kueue::GROUP, "workloads", "get list watch create patch delete"),
        rule(kueue::GROUP, statuses, "patch"),
        rule("berth.dev", "queuepolicies", read),
        rule("berth.dev", "queuepolicies/status", "patch"),
        rule("berth.dev", "reservations", read),
        rule("berth.dev", "reservations/status", "patch"),
        // The ProvisioningRequest admission check.
        rule(kueue::GROUP, "workloads/finalizers", "update"),
        rule("autoscaling.x-k8s.io", "provisioningrequests", "get list watch create delete"),
        rule("", "podtemplates", "get create patch delete"),
        rule("berth.dev", "historypages clusterhistorypages", "get list create update patch delete"),
        // To learn how a Job ended that went while berth was down.
        rule("", "events", "list"),
        // Jobs. Users grant the rules for a JobKind's own kind and for external frameworks.
        rule("berth.dev", "jobkinds", read),
        rule("berth.dev", "jobkinds/status", "patch"),
        // Many kinds run their pods through Jobs. Placement may list those already.
        rule("batch", "jobs", "get"),
        // To stop queued pods, and those that have outlived their Workload.
        rule("", "pods", "delete"),
    ];
    rules.extend(kind_rights::rules(source));
    rules
}

/// On OpenShift, the right to run pods under these SecurityContextConstraints.
fn constraints(source: &dyn ValueSource, name: Value) -> Vec<Value> {
    let rule = named(&[name], rule("security.openshift.io", "securitycontextconstraints", "use"));
    source.when(source.get("openshift.enabled"), vec![rule])
}

pub(super) fn server(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let mut namespaced = vec![
        rule("coordination.k8s.io", "leases", "get list watch create update"),
        // Snapshots of wrong predictions.
        rule("", "configmaps", "create patch"),
    ];
    let choice = ["hostnetwork-v2".into(), "nonroot-v2".into(), source.get("server.hostNetwork")];
    namespaced.extend(constraints(source, source.call(Function::Ternary, &choice)));
    let account = Account { namespace, name: SERVER };
    let metrics = json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]});
    let mut objects = vec![account.object(), object(RBAC, "ClusterRole", "", "berth-metrics-reader", metrics)];
    objects.extend(account.grant("", SERVER, placement_rules()));
    objects.extend(account.grant(namespace, SERVER, namespaced));
    objects
}

pub(super) fn queueing(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    Account { namespace, name: SERVER }.grant("", "berth-queueing", queueing_rules(source)).into()
}

/// A berth in the cluster manages its own certificates and webhooks.
pub(super) fn in_cluster(namespace: &str) -> Vec<Value> {
    let account = Account { namespace, name: SERVER };
    let webhooks = named(&[PLACEMENT_WEBHOOKS], rule("admissionregistration.k8s.io", WEBHOOKS, "patch"));
    let secrets = vec![
        named(&[SERVER_SECRET, SCHEDULER_SECRET, GATE_SECRET], rule("", "secrets", "get list watch update")),
        rule("", "secrets", "create"),
    ];
    [account.grant("", "berth-webhooks", vec![webhooks]), account.grant(namespace, "berth-certificates", secrets)]
        .concat()
}

pub(super) fn queueing_in_cluster(namespace: &str) -> Vec<Value> {
    let endpoint = Endpoint::Service { namespace: namespace.into() };
    let config = Config::default();
    let names = |objects: &[Value], wanted: &dyn Fn(&Value) -> bool| -> Vec<String> {
        objects
            .iter()
            .filter(|object| wanted(object))
            .map(|object| text(&object["metadata"]["name"]).to_owned())
            .collect()
    };
    let [_, mut admission] = admission(&endpoint, &config, Wiring::OwnScheduler, "");
    admission.extend(previous_leader_fence(namespace, ""));
    let policies = names(&admission, &|object| object["kind"] == "ValidatingAdmissionPolicy");
    let converted = names(&crds::crds(&endpoint, &config), &|crd| crd["spec"]["conversion"]["strategy"] == "Webhook");
    let group = "admissionregistration.k8s.io";
    let api_services = rule("apiregistration.k8s.io", "apiservices", "create patch delete");
    let rules = vec![
        named(&[QUEUEING_WEBHOOKS], rule(group, WEBHOOKS, "patch")),
        named(&policies, rule(group, POLICIES, "get create patch")),
        named(&converted, rule("apiextensions.k8s.io", "customresourcedefinitions", "patch")),
        named(&names(&super::visibility(namespace), &|_| true), api_services),
    ];
    let account = Account { namespace, name: SERVER };
    let mut objects = Vec::from(account.grant("", "berth-queueing-webhooks", rules));
    objects.push(account.reads_authentication());
    objects
}

/// A berth outside the cluster keeps its webhooks and policies in step with its configuration.
#[cfg(test)]
pub(super) fn outside(namespace: &str) -> Vec<Value> {
    let endpoint = Endpoint::Service { namespace: namespace.into() };
    let objects = admission(&endpoint, &Config::default(), Wiring::ClusterScheduler, "").concat();
    let policies = objects.iter().filter(|object| object["kind"] == "ValidatingAdmissionPolicy");
    let policies: Vec<_> = policies.map(|policy| &policy["metadata"]["name"]).collect();
    let group = "admissionregistration.k8s.io";
    let rules = vec![
        named(&[PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS], rule(group, WEBHOOKS, "patch")),
        named(&policies, rule(group, POLICIES, "get create patch")),
    ];
    Account { namespace, name: SERVER }.grant("", "berth-outside-webhooks", rules).into()
}

pub(super) fn agent(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let account = Account { namespace, name: AGENT };
    let rules =
        vec![rule("", "nodes pods", "list watch"), rule("berth.dev", "nodereports", "get list watch create update")];
    let mut objects = vec![account.object()];
    objects.extend(account.grant("", AGENT, rules));
    let lease = rule("coordination.k8s.io", "leases", "create patch delete");
    objects.extend(account.grant(namespace, AGENT, [vec![lease], constraints(source, "privileged".into())].concat()));
    objects
}

pub(super) fn scheduler(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let account = Account { namespace, name: SCHEDULER };
    let mut objects = vec![
        account.object(),
        account.binding("", SCHEDULER, "system:kube-scheduler"),
        account.binding("", "berth-volume-scheduler", "system:volume-scheduler"),
        account.reads_authentication(),
    ];
    // The server binds pods for this scheduler.
    objects.extend(Account { namespace, name: SERVER }.grant(
        "",
        "berth-bindings",
        vec![rule("", "pods/binding", "create")],
    ));
    let lease = named(&[SCHEDULER], rule("coordination.k8s.io", "leases", "get update"));
    objects.extend(account.grant(
        namespace,
        SCHEDULER,
        [vec![lease], constraints(source, "nonroot-v2".into())].concat(),
    ));
    objects
}

struct Account<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl Account<'_> {
    fn object(&self) -> Value {
        object("v1", "ServiceAccount", self.namespace, self.name, json!({}))
    }

    /// A role and its binding: in the namespace `scope`, or cluster-wide if that is empty.
    fn grant(&self, scope: &str, name: &str, rules: Vec<Value>) -> [Value; 2] {
        [object(RBAC, role_kind(scope), scope, name, json!({"rules": rules})), self.binding(scope, name, name)]
    }

    fn binding(&self, scope: &str, name: &str, role: &str) -> Value {
        let fields = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind(scope), "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name}],
        });
        object(RBAC, &format!("{}Binding", role_kind(scope)), scope, name, fields)
    }

    /// Lets the account read the front proxy's CA, by which it recognises the API server as a caller.
    fn reads_authentication(&self) -> Value {
        let name = format!("{}-authentication", self.name);
        self.binding("kube-system", &name, "extension-apiserver-authentication-reader")
    }
}

fn role_kind(scope: &str) -> &'static str {
    if scope.is_empty() { "ClusterRole" } else { "Role" }
}
