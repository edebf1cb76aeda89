//! The admission check that has the cluster autoscaler provide nodes before a job starts.

mod check_state;
mod reconcile;
mod request;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kube::{Client, Resource};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch as signal;

use self::reconcile::{CheckConfig, Reconciler};
use self::request::ProvisioningRequest;
use super::Manager;
use super::object_cache::ObjectCache;
use crate::api::kueue::{self, AdmissionCheck, ProvisioningRequestConfig, Workload, controller, reason};
use crate::api::meta::{self, ObjectId};
use crate::k8s::client::ApiError;
use crate::k8s::informer::{self, SyncState, WatchEvent, WatchScope};
use crate::k8s::workqueue::WorkQueue;
use crate::model::Name;

const PARALLEL_WORKLOADS: usize = 8;
/// How often to look for the autoscaler's CRD while it is missing, and while it is there.
const LOOK_FOR_CRD: Duration = Duration::from_secs(2);
const CONFIRM_CRD: Duration = Duration::from_secs(60);

type Address = (Name, Name);

enum ProvisioningInput {
    Check(WatchEvent<AdmissionCheck>),
    Config(WatchEvent<ProvisioningRequestConfig>),
    Request(WatchEvent<ProvisioningRequest>),
    /// With whether it holds quota and has admission checks.
    Workload(Address, bool),
    CrdServed(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum ProvisioningKey {
    Check(Name),
    Workload(Address),
}

pub fn start(manager: &mut Manager) {
    let (inputs, received) = mpsc::unbounded_channel();
    let sender = inputs.clone();
    manager.informers.add_handler(move |change| _ = sender.send(ProvisioningInput::Check(change)));
    let sender = inputs.clone();
    manager.informers.add_handler(move |change| _ = sender.send(ProvisioningInput::Config(change)));
    let sender = inputs.clone();
    manager.informers.add_handler(move |change: WatchEvent<Workload>| {
        let (id, checked) = match change {
            WatchEvent::Applied(workload) => {
                let checked = !workload.status.admission_checks.is_empty() && workload.has_reservation();
                (ObjectId::of(&workload.metadata), checked && !workload.is_finished())
            }
            WatchEvent::Deleted(id) => (id, false),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        _ = sender.send(ProvisioningInput::Workload((id.namespace, id.name), checked));
    });
    let (wanted, is_wanted) = signal::channel(false);
    manager.spawn(watch_requests(manager.client.clone(), is_wanted, inputs));
    let objects = ObjectCache::of_definitions(manager, drop);
    let controller = ProvisioningController {
        reconciler: Arc::new(Reconciler::new(manager.client.clone(), manager.events.clone(), objects)),
        queue: WorkQueue::new(),
        wanted,
        crd_served: None,
        checks: BTreeMap::new(),
        configs: BTreeMap::new(),
        requests: BTreeMap::new(),
        workloads: BTreeSet::new(),
    };
    let informers = manager.informers.sync_state();
    manager.spawn(controller.run(received, informers));
}

/// Asks nothing of the cluster until a check needs it, and starts the watch once the CRD is there.
async fn watch_requests(
    client: Client,
    mut wanted: signal::Receiver<bool>,
    inputs: UnboundedSender<ProvisioningInput>,
) {
    _ = wanted.wait_for(|wanted| *wanted).await;
    while !report_crd(&client, &inputs).await {
        tokio::time::sleep(LOOK_FOR_CRD).await;
    }
    let sender = inputs.clone();
    let requests = informer::watch(client.clone(), WatchScope::default(), move |change| {
        _ = sender.send(ProvisioningInput::Request(change))
    });
    let confirm = async {
        loop {
            tokio::time::sleep(if report_crd(&client, &inputs).await { CONFIRM_CRD } else { LOOK_FOR_CRD }).await;
        }
    };
    tokio::join!(requests, confirm);
}

/// Returns whether the CRD is known to be served.
async fn report_crd(client: &Client, inputs: &UnboundedSender<ProvisioningInput>) -> bool {
    let served = match client.list_api_group_resources(&ProvisioningRequest::api_version(&())).await {
        Ok(list) => list.resources.iter().any(|resource| resource.name == ProvisioningRequest::plural(&())),
        Err(kube::Error::Api(status)) if status.code == 404 => false,
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether ProvisioningRequests are served");
            return false;
        }
    };
    _ = inputs.send(ProvisioningInput::CrdServed(served));
    served
}

struct ProvisioningController {
    reconciler: Arc<Reconciler>,
    queue: WorkQueue<ProvisioningKey>,
    /// Whether any provisioning check has been seen.
    wanted: signal::Sender<bool>,
    crd_served: Option<bool>,
    checks: BTreeMap<Name, Arc<AdmissionCheck>>,
    configs: BTreeMap<Name, Arc<ProvisioningRequestConfig>>,
    /// Those that a Workload controls, with its name.
    requests: BTreeMap<Address, (Name, Arc<ProvisioningRequest>)>,
    /// Those that hold quota and have admission checks.
    workloads: BTreeSet<Address>,
}

impl ProvisioningController {
    async fn run(mut self, mut inputs: UnboundedReceiver<ProvisioningInput>, informers: SyncState) {
        while !informers.is_synced() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut running = FuturesUnordered::new();
        loop {
            while let Ok(input) = inputs.try_recv() {
                self.learn(input);
            }
            while running.len() < PARALLEL_WORKLOADS
                && let Some(key) = self.queue.get()
            {
                if let Some(work) = self.work(&key) {
                    self.queue.start_processing(key.clone());
                    running.push(async move { (key, work.await) });
                }
            }
            tokio::select! {
                Some(input) = inputs.recv() => self.learn(input),
                Some((key, result)) = running.next() => self.conclude(key, result),
                () = self.queue.wait_for_delayed() => {}
            }
        }
    }

    fn conclude(&mut self, key: ProvisioningKey, result: Result<(), ApiError>) {
        self.queue.done(&key);
        let Err(failure) = result else { return self.queue.forget(&key) };
        if let ApiError::Refused(error) | ApiError::Other(error) = failure {
            tracing::warn!(object = ?key, error, "a provisioning step failed; retrying");
        }
        self.queue.add_rate_limited(key);
    }

    fn learn(&mut self, input: ProvisioningInput) {
        match input {
            ProvisioningInput::Workload(address, checked) => {
                if checked {
                    self.workloads.insert(address.clone());
                }
                if checked || self.workloads.remove(&address) {
                    self.queue.add(ProvisioningKey::Workload(address));
                }
                return;
            }
            ProvisioningInput::Request(change) => return self.learn_request(change),
            ProvisioningInput::Check(change) => {
                store(&mut self.checks, change, |check| check.spec.controller_name == controller::PROVISIONING_REQUEST);
                self.wanted.send_replace(!self.checks.is_empty());
            }
            ProvisioningInput::Config(change) => store(&mut self.configs, change, |_| true),
            ProvisioningInput::CrdServed(served) if self.crd_served.replace(served) == Some(served) => return,
            ProvisioningInput::CrdServed(true) => {}
            ProvisioningInput::CrdServed(false) => {
                tracing::warn!("provisioning checks are inactive: {}", missing_crd())
            }
        }
        self.checks.keys().for_each(|name| self.queue.add(ProvisioningKey::Check(name.clone())));
        self.workloads.iter().for_each(|address| self.queue.add(ProvisioningKey::Workload(address.clone())));
    }

    fn learn_request(&mut self, change: WatchEvent<ProvisioningRequest>) {
        let (id, request) = match change {
            WatchEvent::Applied(request) => (ObjectId::of(&request.metadata), Some(request)),
            WatchEvent::Deleted(id) => (id, None),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        let address = (id.namespace.clone(), id.name);
        let owner = request.as_ref().and_then(|request| meta::controller(&request.metadata));
        let owner = owner.filter(|owner| owner.kind == "Workload" && owner.api_version.starts_with(kueue::GROUP));
        let owner = owner.map(|owner| Name::new(&owner.name));
        let before = match owner.clone().zip(request) {
            Some(entry) => self.requests.insert(address, entry),
            None => self.requests.remove(&address),
        };
        if let Some(workload) = owner.or(before.map(|(owner, _)| owner)) {
            self.queue.add(ProvisioningKey::Workload((id.namespace, workload)));
        }
    }

    /// Nothing is done until it is known whether the CRD is served.
    fn work(&self, key: &ProvisioningKey) -> Option<BoxFuture<'static, Result<(), ApiError>>> {
        let (reconciler, served) = (self.reconciler.clone(), self.crd_served?);
        match key.clone() {
            ProvisioningKey::Check(name) => {
                let check = self.checks.get(&name)?.clone();
                let readiness = self.readiness(&check, served);
                Some(Box::pin(async move { reconciler.check(&check, &readiness).await }))
            }
            ProvisioningKey::Workload(address) => {
                let checks =
                    self.checks.iter().map(|(name, check)| (name.clone(), self.readiness(check, served))).collect();
                let namespace =
                    self.requests.range((address.0.clone(), Name::default())..).take_while(|(at, _)| at.0 == address.0);
                let owned: Vec<_> = namespace
                    .filter(|(_, (owner, _))| *owner == address.1)
                    .map(|(_, (_, request))| (**request).clone())
                    .collect();
                Some(Box::pin(async move { reconciler.workload(&address, &checks, &owned).await }))
            }
        }
    }

    fn readiness(&self, check: &AdmissionCheck, served: bool) -> CheckConfig {
        let bad = |message| (reason::BAD_PARAMETERS_REF, message);
        let reference = check.spec.parameters.as_ref();
        let reference = reference.filter(|to| to.api_group == kueue::GROUP && to.kind == "ProvisioningRequestConfig");
        let name = &reference
            .ok_or_else(|| bad(format!("spec.parameters must name a ProvisioningRequestConfig of {}", kueue::GROUP)))?
            .name;
        let config = self.configs.get(name.as_str());
        let config =
            config.ok_or_else(|| bad(format!("The ProvisioningRequestConfig {name:?} does not exist; create it")))?;
        if served { Ok(config.spec.clone()) } else { Err(("ProvisioningRequestNotServed", missing_crd())) }
    }
}

fn missing_crd() -> String {
    let version = ProvisioningRequest::api_version(&());
    format!("The cluster does not serve ProvisioningRequests in {version}; install the cluster autoscaler's CRD")
}

fn store<T: Resource>(map: &mut BTreeMap<Name, Arc<T>>, change: WatchEvent<T>, keep: fn(&T) -> bool) {
    match change {
        WatchEvent::Applied(object) if keep(&object) => _ = map.insert(ObjectId::of(object.meta()).name, object),
        WatchEvent::Deleted(id) => _ = map.remove(&id.name),
        WatchEvent::Applied(_) | WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    }
}
