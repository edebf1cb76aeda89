//! The tools for people, run as people run them.

mod answers;
pub mod browser;
mod dashboard;
mod dashboard_history;
mod dashboard_states;
mod grafana;
mod large_cluster;
mod offline;
mod past_jobs;
mod replay;
mod simulate;
mod start_times;
mod timeline;
mod why;

use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock};

use anyhow::ensure;

use crate::harness::*;
use crate::placement::fixture::{ClusterFixture, Stack, cpus};

fn new_fixture(name: &str, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<ClusterFixture> {
    static SHARED: LazyLock<Arc<Stack>> =
        LazyLock::new(|| Stack::start("metrics: {enableClusterQueueResources: true}").unwrap());
    ClusterFixture::on(SHARED.clone(), name, nodes)
}

/// A flavor named after the fixture, and a ClusterQueue and a LocalQueue of one name.
fn queue(fixture: &ClusterFixture, name: &str, cpus: u32, more: Value) -> Vec<Value> {
    let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "10Gi"}]);
    let group =
        json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": fixture.name, "resources": resources}]});
    vec![
        kueue_object("ResourceFlavor", &fixture.name, json!({"nodeLabels": {"site": fixture.name}})),
        kueue_object("ClusterQueue", name, with(json!({"namespaceSelector": {}, "resourceGroups": [group]}), more)),
        with(
            kueue_object("LocalQueue", name, json!({"clusterQueue": name})),
            json!({"metadata": {"namespace": fixture.name}}),
        ),
    ]
}

fn job(fixture: &ClusterFixture, name: &str, queue: &str, pods: u32, size: u32) -> Value {
    let container = with(cpus("app", &size.to_string()), json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]}));
    let fields = json!({"metadata": {"namespace": fixture.name}, "spec": {"parallelism": pods, "completions": pods}});
    with(objects::job(name, queue, json!({"containers": [container]})), fields)
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn berth(fixture: &ClusterFixture, kubeconfig: &Path, arguments: &[&str]) -> Command {
    let mut command = fixture.workspace().local_command(BERTH);
    command.args(arguments).env("KUBECONFIG", kubeconfig).args(["-n", &fixture.name]);
    command
}

fn stdout(output: Output) -> Result<String> {
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn run(fixture: &ClusterFixture, arguments: &[&str]) -> Result<String> {
    stdout(berth(fixture, fixture.kubeconfig(), arguments).output()?)
}

/// Asks `berth why` until the answer has these words.
fn await_why(fixture: &ClusterFixture, kubeconfig: &Path, subject: &str, words: &str) -> Result<Value> {
    let mut last = Value::Null;
    let outcome = fixture.wait_until(&format!("{subject} to be told {words:?}"), || {
        last = serde_json::from_str(&stdout(berth(fixture, kubeconfig, &["why", subject, "-o", "json"]).output()?)?)?;
        Ok(objects::text(&last["message"]).contains(words))
    });
    outcome.with_context(|| format!("{last:#}")).map(|()| last)
}
