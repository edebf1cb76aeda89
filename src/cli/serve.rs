//! `berth serve`

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::ExitCode;

use super::common::{ClusterArgs, ConfigArgs, namespace, shutdown_signal, start_logging};
use crate::app::{self, CertSource, ServeOptions};
use crate::manifests::{Issuer, Wiring};
use crate::pki::cert_dir::CertDir;

/// More threads than this only add memory: the API server is the bottleneck.
const MAX_THREADS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve HTTPS, such as 127.0.0.1:9443; :9443 means every IPv4 address
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Where other replicas reach this one [default: the address of --listen, unless that is a wildcard]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<hyper::http::uri::Authority>,
    /// The folder with ca.crt, tls.crt, tls.key and gate.token
    #[arg(long, value_name = "DIR", required_unless_present = "certificates")]
    cert_dir: Option<PathBuf>,
    /// In the cluster, in place of --cert-dir: who fills the Secret berth-tls
    #[arg(long, value_name = "ISSUER", conflicts_with = "cert_dir", requires = "wiring")]
    certificates: Option<Issuer>,
    /// In the cluster: which scheduler to write the webhooks for
    #[arg(long, conflicts_with = "cert_dir")]
    wiring: Option<Wiring>,
    /// berth's namespace [default: the configuration's]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

// `build.rs` looks for this function by name.
#[inline(never)]
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    start_logging();
    let (mut config, notices) = args.config.load()?;
    for notice in notices {
        tracing::info!("{notice}");
    }
    config.namespace = args.namespace.map_or(config.namespace, Into::into);
    let certificates = match args.certificates.zip(args.wiring) {
        Some((issuer, wiring)) => CertSource::Secret { issuer, wiring },
        None => CertSource::Directory(CertDir::new(&args.cert_dir.unwrap_or_default())),
    };
    let advertise = args.advertise.map(|authority| authority.to_string());
    let options = ServeOptions { listen: address(&args.listen), advertise, certificates };
    // One core is left to the controllers' threads. Workers that outnumber the free cores only wake each other.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).clamp(1, MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    // Dropping it would wait for a controller that is in a long reconcile, whose next timer would then panic.
    ManuallyDrop::new(runtime).block_on(async {
        let shutdown = shutdown_signal()?;
        app::run(args.cluster.client().await?, config, options, shutdown).await
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A pod's address is put in brackets before anyone knows whether it needs them.
fn address(listen: &str) -> String {
    match listen {
        _ if listen.starts_with(':') => format!("0.0.0.0{listen}"),
        _ if listen.matches(':').count() == 1 => listen.replace(['[', ']'], ""),
        _ => listen.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_ipv6_address_keeps_its_brackets() {
        let cases =
            [(":1", "0.0.0.0:1"), ("[10.0.0.1]:1", "10.0.0.1:1"), ("[fd00::1]:1", "[fd00::1]:1"), ("host:1", "host:1")];
        for (given, expected) in cases {
            assert_eq!(super::address(given), expected);
        }
    }
}
