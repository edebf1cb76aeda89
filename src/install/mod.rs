//! What a cluster needs in order to use berth: manifests and certificates.

pub mod certificates;
pub mod crds;
pub mod kueue_webhooks;
mod placement_webhooks;
pub mod scheduler;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::config::Config;

/// How the API server reaches berth.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// Outside the cluster. `url` has no trailing slash, and `ca` is PEM.
    Url { url: String, ca: String },
    /// Through the Service `berth`. Whoever issues the certificate fills in `caBundle`.
    Service { namespace: String },
}

impl Endpoint {
    /// A webhook's `clientConfig`.
    pub fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Url { url, ca } => json!({"url": format!("{url}{path}"), "caBundle": BASE64_STANDARD.encode(ca)}),
            Self::Service { namespace } => json!({"service": {"namespace": namespace, "name": "berth", "path": path}}),
        }
    }
}

/// The namespace, the CRDs and the webhook configurations, in the order in which to apply them.
pub fn manifests(endpoint: &Endpoint, config: &Config, gate_token: &str) -> Vec<Value> {
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": config.namespace}})];
    objects.extend(crds::crds(endpoint, config));
    if config.berth.queueing {
        objects.extend(kueue_webhooks::kueue_webhooks(endpoint, config));
    }
    objects.extend(placement_webhooks::placement_webhooks(endpoint, config, gate_token));
    objects
}

/// One YAML document per object.
pub fn to_yaml(objects: &[Value]) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_multiple(objects)
}
