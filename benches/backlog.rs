//! A real `berth serve` that starts with 100,000 Workloads waiting in 2,000 full queues: `cargo bench --bench backlog`.

mod served;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use berth::api::kueue::new_condition;
use clap::Parser;
use fastrand::Rng;
use serde_json::{Value, json};
use served::{ApiServer, Served};

const QUEUE_CPUS: u32 = 20;
/// A pending message, as long as a real one.
const WHY: &str = "Waiting for quota in ClusterQueue research: it needs 2 cpu and 1Gi memory. It starts when enough is \
    freed, or the quota is raised. As of 2030-01-01T00:00:00Z, flavor standard had 0 of the 2 cpu free.";

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    workloads: usize,
    #[arg(long, default_value_t = 2000)]
    queues: usize,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn metadata(namespace: &str, name: &str, number: usize) -> Value {
    json!({"namespace": namespace, "name": name, "uid": format!("{number:036}"), "generation": 1, "creationTimestamp": "2020-01-01T00:00:00Z"})
}

fn template(cpus: u32) -> Value {
    let container = json!({"name": "main", "image": "registry.example/train:1", "resources": {"requests": {"cpu": cpus.to_string()}}});
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn workload(queue: &str, number: usize, cpus: u32, priority: i32) -> Value {
    let spec = json!({"queueName": queue, "priority": priority, "podSets": [{"name": "main", "count": 1, "template": template(cpus)}]});
    let waits = new_condition("QuotaReserved", false, "Pending", WHY, jiff::Timestamp::now());
    let name = format!("job-training-run-with-a-long-name-{number}");
    json!({"metadata": metadata(queue, &name, number), "spec": spec, "status": {"conditions": [waits]}})
}

/// Queues come in cohorts of 20. One Workload holds all of the queue's quota.
fn add_queue(server: &ApiServer, index: usize) {
    let name = &format!("q{index}");
    let quota = json!({"name": "cpu", "nominalQuota": QUEUE_CPUS, "borrowingLimit": 100});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [quota]}]}]);
    let spec = json!({"cohortName": format!("c{}", index / 20), "namespaceSelector": {}, "resourceGroups": groups});
    server.add("namespaces", json!({"metadata": metadata("", name, index)}));
    server.add("clusterqueues", json!({"metadata": metadata("", name, index), "spec": spec}));
    server.add("localqueues", json!({"metadata": metadata(name, name, index), "spec": {"clusterQueue": name}}));
    let mut admitted = workload(name, index, QUEUE_CPUS, 0);
    let assignment = json!({"name": "main", "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": QUEUE_CPUS}});
    let conditions =
        ["QuotaReserved", "Admitted", "PodsReady"].map(|it| new_condition(it, true, it, "", jiff::Timestamp::now()));
    admitted["status"] =
        json!({"admission": {"clusterQueue": name, "podSetAssignments": [assignment]}, "conditions": conditions});
    server.add("workloads", admitted);
}

fn total(metrics: &str, name: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.starts_with(name));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

fn main() -> Result<()> {
    let (args, server, mut rng) = (Args::parse(), ApiServer::default(), Rng::with_seed(1));
    server.add("resourceflavors", json!({"metadata": metadata("", "plain", 0)}));
    (0..args.queues).for_each(|index| add_queue(&server, index));
    for number in args.queues..args.queues + args.workloads {
        let queue = format!("q{}", number % args.queues);
        server.add("workloads", workload(&queue, number, rng.u32(1..=10), rng.i32(0..5)));
    }
    let (berth, ready) = (Served::start(&args.berth, &server, "backlog")?, Instant::now());
    berth.workspace.wait_until("every Workload to be in line", || {
        Ok(total(&berth.api.text("/metrics")?, "kueue_pending_workloads{") == args.workloads as f64)
    })?;
    println!(
        "{} Workloads in {} queues: ready after {:.1?}, all in line and scraped {:.1?} later; peak memory {:.0} MiB",
        args.workloads,
        args.queues,
        berth.ready_after,
        ready.elapsed(),
        berth.process.peak_mib()?
    );
    Ok(())
}
