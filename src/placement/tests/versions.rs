//! What newer kubelets and schedulers do differently.

use super::*;

const GPU: &str = "example.com/gpu";
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io/gpu";

impl PlacementFixture {
    /// The node `n`, with more fields in its status and its report.
    fn at(minor: u32, status: Value, report: Value) -> Self {
        let (mut fixture, version) = (Self::new(&["n"]), format!("v1.{minor}.0"));
        let status = with(status, json!({"nodeInfo": {"kubeletVersion": version}}));
        fixture.set_node(&with(node("n"), json!({"status": status})));
        fixture.report("n", with(report, json!({"kubeletVersion": version})));
        fixture
    }

    fn set_class(&mut self, name: &str, resource: Option<&str>) {
        let class = json!({"metadata": {"name": name}, "spec": {"extendedResourceName": resource}});
        let event = match resource {
            Some(_) => crate::dra::DraEvent::class(&serde_json::from_value(class).unwrap()),
            None => crate::dra::DraEvent::Class(name.into(), None),
        };
        self.core.apply_dra(event, MonotonicTime::ZERO);
    }

    /// The decision on a pod that is created with a nodeName.
    fn create_on(&mut self, pod: &Value, node: &str) -> String {
        let new = BindPod::New { pod: Arc::new(parse(&on(node, pod))), creator: "user".into() };
        self.decide(&BindRequest { pod: new, dry_run: true, ..binding(pod, node) })
    }
}

fn gates(gates: Value) -> Value {
    json!({"settings": {"featureGates": gates}})
}

fn asking(resource: &str) -> Value {
    let mut pod = pod("p", 2);
    pod["spec"]["containers"][0]["resources"]["limits"][resource] = 1.into();
    pod
}

fn claimed(pod: Value, resource: &str) -> Value {
    let mapping = json!({"containerName": "app", "resourceName": resource, "requestName": "r"});
    with(pod, json!({"status": {"extendedResourceClaimStatus": {"requestMappings": [mapping]}}}))
}

fn burstable(pod: Value) -> Value {
    with(pod, json!({"status": {"qosClass": "Burstable"}}))
}

#[test]
fn a_resource_is_left_to_dra_only_where_a_class_names_it_and_the_kubelet_goes_along() {
    let (on, off) = (json!({"DRAExtendedResource": true}), json!({"DRAExtendedResource": false}));
    // The kubelet's version and gates, the resource, whether a class names it, and the result on a node that lists 0.
    let cases = [
        (36, json!({}), GPU, true, "ok"),
        (36, json!({}), GPU, false, "NodeFull"),
        (36, json!({}), BY_CLASS, false, "ok"),
        (37, json!({"AllBeta": false}), GPU, true, "ok"),
        (36, off.clone(), GPU, true, "NodeFull"),
        (36, off, BY_CLASS, false, "UnsupportedPod"),
        (35, on.clone(), GPU, true, "NodeFull"),
        (34, on, BY_CLASS, false, "ok"),
        (34, json!({}), BY_CLASS, false, "UnsupportedPod"),
    ];
    for case @ (minor, set, resource, is_named, expected) in &cases {
        let mut fixture = PlacementFixture::at(*minor, json!({"allocatable": {GPU: 0}}), gates(set.clone()));
        fixture.set_class("gpu", is_named.then_some(GPU));
        assert_eq!(fixture.filter(&asking(resource), &["n"]), [*expected], "{case:?}");
    }
}

#[test]
fn a_device_plugin_that_offers_any_is_still_counted() {
    let mut fixture = PlacementFixture::at(36, json!({"allocatable": {GPU: 1}}), json!({}));
    fixture.set_class("gpu", Some(GPU));
    fixture.set_pod(&on("n", &with(asking(GPU), json!({"metadata": {"name": "first", "uid": "first"}}))));
    assert_eq!(fixture.filter(&asking(GPU), &["n"]), ["NodeFull"]);
}

#[test]
fn a_waiting_pod_is_activated_by_its_class_and_refused_again_when_the_last_class_goes() {
    let mut fixture = PlacementFixture::at(36, json!({"allocatable": {GPU: 0}}), json!({}));
    let waiting = fixture.set_pod(&asking(GPU));
    assert_eq!(fixture.filter(&waiting, &["n"]), ["NodeFull"]);
    fixture.poll();
    fixture.set_class("old", Some(GPU));
    fixture.set_class("new", Some(GPU));
    fixture.advance(2);
    assert_eq!(fixture.activated(), ["p"]);
    for (class, expected) in [("old", "ok"), ("new", "NodeFull")] {
        fixture.set_class(class, None);
        assert_eq!(fixture.filter(&waiting, &["n"]), [expected]);
    }
}

