//! Tells placement who owns whom, so that it can follow a pod up to its Workload.

use std::sync::Arc;

use foldhash::HashSet;
use kube::Client;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch::Receiver;

use super::follower::{Availability, Follower, Wanted};
use super::job_kinds::{self, Known};
use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::kueue::{FRAMEWORKS, Right, framework, label};
use crate::api::meta::{self, ObjectId};
use crate::api::pod::PodView;
use crate::controller::Startup;
use crate::controller::watch::Change;
use crate::kinds::{Kinds, REPLICA_SET, intermediary, is_queued, metadata_of, pod};
use crate::model::Name;
use crate::placement::Lineage;

type Tell = Arc<dyn Fn(Lineage) + Send + Sync>;

pub fn follow(startup: &mut Startup, tell: impl Fn(Lineage) + Send + Sync + 'static) {
    let (tell, config, known): (Tell, _, _) = (Arc::new(tell), startup.config.clone(), job_kinds::subscribe(startup));
    batch_jobs(startup, tell.clone(), known.clone());
    pods(startup, tell.clone());
    startup.spawn(other_kinds(startup.client.clone(), config, known, tell));
}

fn batch_jobs(startup: &mut Startup, tell: Tell, known: Receiver<Known>) {
    let config = startup.config.clone();
    startup.watches.subscribe(move |change: Change<JobView>| {
        let metadata = match &change {
            Change::Applied(job) => &job.metadata,
            Change::Unreadable(job) => &job.metadata,
            Change::Deleted(id) => return tell(Lineage::Gone(id.uid.clone())),
            Change::Synced => return,
        };
        // A child may run on the quota of an ancestor, and then never gets a Workload.
        let kinds = known.borrow().kinds.clone();
        let is_child = meta::controller(metadata).is_some_and(|owner| kinds.may_lead_to_cover(owner, &config));
        let enabled = config.berth.queueing && config.integrations.enables(framework::JOB.name);
        tell(Lineage::of(metadata, enabled && is_queued(metadata, &config) && !is_child));
    });
}

fn pods(startup: &mut Startup, tell: Tell) {
    let config = &startup.config;
    let (enabled, mut told) =
        (config.berth.queueing && config.integrations.enables(framework::POD.name), HashSet::default());
    startup.watches.subscribe(move |change: Change<PodView>| {
        let uid = match change {
            Change::Applied(view) => {
                let (metadata, uid) = (&view.metadata, ObjectId::of(&view.metadata).uid);
                let may_own = meta::label(metadata, label::POD_SET).is_some() && pod::passes_quota_on(metadata);
                if may_own || pod::is_managed(metadata) {
                    told.insert(uid);
                    return tell(Lineage::of(metadata, enabled && pod::is_managed(metadata)));
                }
                uid
            }
            Change::Deleted(id) => id.uid,
            Change::Unreadable(_) | Change::Synced => return,
        };
        if told.remove(&uid) {
            tell(Lineage::Gone(uid));
        }
    });
}

async fn other_kinds(client: Client, config: Arc<Config>, mut known: Receiver<Known>, tell: Tell) {
    let (mut follower, mut followed, mut nested) = (Follower::new(client), Arc::new(Kinds::default()), false);
    loop {
        let kinds = known.borrow_and_update().kinds.clone();
        let mut keys = job_kinds::differences(&followed, &kinds);
        if std::mem::replace(&mut nested, kinds.nest(&config)) != nested {
            keys.extend(FRAMEWORKS.iter().map(|known| known.key()).chain([REPLICA_SET.into()]));
        }
        for key in keys.into_iter().filter(|key| *key != framework::JOB.key() && *key != framework::POD.key()) {
            let wanted = nested.then(|| wanted(&key, &config, &known, &tell)).flatten();
            tell(Lineage::Followed(key.clone(), wanted.is_some()));
            follower.set(key, wanted);
        }
        followed = kinds;
        for (key, state) in follower.probe().await {
            tell(Lineage::Followed(key, state == Availability::Watched));
        }
        job_kinds::pause(&mut known).await;
    }
}

fn wanted(key: &Name, config: &Arc<Config>, known: &Receiver<Known>, tell: &Tell) -> Option<Wanted> {
    let kind = known.borrow().kinds.get(key).cloned();
    let resource = kind.as_ref().map(|kind| kind.resource.clone()).or_else(|| intermediary(key))?;
    let (config, known, tell) = (config.clone(), known.clone(), tell.clone());
    let deliver = move |change: Change<Box<RawValue>>| match change {
        Change::Applied(json) => {
            let Ok(object) = serde_json::from_str::<Value>(json.get()) else { return };
            let (metadata, kinds) = (metadata_of(&object), known.borrow().kinds.clone());
            let is_child = meta::controller(&metadata).is_some_and(|owner| kinds.may_lead_to_cover(owner, &config));
            let covers = config.berth.queueing && kind.as_ref().is_some_and(|kind| kind.covers(&object, &config));
            tell(Lineage::of(&metadata, covers && !is_child));
        }
        Change::Deleted(id) => tell(Lineage::Gone(id.uid)),
        Change::Unreadable(_) | Change::Synced => {}
    };
    let rights = vec![Right::to_read(&resource.group, &resource.plural)];
    Some(Wanted { resource, rights, deliver: Arc::new(deliver) })
}
