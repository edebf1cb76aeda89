//! The configuration that makes a kube-scheduler ask berth.

use serde_json::{Value, json};

use super::certificates::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertDir};

/// An aligned fit outweighs the scheduler's liking for empty nodes; a tight one yields to a preferred affinity.
const EXTENDER_WEIGHT: u32 = 3;

pub fn scheduler_configuration(url: &str, certs: &CertDir) -> Value {
    let path = |file| certs.path(file).to_string_lossy().into_owned();
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        // With a sample of the nodes, berth could refuse them all while another one fits.
        "percentageOfNodesToScore": 100,
        "extenders": [{
            "urlPrefix": format!("{url}/extender"),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "weight": EXTENDER_WEIGHT,
            "nodeCacheCapable": true,
            // The gate keeps the promise, so exempt pods can be scheduled while berth is down.
            "ignorable": true,
            "enableHTTPS": true,
            "tlsConfig": {
                "caFile": path(CA_CERTIFICATE),
                "certFile": path(CLIENT_CERTIFICATE),
                "keyFile": path(CLIENT_KEY),
            },
        }],
    })
}
