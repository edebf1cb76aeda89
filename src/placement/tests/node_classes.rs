//! The extender's caches against the plain filter and score, and what the score prefers.

use fastrand::Rng;

use super::*;
use crate::placement::filter::PodFilter;
use crate::placement::node_class::NodeClasses;
use crate::placement::node_info::Expectation;
use crate::placement::score::{fit_score, normalize};

const GPU: &str = "example.com/gpu";

fn with_gpus(fixture: &mut PlacementFixture, name: &str, numa_of: impl Fn(u32) -> Vec<u32>, fields: Value) {
    fixture.set_node(&with(with(node(name), json!({"status": {"allocatable": {GPU: "4"}}})), fields));
    let devices: Vec<_> =
        (0..4).map(|id| json!({"id": id.to_string(), "numa": numa_of(id), "healthy": true})).collect();
    fixture.report(name, json!({"devices": {GPU: {"devices": devices}}}));
}

fn requesting(name: &str, cpus: &str, memory: &str, gpus: u32) -> Value {
    let limits = json!({"cpu": cpus, "memory": memory, GPU: (gpus > 0).then(|| gpus.to_string())});
    let containers = json!([{"name": "app", "resources": {"limits": with(json!({}), limits)}}]);
    with(pod(name, 1), json!({"spec": {"containers": containers}}))
}

fn random_pod(name: &str, rng: &mut Rng) -> Value {
    let (cpus, memory) = (rng.choice(["500m", "1", "2", "3", "4", "6", "9"]), rng.choice(["1Gi", "1Gi", "40Gi"]));
    let mut pod = requesting(name, cpus.unwrap(), memory.unwrap(), rng.choice([0, 0, 1, 1, 2, 3]).unwrap());
    match rng.u32(..12) {
        0 => pod["spec"]["nodeSelector"] = json!({"rack": "a"}),
        1 => pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]),
        2 => pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
        3 => pod["spec"]["initContainers"] = json!([container("init", rng.choice(["100m", "2"]).unwrap())]),
        4 => pod["metadata"]["annotations"] = json!({"berth.dev/numa": "single"}),
        5 => pod["status"]["qosClass"] = "Burstable".into(),
        _ => {}
    }
    pod
}

/// Most nodes are of one type. Each of the others differs from it in one thing that a check reads.
fn random_cluster(names: &[&str], round: usize) -> PlacementFixture {
    let mut fixture = PlacementFixture::configured(names, |config| {
        config.berth.require_report = serde_json::from_value(json!({"matchLabels": {"rack": "a"}})).unwrap();
    });
    for (index, name) in names.iter().enumerate() {
        let fields = match index {
            0 | 1 => json!({"spec": {"taints": [{"key": "broken", "effect": "NoExecute"}]}}),
            2 | 3 => json!({"status": {"allocatable": {"pods": "2", "memory": "50Gi"}}}),
            _ => json!({}),
        };
        let numa_of = |id| [vec![id / 2], vec![id / 2], vec![], (0..=id / 3).collect()][round % 4].clone();
        with_gpus(&mut fixture, name, numa_of, fields);
        let settings = match (index, round % 3) {
            (4 | 5, _) => json!({"topologyPolicy": "best-effort"}),
            (6 | 7, _) => json!({"topologyPolicy": "none", "cpuPolicy": "none"}),
            (_, 1) => json!({"topologyScope": "pod"}),
            (_, 2) => json!({"cpuOptions": {"full-pcpus-only": "true"}}),
            _ => json!({}),
        };
        fixture.report(name, json!({"settings": settings}));
        if (8..10).contains(&index) {
            fixture.core.set_report(&(*name).into(), None, fixture.now);
        }
    }
    fixture
}

