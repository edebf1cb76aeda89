//! Replays what the real Kueue 0.19.2 did with random queues and Jobs. `tests/data/README.md` has the format.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fixture::{QueueingFixture, job};

const FAIR_SHARING: &str = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}";
/// As long as the recording let each step settle.
const STEP_SECONDS: u64 = 3;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scenario {
    fair_sharing: bool,
    flavors: Vec<String>,
    cohorts: BTreeMap<String, Value>,
    queues: BTreeMap<String, Value>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    submit: Option<SubmittedJob>,
    finish: Option<usize>,
    /// The flavor of each Job that runs after the step.
    running: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct SubmittedJob {
    name: String,
    queue: String,
    priority: i32,
    pods: u32,
    requests: Value,
}

fn read(recording: &[u8]) -> Vec<Scenario> {
    let lines = BufReader::new(GzDecoder::new(recording)).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

/// The index of the first step after which other Jobs run than under Kueue, or on other flavors.
fn first_difference(scenario: &Scenario) -> Option<usize> {
    let mut fixture = QueueingFixture::with_config(if scenario.fair_sharing { FAIR_SHARING } else { "" });
    for flavor in &scenario.flavors {
        fixture.apply("ResourceFlavor", flavor, json!({"spec": {"nodeLabels": {"pool": flavor}}}));
    }
    for (name, spec) in &scenario.cohorts {
        fixture.apply("Cohort", name, json!({"spec": spec}));
    }
    for (name, spec) in &scenario.queues {
        fixture.apply("ClusterQueue", name, json!({"spec": spec}));
        fixture.apply("LocalQueue", name, json!({"spec": {"clusterQueue": name}}));
    }
    for (index, step) in scenario.steps.iter().enumerate() {
        if let Some(SubmittedJob { name, queue, priority, pods, requests }) = &step.submit {
            let workload = job(name, queue, 0).requests(requests.clone()).priority(*priority);
            fixture.submit(workload.pod_set(json!({"count": pods})));
        }
        let running: Vec<_> = fixture.running().into_iter().map(String::from).collect();
        if let Some(number) = step.finish.filter(|_| !running.is_empty()) {
            fixture.finish(&running[number % running.len()]);
        }
        fixture.wait(STEP_SECONDS);
        let recorded = step.running.iter().map(|(job, flavor)| (job.as_str(), flavor.as_str())).collect();
        if fixture.placed() != recorded {
            return Some(index);
        }
    }
    None
}

/// Each scenario that differs, as its line number and the index of the step.
fn differences(scenarios: &[Scenario]) -> Vec<(usize, usize)> {
    (1..).zip(scenarios).filter_map(|(line, scenario)| Some((line, first_difference(scenario)?))).collect()
}

#[test]
fn classic_preemption_decides_as_kueue_did() {
    let scenarios = read(include_bytes!("../../../tests/data/kueue-verdicts/classic.jsonl.gz"));
    assert_eq!(scenarios.len(), 50);
    assert_eq!(differences(&scenarios), []);
}

#[test]
fn fair_sharing_decides_as_kueue_did() {
    let scenarios = read(include_bytes!("../../../tests/data/kueue-verdicts/fair-sharing.jsonl.gz"));
    assert_eq!(scenarios.len(), 25);
    // That step is a race for the quota that the first of two victims frees, and Kueue itself does not repeat it.
    assert_eq!(differences(&scenarios), [(16, 16)]);
}
