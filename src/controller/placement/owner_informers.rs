//! Keeps the owner graph current, so that placement can follow a pod up to its Workload.

use std::sync::Arc;

use foldhash::HashSet;
use kube::api::ObjectMeta;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch::Receiver;

use super::PlacementController;
use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::kueue::{FRAMEWORKS, RbacRule, framework, label};
use crate::api::meta;
use crate::api::pod::PodView;
use crate::controller::Manager;
use crate::controller::job::job_kinds::{self, CurrentIntegrations};
use crate::controller::object_change::ObjectChange;
use crate::jobs::{IntegrationRegistry, REPLICA_SET, intermediary, is_queued, metadata_of, pod};
use crate::k8s::informer::WatchEvent;
use crate::k8s::informer::dynamic::{Availability, DynamicInformers, WatchedKind};
use crate::model::{Name, Uid};
use crate::placement::OwnerEvent;

#[derive(Clone)]
struct OwnerHandler {
    placement: PlacementController,
    config: Arc<Config>,
    current: Receiver<CurrentIntegrations>,
}

pub fn subscribe(placement: &PlacementController, manager: &mut Manager) {
    let current = job_kinds::subscribe(manager);
    let handler = OwnerHandler { placement: placement.clone(), config: manager.config.clone(), current };
    let (for_jobs, for_pods) = (handler.clone(), handler.clone());
    manager.informers.add_handler(move |event| for_jobs.batch_job(event));
    let mut pods_in_graph = HashSet::default();
    manager.informers.add_handler(move |event| for_pods.pod(event, &mut pods_in_graph));
    manager.spawn(handler.watch_other_kinds(DynamicInformers::new(manager.client.clone())));
}

impl OwnerHandler {
    fn send(&self, event: OwnerEvent) {
        self.placement.edit_queued(|core| core.apply_owner_event(event));
    }

    /// A child may run on the quota of an ancestor, and then never gets a Workload.
    fn send_job(&self, metadata: &ObjectMeta, wants_workload: bool) {
        let kinds = self.current.borrow().integrations.clone();
        let is_child =
            meta::controller(metadata).is_some_and(|owner| kinds.may_have_queued_ancestor(owner, &self.config));
        let queued = self.config.berth.queueing && wants_workload;
        self.send(if queued && is_child {
            OwnerEvent::of_queued_child(metadata)
        } else {
            OwnerEvent::of(metadata, queued)
        });
    }

    fn batch_job(&self, event: WatchEvent<JobView>) {
        let metadata = match &event {
            WatchEvent::Applied(job) => &job.metadata,
            WatchEvent::Unreadable(job) => &job.metadata,
            WatchEvent::Deleted(id) => return self.send(OwnerEvent::Deleted(id.uid.clone())),
            WatchEvent::Synced => return,
        };
        let enabled = self.config.integrations.enables(framework::JOB.name);
        self.send_job(metadata, enabled && is_queued(metadata, &self.config));
    }

    fn pod(&self, event: WatchEvent<PodView>, in_graph: &mut HashSet<Uid>) {
        let Some(ObjectChange { id, object, .. }) = ObjectChange::readable(event) else { return };
        if let Some(PodView { metadata, .. }) = object.as_deref() {
            let may_own = meta::label(metadata, label::POD_SET).is_some() && pod::passes_quota_on(metadata);
            if may_own || pod::is_managed(metadata) {
                in_graph.insert(id.uid);
                let enabled = self.config.berth.queueing && self.config.integrations.enables(framework::POD.name);
                return self.send(OwnerEvent::of(metadata, enabled && pod::is_managed(metadata)));
            }
        }
        if in_graph.remove(&id.uid) {
            self.send(OwnerEvent::Deleted(id.uid));
        }
    }

    async fn watch_other_kinds(mut self, mut informers: DynamicInformers) {
        let mut watched = Arc::new(IntegrationRegistry::default());
        let mut was_nested = false;
        loop {
            let kinds = self.current.borrow_and_update().integrations.clone();
            let mut keys = job_kinds::differences(&watched, &kinds);
            let nested = kinds.may_have_deep_owner_chains(&self.config);
            if nested != was_nested {
                keys.extend(FRAMEWORKS.iter().map(|known| known.key()).chain([REPLICA_SET.into()]));
            }
            for key in keys.into_iter().filter(|key| *key != framework::JOB.key() && *key != framework::POD.key()) {
                let wanted = if nested { self.watched_kind(&key) } else { None };
                self.send(OwnerEvent::KindWatched(key.clone(), wanted.is_some()));
                informers.set(key, wanted);
            }
            (watched, was_nested) = (kinds, nested);
            for (key, availability) in informers.refresh().await {
                if let Availability::Forbidden(rights) = &availability {
                    tracing::info!(kind = %key, ?rights, "berth needs these rights if a queued job creates this kind");
                }
                self.send(OwnerEvent::KindWatched(key, availability == Availability::Watched));
            }
            job_kinds::wait_for_change(&mut self.current).await;
        }
    }

    fn watched_kind(&self, key: &Name) -> Option<WatchedKind> {
        let kind = self.current.borrow().integrations.get(key).cloned();
        let resource = kind.as_ref().map(|kind| kind.resource.clone()).or_else(|| intermediary(key))?;
        let (handler, is_optional) = (self.clone(), kind.is_none());
        let deliver = move |event: WatchEvent<Box<RawValue>>| match event {
            WatchEvent::Applied(json) => {
                let Ok(object) = serde_json::from_str::<Value>(json.get()) else { return };
                let covers = kind.as_ref().is_some_and(|kind| kind.needs_workload(&object, &handler.config));
                handler.send_job(&metadata_of(&object), covers);
            }
            WatchEvent::Deleted(id) => handler.send(OwnerEvent::Deleted(id.uid)),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
        };
        let rights = vec![RbacRule::to_read(&resource.group, &resource.plural)];
        Some(WatchedKind { resource, rights, is_optional, deliver: Arc::new(deliver) })
    }
}
