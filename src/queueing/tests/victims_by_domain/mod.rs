//! Preemption under a Topology.

mod brute_force;
mod cluster;

use serde_json::{Value, json};

use self::cluster::{GPU, GpuCluster, gpu_job};
use super::fixture::group;
use crate::api::kueue::{HOSTNAME_LABEL, condition};

const FAIR_SHARING: &str = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}";

fn reclaims() -> Value {
    json!({"preemption": {"reclaimWithinCohort": "Any"}})
}

/// Queue `b` fills the nodes with one-GPU jobs, dealt out in turn. Job `j2-0` is the oldest on NUMA node 2.
fn scattered(config: &str, nodes: usize, lent: usize) -> GpuCluster {
    let mut cluster = GpuCluster::new(config, nodes);
    cluster.queue("a", lent, reclaims());
    cluster.queue("b", 8 * nodes - lent, reclaims());
    for turn in 0..4 {
        for numa_node in 0..2 * nodes {
            cluster.run(&format!("j{numa_node}-{turn}"), "b", 0, 1, &[numa_node]);
        }
    }
    cluster
}

fn jobs_of(numa_nodes: impl IntoIterator<Item = usize>) -> Vec<String> {
    let jobs = numa_nodes.into_iter().flat_map(|numa_node| (0..4).map(move |turn| format!("j{numa_node}-{turn}")));
    let mut jobs: Vec<_> = jobs.collect();
    jobs.sort();
    jobs
}

#[test]
fn a_lender_takes_back_the_numa_node_whose_jobs_are_the_newest() {
    for config in ["", FAIR_SHARING] {
        let mut cluster = scattered(config, 2, 8);
        cluster.submit(gpu_job("w", "a", 1, 4));
        assert_eq!(cluster.evicted(), jobs_of([3]), "{config}");
        assert_eq!(cluster.fixture.condition("j3-0", condition::PREEMPTED), "True InCohortReclamation");
        cluster.finish_preemption("w", jobs_of([3]), config);
    }
}

#[test]
fn victims_free_a_whole_domain_of_each_level() {
    let slices = json!({"unconstrained": true, "podSetSliceRequiredTopology": HOSTNAME_LABEL, "podSetSliceSize": 2});
    for (pods, request, numa_nodes) in [
        (2, json!({"required": HOSTNAME_LABEL}), 62..64),
        (4, json!({"required": "rack"}), 60..64),
        (5, json!({"preferred": "rack"}), 59..64),
        (6, slices, 58..64),
    ] {
        let mut cluster = scattered("", 32, 4 * pods);
        cluster.submit(gpu_job("w", "a", pods, 4).pod_set(json!({"topologyRequest": request})));
        assert_eq!(cluster.evicted(), jobs_of(numa_nodes), "{request}");
    }
}

#[test]
fn the_one_node_that_the_policies_can_free_is_found_among_many() {
    let mut cluster = GpuCluster::new("", 40);
    cluster.queue("a", 4, reclaims());
    for queue in ["b", "c"] {
        cluster.queue(queue, 158, json!({}));
    }
    // Each queue borrows 2 GPUs, and only the oldest two NUMA nodes have jobs of both.
    for numa_node in 0..80 {
        for turn in 0..4 {
            let queue = ["b", "c"][if numa_node < 2 { turn } else { numa_node } % 2];
            cluster.run(&format!("j{numa_node}-{turn}"), queue, 0, 1, &[numa_node]);
        }
    }
    cluster.submit(gpu_job("w", "a", 1, 4));
    assert_eq!(cluster.evicted(), jobs_of([1]));
}

#[test]
fn where_little_is_borrowed_the_nodes_that_need_the_fewest_victims_are_freed() {
    let mut cluster = GpuCluster::new("", 40);
    cluster.queue("a", 32, reclaims());
    cluster.queue("b", 288, json!({}));
    for numa_node in 0..80 {
        for turn in 0..if numa_node < 8 { 1 } else { 4 } {
            cluster.run(&format!("j{numa_node}-{turn}"), "b", 0, 1, &[numa_node]);
        }
    }
    cluster.submit(gpu_job("w", "a", 8, 4));
    assert_eq!(cluster.evicted(), Vec::from_iter((0..8).map(|numa_node| format!("j{numa_node}-0"))));
}

#[test]
fn a_second_flavor_is_tried_if_no_victims_make_room_in_the_first() {
    let mut cluster = GpuCluster::new("", 2);
    let own = json!({"withinClusterQueue": "LowerPriority"});
    cluster.fixture.queue("a", "", json!({"preemption": own, "resourceGroups": [group(GPU, "x=8 y=8")]}));
    for (flavor, host) in [("x", "n0000"), ("y", "n0001")] {
        cluster.add_flavor(flavor, json!({HOSTNAME_LABEL: host}));
    }
    cluster.run_in("x", "high", "a", 9, 2, &[0, 1]);
    cluster.run_in("x", "low", "a", 0, 2, &[0, 1]);
    cluster.run_in("y", "whole", "a", 0, 4, &[2, 3]);
    cluster.submit(gpu_job("w", "a", 1, 4).priority(5));
    assert_eq!(cluster.evicted(), ["whole"]);
    cluster.finish_preemption("w", vec!["whole".into()], "");
}

#[test]
fn rules_between_pods_count_in_the_choice() {
    for (rule, key, victims) in
        [("podAntiAffinity", "rack", &["far", "marked"][..]), ("podAffinity", HOSTNAME_LABEL, &["near"])]
    {
        let mut cluster = GpuCluster::new("", 2);
        cluster.queue("a", 16, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        cluster.run("high", "a", 9, 3, &[0, 2]);
        cluster.run("marked", "a", 0, 1, &[0]);
        cluster.run("near", "a", if rule == "podAffinity" { 0 } else { 9 }, 4, &[1]);
        cluster.run("far", "a", 0, 4, &[3]);
        let term = json!({"labelSelector": {"matchLabels": {"job": "marked"}}, "topologyKey": key});
        let affinity = json!({"affinity": {rule: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        cluster.submit(gpu_job("w", "a", 1, 4).priority(5).pod(affinity));
        assert_eq!(cluster.evicted(), victims, "{rule}");
    }
}

#[test]
fn more_quota_is_not_advised_while_the_nodes_have_no_room() {
    let mut cluster = GpuCluster::new("", 1);
    cluster.queue("a", 4, json!({"preemption": {"reclaimWithinCohort": "LowerPriority"}}));
    cluster.queue("b", 4, json!({}));
    cluster.run("high", "b", 9, 2, &[0, 1]);
    cluster.run("low", "b", 0, 2, &[0, 1]);
    cluster.submit(gpu_job("lender", "a", 1, 4).priority(5));
    cluster.submit(gpu_job("borrower", "b", 1, 4));
    assert!(cluster.evicted().is_empty());
    let (lender, borrower) = (cluster.fixture.message("lender"), cluster.fixture.message("borrower"));
    assert!(lender.starts_with("Waiting for room on the nodes") && lender.contains("has lent it out"), "{lender}");
    assert!(borrower.starts_with("Waiting for quota") && borrower.contains("nodes have no room"), "{borrower}");
    assert!(!lender.contains("raised") && !borrower.contains("raised"));

    cluster.queue("b", 0, json!({}));
    cluster.end("high");
    cluster.end("low");
    assert_eq!(cluster.fixture.running(), ["lender"]);
    assert!(cluster.fixture.message("borrower").contains("or the quota is raised"));
}
