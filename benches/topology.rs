//! Places 1,000 pods on 5,000 nodes: `cargo bench --bench topology`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth::api::config::Config;
use berth::api::kueue::{HOSTNAME_LABEL, TopologyRequest};
use berth::model::pod::PodFacts;
use berth::placement::ledger::Ledger;
use berth::placement::topology::{Fleet, Need, Probe, Terrain, Wish};
use berth::placement::{NodeUpdate, Pod, Rules};
use fastrand::Rng;
use serde_json::{Value, from_value, json};

const NODES: u32 = 5000;
const PODS: u32 = 1000;
const RUNS: usize = 11;
const NOW: Duration = Duration::from_secs(100_000);
const GPU: &str = "example.com/gpu";

fn spec(gpus: u32) -> Value {
    let limits = json!({"cpu": 6 * gpus, "memory": format!("{}Gi", 32 * gpus), GPU: gpus});
    json!({"containers": [{"name": "app", "resources": {"limits": limits}}]})
}

/// Two NUMA nodes of 32 CPUs and 4 GPUs, each GPU taken with a chance of one in three.
fn add_node(ledger: &mut Ledger, index: u32, rng: &mut Rng) {
    let name = format!("node-{index:04}");
    let labels =
        json!({"block": format!("b{}", index / 500), "rack": format!("r{}", index / 20), HOSTNAME_LABEL: name});
    let allocatable = json!({"cpu": 63, "memory": "512Gi", GPU: 8, "pods": 110});
    let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    let node = from_value(json!({"metadata": {"name": name, "labels": labels}, "status": status})).unwrap();
    ledger.set_node(&name.as_str().into(), NodeUpdate::of(&node).ok());

    let mut held = json!({});
    for gpu in (0..8).filter(|_| rng.u8(..3) == 0) {
        let (uid, mut spec) = (format!("{name}-{gpu}"), spec(1));
        spec["nodeName"] = json!(name);
        let pod = json!({"metadata": {"namespace": "team", "name": uid, "uid": uid}, "spec": spec});
        ledger.set_pod(Pod::of(&from_value(pod).unwrap()), NOW);
        let holding = json!({"cpus": format!("{}-{}", 8 * gpu + 1, 8 * gpu + 6), "devices": {GPU: [uid]}});
        held[uid] = json!({"state": "Admitted", "containers": {"app": holding}});
    }
    let numa_nodes = [0, 1].map(|id| {
        let cores: Vec<_> = (32 * id..32 * id + 32).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "cores": cores})
    });
    let devices: Vec<_> =
        (0..8).map(|gpu| json!({"id": format!("{name}-{gpu}"), "numa": [gpu / 4], "healthy": true})).collect();
    let report = json!({
        "settings": {"topologyPolicy": "single-numa-node", "topologyScope": "pod", "cpuPolicy": "static", "memoryPolicy": "None"},
        "numaNodes": numa_nodes, "reservedCpus": "0", "devices": {GPU: {"devices": devices}}, "pods": held,
    });
    ledger.set_report(&name.as_str().into(), Some(Arc::new(from_value(report).unwrap())), NOW);
    ledger.set_heartbeat(&name.into(), Some(NOW), NOW);
}

fn need(count: u32, gpus: u32, request: &Value) -> [Need; 1] {
    let facts = PodFacts::parse(&from_value(spec(gpus)).unwrap(), None).unwrap();
    let levels = ["block", "rack", HOSTNAME_LABEL].map(Into::into).into();
    [Need {
        name: "main".into(),
        namespace: "team".into(),
        count,
        probe: Arc::new(Probe { facts, wants_one_numa_node: false }),
        wish: Arc::new(Wish::of(Some(&from_value::<TopologyRequest>(request.clone()).unwrap()), None)),
        terrain: Arc::new(Terrain { flavor: "f".into(), topology: "t".into(), labels: Default::default(), levels }),
    }]
}

fn main() {
    let (mut ledger, mut rng) = (Ledger::new(Rules::new(&Config::default())), Rng::with_seed(1));
    (0..NODES).for_each(|index| add_node(&mut ledger, index, &mut rng));
    let sites = ledger.survey(NOW).sites;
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
            let time = |fleet: &Fleet, needs: [Need; 1]| {
                let start = Instant::now();
                let plan = fleet.trial().place(&needs).expect("they fit");
                assert_eq!(plan.domains("main").iter().map(|(_, pods)| pods).sum::<u32>(), PODS);
                start.elapsed().as_secs_f64() * 1000.0
            };
            let [mut cold, mut warm] = [Fleet::default(), Fleet::default()];
            for fleet in [&mut cold, &mut warm] {
                sites.iter().for_each(|(name, site)| fleet.set_site(name, site.clone()));
                fleet.settle();
            }
            times[0].push(time(&cold, need(PODS, 2, &request)));
            time(&warm, need(PODS, 1, &request));
            times[1].push(time(&warm, need(PODS, 2, &request)));
            rng.choose_multiple(&sites, 50).into_iter().for_each(|(name, site)| warm.set_site(name, site.clone()));
            warm.settle();
            times[2].push(time(&warm, need(PODS, 2, &request)));
        }
        let [first, new, known] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[RUNS / 2]
        });
        println!("{title:<40}{first:>16.2}{new:>16.2}{known:>24.2}");
    }
}
