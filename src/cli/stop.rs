//! `berth hold`, `berth drain` and `berth resume`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::common::print;
use super::report::ReadArgs;
use crate::analysis::{ResourceKind, WorkloadPhase, text_at};
use crate::api::kueue;
use crate::k8s::dynamic_client::stub;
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
    look: ReadArgs,
}

pub fn run(verb: Verb, Args { subject, look }: Args) -> Result<ExitCode> {
    look.run(async |cluster| {
        match [ResourceKind::ClusterQueue, ResourceKind::LocalQueue]
            .into_iter()
            .find(|sort| subject.is(&sort.resource()))
        {
            Some(sort) => queue(&cluster, verb, sort, &subject.name).await,
            None => workloads(&cluster, verb, &subject).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn queue(cluster: &ClusterLoader, verb: Verb, sort: ResourceKind, name: &str) -> Result<()> {
    let (policy, effect) = match verb {
        Verb::Hold => ("Hold", "is held: it admits nothing, and its running jobs go on"),
        Verb::Drain => ("HoldAndDrain", "is draining: it admits nothing, and its running jobs are evicted"),
        Verb::Resume => ("None", "admits jobs"),
    };
    let key = sort.key(&cluster.namespace, name);
    let object = stub(kueue::API_VERSION, sort.kind(), &key.namespace, name);
    let Some(stored) = cluster.client.current(&object).await? else { bail!("there is no {key}") };
    let is_unchanged = text_at(&stored, "/spec/stopPolicy") == policy;
    if !is_unchanged {
        cluster.client.patch(&object, &json!({"spec": {"stopPolicy": policy}})).await?;
    }
    print(&format!("{key} {effect}{}\n", if is_unchanged { " (unchanged)" } else { "" }))
}

async fn workloads(cluster: &ClusterLoader, verb: Verb, subject: &ObjectRef) -> Result<()> {
    let mut snapshot =
        cluster.namespace_snapshot(&[ResourceKind::JobKind, ResourceKind::Workload, ResourceKind::Pod]).await?;
    let found = cluster.find(subject, &mut snapshot).await?;
    let unfinished: Vec<_> =
        found.workloads.iter().filter(|key| snapshot.workloads[*key].phase != WorkloadPhase::Finished).collect();
    ensure!(!unfinished.is_empty(), "{} has no unfinished Workload; `berth why` says more", found.key);
    if let Some(running) =
        unfinished.iter().find(|key| verb == Verb::Hold && snapshot.workloads[**key].phase.holds_quota())
    {
        bail!("Workload {} has its quota already; `berth drain` stops it", running.name);
    }
    for key in unfinished {
        let mut patch = json!({"spec": {"active": verb == Verb::Resume}});
        let object = stub(kueue::API_VERSION, "Workload", &key.namespace, &key.name);
        if verb == Verb::Hold {
            // So that one that is admitted in this instant is not evicted.
            let stored = cluster.client.current(&object).await?.unwrap_or_default();
            ensure!(
                stored["status"]["admission"].is_null(),
                "Workload {} has just got its quota; `berth drain` stops it",
                key.name
            );
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        }
        cluster.client.patch(&object, &patch).await?;
        let effect = match verb {
            Verb::Hold => "is held: it stays out of its queue",
            Verb::Drain => "is drained: its pods stop, and it stays out of its queue",
            Verb::Resume => "is active",
        };
        print(&format!("Workload {}/{} {effect}\n", key.namespace, key.name))?;
    }
    Ok(())
}
