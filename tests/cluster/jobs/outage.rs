//! What happens while berth is away, and to Jobs that it never saw created.

use super::namespace::*;
use crate::harness::{self, *};

fn unlabelled(name: &str) -> Value {
    job(name, json!({"metadata": {"labels": null}}))
}

#[test]
fn an_outage_blocks_only_queued_jobs_and_berth_catches_up_after_it() -> Result<()> {
    let cluster = harness::control_plane()?;
    // These are older than berth's webhooks, so nothing has checked them.
    let huge = json!({"containers": [objects::container("app", json!({"cpu": "1e40"}))]});
    cluster.create(&objects::jobs("default"), &objects::job("unreadable", "main", huge))?;
    cluster.create(&objects::jobs("default"), &job("early", json!({})))?;
    let berth = cluster.start_berth("")?;
    let early = TestNamespace { cluster: &cluster, name: "default" };
    assert!(early.event("unreadable", "ErrWorkloadCompose")?.contains("containers[0].resources.requests[cpu]"));
    early.waiting("early")?;
    for name in ["early", "unreadable"] {
        assert_eq!(cluster.get(&early.job_path(name))?["spec"]["suspend"], true);
    }

    let (plain, defaulted) = (TestNamespace::new(&cluster, "plain", 3)?, TestNamespace::new(&cluster, "defaulted", 3)?);
    defaulted.add_queue("default")?;
    assert_eq!(defaulted.submit(&unlabelled("job"))?["metadata"]["labels"][QUEUE_LABEL], "default");
    for name in ["deleted", "evicted"] {
        plain.submit(&job(name, json!({})))?;
        plain.started(name)?;
    }
    plain.set_active("evicted", false)?;

    berth.kill();
    assert_eq!(plain.submit(&unlabelled("unqueued"))?["spec"]["suspend"], false);
    assert_refused(plain.submit(&job("queued", json!({}))), "mjob.kb.io");
    let dry_run = format!("{}?dryRun=All", objects::jobs("defaulted"));
    // The API server takes a while to start following a new kind of policy parameter.
    cluster.wait_until("the default queue's policy", || Ok(cluster.create(&dry_run, &unlabelled("late")).is_err()))?;
    assert_refused(defaulted.submit(&unlabelled("late")), "this namespace has a default LocalQueue");
    assert_eq!(plain.submit(&unlabelled("still-unqueued"))?["spec"]["suspend"], false);
    plain.edit("deleted", json!({"spec": {"activeDeadlineSeconds": 999}}))?;
    cluster.delete(&plain.job_path("deleted"))?;

    berth.set_config("manageJobsWithoutQueueName: true\nmanagedJobsNamespaceSelector: {matchExpressions: [{key: free, operator: DoesNotExist}]}")?;
    berth.install(&berth.manifests()?)?;
    berth.start()?;
    plain.workload("deleted", "to be let go", |workload| {
        true_reason(workload, "Finished") == Some("OwnerNotFound") && workload["metadata"]["finalizers"].is_null()
    })?;
    plain.waiting("evicted")?;
    assert!(plain.waiting("unqueued")?["spec"]["queueName"].is_null());
    assert_eq!(plain.submit(&unlabelled("held"))?["spec"]["suspend"], true);
    plain.edit("held", json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}))?;
    plain.started("held")?;

    cluster.patch("/api/v1/namespaces/defaulted", &json!({"metadata": {"labels": {"free": "yes"}}}))?;
    let free = cluster.create(&dry_run, &unlabelled("free"))?;
    assert!(free["spec"]["suspend"] == false && free["metadata"]["labels"][QUEUE_LABEL].is_null());
    Ok(())
}
