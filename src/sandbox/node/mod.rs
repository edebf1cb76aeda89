//! A real kubelet that believes it runs on a made-up machine.

mod device_plugin;
mod dra_driver;
mod dump;
mod pods;
mod relay;
mod runtime;
mod spec;
pub(super) mod sysfs;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::device_plugin::FakePlugin;
pub use self::dra_driver::{DraRecords, PreparedPod};
pub use self::pods::KubeletVerdict;
use self::runtime::{ContainerRuntime, Hosted};
pub use self::spec::NodeSpec;
use super::cluster::Cluster;
use super::helper::{self, NODE_ADDRESS, NODE_DIR};
use super::hosting::{HOSTS_FILE, PROBE_PORTS};
use super::machine::{Device, Machine};
use super::process::Process;
use super::{Task, grpc, objects};

/// A node's files, as seen from outside its namespaces.
#[derive(Clone, Debug)]
pub struct NodePaths {
    pub directory: PathBuf,
    /// Stands for /var/lib/kubelet.
    pub kubelet_dir: PathBuf,
    /// Stands for /sys.
    pub sysfs: PathBuf,
    pub config_file: PathBuf,
    /// The kubelet reads it if it has the flag `--config-dir=/var/lib/kubelet/config.d`.
    pub drop_ins: PathBuf,
    /// The kubelet runs the pod manifests that it finds here.
    pub static_pods: PathBuf,
}

/// Dropping it kills the kubelet, and deletes the Node object, its pods and its files.
pub struct Node {
    pub paths: NodePaths,
    spec: NodeSpec,
    kubelet: Arc<Process>,
    containers: Arc<ContainerRuntime>,
    _runtime_server: Task,
    relays: Mutex<Vec<Task>>,
    plugins: Mutex<BTreeMap<String, Task>>,
    unhealthy: watch::Sender<BTreeSet<String>>,
    dra_records: Arc<Mutex<DraRecords>>,
    cluster: Cluster,
}

impl Cluster {
    /// Starts a kubelet, and waits until its node is ready and offers all its devices.
    pub fn start_node(&self, spec: NodeSpec) -> Result<Node> {
        let node = Node::prepare(self, spec)?;
        node.start_kubelet()?;
        Ok(node)
    }

