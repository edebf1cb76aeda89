use super::*;
use crate::controller::queueing::PendingWorkloads;

/// A queue with quota for one Workload, and the Workload `a`.
async fn start(cluster: &mut Cluster, mut manager: Manager) -> PendingWorkloads {
    cluster.add_queue_of_one_cpu();
    cluster.apply("workloads", workload("a"));
    let readiness = leading(&manager).await;
    let placement = crate::controller::placement::start(&mut manager, readiness);
    let pending = crate::controller::queueing::start(&mut manager, placement);
    cluster.run(manager).await;
    pending
}

async fn cluster_with_workload() -> Cluster {
    let (mut cluster, manager) = Cluster::new();
    start(&mut cluster, manager).await;
    cluster
}

async fn next_admission(cluster: &mut Cluster, workload: &str) -> FakeRequest {
    let request = cluster.serve_until(MINUTE, |request| request.body["status"]["admission"].is_object()).await.unwrap();
    assert!(request.path.ends_with(&format!("/workloads/{workload}/status")), "{request:?}");
    request
}

#[tokio::test(start_paused = true)]
async fn nothing_is_decided_before_all_its_informers_have_synced() {
    let (mut cluster, manager) = Cluster::new();
    cluster.server.script_lists("limitranges");
    let pending = start(&mut cluster, manager).await;
    let list = cluster.server.expect("GET", "/limitranges").await;
    assert!(cluster.server.request_within(12 * SECOND).await.is_none());
    assert!(!pending.is_complete());
    list.respond(json!({"metadata": {"resourceVersion": "1"}, "items": []}));
    next_admission(&mut cluster, "a").await;
    assert!(pending.is_complete());
}

