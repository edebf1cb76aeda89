//! The comparison of berth's own scheduler with the cluster.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_scheduler_that_falls_behind_shows_in_the_metric_and_gets_one_event() {
    let (mut cluster, mut manager) = Cluster::new();
    crate::controller::scheduler_version::start(&mut manager);
    let registry = std::mem::take(&mut manager.metrics);
    cluster.server.script_lists("pods");
    cluster.run(manager).await;
    let pod = |name: &str, tag: &str, phase: &str| {
        let containers =
            json!([{"name": "proxy", "image": "proxy:v1.2.0"}, {"name": "scheduler", "image": format!("s:{tag}")}]);
        namespaced(name, json!({"spec": {"containers": containers}, "status": {"phase": phase}}))
    };
    let (old, new) = (pod("old", "v1.34.3", "Running"), pod("new", "v1.35.0", "Running"));
    let unknown = vec![pod("evicted", "v1.33.0", "Failed"), pod("custom", "latest", "Running")];
    // The cluster's minor version, the scheduler's pods, its metric, and the events so far.
    for (minor, pods, expected, events) in [
        (34, vec![old.clone()], Some("34"), 0),
        (35, vec![old.clone()], Some("34"), 1),
        (35, vec![old, new.clone()], Some("34"), 1),
        (35, vec![new.clone()], Some("35"), 1),
        (33, vec![new], Some("35"), 2),
        (35, unknown, None, 2),
    ] {
        let version = cluster.server.request_within(2 * MINUTE).await.unwrap();
        assert_eq!(version.path, "/version");
        version.respond(json!({"gitVersion": format!("v1.{minor}.1-gke.100")}));
        cluster.server.expect("GET", "/namespaces/berth-system/pods").await.respond(json!({"items": pods}));
        sleep(SECOND).await;
        let mut scrape = String::new();
        prometheus_client::encoding::text::encode(&mut scrape, &registry).unwrap();
        let value = |component| {
            let series = format!("berth_kubernetes_minor_version{{component=\"{component}\"}} ");
            scrape.lines().find_map(|line| line.strip_prefix(&series))
        };
        assert_eq!((value("apiserver"), value("scheduler")), (Some(&*minor.to_string()), expected));
        assert_eq!(cluster.events("SchedulerVersionSkew"), events);
    }
}
