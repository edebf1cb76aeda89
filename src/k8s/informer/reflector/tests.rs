use std::sync::mpsc;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::api::pod::PodView;
use crate::k8s::fake_api_server::FakeApiServer;

fn pod(name: &str, uid: &str, priority: Value) -> Value {
    json!({"metadata": {"name": name, "uid": uid}, "spec": {"priority": priority}})
}

/// What a reflector of pods has delivered.
struct Log(mpsc::Receiver<String>);

impl Log {
    fn start(client: Client, with_health: bool) -> Self {
        let (sender, receiver) = mpsc::channel();
        let mut reflector = Reflector::new(client, ApiResource::erase::<PodView>(&()), WatchScope::default());
        if with_health {
            let sender = sender.clone();
            reflector = reflector.relist_on_error(move |is_current| drop(sender.send(format!("current={is_current}"))));
        }
        tokio::spawn(reflector.run(move |event: WatchEvent<PodView>| {
            let _ = sender.send(match event {
                WatchEvent::Applied(pod) => format!("+{}", ObjectId::of(&pod.metadata).uid),
                WatchEvent::Unreadable(bad) => bad.error.split(':').next().unwrap().to_owned(),
                WatchEvent::Deleted(id) => format!("-{}", id.uid),
                WatchEvent::Synced => "synced".to_owned(),
            });
        }));
        Self(receiver)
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
}

#[tokio::test(start_paused = true)]
async fn a_failed_watch_resumes_without_a_list_unless_its_health_is_reported() {
    let resumed = ["+b1"].as_slice();
    for (with_health, expected) in [(false, resumed), (true, &["current=false", "+a1", "+b1", "current=true"])] {
        let (client, server) = FakeApiServer::new();
        server.apply("pods", pod("a", "a1", json!(1)));
        let log = Log::start(client, with_health);
        assert_eq!(log.after_a_second().await.last().unwrap(), if with_health { "current=true" } else { "synced" });
        server.end_watches("pods");
        assert!(log.after_a_second().await.is_empty(), "a watch that times out is not broken");
        server.fail_watches("pods", 500);
        server.apply("pods", pod("b", "b1", json!(1)));
        assert_eq!(log.after_a_second().await, expected);
    }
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
        server.fail_watches("pods", 403);
    }
    assert!(start.elapsed() > MAX_RETRY, "{:?}", start.elapsed());
}
