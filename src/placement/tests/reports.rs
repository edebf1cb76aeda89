//! Nodes whose reports cannot be relied on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::*;

#[test]
fn a_doubtful_node_refuses_only_what_it_might_pin() {
    type Spoil = fn(&mut PlacementFixture);
    let cases: [(&str, Spoil); 7] = [
        ("AgentSilent", |fixture| fixture.advance(3601)),
        ("AgentSilent", |fixture| fixture.core.set_heartbeat(&"a".into(), None, fixture.now)),
        ("StaleReport", |fixture| fixture.report("a", json!({"bootId": "earlier"}))),
        ("StaleReport", |fixture| fixture.report("a", json!({"nodeUid": "earlier"}))),
        ("ReportProblem", |fixture| {
            fixture.report("a", json!({"problems": [{"reason": "KubeletDown", "message": "down"}]}))
        }),
        ("UnmodelledSetting", |fixture| fixture.report("a", json!({"settings": {"cpuOptions": {"novel": "true"}}}))),
        ("NoReport", |fixture| fixture.core.set_report(&"a".into(), None, fixture.now)),
    ];
    let burstable =
        json!({"metadata": {"uid": "b"}, "spec": {"containers": [{}]}, "status": {"qosClass": "Burstable"}});
    for (code, spoil) in cases {
        let mut fixture = PlacementFixture::new(&["a"]);
        spoil(&mut fixture);
        let pinned = fixture.set_pod(&pod("pinned", 1));
        assert_eq!(fixture.filter(&pinned, &["a"]), [code]);
        assert_eq!(fixture.bind(&pinned, "a"), format!("refuse {code}"));
        assert_eq!(fixture.filter(&burstable, &["a"]), ["ok"], "{code}");
    }
}

#[test]
fn a_silent_agent_is_named_with_the_age_of_its_report_until_it_returns() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.advance(4000);
    let pinned = fixture.set_pod(&pod("pinned", 1));
    fixture.filter(&pinned, &["a"]);
    let explanation = fixture.explanations().concat();
    assert!(explanation.contains("On a: the NodeReport is 4000 s old"), "{explanation}");
    fixture.heartbeat("a");
    assert_eq!(fixture.activated(), ["pinned"]);
}

#[test]
fn a_node_without_a_report_is_ordinary_unless_required_or_marked() {
    let selector =
        LabelSelector { match_labels: Some([("numa".into(), "yes".into())].into()), match_expressions: None };
    let mut fixture = PlacementFixture::configured(&[], |config| config.berth.require_report = Some(selector));
    let marked_as = |name, uid| with(node(name), json!({"metadata": {"annotations": {"berth.dev/reported": uid}}}));
    fixture.set_node(&node("plain"));
    fixture.set_node(&with(node("new"), json!({"metadata": {"labels": {"numa": "yes"}}})));
    fixture.set_node(&marked_as("marked", "marked"));
    fixture.set_node(&marked_as("copy", "marked"));
    assert_eq!(fixture.filter(&pod("p", 9), &["plain", "new", "marked", "copy"]), ["ok", "NoReport", "NoReport", "ok"]);
    fixture.set_node(&node("marked"));
    assert_eq!(fixture.filter(&pod("p", 9), &["marked"]), ["ok"], "removing the mark is the way out");
}

#[test]
fn a_first_report_marks_its_node_and_a_newer_kubelet_gets_a_warning() {
    let mut fixture = PlacementFixture::new(&[]);
    fixture.set_node(&node("a"));
    fixture.report("a", with(small_report("a"), json!({"kubeletVersion": "v1.99.0-eks"})));
    let id = ObjectId { name: "a".into(), uid: "a".into(), ..ObjectId::default() };
    assert_eq!(
        fixture.poll(),
        [PlacementAction::UntestedKubelet(id.clone(), "v1.99.0-eks".into()), PlacementAction::MarkReported(id)]
    );
    fixture.report_holding("a", "p", "1");
    assert_eq!(fixture.poll(), []);
}

#[test]
fn a_new_leader_waits_out_the_last_one() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.core.take_over(fixture.now + Duration::from_secs(30));
    let [pinned, shared] = [("pinned", "1"), ("shared", "500m")].map(|(name, cpus)| fixture.set_pod(&pod(name, cpus)));
    assert_eq!(fixture.filter(&pinned, &["a"]), ["Takeover"]);
    assert_eq!(fixture.filter(&shared, &["a"]), ["ok"]);
    assert!(!fixture.core.is_safe_to_hand_over(fixture.now));
    fixture.advance(30);
    assert_eq!(fixture.activated(), ["pinned"]);
}

#[test]
fn only_a_pod_that_no_node_could_ever_hold_gets_a_warning() {
    let mut fixture = PlacementFixture::new(&[]);
    assert_eq!(fixture.core.never_fits_warning(&parse(&pod("p", 99))), None, "an autoscaler may bring nodes");
    fixture = PlacementFixture::new(&["a"]);
    fixture.run("full", "a", "1-7");
    fixture.run("fuller", "a", "8-15");
    assert_eq!(fixture.core.never_fits_warning(&parse(&pod("p", 8))), None);
    let warning = fixture.core.never_fits_warning(&parse(&pod("p", 9))).unwrap();
    assert!(
        warning.contains("on a, the pod needs 9 CPUs on one NUMA node") && warning.contains("ask for less"),
        "{warning}"
    );
    fixture.set_node(&node("ordinary"));
    assert_eq!(fixture.core.never_fits_warning(&parse(&pod("p", 9))), None);
}
