use super::*;

async fn cluster_with_job() -> Cluster {
    let (mut cluster, mut manager) = Cluster::new();
    crate::controller::job::start(&mut manager);
    cluster.run(manager).await;
    cluster.apply("jobs", job("a"));
    cluster
}

fn job(name: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    let fields = json!({"metadata": {"labels": labels}, "spec": {"suspend": true, "template": template()}});
    with(namespaced(name, fields), json!({"apiVersion": "batch/v1", "kind": "Job"}))
}

fn owner(creation: &FakeRequest) -> &Value {
    &creation.body["metadata"]["ownerReferences"][0]["uid"]
}

async fn assert_no_more_writes(cluster: &mut Cluster) {
    let write = cluster.serve_until(MINUTE, |request| request.method != "GET").await;
    assert!(write.is_none(), "{write:?}");
}

#[tokio::test(start_paused = true)]
async fn a_queued_job_gets_one_workload_and_starts_once_that_is_admitted() {
    let mut cluster = cluster_with_job().await;
    let creation = cluster.next("POST", "/namespaces/team/workloads").await;
    assert_eq!(owner(&creation), "a");
    assert_eq!(creation.body["spec"]["queueName"], "queue");
    let name = creation.body["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.serve(creation);
    assert_no_more_writes(&mut cluster).await;

    let admission = json!({"clusterQueue": "main", "podSetAssignments": [{"name": "main"}]});
    let status = json!({"admission": admission, "conditions": [condition("QuotaReserved"), condition("Admitted")]});
    cluster.patch("workloads", &name, &json!({"status": status}));
    cluster.settle().await;
    assert_eq!(cluster.get("jobs", "a")["spec"]["suspend"], false);
    assert_eq!(cluster.events("Started"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_child_of_a_pending_job_is_suspended_and_gets_no_workload() {
    let mut cluster = cluster_with_job().await;
    cluster.settle().await;
    let parent = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "a", "controller": true});
    cluster.apply(
        "jobs",
        with(job("child"), json!({"metadata": {"ownerReferences": [parent]}, "spec": {"suspend": false}})),
    );
    assert!(cluster.serve_until(MINUTE, |request| request.method == "POST").await.is_none());
    assert_eq!(cluster.get("jobs", "child")["spec"]["suspend"], true);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_leads_to_a_read_and_a_quiet_retry() {
    let mut cluster = cluster_with_job().await;
    cluster.next("POST", "/workloads").await.fail(409, "modified");
    let read = cluster.server.expect("GET", "/jobs/a").await;
    // The informer never shows this version.
    let moved = json!({"metadata": {"resourceVersion": "99", "labels": {"kueue.x-k8s.io/queue-name": "other"}}});
    read.respond(with(job("a"), moved));
    assert_eq!(cluster.next("POST", "/workloads").await.body["spec"]["queueName"], "other");
    assert_eq!(cluster.events("FailedRequest"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_timed_out_is_not_repeated_if_a_read_shows_its_effect() {
    let mut cluster = cluster_with_job().await;
    let creation = cluster.next("POST", "/workloads").await;
    let created = with(creation.body.clone(), json!({"metadata": {"uid": "w", "resourceVersion": "99"}}));
    let sent = Instant::now();
    creation.hang();
    let read = cluster.server.expect("GET", "/jobs/a").await;
    assert!(sent.elapsed() >= crate::k8s::REQUEST_TIMEOUT);
    cluster.serve(read);
    cluster.server.expect("GET", created["metadata"]["name"].as_str().unwrap()).await.respond(created.clone());
    assert_no_more_writes(&mut cluster).await;
    assert_eq!(cluster.events("FailedRequest"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_back_off_grows_and_one_event_covers_all_equal_failures() {
    let mut cluster = cluster_with_job().await;
    let mut request = cluster.next("POST", "/workloads").await;
    let mut delays = Vec::new();
    for _ in 0..9 {
        let failed = Instant::now();
        request.fail(500, "etcd is down");
        request = cluster.server.next_request().await;
        delays.push(failed.elapsed());
    }
    // Jitter can make two delays in a row equal.
    assert!(delays.windows(3).all(|three| three[0] < three[2]), "{delays:?}");
    assert!(delays[0] < SECOND / 10 && delays[8] > 2 * SECOND, "{delays:?}");
    assert_eq!(cluster.events("FailedRequest"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_request_hangs_does_not_stall_another() {
    let mut cluster = cluster_with_job().await;
    cluster.next("POST", "/workloads").await.hang();
    let since = Instant::now();
    cluster.apply("jobs", job("b"));
    assert_eq!(owner(&cluster.next("POST", "/workloads").await), "b");
    assert!(since.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn sixteen_requests_are_in_flight_at_most() {
    let mut cluster = cluster_with_job().await;
    for index in 0..20 {
        cluster.apply("jobs", job(&format!("job-{index}")));
    }
    let mut open = Vec::new();
    while let Some(request) = cluster.server.request_within(SECOND).await {
        open.push(request);
    }
    assert_eq!(open.len(), 16);
}

fn set_class(cluster: &mut Cluster, name: &str, value: i32) {
    cluster.apply("workloadpriorityclasses", object(name, json!({"value": value})));
}

fn class_label(name: &str) -> Value {
    json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": name}}})
}

#[tokio::test(start_paused = true)]
async fn a_workload_follows_a_class_that_changes_during_the_write_which_names_it() {
    let mut cluster = cluster_with_job().await;
    set_class(&mut cluster, "low", 1);
    set_class(&mut cluster, "high", 10);
    cluster.settle().await;

    cluster.apply("jobs", with(job("b"), class_label("low")));
    let creation = cluster.next("POST", "/workloads").await;
    let name = creation.body["metadata"]["name"].as_str().unwrap().to_owned();
    set_class(&mut cluster, "low", 2);
    sleep(SECOND).await;
    cluster.serve(creation);
    cluster.settle().await;
    assert_eq!(cluster.get("workloads", &name)["spec"]["priority"], 2);

    cluster.patch("jobs", "b", &class_label("high"));
    let update = cluster.next("PATCH", &name).await;
    set_class(&mut cluster, "high", 20);
    sleep(SECOND).await;
    cluster.serve(update);
    cluster.settle().await;
    assert_eq!(cluster.get("workloads", &name)["spec"]["priority"], 20);
}

#[tokio::test(start_paused = true)]
async fn a_priority_that_a_user_has_set_stays() {
    let mut cluster = cluster_with_job().await;
    // The user picks what the class had just before.
    set_class(&mut cluster, "low", 5);
    set_class(&mut cluster, "low", 1);
    cluster.settle().await;
    cluster.apply("jobs", with(job("b"), class_label("low")));
    let creation = cluster.next("POST", "/workloads").await;
    let name = creation.body["metadata"]["name"].as_str().unwrap().to_owned();
    let chosen = json!({"spec": {"priority": 5, "priorityClassRef": creation.body["spec"]["priorityClassRef"]}});
    cluster.serve(creation);
    cluster.settle().await;

    cluster.patch("workloads", &name, &chosen);
    cluster.apply("workloads", with(workload("by-hand"), chosen));
    assert_no_more_writes(&mut cluster).await;
}

fn child_of(api_version: &str, kind: &str, parent: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": parent, "uid": parent, "controller": true});
    with(job("child"), json!({"metadata": {"ownerReferences": [owner]}}))
}

#[tokio::test(start_paused = true)]
async fn a_child_that_loses_its_parent_during_the_lookup_gets_a_workload() {
    let mut cluster = cluster_with_job().await;
    cluster.settle().await;
    cluster.apply("jobs", child_of("batch/v1", "Job", "a"));
    let lookup = cluster.next("GET", "/jobs/a").await;
    cluster.patch("jobs", "child", &json!({"metadata": {"ownerReferences": null}}));
    sleep(SECOND).await;
    cluster.serve(lookup);
    assert_eq!(owner(&cluster.next("POST", "/workloads").await), "child");
}

/// A JobKind by which each Simulation has this many pods.
fn describe_simulations(cluster: &mut Cluster, count: &str) {
    let pod_sets = json!([{"name": "main", "template": "spec.template", "count": count}]);
    let names = json!({"group": "example.com", "version": "v1", "kind": "Simulation", "plural": "simulations"});
    let spec = with(names, json!({"suspend": {"path": "spec.suspend"}, "podSets": pod_sets, "succeeded": "false"}));
    cluster.apply("jobkinds", object("simulations.example.com", json!({"spec": spec})));
}

async fn cluster_with_simulation() -> Cluster {
    let mut cluster = cluster_with_job().await;
    cluster.settle().await;
    cluster.install_crd("example.com", "Simulation");
    let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    cluster.server.serve("POST", reviews, 201, json!({"status": {"allowed": true}}));
    cluster.apply("simulations", with(job("s"), json!({"apiVersion": "example.com/v1", "kind": "Simulation"})));
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_seen_before_the_job_kind_of_its_pending_parent_is_suspended() {
    let mut cluster = cluster_with_simulation().await;
    let running = json!({"metadata": {"labels": null}, "spec": {"suspend": false}});
    cluster.apply("jobs", with(child_of("example.com/v1", "Simulation", "s"), running));
    assert_no_more_writes(&mut cluster).await;
    describe_simulations(&mut cluster, "1");
    cluster.settle().await;
    assert_eq!(cluster.get("jobs", "child")["spec"]["suspend"], true);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_being_read_when_its_job_kind_changes_is_queued_by_the_new_one() {
    let mut cluster = cluster_with_simulation().await;
    describe_simulations(&mut cluster, "1");
    cluster.next("POST", "/workloads").await.fail(409, "modified");
    let read = cluster.next("GET", "/simulations/s").await;
    describe_simulations(&mut cluster, "2");
    sleep(SECOND).await;
    cluster.serve(read);
    assert_eq!(cluster.next("POST", "/workloads").await.body["spec"]["podSets"][0]["count"], 2);
}
