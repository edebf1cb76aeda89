//! One scenario: a fresh kubelet, pods that come and go, and the model beside it.

use std::collections::{BTreeMap, BTreeSet};

use super::pods::PodSource;
use super::{DifferentialPlan, DifferentialResults, chance, oracle, setups};
use anyhow::{Context, Result, anyhow};
use berth::api::node_report::{Report, ReportedPodState};
use berth::api::pod::PodView;
use berth::kubelet::scenario::{Replay, Scenario, ScenarioStep};
use berth::kubelet::{AdmitResult, Kubelet};
use berth::model::pod::PodFacts;
use berth::model::reason::KubeletCause;
use berth::sandbox::{Agent, Cluster, Node};
use fastrand::Rng;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

/// No pod is sent that would keep the kubelet busy for longer.
const MAX_SEARCH_SECONDS: f64 = 1.0;

pub struct DifferentialRun<'a> {
    node: &'a Node,
    agent: Option<Agent>,
    force_deletes: bool,
    model: Replay,
    /// The stored pods that run, by their name in the scenario.
    running: BTreeMap<String, Value>,
    scenario: Value,
    steps: Vec<Value>,
    tally: &'a Mutex<DifferentialResults>,
}

/// Returns the scenario as it was played.
pub fn play(
    cluster: &Cluster,
    plan: &DifferentialPlan,
    index: u64,
    tally: &Mutex<DifferentialResults>,
) -> Result<Value> {
    let mut rng = Rng::with_seed(plan.seed << 32 | index);
    let minor = cluster.programs().kubelet_minor_version()?;
    let given = plan.nodes.get(index as usize).cloned();
    let spec = given.unwrap_or_else(|| setups::draw(&mut rng, index, &format!("s{}-{index}", plan.seed)));
    let spec = setups::modelled_in(minor, spec);
    let (source, settings) = (PodSource::new(&spec, minor), spec.settings.clone());
    let node = cluster.start_node(spec)?;
    // An agent that starts after devices have failed never learns where they are.
    let (with_agent, agent_first) = (index.checked_rem(plan.agent_every) == Some(0), rng.bool());
    let early = (with_agent && agent_first).then(|| node.start_agent()).transpose()?;
    break_devices(&mut rng, &node)?;
    let late = (with_agent && !agent_first).then(|| node.start_agent()).transpose()?;

    let mut run = DifferentialRun::new(&node, &settings, early.or(late), tally)?;
    for number in 0..plan.adds {
        let spec = run.next_pod(&mut rng, &source)?;
        run.add(&format!("p{number}"), &spec)?;
    }
    run.scenario["steps"] = run.steps.into();
    Ok(run.scenario)
}

fn break_devices(rng: &mut Rng, node: &Node) -> Result<()> {
    let (share, mut healthy) = (if chance(rng, 0.25) { 0.3 } else { 0.0 }, BTreeMap::<_, usize>::new());
    for device in &node.machine().devices {
        let works = !chance(rng, share);
        *healthy.entry(device.resource.as_str()).or_default() += usize::from(works);
        node.set_healthy(&device.id, works)?;
    }
    node.cluster().wait_until("the devices' health", || {
        let allocatable = &node.object()?["status"]["allocatable"];
        Ok(healthy.iter().all(|(resource, count)| allocatable[resource].as_str() == Some(&count.to_string())))
    })
}

impl<'a> DifferentialRun<'a> {
    pub fn new(
        node: &'a Node,
        settings: &Value,
        agent: Option<Agent>,
        tally: &'a Mutex<DifferentialResults>,
    ) -> Result<Self> {
        let scenario = oracle::describe(node, settings)?;
        let parsed = Scenario::deserialize(&scenario)?;
        let model = Replay::new(&parsed.to_report()?, parsed.allocatable_totals()?).map_err(|why| anyhow!("{why}"))?;
        let force_deletes = !node.resizes_in_place()?;
        Ok(Self { node, agent, force_deletes, model, running: BTreeMap::new(), scenario, steps: Vec::new(), tally })
    }

    /// Makes room now and then, and steers towards a mix of verdicts on pods that mostly fit the node as a whole.
    fn next_pod(&mut self, rng: &mut Rng, source: &PodSource) -> Result<Value> {
        let (wants_admission, any) = (chance(rng, 0.4), chance(rng, 0.04));
        let mut make_room = chance(rng, 0.12);
        loop {
            if make_room && let Some(name) = rng.choice(self.running.keys()).cloned() {
                self.delete(&name)?;
            }
            let mut fallback = None;
            for _ in 0..if wants_admission { 12 } else { 48 } {
                let spec = source.draw(rng);
                let pod = facts(&spec)?;
                let by_managers = self.model.kubelet().predict(&pod.shape);
                if let AdmitResult::Uncertain(why) = &by_managers
                    && matches!(why.cause(), KubeletCause::SpreadHangs { .. } | KubeletCause::SlowHintSearch { .. })
                {
                    self.tally.lock().would_hang += 1;
                    continue;
                }
                if self.model.kubelet().hint_search_seconds(&pod.shape) > MAX_SEARCH_SECONDS {
                    continue;
                }
                let admitted = matches!(by_managers, AdmitResult::Admit(_));
                if any || (self.model.fits_totals(&pod) && admitted == wants_admission) {
                    return Ok(spec);
                }
                if self.running.is_empty() || (admitted && self.model.fits_totals(&pod)) {
                    fallback = Some(spec);
                }
            }
            match fallback {
                Some(spec) => return Ok(spec),
                None => make_room = true,
            }
        }
    }

