//! The configuration that makes a kube-scheduler call berth's extender.

use serde_json::{Value, json};

use crate::api::install_names::{PORT, SCHEDULER, SERVER, host};
use crate::pki::cert_dir::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertDir, SERVER_CERTIFICATE, SERVER_KEY};

/// An aligned fit outweighs the scheduler's preference for empty nodes; a tight one yields to a preferred affinity.
pub const EXTENDER_WEIGHT: u32 = 3;

/// For the cluster's scheduler. `server_name` is the name in berth's certificate, if the URL has another.
pub fn scheduler_configuration(url: &str, certs: &CertDir, server_name: Option<&str>) -> Value {
    let [ca, certificate, key] =
        [CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY].map(|file| certs.path(file).to_string_lossy().into_owned());
    let mut tls = json!({"caFile": ca, "certFile": certificate, "keyFile": key});
    if let Some(name) = server_name {
        tls["serverName"] = name.into();
    }
    // The extender is ignorable, since the binding webhook keeps the promise. So exempt pods can be scheduled while berth is down.
    configuration(url, tls, true.into())
}

/// For berth's own scheduler, which has its client Secret in `directory`. The chart adds the profile.
pub(super) fn own_configuration(namespace: &str, directory: &str, ignorable: Value) -> Value {
    let [ca, certificate, key] =
        [CA_CERTIFICATE, SERVER_CERTIFICATE, SERVER_KEY].map(|file| format!("{directory}/{file}"));
    let tls = json!({"caFile": ca, "certFile": certificate, "keyFile": key});
    let mut configuration = configuration(&format!("https://{}:{PORT}", host(SERVER, namespace)), tls, ignorable);
    configuration["extenders"][0]["prioritizeVerb"] = "prioritize?relative".into();
    configuration["leaderElection"] = json!({"resourceNamespace": namespace, "resourceName": SCHEDULER});
    configuration
}

/// A second entry for the same extender. It is ignorable, so after any error the scheduler binds the pod itself.
pub(super) fn binder(extender: &Value) -> Value {
    let (url, tls) = (&extender["urlPrefix"], &extender["tlsConfig"]);
    json!({"urlPrefix": url, "bindVerb": "bind", "ignorable": true, "nodeCacheCapable": true, "enableHTTPS": true, "tlsConfig": tls})
}

fn configuration(url: &str, tls: Value, ignorable: Value) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        // With a sample of the nodes, berth could refuse them all while another one fits.
        "percentageOfNodesToScore": 100,
        "extenders": [{
            "urlPrefix": format!("{url}/extender"),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "preemptVerb": "preempt",
            "weight": EXTENDER_WEIGHT,
            "nodeCacheCapable": true,
            "ignorable": ignorable,
            "enableHTTPS": true,
            "tlsConfig": tls,
        }],
    })
}
