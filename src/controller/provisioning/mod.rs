//! The admission check that has the cluster autoscaler provide nodes before a job starts.

mod reconcile;
mod request;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kube::{Client, Resource};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch as signal;

use self::reconcile::{Readiness, Reconciler};
use self::request::ProvisioningRequest;
use super::Startup;
use super::agenda::Agenda;
use super::catalog::Catalog;
use super::requests::Failure;
use super::watch::{self, Change, Scope, SyncState};
use crate::api::kueue::{self, AdmissionCheck, ProvisioningRequestConfig, Workload, controller, reason};
use crate::api::meta::{self, ObjectId};
use crate::model::Name;

const PARALLEL_WORKLOADS: usize = 8;
/// How often to look for the autoscaler's CRD while it is missing, and while it is there.
const LOOK_FOR_CRD: Duration = Duration::from_secs(2);
const CONFIRM_CRD: Duration = Duration::from_secs(60);

type Address = (Name, Name);

enum Input {
    Check(Change<AdmissionCheck>),
    Config(Change<ProvisioningRequestConfig>),
    Request(Change<ProvisioningRequest>),
    /// With whether it holds quota and has admission checks.
    Workload(Address, bool),
    CrdServed(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Check(Name),
    Workload(Address),
}

pub fn start(startup: &mut Startup) {
    let (inputs, received) = mpsc::unbounded_channel();
    let sender = inputs.clone();
    startup.watches.subscribe(move |change| _ = sender.send(Input::Check(change)));
    let sender = inputs.clone();
    startup.watches.subscribe(move |change| _ = sender.send(Input::Config(change)));
    let sender = inputs.clone();
    startup.watches.subscribe(move |change: Change<Workload>| {
        let (id, checked) = match change {
            Change::Applied(workload) => {
                let checked = !workload.status.admission_checks.is_empty() && workload.has_reservation();
                (ObjectId::of(&workload.metadata), checked && !workload.is_finished())
            }
            Change::Deleted(id) => (id, false),
            Change::Unreadable(_) | Change::Synced => return,
        };
        _ = sender.send(Input::Workload((id.namespace, id.name), checked));
    });
    let (wanted, is_wanted) = signal::channel(false);
    startup.spawn(watch_requests(startup.client.clone(), is_wanted, inputs));
    let catalog = Catalog::of_definitions(startup, drop);
    let controller = Controller {
        reconciler: Arc::new(Reconciler::new(startup.client.clone(), startup.events.clone(), catalog)),
        agenda: Agenda::new(),
        wanted,
        crd_served: None,
        checks: BTreeMap::new(),
        configs: BTreeMap::new(),
        requests: BTreeMap::new(),
        workloads: BTreeSet::new(),
    };
    let watches = startup.watches.sync_state();
    startup.spawn(controller.run(received, watches));
}

/// Asks nothing of the cluster until a check needs it, and starts the watch once the CRD is there.
async fn watch_requests(client: Client, mut wanted: signal::Receiver<bool>, inputs: UnboundedSender<Input>) {
    _ = wanted.wait_for(|wanted| *wanted).await;
    while !report_crd(&client, &inputs).await {
        tokio::time::sleep(LOOK_FOR_CRD).await;
    }
    let sender = inputs.clone();
    let requests =
        watch::watch(client.clone(), Scope::default(), move |change| _ = sender.send(Input::Request(change)));
    let confirm = async {
        loop {
            tokio::time::sleep(if report_crd(&client, &inputs).await { CONFIRM_CRD } else { LOOK_FOR_CRD }).await;
        }
    };
    tokio::join!(requests, confirm);
}

/// Returns whether the CRD is known to be served.
async fn report_crd(client: &Client, inputs: &UnboundedSender<Input>) -> bool {
    let served = match client.list_api_group_resources(&ProvisioningRequest::api_version(&())).await {
        Ok(list) => list.resources.iter().any(|resource| resource.name == ProvisioningRequest::plural(&())),
        Err(kube::Error::Api(status)) if status.code == 404 => false,
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether ProvisioningRequests are served");
            return false;
        }
    };
    _ = inputs.send(Input::CrdServed(served));
    served
}

