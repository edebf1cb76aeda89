//! What a cluster needs in order to use berth: manifests and certificates.

pub mod crds;
pub mod kueue_webhooks;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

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
