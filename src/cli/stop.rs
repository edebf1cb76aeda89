//! `berth hold`, `berth drain` and `berth resume`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::common::print;
use super::report::ReadArgs;
use crate::analysis::{ResourceKind, WorkloadPhase};
use crate::api::job;
use crate::api::json::{items, text};
use crate::api::kueue::{self, annotation};
use crate::jobs::metadata_of;
use crate::k8s::{ApiError, stub};
use crate::loader::{ClusterLoader, ObjectRef};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Hold,
    Drain,
    Resume,
}

#[derive(clap::Args)]
pub struct Args {
    /// A ClusterQueue, a LocalQueue, a Workload, or a job of any kind, such as clusterqueue/research or job/train
    #[arg(value_name = "KIND/NAME")]
    subject: ObjectRef,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(verb: Verb, Args { subject, read }: Args) -> Result<ExitCode> {
    read.run(async |loader| {
        let queues = [ResourceKind::ClusterQueue, ResourceKind::LocalQueue];
        match queues.into_iter().find(|kind| subject.is(&kind.resource())) {
            Some(kind) => queue(&loader, verb, kind, &subject.name).await,
            None => workloads(&loader, verb, &subject).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn queue(loader: &ClusterLoader, verb: Verb, kind: ResourceKind, name: &str) -> Result<()> {
    let (policy, effect) = match verb {
        Verb::Hold => ("Hold", "is held: it admits nothing, and its running jobs go on"),
        Verb::Drain => ("HoldAndDrain", "is draining: it admits nothing, and its running jobs are evicted"),
        Verb::Resume => ("None", "admits jobs"),
    };
    let key = kind.key(&loader.namespace, name);
    let object = stub(kueue::API_VERSION, kind.kind(), &key.namespace, name);
    let Some(stored) = loader.client.get_stored(&object).await? else { bail!("there is no {key}") };
    let is_unchanged = stored["spec"]["stopPolicy"] == policy;
    if !is_unchanged {
        loader.client.patch(&object, &json!({"spec": {"stopPolicy": policy}})).await?;
    }
    print(&format!("{key} {effect}{}\n", if is_unchanged { " (unchanged)" } else { "" }))
}

/// Writes the annotation on the Workload's job or pods, which their owner may edit although the Workload is not theirs.
async fn set_hold(loader: &ClusterLoader, workload: &Value, held: bool) -> Result<()> {
    let namespace = text(&workload["metadata"]["namespace"]);
    let owners = items(&workload["metadata"]["ownerReferences"]).iter();
    let mut objects: Vec<_> = owners
        .map(|owner| stub(text(&owner["apiVersion"]), text(&owner["kind"]), namespace, text(&owner["name"])))
        .collect();
    let is_held = job::is_held(&metadata_of(workload));
    // No controller carries a job's annotation over to this one.
    if objects.is_empty() && is_held {
        objects.push(stub(kueue::API_VERSION, "Workload", namespace, text(&workload["metadata"]["name"])));
    }
    for object in &objects {
        let stored = match loader.client.get_stored(object).await {
            // An administrator of the queues need not be able to read every kind of job.
            Err(_) if !held && !is_held => None,
            stored => stored?,
        };
        if stored.is_some_and(|stored| job::is_held(&metadata_of(&stored)) != held) {
            let patch = json!({"metadata": {"annotations": {annotation::HOLD: held.then_some("true")}}});
            loader.client.patch(object, &patch).await?;
        }
    }
    Ok(())
}

async fn workloads(loader: &ClusterLoader, verb: Verb, subject: &ObjectRef) -> Result<()> {
    let mut cluster =
        loader.load_namespace(&[ResourceKind::JobKind, ResourceKind::Workload, ResourceKind::Pod]).await?;
    let found = subject.resolve(loader, &mut cluster).await?;
    let summaries = cluster.store().workloads();
    let unfinished: Vec<_> =
        found.workloads.iter().filter(|it| summaries[it].phase != WorkloadPhase::Finished).collect();
    ensure!(!unfinished.is_empty(), "{} has no unfinished Workload; `berth why` says more", found.key);
    if let Some(running) = unfinished.iter().find(|key| verb == Verb::Hold && summaries[key].phase.holds_quota()) {
        bail!("Workload {} has its quota already; `berth drain` stops it", running.name);
    }
    for key in unfinished {
        let mut patch = json!({"spec": {"active": verb == Verb::Resume}});
        let object = stub(kueue::API_VERSION, "Workload", &key.namespace, &key.name);
        let stored = loader.client.get_stored(&object).await?.unwrap_or_default();
        if verb == Verb::Hold {
            // So that one that is admitted in this instant is not evicted.
            let is_pending = stored["status"]["admission"].is_null();
            ensure!(is_pending, "Workload {} has just got its quota; `berth drain` stops it", key.name);
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        }
        if verb == Verb::Resume {
            set_hold(loader, &stored, false).await?;
        }
        let is_due = verb != Verb::Resume || stored["spec"]["active"] == false;
        match if is_due { loader.client.patch(&object, &patch).await } else { Ok(()) } {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Forbidden(_))) => match verb {
                Verb::Hold if !items(&stored["metadata"]["ownerReferences"]).is_empty() => {
                    set_hold(loader, &stored, true).await?;
                }
                Verb::Resume => {
                    return Err(error.context(format!("Workload {} is deactivated; ask an administrator", key.name)));
                }
                _ => return Err(error),
            },
            result => result?,
        }
        let effect = match verb {
            Verb::Hold => "is held: it stays out of its queue",
            Verb::Drain => "is drained: its pods stop, and it stays out of its queue",
            Verb::Resume => "is active",
        };
        print(&format!("Workload {}/{} {effect}\n", key.namespace, key.name))?;
    }
    Ok(())
}
