//! Bursts of pods with claims, with churn and kills, judged from what the kubelets and the DRA drivers report.
//!
//! `benches/soak` includes this file, for the full length.

#![allow(dead_code, reason = "the test runs one mode, and some figures are only printed")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use berth::sandbox::dra::{self, DraDevice, LocatedBy};
use berth::sandbox::objects::{self, items, text};
use berth::sandbox::{Agent, Berth, Cluster, ClusterOptions, Machine, Node, NodeSpec};
use fastrand::Rng;
use serde_json::{Value, json};

const NAMESPACE: &str = "default";
const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
/// The name, the class and the count.
const TEMPLATES: [(&str, &str, u32); 3] = [("gpu", GPU, 1), ("gpus", GPU, 2), ("nic", NIC, 1)];
const BURST_PER_NODE: usize = 9;
/// With the API server's own limit lowered to match, a kill costs 15 s instead of 45.
const REQUEST_TIMEOUT: &str = "--request-timeout=10s";
const QUIET: Duration = Duration::from_secs(1);
/// How long nothing may happen before a pod that has a place counts as left waiting: a takeover, and the scheduler's
/// longest back-off, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Stock,
    Berth,
    Steered,
}

pub struct Plan {
    pub mode: Mode,
    pub seed: u64,
    pub pods: usize,
    pub nodes: usize,
    pub kills: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    created: usize,
    /// Those whose claims a driver has prepared.
    pub started: usize,
    started_with_single: usize,
    misaligned: usize,
    rejected: BTreeSet<String>,
    given_twice: Vec<String>,
    /// Claims that stayed allocated without a bound pod, or were there after the last pod.
    claims_left_over: BTreeSet<String>,
    /// Pods that waited while some NUMA node had their CPUs and devices.
    waited_with_a_place: usize,
    /// Those of them for which the kubelet would have chosen that NUMA node, or could be made to.
    pub wrongly_waiting: BTreeSet<String>,
    pub berth_kills: usize,
    agent_restarts: usize,
    /// berth's own counters, added up over its restarts.
    counters: BTreeMap<String, f64>,
}

impl Tally {
    /// Without steering, a pod that ends just before an admission can misalign it, which the promise leaves out. It also
    /// leaves out a pod that waits after a kill of berth, so only the benchmark fails for `wrongly_waiting`.
    pub fn faults(&self, mode: Mode) -> Vec<&'static str> {
        let checks = [
            (mode == Mode::Steered && self.misaligned > 0, "pods were misaligned"),
            (!self.rejected.is_empty(), "a kubelet rejected pods"),
            (!self.given_twice.is_empty(), "devices went to two pods"),
            (!self.claims_left_over.is_empty(), "claims were left over"),
        ];
        checks.into_iter().filter(|(failed, _)| *failed && mode != Mode::Stock).map(|(_, fault)| fault).collect()
    }
}

/// CPUs, GPUs and NICs.
type Amounts = [usize; 3];

struct Soak<'a> {
    agents: Vec<Agent>,
    nodes: Vec<Node>,
    berth: Option<Berth>,
    cluster: Cluster,
    plan: &'a Plan,
    /// Apart from the pods' own generator, so that every mode gets the same pods.
    chaos: Rng,
    /// Of each pod that asks for a single NUMA node.
    needs: BTreeMap<String, Amounts>,
    waited: BTreeSet<String>,
    tally: Tally,
}

/// Two NUMA nodes of 24 CPUs, 6 GPUs and 3 NICs, under `single-numa-node` in either scope.
fn node(index: usize) -> NodeSpec {
    let way = [LocatedBy::PciAddress, LocatedBy::StandardAttribute][index / 2 % 2];
    // Their events would be most of the API server's work.
    let quiet = json!({"nodeStatusUpdateFrequency": "2s", "eventRecordQPS": 1, "eventBurst": 1});
    let scope = ["container", "pod"][index % 2];
    NodeSpec::small(&format!("n{index}"))
        .machine(Machine::builder().cores_per_numa(24).build())
        .settings(json!({"topologyManagerScope": scope}))
        .settings(quiet)
        .dra(DraDevice::located_by(way, GPU, &[6, 6]))
        .dra(DraDevice::located_by(LocatedBy::VendorAttribute, NIC, &[3, 3]))
}

