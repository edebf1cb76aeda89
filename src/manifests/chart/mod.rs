//! The objects of an install inside the cluster. The manifest and the chart are both made from these.
//!
//! Webhooks depend on the configuration in ways that a template cannot follow. So an install holds their
//! configurations empty, and the leader fills them.

mod addons;
mod flow_control;
#[cfg(test)]
mod generate;
mod rbac;
mod user_roles;
mod values;
mod workloads;

use serde_json::{Value, json};

pub use self::values::{LOCAL_IMAGE, Values, spelling};
use super::{Endpoint, admission_registration, crds, labelled, policies};
use crate::api::config::Config;
use crate::api::install_names::{
    PLACEMENT_WEBHOOKS, PORT, QUEUEING_WEBHOOKS, SERVER, VISIBILITY_GROUP, VISIBILITY_VERSIONS,
};
use crate::api::json::text;

/// What must hold for a template's objects to be installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartCondition {
    Always,
    Queueing,
    OwnScheduler,
    CertManager,
    Monitoring,
}

/// Gives a setting by its path in the chart's values, or a placeholder for it.
trait ValueSource {
    fn get(&self, key: &str) -> Value;

    fn text(&self, key: &str) -> String {
        text(&self.get(key)).to_owned()
    }
}

/// One template of the chart.
struct ChartTemplate {
    #[cfg_attr(not(test), expect(dead_code, reason = "it names the template"))]
    name: &'static str,
    condition: PartCondition,
    objects: Vec<Value>,
}

/// The whole install, in the order in which to apply it.
pub fn objects(values: &Values) -> Vec<Value> {
    // The agent reads the node's files, which the stricter levels forbid.
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": values.namespace, "labels": labels}});
    std::iter::once(namespace).chain(chosen(values, true)).collect()
}

/// What an install with other values may have left behind.
pub fn left_out(values: &Values) -> Vec<Value> {
    chosen(values, false).collect()
}

/// The objects of the templates whose condition is `met`, or is not.
fn chosen(values: &Values, met: bool) -> impl Iterator<Item = Value> {
    let templates = templates(values).into_iter();
    templates.filter(move |template| values.meets(template.condition) == met).flat_map(|template| template.objects)
}

fn templates(source: &dyn ValueSource) -> Vec<ChartTemplate> {
    use PartCondition::{Always, CertManager, Monitoring, OwnScheduler, Queueing};

    let namespace = &source.text("namespace");
    let all_crds = crds::crds(&Endpoint::Service { namespace: namespace.clone() }, &Config::default());
    let (own_crds, kueue_crds) =
        all_crds.into_iter().map(keep_on_uninstall).partition(|crd| crd["spec"]["group"] == "berth.dev");
    let template = |name, condition, objects: Vec<Value>| {
        let objects = objects.into_iter().map(labelled).collect();
        ChartTemplate { name, condition, objects }
    };
    let roles = [rbac::server(namespace), rbac::agent(namespace), rbac::in_cluster(namespace)].concat();
    let queueing_roles = [rbac::queueing(namespace), rbac::queueing_in_cluster(namespace)].concat();
    let admission = [empty_webhooks(PLACEMENT_WEBHOOKS), policies::own_node_only(namespace)].concat();
    vec![
        template("crds", Always, own_crds),
        template("queueing-crds", Queueing, kueue_crds),
        template("rights", Always, roles),
        template("queueing-rights", Queueing, queueing_roles),
        template("queueing-roles", Queueing, user_roles::objects()),
        template("flow-control", Always, flow_control::objects(namespace)),
        template("admission", Always, admission),
        template("queueing-admission", Queueing, [empty_webhooks(QUEUEING_WEBHOOKS), visibility(namespace)].concat()),
        template("cert-manager", CertManager, addons::cert_manager(namespace)),
        template("server", Always, workloads::server(source)),
        template("agent", Always, vec![workloads::agent(source)]),
        template("scheduler", OwnScheduler, [rbac::scheduler(namespace), workloads::scheduler(source)].concat()),
        template("monitoring", Monitoring, addons::monitoring(source)),
    ]
}

/// Deleting a CRD deletes every object of its kind.
fn keep_on_uninstall(mut crd: Value) -> Value {
    crd["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
    crd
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
        .map(|kind| admission_registration::object(kind, name, json!({})))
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
