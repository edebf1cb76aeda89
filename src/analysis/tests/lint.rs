use std::path::Path;

use serde_json::{Value, json};

use super::{NOW, job, kueue, manifests, node, queue, with};
use crate::analysis::lint::lint;
use crate::analysis::manifest::Severity;
use crate::loader::read_files;

const FILE: &str = "\
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: standard}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  queueingStrategy: StrictFIFO
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - name: cpu
              nominalQuota: 30
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: lab}
spec: {clusterQueue: research}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lab
spec:
  parallelism: 2
  template:
    spec:
      containers:
        - name: app
          resources:
            requests: {cpu: 5}
---
{apiVersion: v1, kind: Service, metadata: {name: other}, spec: {anything: goes}}
";

fn diagnostics(text: &str) -> Vec<String> {
    lint(manifests(text), None, NOW.parse().unwrap()).diagnostics.iter().map(ToString::to_string).collect()
}

fn check(text: &str, expected: &[&str]) {
    let found = diagnostics(text);
    assert!(found.len() == 1 && expected.iter().all(|words| found[0].contains(words)), "{expected:?} in {found:#?}");
}

#[test]
fn each_fault_is_named_once_with_its_line_and_a_way_out() {
    assert_eq!(diagnostics(FILE), [""; 0]);
    let cases: [(&str, &str, &[&str]); 16] = [
        (
            "nominalQuota",
            "nominalQouta",
            &["file:17: error: ClusterQueue research: spec.resourceGroups[0]", "did you mean nominalQuota?"],
        ),
        ("  queueingStrategy: StrictFIFO", "  cohort: all", &["file:10: error", "did you mean cohortName?"]),
        (
            "  queueingStrategy: StrictFIFO",
            "  withinClusterQueue: Never",
            &["file:10: error", "it belongs under preemption"],
        ),
        ("StrictFIFO", "StrictFifo", &["file:10: error", "did you mean StrictFIFO?"]),
        ("nominalQuota: 30", "nominalQuota: 30GB", &["file:17: error", "30GB"]),
        ("nominalQuota: 30", "nominalQuota: 30\n              borrowingLimit: 1", &["file:18: error", "cohort"]),
        ("[cpu]", "[cpu, memory]", &["file:12: error", "each flavor must list every resource"]),
        (
            "- name: standard",
            "- name: standart",
            &["file:14: error", "no ResourceFlavor standart; did you mean standard?"],
        ),
        ("clusterQueue: research", "clusterQueue: elsewhere", &["file:22: warning", "unless the cluster has it"]),
        ("  namespaceSelector: {}\n", "", &["file:8: warning", "no namespace may use this queue"]),
        ("queue-name: lab", "queue-name: labs", &["file:29: error", "did you mean lab?"]),
        ("queue-name", "queue_name", &["file:29: warning", "did you mean kueue.x-k8s.io/queue-name?"]),
        ("parallelism: 2", "parallelism: \"2\"", &["file:31: error", "without quotes"]),
        ("requests:", "request:", &["file:37: error", "did you mean requests?"]),
        (
            "parallelism: 2",
            "parallelism: 7",
            &["file:24: error: Job team/train", "gives at most 30 and it needs 35 cpu"],
        ),
        ("{cpu: 5}", "{cpu: 5, memory: 1Gi}", &["file:24: error", "has no quota for memory"]),
    ];
    for (right, wrong, expected) in cases {
        check(&FILE.replacen(right, wrong, 1), expected);
    }
}

#[test]
fn faults_across_objects_and_in_other_kinds() {
    let cohort = |name, parent| kueue("Cohort", name, json!({"parentName": parent}));
    let cycle = diagnostics(&json!([cohort("a", "b"), cohort("b", "a"), cohort("below", "a")]).to_string());
    assert!(
        cycle.len() == 2 && cycle[0].contains("error: Cohort a: spec.parentName: the cohorts form a cycle: a > b > a"),
        "{cycle:?}"
    );

    let minimum = json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "9"}}});
    let on_pods =
        json!({"metadata": {"labels": null}, "spec": {"template": {"metadata": job("a", "main", 1, 1)["metadata"]}}});
    let config =
        json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "berth": {"shadow": 3}});
    let cases: [(Vec<Value>, &str); 6] = [
        (
            vec![with(job("a", "main", 2, 1), minimum)],
            "error: Job team/a: metadata.annotations[kueue.x-k8s.io/job-min-parallelism]",
        ),
        (vec![with(job("a", "main", 1, 1), on_pods)], "put it on the job itself"),
        (
            [node("n", "r"), vec![job("a", "main", 1, 9)]].concat(),
            "warning: Job team/a: no present node can ever hold this pod",
        ),
        (vec![kueue("ClusterQeue", "a", json!({}))], "did you mean ClusterQueue?"),
        (vec![kueue("Cohort", "Capital", json!({}))], "metadata.name: \"Capital\" is not valid"),
        (vec![config], "error: Configuration: berth.shadow"),
    ];
    for (objects, words) in cases {
        check(&json!([queue("main", 30, json!({})), objects].concat()).to_string(), &[words]);
    }
}

#[test]
fn the_examples_have_no_errors_and_the_install_has_none() {
    let paths = [
        "examples/queueing/borrowing",
        "examples/queueing/job-cap",
        "examples/queueing/reclaim",
        "examples/backfill",
        "examples/demo",
        "examples/gpu",
        "examples/history",
        "examples/topology",
        "examples/job-kind",
        "deploy/berth.yaml",
    ];
    for path in paths {
        let manifests = read_files(&[Path::new(env!("CARGO_MANIFEST_DIR")).join(path)], "default").unwrap();
        let result = lint(manifests, None, NOW.parse().unwrap());
        assert!(
            result.checked > 0 && result.diagnostics.iter().all(|it| it.severity != Severity::Error),
            "{:#?}",
            result.diagnostics
        );
    }
}