pub fn run(plan: &Plan, options: ClusterOptions) -> Result<Tally> {
    let cluster = Cluster::start(&ClusterOptions { api_server_flags: vec![REQUEST_TIMEOUT.into()], ..options })?;
    let steers = plan.mode == Mode::Steered;
    let config = json!({
        "leaderElection": {"leaseDuration": "10s", "renewDeadline": "8s", "retryPeriod": "1s"},
        "berth": {"bindDeadlineSeconds": 11, "steerKubelet": steers},
    });
    let berth = (plan.mode != Mode::Stock).then(|| cluster.start_berth(&config.to_string())).transpose()?;
    cluster.start_controller_manager()?;
    cluster.start_scheduler(&berth.as_ref().map(Berth::scheduler_config).transpose()?.unwrap_or_default())?;
    let nodes = cluster.start_nodes((0..plan.nodes).map(node))?;
    let agent = |node: &Node| if steers { node.prepare_agent().flag("--steer-kubelet") } else { node.prepare_agent() };
    let agents: Vec<_> = nodes.iter().filter(|_| berth.is_some()).map(agent).collect();
    agents.iter().try_for_each(Agent::start)?;
    for (name, class, count) in TEMPLATES {
        cluster.create(&dra::templates(NAMESPACE), &dra::claim_template(name, &[(class, count)]))?;
    }
    let (needs, waited, tally) = Default::default();
    let mut soak =
        Soak { agents, nodes, berth, cluster, plan, chaos: Rng::with_seed(!plan.seed), needs, waited, tally };

    let (mut rng, burst, began) = (Rng::with_seed(plan.seed), BURST_PER_NODE * plan.nodes, Instant::now());
    for (round, first) in (0..plan.pods).step_by(burst).enumerate() {
        let pods = (first..plan.pods.min(first + burst)).map(|index| soak.pod(&mut rng, index)).collect();
        soak.round(round, pods)?;
        soak.read_drivers();
        let Tally { created, started, misaligned, .. } = &soak.tally;
        eprintln!(
            "{:?} after {:.0?}: {created} created, {started} started, {misaligned} misaligned",
            plan.mode,
            began.elapsed()
        );
    }
    soak.read_counters()?;
    // One request for all would outlast the lowered timeout on a busy machine.
    for pod in soak.pods()? {
        soak.cluster.delete(&objects::pod_path(&pod))?;
    }
    let claims = || soak.cluster.list(&dra::claims(NAMESPACE));
    if soak.cluster.wait_until("the claims to go", || Ok(claims()?.is_empty())).is_err() {
        let left = claims()?;
        soak.tally.claims_left_over.extend(left.iter().map(name_of));
    }
    soak.read_drivers();
    Ok(soak.tally)
}

fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"]).to_owned()
}

