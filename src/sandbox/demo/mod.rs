//! What `berth dev` does: start a cluster, submit the example Jobs, and show what becomes of them.

mod alignment;
mod gpu;
mod jobs;
mod numa;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::programs::directory_to_put_on_path;
use super::simulated::SimulatedNode;
use super::{Agent, Berth, Cluster, ClusterOptions, Node, NodeSpec, Process, Programs, Workspace, objects};
use crate::api::DEFAULT_NAMESPACE;

/// They taint a node that is cordoned or silent, and evict its pods.
const NODE_CONTROLLERS: &[&str] = &["node-lifecycle-controller", "taint-eviction-controller"];
const CLUSTER_QUEUE_CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterqueues.kueue.x-k8s.io";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// Two small nodes, and Jobs that fit their totals but not their NUMA nodes
    Numa,
    /// Two racks of GPU nodes, two teams, and a tenant's kubeconfig
    Gpu,
    /// A node with DRA drivers, and pods that want their GPUs beside their CPUs
    Dra,
}

impl Profile {
    fn nodes(self) -> Vec<NodeSpec> {
        match self {
            Self::Numa => numa::nodes(),
            Self::Gpu => gpu::nodes(),
            Self::Dra => alignment::nodes(),
        }
    }
}

pub struct Demo {
    pub profile: Profile,
    pub with_berth: bool,
    pub stay_up: bool,
    /// A Configuration that has been checked. The demonstration counts on the defaults, so it is then left out.
    pub config: Option<Value>,
}

/// The parts of the cluster that stop when they are dropped.
#[derive(Default)]
struct Running {
    agents: Vec<Agent>,
    nodes: Vec<Node>,
    simulated: Vec<SimulatedNode>,
    berth: Option<Berth>,
}

impl Demo {
    pub fn run(self, workspace: Arc<Workspace>, programs: Programs) -> Result<()> {
        print("Starting etcd and kube-apiserver");
        let options = ClusterOptions::new(workspace.berth());
        let cluster = Cluster::start_in(workspace, programs, &options)?;
        let mut running = Running::default();
        let outcome = self.start(&cluster, &mut running).and_then(|()| self.show(&cluster, &running));
        // With the API server gone first, nothing wastes time on tidying up inside it.
        cluster.workspace().close();
        outcome
    }

    fn config(&self) -> Option<Value> {
        self.config.clone().or_else(|| (self.profile == Profile::Dra).then(alignment::config))
    }

    fn start(&self, cluster: &Cluster, running: &mut Running) -> Result<()> {
        if self.with_berth {
            print("Starting berth");
            let config = self.config().map(|mut config| {
                // The sandbox's agents and tools look for berth there.
                config["namespace"] = DEFAULT_NAMESPACE.into();
                config.to_string()
            });
            let berth = running.berth.insert(cluster.start_berth(&config.unwrap_or_default())?);
            cluster.install_user_access(berth)?;
        }
        self.start_nodes(cluster, running)?;
        print("Starting kube-controller-manager and kube-scheduler");
        // Simulated nodes send no heartbeats.
        cluster.start_controller_manager_with(if running.simulated.is_empty() { NODE_CONTROLLERS } else { &[] })?;
        cluster.start_scheduler(&running.berth.as_ref().map(Berth::scheduler_config).transpose()?.unwrap_or_default())
    }

    fn start_nodes(&self, cluster: &Cluster, running: &mut Running) -> Result<()> {
        let specs = self.profile.nodes();
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        print(&format!("Starting the nodes {}", names.join(", ")));
        match cluster.check_kubelets_can_run().and_then(|()| cluster.start_nodes(specs.clone())) {
            Ok(nodes) => running.nodes = nodes,
            Err(error) => {
                cluster.workspace().check()?;
                ensure!(
                    self.profile == Profile::Numa,
                    "this profile needs real kubelets, which need Linux with user namespaces allowed: {error:#}"
                );
                print(&format!("\nNOTE: a real kubelet cannot run on this machine: {error:#}"));
                print("These nodes are SIMULATED: their verdicts come from berth's own model of the kubelet, so they");
                print("illustrate berth and prove nothing. Real kubelets need Linux with user namespaces allowed.");
                for spec in &specs {
                    running.simulated.push(SimulatedNode::start(cluster, spec, self.with_berth)?);
                }
            }
        }
        if self.with_berth {
            let steers = self.config().is_some_and(|config| config["berth"]["steerKubelet"] == true);
            for agent in running.nodes.iter().map(Node::prepare_agent) {
                let agent = if steers { agent.flag("--steer-kubelet") } else { agent };
                agent.start()?;
                running.agents.push(agent);
            }
        }
        Ok(())
    }