#[test]
fn a_binding_waits_for_the_claim_in_the_pods_status_and_a_pod_with_a_node_name_never_gets_one() {
    for resource in [GPU, BY_CLASS] {
        let mut fixture = PlacementFixture::at(36, json!({"allocatable": {GPU: 0}}), json!({}));
        fixture.set_class("gpu", Some(GPU));
        let pod = fixture.set_pod(&asking(resource));
        assert_eq!(fixture.create_on(&pod, "n"), "refuse NoDraClaim");
        assert_eq!(fixture.create_on(&burstable(pod.clone()), "n"), "refuse NoDraClaim");
        assert_eq!(fixture.bind(&pod, "n"), "hold NotSeen");
        fixture.set_pod(&claimed(pod.clone(), resource));
        assert_eq!(fixture.bind(&pod, "n"), "allow on 0");
    }
    let mut fixture = PlacementFixture::at(36, json!({}), json!({}));
    let ordinary = fixture.set_pod(&burstable(asking(BY_CLASS)));
    assert_eq!(fixture.bind(&ordinary, "n"), "allow", "an ordinary pod is never held");
}

#[test]
fn a_stopped_plugin_stands_in_the_way_of_dra_only_while_it_gives_hints() {
    for (policy, numa, expected) in [
        ("single-numa-node", json!([0]), "StoppedDevicePlugin"),
        ("best-effort", json!([0]), "StoppedDevicePlugin"),
        ("single-numa-node", json!([]), "ok"),
        ("none", json!([0]), "ok"),
    ] {
        let pool = json!({"devices": [{"id": "g", "numa": numa, "healthy": false}]});
        let report = json!({"settings": {"topologyPolicy": policy}, "devices": {GPU: pool}});
        let mut fixture = PlacementFixture::at(36, json!({"allocatable": {GPU: 0}}), report);
        fixture.set_class("gpu", Some(GPU));
        assert_eq!(fixture.filter(&asking(GPU), &["n"]), [expected], "{policy} {numa}");
        fixture.report("n", json!({"devices": {GPU: null}}));
        assert_eq!(fixture.filter(&asking(GPU), &["n"]), ["ok"]);
    }
}

#[test]
fn victims_are_found_for_a_pod_whose_devices_come_from_dra() {
    let mut fixture = PlacementFixture::at(36, json!({}), json!({}));
    fixture.set_class("gpu", Some(GPU));
    fixture.run("small", "n", "1-6");
    fixture.run("large", "n", "8-14");
    let urgent = fixture.set_pod(&with(asking(GPU), json!({"spec": {"priority": 10}})));
    let reviewed = fixture.core.review_victims(&parse(&urgent), &[("n".into(), vec!["small".into()])], fixture.now);
    assert_eq!(reviewed, [Some(vec!["small".into()])]);
}

#[test]
fn a_pod_is_refused_for_an_undeclared_feature_only_by_a_kubelet_that_checks() {
    let mut restarting = burstable(pod("p", 1));
    restarting["spec"]["containers"][0]["restartPolicyRules"] = json!([{"action": "RestartAllContainers"}]);
    let (has, other) = (json!(["RestartAllContainersOnContainerExits"]), json!(["ExtendWebSocketsToKubelet"]));
    let cases = [
        (36, has, json!({}), "allow"),
        (36, other.clone(), json!({}), "refuse UnsupportedPod"),
        (36, json!([]), json!({}), "refuse UnsupportedPod"),
        (36, json!([]), json!({"NodeDeclaredFeatures": false}), "allow"),
        (35, json!([]), json!({}), "allow"),
        (35, other.clone(), json!({}), "refuse UnsupportedPod"),
        (45, other, json!({}), "allow"),
    ];
    for case @ (minor, declared, set, expected) in &cases {
        let mut fixture = PlacementFixture::at(*minor, json!({"declaredFeatures": declared}), gates(set.clone()));
        assert_eq!(fixture.create_on(&restarting, "n"), *expected, "{case:?}");
    }
}