impl Soak<'_> {
    /// One in eight is an ordinary pod with a GPU, whose pick berth may have given to another.
    fn pod(&mut self, rng: &mut Rng, index: usize) -> Value {
        let name = format!("p{index}");
        if rng.u32(0..8) == 0 {
            return objects::pod(&name, dra::with_claims(json!({"containers": [{"name": "app"}]}), &["gpu"]));
        }
        let cpus = [1, 2, 2, 4, 4, 4, 6, 8, 12][rng.usize(..9)];
        let (gpus, nics) = (1 + usize::from(rng.u32(0..4) == 0), usize::from(rng.u32(0..3) == 0));
        let templates = [["gpu", "gpus"][gpus - 1], "nic"];
        let mut pod = objects::pod(&name, dra::with_claims(objects::guaranteed(cpus), &templates[..1 + nics]));
        let stop_seconds = ["0", "0", "0", "1"][rng.usize(..4)];
        pod["metadata"]["annotations"] = json!({"berth.dev/numa": "single", objects::STOP_SECONDS: stop_seconds});
        self.needs.insert(name, [cpus as usize, gpus, nics]);
        pod
    }

    fn round(&mut self, round: usize, burst: Vec<Value>) -> Result<()> {
        let mut running = self.pods()?;
        running.retain(|pod| pod["status"]["phase"] == "Running");
        self.chaos.shuffle(&mut running);
        // Half end just before the burst, and most of the rest during it.
        running.split_off(running.len() / 2).iter().try_for_each(|pod| self.end(pod))?;
        running.truncate(running.len() * 3 / 4);
        for (index, pod) in burst.iter().enumerate() {
            self.cluster.create(&objects::pods(NAMESPACE), pod)?;
            self.tally.created += 1;
            if let Some(ending) = running.pop_if(|_| index % 2 == 1) {
                self.end(&ending)?;
            }
        }
        if self.plan.kills && self.berth.is_some() {
            self.kill_something(round)?;
        }
        self.settle()?;
        for pod in self.pods()? {
            let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"));
            if has_ended || (pod["spec"]["nodeName"].is_null() && self.chaos.bool()) {
                self.cluster.force_delete(&objects::pod_path(&pod))?;
            }
        }
        Ok(())
    }

    fn end(&mut self, pod: &Value) -> Result<()> {
        let node = self.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name());
        match (self.chaos.u32(0..4), node) {
            (0, Some(node)) => node.finish_pod(pod, 0),
            (1, _) => self.cluster.force_delete(&objects::pod_path(pod)).map(drop),
            _ => self.cluster.delete(&objects::pod_path(pod)).map(drop),
        }
    }

    /// While the burst is being placed.
    fn kill_something(&mut self, round: usize) -> Result<()> {
        if round % 7 == 1 {
            let is_under_way = |claim: &Value| {
                let owner = text(&claim["status"]["reservedFor"][0]["name"]).trim_start_matches('p');
                owner.parse::<usize>().is_ok_and(|index| index >= round * BURST_PER_NODE * self.plan.nodes)
            };
            let claims = || self.cluster.list(&dra::claims(NAMESPACE));
            self.cluster.wait_until("the burst's first allocation", || Ok(claims()?.iter().any(is_under_way)))?;
            self.tally.berth_kills += 1;
            self.read_counters()?;
            self.berth.iter().try_for_each(Berth::restart)?;
        }
        if round % 3 == 2 {
            self.tally.agent_restarts += 1;
            let agent = &self.agents[self.chaos.usize(..self.agents.len())];
            // An agent that steers is a device plugin, whose death just before an admission fails the pod.
            if self.plan.mode == Mode::Steered {
                agent.stop()?;
            }
            agent.restart()?;
        }
        Ok(())
    }

    /// Waits until nothing moves, no pod that must start is waiting, and no claim is allocated in vain.
    fn settle(&mut self) -> Result<()> {
        let (mut seen, mut since) = (BTreeSet::new(), Instant::now());
        loop {
            std::thread::sleep(QUIET / 2);
            self.cluster.workspace().check()?;
            let pods = self.pods()?;
            let (bound, waiting): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod["spec"]["nodeName"].is_string());
            let names: BTreeSet<_> = bound.iter().map(|pod| name_of(pod)).collect();
            if names != seen {
                (seen, since) = (names, Instant::now());
            }
            let is_moving =
                |pod: &&Value| pod["status"]["phase"] == "Pending" || pod["metadata"]["deletionTimestamp"].is_string();
            let is_overdue = since.elapsed() > PATIENCE;
            if let Some(pod) = bound.iter().copied().find(is_moving) {
                anyhow::ensure!(since.elapsed() < 2 * PATIENCE, "this pod neither starts nor ends: {pod}");
                continue;
            }
            if since.elapsed() < QUIET {
                continue;
            }
            let claims = self.cluster.list(&dra::claims(NAMESPACE))?;
            let is_in_vain = |claim: &&Value| {
                let owner = text(&claim["metadata"]["ownerReferences"][0]["name"]);
                let runs = |pod: &&Value| pod["metadata"]["name"] == owner && pod["status"]["phase"] == "Running";
                claim["status"]["allocation"].is_object() && !bound.iter().any(runs)
            };
            let in_vain: Vec<_> = claims.iter().filter(is_in_vain).map(name_of).collect();
            let free = self.nodes.iter().map(|node| free_on(node, &claims)).collect::<Result<Vec<_>>>()?;
            let waiting: Vec<_> = waiting.into_iter().map(name_of).collect();
            let must_start: Vec<_> = waiting.iter().filter(|pod| self.must_start(pod, &free)).cloned().collect();
            if is_overdue || (in_vain.is_empty() && must_start.is_empty()) {
                self.tally.claims_left_over.extend(in_vain);
                for name in must_start {
                    let events = self.cluster.kubectl(&["events", "--for", &format!("pod/{name}")]).unwrap_or_default();
                    let pod = self.cluster.get(&format!("{}/{name}", objects::pods(NAMESPACE)))?;
                    let (said, annotations) = (&pod["status"]["conditions"], &pod["metadata"]["annotations"]);
                    self.tally.wrongly_waiting.insert(format!("{name}: {said} {annotations} {events}"));
                }
                let has_place = |need: &Amounts| free.iter().flatten().any(|free| covers(free, need));
                self.waited.extend(waiting.into_iter().filter(|pod| self.needs.get(pod).is_some_and(has_place)));
                self.tally.waited_with_a_place = self.waited.len();
                return Ok(());
            }
        }
    }

    fn must_start(&self, pod: &str, free: &[[Amounts; 2]]) -> bool {
        free.iter().any(|node| match (self.needs.get(pod), self.plan.mode) {
            (None, _) => node.iter().any(|numa| numa[1] > 0),
            (Some(need), Mode::Steered) => node.iter().any(|numa| covers(numa, need)),
            // Left to itself, the kubelet takes the first NUMA node with enough CPUs.
            (Some(need), _) => node.iter().find(|numa| numa[0] >= need[0]).is_some_and(|numa| covers(numa, need)),
        })
    }

    /// Also notes those that a kubelet has rejected.
    fn pods(&mut self) -> Result<Vec<Value>> {
        let pods = self.cluster.list(&objects::pods(NAMESPACE))?;
        let describe = |pod: &Value| format!("{}: {}", name_of(pod), pod["status"]["message"]);
        self.tally.rejected.extend(pods.iter().filter(|pod| objects::has_failed(pod)).map(describe));
        Ok(pods)
    }

    fn read_drivers(&mut self) {
        let records: Vec<_> = self.nodes.iter().map(Node::dra_records).collect();
        let started = || records.iter().flat_map(|node| &node.pods);
        let single = || started().filter(|(key, _)| key.split('/').any(|name| self.needs.contains_key(name)));
        let misaligned = single().filter(|(_, pod)| !pod.is_aligned()).count();
        // A pod whose CPUs the kubelet did not list would pass for aligned.
        let judged = single().filter(|(_, pod)| !pod.cpu_numa_nodes.is_empty()).count();
        (self.tally.started, self.tally.started_with_single, self.tally.misaligned) =
            (started().count(), judged, misaligned);
        self.tally.given_twice = records.iter().flat_map(|node| node.given_twice.clone()).collect();
    }

    fn read_counters(&mut self) -> Result<()> {
        let Some(berth) = &self.berth else { return Ok(()) };
        let wanted = ["berth_gate_decisions", "berth_claim", "berth_alignments", "berth_predictions"];
        berth.add_counters(&wanted, &mut self.tally.counters)
    }
}

fn covers(free: &Amounts, need: &Amounts) -> bool {
    free.iter().zip(need).all(|(free, need)| free >= need)
}

/// On each NUMA node: by the kubelet's own lists, and the stored claims.
fn free_on(node: &Node, claims: &[Value]) -> Result<[Amounts; 2]> {
    let (allocatable, pods) = (node.allocatable()?, node.pod_resources()?);
    let held: Vec<_> = pods.as_object().into_iter().flatten().flat_map(|(_, pod)| items(&pod["app"]["cpus"])).collect();
    let mut free = [Amounts::default(); 2];
    for cpu in &node.machine().cpus {
        let id = json!(cpu.id);
        free[cpu.numa as usize][0] += usize::from(items(&allocatable["cpus"]).contains(&id) && !held.contains(&&id));
    }
    let results = || claims.iter().flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]));
    for device in node.dra_devices() {
        let is_taken = results().any(|result| result["pool"] == node.name() && result["device"] == device.name);
        free[device.numa as usize][if device.driver == GPU { 1 } else { 2 }] += usize::from(!is_taken);
    }
    Ok(free)
}
