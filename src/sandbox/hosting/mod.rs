//! Really runs the containers of a few known images, as local programs on loopback addresses of their own.

mod services;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::helper::{self, Container};
use super::objects::{ADDRESS, text};
use super::process::Process;
use super::workspace::Workspace;
use super::{Api, Task};

/// The ports on which kubelets can probe a pod: berth's, kube-scheduler's, and the usual one of controllers.
pub(super) const PROBE_PORTS: [u16; 3] = [crate::api::install_names::PORT, 10259, 8081];
/// In the workspace, and linked into each node's directory.
pub(super) const HOSTS_FILE: &str = "hosts";

pub struct Hosting {
    /// The first of 1024 addresses: 256 for Services, 512 for pods, and the rest for pods that name their own.
    network: u32,
    api_server: SocketAddr,
    /// Where berth's own containers find the API server.
    api_server_for_berth: Mutex<SocketAddr>,
    workspace: Arc<Workspace>,
    /// By the last part of an image's name, without its tag.
    programs: Mutex<BTreeMap<String, PathBuf>>,
    pods_started: AtomicU32,
    /// By the pod's name.
    processes: Mutex<BTreeMap<String, Weak<Process>>>,
    router: Mutex<Option<Task>>,
}

impl Hosting {
    pub(super) fn new(workspace: Arc<Workspace>, api_server: SocketAddr) -> Result<Self> {
        std::fs::write(workspace.directory().join(HOSTS_FILE), "")?;
        // No other sandbox has that port, so none has these addresses.
        let network = Ipv4Addr::new(127, 1, 0, 0).to_bits() + u32::from(api_server.port() % 12_000) * 1024;
        let (programs, processes, router) = Default::default();
        Ok(Self {
            network,
            api_server,
            api_server_for_berth: Mutex::new(api_server),
            workspace,
            programs,
            pods_started: AtomicU32::new(0),
            processes,
            router,
        })
    }

    /// Containers of an image with this name, in any registry and with any tag, run this program.
    pub fn provide(&self, image: &str, program: &Path) {
        self.programs.lock().insert(image.to_owned(), program.to_owned());
    }

    /// berth's containers that start from now on reach the API server through this address, such as a proxy's.
    pub fn connect_berth_to(&self, address: SocketAddr) {
        *self.api_server_for_berth.lock() = address;
    }

    /// The process of a pod's container, while the kubelet knows it.
    pub fn process(&self, pod: &str) -> Result<Arc<Process>> {
        self.processes.lock().get(pod).and_then(Weak::upgrade).with_context(|| format!("the pod {pod} has no process"))
    }

    /// An address for the annotation [`ADDRESS`].
    pub fn spare_address(&self) -> Ipv4Addr {
        (self.network + 769).into()
    }

    pub(super) fn service_range(&self) -> String {
        format!("{}/24", Ipv4Addr::from(self.network))
    }

    pub(super) fn contains(&self, address: Ipv4Addr) -> bool {
        (self.network..self.network + 1024).contains(&address.to_bits())
    }

    pub(super) fn route_services(self: &Arc<Self>, api: Api) {
        let hosts = self.workspace.directory().join(HOSTS_FILE);
        *self.router.lock() = Some(Task::spawn(services::route(api, hosts, Arc::downgrade(self))));
    }

    /// The address of a pod that will really run.
    pub(super) fn address_for(&self, pod: &Value) -> Option<Ipv4Addr> {
        self.program_for(text(&pod["spec"]["containers"][0]["image"]))?;
        let named = text(&pod["metadata"]["annotations"][ADDRESS]).parse().ok().filter(|named| self.contains(*named));
        let next = || (self.network + 257 + self.pods_started.fetch_add(1, Ordering::Relaxed) % 510).into();
        Some(named.unwrap_or_else(next))
    }

    pub(super) fn program_for(&self, image: &str) -> Option<PathBuf> {
        let name = image.rsplit('/').next()?.split([':', '@']).next()?;
        self.programs.lock().get(name).cloned()
    }

    /// Starts a container. The kubelet handles its exit, so the workspace does not watch for that.
    pub(super) fn launch(&self, pod: &str, mut container: Container) -> Result<Arc<Process>> {
        let is_berth = container.program == self.workspace.berth();
        let api_server = if is_berth { *self.api_server_for_berth.lock() } else { self.api_server };
        // The API server's own Service has a port that only root could listen on.
        container.environment.push(("KUBERNETES_SERVICE_HOST".into(), api_server.ip().to_string()));
        container.environment.push(("KUBERNETES_SERVICE_PORT".into(), api_server.port().to_string()));
        let mut command = self.workspace.command(self.workspace.berth());
        command.args([helper::COMMAND, "container"]).arg(serde_json::to_string(&container)?);
        let process = Arc::new(Process::new(pod, self.workspace.logs().join(format!("pod-{pod}.log"))));
        process.spawn(command)?;
        self.processes.lock().insert(pod.to_owned(), Arc::downgrade(&process));
        Ok(process)
    }
}
