//! Plays seeded random scenarios on real kubelets, and compares each verdict with the model's prediction.

pub mod archives;
pub mod oracle;
mod pods;
pub mod run;
mod setups;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use berth::api::node_report::NodeReport;
use berth::sandbox::{Cluster, NodeSpec, objects};
use fastrand::Rng;
use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::json;

pub struct DifferentialPlan {
    pub seed: u64,
    pub scenarios: u64,
    /// Verdicts in each scenario.
    pub adds: u64,
    /// Kubelets side by side. They mostly wait.
    pub jobs: u64,
    /// In one of every so many scenarios, the model also predicts from a real agent's reports. 0 for none.
    pub agent_every: u64,
    /// Gets every scenario as played, in the format of `berth predict`.
    pub record: PathBuf,
    /// Those of the first scenarios. The rest are random.
    pub nodes: Vec<NodeSpec>,
}

#[derive(Debug, Default)]
pub struct DifferentialResults {
    /// By `admitted`, or the kubelet's reason.
    pub verdicts: BTreeMap<String, u64>,
    /// Verdicts that the model said could go either way.
    pub uncertain: u64,
    /// Verdicts that were also predicted from an agent's report.
    pub from_reports: u64,
    /// Pods that were drawn and not sent, because the model says that they would hang the kubelet.
    pub would_hang: u64,
    pub disagreements: Vec<String>,
    /// Scenarios that broke off.
    pub failures: Vec<String>,
}

impl DifferentialResults {
    pub fn total(&self) -> u64 {
        self.verdicts.values().sum()
    }
}

pub fn run(cluster: &Cluster, plan: &DifferentialPlan) -> Result<DifferentialResults> {
    cluster.apply(&json!(objects::namespace(berth::api::DEFAULT_NAMESPACE)).to_string())?;
    cluster.apply(&json!(NodeReport::crd()).to_string())?;
    cluster.wait_until("the CRD", || Ok(cluster.list("/apis/berth.dev/v1/nodereports").is_ok()))?;
    let (next, tally, record) =
        (AtomicU64::new(0), Mutex::new(DifferentialResults::default()), Mutex::new(File::create(&plan.record)?));
    let work = || {
        for index in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|i| *i < plan.scenarios)
        {
            let played = run::play(cluster, plan, index, &tally);
            if let Err(error) = played.and_then(|scenario| Ok(writeln!(record.lock(), "{scenario}")?)) {
                let name = plan.nodes.get(index as usize).map_or(index.to_string(), |node| node.name.clone());
                eprintln!("scenario {name} broke off: {error:#}");
                tally.lock().failures.push(format!("scenario {name}: {error:#}"));
            }
            let tally = tally.lock();
            eprintln!("{} verdicts, {} disagreements", tally.total(), tally.disagreements.len());
        }
    };
    std::thread::scope(|scope| (0..plan.jobs).for_each(|_| drop(scope.spawn(work))));
    Ok(tally.into_inner())
}

fn chance(rng: &mut Rng, probability: f64) -> bool {
    rng.f64() < probability
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
