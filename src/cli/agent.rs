//! `berth agent`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::common::{ClusterArgs, namespace, shutdown_signal, start_logging};
use crate::agent::{self, AgentOptions, DEFAULT_KUBELET_DIR, Paths};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::validate::syntax;

#[derive(clap::Args)]
pub struct Args {
    /// The node that this agent runs on
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node_name: String,
    /// The kubelet's folder (its --root-dir)
    #[arg(long, value_name = "DIR", default_value = DEFAULT_KUBELET_DIR)]
    kubelet_dir: PathBuf,
    /// Stands for the node's /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    /// The kubelet's config file [default: the one on its command line, or in a usual place]
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    /// The kubelet's drop-in folder [default: the one on its command line, or the config file's name plus .d]
    #[arg(long, value_name = "DIR")]
    kubelet_config_dir: Option<PathBuf>,
    /// Stands for the node's / when the agent looks for the kubelet's config
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// Exit when the kubelet restarts, for a container that has the kubelet's config file mounted on its own
    #[arg(long)]
    restart_with_kubelet: bool,
    /// A sysfs that shows the node's PCI devices [default: that of --sysfs]
    #[arg(long, value_name = "DIR")]
    pci_sysfs: Option<PathBuf>,
    /// Serve the device plugin that berth.steerKubelet needs
    #[arg(long)]
    steer_kubelet: bool,
    /// berth's namespace, which holds the agent's Lease
    #[arg(long, short, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    namespace: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

// `build.rs` looks for this function by name.
#[inline(never)]
pub fn run(args: Args) -> Result<ExitCode> {
    let Args {
        node_name, kubelet_dir, sysfs, kubelet_config, kubelet_config_dir, host_root, namespace, cluster, ..
    } = args;
    let pci_sysfs = args.pci_sysfs.unwrap_or_else(|| sysfs.clone());
    let paths = Paths { kubelet_dir, sysfs, host_root, kubelet_config, kubelet_config_dir };
    let options = AgentOptions {
        node_name,
        namespace,
        paths,
        restart_with_kubelet: args.restart_with_kubelet,
        pci_sysfs,
        steer_kubelet: args.steer_kubelet,
    };
    start_logging();
    // One thread is plenty for one node, and keeps the agent small.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let shutdown = shutdown_signal()?;
        agent::run(cluster.client().await?, options, shutdown).await
    })?;
    Ok(ExitCode::SUCCESS)
}

fn node_name(text: &str) -> Result<String, String> {
    syntax::subdomain(text).map(|()| text.to_owned())
}
