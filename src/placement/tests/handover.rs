//! A standby's core, and what it takes over from the leader's.

use super::*;
use crate::api::pod::REFUSAL_PREFIX;

fn pair(pods: &[&Value]) -> [PlacementFixture; 2] {
    [(); 2].map(|()| {
        let mut fixture = PlacementFixture::new(&["a", "b"]);
        for pod in pods {
            fixture.set_pod(pod);
        }
        fixture
    })
}

/// By way of JSON, as between replicas.
fn hand_over(from: &PlacementFixture, to: &mut PlacementFixture) {
    let json = serde_json::to_string(&from.core.export_reservations(from.now)).unwrap();
    to.core.adopt_reservations(&serde_json::from_str(&json).unwrap(), to.now);
}

#[test]
fn an_adopted_reservation_holds_only_its_node_through_two_takeovers_and_until_it_is_verified() {
    let (first, second) = (pod("first", 4), pod("second", 4));
    let [mut leader, mut standby] = pair(&[&first, &second]);
    let [mut third, _] = pair(&[&first, &second]);
    assert!(leader.bind(&first, "a").starts_with("allow"));
    leader.advance(10);
    standby.now += Duration::from_secs(500);
    hand_over(&leader, &mut standby);
    hand_over(&standby, &mut third);
    let held = leader.bind(&second, "a");
    assert!(held.starts_with("hold"), "{held}");
    assert_eq!(third.bind(&second, "a"), held);
    assert!(third.bind(&second, "b").starts_with("allow"));

    let verify = PlacementAction::Verify(parse(&first).id);
    standby.advance(24);
    assert!(!standby.poll().contains(&verify));
    standby.advance(1);
    assert!(standby.poll().contains(&verify));
    standby.core.found_unbound(&"first".into(), standby.now);
    assert!(standby.bind(&second, "a").starts_with("allow"));
}

#[test]
fn a_pod_that_has_been_bound_or_deleted_since_leaves_no_reservation() {
    let (bound, deleted) = (pod("bound", 4), pod("deleted", 4));
    let [mut leader, mut standby] = pair(&[&bound, &deleted]);
    assert!(leader.bind(&bound, "a").starts_with("allow") && leader.bind(&deleted, "b").starts_with("allow"));
    standby.set_pod(&on("a", &bound));
    standby.core.remove_pod(&"deleted".into());
    hand_over(&leader, &mut standby);
    assert!(standby.core.is_safe_to_hand_over(standby.now));
}

#[test]
fn a_pod_that_is_being_created_takes_the_same_capacity_on_the_standby() {
    let mut direct = with(on("a", &pod("direct", 4)), json!({"spec": {"overhead": {"cpu": "1"}}}));
    direct["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    let pinning = pod("pinning", 2);
    let [mut leader, mut standby] = pair(&[&pinning]);
    let new = BindPod::New { pod: Arc::new(parse(&direct)), creator: "user".into() };
    assert!(leader.decide(&BindRequest { pod: new, ..binding(&direct, "a") }).starts_with("allow"));
    hand_over(&leader, &mut standby);
    let [original, adopted] = [&leader, &standby].map(|side| side.core.cluster.pods.get(&"direct".into()).unwrap());
    assert_eq!((&original.id, &original.facts), (&adopted.id, &adopted.facts));
    assert_eq!(standby.core.export_reservations(standby.now), leader.core.export_reservations(leader.now));
    assert!(standby.bind(&pinning, "a").starts_with("hold"));
}

#[test]
fn a_leaders_own_wait_passes_to_the_next() {
    let pinning = pod("pinning", 4);
    let [mut leader, mut standby] = pair(&[&pinning]);
    leader.core.take_over(leader.now + Duration::from_secs(20));
    hand_over(&leader, &mut standby);
    standby.advance(19);
    assert_ne!(standby.filter(&pinning, &["a"]), ["ok"]);
    standby.advance(1);
    assert_eq!(standby.filter(&pinning, &["a"]), ["ok"]);
}

#[test]
fn a_promoted_standby_activates_the_pods_that_the_leader_refused_and_marks_the_nodes_that_it_missed() {
    let waiting = pod("waiting", 4);
    let [mut standby, _] = pair(&[&waiting]);
    let condition = json!({"type": "PodScheduled", "status": "False", "message": format!("{REFUSAL_PREFIX}no")});
    standby.set_pod(&with(waiting.clone(), json!({"status": {"conditions": [condition]}})));
    for name in ["marked", "missed"] {
        standby.set_node(&node(name));
        standby.report(name, with(small_report(name), json!({"kubeletVersion": "v1.99.0"})));
    }
    standby.set_node(&with(node("marked"), json!({"metadata": {"annotations": {"berth.dev/reported": "marked"}}})));
    standby.core.stand_by(standby.now);
    standby.core.promote();
    let missed = ObjectId { namespace: Name::default(), name: "missed".into(), uid: "missed".into() };
    assert_eq!(standby.poll(), [PlacementAction::MarkReported(missed), PlacementAction::Activate(parse(&waiting).id)]);
}
