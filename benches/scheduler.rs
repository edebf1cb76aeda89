//! What berth costs a real kube-scheduler: `cargo bench --bench scheduler`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use berth::sandbox::{Berth, Cluster, ClusterOptions, NodeSpec, objects};
use clap::Parser;
use serde_json::{Value, json};

const CLIENTS: usize = 8;
const POLL: Duration = Duration::from_millis(250);
/// Of one CPU each, on a node with 15.
const BURST: usize = 14;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 500)]
    nodes: usize,
    #[arg(long, default_value_t = 3000)]
    pods: usize,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn cluster(args: &Args) -> Result<Cluster> {
    let logs = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("scheduler"));
    Cluster::start(&ClusterOptions { logs, ..ClusterOptions::new(&args.berth) })
}

fn create_all(cluster: &Cluster, path: &str, count: usize, object: impl Fn(usize) -> Value + Sync) -> Result<()> {
    let create =
        |client| (client..count).step_by(CLIENTS).try_for_each(|index| cluster.create(path, &object(index)).map(drop));
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|client| scope.spawn(move || create(client))).collect();
        clients.into_iter().try_for_each(|client| client.join().unwrap())
    })
}

fn scheduler_config(berth: Option<&Berth>, percentage: u32) -> Result<String> {
    let mut config: Value =
        berth.map_or(Ok(json!({})), |it| anyhow::Ok(serde_saphyr::from_str(&it.scheduler_config()?)?))?;
    config["percentageOfNodesToScore"] = json!(percentage);
    Ok(config.to_string())
}

/// Pods a second, from a backlog of pods that pin nothing, on Node objects without kubelets.
fn throughput(args: &Args, with_berth: bool, percentage: u32) -> Result<f64> {
    let (cluster, capacity) = (cluster(args)?, json!({"cpu": "64", "memory": "256Gi", "pods": "110"}));
    let status =
        json!({"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]});
    create_all(
        &cluster,
        "/api/v1/nodes",
        args.nodes,
        |index| json!({"metadata": {"name": format!("n{index}")}, "status": status}),
    )?;
    let containers = json!([{"name": "app", "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}]);
    let spec = json!({"containers": containers, "tolerations": [{"operator": "Exists"}]});
    let pods = objects::pods("default");
    create_all(&cluster, &pods, args.pods, |index| objects::pod(&format!("p{index}"), spec.clone()))?;
    let berth = with_berth.then(|| cluster.start_berth("")).transpose()?;
    cluster.start_scheduler(&scheduler_config(berth.as_ref(), percentage)?)?;
    let any = |selector: &str| {
        anyhow::Ok(!cluster.list(&format!("{pods}?resourceVersion=0&limit=1&fieldSelector={selector}"))?.is_empty())
    };
    let is_bound = |name: &str| anyhow::Ok(cluster.get(&format!("{pods}/{name}"))?["spec"]["nodeName"].is_string());
    cluster.wait_until("the first Binding", || any("spec.nodeName!="))?;
    let began = Instant::now();
    // One pod is far cheaper to poll than a list, and the youngest is among the last.
    while !is_bound(&format!("p{}", args.pods - 1))? || any("spec.nodeName=")? {
        std::thread::sleep(POLL);
    }
    Ok(args.pods as f64 / began.elapsed().as_secs_f64())
}

/// The seconds from creating pinned pods to their all running on one real kubelet.
fn burst(args: &Args, with_berth: bool) -> Result<f64> {
    let cluster = cluster(args)?;
    let (berth, node) =
        (with_berth.then(|| cluster.start_berth("")).transpose()?, cluster.start_node(NodeSpec::small("one"))?);
    let _agent = with_berth.then(|| node.start_agent()).transpose()?;
    cluster.start_controller_manager()?;
    cluster.patch(&objects::node("one"), &json!({"spec": {"taints": null}}))?;
    cluster.start_scheduler(&scheduler_config(berth.as_ref(), 100)?)?;
    let (began, pods) = (Instant::now(), objects::pods("default"));
    create_all(&cluster, &pods, BURST, |index| objects::guaranteed_pod(&format!("p{index}"), 1))?;
    cluster.wait_until("all to run", || {
        Ok(cluster.list(&format!("{pods}?fieldSelector=status.phase=Running"))?.len() == BURST)
    })?;
    Ok(began.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let args = Args::parse();
    for (title, percentage) in [("all nodes scored", 100), ("the default percentage", 0)] {
        let (alone, with) = (throughput(&args, false, percentage)?, throughput(&args, true, percentage)?);
        println!("{title}: {alone:.0} pods a second alone and {with:.0} with berth, or {:.0}%", 100.0 * with / alone);
    }
    let (alone, with) = (burst(&args, false)?, burst(&args, true)?);
    println!("{BURST} pinning pods on one node run after {alone:.1} s alone and {with:.1} s with berth");
    Ok(())
}