#[test]
fn one_node_of_each_class_gives_the_results_of_all() {
    let names: Vec<_> = (0..24).map(|index| format!("{}{index}", ["a", "b"][index % 2])).collect();
    let mut names: Vec<_> = names.iter().map(String::as_str).collect();
    let (mut rng, mut stand_ins, mut codes) = (Rng::with_seed(7), 0, std::collections::BTreeSet::new());
    for round in 0..4 {
        let mut fixture = random_cluster(&names[..24], round);
        for name in ["a-new", "b-new"] {
            fixture.set_node(&node(name));
            names.extend((round == 0).then_some(name));
        }
        for step in 0..70 {
            let (text, now) = (random_pod(&format!("p{step}"), &mut rng), fixture.now);
            let (pod, cluster) = (Arc::new(parse(&text)), &fixture.core.cluster);
            let filter = PodFilter::kubelet_only(cluster, &pod, cluster.context(now, Some(Expectation::PassedFilter)));
            let (mut classes, mut seen) = (NodeClasses::new(&filter), BTreeMap::new());
            let (mut passed, mut fits) = (Vec::new(), Vec::new());
            for name in &names {
                let index = cluster.nodes.index_of(name).unwrap();
                let node = &cluster.nodes[index];
                let result = filter.check(node).map(|it| it.map(|it| it.numa_nodes)).map_err(RefusalKind::from);
                if let Some(class) = classes.of(node, cluster.nodes.digest(index))
                    && let Some((other, earlier)) = seen.insert(class, (name, result))
                {
                    assert_eq!(result, earlier, "round {round}: {name} and {other} for {text}");
                    stand_ins += 1;
                }
                codes.insert(result.map_or_else(|kind| kind.code, |_| "ok"));
                passed.extend(result.is_ok().then_some(*name));
                fits.push(fit_score(&filter, node));
            }
            drop(classes);
            drop(filter);
            let expected = if pod.pinnable { normalize(&fits) } else { vec![0; fits.len()] };
            assert_eq!(fixture.core.prioritize(&pod, &candidates(&names), now), expected, "round {round}: {text}");
            if let Some(name) = rng.choice(passed) {
                fixture.core.assume_bound(parse(&text), &name.into(), now);
            }
            fixture.core.remove_pod(&format!("p{}", rng.u32(..200)).as_str().into());
            fixture.core.assume_in_flight_pods_admitted();
        }
    }
    let wanted = ["ok", "NodeFull", "NoNumaRoom", "NodeAffinity", "HostPortInUse", "UntoleratedTaint", "NoReport"];
    assert!(wanted.iter().all(|code| codes.contains(code)), "{codes:?}");
    assert!(stand_ins > 2000, "only {stand_ins} nodes had a class in common");
}

#[test]
fn a_pod_goes_where_its_shared_cpus_and_its_memory_strand_no_gpu() {
    let nodes = ["idle-gpus", "busy-gpus"];
    for policy in ["single-numa-node", "none"] {
        let mut fixture = PlacementFixture::new(&nodes);
        for name in nodes {
            with_gpus(&mut fixture, name, |id| vec![id / 2], json!({}));
            fixture.report(name, json!({"settings": {"topologyPolicy": policy}}));
        }
        for (name, node, cpus, gpus) in [("x", "idle-gpus", "9500m", 0), ("y", "busy-gpus", "500m", 2)] {
            fixture.core.assume_bound(parse(&requesting(name, cpus, "1Gi", gpus)), &node.into(), fixture.now);
        }
        for (cpus, memory) in [("2500m", "1Gi"), ("100m", "40Gi")] {
            let pod = Arc::new(parse(&requesting("p", cpus, memory, 0)));
            let scores = fixture.core.prioritize(&pod, &candidates(&nodes), fixture.now);
            assert_eq!(scores, [4, 10], "{policy}: {cpus} and {memory}");
        }
        // One GPU lies on one NUMA node, whichever the kubelet picks.
        let pod = Arc::new(parse(&requesting("p", "100m", "1Gi", 1)));
        let scores = fixture.core.prioritize(&pod, &candidates(&nodes), fixture.now);
        assert!(scores.iter().all(|score| *score >= 4), "{policy}: {scores:?}");
    }
}

#[test]
fn unpinned_pods_have_no_preference_among_nodes_without_devices() {
    let mut fixture = PlacementFixture::new(&["a", "b"]);
    fixture.run("x", "a", "1-6");
    let pod = Arc::new(parse(&pod("p", "1500m")));
    assert_eq!(fixture.core.prioritize(&pod, &candidates(&["a", "b"]), fixture.now), [10, 10]);
}
