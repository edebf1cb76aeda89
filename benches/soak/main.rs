//! Bursts, churn and kills on real kubelets, with berth and with the stock scheduler alone:
//! `cargo bench --bench soak -- --pods 2000`. With `--claims`, the pods have DRA devices.

#[path = "../../tests/cluster/placement/alignment/soak.rs"]
mod claims;
mod leftovers;
mod nodes;
mod run;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth::sandbox::ClusterOptions;
use clap::Parser;

#[derive(Parser)]
pub struct Args {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// Pods with DRA claims, which are to lie beside their CPUs
    #[arg(long)]
    claims: bool,
    /// Run only this one; steered needs --claims
    #[arg(long, value_parser = ["berth", "stock", "steered"], requires_if("steered", "claims"))]
    only: Option<String>,
    /// Kill nothing
    #[arg(long)]
    no_kills: bool,
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/soak"))]
    logs: PathBuf,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn with_claims(args: &Args) -> Result<()> {
    let modes = [("stock", claims::Mode::Stock), ("berth", claims::Mode::Berth), ("steered", claims::Mode::Steered)];
    for (name, mode) in modes.into_iter().filter(|(name, _)| args.only.as_ref().is_none_or(|only| only == name)) {
        let plan = claims::Plan { mode, seed: args.seed, pods: args.pods, nodes: 4, kills: !args.no_kills };
        let logs = Some(args.logs.join(format!("claims-{name}")));
        let tally = claims::run(&plan, ClusterOptions { logs, ..ClusterOptions::new(&args.berth) })?;
        println!("{name}: {tally:#?}");
        ensure!(tally.faults(mode).is_empty(), "{}", tally.faults(mode).join("; "));
        ensure!(mode == claims::Mode::Stock || tally.wrongly_waiting.is_empty(), "pods that fit were left waiting");
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.claims {
        return with_claims(&args);
    }
    for scheduler in ["stock", "berth"].into_iter().filter(|name| args.only.as_ref().is_none_or(|only| only == name)) {
        let tally = run::soak(&args, scheduler)?;
        println!("{scheduler}: {tally:#?}");
        if scheduler == "berth" {
            ensure!(tally.rejected.is_empty(), "the kubelet rejected pods that berth let through");
            ensure!(tally.leftovers.wrongly_waiting.is_empty(), "berth kept pods waiting that fit");
        }
    }
    Ok(())
}
