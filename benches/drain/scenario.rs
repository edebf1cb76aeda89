//! 5 cohorts of 6 queues, each with 20 CPUs and up to 100 borrowed. Of ten Jobs, seven ask for 1 CPU, two for 5 and
//! one for 20.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth::api::job::JobView;
use berth::k8s::informer::{WatchEvent, WatchScope, watch};
use berth::sandbox::{Cluster, objects};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const KUEUE: &str = "/apis/kueue.x-k8s.io/v1beta2";
pub const QUEUES: usize = 30;
const CLIENTS: usize = 4;
const POLL: Duration = Duration::from_millis(500);

pub fn queue_name(index: usize) -> String {
    format!("q{}-{}", index / 6, index % 6)
}

pub async fn connect(kubeconfig: &Path) -> Result<kube::Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// Users leave it to the webhook to suspend their Jobs.
fn job(index: usize, has_webhook: bool) -> Value {
    let cpus = [1, 1, 1, 1, 1, 1, 1, 5, 5, 20][index / QUEUES % 10];
    let spec = json!({"containers": [objects::container("main", json!({"cpu": cpus.to_string()}))]});
    let mut job = objects::job(&format!("j{index}"), &queue_name(index % QUEUES), spec);
    json_patch::merge(&mut job, &json!({"spec": {"suspend": !has_webhook, "parallelism": 1, "completions": 1}}));
    job
}

pub fn create_queues(cluster: &Cluster, has_webhook: bool) -> Result<()> {
    let sample = job(0, has_webhook);
    let dry_run = format!("{}?dryRun=All", objects::jobs("default"));
    cluster.wait_until("the webhook", || {
        Ok(!has_webhook || cluster.create(&dry_run, &sample).is_ok_and(|it| it["spec"]["suspend"] == true))
    })?;
    let create = |path: &str, kind: &str, name: &str, spec: Value| {
        let object =
            json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec});
        cluster.create(&format!("{KUEUE}/{path}"), &object).map(drop)
    };
    create("resourceflavors", "ResourceFlavor", "plain", json!({}))?;
    let quota = json!({"name": "cpu", "nominalQuota": 20, "borrowingLimit": 100});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [quota]}]}]);
    (0..QUEUES).map(queue_name).try_for_each(|name| {
        let spec =
            json!({"cohortName": name[..2], "namespaceSelector": {}, "stopPolicy": "Hold", "resourceGroups": groups});
        create("clusterqueues", "ClusterQueue", &name, spec)?;
        create("namespaces/default/localqueues", "LocalQueue", &name, json!({"clusterQueue": name}))
    })
}

fn in_parallel<T>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) -> Result<Value> + Sync) -> Result<()> {
    let items = Mutex::new(items);
    let client = || std::iter::from_fn(|| items.lock().next()).try_for_each(|item| work(item).map(drop));
    std::thread::scope(|scope| {
        [(); CLIENTS].map(|()| scope.spawn(client)).into_iter().try_for_each(|it| it.join().unwrap())
    })
}

fn await_total(cluster: &Cluster, field: &str, total: usize) -> Result<()> {
    let count = |queue: &Value| queue["status"][field].as_u64().unwrap_or(0) as usize;
    while cluster.list(&format!("{KUEUE}/clusterqueues"))?.iter().map(count).sum::<usize>() != total {
        cluster.workspace().check()?;
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// The seconds until all Jobs are queued, and from then until all quota is back.
pub fn run(cluster: &Cluster, jobs: usize, has_webhook: bool) -> Result<[f64; 2]> {
    let (began, collection) = (Instant::now(), objects::jobs("default"));
    in_parallel(0..jobs, |index| cluster.create(&collection, &job(index, has_webhook)))?;
    await_total(cluster, "pendingWorkloads", jobs)?;

    let (queued, runtime, (sender, started)) = (Instant::now(), tokio::runtime::Runtime::new()?, mpsc::channel());
    let (client, mut seen) = (runtime.block_on(connect(cluster.kubeconfig()))?, BTreeSet::new());
    runtime.spawn(watch(client, WatchScope::default(), move |change: WatchEvent<JobView>| {
        if let WatchEvent::Applied(job) = change
            && let Some(name) = job.metadata.name.clone().filter(|name| !job.spec.suspend && seen.insert(name.clone()))
        {
            _ = sender.send(name);
        }
    }));
    let open = json!({"spec": {"stopPolicy": "None"}});
    in_parallel((0..QUEUES).map(queue_name), |name| cluster.patch(&format!("{KUEUE}/clusterqueues/{name}"), &open))?;
    in_parallel(started.into_iter().take(jobs), |name| {
        let now = berth::api::kueue::whole_seconds(jiff::Timestamp::now());
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"startTime": now, "completionTime": now, "conditions": conditions});
        cluster.patch(&format!("{collection}/{name}/status"), &json!({"status": status}))
    })?;
    await_total(cluster, "pendingWorkloads", 0)?;
    await_total(cluster, "reservingWorkloads", 0)?;
    Ok([queued - began, queued.elapsed()].map(|time| time.as_secs_f64()))
}
