//! One soak: rounds of a burst of pods, with others ending meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::leftovers::Leftovers;
use super::{Args, nodes};
use anyhow::Result;
use berth::sandbox::{Agent, Berth, Cluster, ClusterOptions, Node, objects};
use fastrand::Rng;
use serde_json::Value;

pub const NAMESPACE: &str = "default";
const BURST: usize = 40;
/// With the API server's own limit lowered to match, a kill costs 15 s instead of 45.
const REQUEST_TIMEOUT: &str = "--request-timeout=10s";
const CONFIG: &str = "
leaderElection: {leaseDuration: 5s, renewDeadline: 4s, retryPeriod: 1s}
berth: {bindDeadlineSeconds: 11}
";
const QUIET: Duration = Duration::from_millis(1500);

#[derive(Debug, Default)]
pub struct Tally {
    created: usize,
    bound: usize,
    /// By the kubelet's reason.
    pub rejected: BTreeMap<String, usize>,
    berth_kills: usize,
    agent_kills: usize,
    pub leftovers: Leftovers,
    /// berth's own counters, added up over its restarts.
    counters: BTreeMap<String, f64>,
}

struct Soak {
    agents: Vec<Agent>,
    nodes: Vec<Node>,
    berth: Option<Berth>,
    cluster: Cluster,
    /// Apart from the pods' own generator, so that both schedulers get the same pods.
    chaos: Rng,
    counted: BTreeSet<String>,
    tally: Tally,
}

pub fn soak(args: &Args, scheduler: &str) -> Result<Tally> {
    let (logs, api_server_flags) = (Some(args.logs.join(scheduler)), vec![REQUEST_TIMEOUT.to_owned()]);
    let cluster = Cluster::start(&ClusterOptions { logs, api_server_flags, ..ClusterOptions::new(&args.berth) })?;
    let berth = (scheduler == "berth").then(|| cluster.start_berth(CONFIG)).transpose()?;
    cluster.start_scheduler(&berth.as_ref().map(Berth::scheduler_config).transpose()?.unwrap_or_default())?;
    let nodes = cluster.start_nodes(nodes::nodes())?;
    let agents = nodes.iter().filter(|_| berth.is_some()).map(Node::start_agent).collect::<Result<_>>()?;
    let (mut pods, chaos) = (Rng::with_seed(args.seed), Rng::with_seed(!args.seed));
    let mut soak = Soak { agents, nodes, berth, cluster, chaos, counted: BTreeSet::new(), tally: Tally::default() };

    for first in (0..args.pods).step_by(BURST) {
        let names = first..args.pods.min(first + BURST);
        soak.round(names.map(|index| nodes::pod(&mut pods, &format!("p{index}"))).collect(), !args.no_kills)?;
        let Tally { created, bound, rejected, .. } = &soak.tally;
        eprintln!("{scheduler}: {created} created, {bound} bound, {} rejected", rejected.values().sum::<usize>());
    }
    soak.read_counters()?;
    Ok(soak.tally)
}

impl Soak {
    fn round(&mut self, burst: Vec<Value>, may_kill: bool) -> Result<()> {
        let mut running = self.pods()?;
        running.retain(|pod| pod["status"]["phase"] == "Running");
        self.chaos.shuffle(&mut running);
        // Half end before the burst, so that it finds free capacity, and a third during it.
        running.split_off(running.len() / 2).iter().try_for_each(|pod| self.end(pod))?;
        running.truncate(running.len() * 2 / 3);
        let kill_at = self.chaos.usize(BURST / 2..BURST);
        for (index, pod) in burst.iter().enumerate() {
            self.cluster.create(&objects::pods(NAMESPACE), pod)?;
            self.tally.created += 1;
            if let Some(ending) = running.pop_if(|_| index % 2 == 1) {
                self.end(&ending)?;
            }
            if may_kill && index == kill_at {
                self.kill_something()?;
            }
        }
        loop {
            self.settle()?;
            let pods = self.pods()?;
            if self.berth.is_none() || self.tally.leftovers.check(&self.cluster, &self.nodes, &pods)? {
                return self.clear_away();
            }
        }
    }

    fn end(&mut self, pod: &Value) -> Result<()> {
        let node = self.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name());
        match (self.chaos.u32(0..4), node) {
            (0, Some(node)) => node.finish_pod(pod, 0),
            (1, _) => self.cluster.force_delete(&objects::pod_path(pod)).map(drop),
            _ => self.cluster.delete(&objects::pod_path(pod)).map(drop),
        }
    }

    fn kill_something(&mut self) -> Result<()> {
        if self.berth.is_none() {
            return Ok(());
        }
        if self.chaos.u32(0..2) == 0 {
            self.tally.agent_kills += 1;
            self.agents[self.chaos.usize(..self.agents.len())].restart()?;
        }
        if self.chaos.u32(0..6) == 0 {
            self.tally.berth_kills += 1;
            self.read_counters()?;
            self.berth.iter().try_for_each(Berth::restart)?;
        }
        Ok(())
    }

    /// Waits until every bound pod has its verdict, none is ending, and none has been bound for a moment.
    fn settle(&mut self) -> Result<()> {
        let (cluster, mut last) = (self.cluster.clone(), (self.tally.bound, Instant::now()));
        cluster.wait_until("the pods to settle", || {
            let moving = |pod: &Value| {
                let starting = pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Pending";
                starting || pod["metadata"]["deletionTimestamp"].is_string()
            };
            if self.pods()?.iter().any(moving) || self.tally.bound != last.0 {
                last = (self.tally.bound, Instant::now());
            }
            Ok(last.1.elapsed() > QUIET)
        })
    }

    /// Removes the pods that have ended, and half of those that wait.
    fn clear_away(&mut self) -> Result<()> {
        for pod in self.pods()? {
            let ended = matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"));
            if ended || (pod["spec"]["nodeName"].is_null() && self.chaos.bool()) {
                self.cluster.force_delete(&objects::pod_path(&pod))?;
            }
        }
        Ok(())
    }

    /// Lists the pods, and counts each one's verdict once.
    fn pods(&mut self) -> Result<Vec<Value>> {
        let pods = self.cluster.list(&objects::pods(NAMESPACE))?;
        for pod in pods.iter().filter(|pod| pod["status"]["startTime"].is_string()) {
            if self.counted.insert(objects::pod_path(pod)) {
                self.tally.bound += 1;
                if objects::has_failed(pod) {
                    let reason = pod["status"]["reason"].as_str().unwrap_or_default();
                    *self.tally.rejected.entry(reason.to_owned()).or_default() += 1;
                }
            }
        }
        Ok(pods)
    }

    fn read_counters(&mut self) -> Result<()> {
        let Some(berth) = &self.berth else { return Ok(()) };
        let wanted = ["berth_gate_decisions", "berth_gate_hold_seconds_count", "berth_pod_wakes", "berth_predictions"];
        berth.add_counters(&wanted, &mut self.tally.counters)
    }
}
