//! Places 1,000 pods on 5,000 nodes: `cargo bench --bench topology`.

#[path = "../src/allocator.rs"]
mod allocator;
mod fake_nodes;

use std::sync::Arc;
use std::time::Instant;

use berth::api::kueue::{HOSTNAME_LABEL, TopologyRequest};
use berth::model::Name;
use berth::topology::{
    FlavorTopology, NodeSnapshot, PodRequirements, TasCache, TasRequest, TasUpdate, TopologyConstraints,
};
use fake_nodes::{FakeNode, NOW, parse, pinned, pod};
use fastrand::Rng;
use serde_json::{Value, from_value, json};

const NODES: usize = 5000;
const PODS: u32 = 1000;
const RUNS: usize = 11;

/// Each GPU is taken by a pod with a chance of one in three.
fn busy_node(index: usize, pods: &mut Vec<Value>, rng: &mut Rng) -> FakeNode {
    let mut node = FakeNode::new(index);
    let mut own: Vec<_> = (0..8).map(|gpu| pod(&format!("{index}-{gpu}"), &pinned(6, 1))).collect();
    for pod in &mut own {
        assert!(node.admit(pod));
    }
    for pod in own {
        match rng.u8(..3) {
            0 => pods.push(pod),
            _ => drop(node.report.pods.remove(pod["metadata"]["uid"].as_str().unwrap())),
        }
    }
    node
}

fn requests_for(count: u32, gpus: u32, request: &Value) -> [TasRequest; 1] {
    let levels = ["block", "rack", HOSTNAME_LABEL].map(Into::into).into();
    [TasRequest {
        name: "main".into(),
        namespace: "team".into(),
        count,
        requirements: Arc::new(PodRequirements::of(&parse(&pod("", &pinned(6 * gpus, gpus))))),
        constraints: Arc::new(TopologyConstraints::of(
            Some(&from_value::<TopologyRequest>(request.clone()).unwrap()),
            None,
        )),
        topology: Arc::new(FlavorTopology {
            flavor: "f".into(),
            topology: "t".into(),
            labels: Default::default(),
            levels,
        }),
    }]
}

fn set_nodes<'a>(cache: &mut TasCache, nodes: impl IntoIterator<Item = &'a (Name, Option<Arc<NodeSnapshot>>)>) {
    let mut update = TasUpdate::default();
    for (name, snapshot) in nodes {
        update.set_node(name.clone(), snapshot.clone());
    }
    cache.apply(update);
}

fn main() {
    allocator::configure();
    let (mut pods, mut rng) = (Vec::new(), Rng::with_seed(1));
    let mut placement =
        fake_nodes::placement_core(&(0..NODES).map(|index| busy_node(index, &mut pods, &mut rng)).collect::<Vec<_>>());
    for pod in &pods {
        placement.set_pod(parse(pod), NOW);
    }
    let nodes = placement.take_node_delta(NOW).nodes;
    println!("{PODS} pods of 2 GPUs and 12 CPUs on {NODES} nodes; the median of {RUNS} runs, in ms");
    println!("{:<40}{:>16}{:>16}{:>24}", "", "first placement", "a new shape", "50 nodes have changed");
    let sliced = json!({"preferred": "block", "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 20});
    for (title, request) in [
        ("required block", json!({"required": "block"})),
        ("preferred rack", json!({"preferred": "rack"})),
        ("preferred block, slices of 20 per rack", sliced),
        ("unconstrained", json!({"unconstrained": true})),
    ] {
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..RUNS {
            let time = |cache: &TasCache, requests: [TasRequest; 1]| {
                let start = Instant::now();
                let assignment = cache.snapshot().find_assignment(&requests).expect("they fit");
                assert_eq!(assignment.domains("main").iter().map(|(_, pods)| pods).sum::<u32>(), PODS);
                start.elapsed().as_secs_f64() * 1000.0
            };
            let [mut cold, mut warm] = [TasCache::default(), TasCache::default()];
            for cache in [&mut cold, &mut warm] {
                set_nodes(cache, &nodes);
            }
            times[0].push(time(&cold, requests_for(PODS, 2, &request)));
            time(&warm, requests_for(PODS, 1, &request));
            times[1].push(time(&warm, requests_for(PODS, 2, &request)));
            set_nodes(&mut warm, rng.choose_multiple(&nodes, 50));
            times[2].push(time(&warm, requests_for(PODS, 2, &request)));
        }
        let [first, new, known] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[RUNS / 2]
        });
        println!("{title:<40}{first:>16.2}{new:>16.2}{known:>24.2}");
    }
}
