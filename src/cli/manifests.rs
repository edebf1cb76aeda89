//! `berth manifests`

use std::process::ExitCode;

use super::common::{ConfigArgs, OutsideArgs, print};
use crate::install::certificates::CA_CERTIFICATE;
use crate::install::{self, Endpoint};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: OutsideArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (config, _) = args.config.load()?;
    let (url, certs) = args.server.prepare()?;
    let endpoint = Endpoint::Url { url, ca: certs.read(CA_CERTIFICATE)? };
    print(&install::to_yaml(&install::manifests(&endpoint, &config, &certs.gate_token()?))?)?;
    Ok(ExitCode::SUCCESS)
}
