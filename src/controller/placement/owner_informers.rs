//! Tells placement who owns whom, so that it can follow a pod up to its Workload.

use std::sync::Arc;

use foldhash::HashSet;
use kube::Client;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch::Receiver;

use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::kueue::{FRAMEWORKS, Right, framework, label};
use crate::api::meta::{self, ObjectId};
use crate::api::pod::PodView;
use crate::controller::Manager;
use crate::controller::job::job_kinds::{self, CurrentIntegrations};
use crate::jobs::{Integrations, REPLICA_SET, intermediary, is_queued, metadata_of, pod};
use crate::k8s::informer::WatchEvent;
use crate::k8s::informer::dynamic::{Availability, DynamicInformers, WatchedKind};
use crate::model::Name;
use crate::placement::OwnerEvent;

type OwnerEventHandler = Arc<dyn Fn(OwnerEvent) + Send + Sync>;

pub fn subscribe(manager: &mut Manager, tell: impl Fn(OwnerEvent) + Send + Sync + 'static) {
    let (tell, config, known): (OwnerEventHandler, _, _) =
        (Arc::new(tell), manager.config.clone(), job_kinds::subscribe(manager));
    batch_jobs(manager, tell.clone(), known.clone());
    pods(manager, tell.clone());
    manager.spawn(other_kinds(manager.client.clone(), config, known, tell));
}

fn batch_jobs(manager: &mut Manager, tell: OwnerEventHandler, known: Receiver<CurrentIntegrations>) {
    let config = manager.config.clone();
    manager.informers.add_handler(move |change: WatchEvent<JobView>| {
        let metadata = match &change {
            WatchEvent::Applied(job) => &job.metadata,
            WatchEvent::Unreadable(job) => &job.metadata,
            WatchEvent::Deleted(id) => return tell(OwnerEvent::Deleted(id.uid.clone())),
            WatchEvent::Synced => return,
        };
        // A child may run on the quota of an ancestor, and then never gets a Workload.
        let kinds = known.borrow().integrations.clone();
        let is_child = meta::controller(metadata).is_some_and(|owner| kinds.may_lead_to_cover(owner, &config));
        let enabled = config.berth.queueing && config.integrations.enables(framework::JOB.name);
        tell(OwnerEvent::of(metadata, enabled && is_queued(metadata, &config) && !is_child));
    });
}

fn pods(manager: &mut Manager, tell: OwnerEventHandler) {
    let config = &manager.config;
    let (enabled, mut told) =
        (config.berth.queueing && config.integrations.enables(framework::POD.name), HashSet::default());
    manager.informers.add_handler(move |change: WatchEvent<PodView>| {
        let uid = match change {
            WatchEvent::Applied(view) => {
                let (metadata, uid) = (&view.metadata, ObjectId::of(&view.metadata).uid);
                let may_own = meta::label(metadata, label::POD_SET).is_some() && pod::passes_quota_on(metadata);
                if may_own || pod::is_managed(metadata) {
                    told.insert(uid);
                    return tell(OwnerEvent::of(metadata, enabled && pod::is_managed(metadata)));
                }
                uid
            }
            WatchEvent::Deleted(id) => id.uid,
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        if told.remove(&uid) {
            tell(OwnerEvent::Deleted(uid));
        }
    });
}

async fn other_kinds(
    client: Client,
    config: Arc<Config>,
    mut known: Receiver<CurrentIntegrations>,
    tell: OwnerEventHandler,
) {
    let (mut follower, mut followed, mut nested) =
        (DynamicInformers::new(client), Arc::new(Integrations::default()), false);
    loop {
        let kinds = known.borrow_and_update().integrations.clone();
        let mut keys = job_kinds::differences(&followed, &kinds);
        if std::mem::replace(&mut nested, kinds.nest(&config)) != nested {
            keys.extend(FRAMEWORKS.iter().map(|known| known.key()).chain([REPLICA_SET.into()]));
        }
        for key in keys.into_iter().filter(|key| *key != framework::JOB.key() && *key != framework::POD.key()) {
            let wanted = nested.then(|| wanted(&key, &config, &known, &tell)).flatten();
            tell(OwnerEvent::KindWatched(key.clone(), wanted.is_some()));
            follower.set(key, wanted);
        }
        followed = kinds;
        for (key, state) in follower.probe().await {
            tell(OwnerEvent::KindWatched(key, state == Availability::Watched));
        }
        job_kinds::pause(&mut known).await;
    }
}

fn wanted(
    key: &Name,
    config: &Arc<Config>,
    known: &Receiver<CurrentIntegrations>,
    tell: &OwnerEventHandler,
) -> Option<WatchedKind> {
    let kind = known.borrow().integrations.get(key).cloned();
    let resource = kind.as_ref().map(|kind| kind.resource.clone()).or_else(|| intermediary(key))?;
    let (config, known, tell) = (config.clone(), known.clone(), tell.clone());
    let deliver = move |change: WatchEvent<Box<RawValue>>| match change {
        WatchEvent::Applied(json) => {
            let Ok(object) = serde_json::from_str::<Value>(json.get()) else { return };
            let (metadata, kinds) = (metadata_of(&object), known.borrow().integrations.clone());
            let is_child = meta::controller(&metadata).is_some_and(|owner| kinds.may_lead_to_cover(owner, &config));
            let covers = config.berth.queueing && kind.as_ref().is_some_and(|kind| kind.covers(&object, &config));
            tell(OwnerEvent::of(&metadata, covers && !is_child));
        }
        WatchEvent::Deleted(id) => tell(OwnerEvent::Deleted(id.uid)),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    };
    let rights = vec![Right::to_read(&resource.group, &resource.plural)];
    Some(WatchedKind { resource, rights, deliver: Arc::new(deliver) })
}
