//! Standbys, and how they become the leader.

use super::*;
use crate::api::lease::ResourceVersions;
use crate::api::node_report::lease_name;
use crate::controller::handover::{self, Handover};
use crate::controller::placement::BindingAnswer;
use crate::controller::placement::BindingPhase;
use crate::k8s::leader_election::Takeover;
use crate::model::ObjectId;
use crate::placement::{BindPod, BindRequest};

const SOON: Duration = Duration::from_millis(20);

/// A standby with all controllers. Its Lease is valid, so that only its role keeps it from writing.
///
/// Each replica has its own API server, so that one's watches can trail. They all start with the same objects: the
/// nodes `n` and `m`, the pinning pods `p` and `q`, the pod `ordinary`, and a queue with quota for one Workload.
async fn standby() -> (Cluster, Handover) {
    let (mut cluster, Manager { client, config, .. }) = Cluster::new();
    let mut manager = Manager::standing_by(client, config);
    let lease = leading(&manager).await.lease;
    let handover = handover::start(&mut manager, lease);
    crate::controller::job::start(&mut manager);
    crate::controller::queueing::start(&mut manager, handover.placement.clone());
    crate::controller::provisioning::start(&mut manager);

    cluster.add_queue_of_one_cpu();
    for name in ["n", "m"] {
        add_node(&mut cluster, name);
    }
    let pinning = json!({"containers": [{"name": "app", "resources": {"limits": {"cpu": "5", "memory": "1Gi"}}}]});
    for name in ["p", "q"] {
        cluster.apply("pods", namespaced(name, json!({"spec": pinning, "status": {"qosClass": "Guaranteed"}})));
    }
    cluster.apply("pods", namespaced("ordinary", with(template(), json!({"status": {"qosClass": "Burstable"}}))));
    cluster.run(manager).await;
    (cluster, handover)
}

