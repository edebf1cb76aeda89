//! The fast merge against a plain enumeration of every combination of hints.

use std::cmp::Reverse;

use fastrand::Rng;

use super::Node;
use crate::kubelet::TopologyPolicy;
use crate::kubelet::budget::StepBudget;
use crate::kubelet::count_hints::{AffinityGroup, CountHints};
use crate::kubelet::memory_manager::{AvailableMemory, Block, MemoryHints, MemoryTopology};
use crate::kubelet::topology_manager::{HintProvider, TopologyHint, TopologyManager};
use crate::model::numa::NumaMask;

fn hint_list(resource: &dyn HintProvider) -> Vec<TopologyHint> {
    let masks = || resource.nodes().subsets().skip(1);
    let narrowest = masks().filter(|mask| resource.could_hold(*mask)).map(NumaMask::count).min().unwrap_or(0);
    let hint = |mask: NumaMask| TopologyHint {
        nodes: Some(mask),
        preferred: mask.count() == narrowest || resource.also_prefers(mask, narrowest),
    };
    let hints: Vec<_> = masks().filter(|mask| resource.offers(*mask)).map(hint).collect();
    assert_eq!(resource.has_any(), !hints.is_empty());
    if hints.is_empty() { vec![TopologyHint { nodes: None, preferred: false }] } else { hints }
}

fn enumerate(manager: &TopologyManager, resources: &[&dyn HintProvider]) -> Option<TopologyHint> {
    let single = manager.policy == TopologyPolicy::SingleNumaNode;
    let mut lists: Vec<_> = resources.iter().flat_map(|hints| vec![hint_list(*hints); hints.copies()]).collect();
    if single {
        let keep = |hint: &TopologyHint| hint.preferred && hint.nodes.is_none_or(|mask| mask.count() == 1);
        for list in &mut lists {
            list.retain(keep);
        }
    }
    let narrowest = |list: &Vec<TopologyHint>| list.iter().filter_map(|hint| hint.nodes).map(NumaMask::count).min();
    let target = lists.iter().filter_map(narrowest).max().unwrap_or(0);

    let mut combinations = vec![Vec::new()];
    for list in &lists {
        let longer = |start: Vec<TopologyHint>| list.iter().map(move |hint| [start.as_slice(), &[*hint]].concat());
        combinations = combinations.into_iter().flat_map(longer).collect();
    }
    let merged = combinations.iter().map(|hints| {
        let masks: Vec<_> = hints.iter().filter_map(|hint| hint.nodes).collect();
        let preferred = hints.iter().all(|hint| hint.preferred) && masks.iter().all(|mask| *mask == masks[0]);
        (masks.iter().fold(manager.nodes, |all, mask| all & *mask), preferred)
    });
    let distance = |mask: NumaMask| {
        let pairs = mask.iter().flat_map(|a| mask.iter().map(move |b| (a as usize, b as usize)));
        manager.distances.as_ref().map(|distances| pairs.map(|(a, b)| distances[a][b]).sum::<u32>())
    };
    let best = merged.filter(|(mask, _)| !mask.is_empty()).min_by_key(|(mask, preferred)| {
        let size = mask.count();
        let by_size = if *preferred || size > target { (1, size) } else { (0, target - size) };
        (Reverse(*preferred), by_size, distance(*mask), *mask)
    });
    let (mask, preferred) = best.unwrap_or((manager.nodes, false));
    let choice = TopologyHint { nodes: (!single || mask != manager.nodes).then_some(mask), preferred };
    (preferred || manager.policy == TopologyPolicy::BestEffort).then_some(choice)
}

fn some_of(rng: &mut Rng, nodes: NumaMask) -> NumaMask {
    let one = rng.choice(nodes.iter().collect::<Vec<_>>()).unwrap();
    nodes.iter().filter(|id| *id == one || rng.u8(..4) == 0).collect()
}

