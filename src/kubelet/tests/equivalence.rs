use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::kubelet::depends_only_on_counts;
use crate::model::Reason;

const OPTIONS: [&str; 4] = [
    "full-pcpus-only",
    "distribute-cpus-across-numa",
    "distribute-cpus-across-cores",
    "prefer-align-cpus-by-uncorecache",
];

fn limits(rng: &mut Rng) -> Value {
    let cpu = if rng.u32(..4) == 0 { json!("500m") } else { json!(rng.u32(1..=4)) };
    if rng.u32(..3) == 0 { json!({"cpu": cpu, GPU: rng.u32(1..=2)}) } else { json!({"cpu": cpu}) }
}

/// Pods have come and gone, which scatters the free CPUs and devices.
fn fragmented(node: &Node, rng: &mut Rng) -> Kubelet {
    let mut kubelet = node.running(&[]);
    for step in 0..12 {
        if let AdmitResult::Admit(allocation) = kubelet.predict(&shape(&pod(limits(rng)))) {
            kubelet.add_pod(format!("p{step}").as_str().into(), &allocation);
        }
        kubelet.remove_pod(&format!("p{}", rng.u32(..=step)).as_str().into());
    }
    kubelet
}

#[test]
fn kubelets_with_one_equivalence_hash_answer_alike() {
    let (mut rng, mut stand_ins) = (Rng::with_seed(1), 0);
    for round in 0..12 {
        let policy = if round < 10 { "single-numa-node" } else { "restricted" };
        let mut node = Node::new(policy, 2, 4, 1 + round as u32 % 2).gpus(&[1, 2]);
        node = OPTIONS.get(round / 2).into_iter().fold(node, |node, option| node.cpu_option(option));
        let mut pods: Vec<_> = (0..10).map(|_| shape(&with_init(limits(&mut rng), limits(&mut rng)))).collect();
        pods.retain(depends_only_on_counts);
        pods.extend((0..5).map(|_| shape(&pod(limits(&mut rng)))));
        let mut seen = BTreeMap::new();
        for kubelet in std::iter::repeat_with(|| fragmented(&node, &mut rng)).take(150) {
            let answer = |pod| match kubelet.predict(pod) {
                AdmitResult::Admit(allocation) => {
                    let mut after = kubelet.clone();
                    after.add_anonymous_pod(&allocation);
                    Ok((allocation.numa_nodes(), after.equivalence_hash().by_counts))
                }
                AdmitResult::Reject(reason) | AdmitResult::Uncertain(reason) => Err(Reason::from(reason).summary()),
            };
            let answers: Vec<_> = pods.iter().map(answer).collect();
            let (equivalence_hash, expected) = seen
                .entry(kubelet.equivalence_hash().by_counts)
                .or_insert((kubelet.equivalence_hash(), answers.clone()));
            assert_eq!(answers, *expected, "under {:?}", node.0.settings);
            stand_ins += usize::from(*equivalence_hash != kubelet.equivalence_hash());
        }
    }
    assert!(stand_ins > 100, "only {stand_ins} hashes stood for another kubelet");
}

#[test]
fn no_pods_end_gets_a_pod_with_one_pinned_container_rejected() {
    let (mut rng, mut tried) = (Rng::with_seed(2), 0);
    for policy in ["single-numa-node", "restricted", "best-effort", "none"] {
        let node = Node::new(policy, 2, 4, 2).gpus(&[1, 2]);
        for _ in 0..40 {
            let (kubelet, pod) = (fragmented(&node, &mut rng), shape(&with_init(limits(&mut rng), limits(&mut rng))));
            let admits = |kubelet: &Kubelet| matches!(kubelet.predict(&pod), AdmitResult::Admit(_));
            if kubelet.pins_several_containers(&pod) || !admits(&kubelet) {
                continue;
            }
            for uid in kubelet.state.pods.keys() {
                let mut without = kubelet.clone();
                without.remove_pod(uid);
                assert!(admits(&without), "under {policy}, without {uid}: {pod:?}");
                tried += 1;
            }
        }
    }
    assert!(tried > 30, "only {tried} cases");
}

#[test]
fn a_pod_goes_by_counts_unless_two_containers_take_the_same_kind() {
    let (cpu, gpu) = (json!({"cpu": 2}), json!({GPU: 1}));
    for (init, app, expected) in [(&cpu, &gpu, true), (&cpu, &cpu, false), (&gpu, &gpu, false)] {
        assert_eq!(depends_only_on_counts(&shape(&with_init(init.clone(), app.clone()))), expected);
    }
}