    pub fn start_nodes(&self, specs: impl IntoIterator<Item = NodeSpec>) -> Result<Vec<Node>> {
        std::thread::scope(|scope| {
            let starting: Vec<_> = specs.into_iter().map(|spec| scope.spawn(|| self.start_node(spec))).collect();
            starting
                .into_iter()
                .map(|start| start.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Fails, with the reason, on a machine where a kubelet cannot be given namespaces of its own.
    pub fn check_kubelets_can_run(&self) -> Result<()> {
        let probe = self.workspace().command(self.workspace().berth()).args([helper::COMMAND, "probe"]).output()?;
        ensure!(
            probe.status.success(),
            "{}",
            String::from_utf8_lossy(&probe.stderr).trim().trim_start_matches("error: ")
        );
        Ok(())
    }
}

impl Node {
    fn prepare(cluster: &Cluster, spec: NodeSpec) -> Result<Self> {
        let nodes = cluster.workspace().directory().join("nodes");
        let directory = nodes.join(&spec.name);
        fs::create_dir_all(nodes)?;
        fs::create_dir(&directory)
            .with_context(|| format!("cannot make the node {}; is the name taken?", spec.name))?;
        let paths = NodePaths {
            kubelet_dir: directory.join("kubelet"),
            sysfs: directory.join("host/sys"),
            config_file: directory.join("kubelet/config.yaml"),
            drop_ins: directory.join("kubelet/config.d"),
            static_pods: directory.join("manifests"),
            directory,
        };
        write_files(cluster, &spec, &paths)?;
        let kubelet = cluster.workspace().process(&format!("kubelet-{}", spec.name));
        let hosted = cluster.hosting().map(|hosting| Hosted::new(hosting.clone(), kubelet.clone()));
        let containers = Arc::new(ContainerRuntime::new((**cluster).clone(), hosted));
        Ok(Self {
            _runtime_server: grpc::serve(&paths.directory.join("cri.sock"), containers.clone())?,
            kubelet,
            paths,
            spec,
            containers,
            relays: Mutex::default(),
            plugins: Mutex::default(),
            unhealthy: watch::Sender::default(),
            dra_records: Arc::default(),
            cluster: cluster.clone(),
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn machine(&self) -> &Machine {
        &self.spec.machine
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn kubelet(&self) -> &Process {
        &self.kubelet
    }

    /// The Node object.
    pub fn object(&self) -> Result<Value> {
        self.cluster.get(&objects::node(self.name()))
    }

    /// Whether the kubelet resizes pods in place. If so, force-deleting a pod that has just started can crash it.
    pub fn resizes_in_place(&self) -> Result<bool> {
        let config: Value = serde_json::from_slice(&fs::read(&self.paths.config_file)?)?;
        Ok(config["featureGates"]["InPlacePodVerticalScaling"] != false)
    }

    /// Lays KubeletConfiguration fields over the config file. The kubelet reads them when it next starts.
    pub fn edit_settings(&self, settings: &Value) -> Result<()> {
        let mut config: Value = serde_json::from_slice(&fs::read(&self.paths.config_file)?)?;
        json_patch::merge(&mut config, settings);
        Ok(fs::write(&self.paths.config_file, format!("{config:#}"))?)
    }

    /// Starts the kubelet and every device plugin and DRA driver, and waits as [`Cluster::start_node`] does.
    pub fn start_kubelet(&self) -> Result<()> {
        self.publish_slices()?;
        self.start_kubelet_without_plugins()?;
        self.start_dra_drivers()?;
        let resources = self.machine().device_resources();
        resources.iter().try_for_each(|resource| self.register_plugin(resource))?;
        resources.iter().try_for_each(|resource| self.await_devices(resource))
    }

    pub fn start_kubelet_without_plugins(&self) -> Result<()> {
        let socket = self.pod_resources_socket();
        let _ = fs::remove_file(&socket);
        self.spawn_kubelet()?;
        self.cluster.wait_until(&format!("the node {}", self.name()), || {
            // After a restart the Node object is still Ready, so ask the kubelet too.
            if !socket.exists() || UnixStream::connect(self.plugin_directory().join("kubelet.sock")).is_err() {
                return Ok(false);
            }
            let node = self.cluster.find(&objects::node(self.name()))?.unwrap_or_default();
            Ok(objects::condition(&node, "Ready").is_some_and(|ready| ready["status"] == "True"))
        })
    }

    /// SIGKILL. Containers and checkpoints stay; the device plugins and DRA drivers stop.
    pub fn kill_kubelet(&self) {
        self.kubelet.kill();
        self.plugins.lock().clear();
        self.relays.lock().clear();
    }

    pub fn restart_kubelet(&self) -> Result<()> {
        self.kill_kubelet();
        self.start_kubelet()
    }

    /// Freezes the kubelet, which holds up its watch.
    pub fn pause(&self) -> Result<()> {
        self.kubelet.pause()
    }

    pub fn resume(&self) -> Result<()> {
        self.kubelet.resume()
    }

    /// Stops a device plugin, without waiting for the kubelet to notice.
    pub fn stop_plugin(&self, resource: &str) -> Result<()> {
        self.plugins.lock().remove(resource).map(drop).with_context(|| format!("no plugin for {resource} is running"))
    }

    /// Starts a device plugin, and waits until the Node object offers its healthy devices.
    pub fn start_plugin(&self, resource: &str) -> Result<()> {
        self.register_plugin(resource)?;
        self.await_devices(resource)
    }

    /// Tells the kubelet of a device's health, without waiting for it to notice.
    pub fn set_healthy(&self, device: &str, healthy: bool) -> Result<()> {
        ensure!(self.machine().devices.iter().any(|known| known.id == device), "there is no device {device}");
        self.unhealthy.send_if_modified(|ids| if healthy { ids.remove(device) } else { ids.insert(device.into()) });
        Ok(())
    }

    fn spawn_kubelet(&self) -> Result<()> {
        let (workspace, (ours, theirs)) = (self.cluster.workspace(), UnixStream::pair()?);
        let mut command = workspace.local_command(workspace.berth());
        command.args([helper::COMMAND, "kubelet"]).arg(&self.paths.directory).arg(self.cluster.address().to_string());
        let probe_ports = self.cluster.hosting().map_or(&[][..], |_| &PROBE_PORTS);
        command.args(self.cluster.hosting().map(|_| "--hosting"));
        command.arg(&self.cluster.programs().kubelet).arg("--").stdin(OwnedFd::from(theirs));
        command.args([
            "--config=/var/lib/kubelet/config.yaml".into(),
            format!("--kubeconfig={NODE_DIR}/kubeconfig"),
            format!("--hostname-override={}", self.name()),
            format!("--node-ip={NODE_ADDRESS}"),
        ]);
        command.args(&self.spec.flags).env("GOGC", "300");
        self.kubelet.spawn(command)?;
        for _ in 0..=probe_ports.len() {
            let listener = helper::receive_listener(&ours).with_context(|| {
                self.kubelet.kill();
                format!("cannot start a kubelet: {}", self.kubelet.log_tail(5))
            })?;
            self.relays.lock().push(relay::start(listener, &self.cluster)?);
        }
        Ok(())
    }

    fn register_plugin(&self, resource: &str) -> Result<()> {
        let devices: Vec<Device> = self.devices(resource).cloned().collect();
        ensure!(!devices.is_empty(), "the machine has no {resource}");
        let plugin = FakePlugin { devices, unhealthy: self.unhealthy.subscribe() };
        let server = plugin.start(&self.plugin_directory(), resource)?;
        self.plugins.lock().insert(resource.to_owned(), server);
        Ok(())
    }

    fn await_devices(&self, resource: &str) -> Result<()> {
        let healthy = self.devices(resource).filter(|device| !self.unhealthy.borrow().contains(&device.id)).count();
        self.cluster.wait_until(&format!("{} to offer {resource}", self.name()), || {
            // The Node object may still show what an earlier kubelet or plugin offered.
            let known = self.allocatable()?["devices"][resource].as_array().map_or(0, Vec::len);
            Ok(known == healthy && self.object()?["status"]["allocatable"][resource] == healthy.to_string().as_str())
        })
    }

    fn devices<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a Device> {
        self.machine().devices.iter().filter(move |device| device.resource == resource)
    }

    fn plugin_directory(&self) -> PathBuf {
        self.paths.kubelet_dir.join("device-plugins")
    }

    fn pod_resources_socket(&self) -> PathBuf {
        self.paths.kubelet_dir.join(crate::agent::pod_resources::SOCKET)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill_kubelet();
        let _ = fs::remove_dir_all(&self.paths.directory);
        let _ = self.cluster.delete(&objects::node(self.name()));
        if !self.spec.dra.is_empty() {
            let _ = self.delete_slices();
        }
        let pods = self.cluster.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", self.name()));
        for pod in pods.unwrap_or_default() {
            let _ = self.cluster.force_delete(&objects::pod_path(&pod));
        }
    }
}

fn write_files(cluster: &Cluster, spec: &NodeSpec, paths: &NodePaths) -> Result<()> {
    fs::create_dir_all(&paths.drop_ins)?;
    fs::create_dir(&paths.static_pods)?;
    // As kubeadm leaves it. The agent's pod covers this folder.
    fs::create_dir(paths.kubelet_dir.join("pki"))?;
    match &spec.archive {
        Some(archive) => dump::write(archive, &spec.machine, &paths.directory.join("host"))?,
        None => sysfs::write(&spec.machine, &paths.directory.join("host"))?,
    }
    if !spec.dra.is_empty() {
        fs::create_dir(paths.kubelet_dir.join("plugins_registry"))?;
        sysfs::write_pci(&spec.machine, &spec.dra, &paths.sysfs)?;
    }
    let config = spec.kubelet_config(cluster.programs().kubelet_minor_version()?);
    fs::write(&paths.config_file, format!("{config:#}"))?;
    let copy = |source: &Path, name| fs::copy(source, paths.directory.join(name));
    copy(cluster.kubeconfig(), "kubeconfig")?;
    copy(&cluster.pki().certificate, "serving.crt")?;
    copy(&cluster.pki().key, "serving.key")?;
    if cluster.hosting().is_some() {
        fs::hard_link(cluster.workspace().directory().join(HOSTS_FILE), paths.directory.join(HOSTS_FILE))?;
    }
    if !spec.labels.is_empty() {
        // A kubelet may not give itself every label, but it adopts a Node that is already there.
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": spec.name, "labels": spec.labels}}))?;
    }
    Ok(())
}
