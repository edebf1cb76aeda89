//! What differs between Kubernetes versions. These tests turn on the feature gates that the programs on PATH have.

mod alert;
mod features;
mod scheduling;

use std::sync::LazyLock;

use berth::api::version::FeatureGate;
use berth::sandbox::Programs;

use crate::harness::{self, *};

const GPU: &str = "example.com/gpu";
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io/gpu";
const RESTART_ALL: &str = "RestartAllContainersOnContainerExits";

/// Without `berth serve`, so that pods reach the kubelets unchecked.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let mut gates = "--feature-gates=DRAExtendedResource=true".to_owned();
    if has_declared_features() {
        gates += &format!(",NodeDeclaredFeatures=true,{RESTART_ALL}=true,UserNamespacesHostNetworkSupport=true");
    }
    harness::control_plane_with(&[&gates]).unwrap()
});

fn has_declared_features() -> bool {
    static MINOR: LazyLock<u32> =
        LazyLock::new(|| Programs::find_or_install(BERTH.as_ref()).unwrap().kubelet_minor_version().unwrap());
    FeatureGate::NodeDeclaredFeatures.exists_in(*MINOR)
}

/// As a node is left by a device plugin that has been removed.
fn list_no_gpus(node: &Node) -> Result<()> {
    let status = format!("{}/status", objects::node(node.name()));
    node.cluster().patch(&status, &json!({"status": {"capacity": {GPU: "0"}}}))?;
    await_no_gpus(node)
}

fn await_no_gpus(node: &Node) -> Result<()> {
    node.cluster().wait_until("the node to offer no GPU", || Ok(node.object()?["status"]["allocatable"][GPU] == "0"))
}

/// A Guaranteed pod's spec.
fn asking(resource: &str, cpus: &str) -> Value {
    json!({"containers": [objects::container("app", json!({"cpu": cpus, "memory": "64Mi", resource: "1"}))]})
}
