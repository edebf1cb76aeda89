//! The lines that `berth predict` reads and writes: a node, what happened on it, and a pod to ask about.

mod format;
mod replay;
mod setup;

use serde_json::{Map, Value, json};

pub use self::format::{BadScenario, ListedResources, Op, Scenario, ScenarioResult, ScenarioStep};
pub use self::replay::Replay;
use super::{AdmitResult, might_pin};
use crate::api::node_report::Report;
use crate::model::Resources;
use crate::model::reason::KubeletCause;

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
            Err(reason) if matches!(reason.cause(), KubeletCause::BadReport(_)) && report.problems.is_empty() => {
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
        Ok(ScenarioResult::new(self.id.clone(), &replay.ask(&pod)))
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
