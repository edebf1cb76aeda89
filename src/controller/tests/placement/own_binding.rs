//! The extender's bind verb.

use super::*;
use crate::controller::placement::{BindOutcome, BindingAnswer, first_attempt_version};
use crate::model::ObjectId;

/// Creates the pod, and tells placement of it as the extender's filter does.
async fn filtered(cluster: &mut Cluster, placement: &PlacementController, pod: Value) -> ObjectId {
    let id = create(cluster, with(pod, json!({"spec": {"schedulerName": "berth"}}))).await.id;
    let view = serde_json::from_value(cluster.get("pods", &id.name).clone()).unwrap();
    placement.note_attempt(&id, first_attempt_version(&view));
    id
}

/// The outcome, and the field manager and body of the Binding if one was sent. `respond` gets that request.
async fn bind(
    cluster: &mut Cluster,
    placement: &PlacementController,
    pod: &ObjectId,
    respond: impl Fn(FakeRequest),
) -> (BindOutcome, Option<(String, Value)>) {
    let mut sent = None;
    let api_server = async {
        while let Some(request) = cluster.serve_until(MINUTE, |request| request.path.ends_with("/binding")).await {
            sent = Some((request.query["fieldManager"].clone(), request.body.clone()));
            respond(request);
        }
    };
    let outcome = tokio::select! {
        outcome = placement.bind(pod.clone(), "n".into()) => outcome,
        () = api_server => panic!("no answer came"),
    };
    (outcome, sent)
}

fn succeed(request: FakeRequest) {
    request.respond(json!({}));
}

#[tokio::test(start_paused = true)]
async fn the_binding_names_its_node_the_pods_version_and_the_numa_node() {
    let (mut cluster, placement) = start(&[]).await;
    let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
    let id = filtered(&mut cluster, &placement, with(pod("p", 0, 8), json!({"status": {"conditions": [gated]}}))).await;
    let (outcome, sent) = bind(&mut cluster, &placement, &id, succeed).await;
    let (manager, binding) = sent.unwrap();
    assert_eq!((outcome, manager.as_str(), &binding["target"]["name"]), (BindOutcome::Bound, "berth:n", &json!("n")));
    let version = &cluster.get("pods", "p")["metadata"]["resourceVersion"];
    let annotations = json!({"berth.dev/numa-nodes": "1"});
    assert_eq!(
        binding["metadata"],
        json!({"name": "p", "uid": "p", "resourceVersion": version, "annotations": annotations})
    );
    assert!(!placement.drain_reservations().await, "it is reserved until the informer shows it");
}

