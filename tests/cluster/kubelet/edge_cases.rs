//! Rules that random scenarios seldom reach. Each step must go as written here, and as the model predicts.

use super::CLUSTER;
use super::differential::DifferentialResults;
use super::differential::run::DifferentialRun;
use crate::harness::*;
use berth::api::version::Behavior;
use berth::sandbox::Numbering;
use parking_lot::Mutex;

const GPU: &str = "example.com/gpu";
const TOPOLOGY: &str = "TopologyAffinityError";
const UNEXPECTED: &str = "UnexpectedAdmissionError";

enum Step {
    /// A pod, and the CPUs of its container `app`.
    Runs(Value, &'static str),
    Fails(Value, &'static str),
    /// By the position of the step that added it.
    Delete(usize),
}
use Step::*;

fn check(spec: NodeSpec, steps: &[Step]) -> Result<()> {
    let (settings, tally) = (spec.settings.clone(), Mutex::new(DifferentialResults::default()));
    let node = CLUSTER.start_node(spec)?;
    let mut run = DifferentialRun::new(&node, &settings, None, &tally)?;
    for (index, step) in steps.iter().enumerate() {
        match step {
            Runs(pod, cpus) => {
                let step = run.add(&format!("p{index}"), pod)?;
                let expected: Vec<_> = cpus.parse::<berth::api::cpu_set::CpuSet>()?.iter().map(Value::from).collect();
                let actual = step["assigned"]["app"]["cpus"].as_array().cloned().unwrap_or_default();
                assert!(step["admitted"] == true && actual == expected, "{step}");
            }
            Fails(pod, reason) => assert_eq!(run.add(&format!("p{index}"), pod)?["reason"], *reason, "step {index}"),
            Delete(added) => run.delete(&format!("p{added}"))?,
        }
    }
    let tally = tally.lock();
    assert!(tally.disagreements.is_empty() && tally.uncertain == 0, "{tally:#?}");
    Ok(())
}

fn container(name: &str, limits: Value) -> Value {
    let mut all = json!({"cpu": "100m", "memory": "1Gi"});
    json_patch::merge(&mut all, &limits);
    objects::container(name, all)
}

fn pod(limits: Value) -> Value {
    json!({"containers": [container("app", limits)]})
}

fn cpus(count: u32) -> Value {
    pod(json!({"cpu": count}))
}

fn node(name: &str, policy: &str, machine: Machine) -> NodeSpec {
    NodeSpec::small(name).machine(machine).settings(json!({"topologyManagerPolicy": policy}))
}

/// 16Gi can be pinned on each NUMA node.
fn with_static_memory(mut spec: NodeSpec) -> NodeSpec {
    spec.machine.numa_nodes.iter_mut().for_each(|node| node.memory = if node.id == 0 { 17 << 30 } else { 16 << 30 });
    spec.settings(json!({
        "memoryManagerPolicy": "Static",
        "kubeReserved": {"memory": "1Gi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
    }))
}

fn spreading(name: &str, sockets: u32, reserved: &str) -> NodeSpec {
    node(name, "none", Machine::builder().sockets(sockets).numa_per_socket(3).cores_per_numa(4).build()).settings(
        json!({"reservedSystemCPUs": reserved, "cpuManagerPolicyOptions": {"distribute-cpus-across-numa": "true"}}),
    )
}

#[test]
fn a_spread_over_four_numa_nodes_ends_on_the_last_one() -> Result<()> {
    check(spreading("spread", 2, "0"), &[Runs(cpus(16), "4-15,20-23")])?;
    check(spreading("spread-short", 3, "0-3,12-15,24,28,32"), &[Fails(cpus(16), UNEXPECTED)])
}

#[test]
fn a_hybrid_processor_allocates_a_thread_twice() -> Result<()> {
    // Two large cores, 0 with 6 and 1 with 7, and four small ones.
    let builder = Machine::builder().sockets(1).cores_per_numa(6).threads_per_core(2).numbering(Numbering::Split);
    let mut machine = builder.build();
    machine.cpus.retain(|cpu| cpu.id < 8);
    let steps = [
        Runs(cpus(2), "0,6"),
        Runs(cpus(4), "2-5"),
        Runs(cpus(1), "1"),
        Delete(1),
        // It takes 1 as well as 7 before it fails, and both count as free afterwards.
        Fails(pod(json!({"cpu": 2, "memory": "1.1Gi"})), UNEXPECTED),
        Runs(cpus(2), "2-3"),
    ];
    check(with_static_memory(node("hybrid", "none", machine)), &steps)
}

#[test]
fn a_device_limit_of_zero_still_counts_for_alignment() -> Result<()> {
    let machine = Machine::builder().devices(GPU, &[1, 1]).build();
    check(
        node("zero", "restricted", machine),
        &[Fails(pod(json!({"cpu": 10, GPU: 0})), TOPOLOGY), Runs(cpus(10), "1-2,8-15")],
    )
}

#[test]
fn more_free_cpus_can_turn_an_admission_into_a_rejection() -> Result<()> {
    let tied = json!({"initContainers": [container("setup", json!({"cpu": 2}))], "containers": [container("app", json!({"cpu": 8}))]});
    check(NodeSpec::small("tied"), &[Fails(tied.clone(), TOPOLOGY), Runs(cpus(7), "1-7"), Runs(tied, "8-15")])
}

#[test]
fn a_numa_node_serves_one_memory_group() -> Result<()> {
    let (small, large) = (pod(json!({"memory": "2Gi"})), pod(json!({"memory": "20Gi"})));
    let steps = [
        Runs(small.clone(), ""),
        Fails(large.clone(), UNEXPECTED),
        Delete(0),
        Runs(large, ""),
        Fails(small.clone(), TOPOLOGY),
        Delete(3),
        Runs(small, ""),
        Fails(pod(json!({"memory": "1.1Gi"})), UNEXPECTED),
    ];
    check(with_static_memory(node("groups", "restricted", Machine::small())), &steps)
}

/// Under best-effort, CPUs on one NUMA node can pull memory into the middle of a group. Releases then go astray.
#[test]
fn memory_inside_another_group_is_lost_for_good() -> Result<()> {
    let machine = Machine::builder().sockets(3).build();
    let spec = node("leak", "best-effort", machine).settings(json!({"reservedSystemCPUs": "16-23"}));
    let steps = [
        Runs(pod(json!({"memory": "20Gi"})), ""),
        Runs(pod(json!({"memory": "16Gi"})), ""),
        Runs(pod(json!({"memory": "6Gi"})), ""),
        Delete(0),
        Delete(1),
        Runs(pod(json!({"cpu": 1, "memory": "4Gi"})), "0"),
        Delete(2),
        // Each admission removes stale state, so this one fixes the order of the two releases.
        Fails(pod(json!({"memory": "47Gi"})), UNEXPECTED),
        Delete(5),
        Fails(pod(json!({"memory": "47Gi"})), UNEXPECTED),
        Runs(pod(json!({"memory": "44Gi"})), ""),
    ];
    check(with_static_memory(spec), &steps)
}

#[test]
fn a_missing_feature_gate_is_the_last_thing_that_the_kubelet_finds() -> Result<()> {
    let at_pod_level = |cpu: &str| {
        let limits = json!({"cpu": cpu, "memory": "1Gi"});
        json!({"resources": {"requests": limits, "limits": limits}, "containers": [container("app", limits)]})
    };
    let is_skipped = Behavior::ManagersAlwaysSkipPodLevelResources.is_in(CLUSTER.programs().kubelet_minor_version()?);
    let steps = [
        Fails(at_pod_level("9"), if is_skipped { "PodLevelResourcesNotSupported" } else { TOPOLOGY }),
        Fails(at_pod_level("15500m"), "OutOfcpu"),
        Fails(at_pod_level("8"), "PodLevelResourcesNotSupported"),
    ];
    check(NodeSpec::small("gate").settings(json!({"featureGates": {"PodLevelResources": false}})), &steps)
}

#[test]
fn unsafe_sysctls_need_the_kubelets_consent() -> Result<()> {
    let setting = |name: &str| {
        let mut spec = cpus(1);
        spec["securityContext"] = json!({"sysctls": [{"name": name, "value": "1"}]});
        spec
    };
    let steps = [
        Fails(setting("kernel.msgmax"), "SysctlForbidden"),
        Runs(setting("net.ipv4.tcp_rmem"), "1"),
        Runs(setting("net/core/somaxconn"), "2"),
    ];
    check(NodeSpec::small("sysctls").settings(json!({"allowedUnsafeSysctls": ["net.core.*"]})), &steps)
}
