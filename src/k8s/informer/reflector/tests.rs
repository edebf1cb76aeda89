use std::sync::mpsc;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::api::meta::ObjectId;
use crate::api::pod::PodView;
use crate::k8s::fake_api_server::FakeApiServer;
use crate::k8s::guess_resource;
use crate::k8s::informer::SyncState;

fn pod(name: &str, uid: &str, priority: Value) -> Value {
    json!({"metadata": {"name": name, "uid": uid}, "spec": {"priority": priority}})
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_is_synced_while_it_is_missing_and_watched_once_it_is_there() {
    for code in [403, 404] {
        let (client, mut server) = FakeApiServer::new();
        server.script_lists("pods");
        let (mut informers, (sender, applied)) = (crate::k8s::informer::Informers::new(client), mpsc::channel());
        informers
            .add_optional_handler::<PodView>(move |event| _ = sender.send(matches!(event, WatchEvent::Applied(_))));
        let state = informers.sync_state();
        let _tasks: tokio::task::JoinSet<()> = informers.into_tasks().into_iter().collect();
        server.expect("GET", "/pods").await.fail(500, "any other failure is waited out");
        let second = server.expect("GET", "/pods").await;
        assert!(!state.is_synced());
        second.fail(code, "no");
        let third = server.expect("GET", "/pods").await;
        assert!(state.is_synced() && state.stale_for().is_none(), "{code}");
        third.respond(json!({"metadata": {"resourceVersion": "1"}, "items": [pod("a", "1", json!(0))]}));
        sleep(Duration::from_secs(1)).await;
        assert_eq!(Vec::from_iter(applied.try_iter()), [false, true]);
    }
}

/// What a reflector of pods has delivered.
struct Log(mpsc::Receiver<String>, SyncState);

impl Log {
    fn start(client: Client, with_health: bool) -> Self {
        Self::start_as("Pod", client, with_health)
    }

    /// Metrics are the process's, so a test that reads them names a kind of its own.
    fn start_as(kind: &str, client: Client, with_health: bool) -> Self {
        let (sender, receiver) = mpsc::channel();
        let resource = ApiResource { kind: kind.into(), ..guess_resource("v1", "Pod") };
        let mut reflector = Reflector::new(client, resource, WatchScope::default());
        let state = SyncState::default();
        state.track(&reflector);
        if with_health {
            let sender = sender.clone();
            reflector = reflector
                .on_every_node()
                .report_health(move |is_current| drop(sender.send(format!("current={is_current}"))));
        }
        tokio::spawn(reflector.run(move |event: WatchEvent<PodView>| {
            let _ = sender.send(match event {
                WatchEvent::Applied(pod) => format!("+{}", ObjectId::of(&pod.metadata).uid),
                WatchEvent::Unreadable(bad) => bad.error.split(':').next().unwrap().to_owned(),
                WatchEvent::Deleted(id) => format!("-{}", id.uid),
                WatchEvent::Synced => "synced".to_owned(),
            });
        }));
        Self(receiver, state)
    }

    /// How long it takes until this is delivered.
    async fn time_until(&self, entry: &str) -> Duration {
        time_until(|| self.0.try_iter().any(|delivered| delivered == entry)).await
    }

    fn is_stale(&self) -> bool {
        self.1.stale_for().is_some()
    }

    async fn after_a_second(&self) -> Vec<String> {
        sleep(Duration::from_secs(1)).await;
        self.0.try_iter().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_list_shows_what_went_and_a_bad_object_stops_nothing() {
    let (client, server) = FakeApiServer::new();
    for pod in [pod("a", "a1", json!(1)), pod("b", "b1", json!("high")), pod("c", "c1", json!(1))] {
        server.apply("pods", pod);
    }
    let log = Log::start(client, false);
    assert_eq!(log.after_a_second().await, ["+a1", "spec.priority", "+c1", "synced"]);
    server.fail_watches("pods", 410);
    server.apply("pods", pod("a", "a2", json!(1)));
    server.delete("pods", pod("b", "b1", json!("high")));
    assert_eq!(log.after_a_second().await, ["-a1", "+a2", "+c1", "-b1"]);
    server.apply("pods", pod("d", "d1", json!("high")));
    server.delete("pods", pod("c", "c1", json!(1)));
    assert_eq!(log.after_a_second().await, ["spec.priority", "-c1"]);
    assert_eq!((log.1.resource_version("Pod"), log.1.resource_version("Node")), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_watch_resumes_without_a_list() {
    let resumed = ["+b1"].as_slice();
    for (with_health, expected) in [(false, resumed), (true, &["current=false", "+b1", "current=true"])] {
        let (client, server) = FakeApiServer::new();
        server.apply("pods", pod("a", "a1", json!(1)));
        let log = Log::start(client, with_health);
        assert_eq!(log.after_a_second().await.last().unwrap(), if with_health { "current=true" } else { "synced" });
        server.end_watches("pods");
        assert!(log.after_a_second().await.is_empty(), "a watch that times out is not broken");
        server.fail_watches("pods", 500);
        server.apply("pods", pod("b", "b1", json!(1)));
        assert_eq!([log.after_a_second().await, log.after_a_second().await].concat(), expected);
        assert_eq!(server.lists_served("pods"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_is_left_alone_for_as_long_as_it_asks() {
    let (sender, requests) = mpsc::channel();
    let server = tower::service_fn(move |_: hyper::Request<kube::client::Body>| {
        let _ = sender.send(Instant::now());
        let response = hyper::Response::builder().status(429).header("Retry-After", "4");
        std::future::ready(response.body(kube::client::Body::from(b"Too many requests".to_vec())))
    });
    let _log = Log::start_as("Overloaded", Client::new(server, "default"), true);
    sleep(Duration::from_secs(6)).await;
    let [first, second] = requests.try_iter().collect::<Vec<_>>()[..] else { panic!("not two requests") };
    assert!(second - first > Duration::from_secs(4));
}

#[tokio::test(start_paused = true)]
async fn failed_lists_are_retried_with_a_back_off_that_a_success_resets() {
    let (client, mut server) = FakeApiServer::new();
    server.script_lists("pods");
    let log = Log::start(client, false);
    let mut request = server.expect("GET", "/pods").await;
    for failures in 0..10 {
        let failed_at = Instant::now();
        request.fail(500, "etcd is down");
        request = server.expect("GET", "/pods").await;
        let least = (FIRST_RETRY * (1 << failures)).min(MAX_RETRY / 2);
        assert!((least..=least * 21 / 10).contains(&failed_at.elapsed()), "{failures}: {:?}", failed_at.elapsed());
    }
    request.respond(json!({"metadata": {"resourceVersion": "1"}, "items": []}));
    assert_eq!(log.after_a_second().await, ["synced"]);
    let failed_at = Instant::now();
    server.fail_watches("pods", 410);
    server.expect("GET", "/pods").await;
    assert!(failed_at.elapsed() < FIRST_RETRY * 3);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_fails_after_every_list_does_not_relist_at_full_speed() {
    let (client, mut server) = FakeApiServer::new();
    server.script_lists("pods");
    let _log = Log::start(client, true);
    let start = Instant::now();
    for _ in 0..8 {
        let list = server.expect("GET", "/pods").await;
        list.respond(json!({"metadata": {"resourceVersion": "1"}, "items": []}));
        sleep(Duration::from_millis(1)).await;
        server.fail_watches("pods", 410);
    }
    assert!(start.elapsed() > MAX_RETRY, "{:?}", start.elapsed());
}

async fn time_until(condition: impl Fn() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(600), "it never happened");
        sleep(Duration::from_millis(50)).await;
    }
    start.elapsed()
}

fn metric(name: &str, labels: &str) -> f64 {
    metrics::sample(&format!("berth_watch_{name}{{{labels}}}")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_never_stale_and_never_lists_again() {
    let (client, server) = FakeApiServer::new();
    let log = Log::start_as("Quiet", client, false);
    for _ in 0..1000 {
        sleep(Duration::from_millis(700)).await;
        assert!(!log.is_stale());
    }
    assert!(metric("age_seconds", r#"kind="Quiet""#) <= 10.0);
    assert_eq!(metric("stale_seconds", r#"kind="Quiet""#), 0.0);
    assert_eq!(metric("failures_total", r#"kind="Quiet",reason="stalled""#), 0.0);
    assert_eq!(server.lists_served("pods"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_resumes_within_its_deadline_wherever_the_stall_begins() {
    for (with_health, limit) in [(false, 16), (true, 26)] {
        for began in (1..25_000).step_by(997) {
            let (client, server) = FakeApiServer::new();
            let log = Log::start(client, with_health);
            sleep(Duration::from_millis(began)).await;
            server.stall_watches("pods");
            server.apply("pods", pod("a", "a1", json!(1)));
            assert!(log.time_until("+a1").await < Duration::from_secs(limit), "from {began} ms");
            assert!(log.is_stale(), "only a watch's end shows that it has caught up");
            assert!(time_until(|| !log.is_stale()).await < Duration::from_secs(2));
            assert_eq!(server.lists_served("pods"), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_stays_stale_for_as_long_as_every_connection_stalls_and_resumes_within_30_s() {
    for (kind, with_health) in [("FrozenForServer", false), ("FrozenForAgent", true)] {
        for seconds in [40, 47, 61, 300] {
            let (client, server) = FakeApiServer::new();
            let log = Log::start_as(kind, client, with_health);
            log.time_until("synced").await;
            server.freeze();
            server.apply("pods", pod("a", "a1", json!(1)));
            sleep(Duration::from_secs(seconds)).await;
            let stale = log.1.stalest().unwrap();
            assert!(stale.kind == kind && stale.stale_for.as_secs() >= seconds - 26, "{stale}");
            assert!(metric("age_seconds", &format!("kind=\"{kind}\"")) >= seconds as f64);
            assert!(metric("stale_seconds", &format!("kind=\"{kind}\"")) >= (seconds - 26) as f64);
            assert!(metric("failures_total", &format!("kind=\"{kind}\",reason=\"stalled\"")) >= 1.0);
            server.thaw();
            assert!(log.time_until("+a1").await + time_until(|| !log.is_stale()).await < Duration::from_secs(30));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_opens_and_then_stalls_each_time_does_not_count_as_recovered() {
    let (client, server) = FakeApiServer::new();
    let log = Log::start(client, false);
    for _ in 0..600 {
        sleep(Duration::from_millis(100)).await;
        server.stall_watches("pods");
        log.1.report_missed_event("Pod");
    }
    assert!(log.1.stale_for() >= Some(Duration::from_secs(44)), "{:?}", log.1.stale_for());
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_at_once_count_as_stale_and_are_reopened_with_a_back_off() {
    let (client, server) = FakeApiServer::new();
    let log = Log::start_as("CutShort", client, false);
    for _ in 0..3000 {
        sleep(Duration::from_millis(10)).await;
        server.end_watches("pods");
    }
    assert!(log.1.stale_for() >= Some(Duration::from_secs(29)));
    assert!(metric("failures_total", r#"kind="CutShort",reason="error""#) < 20.0);
}

#[tokio::test(start_paused = true)]
async fn a_missed_event_reopens_a_silent_watch_and_a_false_alarm_leaves_no_trace() {
    let (client, server) = FakeApiServer::new();
    let log = Log::start_as("Missed", client, false);
    let stalls = || metric("failures_total", r#"kind="Missed",reason="stalled""#);
    log.time_until("synced").await;
    log.1.report_missed_event("Missed");
    for _ in 0..100 {
        sleep(Duration::from_millis(50)).await;
        assert!(!log.is_stale());
    }
    assert_eq!(stalls(), 0.0);

    server.stall_watches("pods");
    server.apply("pods", pod("a", "a1", json!(1)));
    log.1.report_missed_event("Missed");
    assert!(log.time_until("+a1").await < Duration::from_millis(2200));
    assert_eq!((stalls(), server.lists_served("pods")), (1.0, 1));
}

#[tokio::test(start_paused = true)]
async fn each_page_of_a_list_has_a_deadline_which_grows_for_a_slow_server() {
    let (client, mut server) = FakeApiServer::new();
    server.script_lists("pods");
    let log = Log::start(client, false);
    let page = |token: &str, uid| json!({"metadata": {"resourceVersion": "1", "continue": token}, "items": [pod(uid, uid, json!(1))]});
    let mut first = server.expect("GET", "/pods").await;
    for deadline in [15, 30, 60, 60] {
        first.respond(page("more", "a"));
        let second = server.expect("GET", "/pods").await;
        assert_eq!(second.query["continue"], "more");
        let sent = Instant::now();
        second.hang();
        first = server.expect("GET", "/pods").await;
        assert!((deadline..=deadline + 2).contains(&sent.elapsed().as_secs()), "{:?}", sent.elapsed());
        assert!(log.is_stale() && !first.query.contains_key("continue"));
    }
    first.respond(page("", "b"));
    assert_eq!(log.after_a_second().await, ["+a", "+a", "+a", "+a", "+b", "-a", "synced"]);
    assert!(!log.is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_was_never_installed_has_no_metrics_to_alert_on() {
    let (client, server) = FakeApiServer::new();
    server.serve("GET", "/api/v1/pods", 404, json!({}));
    let _log = Log::start_as("Absent", client, false);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(metrics::sample(r#"berth_watch_stale_seconds{kind="Absent"}"#), None);
    server.serve("GET", "/api/v1/pods", 403, json!({}));
    sleep(Duration::from_secs(10)).await;
    assert!(metric("stale_seconds", r#"kind="Absent""#) > 0.0);
}
