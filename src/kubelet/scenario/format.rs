//! The JSON shapes of a scenario's steps and of its answer.

use std::collections::BTreeMap;
use std::fmt::Display;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::cpu_set::MAX_CPUS;
use crate::api::meta::null_as_default;
use crate::api::node_report::{MemoryBlock, ReportedAllocation, ReportedPod};
use crate::api::pod::PodSpecView;
use crate::kubelet::AdmitResult;
use crate::model::pod::PodFacts;
use crate::model::selector::NodeRequirement;
use crate::model::{Name, Resolvability};

/// A holding as the pod-resources API lists it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedResources {
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "null_as_default")]
    pub cpus: Vec<u32>,
    #[serde(skip_serializing_if = "LiteMap::is_empty", deserialize_with = "null_as_default")]
    pub devices: LiteMap<Name, Vec<Name>>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "null_as_default")]
    pub memory: Vec<MemoryBlock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Add,
    Delete,
}

#[derive(Debug, Deserialize)]
pub struct ScenarioStep {
    pub op: Op,
    pub pod: Name,
    pub spec: Option<PodSpecView>,
    pub admitted: Option<bool>,
    pub assigned: Option<BTreeMap<Name, ListedResources>>,
    pub init_assigned: Option<BTreeMap<Name, ListedResources>>,
    /// By kind, then NUMA node in order of id.
    pub free_memory: Option<BTreeMap<Name, Vec<u64>>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct BadScenario {
    pub field: String,
    pub problem: String,
}

#[derive(Debug, Default, Serialize)]
pub struct ScenarioResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    assigned: Option<BTreeMap<Name, ListedResources>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    numa_nodes: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    never: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl BadScenario {
    pub(super) fn new(field: impl Display, problem: impl Display) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }

    pub(super) fn in_step(self, index: usize) -> Self {
        Self { field: format!("steps[{index}].{}", self.field), ..self }
    }
}

impl ScenarioStep {
    /// Without what depends on the node's labels and runtime, which a scenario does not give.
    pub fn facts(&self) -> Result<PodFacts, BadScenario> {
        let spec = self.spec.as_ref().ok_or_else(|| BadScenario::new("spec", "an add needs the pod's spec"))?;
        if spec.containers.is_empty() {
            return Err(BadScenario::new("spec.containers", "a pod needs at least one container"));
        }
        let facts = PodFacts::parse(spec, None).map_err(|error| {
            BadScenario::new(format_args!("spec.{}.{}", error.field, error.source.resource), error.source.source)
        })?;
        let node_requirement = NodeRequirement::of(&PodSpecView::default());
        Ok(PodFacts { node_requirement, strict_groups: false, needed_features: Vec::new(), ..facts })
    }

    /// What the pod was seen to hold, if the step says.
    pub fn seen(&self) -> Result<Option<ReportedPod>, BadScenario> {
        let Some(assigned) = &self.assigned else { return Ok(None) };
        let inits = self.init_assigned.iter().flatten().map(|(name, listed)| (name, listed, true));
        let all = inits.chain(assigned.iter().map(|(name, listed)| (name, listed, false)));
        let containers = all.map(|(name, ListedResources { cpus, devices, memory }, init)| {
            if let Some(cpu) = cpus.iter().find(|cpu| **cpu >= MAX_CPUS) {
                return Err(BadScenario::new(format!("assigned.{name}.cpus"), format!("there is no CPU {cpu}")));
            }
            let cpus = cpus.iter().copied().collect();
            Ok((name.clone(), ReportedAllocation { init, cpus, devices: devices.clone(), memory: memory.clone() }))
        });
        Ok(Some(ReportedPod { containers: containers.collect::<Result<_, _>>()?, ..ReportedPod::default() }))
    }
}

impl From<ReportedAllocation> for ListedResources {
    fn from(ReportedAllocation { cpus, devices, memory, .. }: ReportedAllocation) -> Self {
        Self { cpus: cpus.iter().collect(), devices, memory }
    }
}

impl ScenarioResult {
    pub(super) fn new(id: Option<Value>, verdict: &AdmitResult) -> Self {
        let blank = Self { id, ..Self::default() };
        match verdict {
            AdmitResult::Admit(allocation) => {
                let lasting = allocation.holdings().filter(|(_, holding)| !holding.init);
                Self {
                    verdict: "admit",
                    assigned: Some(lasting.map(|(name, holding)| (name.clone(), holding.into())).collect()),
                    numa_nodes: Some(allocation.numa_nodes().iter().collect()),
                    exact: Some(allocation.is_exact()),
                    ..blank
                }
            }
            AdmitResult::Reject(reason) => Self {
                verdict: "reject",
                reason: reason.kubelet_reason(),
                exact: Some(reason.is_kubelet_reason_sure()),
                never: Some(reason.resolvability() == Resolvability::Never),
                message: Some(reason.to_string()),
                ..blank
            },
            AdmitResult::Uncertain(reason) => Self { verdict: "uncertain", message: Some(reason.to_string()), ..blank },
        }
    }
}
