//! Watches every change of a namespace's Workloads and pods, for what must never happen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::Kubeconfig;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Event, watcher};
use parking_lot::Mutex;

use super::fixture::{is_true, text};
use crate::harness::*;

#[derive(Default)]
pub struct Observations {
    /// By Job: the CPUs that its Workload holds now.
    held: BTreeMap<String, u64>,
    /// A list that is being read shows no single moment until it is whole.
    listing: bool,
    pub max_cpus: u64,
    /// By Job: how often it was seen to get quota, or to hold it since a new time.
    pub admissions: BTreeMap<String, (usize, String)>,
    /// By Job: its bound pods. Kubernetes' Job controller may create a pod twice when the API server dies under it.
    pub pods: BTreeMap<String, BTreeSet<String>>,
    pub failed_pods: BTreeMap<String, String>,
    pub finished: BTreeSet<String>,
}

pub struct InvariantChecker {
    pub observed: Arc<Mutex<Observations>>,
    _runtime: tokio::runtime::Runtime,
}

impl InvariantChecker {
    pub fn start(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let config =
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?;
            anyhow::Ok(kube::Client::try_from(with_no_proxy(config))?)
        })?;
        let observed = Arc::<Mutex<Observations>>::default();
        type Handler = fn(&mut Observations, Event<DynamicObject>);
        let kinds: [(_, Handler); 2] = [
            (GroupVersionKind::gvk("kueue.x-k8s.io", "v1beta2", "Workload"), Observations::workload),
            (GroupVersionKind::gvk("", "v1", "Pod"), Observations::pod),
        ];
        for (kind, handle) in kinds {
            let (api, observed) = (
                kube::Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk(&kind)),
                observed.clone(),
            );
            runtime.spawn(async move {
                let mut events = watcher(api, Default::default()).default_backoff().boxed();
                while let Some(event) = events.next().await {
                    event.into_iter().for_each(|event| handle(&mut observed.lock(), event));
                }
            });
        }
        Ok(Self { observed, _runtime: runtime })
    }
}

fn with_no_proxy(mut config: kube::Config) -> kube::Config {
    config.proxy_url = None;
    config
}

fn job_of(object: &DynamicObject) -> String {
    object.metadata.owner_references.iter().flatten().next().map(|owner| owner.name.clone()).unwrap_or_default()
}

impl Observations {
    fn workload(&mut self, event: Event<DynamicObject>) {
        match event {
            Event::Init => self.listing = true,
            Event::InitDone => self.listing = false,
            Event::Delete(workload) => drop(self.held.remove(&job_of(&workload))),
            Event::Apply(workload) | Event::InitApply(workload) => {
                let (job, data) = (job_of(&workload), &workload.data);
                let reserved = objects::condition(data, "QuotaReserved").filter(|it| it["status"] == "True");
                let before = self.held.remove(&job);
                if is_true(data, "Finished") {
                    self.finished.insert(job);
                } else if let Some(since) = reserved.map(|it| text(&it["lastTransitionTime"])) {
                    let (count, last) = self.admissions.entry(job.clone()).or_default();
                    *count += usize::from(before.is_none() || last != since);
                    *last = since.to_owned();
                    let cpus = text(&data["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"]);
                    self.held.insert(job, cpus.parse().expect("whole CPUs"));
                }
            }
        }
        if !self.listing {
            self.max_cpus = self.max_cpus.max(self.held.values().sum());
        }
    }

    fn pod(&mut self, event: Event<DynamicObject>) {
        let (Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod)) = event else { return };
        if pod.data["spec"]["nodeName"].is_string() {
            self.pods.entry(job_of(&pod)).or_default().insert(pod.metadata.uid.clone().unwrap_or_default());
        }
        if pod.data["status"]["phase"] == "Failed" {
            self.failed_pods.insert(job_of(&pod), text(&pod.data["status"]["message"]).to_owned());
        }
    }
}
