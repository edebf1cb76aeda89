//! Compares the kubelet model with real kubelets: `cargo bench --bench differential -- --seed 1 --verdicts 10000`.

#[path = "../tests/cluster/kubelet/differential/mod.rs"]
mod differential;
#[path = "differential/hint_search.rs"]
mod hint_search;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use berth::sandbox::{Cluster, ClusterOptions};
use clap::Parser;
use differential::DifferentialPlan;
use differential::archives::{self, Setup};

const ADDS_PER_SCENARIO: u64 = 50;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 1600)]
    verdicts: u64,
    /// Kubelets side by side
    #[arg(long, default_value_t = 12)]
    jobs: u64,
    /// Run a real agent in one of every N scenarios, and predict from its reports too; 0 for none
    #[arg(long, value_name = "N", default_value_t = 3)]
    agent_every: u64,
    /// Play on the real machines in this folder, each a .tar.gz of its sysfs, with an agent on every one
    #[arg(long, value_name = "DIR")]
    machines: Option<PathBuf>,
    /// The kubelet's settings on each of the machines
    #[arg(long, value_delimiter = ',', default_value = "single,uncore,spread,static,stock", requires = "machines")]
    setups: Vec<Setup>,
    /// Only measure the time that a kubelet spends on topology hints
    #[arg(long, conflicts_with = "machines")]
    hint_search: bool,
    /// Where the logs and verdicts.jsonl go
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/differential"))]
    out: PathBuf,
    /// The binary that runs the agents and the sandbox's helpers
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Args { seed, verdicts, jobs, agent_every, machines, setups, hint_search, out, berth, .. } = Args::parse();
    let logs = Some(Path::new(&out).join("logs"));
    let cluster = Cluster::start(&ClusterOptions { logs, ..ClusterOptions::new(berth) })?;
    if hint_search {
        return hint_search::run(&cluster);
    }
    let nodes = machines.map_or(Ok(Vec::new()), |folder| archives::nodes(&folder, &setups))?;
    let (scenarios, adds, agent_every) = match nodes.len() as u64 {
        0 => (verdicts.div_ceil(ADDS_PER_SCENARIO), ADDS_PER_SCENARIO, agent_every),
        count => (count, verdicts.div_ceil(count), 1),
    };
    let plan = DifferentialPlan { seed, scenarios, adds, jobs, agent_every, record: out.join("verdicts.jsonl"), nodes };

    let start = Instant::now();
    let tally = differential::run(&cluster, &plan)?;
    println!("{} verdicts in {} s, recorded in {}", tally.total(), start.elapsed().as_secs(), plan.record.display());
    tally.verdicts.iter().for_each(|(verdict, count)| println!("{count:>8}  {verdict}"));
    println!("{} uncertain; {} also predicted from an agent's report", tally.uncertain, tally.from_reports);
    println!("{} more pods were not sent, as they would hang the kubelet", tally.would_hang);
    println!("{} disagreements; {} scenarios broke off", tally.disagreements.len(), tally.failures.len());
    ensure!(tally.disagreements.is_empty(), "{}", tally.disagreements.join("\n"));
    ensure!(tally.failures.is_empty(), "{}", tally.failures.join("\n"));
    Ok(())
}
