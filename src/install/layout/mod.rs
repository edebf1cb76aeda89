//! The objects of an install inside the cluster. The manifest and the chart are both made from these.
//!
//! Webhooks depend on the configuration in ways that a template cannot follow. So an install holds their
//! configurations empty, and the leader fills them.

mod addons;
mod flow_control;
mod pods;
mod rights;
mod roles;
#[cfg(test)]
mod shipped;
mod values;

use serde_json::{Value, json};

pub use self::values::{LOCAL_IMAGE, TESTED_KUBERNETES, Values, spelling};
use super::names::{PLACEMENT_WEBHOOKS, PORT, QUEUEING_WEBHOOKS, SERVER, VISIBILITY_GROUP, VISIBILITY_VERSIONS};
use super::{Endpoint, crds, labelled, policies, text};
use crate::api::config::Config;

/// What must hold for a part to be installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Queueing,
    OwnScheduler,
    CertManager,
    Monitoring,
}

/// Gives a setting by its path in the chart's values, or a placeholder for it.
trait Source {
    fn get(&self, key: &str) -> Value;

    fn text(&self, key: &str) -> String {
        text(&self.get(key)).to_owned()
    }
}

/// One template of the chart.
struct Part {
    #[cfg_attr(not(test), expect(dead_code, reason = "it names the template"))]
    name: &'static str,
    need: Need,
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

fn chosen(values: &Values, met: bool) -> impl Iterator<Item = Value> {
    parts(values).into_iter().filter(move |part| values.meets(part.need) == met).flat_map(|part| part.objects)
}

fn parts(source: &dyn Source) -> Vec<Part> {
    let namespace = &source.text("namespace");
    let all_crds = crds::crds(&Endpoint::Service { namespace: namespace.clone() }, &Config::default());
    let (own_crds, kueue_crds) = all_crds.into_iter().map(kept).partition(|crd| crd["spec"]["group"] == "berth.dev");
    let part =
        |name, need, objects: Vec<Value>| Part { name, need, objects: objects.into_iter().map(labelled).collect() };
    vec![
        part("crds", Need::Nothing, own_crds),
        part("queueing-crds", Need::Queueing, kueue_crds),
        part(
            "rights",
            Need::Nothing,
            [rights::server(namespace), rights::agent(namespace), rights::in_cluster(namespace)].concat(),
        ),
        part(
            "queueing-rights",
            Need::Queueing,
            [rights::queueing(namespace), rights::queueing_in_cluster(namespace)].concat(),
        ),
        part("queueing-roles", Need::Queueing, roles::for_people()),
        part("flow-control", Need::Nothing, flow_control::objects(namespace)),
        part(
            "admission",
            Need::Nothing,
            [empty_webhooks(PLACEMENT_WEBHOOKS), policies::own_node_only(namespace)].concat(),
        ),
        part("queueing-admission", Need::Queueing, [empty_webhooks(QUEUEING_WEBHOOKS), visibility(namespace)].concat()),
        part("cert-manager", Need::CertManager, addons::cert_manager(namespace)),
        part("server", Need::Nothing, pods::server(source)),
        part("agent", Need::Nothing, vec![pods::agent(source)]),
        part("scheduler", Need::OwnScheduler, [rights::scheduler(namespace), pods::scheduler(source)].concat()),
        part("monitoring", Need::Monitoring, addons::monitoring(source)),
    ]
}

/// Deleting a CRD deletes every object of its kind.
fn kept(mut crd: Value) -> Value {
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
        .map(|kind| object("admissionregistration.k8s.io/v1", kind, "", name, json!({})))
}

fn visibility(namespace: &str) -> [Value; 2] {
    VISIBILITY_VERSIONS.map(|version| {
        let spec = json!({
            "group": VISIBILITY_GROUP,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": namespace, "name": SERVER, "port": PORT},
        });
        object(
            "apiregistration.k8s.io/v1",
            "APIService",
            "",
            &format!("{version}.{VISIBILITY_GROUP}"),
            json!({"spec": spec}),
        )
    })
}
