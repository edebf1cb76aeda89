//! Watches every change of a namespace's Workloads and pods, for what must never happen.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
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
    /// By Job and UID: the second in which each pod was created.
    pub pods: BTreeMap<String, BTreeMap<String, i64>>,
    /// The seconds in which the API server may have carried out a request and lost the response.
    pub outages: Vec<RangeInclusive<i64>>,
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
    /// Kubernetes' Job controller creates a pod again if it never learns that the first was created.
    pub fn has_unexplained_pods(&self, job: &str) -> bool {
        let is_in_outage = |created: &&i64| self.outages.iter().any(|outage| outage.contains(created));
        self.pods.get(job).is_some_and(|pods| pods.values().filter(|created| !is_in_outage(created)).count() > 1)
    }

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
        let pods = self.pods.entry(job_of(&pod)).or_default();
        let created = pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        pods.insert(pod.metadata.uid.clone().unwrap_or_default(), created);
        // The Job controller deletes a pod that is one too many. Whether there may be one is checked by itself.
        let is_surplus = pods.len() > 1 && pod.metadata.deletion_timestamp.is_some();
        if objects::has_failed(&json!(pod)) && !is_surplus {
            self.failed_pods.insert(job_of(&pod), text(&pod.data["status"]["message"]).to_owned());
        }
    }
}