    fn show(&self, cluster: &Cluster, running: &Running) -> Result<()> {
        let version = objects::text(&cluster.get("/version")?["gitVersion"]).to_owned();
        let kind = if running.simulated.is_empty() { "real kubelets on made-up machines" } else { "simulated nodes" };
        print(&format!("\nKubernetes {version} is up, with {kind}; no container really runs."));
        let (description, queues, waiting_job) = match self.profile {
            Profile::Numa => (numa::DESCRIPTION, Some(numa::QUEUES), "job/train-6"),
            Profile::Gpu => (gpu::DESCRIPTION, Some(gpu::QUEUES), "-n vision job/ablation"),
            Profile::Dra => (alignment::DESCRIPTION, None, "job/train"),
        };
        print(description);
        let has_queues = cluster.find(CLUSTER_QUEUE_CRD)?.is_some();
        if let Some(queues) = queues.filter(|_| has_queues) {
            cluster.apply(queues)?;
        }
        match (self.with_berth, &self.config) {
            (_, None) => match self.profile {
                Profile::Numa if self.with_berth => numa::show_with_berth(cluster)?,
                Profile::Numa => numa::show_without_berth(cluster)?,
                Profile::Gpu => gpu::show(cluster)?,
                Profile::Dra => alignment::show(cluster, &running.nodes)?,
            },
            (_, Some(_)) => print("berth runs with your configuration. No Job was submitted."),
        }
        if !self.stay_up {
            return Ok(());
        }
        let tenant = (self.profile == Profile::Gpu && has_queues).then(|| gpu::add_tenant(cluster)).transpose()?;
        let dashboard = self.with_berth.then(|| start_dashboard(cluster)).transpose()?;
        self.explain_kubectl(cluster);
        if let Some(kubeconfig) = tenant {
            print(&format!("To act as a member of the team vision, use KUBECONFIG={}", quoted(&kubeconfig)));
        }
        if let Some((_, address)) = &dashboard {
            let why = if self.config.is_none() { format!(" and `berth why {waiting_job}`") } else { String::new() };
            print(&format!("Try `berth status`{why} there, or open the dashboard: {address}"));
        }
        loop {
            cluster.workspace().check()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn explain_kubectl(&self, cluster: &Cluster) {
        print("\nThe cluster stays up until you press Ctrl-C. In another terminal:\n");
        print(&format!("  export KUBECONFIG={}", quoted(cluster.kubeconfig())));
        // After `cargo run`, berth is no more on PATH than the cache's kubectl is.
        let programs = [cluster.programs().kubectl.as_path(), cluster.workspace().berth()];
        let directories: Vec<_> = programs.into_iter().filter_map(directory_to_put_on_path).map(quoted).collect();
        if !directories.is_empty() {
            print(&format!("  export PATH={}:\"$PATH\"", directories.join(":")));
        }
        let kinds = if self.with_berth { "workloads,nodereports" } else { "jobs" };
        let scope = if self.profile == Profile::Gpu { " -A" } else { "" };
        print(&format!(
            "  kubectl get pods,{kinds}{scope}\n\nThe logs are in {}",
            cluster.workspace().logs().display()
        ));
    }
}

/// Returns the process, and the address that it prints.
fn start_dashboard(cluster: &Cluster) -> Result<(Arc<Process>, String)> {
    let workspace = cluster.workspace();
    let process = workspace.process("dashboard");
    let mut command = workspace.berth_command();
    command.arg("dashboard").arg("--kubeconfig").arg(cluster.kubeconfig());
    process.spawn(command)?;
    let printed = || Some(process.log_text().split_inclusive('\n').find(|line| line.ends_with("/\n"))?.trim().into());
    let address = cluster.wait_for("the dashboard", || Ok(printed()))?;
    Ok((process, address))
}

/// Quotes a path as one word for a shell.
fn quoted(path: &Path) -> String {
    crate::api::shell::quoted(&path.to_string_lossy())
}

/// Unlike `println!`, this does not stop the cluster when standard output is closed.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
