use k8s_openapi::api::core::v1::Pod;
use tokio::join;
use tokio::time::Instant;

use super::*;
use crate::api::lease::NOT_THE_HOLDER;
use crate::k8s::fake_api_server::{FakeApiServer, status};

const PODS: &str = "/api/v1/namespaces/team/pods";

#[tokio::test(start_paused = true)]
async fn each_status_has_its_class_and_keeps_its_message() {
    let (client, mut server) = FakeApiServer::new();
    let client = ApiClient::new(client);
    let mut other_uid = status(422, "field is immutable");
    other_uid["details"] = json!({"causes": [{"field": "metadata.uid"}]});
    // The variant, and whether it is outdated and whether it is rejected.
    let cases = [
        (status(404, "gone"), "NotFound", (true, false)),
        (status(409, "changed"), "Conflict", (true, false)),
        (status(403, "no"), "Forbidden", (false, true)),
        (status(400, "malformed"), "Invalid", (false, true)),
        (status(413, "too large"), "Invalid", (false, true)),
        (status(422, "mentions metadata.uid"), "Invalid", (false, true)),
        (other_uid, "UidMismatch", (false, true)),
        (status(403, &format!("denied: {NOT_THE_HOLDER}")), "NotLeader", (false, false)),
        (status(429, "slow down"), "TooManyRequests", (false, false)),
        (status(500, "etcd"), "OtherStatus", (false, false)),
    ];
    for (status, variant, classes) in cases {
        let code = status["code"].as_u64().unwrap() as u16;
        let respond = async { server.expect("DELETE", "/pods/a").await.respond_with(code, status.clone()) };
        let pods = client.of::<Pod>("team");
        let error = join!(pods.delete("a", None), respond).0.unwrap_err();
        assert!(format!("{error:?}").starts_with(variant), "{error:?}");
        assert_eq!((error.is_outdated(), error.is_rejected()), classes, "{error:?}");
        assert_eq!(error.to_string(), status["message"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_response_has_an_unknown_outcome() {
    let (client, mut server) = FakeApiServer::new();
    let (client, start) = (ApiClient::new(client), Instant::now());
    let pods = client.of::<Pod>("team");
    let silent = join!(pods.get_text("a"), async { server.next_request().await.hang() }).0.unwrap_err();
    assert_eq!(silent.to_string(), "the API server did not answer within 30s");
    assert_eq!(start.elapsed(), REQUEST_TIMEOUT);
    let reset = join!(pods.get_text("a"), async { drop(server.next_request().await) }).0.unwrap_err();
    assert!(matches!(reset, ApiError::Transport(_)) && std::error::Error::source(&reset).is_some());
    assert!([silent, reset].iter().all(|error| !error.is_outdated() && !error.is_rejected()));
}

#[tokio::test(start_paused = true)]
async fn only_the_retrying_client_sends_again_and_only_after_429() {
    let (client, mut server) = FakeApiServer::new();
    let (once, retrying) = (ApiClient::new(client.clone()), ApiClient::retrying(client));
    for (client, code, expected) in [(&once, 429, 1), (&retrying, 429, 6), (&retrying, 503, 1)] {
        let refuse_all = async {
            let mut requests = 0;
            while let Some(request) = server.request_within(Duration::from_secs(10)).await {
                request.fail(code, "busy");
                requests += 1;
            }
            requests
        };
        let pods = client.of::<Pod>("team");
        let (result, requests) = join!(pods.get_text("a"), refuse_all);
        assert_eq!((result.unwrap_err().status().unwrap().code, requests), (code, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_its_pages_with_the_selector_and_token_intact() {
    let (client, mut server) = FakeApiServer::new();
    let client = ApiClient::retrying(client);
    let (labels, token) = ("a in (b),c!=d", "x+y&z=/");
    server.script_lists("pods");
    let serve = async {
        let first = server.expect("GET", PODS).await;
        assert_eq!((&*first.query["labelSelector"], first.query.get("continue")), (labels, None));
        first.respond(json!({"metadata": {"continue": token}, "items": [{"n": 1}, {"n": 2}]}));
        let second = server.expect("GET", PODS).await;
        assert_eq!((&*second.query["labelSelector"], &*second.query["continue"]), (labels, token));
        second.respond(json!({"metadata": {}, "items": [{"n": 3}]}));
    };
    let pods = client.of::<Pod>("team");
    let listed = join!(pods.manifests(labels, |pod| pod["n"] != 2), serve).0.unwrap();
    assert_eq!(listed, [1, 3].map(|n| json!({"apiVersion": "v1", "kind": "Pod", "n": n})));

    server.serve("GET", PODS, 404, json!("404 page not found"));
    assert!(pods.manifests("", |_| true).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_object_can_have_is_never_sent() {
    let (client, mut server) = FakeApiServer::new();
    let client = ApiClient::new(client);
    for (namespace, name) in [("team", ""), ("team", ".."), ("team", "a/status"), ("team", "a?b=c"), ("a/b", "a")] {
        let pods = client.of::<Pod>(namespace);
        assert_eq!(pods.get_text(name).await.unwrap(), None, "{namespace}/{name}");
        assert!(pods.patch(name, &json!({})).await.unwrap_err().is_outdated(), "{namespace}/{name}");
    }
    assert!(server.request_within(Duration::from_secs(1)).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_shape_of_a_patch_chooses_its_content_type() {
    let (client, mut server) = FakeApiServer::new();
    let client = ApiClient::new(client);
    for (patch, expected) in [(json!({"a": 1}), "merge"), (json!([{"op": "remove", "path": "/a"}]), "json")] {
        let check = async {
            let request = server.expect("PATCH", &format!("{PODS}/a/status")).await;
            assert_eq!(request.content_type, format!("application/{expected}-patch+json"));
            assert_eq!((&request.body, &*request.query["fieldManager"]), (&patch, COMPONENT));
            request.respond(json!({}));
        };
        let pods = client.of::<Pod>("team");
        join!(pods.patch_status("a", &patch), check).0.unwrap();
    }
}