/// Asks for a Binding every 5 ms, 60 times. Returns when each was asked for and answered, and whether berth sent it.
async fn backlog(cluster: &mut Cluster, placement: &PlacementController) -> Vec<(Instant, Instant, bool)> {
    let amounts = json!({"cpu": "10m", "memory": "1Mi"});
    let containers = json!([{"name": "app", "resources": {"requests": amounts, "limits": amounts}}]);
    let mut pods = Vec::new();
    for number in 0..60 {
        let small = with(pod(&format!("p{number}"), 0, 1), json!({"spec": {"containers": containers}}));
        pods.push(filtered(cluster, placement, small).await);
    }
    let calls = pods.into_iter().zip(0..).map(async |(pod, number)| {
        sleep(Duration::from_millis(5 * number)).await;
        let asked = Instant::now();
        let outcome = placement.bind(pod, "n".into()).await;
        (asked, Instant::now(), outcome == BindOutcome::Bound)
    });
    let api_server = async {
        while let Some(request) = cluster.serve_until(MINUTE, |request| request.path.ends_with("/binding")).await {
            succeed(request);
        }
    };
    tokio::select! {
        calls = futures::future::join_all(calls) => calls,
        () = api_server => panic!("no answer came"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_bindings_of_a_backlog_go_out_together_and_a_few_go_at_once() {
    let (mut cluster, placement) = start(&[]).await;
    let calls = backlog(&mut cluster, &placement).await;
    for (number, (asked, answered, is_bound)) in calls.iter().enumerate() {
        let longest = Duration::from_millis(if number < 16 { 0 } else { 100 });
        assert!(*is_bound && *answered - *asked <= longest, "{number}: {calls:?}");
    }
    let rounds = std::collections::BTreeSet::from_iter(calls[20..].iter().map(|(_, answered, _)| answered));
    assert!(rounds.len() <= 4, "{rounds:?}");
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_sends_the_round_that_is_gathering_and_starts_no_other() {
    let (mut cluster, placement) = start(&[]).await;
    let stop = async {
        while placement.export_reservations().count() < 30 {
            placement.changed().await;
        }
        let began = Instant::now();
        placement.finish_own_bindings().await;
        (began, Instant::now())
    };
    let (calls, (began, ended)) = tokio::join!(backlog(&mut cluster, &placement), stop);
    assert!(began < ended && ended - began <= Duration::from_millis(100), "{:?}", ended - began);
    for (number, (_, answered, is_bound)) in calls.iter().enumerate() {
        assert!(if number < 30 { *is_bound && *answered <= ended } else { !is_bound }, "{number}: {calls:?}");
    }
    assert_eq!(placement.export_reservations().count(), 30);
}

#[tokio::test(start_paused = true)]
async fn any_other_case_is_left_to_the_scheduler_and_reserves_nothing() {
    let tried = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let ordinary = json!({"spec": {"containers": [{"name": "app"}]}, "status": {"qosClass": "BestEffort"}});
    let cases = [
        pod("too-large", 0, 9),
        namespaced("ordinary", ordinary),
        with(pod("tried", 0, 1), json!({"status": {"conditions": [tried]}})),
        with(pod("claims", 0, 1), json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}})),
    ];
    let (mut cluster, placement) = start(&[]).await;
    let mut pods = vec![create(&mut cluster, pod("never-filtered", 0, 1)).await.id];
    pods.push(ObjectId { name: "unknown".into(), ..pods[0].clone() });
    for case in cases {
        pods.push(filtered(&mut cluster, &placement, case).await);
    }
    for pod in pods {
        let found = bind(&mut cluster, &placement, &pod, succeed).await;
        assert!(matches!(found, (BindOutcome::LeftToScheduler(_), None)), "{pod}: {found:?}");
        assert!(placement.drain_reservations().await, "{pod}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_the_gate_allows_the_schedulers_binding_and_berth_pauses() {
    for (code, pauses) in [(Some(403), true), (None, true), (Some(409), false)] {
        let (mut cluster, placement) = start(&[]).await;
        let first = filtered(&mut cluster, &placement, pod("first", 0, 1)).await;
        let fail = |request: FakeRequest| match code {
            Some(code) => request.fail(code, "no"),
            None => request.hang(),
        };
        let began = Instant::now();
        let found = bind(&mut cluster, &placement, &first, fail).await;
        assert!(
            matches!(found, (BindOutcome::LeftToScheduler(_), Some(_))) && began.elapsed() < 5 * SECOND,
            "{found:?}"
        );
        let request =
            BindRequest { pod: BindPod::Existing(first), node: "n".into(), dry_run: false, observe_only: false };
        let answer = placement.answer_binding(&request, BindingPhase::Validating, SECOND).await;
        assert_eq!(answer, BindingAnswer::Allow(Some("0".into())));
        cluster.server.delete("pods", cluster.get("pods", "first").clone());

        for (name, is_bound) in [("second", !pauses), ("third", true)] {
            let id = filtered(&mut cluster, &placement, pod(name, 0, 1)).await;
            let (outcome, _) = bind(&mut cluster, &placement, &id, succeed).await;
            assert_eq!(outcome == BindOutcome::Bound, is_bound, "{code:?}, {name}: {outcome:?}");
            cluster.server.delete("pods", cluster.get("pods", name).clone());
            sleep(30 * SECOND).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_left_to_the_scheduler_after_a_hold_keeps_its_position() {
    let (mut cluster, placement) = start(&[]).await;
    let slow = filtered(&mut cluster, &placement, pod("slow", 0, 8)).await;
    assert_eq!(bind(&mut cluster, &placement, &slow, succeed).await.0, BindOutcome::Bound);
    let held = filtered(&mut cluster, &placement, pod("held", 0, 7)).await;
    let found = bind(&mut cluster, &placement, &held, succeed).await;
    assert!(matches!(found, (BindOutcome::LeftToScheduler(_), None)), "{found:?}");
    let later = create(&mut cluster, pod("later", 0, 1)).await;
    let refusals = placement.filter(later, &[CandidateNode { name: "n".into(), object: None }]).await.unwrap();
    assert_eq!(refusals[0].map(|refusal| refusal.code), Some("NoNumaRoom"));
}

#[tokio::test(start_paused = true)]
async fn a_reservation_outlasts_every_version_of_the_pod_that_a_lost_binding_holds_for() {
    let (mut cluster, placement) = start(&[]).await;
    let id = filtered(&mut cluster, &placement, pod("p", 0, 1)).await;
    let (_, sent) = bind(&mut cluster, &placement, &id, FakeRequest::hang).await;
    let version = sent.unwrap().1["metadata"]["resourceVersion"].take();
    let changes_pod = |request: &FakeRequest| request.method == "PATCH" && request.path.ends_with("/pods/p");
    let patch = cluster.serve_until(MINUTE, changes_pod).await.unwrap();
    assert_eq!(patch.body["metadata"]["resourceVersion"], version);
    patch.fail(500, "etcd is down");
    assert!(!placement.drain_reservations().await);
    let patch = cluster.serve_until(MINUTE, changes_pod).await.unwrap();
    cluster.serve(patch);
    assert!(placement.drain_reservations().await);
}
