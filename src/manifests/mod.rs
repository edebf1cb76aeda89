//! The objects that a cluster needs in order to use berth: CRDs, webhook configurations, policies and the chart.

mod admission_registration;
pub mod ca_bundles;
pub mod chart;
pub mod crds;
pub mod job_webhooks;
pub mod kueue_webhooks;
mod placement_webhooks;
pub mod platforms;
pub mod policies;
pub mod scheduler_config;
pub mod stored_webhooks;
pub mod submitter_webhooks;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::config::Config;
use crate::api::install_names::{APP_LABEL, CONVERSION_SERVICE, PORT, SERVER};

/// Which kube-scheduler asks berth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Wiring {
    /// One that berth deploys, for queued pods and those that a kubelet may pin
    OwnScheduler,
    /// The cluster's, which you configure, for all pods
    ClusterScheduler,
}

/// Who fills the Secrets with certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Issuer {
    /// berth, which also renews them
    SelfManaged,
    /// cert-manager
    CertManager,
    /// You, from your own CA
    OwnCa,
}

/// How the API server reaches berth.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// A berth outside the cluster. `url` has no trailing slash, and `ca` is PEM.
    Url { url: String, ca: String },
    /// A berth in the cluster, behind its Services. The leader fills in `caBundle`.
    Service { namespace: String },
}

impl Endpoint {
    /// A webhook's `clientConfig`.
    pub fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Url { url, ca } => json!({"url": format!("{url}{path}"), "caBundle": BASE64_STANDARD.encode(ca)}),
            Self::Service { namespace } => {
                let name = if path == "/convert" { CONVERSION_SERVICE } else { SERVER };
                json!({"service": {"namespace": namespace, "name": name, "port": PORT, "path": path}})
            }
        }
    }
}

/// For a berth outside the cluster: the namespace, the CRDs and the webhook configurations, in the order in which to
/// apply them.
pub fn manifests(endpoint: &Endpoint, config: &Config, gate_token: &str) -> Vec<Value> {
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": config.namespace}})];
    objects.extend(crds::crds(endpoint, config).into_iter().map(labelled));
    objects.extend(admission(endpoint, config, Wiring::ClusterScheduler, gate_token).into_iter().flatten());
    objects
}

/// The webhook configurations and policies that follow from a configuration: first placement's, then queueing's.
pub fn admission(endpoint: &Endpoint, config: &Config, wiring: Wiring, gate_token: &str) -> [Vec<Value>; 2] {
    let placement = placement_webhooks::placement_webhooks(endpoint, config, wiring, gate_token);
    let queueing = if config.berth.queueing { kueue_webhooks::kueue_webhooks(endpoint, config) } else { Vec::new() };
    [placement, queueing].map(|objects| objects.into_iter().map(labelled).collect())
}

pub fn labelled(mut object: Value) -> Value {
    // In the chart, all of an object's labels may be one placeholder.
    if !object["metadata"]["labels"].is_string() {
        object["metadata"]["labels"][APP_LABEL] = SERVER.into();
    }
    object
}

/// `base` with a JSON merge patch applied.
fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// One YAML document per object.
pub fn to_yaml(objects: &[Value]) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_multiple(objects)
}
