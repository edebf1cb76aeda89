//! The agent on a full node: how soon a change is in its report, and what the agent costs.
//!
//! `cargo bench --bench agent`

#[path = "../tests/cluster/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use harness::*;

const GPU: &str = "example.com/gpu";
const PODS: usize = 110;
const ROUNDS: usize = 30;
const QUIET: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let cluster = control_plane()?;
    install_node_reports(&cluster)?;
    let machine = Machine::builder().cores_per_numa(64).threads_per_core(2).devices(GPU, &[4, 4]).build();
    let node = cluster.start_node(NodeSpec::small("full").machine(machine).settings(json!({
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "1Gi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
    })))?;
    let agent = node.start_agent()?;
    for index in 1..PODS {
        node.await_verdict(&node.create_pod("default", objects::guaranteed_pod(&format!("filler-{index}"), 2))?)?;
    }

    let mut times: [Vec<Duration>; 3] = Default::default();
    for round in 0..ROUNDS {
        let start = Instant::now();
        let pod = node.create_pod("default", objects::guaranteed_pod(&format!("pod-{round}"), 2))?;
        let uid = objects::text(&pod["metadata"]["uid"]);
        times[0].push(until(start, &agent, |report| report["pods"][uid]["state"] == "Admitted")?);
        node.await_verdict(&pod)?;

        let start = Instant::now();
        cluster.force_delete(&objects::pod_path(&pod))?;
        times[1].push(until(start, &agent, |report| report["pods"][uid]["state"] != "Admitted")?);

        std::thread::sleep(Duration::from_millis(300));
        let (start, healthy) = (Instant::now(), round % 2 == 1);
        node.set_healthy("gpu-0-0", healthy)?;
        times[2].push(until(start, &agent, |report| report["devices"][GPU]["devices"][0]["healthy"] == healthy)?);
    }
    println!("256 CPUs, {PODS} pinned pods, {ROUNDS} rounds; the times include the kubelet's and the API server's");
    for (what, mut times) in ["pod created", "pod force-deleted", "device health changed"].into_iter().zip(times) {
        times.sort();
        println!("{what:<22} in the report after: median {:.0?}, slowest {:.0?}", times[ROUNDS / 2], times[ROUNDS - 1]);
    }

    let before = agent.cpu_seconds()?;
    std::thread::sleep(QUIET);
    println!("CPU while quiet: {:.1} millicores", (agent.cpu_seconds()? - before) / QUIET.as_secs_f64() * 1000.0);
    print_memory("after the rounds", &agent)?;
    agent.restart()?;
    print_memory("started on the full node", &agent)
}

fn print_memory(when: &str, agent: &Agent) -> Result<()> {
    let (private, peak) = (agent.private_mib()?, agent.peak_mib()?);
    println!("memory {when}: {private:.1} MiB private; peak {peak:.1} MiB resident, with the binary's mapped pages");
    Ok(())
}

/// Polls far more often than the sandbox's own waits do.
fn until(start: Instant, agent: &Agent, check: impl Fn(&Value) -> bool) -> Result<Duration> {
    while !check(&agent.report()?["spec"]) {
        anyhow::ensure!(start.elapsed() < QUIET, "the report did not follow");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(start.elapsed())
}
