use serde_json::Value;
use tokio::join;
use tokio::task::JoinHandle;

use super::standbys::{ABSENCE, ACKNOWLEDGE_TIMEOUT, REMOVAL_TIMEOUT};
use super::*;
use crate::k8s::fake_api_server::{FakeApiServer, FakeRequest, status};
use crate::k8s::fence::WriteFence;
use crate::k8s::informer::Informers;

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const VERSIONS: ResourceVersions = ResourceVersions { pods: Some(7), workloads: Some(9) };
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/system/leases/berth";

fn candidate() -> (LeaderElector, FakeApiServer) {
    let (client, server) = FakeApiServer::new();
    let leader_election = LeaderElection {
        lease_name: "berth".into(),
        lease_duration: LEASE_DURATION,
        renew_deadline: RENEW_DEADLINE,
        retry_period: RETRY_PERIOD,
    };
    let config = Config { namespace: "system".into(), leader_election, ..Config::default() };
    (LeaderElector::new(client, &config, Some("10.0.0.1:9443".into())), server)
}

/// Its renewTime is long past, which must not matter.
fn lease(holder: &str, version: &str) -> Value {
    json!({
        "metadata": {"name": "berth", "resourceVersion": version, "annotations": {ADDRESS: "10.0.0.2:9443"}},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"},
    })
}

/// Responds as the API server does to a write that succeeds, and returns the stored Lease.
fn accept(write: FakeRequest) -> Value {
    let mut stored = write.body.clone();
    stored["metadata"]["resourceVersion"] = "written".into();
    write.respond(stored.clone());
    stored
}

async fn leader() -> (LeaderElector, FakeApiServer, Value) {
    let (mut elector, mut server) = candidate();
    let (_, stored) = join!(elector.acquire(), async {
        server.expect("GET", LEASE).await.respond(lease("", "1"));
        accept(server.expect("PUT", LEASE).await)
    });
    (elector, server, stored)
}

async fn start_renewing(mut elector: LeaderElector, server: &mut FakeApiServer) -> JoinHandle<LeadershipLost> {
    let renewing = tokio::spawn(async move { elector.renew_until_lost().await });
    assert_eq!(accept(server.expect("POST", "/leases").await)["metadata"]["name"], "berth.has-led");
    renewing
}