fn counted<'a>(rng: &mut Rng, all: NumaMask, sockets: &'a [NumaMask]) -> CountHints<'a> {
    let nodes = if rng.u8(..4) == 0 { some_of(rng, all) | some_of(rng, all) } else { all };
    let mut hints = CountHints::new(nodes, 0, sockets);
    for id in nodes.iter() {
        let own = NumaMask::single(id) | if rng.u8(..8) == 0 { some_of(rng, nodes) } else { NumaMask::EMPTY };
        let total = rng.u32(1..=4);
        hints.groups.push(AffinityGroup { nodes: own, total, usable: rng.u32(..=total + 2).min(total) });
        hints.ties.extend((rng.u8(..12) == 0).then_some(own));
    }
    CountHints { need: rng.u64(..=3).max(rng.u64(..=2 * u64::from(nodes.count()))), ..hints }
}

fn memory(rng: &mut Rng, nodes: NumaMask) -> (MemoryTopology, AvailableMemory) {
    let mut report = Node::new("none", nodes.count(), 1, 1).memory(4).0;
    for (node, id) in report.numa_nodes.iter_mut().zip(nodes.iter()) {
        node.id = id;
        node.memory.insert("hugepages-1Gi".into(), node.memory["memory"]);
    }
    let topology = MemoryTopology::parse(&report, nodes).unwrap();
    let mut available = AvailableMemory::new(topology.empty_state());
    for _ in 0..rng.u8(..3) {
        let block = Block { kind: rng.usize(..2), bytes: rng.u64(..5) << 30, nodes: some_of(rng, nodes) };
        available.allocate(&topology, block, rng.bool());
    }
    (topology, available)
}

#[test]
fn the_fast_merge_agrees_with_the_enumeration() {
    let mut kinds_seen = [0; 3];
    for seed in 0..4000 {
        let mut rng = Rng::with_seed(seed);
        let count = if seed % 100 == 0 { rng.u32(5..=7) } else { rng.u32(1..=4) };
        let closest = rng.bool();
        let step = if closest { 1 } else { rng.u32(1..=9) };
        let nodes: NumaMask = (0..count).map(|index| index * step).collect();
        let policy = [TopologyPolicy::BestEffort, TopologyPolicy::Restricted, TopologyPolicy::SingleNumaNode]
            [rng.usize(..5) % 3];
        let single = policy == TopologyPolicy::SingleNumaNode;
        let distances = (0..count).map(|_| (0..count).map(|_| rng.u32(10..14)).collect()).collect();
        let manager = TopologyManager { policy, nodes, distances: (closest && !single).then_some(distances) };

        let pairs = (0..count.div_ceil(2)).map(|pair| nodes.iter().skip(2 * pair as usize).take(2).collect());
        let sockets: Vec<NumaMask> = if !single && rng.u8(..4) == 0 { pairs.collect() } else { Vec::new() };
        let (cpus, devices) = (counted(&mut rng, nodes, &sockets), counted(&mut rng, nodes, &[]));
        let (topology, available) = memory(&mut rng, nodes);
        let need = [(1, rng.u64(..10) << 30), (0, rng.u64(..6) << 30)];
        let need = &need[..if count < 4 { rng.usize(1..=2) } else { 1 }];
        let memory = MemoryHints { topology: &topology, available: &available, need, keep_groups: true };
        let mut resources: Vec<&dyn HintProvider> = vec![&cpus, &devices, &memory];
        rng.shuffle(&mut resources);
        resources.truncate(rng.usize(..=if count > 4 { 2 } else { 4 }));

        let expected = enumerate(&manager, &resources);
        assert_eq!(manager.merge(&resources, &mut StepBudget::full()).unwrap(), expected, "seed {seed}");
        kinds_seen[expected.map_or(0, |hint| 1 + usize::from(hint.preferred))] += 1;
    }
    assert!(kinds_seen.iter().all(|count| *count > 500), "{kinds_seen:?}");
}
