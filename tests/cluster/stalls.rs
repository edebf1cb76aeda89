//! Connections to the API server that stay open, and carry nothing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use berth::sandbox::Proxy;

use crate::harness::{self, *};
use crate::placement::fixture::{ClusterFixture, Stack, kubeconfig_of, metric};

fn kubeconfig_through(proxy: &Proxy, cluster: &Cluster, account: &str) -> Result<PathBuf> {
    let path = kubeconfig_of(cluster, account)?;
    let direct = std::fs::read_to_string(&path)?;
    std::fs::write(&path, direct.replace(&cluster.address().to_string(), &proxy.address().to_string()))?;
    Ok(path)
}

/// The deadlines themselves are tested on a paused clock.
#[test]
fn berth_and_its_agent_leave_stalled_connections_and_say_so() -> Result<()> {
    let cluster = harness::control_plane()?;
    let proxy = Proxy::start(cluster.address())?;
    let berth = cluster.prepare_berth("")?;
    berth.install(&berth.manifests()?)?;
    cluster.apply(include_str!("../../deploy/rbac.yaml"))?;
    berth.set_kubeconfig(kubeconfig_through(&proxy, &cluster, "berth")?);
    berth.start()?;
    cluster.start_scheduler(&berth.scheduler_config()?)?;
    let fixture = ClusterFixture::on(Arc::new(Stack { cluster, berth }), "stalls", [NodeSpec::small("stalls")])?;
    let (berth, agent) = (fixture.berth(), &fixture.agents[0]);
    agent.set_kubeconfig(kubeconfig_through(&proxy, &fixture, "berth-agent")?);
    agent.restart()?;
    fixture.run("before", objects::guaranteed(1))?;

    proxy.stall();
    let stalled = Instant::now();
    fixture.run("ordinary", json!({"containers": [{"name": "app"}]}))?;
    eprintln!("an ordinary pod ran after {:.1?}", stalled.elapsed());
    // The second can be bound only once the agent has reported the first.
    for name in ["first", "second"] {
        fixture.run(name, objects::guaranteed(2))?;
        eprintln!("the {name} pinning pod ran after {:.1?}", stalled.elapsed());
    }
    fixture.wait_until("every stalled connection to be closed", || Ok(proxy.stalled_connections() == 0))?;
    eprintln!("the last stalled connection was closed after {:.1?}", stalled.elapsed());
    fixture.wait_until("every watch to catch up", || Ok(metric(berth, "berth_watch_stale_seconds", "")? == 0.0))?;

    assert!(metric(berth, "berth_watch_failures_total", r#"kind="Pod",reason="stalled""#)? >= 1.0);
    assert!(metric(berth, "berth_api_requests_total", r#"method="WATCH",code="200""#)? >= 1.0);
    assert_eq!(metric(berth, "berth_watch_failures_total", r#"reason="expired""#)?, 0.0, "a watch had to list again");
    for process in [&**berth, &**agent] {
        fixture.wait_until("the log to show a recovery for each stale watch", || {
            let log = process.log_text();
            let stale = log.matches("a watch is stale").count();
            Ok(stale > 0 && stale == log.matches("a stale watch has caught up").count())
        })?;
    }
    fixture.wait_until("berth to be ready without a remark", || Ok(berth.api.text("/readyz")? == "ok"))?;

    let scrape = berth.api.text("/metrics")?;
    let rules =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart/templates/monitoring.yaml"))?;
    for name in regex_lite::Regex::new(r"berth_\w+")?.find_iter(&rules) {
        assert!(scrape.contains(name.as_str()), "an alert reads {}, which berth does not have", name.as_str());
    }
    assert!(scrape.contains(r#"berth_workqueue_depth{name="job"} 0"#));
    Ok(())
}
