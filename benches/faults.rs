//! The fault test at full size: `cargo bench --bench faults -- --jobs 2000`.

#[path = "../tests/cluster/install/faults.rs"]
mod faults;
#[path = "../tests/cluster/install/fixture.rs"]
mod fixture;
#[path = "../tests/cluster/harness/mod.rs"]
mod harness;
#[path = "../tests/cluster/install/invariants.rs"]
mod invariants;

use clap::Parser;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 2000)]
    jobs: usize,
    #[arg(long, default_value_t = 8)]
    nodes: usize,
    /// How often each fault happens
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let Args { jobs, nodes, rounds, .. } = Args::parse();
    println!("{}", faults::run(&faults::Size { jobs, nodes, rounds, quick_takeover: false })?);
    Ok(())
}
