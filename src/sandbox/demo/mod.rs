//! What `berth dev` does: start a cluster, submit the example Jobs, and show what becomes of them.

mod jobs;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::jobs::{DemoJobState, JobRow};
use super::simulated::SimulatedNode;
use super::{Agent, Berth, Cluster, ClusterOptions, Node, NodeSpec, Process, Programs, Workspace, objects};

const QUEUES: &str = include_str!("../../../examples/demo/queues.yaml");
const JOBS: &str = include_str!("../../../examples/demo/jobs.yaml");
const OVER_QUOTA: &str = include_str!("../../../examples/demo/over-quota.yaml");
const NODES: [&str; 2] = ["node-a", "node-b"];
const JOB_COUNT: usize = 6;
/// One for each NUMA node.
const JOBS_THAT_FIT: usize = 4;

pub struct Demo {
    pub with_berth: bool,
    pub stay_up: bool,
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

    fn start(&self, cluster: &Cluster, running: &mut Running) -> Result<()> {
        if self.with_berth {
            print("Starting berth");
            running.berth = Some(cluster.start_berth("")?);
        }
        print("Starting kube-controller-manager and kube-scheduler");
        cluster.start_controller_manager()?;
        cluster
            .start_scheduler(&running.berth.as_ref().map(Berth::scheduler_config).transpose()?.unwrap_or_default())?;

        print(&format!("Starting the nodes {}", NODES.join(" and ")));
        match cluster.check_kubelets_can_run().and_then(|()| cluster.start_nodes(NODES.map(NodeSpec::small))) {
            Ok(nodes) => running.nodes = nodes,
            Err(error) => {
                cluster.workspace().check()?;
                print(&format!("\nNOTE: a real kubelet cannot run on this machine: {error:#}"));
                print("These nodes are SIMULATED: their verdicts come from berth's own model of the kubelet, so they");
                print("illustrate berth and prove nothing. Real kubelets need Linux with user namespaces allowed.");
                for name in NODES {
                    running.simulated.push(SimulatedNode::start(cluster, &NodeSpec::small(name), self.with_berth)?);
                }
            }
        }
        if self.with_berth {
            running.agents = running.nodes.iter().map(Node::start_agent).collect::<Result<_>>()?;
        }
        Ok(())
    }

    fn show(&self, cluster: &Cluster, running: &Running) -> Result<()> {
        let version = objects::text(&cluster.get("/version")?["gitVersion"]).to_owned();
        let kind = if running.simulated.is_empty() { "real kubelets on made-up machines" } else { "simulated nodes" };
        print(&format!("\nKubernetes {version} is up, with {kind}; no container really runs."));
        print("Each node has two NUMA nodes, with 7 and 8 CPUs to give, and the policy single-numa-node.");
        if self.with_berth { show_with_berth(cluster) } else { show_without_berth(cluster) }?;
        if !self.stay_up {
            return Ok(());
        }
        let dashboard = self.with_berth.then(|| start_dashboard(cluster)).transpose()?;
        self.explain_kubectl(cluster);
        if let Some((_, address)) = &dashboard {
            print(&format!("Try `berth status` and `berth why job/train-6` there, or open the dashboard: {address}"));
        }
        loop {
            cluster.workspace().check()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn explain_kubectl(&self, cluster: &Cluster) {
        print("\nThe cluster stays up until you press Ctrl-C. In another terminal:\n");
        print(&format!("  export KUBECONFIG={}", quoted(cluster.kubeconfig())));
        if let Some(directory) = cluster.programs().directory_to_put_on_path() {
            print(&format!("  export PATH={}:\"$PATH\"", quoted(directory)));
        }
        let kinds = if self.with_berth { "workloads,nodereports" } else { "jobs" };
        print(&format!("  kubectl get pods,{kinds}\n\nThe logs are in {}", cluster.workspace().logs().display()));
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

fn show_with_berth(cluster: &Cluster) -> Result<()> {
    print("\nSubmitting six Jobs of 5 CPUs, then one of 2, to a queue with a quota of 30 CPUs\n");
    cluster.apply(QUEUES)?;
    cluster.apply(JOBS)?;
    let admitted = |rows: &[JobRow]| rows.iter().filter(|row| row.has_pod).count();
    await_rows(cluster, "the Jobs to get quota", |rows| admitted(rows) == JOB_COUNT)?;
    cluster.apply(OVER_QUOTA)?;
    let rows = await_rows(cluster, "every Job to run or to say why not", |rows| is_settled(rows, JOBS_THAT_FIT))?;
    print(&jobs::table(&rows));

    let first = rows.iter().find(|row| row.state == DemoJobState::Running).context("no Job is running")?;
    print(&format!("\nDeleting {}, which frees its NUMA node and its quota\n", first.name));
    cluster.delete(&format!("{}/{}", objects::jobs("default"), first.name))?;
    let rows = await_rows(cluster, "waiting Jobs to start", |rows| is_settled(rows, JOBS_THAT_FIT + 1))?;
    print(&jobs::table(&rows));
    print(&format!("\nPods rejected by a kubelet: {}. Compare with: berth dev --without-berth", rejected(&rows)));
    Ok(())
}

fn show_without_berth(cluster: &Cluster) -> Result<()> {
    print("\nSubmitting six Jobs of 5 CPUs, without berth\n");
    cluster.apply(JOBS)?;
    let decided = |row: &JobRow| matches!(row.state, DemoJobState::Running | DemoJobState::Rejected);
    let rows = await_rows(cluster, "the kubelets' verdicts", |rows| rows.iter().all(decided))?;
    print(&jobs::table(&rows));
    print(&format!("\nPods rejected by a kubelet: {}. The scheduler counted only each node's total.", rejected(&rows)));
    Ok(())
}

fn await_rows(cluster: &Cluster, what: &str, is_done: impl Fn(&[JobRow]) -> bool) -> Result<Vec<JobRow>> {
    let mut rows = Vec::new();
    let outcome = cluster.wait_until(what, || {
        rows = jobs::read(cluster)?;
        Ok(is_done(&rows))
    });
    outcome.with_context(|| format!("the demonstration stopped here:\n{}\n", jobs::table(&rows))).map(|()| rows)
}

fn is_settled(rows: &[JobRow], running: usize) -> bool {
    let is_explained = |row: &JobRow| match row.state {
        DemoJobState::Running => !row.cpus.is_empty(),
        // Its first event may only say that the nodes are busy admitting other pods.
        DemoJobState::Pending => row.why.contains("NUMA"),
        DemoJobState::Queued | DemoJobState::Rejected => !row.why.is_empty(),
    };
    rows.iter().filter(|row| row.state == DemoJobState::Running).count() == running && rows.iter().all(is_explained)
}

fn rejected(rows: &[JobRow]) -> usize {
    rows.iter().map(|row| row.rejected_pods).sum()
}

/// Quotes a path as one word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Unlike `println!`, this does not stop the cluster when standard output is closed.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
