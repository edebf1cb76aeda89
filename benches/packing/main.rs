//! berth's score against others, behind the same filter: `cargo bench --bench packing`.
//!
//! Without files, it plays made-up traces. With `-- --nodes NODES.csv PODS.csv...`, it runs the openb experiment.

#[path = "../../src/allocator.rs"]
mod allocator;
#[path = "../fake_nodes/mod.rs"]
mod fake_nodes;
mod made_up;
mod openb;
mod scheduler;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
struct Args {
    /// openb's nodes, as CSV or gzipped CSV
    #[arg(long, value_name = "FILE", requires = "pods")]
    nodes: Option<PathBuf>,
    /// openb's pods, in the same form; each file is one experiment
    #[arg(value_name = "PODS", requires = "nodes")]
    pods: Vec<PathBuf>,
    /// The score was tuned on the seeds from 1 to 10
    #[arg(long, default_value_t = 101)]
    first_seed: u64,
    /// How many times to shuffle each file of pods
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    allocator::configure();
    let args = Args::parse();
    let Some(nodes) = &args.nodes else {
        made_up::run(args.first_seed);
        return Ok(());
    };
    args.pods.iter().try_for_each(|pods| openb::run(nodes, pods, args.first_seed..args.first_seed + args.seeds))
}
