mod ordinary;
mod own_binding;

use super::*;
use crate::api::node_report::{REPORTED_ANNOTATION, lease_name};
use crate::controller::placement::{BindingPhase, PlacementController};
use crate::model::pod_info::PodInfo;
use crate::placement::{BindPod, BindRequest, CandidateNode};

/// The node `n`, whose NUMA nodes have the CPUs 1-7 and 8-15. `running` gives each pod's name, priority and CPUs.
async fn start(running: &[(&str, i32, &str)]) -> (Cluster, PlacementController) {
    let (mut cluster, mut manager) = Cluster::new();
    let readiness = leading(&manager).await;
    let placement = crate::controller::placement::start(&mut manager, readiness);
    let numa_node = |id: u32| {
        let cores: Vec<_> = (id * 8..id * 8 + 8).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "distances": if id == 0 { [10, 20] } else { [20, 10] }, "cores": cores})
    };
    let mut report = json!({
        "nodeUid": "n",
        "bootId": "first",
        "kubeletVersion": "v1.34.3",
        "settings": {"topologyPolicy": "single-numa-node", "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "None"},
        "numaNodes": [numa_node(0), numa_node(1)],
        "reservedCpus": "0",
    });
    for (name, priority, cpus) in running {
        let count = cpus.parse::<crate::api::cpu_set::CpuSet>().unwrap().len();
        let started = json!({"spec": {"nodeName": "n"}, "status": {"containerStatuses": [{"name": "app"}]}});
        cluster.apply("pods", with(pod(name, *priority, count), started));
        report["pods"][name] = json!({"state": "Admitted", "containers": {"app": {"cpus": cpus}}});
    }
    let status = json!({
        "allocatable": {"cpu": "15", "memory": "99Gi", "pods": "110"},
        "nodeInfo": {"bootID": "first"},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    cluster.apply("nodes", object("n", json!({"status": status})));
    cluster.apply("nodereports", object("n", json!({"spec": report})));
    let heartbeat = json!({"spec": {"holderIdentity": "n", "renewTime": format!("{:.6}", now())}});
    cluster.apply("leases", namespaced(&lease_name("n"), heartbeat));
    cluster.run(manager).await;
    (cluster, placement)
}

fn pod(name: &str, priority: i32, cpus: usize) -> Value {
    let container = json!({"name": "app", "resources": {"limits": {"cpu": cpus.to_string(), "memory": "1Gi"}}});
    namespaced(
        name,
        json!({"spec": {"priority": priority, "containers": [container]}, "status": {"qosClass": "Guaranteed"}}),
    )
}

/// Creates a pod, and gives the informer time to show it.
async fn create(cluster: &mut Cluster, pod: Value) -> PodInfo {
    let stored = cluster.apply("pods", pod);
    sleep(SECOND).await;
    PodInfo::of(&serde_json::from_value(stored).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_stray_pod_is_failed_only_while_its_workload_has_never_been_admitted() {
    let (mut cluster, _) = start(&[]).await;
    cluster.apply("workloads", workload("waiting"));
    cluster.apply("workloads", with(workload("evicted"), json!({"status": {"conditions": [condition("Evicted")]}})));
    let names = ["waiting", "evicted", "missing"];
    for name in names {
        let annotations = json!({"kueue.x-k8s.io/workload": name, "kueue.x-k8s.io/podset-required-topology": "rack"});
        let sent = json!({"metadata": {"annotations": annotations}, "spec": {"nodeSelector": {"kubernetes.io/hostname": "n"}}});
        cluster.apply("pods", with(pod(name, 0, 1), sent));
    }
    cluster.settle().await;
    let phases = names.map(|name| cluster.get("pods", name)["status"]["phase"].as_str());
    assert_eq!(phases, [Some("Failed"), None, None]);
    assert!(is_true(cluster.get("pods", "waiting"), "TerminatedByKueue"));
    assert_eq!(cluster.events("PodTerminatedByKueue"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_annotation_is_retried_until_it_is_set() {
    let (mut cluster, _) = start(&[]).await;
    cluster.next("PATCH", "/nodes/n").await.fail(500, "etcd is down");
    let failed = Instant::now();
    let retry = cluster.next("PATCH", "/nodes/n").await;
    assert!(failed.elapsed() >= SECOND / 5);
    assert_eq!(retry.body, json!({"metadata": {"uid": "n", "annotations": {REPORTED_ANNOTATION: "n"}}}));
    cluster.serve(retry);
    assert!(cluster.server.request_within(MINUTE).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_node_is_marked_however_long_that_fails() {
    for (code, events) in [(500, 0), (403, 1)] {
        let (mut cluster, _) = start(&[]).await;
        for _ in 0..20 {
            cluster.server.request_within(2 * MINUTE).await.unwrap().fail(code, "no");
        }
        let last = cluster.server.request_within(2 * MINUTE).await.unwrap();
        cluster.serve(last);
        assert!(cluster.server.request_within(10 * MINUTE).await.is_none());
        assert_eq!(cluster.events("WriteRefused"), events);
    }
}

/// Has the extender refuse a pod in each of these namespaces, and then frees the CPUs that they wait for.
async fn activate_pods_in(namespaces: &[&str]) -> Cluster {
    let (mut cluster, placement) = start(&[]).await;
    let mark = cluster.next("PATCH", "/nodes/n").await;
    cluster.serve(mark);
    let full =
        json!({"spec": {"nodeName": "n", "containers": [{"name": "app", "resources": {"requests": {"cpu": 15}}}]}});
    create(&mut cluster, namespaced("full", full)).await;
    for (number, namespace) in namespaces.iter().enumerate() {
        let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}]});
        let fields = json!({"metadata": {"namespace": namespace}, "spec": spec, "status": {"qosClass": "Guaranteed"}});
        let pod = object(&format!("p{number:03}"), fields);
        let pod = create(&mut cluster, pod).await;
        assert!(placement.filter(pod, &[CandidateNode { name: "n".into(), object: None }]).await.unwrap()[0].is_some());
    }
    cluster.server.delete("pods", cluster.get("pods", "full").clone());
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_pod_annotation_is_tried_twelve_times_but_once_if_refused_or_on_another_object() {
    let other_uid =
        json!({"causes": [{"field": "metadata.uid", "reason": "FieldValueInvalid", "message": "field is immutable"}]});
    for (code, details, expected) in
        [(500, json!({}), 12), (403, json!({}), 1), (404, json!({}), 1), (422, other_uid, 1)]
    {
        let mut cluster = activate_pods_in(&["team"]).await;
        let mut attempts = 0;
        while let Some(request) = cluster.server.request_within(2 * MINUTE).await {
            attempts += 1;
            let status = crate::k8s::fake_api_server::status(code, "no");
            request.respond_with(code, with(status, json!({"details": details})));
            assert!(attempts <= expected, "{code}");
        }
        assert_eq!((attempts, cluster.events("WriteRefused")), (expected, usize::from(code == 403)), "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_updates_are_denied_or_hang_delays_no_other() {
    for is_denied in [true, false] {
        let mut cluster = activate_pods_in(&[&["locked"; 40][..], &["open"]].concat()).await;
        let mut activated = false;
        while let Some(request) = cluster.server.request_within(SECOND / 10).await {
            if request.path.contains("/open/") {
                activated = true;
                cluster.serve(request);
            } else if is_denied {
                request.fail(403, "denied by a policy");
            } else {
                request.hang();
            }
        }
        assert!(activated);
        if is_denied {
            assert!(cluster.server.request_within(10 * MINUTE).await.is_none());
            assert_eq!(cluster.events("WriteRefused"), 40);
        }
    }
}

/// A pod that fits only without both `p` and `q`.
async fn cluster_with_preemptor() -> Cluster {
    let (mut cluster, placement) = start(&[("p", 1, "1-2"), ("q", 1, "3-4"), ("r", 2, "8-11")]).await;
    let urgent = create(&mut cluster, pod("urgent", 10, 6)).await;
    let refusals = placement.filter(urgent, &[CandidateNode { name: "n".into(), object: None }]).await.unwrap();
    assert!(refusals[0].is_some());
    cluster
}

fn is_dry_run(eviction: &FakeRequest) -> bool {
    eviction.body["deleteOptions"]["dryRun"] == json!(["All"])
}

#[tokio::test(start_paused = true)]
async fn all_evictions_have_a_dry_run_before_the_first_is_made() {
    let mut cluster = cluster_with_preemptor().await;
    for dry_run in [true, false] {
        let mut victims = Vec::new();
        for _ in 0..2 {
            let eviction = cluster.next("POST", "/eviction").await;
            assert_eq!(is_dry_run(&eviction), dry_run);
            victims.push(eviction.body["deleteOptions"]["preconditions"]["uid"].as_str().unwrap().to_owned());
            eviction.respond(json!({}));
        }
        victims.sort();
        assert_eq!(victims, ["p", "q"]);
    }
    sleep(SECOND).await;
    assert_eq!(cluster.events("Preempted"), 2);
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_evicted_if_one_dry_run_is_refused() {
    let mut cluster = cluster_with_preemptor().await;
    cluster.next("POST", "/eviction").await.respond(json!({}));
    cluster.next("POST", "/eviction").await.fail(429, "it would violate the pod's disruption budget");
    assert!(cluster.serve_until(SECOND, |request| request.path.ends_with("/eviction")).await.is_none());
    assert_eq!((cluster.events("FailedPreemption"), cluster.events("Preempted")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_evicted_for_a_preemptor_that_has_gone() {
    let mut cluster = cluster_with_preemptor().await;
    cluster.next("POST", "/eviction").await.respond(json!({}));
    let last_dry_run = cluster.next("POST", "/eviction").await;
    cluster.server.delete("pods", cluster.get("pods", "urgent").clone());
    sleep(SECOND).await;
    last_dry_run.respond(json!({}));
    assert!(cluster.serve_until(MINUTE, |request| request.path.ends_with("/eviction")).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_overdue_reservation_ends_only_if_a_read_shows_the_pod_unbound_or_ended() {
    for (node_name, phase, released) in
        [(None, "Pending", true), (Some("n"), "Pending", false), (Some("n"), "Failed", true)]
    {
        let (mut cluster, placement) = start(&[]).await;
        let id = create(&mut cluster, pod("p", 0, 2)).await.id;
        let binding = BindRequest { pod: BindPod::Existing(id), node: "n".into(), dry_run: false, observe_only: false };
        let allowed = Instant::now();
        placement.answer_binding(&binding, BindingPhase::Validating, SECOND).await;
        let read = cluster.serve_until(10 * MINUTE, |request| request.path.ends_with("/pods/p")).await.unwrap();
        assert!(read.method == "GET" && allowed.elapsed() >= Config::default().berth.bind_deadline);
        assert!(!placement.drain_reservations().await);
        read.respond(with(pod("p", 0, 2), json!({"spec": {"nodeName": node_name}, "status": {"phase": phase}})));
        assert_eq!(placement.drain_reservations().await, released);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_creation_frees_its_node_early_if_a_read_shows_the_cause() {
    for (name_is_taken, pods_used, released) in [(true, "0", true), (false, "1", true), (false, "0", false)] {
        let (mut cluster, placement) = start(&[]).await;
        let status = json!({"hard": {"pods": "1"}, "used": {"pods": pods_used}});
        cluster.apply("resourcequotas", namespaced("quota", json!({"status": status})));
        let direct = with(pod("p", 0, 2), json!({"spec": {"nodeName": "n"}}));
        let pod = Arc::new(PodInfo::of(&serde_json::from_value(direct.clone()).unwrap()));
        let pod = BindPod::New { pod, creator: "user".into() };
        let request = BindRequest { pod, node: "n".into(), dry_run: false, observe_only: false };
        placement.answer_binding(&request, BindingPhase::Validating, SECOND).await;
        let read = cluster.serve_until(4 * SECOND, |request| request.path.ends_with("/pods/p")).await.unwrap();
        match name_is_taken {
            true => read.respond(with(direct, json!({"metadata": {"uid": "another"}}))),
            false => read.fail(404, "not found"),
        }
        assert_eq!(placement.drain_reservations().await, released);
    }
}
