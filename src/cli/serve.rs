use std::process::ExitCode;

use super::common::{ClusterArgs, ConfigArgs, print, shutdown_signal, start_logging};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[tokio::main]
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging();
    let _ = (args.config.load()?, args.cluster.client().await?, shutdown_signal()?, print("")?);
    anyhow::bail!("this command is not built yet")
}
