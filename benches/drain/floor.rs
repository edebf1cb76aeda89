//! The floor: berth's writes for each Job, with no webhook, no quota and no decision. It keeps no queue status but the
//! one that tells the scenario when to go on, and writes no messages about waiting.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::scenario::{connect, queue_name};
use anyhow::Result;
use berth::api::job::JobView;
use berth::api::kueue::{ClusterQueue, StopPolicy, Workload, new_condition};
use berth::k8s::ApiClient;
use berth::k8s::informer::{WatchEvent, WatchScope, watch};
use berth::model::ObjectId;
use berth::sandbox::{Berth, Cluster, Process};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;

use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;

const PARALLEL_WRITES: usize = 16;

pub fn start(cluster: &Cluster, berth: &Berth, process: &Process, kubeconfig: &Path) -> Result<()> {
    berth.install(&berth.manifests()?)?;
    cluster.kubectl(&["delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--all"])?;
    let crd = |plural| format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.kueue.x-k8s.io");
    for plural in ["localqueues", "clusterqueues", "workloads"] {
        cluster.patch(&crd(plural), &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}))?;
    }
    let mut command = cluster.workspace().local_command(std::env::current_exe()?);
    command.arg("--floor").arg(kubeconfig);
    process.spawn(command)
}

struct Floor {
    client: ApiClient,
    /// Queued Jobs whose quota is not back yet.
    unfinished: AtomicUsize,
}

impl Floor {
    async fn write<T: kube::Resource<DynamicType = ()>>(&self, name: Option<&str>, status: bool, body: Value) {
        let namespace = if T::kind(&()) == "ClusterQueue" { "" } else { "default" };
        let objects = self.client.of::<T>(namespace);
        match name {
            Some(name) if status => objects.patch_status(name, &body).await,
            Some(name) => objects.patch(name, &body).await,
            None => objects.create(body).await,
        }
        .unwrap();
    }

    async fn queue(&self, job: &JobView) {
        let ObjectId { name, uid, .. } = ObjectId::of(&job.metadata);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true});
        let metadata =
            json!({"name": name, "ownerReferences": [owner], "finalizers": ["kueue.x-k8s.io/resource-in-use"]});
        let spec = json!({"queueName": "q0-0", "priority": 0, "podSets": [{"template": job.spec.template}]});
        self.write::<Workload>(None, false, json!({"metadata": metadata, "spec": spec})).await;
        self.unfinished.fetch_add(1, Ordering::Relaxed);
    }

    async fn start(&self, name: &str) {
        let assignment =
            json!({"name": "main", "count": 1, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": "1"}});
        let admission = json!({"clusterQueue": "q0-0", "podSetAssignments": [assignment]});
        let status = json!({"admission": admission, "conditions": conditions(&["QuotaReserved", "Admitted"])});
        self.write::<Workload>(Some(name), true, json!({"status": status})).await;
        let metadata =
            json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": name}});
        self.write::<JobView>(
            Some(name),
            false,
            json!({"spec": {"suspend": false, "template": {"metadata": metadata}}}),
        )
        .await;
        for reason in ["Admitted", "Started"] {
            let object = json!({"kind": "Job", "namespace": "default", "name": name});
            let event = json!({"metadata": {"generateName": "e"}, "involvedObject": object, "reason": reason, "type": "Normal"});
            self.write::<Event>(None, false, event).await;
        }
    }

    async fn finish(&self, name: &str) {
        let status = json!({"conditions": conditions(&["QuotaReserved", "Admitted", "Finished"])});
        self.write::<Workload>(Some(name), true, json!({"status": status})).await;
        self.unfinished.fetch_sub(1, Ordering::Relaxed);
        self.write::<Workload>(Some(name), false, json!({"metadata": {"finalizers": []}})).await;
    }
}

fn conditions(kinds: &[&str]) -> Value {
    kinds.iter().map(|kind| json!(new_condition(kind, true, kind, "It is so", jiff::Timestamp::now()))).collect()
}

#[tokio::main(worker_threads = 2)]
pub async fn run(kubeconfig: &Path) -> Result<()> {
    let floor = &Floor { client: ApiClient::new(connect(kubeconfig).await?), unfinished: AtomicUsize::new(0) };
    let ((to_jobs, jobs), (to_starts, starts)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel::<String>());
    let open = Arc::new(Semaphore::new(0));
    let opener = open.clone();
    tokio::spawn(watch(floor.client.kube().clone(), WatchScope::default(), move |change: WatchEvent<ClusterQueue>| {
        if matches!(change, WatchEvent::Applied(queue) if queue.spec.stop_policy == StopPolicy::None) {
            opener.close();
        }
    }));
    tokio::spawn(watch(floor.client.kube().clone(), WatchScope::default(), |_: WatchEvent<Workload>| ()));
    tokio::spawn(watch(floor.client.kube().clone(), WatchScope::default(), move |change: WatchEvent<JobView>| {
        if let WatchEvent::Applied(job) = change {
            _ = to_jobs.send(job);
        }
    }));
    let reconcile_jobs = UnboundedReceiverStream::new(jobs).for_each_concurrent(PARALLEL_WRITES, |job| {
        let (name, to_starts) = (job.metadata.name.clone().unwrap_or_default(), to_starts.clone());
        async move {
            if job.spec.suspend {
                floor.queue(&job).await;
                _ = to_starts.send(name);
            } else if !job.status.conditions.is_empty() {
                floor.finish(&name).await;
            }
        }
    });
    let start = async {
        _ = open.acquire().await;
        UnboundedReceiverStream::new(starts)
            .for_each_concurrent(PARALLEL_WRITES, |name| async move { floor.start(&name).await })
            .await;
    };
    let publish = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let count @ 1.. = floor.unfinished.load(Ordering::Relaxed) + usize::from(open.is_closed()) {
                let status = json!({"pendingWorkloads": count - usize::from(open.is_closed())});
                floor.write::<ClusterQueue>(Some(&queue_name(0)), true, json!({"status": status})).await;
            }
        }
    };
    tokio::join!(reconcile_jobs, start, publish);
    Ok(())
}
