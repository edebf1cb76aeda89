//! The objects of an install inside the cluster. The manifest and the chart are both made from these.
//!
//! Webhooks depend on the configuration in ways that a template cannot follow. So an install holds their
//! configurations empty, and the leader fills them.

mod addons;
mod agent;
mod flow_control;
#[cfg(test)]
mod generate;
mod kind_rights;
mod network_policies;
#[cfg(test)]
mod placeholders;
mod pods;
mod rbac;
mod schema;
#[cfg(test)]
mod security_page;
mod source;
#[cfg(test)]
mod tests;
mod user_roles;
mod values;
mod workloads;

use serde_json::{Value, json};

use self::source::{Function, ValueSource};
pub use self::values::{LOCAL_IMAGE, Values, spelling};
use super::{Endpoint, admission_registration, crds, policies};
use crate::api::config::Config;
use crate::api::install_names::{
    APP_LABEL, PLACEMENT_WEBHOOKS, PORT, QUEUEING_WEBHOOKS, SERVER, VISIBILITY_GROUP, VISIBILITY_VERSIONS,
};

/// What must hold for a template's objects to be installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartCondition {
    Queueing,
    OwnScheduler,
    CertManager,
    Monitoring,
    Crds,
    Agent,
    NetworkPolicy,
}

impl PartCondition {
    fn value(self, source: &dyn ValueSource) -> Value {
        let differs = |key, value: Value| source.call(Function::Ne, &[source.get(key), value]);
        let is = |key, value: &str| source.call(Function::Eq, &[source.get(key), value.into()]);
        match self {
            Self::Queueing => differs("config.berth.queueing", false.into()),
            Self::OwnScheduler => is("wiring", "own-scheduler"),
            Self::CertManager => is("certificates", "cert-manager"),
            Self::Monitoring => source.get("monitoring.enabled"),
            Self::Crds => source.get("crds.enabled"),
            Self::Agent => source.get("agent.enabled"),
            Self::NetworkPolicy => source.get("networkPolicy.enabled"),
        }
    }
}

/// One template of the chart.
struct ChartTemplate {
    #[cfg_attr(not(test), expect(dead_code, reason = "it names the template"))]
    name: &'static str,
    /// All must hold.
    conditions: &'static [PartCondition],
    objects: Vec<Value>,
}

/// The whole install, in the order in which to apply it.
pub fn objects(values: &Values) -> Vec<Value> {
    // The stricter levels forbid the node's files, which the agent reads, and its network.
    let level =
        (values.meets(PartCondition::Agent) || values.get("server.hostNetwork") == true).then_some("privileged");
    let labels = super::with(values.get("commonLabels"), json!({"pod-security.kubernetes.io/enforce": level}));
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": values.namespace, "labels": labels}});
    std::iter::once(namespace).chain(chosen(values, true)).collect()
}

/// What an install with other values may have left behind.
pub fn left_out(values: &Values) -> Vec<Value> {
    chosen(values, false).collect()
}

/// The CRDs that an install needs, whoever applies them.
pub fn crds_of(values: &Values) -> Vec<Value> {
    let is_needed = |template: &ChartTemplate| match template.conditions {
        [PartCondition::Crds, others @ ..] => others.iter().all(|condition| values.meets(*condition)),
        _ => false,
    };
    templates(values).into_iter().filter(is_needed).flat_map(|template| template.objects).collect()
}

/// The objects of the templates whose conditions are `met`, or are not.
fn chosen(values: &Values, met: bool) -> impl Iterator<Item = Value> {
    let is_met = |template: &ChartTemplate| template.conditions.iter().all(|condition| values.meets(*condition));
    templates(values).into_iter().filter(move |template| is_met(template) == met).flat_map(|template| template.objects)
}

fn templates(source: &dyn ValueSource) -> Vec<ChartTemplate> {
    use PartCondition::{Agent, CertManager, Crds, Monitoring, NetworkPolicy, OwnScheduler, Queueing};

    let namespace = &source.text("namespace");
    let all_crds = crds::crds(&Endpoint::Service { namespace: namespace.clone() }, &Config::default());
    let (own_crds, kueue_crds) =
        all_crds.into_iter().map(keep_on_uninstall).partition(|crd| crd["spec"]["group"] == "berth.dev");
    let template = |name, conditions: &'static [PartCondition], objects: Vec<Value>| {
        let objects = objects.into_iter().map(|object| with_common_labels(source, object)).collect();
        ChartTemplate { name, conditions, objects }
    };
    let roles = [rbac::server(source), rbac::in_cluster(namespace)].concat();
    let queueing_roles = [rbac::queueing(source), rbac::queueing_in_cluster(namespace)].concat();
    let admission = [empty_webhooks(PLACEMENT_WEBHOOKS), policies::own_node_only(namespace)].concat();
    let queueing_admission = [empty_webhooks(QUEUEING_WEBHOOKS), visibility(namespace)].concat();
    vec![
        template("crds", &[Crds], own_crds),
        template("queueing-crds", &[Crds, Queueing], kueue_crds),
        template("rights", &[], roles),
        template("queueing-rights", &[Queueing], queueing_roles),
        template("queueing-roles", &[Queueing], user_roles::objects()),
        template("flow-control", &[], flow_control::objects(namespace)),
        template("network-policies", &[NetworkPolicy], network_policies::objects(source)),
        template("admission", &[], admission),
        template("queueing-admission", &[Queueing], queueing_admission),
        template("cert-manager", &[CertManager], addons::cert_manager(namespace)),
        template("server", &[], workloads::server(source)),
        template("agent", &[Agent], [rbac::agent(source), vec![agent::daemon_set(source)]].concat()),
        template("scheduler", &[OwnScheduler], [rbac::scheduler(source), workloads::scheduler(source)].concat()),
        template("monitoring", &[Monitoring], addons::monitoring(source)),
    ]
}

/// An object's own labels win, since berth finds its objects by them.
fn with_common_labels(source: &dyn ValueSource, mut object: Value) -> Value {
    let labels = &mut object["metadata"]["labels"];
    let own = Some(labels.take()).filter(|labels| !labels.is_null());
    let layers = [Some(source.get("commonLabels")), own, Some(json!({APP_LABEL: SERVER}))];
    *labels = source.call(Function::Merge, &Vec::from_iter(layers.into_iter().flatten()));
    object
}

/// Deleting a CRD deletes every object of its kind, so neither Helm, Argo CD nor Flux may.
fn keep_on_uninstall(crd: Value) -> Value {
    let annotations = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    super::with(crd, json!({"metadata": {"annotations": annotations}}))
}

/// `namespace` is empty for a cluster-scoped kind.
fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

fn empty_webhooks(name: &str) -> [Value; 2] {
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
        .map(|kind| admission_registration::webhook_configuration(kind, name))
}

/// The APIServices of the visibility API.
pub fn visibility(namespace: &str) -> [Value; 2] {
    VISIBILITY_VERSIONS.map(|version| {
        let spec = json!({
            "group": VISIBILITY_GROUP,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": namespace, "name": SERVER, "port": PORT},
        });
        let name = format!("{version}.{VISIBILITY_GROUP}");
        object("apiregistration.k8s.io/v1", "APIService", "", &name, json!({"spec": spec}))
    })
}
