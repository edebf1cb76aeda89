//! Bursts, churn and kills on real kubelets, with berth and with the stock scheduler alone:
//! `cargo bench --bench soak -- --pods 2000`.

mod leftovers;
mod nodes;
mod run;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

#[derive(Parser)]
pub struct Args {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// Run only this one
    #[arg(long, value_parser = ["berth", "stock"])]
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

fn main() -> Result<()> {
    let args = Args::parse();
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