#[tokio::test(start_paused = true)]
async fn an_admission_is_written_for_one_resource_version_and_then_recorded() {
    let mut cluster = cluster_with_workload().await;
    let admission = next_admission(&mut cluster, "a").await;
    let version = &cluster.get("workloads", "a")["metadata"]["resourceVersion"];
    assert_eq!(&admission.body["metadata"]["resourceVersion"], version);
    assert_eq!(admission.body["status"]["admission"]["clusterQueue"], "main");
    assert_eq!(cluster.events("Admitted"), 0);
    cluster.serve(admission);
    cluster.settle().await;
    assert_eq!(cluster.events("Admitted"), 1);
    assert_eq!(cluster.get("clusterqueues", "main")["status"]["admittedWorkloads"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_frees_the_quota() {
    let mut cluster = cluster_with_workload().await;
    cluster.apply("workloads", workload("b"));
    next_admission(&mut cluster, "a").await.fail(422, "denied by a policy");
    let admission = next_admission(&mut cluster, "b").await;
    cluster.serve(admission);
    sleep(SECOND).await;
    assert_eq!(cluster.events("WriteRefused"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_with_an_unknown_outcome_is_retried_and_keeps_the_quota() {
    let mut cluster = cluster_with_workload().await;
    cluster.apply("workloads", workload("b"));
    let first = next_admission(&mut cluster, "a").await;
    let (patch, failed) = (first.body.clone(), Instant::now());
    drop(first);
    // The first attempt may have been made, so a refusal counts only when the back-off is at its longest.
    for _ in 0..7 {
        let retry = next_admission(&mut cluster, "a").await;
        assert_eq!(retry.body, patch);
        assert_eq!(cluster.events("WriteRefused"), 0);
        retry.fail(422, "denied by a policy");
    }
    next_admission(&mut cluster, "b").await;
    assert!(failed.elapsed() > 10 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_workloads_next_write_waits_until_the_informer_shows_the_last() {
    let mut cluster = cluster_with_workload().await;
    let admission = next_admission(&mut cluster, "a").await;
    cluster.patch("clusterqueues", "main", &json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    let patch = admission.body.clone();
    admission.respond(json!({"metadata": {"resourceVersion": "99"}}));
    assert!(cluster.serve_until(MINUTE, |request| request.path.contains("/workloads/")).await.is_none());
    let admitted = cluster.patch("workloads", "a", &patch);
    let eviction = cluster.next("PATCH", "/workloads/a/status").await;
    assert!(is_true(&eviction.body, "Evicted"), "{eviction:?}");
    assert_eq!(eviction.body["metadata"]["resourceVersion"], admitted["metadata"]["resourceVersion"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_of_a_queues_status_is_retried_after_the_spacing() {
    let mut cluster = cluster_with_workload().await;
    cluster.next("PATCH", "/localqueues/queue/status").await.fail(500, "etcd is down");
    let failed = Instant::now();
    cluster.next("PATCH", "/localqueues/queue/status").await;
    assert!((SECOND..2 * SECOND).contains(&failed.elapsed()), "{:?}", failed.elapsed());
}

#[tokio::test(start_paused = true)]
async fn many_busy_queues_are_written_seldom_but_a_condition_and_the_last_counts_within_two_seconds() {
    let mut cluster = cluster_with_workload().await;
    let names: Vec<_> = (0..40).map(|index| format!("busy-{index}")).collect();
    for name in &names {
        cluster.apply("localqueues", namespaced(name, json!({"spec": {"clusterQueue": "main"}})));
    }
    cluster.settle().await;
    let writes = Cell::new(0);
    let count = |request: &FakeRequest| {
        writes.set(writes.get() + usize::from(request.path.ends_with("/localqueues/busy-0/status")));
        false
    };
    for second in 0..14 {
        for name in &names {
            let queued = with(workload(&format!("{name}-{second}")), json!({"spec": {"queueName": name}}));
            cluster.apply("workloads", queued);
        }
        if second == 8 {
            cluster.patch("localqueues", "busy-1", &json!({"spec": {"stopPolicy": "Hold"}}));
        }
        cluster.serve_until(SECOND, count).await;
        if second != 8 {
            assert_eq!(is_true(cluster.get("localqueues", "busy-1"), "Active"), second < 8, "second {second}");
        }
    }
    // One at the start, and then one in 6 s. At the plain spacing there would be 8.
    assert!((2..=4).contains(&writes.get()), "{writes:?}");
    cluster.serve_until(SECOND, count).await;
    for name in &names[2..] {
        assert_eq!(cluster.get("localqueues", name)["status"]["pendingWorkloads"], 14, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_queue_loses_its_finalizer_at_once_even_just_after_a_write() {
    let mut cluster = cluster_with_workload().await;
    cluster.apply("clusterqueues", object("idle", json!({"spec": {}})));
    let status = cluster.next("PATCH", "/clusterqueues/idle/status").await;
    cluster.serve(status);
    cluster.patch("clusterqueues", "idle", &json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}));
    let deleted = Instant::now();
    let removal = cluster.next("PATCH", "/clusterqueues/idle").await;
    assert_eq!(removal.body["metadata"]["finalizers"], json!([]));
    assert!(deleted.elapsed() < SECOND / 2, "{:?}", deleted.elapsed());
}

/// Queueing's own informers have synced long before, and show a queue that is empty.
#[tokio::test(start_paused = true)]
async fn nothing_is_admitted_into_the_quota_of_a_pod_that_has_outlived_its_workload() {
    let (mut cluster, manager) = Cluster::new();
    cluster.server.script_lists("pods");
    start(&mut cluster, manager).await;
    let list = cluster.server.expect("GET", "/pods").await;
    assert!(cluster.server.request_within(12 * SECOND).await.is_none());
    let record = json!({"pod": "orphan", "clusterQueue": "main", "workload": "gone", "flavors": {"cpu": "default"}});
    let metadata = json!({"resourceVersion": "1", "annotations": {"berth.dev/charged-to": record.to_string()}});
    let orphan = with(namespaced("orphan", template()), json!({"metadata": metadata, "spec": {"nodeName": "n"}}));
    list.respond(json!({"metadata": {"resourceVersion": "1"}, "items": [orphan]}));
    cluster.settle().await;
    assert!(!is_true(cluster.get("workloads", "a"), "QuotaReserved"));
    assert_eq!(cluster.get("clusterqueues", "main")["status"]["flavorsUsage"][0]["resources"][0]["total"], "1");

    let ended = Instant::now();
    cluster.apply("pods", with(orphan, json!({"status": {"phase": "Succeeded"}})));
    next_admission(&mut cluster, "a").await;
    assert!(ended.elapsed() < SECOND / 10);
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_counts_what_history_has_of_its_period() {
    use crate::history::tests::{START, TestJob};
    use crate::history::{Head, Observation, Series, Tracker, timestamp_of};
    // One CPU, for two hours on each side of the start of a month.
    let (began, ended, mut tracker) = (START - 7200, START + 7200, Tracker::default());
    let mut job = TestJob::new("team", "earlier", "ada", 1, began);
    tracker.observe(&Observation::of(&job.admit("default", began).finish("Succeeded", ended).0).unwrap(), ended);
    let page = Head::empty(Series::Cluster, began).next(&tracker, ended, ended, ended).page;
    set_clock(timestamp_of(ended));
    let mut cluster = cluster_with_workload().await;
    cluster.apply("clusterhistorypages", page.manifest());
    cluster.settle().await;
    let budget = json!({"period": "Month", "resourceHours": {"cpu": "100"}});
    cluster.apply("queuepolicies", object("main", json!({"spec": {"budget": budget}})));
    cluster.settle().await;
    let status = &cluster.get("queuepolicies", "main")["status"];
    let spent = status["usage"]["budget"]["spentHours"]["cpu"].as_str().map(crate::api::quantity::Quantity::new);
    assert!(spent.is_some_and(|hours| (2000..2100).contains(&hours.millis().unwrap())), "{status:#}");
}
