//! Starts sandboxes for tests. Each keeps its logs in `target/tmp/cluster-logs/TEST/`.
//!
//! Tests that can share a cluster keep it in a `static LazyLock`; it is cleaned up when the test binary exits.

// The benchmarks include this file too, and each uses only part of it.
#![allow(dead_code, unused_imports)]

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use anyhow::{Context, Result};
use berth::api::node_report::NodeReport;
pub use berth::sandbox::{
    Agent, Api, ApiError, Berth, Cluster, ClusterOptions, KubeletVerdict, Machine, Node, NodeSpec, objects,
};
use kube::CustomResourceExt;
pub use serde_json::{Value, json};

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");
pub const KUEUE: &str = "/apis/kueue.x-k8s.io/v1beta2";

/// etcd and the API server.
pub fn control_plane() -> Result<Cluster> {
    control_plane_with(&[])
}

pub fn control_plane_with(api_server_flags: &[&str]) -> Result<Cluster> {
    let logs = new_log_directory();
    eprintln!("the cluster's logs are in {}", logs.display());
    let api_server_flags = api_server_flags.iter().map(|flag| flag.to_string()).collect();
    Cluster::start(&ClusterOptions { logs: Some(logs), api_server_flags, ..ClusterOptions::new(BERTH) })
}

/// Delays the Bindings that `scope` selects by its `timeoutSeconds`, with a fail-open webhook that never answers, until
/// the result is dropped. `kind` is `mutating` or `validating`.
pub fn stall_bindings(cluster: &Cluster, kind: &str, name: &str, scope: Value) -> Result<TcpListener> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let mut hook = json!({
        "name": "delay.example.com",
        "clientConfig": {"url": format!("https://{}", silent.local_addr()?)},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}],
    });
    json_patch::merge(&mut hook, &scope);
    let configuration = json!({"metadata": {"name": name}, "webhooks": [hook]});
    cluster.create(&format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"), &configuration)?;
    Ok(silent)
}

/// What an agent needs, without the webhooks: pods reach the kubelets unchecked.
pub fn install_node_reports(cluster: &Cluster) -> Result<()> {
    cluster.create("/api/v1/namespaces", &objects::namespace(berth::api::DEFAULT_NAMESPACE))?;
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &json!(NodeReport::crd()))?;
    cluster.wait_until("the NodeReport CRD", || Ok(cluster.list(objects::NODE_REPORTS).is_ok()))
}

/// Named after the running test, and emptied of its last run.
pub fn new_log_directory() -> PathBuf {
    static CLUSTERS: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());
    let test = std::thread::current().name().unwrap_or("unnamed").replace("::", ".");
    let count = *CLUSTERS.lock().unwrap().entry(test.clone()).and_modify(|count| *count += 1).or_insert(1);
    let name = if count == 1 { test } else { format!("{test}.{count}") };
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cluster-logs").join(name);
    let _ = std::fs::remove_dir_all(&directory);
    directory
}

/// The object with a JSON merge patch applied.
pub fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn kueue_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