/// It can pin 7 CPUs.
fn add_node(cluster: &mut Cluster, name: &str) {
    let cores: Vec<_> = (0..8).map(|cpu| json!({"cpus": cpu.to_string(), "socket": 0})).collect();
    let report = json!({
        "nodeUid": name,
        "bootId": "first",
        "kubeletVersion": "v1.34.3",
        "settings": {"topologyPolicy": "single-numa-node", "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "None"},
        "numaNodes": [{"id": 0, "distances": [10], "cores": cores}],
        "reservedCpus": "0",
    });
    let status = json!({
        "allocatable": {"cpu": "7", "memory": "99Gi", "pods": "110"},
        "nodeInfo": {"bootID": "first"},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    cluster.apply("nodes", object(name, json!({"status": status})));
    cluster.apply("nodereports", object(name, json!({"spec": report})));
    let heartbeat = json!({"spec": {"holderIdentity": name, "renewTime": format!("{:.6}", now())}});
    cluster.apply("leases", namespaced(&lease_name(name), heartbeat));
}

fn released(workloads: Option<u64>) -> Takeover {
    Takeover { versions: ResourceVersions { pods: Some(0), workloads }, ..Takeover::default() }
}

fn crashed(named_by: Option<&Handover>) -> Takeover {
    let named_by = named_by.map(|leader| leader.readiness.lease.identity());
    Takeover { unsettled_until: Some(Instant::now() + MINUTE), named_by, ..Takeover::default() }
}

async fn leader() -> (Cluster, Handover) {
    let (cluster, leader) = standby().await;
    leader.promote(&released(Some(0)), Duration::ZERO).await;
    (cluster, leader)
}

fn promote(standby: &Handover, takeover: Takeover) -> tokio::task::JoinHandle<()> {
    let standby = standby.clone();
    tokio::spawn(async move { standby.promote(&takeover, 2 * SECOND).await })
}

/// Returns once the standby is in sync. Dropping the result stops its polls.
async fn follow(standby: &Handover, leader: &Handover) -> JoinSet<()> {
    let (standby, leader, mut polls) = (standby.clone(), leader.clone(), JoinSet::new());
    polls.spawn(async move {
        loop {
            standby.store(leader.answer(standby.next_poll().unwrap()).await.unwrap());
        }
    });
    sleep(SOON).await;
    polls
}

async fn bind(replica: &Handover, pod: &str, node: &str) -> Result<(), String> {
    let pod = BindPod::Existing(ObjectId { namespace: "team".into(), name: pod.into(), uid: pod.into() });
    let request = BindRequest { pod, node: node.into(), dry_run: false, observe_only: false };
    match replica.placement.answer_binding(&request, BindingPhase::Validating, 5 * SECOND).await {
        BindingAnswer::Refuse(why) | BindingAnswer::Unavailable(why) => Err(why),
        BindingAnswer::Allow(_) | BindingAnswer::AllowOrdinary => Ok(()),
        other => panic!("{other:?}"),
    }
}

fn job(name: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    let fields = json!({"metadata": {"labels": labels}, "spec": {"suspend": true, "template": template()}});
    with(namespaced(name, fields), json!({"apiVersion": "batch/v1", "kind": "Job"}))
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_standby_writes_nothing_and_once_promoted_does_all_that_is_due_without_a_list() {
    let (mut cluster, standby) = standby().await;
    let newest = version(&cluster.apply("workloads", workload("a")));
    let jobs = ["e", "b", "d", "c", "f"];
    for name in jobs {
        cluster.apply("jobs", job(name));
    }
    assert!(cluster.server.request_within(10 * MINUTE).await.is_none() && cluster.server.events().is_empty());
    assert!(standby.readiness.is_warm() && bind(&standby, "p", "n").await.is_err());

    for plural in ["pods", "workloads"] {
        cluster.server.script_lists(plural);
    }
    let began = Instant::now();
    promote(&standby, released(Some(newest))).await.unwrap();
    assert_eq!(bind(&standby, "p", "n").await, Ok(()));
    let mut created_for = Vec::new();
    while let Some(request) = cluster.server.request_within(SOON).await {
        created_for.extend(request.body.pointer("/metadata/ownerReferences/0/name").cloned());
        cluster.serve(request);
    }
    assert_eq!(created_for, jobs, "in the order of their creation");
    assert!(is_true(cluster.get("workloads", "a"), "Admitted") && began.elapsed() < SECOND / 2);
    assert!(cluster.get("nodes", "n")["metadata"]["annotations"].is_object());
    cluster.serve_until(10 * SECOND, |_| false).await;
    assert_eq!(cluster.get("clusterqueues", "main")["status"]["admittedWorkloads"], 1);
    assert!(cluster.get("resourceflavors", "default")["metadata"]["finalizers"].is_array());
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_due_on_a_standby_and_is_no_longer_is_never_written() {
    let (mut cluster, standby) = standby().await;
    cluster.apply("workloads", admitted("a"));
    for policy in ["HoldAndDrain", "None"] {
        cluster.patch("clusterqueues", "main", &json!({"spec": {"stopPolicy": policy}}));
        sleep(MINUTE).await;
    }
    promote(&standby, released(Some(0))).await.unwrap();
    cluster.settle().await;
    assert!(!is_true(cluster.get("workloads", "a"), "Evicted"));
}

fn admitted(name: &str) -> Value {
    let assignment = json!({"name": "main", "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "1"}, "count": 1});
    let admission = json!({"clusterQueue": "main", "podSetAssignments": [assignment]});
    let conditions = ["QuotaReserved", "Admitted", "PodsReady"].map(condition);
    with(workload(name), json!({"status": {"admission": admission, "conditions": conditions}}))
}

#[tokio::test(start_paused = true)]
async fn the_next_leader_admits_nothing_until_its_watch_shows_the_last_ones_admissions() {
    for is_on_the_lease in [true, false] {
        let (mut cluster, standby) = standby().await;
        cluster.apply("workloads", workload("a"));
        let unseen = version(&cluster.apply("workloads", workload("b"))) + 1;
        // The versions of this server count all writes, so the controllers' must not be served.
        let mut unserved = Vec::new();
        cluster.server.script_lists("workloads");
        let promotion = promote(&standby, released(is_on_the_lease.then_some(unseen)));
        while let Some(request) = cluster.server.request_within(10 * SECOND).await {
            assert!(!request.path.contains("/workloads/"), "{request:?}");
            if request.path.ends_with("/workloads") {
                let metadata = json!({"resourceVersion": unseen.to_string()});
                request.respond(json!({"metadata": metadata, "items": [{"metadata": metadata}]}));
            } else {
                unserved.push(request);
            }
        }
        assert!(!promotion.is_finished());
        assert_eq!(bind(&standby, "ordinary", "n").await, Ok(()));

        cluster.apply("workloads", admitted("b"));
        promotion.await.unwrap();
        cluster.serve_until(10 * SECOND, |_| false).await;
        assert!(!is_true(cluster.get("workloads", "a"), "QuotaReserved"));
        assert_eq!(cluster.get("clusterqueues", "main")["status"]["pendingWorkloads"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_a_named_standby_holds_only_the_reserved_node_and_any_other_holds_all() {
    for is_named in [true, false] {
        let ((_first, leader), (_second, standby)) = (leader().await, standby().await);
        let polls = follow(&standby, &leader).await;
        assert_eq!(bind(&leader, "p", "n").await, Ok(()));
        drop(polls);

        promote(&standby, crashed(is_named.then_some(&leader)));
        sleep(SOON).await;
        assert_eq!(bind(&standby, "q", "m").await.is_ok(), is_named);
        assert!(bind(&standby, "q", "n").await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_whose_pods_trail_waits_for_a_binding_that_the_leader_has_seen() {
    let ((mut first, leader), (mut second, standby)) = (leader().await, standby().await);
    let polls = follow(&standby, &leader).await;
    let bound = json!({"spec": {"nodeName": "n"}});
    assert_eq!(bind(&leader, "p", "n").await, Ok(()));
    first.patch("pods", "p", &bound);
    sleep(2 * SECOND).await;
    assert_eq!(leader.placement.export_reservations().count(), 0);
    drop(polls);

    promote(&standby, crashed(Some(&leader)));
    sleep(SECOND / 2).await;
    assert!(standby.readiness.check().is_err());
    second.patch("pods", "p", &bound);
    sleep(SOON).await;
    assert!(standby.readiness.check().is_ok() && bind(&standby, "q", "n").await.is_err());
    assert_eq!(bind(&standby, "q", "m").await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_dead_standby_never_delays_an_ordinary_pod() {
    let ((_first, leader), (_second, standby)) = (leader().await, standby().await);
    drop(follow(&standby, &leader).await);
    let began = Instant::now();
    assert_eq!(bind(&leader, "ordinary", "m").await, Ok(()));
    assert!(began.elapsed().is_zero());
    // Nothing writes this leader's Lease, so the standby stays named on it.
    assert!(bind(&leader, "p", "n").await.unwrap_err().contains("neither its standby nor its Lease"));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stops_before_it_has_caught_up_passes_on_the_last_ones_open_bindings() {
    let (_cluster, standby) = standby().await;
    assert!(standby.settle(&released(None)).await && !standby.settle(&crashed(None)).await);
    assert_eq!(standby.versions(Some(0)), ResourceVersions::default());
}

#[tokio::test(start_paused = true)]
async fn a_panic_under_placements_lock_ends_a_task_and_the_handover_counts_as_unsettled() {
    for leads in [true, false] {
        let (mut cluster, replica) = if leads { leader().await } else { standby().await };
        let placement = replica.placement.clone();
        tokio::spawn(async move { placement.panic_under_lock() }).await.unwrap_err();
        let ended = tokio::time::timeout(2 * SECOND, cluster.tasks.join_next()).await;
        assert!(ended.unwrap().unwrap().unwrap_err().is_panic());
        assert_eq!(replica.settle(&released(None)).await, !leads);
    }
}
