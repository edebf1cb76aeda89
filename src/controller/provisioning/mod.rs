//! The admission check that has the cluster autoscaler provide nodes before a job starts.
//!
//! Follows Kueue's `pkg/controller/admissionchecks/provisioning`.

mod check_state;
mod reconcile;
mod request;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Resource;
use kube::core::ApiResource;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use self::reconcile::{CheckConfig, ProvisioningReconciler};
use self::request::ProvisioningRequest;
use super::Manager;
use super::object_cache::ObjectCache;
use super::object_change::ObjectChange;
use super::run::{self, Controller, InputSender, Requests, Requeue};
use crate::api::kueue::{self, AdmissionCheck, ProvisioningRequestConfig, Workload, controller, reason};
use crate::api::meta;
use crate::k8s::ApiError;
use crate::k8s::informer::dynamic::{self, Availability, DynamicInformers, WatchedKind};
use crate::k8s::informer::{SyncState, WatchEvent, Watchable};
use crate::k8s::workqueue::WorkQueue;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName};

const PARALLEL_RECONCILES: usize = 8;

#[derive(Debug)]
enum ProvisioningInput {
    Check(ObjectChange<AdmissionCheck>),
    Config(ObjectChange<ProvisioningRequestConfig>),
    Request(ObjectChange<ProvisioningRequest>),
    /// With whether it holds quota and has admission checks.
    Workload(NamespacedName, bool),
    CrdServed(bool),
    ReconcileEnded(ProvisioningKey, Result<(), ApiError>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum ProvisioningKey {
    Check(Name),
    Workload(NamespacedName),
}

struct ProvisioningController {
    reconciler: ProvisioningReconciler,
    informers: SyncState,
    queue: WorkQueue<ProvisioningKey>,
    /// Notified when a provisioning check is seen.
    needs_crd: Arc<Notify>,
    /// Nothing is reconciled until this is known.
    crd_served: Option<bool>,
    checks: BTreeMap<Name, Arc<AdmissionCheck>>,
    configs: BTreeMap<Name, Arc<ProvisioningRequestConfig>>,
    /// The ProvisioningRequests that a Workload controls, each with that Workload's name.
    owned: BTreeMap<NamespacedName, (Name, Arc<ProvisioningRequest>)>,
    /// The Workloads that hold quota and have admission checks.
    workloads: BTreeSet<NamespacedName>,
}

pub fn start(manager: &mut Manager) {
    let (sender, inputs) = run::channel();
    manager.informers.add_handler(handler(&sender, ProvisioningInput::Check));
    manager.informers.add_handler(handler(&sender, ProvisioningInput::Config));
    manager.informers.add_handler(workload_handler(sender.clone()));
    let needs_crd = Arc::new(Notify::new());
    manager.spawn(watch_requests(DynamicInformers::new(manager.client.clone()), needs_crd.clone(), sender));
    let objects = ObjectCache::of_definitions(manager, drop);
    let controller = ProvisioningController {
        reconciler: ProvisioningReconciler { client: manager.api.clone(), events: manager.events.clone(), objects },
        informers: manager.informers.sync_state(),
        queue: WorkQueue::new(),
        needs_crd,
        crd_served: None,
        checks: BTreeMap::new(),
        configs: BTreeMap::new(),
        owned: BTreeMap::new(),
        workloads: BTreeSet::new(),
    };
    run::spawn(manager, controller, inputs);
}

fn handler<T: Watchable>(
    inputs: &InputSender<ProvisioningInput>,
    input: fn(ObjectChange<T>) -> ProvisioningInput,
) -> impl Fn(WatchEvent<T>) + use<T> {
    let inputs = inputs.clone();
    move |event| {
        if let Some(change) = ObjectChange::readable(event) {
            inputs.send(input(change));
        }
    }
}

/// Most Workloads have no admission check, and need not wake the controller.
fn workload_handler(inputs: InputSender<ProvisioningInput>) -> impl FnMut(WatchEvent<Workload>) {
    let mut passed_on = BTreeSet::new();
    move |event| {
        let Some(ObjectChange { id, object, .. }) = ObjectChange::readable(event) else { return };
        let checked = object.filter(|workload| !workload.status.admission_checks.is_empty());
        let key = NamespacedName::from(&id);
        if checked.is_some_and(|workload| AdmissionState::of(&workload.status).holds_quota()) {
            passed_on.insert(key.clone());
            inputs.send(ProvisioningInput::Workload(key, true));
        } else if passed_on.remove(&key) {
            inputs.send(ProvisioningInput::Workload(key, false));
        }
    }
}

/// Sends no request until a check needs the autoscaler's CRD, and then watches it for as long as it is served.
async fn watch_requests(
    mut informers: DynamicInformers,
    needs_crd: Arc<Notify>,
    inputs: InputSender<ProvisioningInput>,
) {
    needs_crd.notified().await;
    let handle = handler(&inputs, ProvisioningInput::Request);
    let deliver = move |event: WatchEvent<Box<RawValue>>| match event {
        WatchEvent::Applied(json) => match serde_json::from_str(json.get()) {
            Ok(request) => handle(WatchEvent::Applied(request)),
            Err(error) => tracing::warn!(%error, "cannot read a stored ProvisioningRequest; fix or delete it"),
        },
        WatchEvent::Deleted(id) => handle(WatchEvent::Deleted(id)),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    };
    let resource = ApiResource::erase::<ProvisioningRequest>(&());
    informers.set(
        Name::new(&resource.kind),
        Some(WatchedKind { resource, rights: Vec::new(), is_optional: false, deliver: Arc::new(deliver) }),
    );
    loop {
        for (_, availability) in informers.refresh().await {
            inputs.send(ProvisioningInput::CrdServed(availability == Availability::Watched));
        }
        tokio::time::sleep(dynamic::PERIOD).await;
    }
}

impl Controller for ProvisioningController {
    type Input = ProvisioningInput;
    const BATCH: usize = usize::MAX;
    const NAME: &str = "provisioning";

    fn has_synced(&self) -> bool {
        self.informers.is_synced()
    }

    fn handle(&mut self, input: ProvisioningInput, _: &mut Requests<ProvisioningInput>) {
        match input {
            ProvisioningInput::Workload(key, true) => {
                self.workloads.insert(key.clone());
                self.queue.add(ProvisioningKey::Workload(key));
            }
            ProvisioningInput::Workload(key, false) => {
                if self.workloads.remove(&key) {
                    self.queue.add(ProvisioningKey::Workload(key));
                }
            }
            ProvisioningInput::Request(change) => self.request_changed(change),
            ProvisioningInput::Check(ObjectChange { id, object, .. }) => {
                match object {
                    Some(check) if check.spec.controller_name == controller::PROVISIONING_REQUEST => {
                        self.checks.insert(id.name, check);
                        self.needs_crd.notify_one();
                    }
                    Some(_) => {}
                    None => drop(self.checks.remove(&id.name)),
                }
                self.enqueue_all();
            }
            ProvisioningInput::Config(ObjectChange { id, object, .. }) => {
                match object {
                    Some(config) => self.configs.insert(id.name, config),
                    None => self.configs.remove(&id.name),
                };
                self.enqueue_all();
            }
            ProvisioningInput::CrdServed(served) => {
                if !served {
                    tracing::warn!("provisioning checks are inactive: {}", missing_crd());
                }
                self.crd_served = Some(served);
                self.enqueue_all();
            }
            ProvisioningInput::ReconcileEnded(key, result) => {
                self.queue.done(&key);
                let Err(error) = result else { return self.queue.forget(&key) };
                if !error.is_outdated() {
                    tracing::warn!(object = ?key, %error, "a provisioning step failed; retrying");
                }
                self.queue.add_rate_limited(key);
            }
        }
    }

    fn stand_by(&mut self) -> bool {
        while self.queue.get().is_some() {}
        false
    }

    fn promote(&mut self) {
        self.enqueue_all();
        // A Workload that has lost its quota may have requests left to delete.
        for (request, (owner, _)) in &self.owned {
            let key = NamespacedName { namespace: request.namespace.clone(), name: owner.clone() };
            self.queue.add(ProvisioningKey::Workload(key));
        }
    }

    fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    fn reconcile(&mut self, requests: &mut Requests<ProvisioningInput>) -> Requeue {
        self.queue.add_ready();
        while requests.count() < PARALLEL_RECONCILES
            && let Some(key) = self.queue.get()
        {
            if let Some(request) = self.request_for(&key) {
                self.queue.start_processing(key.clone());
                requests.start(request.map(|result| ProvisioningInput::ReconcileEnded(key, result)));
            }
        }
        self.queue.next_ready_at().map_or(Requeue::Never, Requeue::At)
    }
}

impl ProvisioningController {
    fn enqueue_all(&mut self) {
        let checks = self.checks.keys().cloned().map(ProvisioningKey::Check);
        for key in checks.chain(self.workloads.iter().cloned().map(ProvisioningKey::Workload)) {
            self.queue.add(key);
        }
    }

    fn request_changed(&mut self, ObjectChange { id, object, .. }: ObjectChange<ProvisioningRequest>) {
        let key = NamespacedName::from(&id);
        let owner = object.as_ref().and_then(|request| meta::controller(&request.metadata));
        let owner = owner.filter(|owner| owner.kind == "Workload" && owner.api_version.starts_with(kueue::GROUP));
        let owner = owner.map(|owner| Name::new(&owner.name));
        let before = match owner.clone().zip(object) {
            Some(entry) => self.owned.insert(key, entry),
            None => self.owned.remove(&key),
        };
        if let Some(name) = owner.or(before.map(|(owner, _)| owner)) {
            self.queue.add(ProvisioningKey::Workload(NamespacedName { namespace: id.namespace, name }));
        }
    }

    fn request_for(&self, key: &ProvisioningKey) -> Option<BoxFuture<'static, Result<(), ApiError>>> {
        let served = self.crd_served?;
        Some(match key {
            ProvisioningKey::Check(name) => {
                let check = self.checks.get(name)?;
                self.reconciler.clone().check(check.clone(), self.config_of(check, served)).boxed()
            }
            ProvisioningKey::Workload(key) => {
                let checks = self.checks.iter().map(|(name, check)| (name.clone(), self.config_of(check, served)));
                let first = NamespacedName { namespace: key.namespace.clone(), name: Name::default() };
                let in_namespace = self.owned.range(first..).take_while(|(other, _)| other.namespace == key.namespace);
                let owned = in_namespace.filter(|(_, (owner, _))| *owner == key.name);
                let owned = owned.map(|(_, (_, request))| request.clone()).collect();
                self.reconciler.clone().workload(key.clone(), checks.collect(), owned).boxed()
            }
        })
    }

    fn config_of(&self, check: &AdmissionCheck, served: bool) -> CheckConfig {
        let bad = |message| Err((reason::BAD_PARAMETERS_REF, message));
        let reference = check.spec.parameters.as_ref();
        let reference = reference.filter(|to| to.api_group == kueue::GROUP && to.kind == "ProvisioningRequestConfig");
        let Some(name) = reference.map(|reference| &reference.name) else {
            return bad(format!("spec.parameters must name a ProvisioningRequestConfig of {}", kueue::GROUP));
        };
        match self.configs.get(name.as_str()) {
            None => bad(format!("The ProvisioningRequestConfig {name:?} does not exist; create it")),
            Some(_) if !served => Err(("ProvisioningRequestNotServed", missing_crd())),
            Some(config) => Ok(config.spec.clone()),
        }
    }
}

fn missing_crd() -> String {
    let version = ProvisioningRequest::api_version(&());
    format!("The cluster does not serve ProvisioningRequests in {version}; install the cluster autoscaler's CRD")
}
