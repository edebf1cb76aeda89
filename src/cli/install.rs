//! `berth install`

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::common::{ClusterArgs, WaitArgs, print};
use super::settings::{NEEDS_IMAGE, SettingsArgs};
use crate::api::json::text;
use crate::install::rollout::kubernetes_version;
use crate::manifests::chart::PartCondition;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let given = args.settings.given()?;
    ensure!(!text(&given["image"]).is_empty(), NEEDS_IMAGE);
    let values = args.cluster.run(async |client| {
        let values = args.settings.values(&given, &kubernetes_version(&client).await?)?;
        args.wait.installer(client).install(&values).await.map(|()| values)
    })?;
    print("berth is installed, and answers. `berth doctor` checks the nodes too.\n")?;
    if !values.meets(PartCondition::OwnScheduler) {
        let command = format!("berth scheduler-config --in-cluster --namespace {} --cert-dir DIR", values.namespace);
        print(&format!("The cluster's scheduler must ask it. This prints its configuration:\n  {command}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