    pub fn delete(&mut self, name: &str) -> Result<()> {
        oracle::delete(self.node, &self.running.remove(name).context("no such pod")?, self.force_deletes)?;
        self.record(json!({"op": "delete", "pod": name})).map(drop)
    }

    /// Returns the step, which tells what the kubelet did.
    pub fn add(&mut self, name: &str, spec: &Value) -> Result<Value> {
        let pod = facts(spec)?;
        let predicted = self.model.predict(&pod);
        let from_report = self.settled_report()?.map(|report| {
            Kubelet::from_report(&report)
                .map(|kubelet| self.model.predict_with(&kubelet, &pod))
                .map_err(|why| anyhow!("{why}"))
        });
        let from_report = from_report.transpose()?;

        let (step, stored) = oracle::add(self.node, name, spec)?;
        let uid = stored["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        if step["admitted"] == true {
            self.running.insert(name.into(), stored);
        }
        let mut faults: Vec<_> = difference(&predicted, &step)?.into_iter().collect();
        if let Some(verdict) = &from_report {
            faults.extend(difference(verdict, &step)?.map(|fault| format!("from the report: {fault}")));
            if let (AdmitResult::Admit(grant), Some(report)) = (verdict, self.settled_report()?)
                && let Some(held) = report.pods.get(uid.as_str())
            {
                faults.extend(grant.contradicts(held).map(|fault| format!("in the next report: {fault}")));
            }
        }
        let outcome = step["reason"].as_str().unwrap_or("admitted").to_owned();
        faults.extend(self.record(step.clone())?.map(|fault| format!("given the device picks: {fault}")));

        let mut tally = self.tally.lock();
        *tally.verdicts.entry(outcome).or_default() += 1;
        tally.uncertain += u64::from(matches!(predicted, AdmitResult::Uncertain(_)));
        tally.from_reports += u64::from(from_report.is_some());
        if !faults.is_empty() {
            let line = format!("{} {name}: {}", self.node.name(), faults.join("; "));
            eprintln!("disagreement: {line}");
            tally.disagreements.push(line);
        }
        Ok(step)
    }

    fn record(&mut self, step: Value) -> Result<Option<String>> {
        let difference = self.model.apply(&ScenarioStep::deserialize(&step)?)?;
        self.steps.push(step);
        Ok(difference)
    }

    /// The agent's report, once it shows the pods that run and the devices that work.
    fn settled_report(&self) -> Result<Option<Report>> {
        let Some(agent) = &self.agent else { return Ok(None) };
        let pods = self.running.values().map(PodView::deserialize).collect::<Result<Vec<_>, _>>()?;
        let expected: BTreeSet<_> =
            pods.iter().filter(|pod| pod.is_always_reported()).filter_map(|pod| pod.metadata.uid.as_deref()).collect();
        let working = self.node.allocatable()?["devices"].take();
        let report = self.node.cluster().wait_for(&format!("the report of {}", self.node.name()), || {
            let report = Report::deserialize(&agent.report()?["spec"])?;
            let live = report.pods.iter().filter(|(_, pod)| pod.state != ReportedPodState::Ended);
            let settled = live.clone().all(|(_, pod)| pod.state == ReportedPodState::Admitted)
                && live.map(|(uid, _)| &**uid).eq(expected.iter().copied())
                && report.problems.is_empty()
                && report.devices.iter().all(|(resource, pool)| {
                    let healthy = pool.devices.iter().filter(|device| device.healthy).count();
                    healthy == working[resource.as_str()].as_array().map_or(0, Vec::len)
                });
            Ok(settled.then_some(report))
        });
        report.map(Some)
    }
}

fn facts(spec: &Value) -> Result<PodFacts> {
    Ok(PodFacts::parse(&Deserialize::deserialize(spec)?, None)?)
}

/// How the step, which tells what the kubelet did, differs from a prediction.
fn difference(predicted: &AdmitResult, step: &Value) -> Result<Option<String>> {
    let actual = step["reason"].as_str();
    // Of several page sizes and devices that are short, the kubelet names one at random.
    let is_scalar = |reason: &str| reason.starts_with("OutOfhugepages") || reason.contains('/');
    Ok(match (predicted, actual) {
        (AdmitResult::Uncertain(_), _) => None,
        (AdmitResult::Admit(grant), None) => {
            ScenarioStep::deserialize(step)?.seen()?.and_then(|seen| grant.contradicts(&seen))
        }
        (AdmitResult::Admit(_), Some(_)) => Some(format!("predicted admission, but: {}", step["message"])),
        (AdmitResult::Reject(why), None) => Some(format!("admitted, though predicted: {why}")),
        (AdmitResult::Reject(why), Some(actual)) => {
            let expected = why.kubelet_reason().unwrap_or_default();
            let agrees =
                expected == actual || !why.is_kubelet_reason_sure() || (is_scalar(&expected) && is_scalar(actual));
            (!agrees).then(|| format!("predicted {expected} ({why}), but: {}", step["message"]))
        }
    })
}