struct Controller {
    reconciler: Arc<Reconciler>,
    agenda: Agenda<Key>,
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

impl Controller {
    async fn run(mut self, mut inputs: UnboundedReceiver<Input>, watches: SyncState) {
        while !watches.is_synced() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut running = FuturesUnordered::new();
        loop {
            while let Ok(input) = inputs.try_recv() {
                self.learn(input);
            }
            while running.len() < PARALLEL_WORKLOADS
                && let Some(key) = self.agenda.next()
            {
                if let Some(work) = self.work(&key) {
                    self.agenda.begin(key.clone());
                    running.push(async move { (key, work.await) });
                }
            }
            tokio::select! {
                Some(input) = inputs.recv() => self.learn(input),
                Some((key, result)) = running.next() => self.conclude(key, result),
                () = self.agenda.alarm() => {}
            }
        }
    }

    fn conclude(&mut self, key: Key, result: Result<(), Failure>) {
        self.agenda.end(&key);
        let Err(failure) = result else { return self.agenda.settle(&key) };
        if let Failure::Refused(error) | Failure::Other(error) = failure {
            tracing::warn!(object = ?key, error, "a provisioning step failed; retrying");
        }
        self.agenda.retry_later(key);
    }

    fn learn(&mut self, input: Input) {
        match input {
            Input::Workload(address, checked) => {
                if checked {
                    self.workloads.insert(address.clone());
                }
                if checked || self.workloads.remove(&address) {
                    self.agenda.wake(Key::Workload(address));
                }
                return;
            }
            Input::Request(change) => return self.learn_request(change),
            Input::Check(change) => {
                store(&mut self.checks, change, |check| check.spec.controller_name == controller::PROVISIONING_REQUEST);
                self.wanted.send_replace(!self.checks.is_empty());
            }
            Input::Config(change) => store(&mut self.configs, change, |_| true),
            Input::CrdServed(served) if self.crd_served.replace(served) == Some(served) => return,
            Input::CrdServed(true) => {}
            Input::CrdServed(false) => tracing::warn!("provisioning checks are inactive: {}", missing_crd()),
        }
        self.checks.keys().for_each(|name| self.agenda.wake(Key::Check(name.clone())));
        self.workloads.iter().for_each(|address| self.agenda.wake(Key::Workload(address.clone())));
    }

    fn learn_request(&mut self, change: Change<ProvisioningRequest>) {
        let (id, request) = match change {
            Change::Applied(request) => (ObjectId::of(&request.metadata), Some(request)),
            Change::Deleted(id) => (id, None),
            Change::Unreadable(_) | Change::Synced => return,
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
            self.agenda.wake(Key::Workload((id.namespace, workload)));
        }
    }

    /// Nothing is done until it is known whether the CRD is served.
    fn work(&self, key: &Key) -> Option<BoxFuture<'static, Result<(), Failure>>> {
        let (reconciler, served) = (self.reconciler.clone(), self.crd_served?);
        match key.clone() {
            Key::Check(name) => {
                let check = self.checks.get(&name)?.clone();
                let readiness = self.readiness(&check, served);
                Some(Box::pin(async move { reconciler.check(&check, &readiness).await }))
            }
            Key::Workload(address) => {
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

    fn readiness(&self, check: &AdmissionCheck, served: bool) -> Readiness {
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

fn store<T: Resource>(map: &mut BTreeMap<Name, Arc<T>>, change: Change<T>, keep: fn(&T) -> bool) {
    match change {
        Change::Applied(object) if keep(&object) => _ = map.insert(ObjectId::of(object.meta()).name, object),
        Change::Deleted(id) => _ = map.remove(&id.name),
        Change::Applied(_) | Change::Unreadable(_) | Change::Synced => {}
    }
}
