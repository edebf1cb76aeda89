//! `berth serve`

use std::path::PathBuf;
use std::process::ExitCode;

use super::common::{ClusterArgs, ConfigArgs, shutdown_signal, start_logging};
use crate::install::certificates::CertDir;
use crate::server;

/// More threads than this only add memory: the API server is the bottleneck.
const MOST_THREADS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve HTTPS, such as 127.0.0.1:9443; :9443 means every IPv4 address
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The folder with ca.crt, tls.crt, tls.key and gate.token
    #[arg(long, value_name = "DIR")]
    cert_dir: PathBuf,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging();
    let (config, notices) = args.config.load()?;
    notices.iter().for_each(|notice| tracing::info!("{notice}"));
    let address = if args.listen.starts_with(':') { format!("0.0.0.0{}", args.listen) } else { args.listen };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?.block_on(async {
        let shutdown = shutdown_signal()?;
        server::run(args.cluster.client().await?, config, &address, &CertDir::new(&args.cert_dir), shutdown).await
    })?;
    Ok(ExitCode::SUCCESS)
}
