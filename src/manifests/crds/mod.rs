//! CustomResourceDefinitions, generated from the Rust types.

mod v1beta1;

use kube::{CustomResourceExt, Resource};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Endpoint;
use crate::api::config::Config;
use crate::api::history::{ClusterHistoryPage, HistoryPage};
use crate::api::job_kind::JobKind;
use crate::api::kueue::{
    self, AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ProvisioningRequestConfig, ResourceFlavor, Topology,
    Workload, WorkloadPriorityClass, convert,
};
use crate::api::node_report::NodeReport;
use crate::api::queue_policy::QueuePolicy;
use crate::api::reservation::Reservation;

/// The CRDs to install. Without `berth.queueing`, that is only NodeReport.
pub fn crds(endpoint: &Endpoint, config: &Config) -> Vec<Value> {
    let mut crds = vec![json!(NodeReport::crd())];
    if config.berth.queueing {
        crds.push(json!(JobKind::crd()));
        crds.push(json!(QueuePolicy::crd()));
        crds.push(json!(Reservation::crd()));
        crds.extend([json!(HistoryPage::crd()), json!(ClusterHistoryPage::crd())]);
        crds.extend(kueue_kinds().iter().map(|kind| kind.to_json(endpoint)));
    }
    crds
}

/// What a CustomResourceDefinition of Kueue's group is made from.
struct Crd {
    name: String,
    plural: String,
    namespaced: bool,
    short_names: &'static [&'static str],
    columns: Vec<Value>,
    schema: Value,
}

fn kueue_kinds() -> [Crd; 9] {
    let column = |name, kind, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let wide = |name, kind, path: &str| json!({"name": name, "type": kind, "jsonPath": path, "priority": 1});
    let condition = |kind, field| format!(".status.conditions[?(@.type=='{kind}')].{field}");
    let pending = column("Pending Workloads", "integer", ".status.pendingWorkloads");
    let cluster_queue = vec![
        column("Cohort", "string", ".spec.cohortName"),
        wide("Strategy", "string", ".spec.queueingStrategy"),
        pending.clone(),
        wide("Admitted Workloads", "integer", ".status.admittedWorkloads"),
    ];
    let local_queue = vec![
        column("ClusterQueue", "string", ".spec.clusterQueue"),
        pending,
        column("Admitted Workloads", "integer", ".status.admittedWorkloads"),
    ];
    let workload = vec![
        column("Queue", "string", ".spec.queueName"),
        column("Reserved in", "string", ".status.admission.clusterQueue"),
        column("Admitted", "string", &condition("Admitted", "status")),
        column("Finished", "string", &condition("Finished", "status")),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide("Why", "string", &condition("QuotaReserved", "message")),
    ];
    [
        Crd::of::<AdmissionCheck>(&["ac"], Vec::new()),
        Crd::of::<ClusterQueue>(&["cq"], cluster_queue),
        Crd::of::<Cohort>(&["co"], Vec::new()),
        Crd { namespaced: true, ..Crd::of::<LocalQueue>(&["queue", "queues", "lq"], local_queue) },
        Crd::of::<ProvisioningRequestConfig>(&["prc"], Vec::new()),
        Crd::of::<ResourceFlavor>(&["flavor", "flavors", "rf"], Vec::new()),
        Crd::of::<Topology>(&["topo"], Vec::new()),
        Crd { namespaced: true, ..Crd::of::<Workload>(&["kwl", "kueueworkload", "kueueworkloads"], workload) },
        Crd::of::<WorkloadPriorityClass>(&["wpc"], vec![column("Value", "integer", ".value")]),
    ]
}

impl Crd {
    fn of<T: Resource<DynamicType = ()> + JsonSchema>(
        short_names: &'static [&'static str],
        columns: Vec<Value>,
    ) -> Self {
        let settings = SchemaSettings::draft07().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        make_structural(&mut schema);
        for (field, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            schema["properties"][field] = json!({"type": kind});
        }
        Self {
            name: T::kind(&()).into(),
            plural: T::plural(&()).into(),
            namespaced: false,
            short_names,
            columns,
            schema,
        }
    }

    fn to_json(&self, endpoint: &Endpoint) -> Value {
        let mut older = self.version(convert::V1BETA1, &v1beta1::schema(&self.name, self.schema.clone()));
        older["deprecated"] = true.into();
        older["deprecationWarning"] =
            format!("{} is deprecated; use {}", convert::API_V1BETA1, kueue::API_VERSION).into();
        if self.name == "ClusterQueue" {
            older["additionalPrinterColumns"][0]["jsonPath"] = ".spec.cohort".into();
        }
        let conversion = match convert::differs_between_versions(&self.name) {
            true => json!({
                "strategy": "Webhook",
                "webhook": {"clientConfig": endpoint.client_config("/convert"), "conversionReviewVersions": ["v1"]},
            }),
            false => json!({"strategy": "None"}),
        };
        let mut current = self.version(kueue::VERSION, &self.schema);
        if self.name == "Workload" {
            current["selectableFields"] = json!([{"jsonPath": ".status.admission.clusterQueue"}]);
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", self.plural, kueue::GROUP)},
            "spec": {
                "group": kueue::GROUP,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {
                    "kind": self.name,
                    "listKind": format!("{}List", self.name),
                    "plural": self.plural,
                    "singular": self.name.to_lowercase(),
                    "shortNames": self.short_names,
                },
                "versions": [older, current],
                "conversion": conversion,
            },
        })
    }

    fn version(&self, name: &str, schema: &Value) -> Value {
        let mut version = json!({"name": name, "served": true, "storage": name == kueue::VERSION, "schema": {"openAPIV3Schema": schema}});
        if schema.pointer("/properties/status").is_some() {
            version["subresources"] = json!({"status": {}});
        }
        if !self.columns.is_empty() {
            version["additionalPrinterColumns"] = json!(self.columns);
        }
        version
    }
}

/// Rewrites a JSON Schema into the subset that the API server takes. There, an optional field is absent, never null.
fn make_structural(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = node.remove("anyOf") {
        for choice in choices.into_iter().filter(|choice| choice["type"] != "null") {
            let Value::Object(fields) = choice else { continue };
            for (key, value) in fields {
                node.entry(key).or_insert(value);
            }
        }
    }
    if let Some(Value::Array(types)) = node.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        node.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = node.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = node.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    node.remove("title");
    for (key, child) in node {
        match (key.as_str(), child) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}
