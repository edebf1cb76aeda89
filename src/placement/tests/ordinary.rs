//! Pods that are not queued, and that no kubelet pins.

use super::*;

fn ordinary(name: &str, cpus: impl ToString) -> Value {
    let containers = json!([{"name": "app", "resources": {"requests": {"cpu": cpus.to_string()}}}]);
    with(pod(name, 1), json!({"spec": {"containers": containers}, "status": {"qosClass": "Burstable"}}))
}

#[test]
fn which_pods_are_ordinary() {
    let job = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true}]);
    let of_unseen_job = with(ordinary("p", 1), json!({"metadata": {"ownerReferences": job}}));
    let critical = json!({"spec": {"priorityClassName": "system-node-critical"}});
    let marked = |field: &str, key: &str| with(ordinary("p", 1), json!({"metadata": {field: {key: "x"}}}));
    for (pod, queues_unlabelled_jobs, expected) in [
        (ordinary("p", 1), false, true),
        (ordinary("p", "a lot"), false, true),
        (pod("p", 1), false, false),
        (with(pod("p", 1), critical), false, true),
        (marked("annotations", crate::api::pod::NUMA_ANNOTATION), false, false),
        (marked("labels", crate::api::kueue::label::POD_SET), false, false),
        (marked("labels", crate::api::kueue::label::MANAGED), false, false),
        (of_unseen_job.clone(), false, true),
        (of_unseen_job, true, false),
    ] {
        let fixture =
            PlacementFixture::configured(&[], |config| config.manage_jobs_without_queue_name = queues_unlabelled_jobs);
        assert_eq!(fixture.core.is_ordinary(&parse(&pod)), expected, "{pod}");
    }
}

#[test]
fn a_nomination_steers_an_ordinary_pod_and_never_stops_it() {
    let mut fixture = PlacementFixture::new(&["a", "b"]);
    let nominated = json!({"spec": {"priority": 9}, "status": {"nominatedNodeName": "a"}});
    fixture.set_pod(&with(ordinary("urgent", 15), nominated));
    let waiting = fixture.set_pod(&ordinary("p", 1));
    assert_eq!(fixture.filter(&waiting, &["a", "b"]), ["NodeFull", "ok"]);
    assert_eq!(fixture.filter(&waiting, &["a"]), ["ok"]);
    assert_eq!(fixture.bind(&waiting, "a"), "allow");
}

#[test]
fn the_extender_refuses_an_ordinary_pod_that_the_empty_node_would_reject() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let large = fixture.set_pod(&ordinary("p", 16));
    assert_eq!(fixture.filter(&large, &["a"]), ["NodeFull"]);
    assert!(fixture.explanations().concat().starts_with("No node can take this pod as it is."));
}

#[test]
fn no_limit_of_berths_own_stops_an_ordinary_pod() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.core.take_over(fixture.now + Duration::from_secs(45));
    let unreadable = fixture.set_pod(&ordinary("unreadable", "a lot"));
    assert_eq!(fixture.filter(&unreadable, &["a"]), ["ok"]);
    assert_eq!(fixture.bind(&unreadable, "a"), "allow");
    for number in 0..100 {
        let pod = Arc::new(parse(&on("a", &ordinary(&format!("p{number}"), "1m"))));
        let request = BindRequest { pod: BindPod::New { pod, creator: "user".into() }, ..binding(&unreadable, "a") };
        assert_eq!(fixture.decide(&request), "allow");
    }
}

#[test]
fn a_refusal_stands_only_if_a_read_bears_it_out() {
    let full = on("a", &ordinary("full", 15));
    let ended = with(full.clone(), json!({"status": {"phase": "Succeeded"}}));
    for (read_pods, age_of_full, is_refused) in [
        (Some(vec![&full]), 60, true),
        (Some(vec![&ended]), 60, false),
        (Some(vec![]), 60, false),
        (Some(vec![]), 1, true),
        (None, 60, false),
    ] {
        let mut fixture = PlacementFixture::new(&["a"]);
        fixture.set_pod(&full);
        fixture.advance(age_of_full);
        let waiting = fixture.set_pod(&ordinary("p", 1));
        assert_eq!(fixture.bind(&waiting, "a"), "refuse NodeFull");
        let read = read_pods.as_ref().map(|pods| NodeRead {
            node: NodeObject::of(&serde_json::from_value(node("a")).unwrap()).unwrap(),
            pods: pods.iter().map(|pod| parse(pod)).collect(),
        });
        let decision = fixture.core.recheck_binding(&binding(&waiting, "a"), read.as_ref(), fixture.now);
        assert_eq!(matches!(decision, BindDecision::Refuse(_)), is_refused, "{read_pods:?} {age_of_full}");
        assert_eq!(fixture.core.is_safe_to_hand_over(fixture.now), is_refused, "an allowed pod is reserved");
    }
}
