//! The fault test at full size: `cargo bench --bench faults -- --jobs 2000`.

#[path = "../tests/cluster/install/faults/mod.rs"]
mod faults;
#[path = "../tests/cluster/install/fixture.rs"]
mod fixture;
#[path = "../tests/cluster/harness/mod.rs"]
mod harness;
#[path = "../tests/cluster/install/invariants.rs"]
mod invariants;

use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Jobs in each round
    #[arg(long, default_value_t = 2000)]
    jobs: usize,
    #[arg(long, default_value_t = 8)]
    nodes: usize,
    /// How often each fault happens
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    /// Then repeat the faults that berth's processes outlive until this many minutes have passed, and judge memory
    #[arg(long)]
    minutes: Option<u64>,
    /// Shorten the Lease and the outages, as `cargo test` does
    #[arg(long)]
    quick: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Args { jobs, nodes, rounds, minutes, quick, .. } = Args::parse();
    let size = faults::Size { jobs, nodes, rounds, quick_takeover: quick };
    let summary = match minutes {
        Some(minutes) => faults::run_for(&size, Some(Duration::from_mins(minutes)))?,
        None => faults::run(&size)?,
    };
    println!("{summary}");
    Ok(())
}
