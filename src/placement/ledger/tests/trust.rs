//! Nodes whose reports cannot be relied on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::*;

#[test]
fn a_doubtful_node_refuses_only_what_it_might_pin() {
    type Spoil = fn(&mut World);
    let cases: [(&str, Spoil); 7] = [
        ("AgentSilent", |world| world.pass(3601)),
        ("AgentSilent", |world| world.ledger.set_heartbeat(&"a".into(), None, world.now)),
        ("StaleReport", |world| world.report("a", json!({"bootId": "earlier"}))),
        ("StaleReport", |world| world.report("a", json!({"nodeUid": "earlier"}))),
        ("ReportProblem", |world| {
            world.report("a", json!({"problems": [{"reason": "KubeletDown", "message": "down"}]}))
        }),
        ("UnmodelledSetting", |world| world.report("a", json!({"settings": {"cpuOptions": {"novel": "true"}}}))),
        ("NoReport", |world| world.ledger.set_report(&"a".into(), None, world.now)),
    ];
    let burstable =
        json!({"metadata": {"uid": "b"}, "spec": {"containers": [{}]}, "status": {"qosClass": "Burstable"}});
    for (code, spoil) in cases {
        let mut world = World::new(&["a"]);
        spoil(&mut world);
        let pinned = world.see(&pod("pinned", 1));
        assert_eq!(world.filter(&pinned, &["a"]), [code]);
        assert_eq!(world.gate(&pinned, "a"), format!("refuse {code}"));
        assert_eq!(world.filter(&burstable, &["a"]), ["ok"], "{code}");
    }
}

#[test]
fn a_silent_agent_is_named_with_the_age_of_its_report_until_it_returns() {
    let mut world = World::new(&["a"]);
    world.pass(4000);
    let pinned = world.see(&pod("pinned", 1));
    world.filter(&pinned, &["a"]);
    let explanation = world.explanations().concat();
    assert!(explanation.contains("On a: the NodeReport is 4000 s old"), "{explanation}");
    world.heartbeat("a");
    assert_eq!(world.woken(), ["pinned"]);
}

#[test]
fn a_node_without_a_report_is_ordinary_unless_required_or_marked() {
    let selector =
        LabelSelector { match_labels: Some([("numa".into(), "yes".into())].into()), match_expressions: None };
    let mut world = World::configured(&[], |config| config.berth.require_report = Some(selector));
    let marked_as = |name, uid| with(node(name), json!({"metadata": {"annotations": {"berth.dev/reported": uid}}}));
    world.set_node(&node("plain"));
    world.set_node(&with(node("new"), json!({"metadata": {"labels": {"numa": "yes"}}})));
    world.set_node(&marked_as("marked", "marked"));
    world.set_node(&marked_as("copy", "marked"));
    assert_eq!(world.filter(&pod("p", 9), &["plain", "new", "marked", "copy"]), ["ok", "NoReport", "NoReport", "ok"]);
    world.set_node(&node("marked"));
    assert_eq!(world.filter(&pod("p", 9), &["marked"]), ["ok"], "removing the mark is the way out");
}

#[test]
fn a_first_report_marks_its_node_and_a_newer_kubelet_gets_a_warning() {
    let mut world = World::new(&[]);
    world.set_node(&node("a"));
    world.report("a", with(small_report("a"), json!({"kubeletVersion": "v1.99.0-eks"})));
    let id = ObjectId { name: "a".into(), uid: "a".into(), ..ObjectId::default() };
    assert_eq!(world.poll(), [Effect::Untested(id.clone(), "v1.99.0-eks".into()), Effect::Mark(id)]);
    world.report_holding("a", "p", "1");
    assert_eq!(world.poll(), []);
}

#[test]
fn a_new_leader_waits_out_the_last_one() {
    let mut world = World::new(&["a"]);
    world.ledger.take_over(world.now + Duration::from_secs(30));
    let [pinned, shared] = [("pinned", "1"), ("shared", "500m")].map(|(name, cpus)| world.see(&pod(name, cpus)));
    assert_eq!(world.filter(&pinned, &["a"]), ["Takeover"]);
    assert_eq!(world.filter(&shared, &["a"]), ["ok"]);
    assert!(!world.ledger.is_settled(world.now));
    world.pass(30);
    assert_eq!(world.woken(), ["pinned"]);
}

#[test]
fn only_a_pod_that_no_node_could_ever_hold_gets_a_warning() {
    let mut world = World::new(&[]);
    assert_eq!(world.ledger.warning(&parse(&pod("p", 99))), None, "an autoscaler may bring nodes");
    world = World::new(&["a"]);
    world.run("full", "a", "1-7");
    world.run("fuller", "a", "8-15");
    assert_eq!(world.ledger.warning(&parse(&pod("p", 8))), None);
    let warning = world.ledger.warning(&parse(&pod("p", 9))).unwrap();
    assert!(
        warning.contains("on a, the pod needs 9 CPUs on one NUMA node") && warning.contains("ask for less"),
        "{warning}"
    );
    world.set_node(&node("ordinary"));
    assert_eq!(world.ledger.warning(&parse(&pod("p", 9))), None);
}
