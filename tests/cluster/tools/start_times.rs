//! Backfill on real kubelets: a gang starts by the time that `why` has stated, whatever else comes.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::why::tenant;
use super::*;
use crate::harness::objects::{RUN_SECONDS, text};
use crate::placement::fixture::{QUICK_TAKEOVER, create_queue, metric};

const NAME: &str = "backfill";
/// The pods stop at once, so this is what a busy machine has to spare.
const GRACE: i64 = 45;

/// Without `runs`, only its limit ends it.
fn limited(fixture: &ClusterFixture, name: &str, (pods, size): (u32, u32), limit: u32, runs: Option<u32>) -> String {
    let annotations =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack", (RUN_SECONDS): runs.map(|it| it.to_string())});
    let template = json!({"metadata": {"annotations": annotations}, "spec": {"terminationGracePeriodSeconds": GRACE}});
    let labels = json!({"kueue.x-k8s.io/max-exec-time-seconds": limit.to_string()});
    with(
        job(fixture, name, "main", pods, size),
        json!({"metadata": {"labels": labels}, "spec": {"template": template}}),
    )
    .to_string()
}

fn admitted(fixture: &ClusterFixture, job: &str) -> Result<Option<Timestamp>> {
    let workloads = fixture.list(&format!("{KUEUE}/namespaces/{NAME}/workloads"))?;
    let own = workloads.iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == job);
    let condition = own.and_then(|it| objects::condition(it, "Admitted")).filter(|it| it["status"] == "True");
    Ok(condition.map(|it| text(&it["lastTransitionTime"]).parse()).transpose()?)
}

#[test]
fn a_gang_starts_by_its_stated_time_while_small_jobs_keep_coming_and_berth_restarts() -> Result<()> {
    let nodes = ["1", "2"].map(|number| NodeSpec::small(&format!("{NAME}-{number}")).label("rack", "a"));
    let fixture = ClusterFixture::on(Stack::start(QUICK_TAKEOVER)?, NAME, nodes)?;
    let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]});
    fixture.create(&format!("{KUEUE}/topologies"), &kueue_object("Topology", NAME, levels))?;
    create_queue(&fixture, NAME, 20, json!({"nodeLabels": {"site": NAME}, "topologyName": NAME}))?;
    let policy = json!({"apiVersion": "berth.dev/v1", "kind": "QueuePolicy", "metadata": {"name": NAME}, "spec": {"backfill": true}});
    fixture.apply(&policy.to_string())?;
    let tenant = tenant(&fixture)?;
    // As in the chart. A berth outside the cluster has no need of it otherwise.
    let reader = ["--role=extension-apiserver-authentication-reader", "--serviceaccount=berth-system:berth"];
    fixture.kubectl(&[&["-n", "kube-system", "create", "rolebinding", "berth-visibility"][..], &reader].concat())?;
    fixture.install_user_access(fixture.berth())?;
    let why = |kubeconfig: &Path, job: &str| -> Result<Value> {
        let output = berth(&fixture, kubeconfig, &["why", &format!("job/{job}"), "-o", "json"]).output()?;
        Ok(serde_json::from_str(&stdout(output)?)?)
    };
    let latest = |kubeconfig: &Path| {
        fixture.wait_for("a latest start", || {
            Ok(text(&why(kubeconfig, "gang")?["start"]["latest"]).parse::<Timestamp>().ok())
        })
    };

    fixture.apply(&limited(&fixture, "old", (1, 5), 900, None))?;
    let began = fixture.wait_for("the old job to start", || admitted(&fixture, "old"))?;
    fixture.apply(&limited(&fixture, "gang", (4, 5), 600, None))?;
    let stated = latest(fixture.kubeconfig())?;
    assert_eq!(stated.as_second() - began.as_second(), 900 + GRACE + 10);
    fixture.apply(&list(&[("long", 2000), ("short", 5)].map(|(name, limit)| {
        serde_json::from_str::<Value>(&limited(&fixture, name, (1, 1), limit, Some(1))).unwrap()
    })))?;
    fixture.wait_for("the short job to go ahead", || admitted(&fixture, "short"))?;
    assert_eq!(why(fixture.kubeconfig(), "long")?["reason"], "WouldDelayReservedStart");
    assert!(run(&fixture, &["status"])?.contains("LIKELY START"));

    // A tenant reads the first job's times off its Workload, and needs the visibility API for the others'.
    assert_eq!((latest(&tenant)?, &why(&tenant, "long")?["start"]), (stated, &json!({})));
    let rule = json!({"apiGroups": ["visibility.kueue.x-k8s.io"], "resources": ["localqueues/pendingworkloads"], "verbs": ["get"]});
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAME}/roles/user");
    let rules = [objects::items(&fixture.get(&role)?["rules"]), &[rule][..]].concat();
    fixture.patch(&role, &json!({"rules": rules}))?;
    let start = fixture.wait_for("the server's guess", || {
        Ok(Some(why(&tenant, "long")?["start"].take()).filter(|it| it["likely"].is_string()))
    })?;
    assert!(text(&start["likely"]).parse::<Timestamp>()? > stated && start["latest"].is_null(), "{start}");

    // Once the old job is gone, the gang waits only for one that its limit ends.
    fixture.berth().restart()?;
    assert_eq!(latest(fixture.kubeconfig())?, stated);
    fixture.wait_until("the webhook", || Ok(fixture.apply(&limited(&fixture, "brief", (1, 5), 12, None)).is_ok()))?;
    let began = fixture.wait_for("the brief job to go ahead", || admitted(&fixture, "brief"))?;
    fixture.kubectl(&["-n", NAME, "delete", "job", "old", "--wait=false"])?;
    let mut count = 0;
    let mut stated = stated;
    let started = fixture.wait_for("the gang to start", || {
        stated =
            text(&why(fixture.kubeconfig(), "gang")?["start"]["latest"]).parse().map_or(stated, |new| stated.min(new));
        // The gang needs all the quota, and these overlap: without backfill it would never start.
        fixture.apply(&limited(&fixture, &format!("small-{count}"), (1, 1), 3, Some(2)))?;
        count += 1;
        let next = Instant::now() + Duration::from_secs(1);
        fixture.wait_until("the next small job's turn", || Ok(Instant::now() >= next))?;
        admitted(&fixture, "gang")
    })?;
    assert!(started <= stated, "it started at {started}, not by {stated}, after {count} small jobs");
    assert!(started.as_second() >= began.as_second() + 12, "the brief job was cut short at {started}");
    fixture.wait_until("the gang's pods to run", || {
        Ok(fixture.in_phase("Running")?.iter().filter(|pod| pod["metadata"]["labels"]["job-name"] == "gang").count()
            == 4)
    })?;
    assert_eq!(admitted(&fixture, "long")?, None);
    assert_eq!(metric(fixture.berth(), "berth_latest_starts_total", "kept")?, 1.0);
    assert_eq!(metric(fixture.berth(), "berth_likely_start_error_seconds_count", NAME)?, 1.0);
    Ok(())
}
