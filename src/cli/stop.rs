//! `berth hold`, `berth drain` and `berth resume`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::common::print;
use super::report::LookArgs;
use crate::api::kueue;
use crate::gather::{Cluster, Subject};
use crate::insight::{Phase, Sort, text_at};
use crate::install::remote::stub;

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
    subject: Subject,
    #[command(flatten)]
    look: LookArgs,
}

pub fn run(verb: Verb, Args { subject, look }: Args) -> Result<ExitCode> {
    look.run(async |cluster| {
        match [Sort::ClusterQueue, Sort::LocalQueue].into_iter().find(|sort| subject.is(&sort.resource())) {
            Some(sort) => queue(&cluster, verb, sort, &subject.name).await,
            None => workloads(&cluster, verb, &subject).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn queue(cluster: &Cluster, verb: Verb, sort: Sort, name: &str) -> Result<()> {
    let (policy, effect) = match verb {
        Verb::Hold => ("Hold", "is held: it admits nothing, and its running jobs go on"),
        Verb::Drain => ("HoldAndDrain", "is draining: it admits nothing, and its running jobs are evicted"),
        Verb::Resume => ("None", "admits jobs"),
    };
    let key = sort.key(&cluster.namespace, name);
    let object = stub(kueue::API_VERSION, sort.kind(), &key.namespace, name);
    let Some(stored) = cluster.remote.current(&object).await? else { bail!("there is no {key}") };
    let is_unchanged = text_at(&stored, "/spec/stopPolicy") == policy;
    if !is_unchanged {
        cluster.remote.patch(&object, &json!({"spec": {"stopPolicy": policy}})).await?;
    }
    print(&format!("{key} {effect}{}\n", if is_unchanged { " (unchanged)" } else { "" }))
}

async fn workloads(cluster: &Cluster, verb: Verb, subject: &Subject) -> Result<()> {
    let mut picture = cluster.own_picture(&[Sort::JobKind, Sort::Workload, Sort::Pod]).await?;
    let found = cluster.find(subject, &mut picture).await?;
    let unfinished: Vec<_> =
        found.workloads.iter().filter(|key| picture.workloads[*key].phase != Phase::Finished).collect();
    ensure!(!unfinished.is_empty(), "{} has no unfinished Workload; `berth why` says more", found.key);
    if let Some(running) =
        unfinished.iter().find(|key| verb == Verb::Hold && picture.workloads[**key].phase.holds_quota())
    {
        bail!("Workload {} has its quota already; `berth drain` stops it", running.name);
    }
    for key in unfinished {
        let mut patch = json!({"spec": {"active": verb == Verb::Resume}});
        let object = stub(kueue::API_VERSION, "Workload", &key.namespace, &key.name);
        if verb == Verb::Hold {
            // So that one that is admitted in this instant is not evicted.
            let stored = cluster.remote.current(&object).await?.unwrap_or_default();
            ensure!(
                stored["status"]["admission"].is_null(),
                "Workload {} has just got its quota; `berth drain` stops it",
                key.name
            );
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        }
        cluster.remote.patch(&object, &patch).await?;
        let effect = match verb {
            Verb::Hold => "is held: it stays out of its queue",
            Verb::Drain => "is drained: its pods stop, and it stays out of its queue",
            Verb::Resume => "is active",
        };
        print(&format!("Workload {}/{} {effect}\n", key.namespace, key.name))?;
    }
    Ok(())
}
