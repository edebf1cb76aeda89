//! `berth dev`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::common::{ConfigArgs, shutdown_signal};
use crate::api::config::read_configuration;
use crate::sandbox::demo::{Demo, Profile};
use crate::sandbox::helper::Helper;
use crate::sandbox::{Programs, Workspace};

/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Args {
    /// The nodes, queues and Jobs to start with
    #[arg(long, default_value = "numa")]
    profile: Profile,
    #[command(flatten)]
    config: ConfigArgs,
    /// Exit after the demonstration
    #[arg(long)]
    once: bool,
    /// Leave berth out, and show the kubelets rejecting or misaligning the same pods
    #[arg(long, conflicts_with = "config")]
    without_berth: bool,
    /// Keep every program's log in this folder [default: they go away with the cluster]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.profile != Profile::Gpu || !args.without_berth,
        "--without-berth works only with the profile numa or dra"
    );
    args.config.load()?;
    let config = args.config.config.as_deref().map(read_configuration).transpose()?;
    let berth = std::env::current_exe().context("cannot find berth's own binary")?;
    let programs = Programs::find_or_install(&berth)?;
    let demo = Demo { profile: args.profile, with_berth: !args.without_berth, stay_up: !args.once, config };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let interrupted = shutdown_signal()?;
        let workspace = Workspace::create(&berth, &std::env::temp_dir(), args.logs.as_deref())?;
        let for_demo = workspace.clone();
        let mut running = tokio::task::spawn_blocking(move || demo.run(for_demo, programs));
        tokio::select! {
            outcome = &mut running => match outcome? {
                Err(error) if args.logs.is_none() => anyhow::bail!("{error:#}\nTo keep the logs, run again with --logs DIR"),
                outcome => outcome.map(|()| ExitCode::SUCCESS),
            },
            () = interrupted => {
                workspace.close();
                // It fails now that its processes are gone, which is not worth reporting.
                let _ = running.await;
                eprintln!("\nThe cluster is gone.");
                Ok(if args.once { ExitCode::from(INTERRUPTED) } else { ExitCode::SUCCESS })
            }
        }
    })
}

#[derive(clap::Args)]
pub struct ExecArgs {
    #[command(subcommand)]
    helper: Helper,
}

pub fn exec(args: ExecArgs) -> Result<ExitCode> {
    args.helper.run().map(|()| ExitCode::SUCCESS)
}