#[test]
fn a_numeric_toleration_counts_only_where_the_kubelet_compares_numbers() {
    let tolerant =
        with(pod("p", 1), json!({"spec": {"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]}}));
    for (is_on, expected) in [(true, "ok"), (false, "UntoleratedTaint")] {
        let mut fixture =
            PlacementFixture::at(36, json!({}), gates(json!({"TaintTolerationComparisonOperators": is_on})));
        let taints = json!([{"key": "sla", "value": "950", "effect": "NoExecute"}]);
        fixture.set_node(&with(node("n"), json!({"spec": {"taints": taints}})));
        assert_eq!(fixture.filter(&tolerant, &["n"]), [expected]);
    }
}

#[test]
fn a_stored_pod_with_empty_resources_is_pinned_by_its_class() {
    for (class, expected) in [("BestEffort", "allow"), ("Guaranteed", "refuse NoNumaRoom")] {
        let mut fixture = PlacementFixture::at(36, json!({}), json!({}));
        let mut pod = with(asking(GPU), json!({"spec": {"resources": {}}, "status": {"qosClass": class}}));
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = 9.into();
        assert_eq!(fixture.create_on(&pod, "n"), expected);
    }
}

fn in_group(name: &str, cpus: u32) -> Value {
    with(pod(name, cpus), json!({"spec": {"schedulingGroup": {"podGroupName": "group"}}}))
}

#[test]
fn a_pod_group_is_filtered_without_a_wait_and_may_fill_a_node() {
    let mut fixture = PlacementFixture::new(&["a", "b"]);
    let first = fixture.set_pod(&in_group("p0", 1));
    assert_eq!(fixture.filter(&first, &["a", "b"]), ["ok", "ok"]);
    assert_eq!(fixture.core.undecided_until(&parse(&in_group("p1", 1)), fixture.now), None);
    for number in 1..15 {
        let member = fixture.set_pod(&in_group(&format!("p{number}"), 1));
        assert_eq!(fixture.filter(&member, &["a"]), ["ok"], "{number}");
    }
    assert_eq!(fixture.filter(&in_group("p15", 1), &["a"]), ["NoNumaRoom"]);
}

#[test]
fn the_placements_of_a_refused_pod_group_count_until_the_scheduler_moves_on() {
    let mut fixture = PlacementFixture::new(&["n"]);
    for (name, expected) in [("p0", "ok"), ("p1", "ok"), ("p2", "NoNumaRoom"), ("p3", "NoNumaRoom")] {
        let member = fixture.set_pod(&in_group(name, 5));
        assert_eq!(fixture.filter(&member, &["n"]), [expected], "{name}");
    }
    let other = fixture.set_pod(&pod("other", 8));
    assert_eq!(fixture.filter(&other, &["n"]), ["ok"]);
}

#[test]
fn a_repeated_binding_is_allowed_again_and_reserves_once() {
    let mut fixture = PlacementFixture::new(&["n"]);
    let (first, second) = (fixture.set_pod(&pod("first", 8)), fixture.set_pod(&pod("second", 7)));
    for _ in 0..3 {
        assert_eq!(fixture.bind(&first, "n"), "allow on 1");
        fixture.advance(1);
    }
    assert_eq!(fixture.bind(&second, "n"), "hold InFlight");
    fixture.run("first", "n", "8-15");
    assert_eq!(fixture.bind(&second, "n"), "allow on 0");
}

#[test]
fn a_nomination_without_preemption_holds_room_once_and_evicts_nothing() {
    let mut fixture = PlacementFixture::new(&["n"]);
    let slow = fixture.set_pod(&pod("slow", 8));
    assert_eq!(fixture.filter(&slow, &["n"]), ["ok"]);
    fixture.set_pod(&with(slow.clone(), json!({"status": {"nominatedNodeName": "n"}})));
    let (beside, rival) = (fixture.set_pod(&pod("beside", 7)), fixture.set_pod(&pod("rival", 8)));
    assert_eq!(fixture.filter(&beside, &["n"]), ["ok"]);
    fixture.advance(60);
    assert!(!fixture.poll().iter().any(|action| matches!(action, PlacementAction::Evict { .. })));
    assert_ne!(fixture.filter(&rival, &["n"]), ["ok"], "it outlasts the expectation");

    // The scheduler clears it if the work before the Binding fails.
    fixture.set_pod(&slow);
    assert_eq!(fixture.filter(&rival, &["n"]), ["ok"]);
}

#[test]
fn a_node_that_is_offered_without_victims_gets_those_that_the_pod_needs() {
    let mut fixture = PlacementFixture::new(&["n"]);
    fixture.run("small", "n", "1-3");
    fixture.run("large", "n", "8-13");
    for (cpus, expected) in [(4, Some(vec![])), (8, Some(vec!["large".into()])), (9, None)] {
        let urgent = parse(&with(pod("urgent", cpus), json!({"spec": {"priority": 10}})));
        assert_eq!(fixture.core.review_victims(&urgent, &[("n".into(), vec![])], fixture.now), [expected], "{cpus}");
    }
}

#[test]
fn the_scheduler_is_left_to_make_room_for_a_resize() {
    let mut fixture = PlacementFixture::new(&["n"]);
    fixture.run("small", "n", "1-3");
    let resized = with(fixture.run("large", "n", "8-15"), json!({"spec": {"priority": 10}}));
    assert_eq!(fixture.filter(&resized, &["n"]), ["ok"]);
    let victims = vec!["small".into()];
    assert_eq!(
        fixture.core.review_victims(&parse(&resized), &[("n".into(), victims.clone())], fixture.now),
        [Some(victims)]
    );
}
