//! Reads one node and publishes its NodeReport.

mod anchor;
pub mod checkpoints;
pub mod device_plugin;
mod devices;
mod file_watcher;
mod files;
pub mod grpc;
pub mod grpc_server;
mod kubelet;
mod pci;
pub mod pod_resources;
mod pods;
mod problems;
pub mod publish;
mod reader;
mod settings;
mod stores;
pub mod summary;
pub mod topology;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Client;
use tokio::time::{Instant, sleep, sleep_until};

use self::anchor::Anchor;
use self::file_watcher::FileWatcher;
pub use self::files::{DEFAULT_KUBELET_DIR, Paths};
use self::pci::PciReader;
use self::publish::ReportPublisher;
use self::reader::NodeReader;
use self::stores::Stores;
use crate::k8s::Backoff;

/// Some changes, such as a device plugin's crash, touch no file and no object.
const RESYNC: Duration = Duration::from_secs(1);
/// The kubelet lets go of a pod a moment after the API shows its end, so an event is followed by a few more reads.
const FIRST_RECHECK: Duration = Duration::from_millis(50);
/// Keeps us well below the 100 calls a second that all clients of the pod-resources API share.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(5);
/// After the Lease is deleted, for a pod that the server had just allowed to get its anchor.
const ANCHOR_LINGER: Duration = Duration::from_secs(3);

pub struct AgentOptions {
    pub node_name: String,
    /// Where the Lease lives.
    pub namespace: String,
    pub paths: Paths,
    /// A mount of a single file keeps showing the old file once that is replaced, and only a new container sees the new.
    pub restart_with_kubelet: bool,
    /// A sysfs that shows the PCI devices.
    pub pci_sysfs: PathBuf,
    pub steer_kubelet: bool,
}

/// Keeps the node's report current until `shutdown` resolves.
pub async fn run(client: Client, options: AgentOptions, shutdown: impl Future<Output = ()>) -> Result<()> {
    let AgentOptions { node_name, namespace, mut paths, restart_with_kubelet, pci_sysfs, steer_kubelet } = options;
    paths.kubelet_dir = paths.resolve(&paths.kubelet_dir).context("--kubelet-dir")?;
    let dirs = [(&paths.kubelet_dir, "--kubelet-dir"), (&paths.sysfs, "--sysfs"), (&paths.host_root, "--host-root")];
    for (dir, flag) in dirs {
        ensure!(dir.is_dir(), "{} is not a folder; mount it, or correct {flag}", dir.display());
    }
    tracing::info!(node = node_name, version = env!("CARGO_PKG_VERSION"), "agent started");
    let mut agent = Agent {
        stores: Stores::start(&client, &node_name),
        publisher: ReportPublisher::new(client, &node_name, &namespace),
        files: FileWatcher::new(&paths),
        pci: PciReader::new(pci_sysfs),
        anchor: steer_kubelet.then(|| paths.resolve(&paths.device_plugins())).transpose()?.map(Anchor::new),
        reader: NodeReader::new(paths),
        restart_with_kubelet,
    };
    tokio::select! {
        () = agent.sync_loop() => {}
        () = shutdown => {}
    }
    agent.publisher.delete_lease().await;
    if steer_kubelet {
        sleep(ANCHOR_LINGER).await;
    }
    tracing::info!("agent stopped");
    Ok(())
}

struct Agent {
    stores: Stores,
    files: FileWatcher,
    reader: NodeReader,
    pci: PciReader,
    anchor: Option<Anchor>,
    publisher: ReportPublisher,
    restart_with_kubelet: bool,
}

impl Agent {
    async fn sync_loop(&mut self) {
        let mut recheck = FIRST_RECHECK;
        let mut backoff = Backoff::new(FIRST_RETRY, MAX_RETRY);
        loop {
            let started = Instant::now();
            self.files.reset();
            match self.sync().await {
                Ok(ControlFlow::Continue(())) => backoff.reset(),
                Ok(ControlFlow::Break(())) => return,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot publish the report; retrying");
                    backoff.sleep().await;
                    continue;
                }
            }
            recheck = tokio::select! {
                () = self.stores.changed() => FIRST_RECHECK,
                () = self.files.next() => FIRST_RECHECK,
                () = self.reader.kubelet_disconnected() => FIRST_RECHECK,
                () = sleep(recheck) => RESYNC.min(recheck * 2),
            };
            sleep_until(started + MIN_READ_INTERVAL).await;
        }
    }

    async fn sync(&mut self) -> Result<ControlFlow<()>> {
        // Taken before the node is read: a pod that had started by now is whole in whatever is read next.
        let Some(snapshot) = self.stores.snapshot() else { return Ok(ControlFlow::Continue(())) };
        match snapshot.changed_report {
            Some(stored) => self.publisher.observe(stored),
            None if !snapshot.has_report => self.publisher.observe_absence(),
            None => {}
        }
        let earlier = self.publisher.stored().filter(|earlier| earlier.report.node_uid == snapshot.node.uid);
        let mut observed = self.reader.read(&snapshot.node, &snapshot.pods, earlier).await;
        if self.restart_with_kubelet && self.reader.has_seen_a_restart() {
            tracing::info!("the kubelet has restarted; exiting, so that its config is mounted afresh");
            return Ok(ControlFlow::Break(()));
        }
        if observed.report.numa_nodes.len() > 1 {
            observed.report.pci_buses = self.pci.buses();
        }
        if let Some(anchor) = &mut self.anchor {
            anchor.sync(&snapshot.node.anchor_request, &mut observed.report).await;
        }
        self.publisher.publish(observed).await.map(ControlFlow::Continue)
    }
}
