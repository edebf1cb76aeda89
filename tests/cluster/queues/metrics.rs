//! The metrics, as a real Prometheus reads them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{SHARED, Tenant, await_condition};
use crate::harness::objects::text;
use crate::harness::*;
use berth::sandbox::{Bundle, Port};

pub const PROMETHEUS: Bundle = Bundle {
    title: "Prometheus",
    cache_entry: "prometheus",
    packages: &["prometheus"],
    programs: &["prometheus"],
    unpacked_mib: 400,
};

/// The first value of an instant query; empty while there is none.
pub fn query(address: SocketAddr, query: &str) -> Result<String> {
    let Ok(mut stream) = TcpStream::connect(address) else { return Ok(String::new()) };
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    stream.write_all(format!("GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let body = answer.split_once("\r\n\r\n").and_then(|(_, body)| serde_json::from_str::<Value>(body).ok());
    Ok(text(&body.unwrap_or_default()["data"]["result"][0]["value"][1]).to_owned())
}

/// Queues with absurd quotas and requests, and one preemption.
fn make_history(cluster: &Cluster) -> Result<()> {
    let flavors = json!([{"name": "huge", "resources": [{"name": "cpu", "nominalQuota": "2E"}]}]);
    let in_cohort =
        json!({"cohortName": "giants", "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]});
    for name in ["huge", "twin"] {
        let tenant = Tenant::new(cluster, name, "", in_cohort.clone())?;
        tenant.submit("three", 1, "3")?;
        tenant.await_queue(1, 0, "3")?;
    }
    let small = Tenant::new(cluster, "small", "10", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    small.submit("absurd", 2000, "8P")?;
    small.await_message("absurd", "can never fit")?;
    small.await_queue(0, 1, "0")?;
    small.submit("victim", 1, "6")?;
    small.await_start("victim")?;
    await_condition(cluster, &small.create_workload("urgent", "6", 1)?, "Admitted", "True Admitted")?;
    small.submit("brief", 1, "1")?;
    small.await_start("brief")?;
    small.end("brief", true)
}

#[test]
fn prometheus_reads_the_names_that_dashboards_for_kueue_use() -> Result<()> {
    let (cluster, berth) = &*SHARED;
    let (port, directory) = (Port::reserve()?, cluster.workspace().directory());
    let file = |name| berth.cert_dir.join(name);
    let tls = json!({"ca_file": file("ca.crt"), "cert_file": file("client.crt"), "key_file": file("client.key")});
    let scrape = json!({
        "job_name": "berth", "scheme": "https", "scrape_interval": "1s", "tls_config": tls,
        "static_configs": [{"targets": [berth.url.trim_start_matches("https://")]}],
    });
    std::fs::write(directory.join("prometheus.yml"), json!({"scrape_configs": [scrape]}).to_string())?;
    let mut command = cluster.workspace().local_command(PROMETHEUS.find_or_install("prometheus", BERTH.as_ref())?);
    command.current_dir(directory).arg(format!("--web.listen-address={}", port.address));
    let prometheus = cluster.workspace().process("prometheus");
    prometheus.spawn(command)?;
    make_history(cluster)?;

    let expect = |expression: &str, value: &str| {
        cluster.wait_until(&format!("{expression} to be {value:?}"), || Ok(query(port.address, expression)? == value))
    };
    let expected = [
        (r#"kueue_pending_workloads{cluster_queue="small",status="inadmissible",replica_role="leader"}"#, "2"),
        (
            r#"kueue_unadmitted_workloads{cluster_queue="small",reason="NoReservation",underlying_cause="ExceedsMaxQuota"}"#,
            "1",
        ),
        (r#"kueue_local_queue_unadmitted_workloads{name="small",underlying_cause="WaitingForQuota"}"#, "1"),
        (r#"kueue_admitted_active_workloads{cluster_queue="small"}"#, "1"),
        (r#"kueue_admitted_workloads_total{cluster_queue="small",priority_class=""}"#, "3"),
        (r#"kueue_local_queue_quota_reserved_workloads_total{name="small",namespace="small"}"#, "3"),
        (r#"kueue_finished_workloads_total{cluster_queue="small"}"#, "1"),
        (r#"kueue_admission_wait_time_seconds_bucket{cluster_queue="small",le="40960.0"}"#, "3"),
        (r#"kueue_evicted_workloads_total{cluster_queue="small",reason="Preempted"}"#, "1"),
        (r#"kueue_preempted_workloads_total{preempting_cluster_queue="small",reason="InClusterQueue"}"#, "1"),
        (r#"kueue_workload_eviction_latency_seconds_count{cluster_queue="small",reason="Preempted"}"#, "1"),
        (r#"kueue_cluster_queue_status{cluster_queue="small",status="active"}"#, "1"),
        (
            r#"kueue_cluster_queue_resource_usage{cluster_queue="huge",cohort="giants",flavor="huge",resource="cpu"}"#,
            "3",
        ),
        (r#"kueue_cluster_queue_nominal_quota{cluster_queue="huge"} == bool 2e18"#, "1"),
        (r#"kueue_cluster_queue_borrowing_limit{cluster_queue="huge"}"#, "+Inf"),
        (r#"kueue_cluster_queue_resource_pending{cluster_queue="small"} >= bool 1.6e19"#, "1"),
        (r#"kueue_cohort_subtree_quota{cohort="giants"} == bool 4e18"#, "1"),
        (r#"kueue_cohort_subtree_resource_reservations{cohort="giants"}"#, "6"),
        (r#"kueue_cohort_subtree_admitted_workloads_total{cohort="giants"}"#, "2"),
        (r#"kueue_admission_attempts_total{result="success"} > bool 0"#, "1"),
        (r#"min({__name__=~"kueue_.*"})"#, "0"),
    ];
    expected.iter().try_for_each(|(expression, value)| expect(expression, value))?;

    cluster.delete(&format!("{KUEUE}/namespaces/twin/localqueues/twin"))?;
    expect(r#"absent({namespace="twin"})"#, "1")?;
    for name in ["huge", "twin"] {
        cluster.patch(&format!("{KUEUE}/clusterqueues/{name}"), &json!({"spec": {"cohortName": null}}))?;
    }
    expect(r#"absent({cohort="giants"})"#, "1")?;
    prometheus.kill();
    Ok(())
}
