//! Bindings while the informers are behind.

use super::*;
use crate::controller::placement::BindingAnswer;
use crate::model::ObjectId;

fn ordinary(name: &str, cpus: u32) -> Value {
    let containers = json!([{"name": "app", "resources": {"requests": {"cpu": cpus}}}]);
    namespaced(name, json!({"spec": {"containers": containers}, "status": {"qosClass": "Burstable"}}))
}

/// The answer, and how long it took. `respond` gets each read.
async fn bind(
    cluster: &mut Cluster,
    placement: &PlacementController,
    name: &str,
    respond: impl Fn(FakeRequest),
) -> (BindingAnswer, Duration) {
    let id = ObjectId { namespace: "team".into(), name: name.into(), uid: name.into() };
    let binding = BindRequest { pod: BindPod::Existing(id), node: "n".into(), dry_run: false, observe_only: false };
    let began = Instant::now();
    let api_server = async {
        while let Some(read) = cluster.serve_until(MINUTE, |request| request.method == "GET").await {
            respond(read);
        }
    };
    tokio::select! {
        answer = placement.answer_binding(&binding, BindingPhase::Validating, SECOND) => (answer, began.elapsed()),
        () = api_server => panic!("no answer came"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_the_informer_has_not_shown_is_read_and_waits_only_if_it_is_not_ordinary() {
    let (mut cluster, placement) = start(&[]).await;
    let (answer, took) = bind(&mut cluster, &placement, "web", |read| read.respond(ordinary("web", 1))).await;
    assert_eq!((answer, took < SECOND / 10), (BindingAnswer::AllowOrdinary, true));
    assert!(!placement.drain_reservations().await, "it counts on its node");

    let (answer, took) = bind(&mut cluster, &placement, "pinned", |read| read.respond(pod("pinned", 0, 1))).await;
    assert!(matches!(answer, BindingAnswer::Refuse(_)) && took >= SECOND, "{answer:?}");

    let (answer, _) = bind(&mut cluster, &placement, "unknown", FakeRequest::hang).await;
    assert_eq!(answer, BindingAnswer::UnknownPod);

    let sent = PodInfo::of(&serde_json::from_value(ordinary("sent", 1)).unwrap());
    placement.filter(sent, &[CandidateNode { name: "n".into(), object: None }]).await.unwrap();
    let (answer, took) = bind(&mut cluster, &placement, "sent", FakeRequest::hang).await;
    assert_eq!((answer, took < SECOND / 10), (BindingAnswer::AllowOrdinary, true), "the extender has seen it");
}

#[tokio::test(start_paused = true)]
async fn a_repeated_binding_of_a_bound_pod_is_left_to_the_api_server_at_once() {
    let (mut cluster, placement) = start(&[("pinned", 0, "1-7")]).await;
    let stored = cluster.get("pods", "pinned").clone();
    let (answer, took) = bind(&mut cluster, &placement, "pinned", |read| read.respond(stored.clone())).await;
    assert_eq!((answer, took < SECOND / 10), (BindingAnswer::AllowOrdinary, true));
    assert!(placement.drain_reservations().await, "it reserves nothing");
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_pod_is_refused_only_after_a_read_of_its_node() {
    let (mut cluster, placement) = start(&[]).await;
    create(&mut cluster, with(ordinary("full", 15), json!({"spec": {"nodeName": "n"}}))).await;
    create(&mut cluster, ordinary("web", 1)).await;
    let node = cluster.get("nodes", "n").clone();
    let (answer, _) = bind(&mut cluster, &placement, "web", |read| read.respond(node.clone())).await;
    assert!(matches!(answer, BindingAnswer::Refuse(_)), "{answer:?}");

    let (answer, took) = bind(&mut cluster, &placement, "web", FakeRequest::hang).await;
    assert_eq!((answer, took < SECOND), (BindingAnswer::AllowOrdinary, true));
}

#[tokio::test(start_paused = true)]
async fn a_stale_watch_stops_only_pods_that_are_not_ordinary() {
    let (mut cluster, placement) = start(&[]).await;
    create(&mut cluster, ordinary("web", 1)).await;
    create(&mut cluster, pod("pinned", 0, 1)).await;
    cluster.server.script_lists("nodes");
    cluster.server.fail_watches("nodes", 410);
    cluster.next("GET", "/nodes").await.hang();
    let (answer, took) = bind(&mut cluster, &placement, "web", FakeRequest::hang).await;
    assert_eq!((answer, took), (BindingAnswer::AllowOrdinary, Duration::ZERO));
    let (answer, _) = bind(&mut cluster, &placement, "pinned", FakeRequest::hang).await;
    assert!(matches!(&answer, BindingAnswer::Refuse(why) if why.contains("Node watch has been stale")), "{answer:?}");
}