#[tokio::test(start_paused = true)]
async fn the_first_lease_of_a_cluster_is_acquired_at_once() {
    let (mut elector, mut server) = candidate();
    let (guard, start) = (elector.guard(), Instant::now());
    let (Takeover { unsettled_until, .. }, stored) = join!(elector.acquire(), async {
        server.expect("GET", LEASE).await.fail(404, "not found");
        server.expect("GET", "/berth.has-led").await.fail(404, "not found");
        let create = server.expect("POST", "/leases").await;
        assert!(!guard.is_valid());
        accept(create)
    });
    assert!(guard.is_valid() && unsettled_until.is_none() && start.elapsed().is_zero());
    assert_eq!(stored["spec"]["holderIdentity"], elector.identity);
    assert_eq!(stored["metadata"]["annotations"], json!({ADDRESS: "10.0.0.1:9443"}));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_is_waited_out_where_berth_has_led() {
    let (mut elector, mut server) = candidate();
    server.serve("GET", LEASE, 404, status(404, "not found"));
    server.serve("GET", &format!("{LEASE}.has-led"), 200, lease("", "1"));
    let start = Instant::now();
    join!(elector.acquire(), async { accept(server.expect("POST", "/leases").await) });
    assert_eq!(start.elapsed(), LEASE_DURATION);
}

#[tokio::test(start_paused = true)]
async fn a_holder_is_waited_out_from_its_last_change_by_our_own_clock() {
    let (mut elector, mut server) = candidate();
    let (guard, bind_deadline) = (elector.guard(), elector.bind_deadline);
    let (Takeover { unsettled_until, .. }, last_renewal) = join!(elector.acquire(), async {
        for version in 0..5 {
            server.serve("GET", LEASE, 200, lease("other-pod_1_a", &version.to_string()));
            assert!(server.request_within(Duration::from_millis(9900)).await.is_none());
            assert!(!guard.is_valid() && guard.is_in_contact());
            assert_eq!(guard.leader().as_deref(), Some("10.0.0.2:9443"));
        }
        server.serve("GET", LEASE, 200, lease("other-pod_1_a", "last"));
        let last_renewal = Instant::now();
        let update = server.expect("PUT", LEASE).await;
        assert!((LEASE_DURATION..=LEASE_DURATION + MAX_POLL_PERIOD).contains(&last_renewal.elapsed()));
        assert_eq!(update.body["metadata"]["resourceVersion"], "last");
        assert_eq!(accept(update)["metadata"]["annotations"][PREVIOUS_LEADER], "other-pod");
        last_renewal
    });
    assert!(unsettled_until.unwrap() >= last_renewal + RENEW_DEADLINE + bind_deadline);
    assert_eq!((guard.is_valid(), guard.leader(), guard.deposed_leader()), (true, None, Some("other-pod".into())));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_update_leaves_the_lease_to_the_quicker_replica() {
    let (mut elector, mut server) = candidate();
    let guard = elector.guard();
    let acquiring = tokio::spawn(async move { elector.acquire().await });
    server.expect("GET", LEASE).await.respond(lease("", "1"));
    server.serve("GET", LEASE, 200, lease("other-pod_1_a", "2"));
    server.expect("PUT", LEASE).await.fail(409, "the object has been modified");
    assert!(server.request_within(LEASE_DURATION - RETRY_PERIOD).await.is_none());
    assert!(!guard.is_valid() && !acquiring.is_finished());
}

#[tokio::test(start_paused = true)]
async fn the_guard_lapses_a_renew_deadline_after_the_last_good_renewal_was_sent() {
    let failures: [fn(FakeRequest); 2] = [|request| request.fail(500, "etcd is down"), FakeRequest::hang];
    for fail in failures {
        let (elector, mut server, _) = leader().await;
        let guard = elector.guard();
        let renewing = start_renewing(elector, &mut server).await;
        let renewal = server.expect("PUT", LEASE).await;
        let sent = Instant::now();
        sleep(Duration::from_secs(3)).await;
        accept(renewal);
        tokio::spawn(async move {
            loop {
                fail(server.next_request().await);
            }
        });
        tokio::time::sleep_until(sent + RENEW_DEADLINE - Duration::from_millis(1)).await;
        assert!(guard.is_valid());
        sleep(Duration::from_millis(1)).await;
        assert!(!guard.is_valid() && !guard.is_in_contact() && !renewing.is_finished());
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_response_was_lost_does_not_end_the_term() {
    let (elector, mut server, mut stored) = leader().await;
    let _renewing = start_renewing(elector, &mut server).await;
    drop(server.expect("PUT", LEASE).await);
    stored["metadata"]["resourceVersion"] = "newer".into();
    server.expect("GET", LEASE).await.respond(stored);
    assert_eq!(server.expect("PUT", LEASE).await.body["metadata"]["resourceVersion"], "newer");
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_stops_before_its_guard_would_lapse() {
    let (elector, mut server, _) = leader().await;
    let guard = elector.guard();
    let renewing = start_renewing(elector, &mut server).await;
    server.expect("PUT", LEASE).await.fail(409, "the object has been modified");
    let read = server.expect("GET", LEASE).await;
    assert!(guard.is_valid());
    read.respond(lease("other-pod_1_a", "9"));
    assert_eq!(renewing.await.unwrap().holder, "other-pod_1_a");
    assert!(!guard.is_valid());
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_is_free_and_says_whether_bindings_are_open() {
    for settled in [true, false] {
        let (elector, mut server, stored) = leader().await;
        let guard = elector.guard();
        let ((), released) = join!(elector.release(settled, VERSIONS), async {
            server.expect("GET", LEASE).await.respond(stored);
            assert!(!guard.is_valid());
            accept(server.expect("PUT", LEASE).await)
        });
        assert!(released["spec"]["holderIdentity"].is_null() && released["metadata"]["annotations"][ADDRESS].is_null());

        let (mut next, mut server) = candidate();
        server.serve("GET", LEASE, 200, released);
        let start = Instant::now();
        let (Takeover { unsettled_until, versions, .. }, _) =
            join!(next.acquire(), async { accept(server.expect("PUT", LEASE).await) });
        assert_eq!(unsettled_until, (!settled).then(|| start + next.bind_deadline));
        assert_eq!(versions, VERSIONS);
    }
}

#[tokio::test(start_paused = true)]
async fn the_fence_passes_writes_only_while_the_guard_is_valid_and_drains_those_in_flight() {
    let (elector, mut server, _) = leader().await;
    let fence = WriteFence::new(elector.client.kube().clone(), elector.guard());
    let client = ApiClient::new(fence.client.clone());
    let leases = client.of::<Lease>("system");
    let (result, ()) = join!(leases.delete("a", None), async {
        let in_flight = server.expect("DELETE", "/leases/a").await;
        assert!(!fence.drain().await);
        in_flight.respond(json!({}));
    });
    assert!(result.is_ok() && fence.drain().await);

    sleep(RENEW_DEADLINE).await;
    assert!(matches!(leases.delete("a", None).await, Err(ApiError::Transport(_))));
    assert!(server.request_within(RETRY_PERIOD).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_fence_knows_the_newest_write_to_a_workload_unless_one_has_no_outcome() {
    let (elector, mut server, _) = leader().await;
    let fence = WriteFence::new(elector.client.kube().clone(), elector.guard());
    let client = ApiClient::new(fence.client.clone());
    let (workloads, patch) = (client.of::<crate::api::kueue::Workload>("team"), json!({}));
    let stored = |version| move |write: FakeRequest| write.respond(json!({"metadata": {"resourceVersion": version}}));
    let outcomes: [(&dyn Fn(FakeRequest), _); 4] = [
        (&stored("12"), Some(12)),
        (&stored("11"), Some(12)),
        (&|write| write.fail(409, "modified"), Some(12)),
        (&|write| write.fail(504, "timed out"), None),
    ];
    for (outcome, expected) in outcomes {
        _ = join!(workloads.patch_status("a", &patch), async { outcome(server.expect("PATCH", "/a/status").await) });
        assert_eq!(fence.newest_workload_write(), expected);
    }
    sleep(Duration::from_secs(120)).await;
    assert_eq!(fence.newest_workload_write(), Some(12));
}

fn named(lease: &Value) -> Vec<String> {
    succession(&serde_json::from_value(lease.clone()).unwrap()).standbys
}

/// Polls, and acknowledges each answer at once.
fn follow(standbys: &Standbys, identity: &'static str) -> JoinHandle<()> {
    let standbys = standbys.clone();
    tokio::spawn(async move {
        let mut sequence = 0;
        while let Some(next) = standbys.poll(identity, sequence).await {
            sequence = next;
        }
    })
}

/// A leader whose Lease names these standbys.
async fn leader_of(names: &[&'static str]) -> (Standbys, FakeApiServer, Vec<JoinHandle<()>>) {
    let (elector, mut server, _) = leader().await;
    let standbys = elector.guard().standbys();
    start_renewing(elector, &mut server).await;
    let followers = names.iter().map(|name| follow(&standbys, name)).collect();
    while named(&accept(server.expect("PUT", LEASE).await)) != names {}
    (standbys, server, followers)
}

#[tokio::test(start_paused = true)]
async fn a_reservation_waits_for_every_named_standby_until_the_laggard_is_off_the_stored_lease() {
    let (standbys, mut server, followers) = leader_of(&["a", "b"]).await;
    let start = Instant::now();
    assert_eq!(standbys.replicate().await, Ok(()));
    assert!(start.elapsed().is_zero());

    followers[1].abort();
    let replicating = tokio::spawn({
        let standbys = standbys.clone();
        async move { standbys.replicate().await }
    });
    let mut removal = server.expect("PUT", LEASE).await;
    while named(&removal.body) != ["a"] {
        accept(removal);
        removal = server.expect("PUT", LEASE).await;
    }
    assert_eq!(start.elapsed(), ACKNOWLEDGE_TIMEOUT);
    sleep(Duration::from_secs(1)).await;
    assert!(!replicating.is_finished());
    accept(removal);
    assert_eq!(replicating.await.unwrap(), Ok(()));

    assert_eq!(standbys.poll("b", 1).await, None);
    sleep(ABSENCE).await;
    assert!(standbys.poll("b", 1).await.is_some());
    assert_eq!(standbys.in_sync(), ["a"], "an acknowledgement from before it was dropped does not count");
}

#[tokio::test(start_paused = true)]
async fn a_reservation_fails_if_a_laggard_cannot_be_taken_off_the_lease() {
    let (standbys, _server, followers) = leader_of(&["a"]).await;
    followers[0].abort();
    let start = Instant::now();
    assert!(standbys.replicate().await.is_err());
    assert_eq!(start.elapsed(), ACKNOWLEDGE_TIMEOUT + REMOVAL_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_stops_polling_leaves_the_lease_with_no_binding_waiting_for_it() {
    let (standbys, mut server, followers) = leader_of(&["a"]).await;
    followers[0].abort();
    let stopped = Instant::now();
    while !named(&accept(server.expect("PUT", LEASE).await)).is_empty() {}
    let removed = Instant::now();
    assert!(removed - stopped <= ABSENCE + RETRY_PERIOD);
    assert!(standbys.replicate().await.is_ok() && removed.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn only_the_last_holders_word_names_a_standby_and_others_let_that_one_go_first() {
    // The holder, the Lease's transitions, whether the annotation names us; then whether it counts, and our wait.
    let cases = [
        ("old", 3, true, true, LEASE_DURATION),
        ("", 3, true, true, Duration::ZERO),
        ("old", 3, false, false, LEASE_DURATION + RETRY_PERIOD),
        ("", 3, false, false, RETRY_PERIOD),
        // A leader of an older version has come in between.
        ("older-version", 4, true, false, LEASE_DURATION),
        ("", 4, true, false, Duration::ZERO),
    ];
    for (holder, transitions, names_us, counts, wait) in cases {
        let (mut elector, mut server) = candidate();
        let standby = if names_us { elector.identity.as_str() } else { "another" };
        let mut stored = lease(holder, "1");
        stored["spec"]["leaseTransitions"] = transitions.into();
        stored["metadata"]["annotations"][SUCCESSION] =
            json!({"leader": "old", "leaseTransitions": 3, "standbys": [standby]}).to_string().into();
        server.serve("GET", LEASE, 200, stored);
        let start = Instant::now();
        let (takeover, written) = join!(elector.acquire(), async { accept(server.expect("PUT", LEASE).await) });
        assert_eq!((takeover.named_by.is_some(), start.elapsed()), (counts, wait), "{holder:?} {transitions}");
        assert!(written["metadata"]["annotations"][SUCCESSION].is_null());
    }
}

/// Informers whose every list fails.
async fn stale_informers() -> SyncState {
    let (client, server) = FakeApiServer::new();
    server.serve("GET", "/apis/coordination.k8s.io/v1/leases", 500, status(500, "down"));
    let mut informers = Informers::new(client);
    informers.add_handler(|_: WatchEvent<Lease>| ());
    let state = informers.sync_state();
    tokio::spawn(futures::future::join_all(informers.into_tasks()));
    sleep(RETRY_PERIOD).await;
    state
}

#[tokio::test(start_paused = true)]
async fn a_stale_leader_steps_down_only_while_a_standby_polls() {
    let stale = stale_informers().await;
    let (elector, mut server, _) = leader().await;
    let guard = elector.guard();
    start_renewing(elector, &mut server).await;
    tokio::spawn(async move {
        loop {
            accept(server.next_request().await);
        }
    });
    let long = 10 * STEP_DOWN_AFTER;
    let standbys = guard.standbys();
    standbys.note_poll();
    assert!(timeout(long, guard.should_step_down(&stale)).await.is_err());
    tokio::spawn(async move {
        loop {
            standbys.note_poll();
            sleep(LONG_POLL).await;
        }
    });
    assert!(timeout(long, guard.should_step_down(&SyncState::default())).await.is_err());
    let start = Instant::now();
    assert_eq!(guard.should_step_down(&stale).await.kind, "Lease");
    assert_eq!(start.elapsed(), STEP_DOWN_AFTER);
}
