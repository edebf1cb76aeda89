use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::api::pod::PodView;
use crate::k8s::fake_api_server::FakeApiServer;
use crate::k8s::informer::{WatchEvent, WatchScope, watch};
use crate::k8s::{ApiClient, ApiError};

/// A client, and how many pools it has made. Requests through the first `dead_pools` are never answered.
fn client_of(server: Client, dead_pools: usize) -> (Client, impl Fn() -> usize) {
    let pools = Arc::new(AtomicUsize::new(0));
    let counter = pools.clone();
    let client = reconnecting("default".into(), move || {
        let hang = |_: Request<Body>| std::future::pending::<Result<Response<Body>, BoxError>>();
        let is_dead = counter.fetch_add(1, Ordering::Relaxed) < dead_pools;
        Ok(through(if is_dead { Client::new(tower::service_fn(hang), "default") } else { server.clone() }))
    });
    (client.unwrap(), move || pools.load(Ordering::Relaxed))
}

async fn get(client: &Client, timeout: u64) -> Result<Option<Value>, ApiError> {
    ApiClient::new(client.clone()).with_timeout(Duration::from_secs(timeout)).of::<PodView>("team").get("a").await
}

#[tokio::test(start_paused = true)]
async fn one_timeout_replaces_the_pool_and_cuts_short_the_other_requests_on_it() {
    let (client, server) = FakeApiServer::new();
    server.serve("GET", "/api/v1/namespaces/team/pods/a", 200, json!({}));
    let (client, pools) = client_of(client, 1);
    let start = Instant::now();
    let (patient, ()) = tokio::join!(get(&client, 60), async {
        let (first, second) = tokio::join!(get(&client, 3), get(&client, 3));
        assert!(matches!((first, second), (Err(ApiError::Timeout(_)), Err(ApiError::Timeout(_)))));
        assert!(get(&client, 3).await.unwrap().is_some());
    });
    assert!(matches!(patient, Err(ApiError::Transport(_))), "{patient:?}");
    assert_eq!(start.elapsed(), RETIRED_POOL_TIMEOUT);
    assert!(get(&client, 3).await.is_ok());
    assert_eq!(pools(), 2);
    assert!(metrics::sample(r#"berth_api_requests_total{method="GET",code="timeout"}"#) >= Some(3.0));
    assert!(metrics::sample(r#"berth_api_requests_total{method="GET",code="200"}"#) >= Some(2.0));
}

#[tokio::test(start_paused = true)]
async fn slow_answers_errors_and_quiet_watches_keep_the_pool_and_a_stalled_watch_does_not() {
    let (client, mut server) = FakeApiServer::new();
    let (client, pools) = client_of(client, 0);
    tokio::spawn(watch(client.clone(), WatchScope::default(), |_: WatchEvent<PodView>| ()));
    let (slow, ()) = tokio::join!(get(&client, 30), async {
        let request = server.next_request().await;
        sleep(Duration::from_secs(25)).await;
        request.respond(json!({}));
    });
    let (reset, ()) = tokio::join!(get(&client, 30), async { drop(server.next_request().await) });
    assert!(slow.is_ok() && reset.is_err());
    sleep(Duration::from_secs(300)).await;
    assert_eq!(pools(), 1);

    server.stall_watches("pods");
    sleep(Duration::from_secs(20)).await;
    assert_eq!(pools(), 2);
}
