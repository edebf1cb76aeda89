//! `berth uninstall`

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::common::{ClusterArgs, WaitArgs, namespace, print};
use crate::install::uninstall::{UninstallOptions, UninstallPlan};

#[derive(clap::Args)]
pub struct Args {
    /// Start every job and pod that waits in a queue, outside any quota
    #[arg(long)]
    resume_jobs: bool,
    /// Also delete the CRDs, and with them every queue and Workload
    #[arg(long)]
    delete_queues: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
    /// berth's namespace [default: found in the cluster]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = UninstallOptions { resume_jobs: args.resume_jobs, delete_queues: args.delete_queues };
    args.cluster.run(async |client| {
        let plan = UninstallPlan::make(&client, args.namespace.as_deref(), options).await?;
        if plan.is_empty() {
            return print("There is nothing to remove.\n");
        }
        print(&plan.describe())?;
        if args.dry_run {
            return Ok(());
        }
        ensure!(args.yes || agrees()?, "nothing was changed; pass --yes to go ahead");
        let waiting = plan.carry_out(&args.wait.installer(client)).await?;
        print(&format!("\nberth is gone.\n{waiting}"))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn agrees() -> Result<bool> {
    let mut answer = String::new();
    if stdin().is_terminal() {
        eprint!("Go ahead? [y/N] ");
        stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
