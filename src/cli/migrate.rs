//! `berth migrate`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::common::{ClusterArgs, WaitArgs, print};
use super::settings::{NEEDS_IMAGE, SettingsArgs};
use crate::api::json::text;
use crate::install::installed::Installed;
use crate::install::migrate::{Leftover, Leftovers, kueue_configuration, migrate, undo_migration};
use crate::install::rollout::kubernetes_version;
use crate::k8s::ApiClient;
use crate::manifests::chart::{PartCondition, Values};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["dry_run", "backup", "undo"]))]
pub struct Args {
    /// Only check whether berth offers all that the cluster uses
    #[arg(long)]
    dry_run: bool,
    /// Save a backup in this new folder, and take over
    #[arg(long, value_name = "DIR")]
    backup: Option<PathBuf>,
    /// Give the queues back to Kueue, from the backup in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["image", "wiring", "certificates", "beside_kueue", "values", "namespace", "config"])]
    undo: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.cluster.run(async |client| {
        let installer = args.wait.installer(client);
        if let Some(directory) = &args.undo {
            undo_migration(&installer, directory).await?;
            return print("Kueue does the queueing again, with berth beside it. `berth uninstall` removes berth.\n");
        }
        migrate(&installer, values(&args, &installer.client).await?, args.backup.as_deref()).await?;
        let Some(directory) = &args.backup else { return Ok(()) };
        print(&format!(
            "berth does the queueing now, and Kueue is scaled to 0.\nWhile Kueue is installed, this goes back: berth migrate --undo {}\n",
            directory.display()
        ))?;
        print_leftovers(&installer.client).await
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn print_leftovers(client: &ApiClient) -> Result<()> {
    let Leftovers { found, unread } = Leftovers::find(client, &Installed::find(client, None).await?).await;
    let found = found.iter().flat_map(|Leftover { what, command, .. }| [format!("- {what}"), format!("    {command}")]);
    let lines = found.chain(unread.iter().map(|why| format!("- Perhaps more: {why}")));
    let lines: String = lines.map(|line| line.replace(char::is_control, " ") + "\n").collect();
    print(&format!("Once you will not go back, clear what is left. `berth doctor` lists it again.\n{lines}"))
}

/// Unless the user gives a configuration, it is Kueue's, with the settings of a berth that runs beside it.
async fn values(args: &Args, client: &ApiClient) -> Result<Values> {
    let mut given = args.settings.given()?;
    let version = kubernetes_version(client).await?;
    ensure!(args.dry_run || !text(&given["image"]).is_empty(), NEEDS_IMAGE);
    ensure!(
        args.settings.values(&given, &version)?.meets(PartCondition::Queueing),
        "a migration is for berth to do the queueing; to stay beside Kueue, use `berth install`"
    );
    ensure!(given["crds"]["enabled"] != false, "a migration must replace Kueue's CRDs; leave crds.enabled on for it");
    if given["config"].is_object() {
        return args.settings.values(&given, &version);
    }
    given["config"] = kueue_configuration(client).await?;
    let own = Installed::find(client, None).await?.document["berth"].take();
    json_patch::merge(&mut given["config"], &json!({"berth": own}));
    json_patch::merge(&mut given["config"], &json!({"berth": {"queueing": null}}));
    args.settings
        .values(&given, &version)
        .context("Kueue's configuration stands in the way; change it, or pass one with --config")
}
