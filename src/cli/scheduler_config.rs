//! `berth scheduler-config`

use std::process::ExitCode;

use super::common::{OutsideArgs, print};
use crate::install::certificates::{CLIENT_CERTIFICATE, CLIENT_KEY};
use crate::install::scheduler::scheduler_configuration;
use crate::install::to_yaml;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: OutsideArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (url, certs) = args.server.prepare()?;
    // Better to fail here than in a scheduler that will not start.
    certs.read(CLIENT_CERTIFICATE)?;
    certs.read(CLIENT_KEY)?;
    print(&to_yaml(&[scheduler_configuration(&url, &certs)])?)?;
    Ok(ExitCode::SUCCESS)
}
