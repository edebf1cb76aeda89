//! The profile `gpu`: two racks of GPU nodes, which two teams share.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::print;
use crate::sandbox::process::output_of;
use crate::sandbox::{Cluster, Machine, NodeSpec, objects};

pub const QUEUES: &str = include_str!("../../../examples/gpu/queues.yaml");
const JOBS: &str = include_str!("../../../examples/gpu/jobs.yaml");
const OVER_QUOTA: &str = include_str!("../../../examples/gpu/over-quota.yaml");
const TENANT: &str = include_str!("../../../examples/gpu/tenant.yaml");
const RUNNING_PODS: usize = 7;
const TENANT_NAMESPACE: &str = "vision";

pub const DESCRIPTION: &str =
    "Two racks have two nodes each. A node has two NUMA nodes of 4 GPUs and 16 CPUs, and the policy single-numa-node.";

/// Each rack is a block and a zone too, which `examples/topology` needs.
pub fn nodes() -> Vec<NodeSpec> {
    let machine = Machine::builder().cores_per_numa(16).devices("nvidia.com/gpu", &[4, 4]).build();
    let node = |(rack, index)| {
        NodeSpec::small(&format!("gpu-{rack}{index}"))
            .machine(machine.clone())
            .label("example.com/pool", "training")
            .label("example.com/rack", rack)
            .label("example.com/block", rack)
            .label("topology.kubernetes.io/zone", rack)
    };
    [("a", 1), ("a", 2), ("b", 1), ("b", 2)].map(node).into()
}

pub fn show(cluster: &Cluster) -> Result<()> {
    print("\nSubmitting four Jobs for the teams vision and speech, which have a quota of 16 GPUs each\n");
    let workloads = format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{TENANT_NAMESPACE}/workloads");
    // Jobs that come together are admitted in any order, and `reclaim.yaml` preempts the one that started last.
    let (first, others) = JOBS.split_once("\n---\n").context("the example has several Jobs")?;
    cluster.apply(first)?;
    cluster.wait_until("the first Job to get quota", || {
        Ok(cluster.list(&workloads)?.iter().any(|workload| workload["status"]["admission"].is_object()))
    })?;
    cluster.apply(others)?;
    cluster.wait_until("the Jobs to run", || {
        Ok(cluster.list("/api/v1/pods?fieldSelector=status.phase=Running")?.len() == RUNNING_PODS)
    })?;
    cluster.apply(OVER_QUOTA)?;
    cluster.wait_until("the last Job to say why it waits", || {
        let waits = |workload| objects::condition(workload, "QuotaReserved").is_some_and(|it| it["status"] == "False");
        Ok(cluster.list(&workloads)?.iter().any(waits))
    })?;
    let mut status = cluster.workspace().berth_command();
    print(output_of(status.arg("status").arg("--kubeconfig").arg(cluster.kubeconfig()), "")?.trim_end());
    Ok(())
}

/// Returns the tenant's kubeconfig.
pub fn add_tenant(cluster: &Cluster) -> Result<PathBuf> {
    cluster.apply(TENANT)?;
    let token = cluster.kubectl(&["create", "token", "researcher", "-n", TENANT_NAMESPACE, "--duration=8760h"])?;
    let kubeconfig = cluster.kubeconfig_for_token("tenant", token.trim())?;
    let mut kubectl = cluster.kubectl_command();
    kubectl
        .args(["config", "set-context", "--current", "--namespace", TENANT_NAMESPACE])
        .env("KUBECONFIG", &kubeconfig);
    output_of(&mut kubectl, "")?;
    Ok(kubeconfig)
}
