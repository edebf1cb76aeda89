use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}

#[derive(clap::Args)]
pub struct ExecArgs {
    #[command(subcommand)]
    helper: crate::sandbox::helper::Helper,
}

pub fn exec(args: ExecArgs) -> anyhow::Result<ExitCode> {
    args.helper.run().map(|()| ExitCode::SUCCESS)
}
