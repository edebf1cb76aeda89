//! Replays what real kubelets did with random pods on made-up machines. `tests/data/README.md` has the format.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

use crate::kubelet::AdmitResult;
use crate::kubelet::scenario::{Op, Replay, Scenario, ScenarioStep};

#[derive(Debug, Default, PartialEq)]
struct Tally {
    scenarios: u32,
    /// By `admitted`, or the kubelet's reason.
    verdicts: BTreeMap<String, u32>,
    /// Verdicts that the model said could go either way.
    uncertain: u32,
    /// Rejections that the model foresaw, and for which it said that the kubelet could give several reasons.
    unsure_reasons: u32,
}

fn replay_all(gzipped: &[u8], kubelet_version: &str) -> Tally {
    let mut tally = Tally::default();
    for line in BufReader::new(GzDecoder::new(gzipped)).lines() {
        let recorded: Value = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(recorded["kubelet_version"], kubelet_version);
        let scenario = Scenario::deserialize(&recorded).unwrap();
        let mut replay = Replay::new(&scenario.to_report().unwrap(), scenario.allocatable_totals().unwrap()).unwrap();
        for (index, step) in scenario.steps.iter().enumerate() {
            let context = format!("scenario {}, step {index}", recorded["id"]);
            if step.op == Op::Add {
                check_verdict(&replay, step, recorded["steps"][index]["reason"].as_str(), &mut tally, &context);
            }
            // Given the kubelet's random device picks, the CPUs, memory blocks and free memory must be the same.
            assert_eq!(replay.apply(step), Ok(None), "{context}");
        }
        tally.scenarios += 1;
    }
    tally
}

fn check_verdict(replay: &Replay, step: &ScenarioStep, rejection: Option<&str>, tally: &mut Tally, context: &str) {
    assert_eq!(step.admitted, Some(rejection.is_none()), "{context}");
    *tally.verdicts.entry(rejection.unwrap_or("admitted").into()).or_default() += 1;
    match (replay.predict(&step.facts().unwrap()), rejection) {
        (AdmitResult::Admit(allocation), None) => {
            assert_eq!(allocation.contradicts(&step.seen().unwrap().unwrap()), None, "{context}");
        }
        (AdmitResult::Reject(reason), Some(actual)) if reason.is_kubelet_reason_sure() => {
            assert_eq!(reason.kubelet_reason().as_deref(), Some(actual), "{context}: {reason}");
        }
        (AdmitResult::Reject(_), Some(_)) => tally.unsure_reasons += 1,
        (AdmitResult::Uncertain(_), _) => tally.uncertain += 1,
        (predicted, actual) => panic!("{context}: predicted {predicted:?}, but the kubelet's rejection was {actual:?}"),
    }
}

fn verdicts<const N: usize>(counts: [(&str, u32); N]) -> BTreeMap<String, u32> {
    counts.into_iter().map(|(verdict, count)| (verdict.into(), count)).collect()
}

#[test]
fn the_model_agrees_with_kubelet_1_34() {
    let tally = replay_all(include_bytes!("../../../tests/data/kubelet-verdicts/verdicts.jsonl.gz"), "v1.34.3");
    let verdicts = verdicts([
        ("admitted", 1171),
        ("TopologyAffinityError", 468),
        ("UnexpectedAdmissionError", 43),
        ("SMTAlignmentError", 40),
        ("OutOfcpu", 6),
    ]);
    assert_eq!(tally, Tally { scenarios: 48, verdicts, uncertain: 0, unsure_reasons: 0 });
}

#[test]
fn the_model_agrees_with_kubelet_1_36() {
    let tally = replay_all(include_bytes!("../../../tests/data/kubelet-verdicts/verdicts-1.36.jsonl.gz"), "v1.36.2");
    let verdicts = verdicts([
        ("admitted", 410),
        ("TopologyAffinityError", 82),
        ("UnexpectedAdmissionError", 34),
        ("SMTAlignmentError", 11),
        ("OutOfcpu", 3),
    ]);
    assert_eq!(tally, Tally { scenarios: 18, verdicts, uncertain: 0, unsure_reasons: 0 });
}

#[test]
fn the_model_agrees_with_kubelet_1_33() {
    let tally = replay_all(include_bytes!("../../../tests/data/kubelet-verdicts/verdicts-1.33.jsonl.gz"), "v1.33.4");
    let verdicts = verdicts([
        ("admitted", 432),
        ("TopologyAffinityError", 91),
        ("UnexpectedAdmissionError", 59),
        ("SMTAlignmentError", 13),
        ("OutOfcpu", 3),
        ("OutOfmemory", 2),
    ]);
    assert_eq!(tally, Tally { scenarios: 12, verdicts, uncertain: 0, unsure_reasons: 0 });
}

#[test]
fn the_model_agrees_with_kubelet_1_35() {
    let tally = replay_all(include_bytes!("../../../tests/data/kubelet-verdicts/verdicts-1.35.jsonl.gz"), "v1.35.6");
    let verdicts = verdicts([
        ("admitted", 279),
        ("TopologyAffinityError", 36),
        ("UnexpectedAdmissionError", 27),
        ("OutOfcpu", 4),
        ("SMTAlignmentError", 3),
        ("OutOfmemory", 1),
    ]);
    // The uncertain ones depend on the rule for device hints, which the version does not tell.
    assert_eq!(tally, Tally { scenarios: 7, verdicts, uncertain: 8, unsure_reasons: 0 });
}

#[test]
fn the_model_agrees_with_kubelet_1_36_3() {
    let tally = replay_all(include_bytes!("../../../tests/data/kubelet-verdicts/verdicts-1.36.3.jsonl.gz"), "v1.36.3");
    let verdicts = verdicts([
        ("admitted", 208),
        ("TopologyAffinityError", 45),
        ("UnexpectedAdmissionError", 40),
        ("SMTAlignmentError", 4),
        ("OutOfcpu", 3),
    ]);
    assert!(tally.uncertain + tally.unsure_reasons < 8, "{tally:?}");
    assert_eq!((tally.scenarios, tally.verdicts), (6, verdicts));
}
