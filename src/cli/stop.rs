//! `berth hold`, `berth drain` and `berth resume`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::common::print;
use super::report::ReadArgs;
use crate::analysis::{ResourceKind, WorkloadPhase};
use crate::api::kueue;
use crate::k8s::stub;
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
        if verb == Verb::Hold {
            // So that one that is admitted in this instant is not evicted.
            let stored = loader.client.get_stored(&object).await?.unwrap_or_default();
            let is_pending = stored["status"]["admission"].is_null();
            ensure!(is_pending, "Workload {} has just got its quota; `berth drain` stops it", key.name);
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        }
        loader.client.patch(&object, &patch).await?;
        let effect = match verb {
            Verb::Hold => "is held: it stays out of its queue",
            Verb::Drain => "is drained: its pods stop, and it stays out of its queue",
            Verb::Resume => "is active",
        };
        print(&format!("Workload {}/{} {effect}\n", key.namespace, key.name))?;
    }
    Ok(())
}
