//! The lines that `berth predict` reads and writes: a node, what happened on it, and a pod to ask about.

mod format;
mod replay;
mod setup;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use self::format::{BadScenario, ListedResources, Op, ScenarioResult, ScenarioStep};
pub use self::replay::Replay;
use self::setup::{ScenarioKubelet, ScenarioMachine};
use super::{AdmitResult, might_pin};
use crate::api::node_report::{MemoryTable, NumaNode, Report};
use crate::api::quantity::ResourceList;
use crate::model::reason::KubeletCause;
use crate::model::resources::is_hugepages;
use crate::model::{Name, Resources};

/// The node is given either as `machine`, `kubelet` and `allocatable`, or as `report`.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a scenario object")]
pub struct Scenario {
    pub id: Option<Value>,
    kubelet_version: Option<Name>,
    machine: Option<ScenarioMachine>,
    kubelet: Option<ScenarioKubelet>,
    allocatable: Option<ListedResources>,
    report: Option<Report>,
    node_allocatable: ResourceList,
    pub steps: Vec<ScenarioStep>,
}

impl Scenario {
    /// The verdict on the last step's pod, once the earlier steps have happened.
    pub fn answer(&self) -> Result<ScenarioResult, BadScenario> {
        let Some((question, history)) = self.steps.split_last().filter(|(last, _)| last.op == Op::Add) else {
            return Err(BadScenario::new("steps", "the last step must be an add: the pod to ask about"));
        };
        let pod = question.facts().map_err(|error| error.in_step(history.len()))?;
        let report = self.to_report()?;
        let mut replay = match Replay::new(&report, self.allocatable_totals()?) {
            Ok(replay) => replay,
            Err(reason)
                if matches!(reason.cause(), KubeletCause::BadReport(_)) && report.first_read_problem().is_none() =>
            {
                return Err(BadScenario::new(if self.report.is_some() { "report" } else { "machine" }, reason));
            }
            Err(reason) if might_pin(&report, &pod.shape) => {
                return Ok(ScenarioResult::new(self.id.clone(), &AdmitResult::Uncertain(reason)));
            }
            Err(_) => Replay::of_totals(self.allocatable_totals()?),
        };
        for (index, step) in history.iter().enumerate() {
            replay.apply(step).map_err(|error| error.in_step(index))?;
        }
        Ok(ScenarioResult::new(self.id.clone(), &replay.predict(&pod)))
    }

    pub fn allocatable_totals(&self) -> Result<Resources, BadScenario> {
        Resources::parse(&self.node_allocatable)
            .map_err(|error| BadScenario::new(format_args!("node_allocatable.{}", error.resource), error.source))
    }

    pub fn to_report(&self) -> Result<Report, BadScenario> {
        if let Some(report) = &self.report {
            return Ok(report.clone());
        }
        let missing = |key| BadScenario::new(key, "missing; give machine, kubelet and allocatable, or else report");
        let hardware = self.machine.as_ref().ok_or_else(|| missing("machine"))?;
        let settings = self.kubelet.as_ref().ok_or_else(|| missing("kubelet"))?.to_settings();
        let allocatable = self.allocatable.as_ref().ok_or_else(|| missing("allocatable"))?;

        let mut nodes = hardware.numa_nodes()?;
        if settings.memory_policy == "Static" {
            self.add_memory(&mut nodes, allocatable)?;
        }
        Ok(Report {
            kubelet_version: self.kubelet_version.clone().unwrap_or_default(),
            settings,
            numa_nodes: nodes.into_values().collect(),
            reserved_cpus: hardware.cpus().without(&allocatable.cpus.iter().copied().collect()),
            devices: hardware.pools(allocatable),
            ..Report::default()
        })
    }

    fn add_memory(
        &self,
        nodes: &mut BTreeMap<u32, NumaNode>,
        allocatable: &ListedResources,
    ) -> Result<(), BadScenario> {
        // Only the Node shows page sizes of which there is no page.
        let page_sizes = self.node_allocatable.keys().filter(|name| is_hugepages(name));
        let empty: BTreeMap<_, _> = page_sizes.map(|name| (name.clone(), MemoryTable::default())).collect();
        for node in nodes.values_mut() {
            node.memory = empty.clone();
        }
        for (index, block) in allocatable.memory.iter().enumerate() {
            let node = block.numa.first().filter(|_| block.numa.len() == 1).and_then(|id| nodes.get_mut(id));
            let node = node.ok_or_else(|| {
                BadScenario::new(format_args!("allocatable.memory[{index}].numa"), "must be one of the NUMA nodes")
            })?;
            node.memory.insert(block.kind.clone(), MemoryTable { allocatable: block.bytes, free: block.bytes });
        }
        Ok(())
    }
}

/// One line for `berth predict` that repeats a prediction. Of the pod's `spec` it keeps only names and resources.
pub fn snapshot(report: &Report, node_allocatable: &Resources, spec: &Value) -> String {
    let mut slim = only(spec, &["resources", "overhead"]);
    for list in ["initContainers", "containers"] {
        if let Some(containers) = spec.get(list).and_then(Value::as_array) {
            let containers =
                containers.iter().map(|container| only(container, &["name", "resources", "restartPolicy"]));
            slim.insert(list.into(), containers.map(Value::Object).collect());
        }
    }
    let question = json!({"op": "add", "pod": "question", "spec": slim});
    json!({"report": report, "node_allocatable": node_allocatable.to_list(), "steps": [question]}).to_string()
}

fn only(object: &Value, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|key| Some((key.to_string(), object.get(key)?.clone()))).collect()
}
