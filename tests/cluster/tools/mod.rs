//! The tools for people, run as people run them.

pub mod browser;
mod dashboard;
mod grafana;
mod large_cluster;
mod offline;
mod simulate;
mod why;

use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock};

use anyhow::ensure;

use crate::harness::*;
use crate::placement::fixture::{ClusterFixture, Stack, cpus, with};

const KUEUE: &str = "/apis/kueue.x-k8s.io/v1beta2";

fn site(name: &str, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<ClusterFixture> {
    static SHARED: LazyLock<Arc<Stack>> =
        LazyLock::new(|| Stack::start("metrics: {enableClusterQueueResources: true}").unwrap());
    ClusterFixture::on(SHARED.clone(), name, nodes)
}

fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A flavor named after the site, and a ClusterQueue and a LocalQueue of one name.
fn queue(site: &ClusterFixture, name: &str, cpus: u32, more: Value) -> Vec<Value> {
    let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "10Gi"}]);
    let group =
        json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": site.name, "resources": resources}]});
    vec![
        kueue("ResourceFlavor", &site.name, json!({"nodeLabels": {"site": site.name}})),
        kueue("ClusterQueue", name, with(json!({"namespaceSelector": {}, "resourceGroups": [group]}), more)),
        with(kueue("LocalQueue", name, json!({"clusterQueue": name})), json!({"metadata": {"namespace": site.name}})),
    ]
}

fn job(site: &ClusterFixture, name: &str, queue: &str, pods: u32, size: u32) -> Value {
    let container = with(cpus("app", &size.to_string()), json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]}));
    let fields = json!({"metadata": {"namespace": site.name}, "spec": {"parallelism": pods, "completions": pods}});
    with(objects::job(name, queue, json!({"containers": [container]})), fields)
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn berth(site: &ClusterFixture, kubeconfig: &Path, arguments: &[&str]) -> Command {
    let mut command = site.workspace().local_command(BERTH);
    command.args(arguments).env("KUBECONFIG", kubeconfig).args(["-n", &site.name]);
    command
}

fn stdout(output: Output) -> Result<String> {
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn run(site: &ClusterFixture, arguments: &[&str]) -> Result<String> {
    stdout(berth(site, site.kubeconfig(), arguments).output()?)
}

/// Asks `berth why` until the answer has these words.
fn await_why(site: &ClusterFixture, kubeconfig: &Path, subject: &str, words: &str) -> Result<Value> {
    let mut last = Value::Null;
    let outcome = site.wait_until(&format!("{subject} to be told {words:?}"), || {
        last = serde_json::from_str(&stdout(berth(site, kubeconfig, &["why", subject, "-o", "json"]).output()?)?)?;
        Ok(objects::text(&last["message"]).contains(words))
    });
    outcome.with_context(|| format!("{last:#}")).map(|()| last)
}
