//! The DRA devices that are promised to a gang.

use super::*;
use crate::dra::tests::{
    GPU, allocated, asking, claim, claimed, claiming, class, devices, event, shared_slice, slice, template,
};

/// Guaranteed pods would each wait for the last one's report.
fn small(pod: Value) -> Value {
    let spec = json!({"containers": [{"name": "app"}]});
    with(pod, json!({"spec": spec, "status": {"qosClass": "BestEffort"}}))
}

impl PlacementFixture {
    /// The gang has two pods of one GPU each on `a1`.
    fn promising(slices: &[Value]) -> Self {
        let mut fixture = Self::new(&["a1", "a2"]);
        for object in
            [class(GPU), template("one", asking(GPU, 1)), template("two", asking(GPU, 2))].iter().chain(slices)
        {
            fixture.put_dra(object);
        }
        let set = json!({"count": 2, "template": small(with(pod("", 0), claiming(&["one"])))});
        fixture.admit_gang_as(HOST, &[("a1", 2)], json!({"spec": {"podSets": [set]}}));
        fixture
    }

    fn put_dra(&mut self, object: &Value) {
        self.core.apply_dra(event(object), self.now);
    }

    /// A pod of another queued job, which has no topology assignment.
    fn rival(&mut self, name: &str, template: &str) -> Value {
        let labels = json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}});
        self.put_dra(&claim(name, asking(GPU, if template == "one" { 1 } else { 2 })));
        self.set_pod(&with(small(with(pod(name, 0), labels)), claimed(name, template)))
    }

    fn claiming_member(&mut self, name: &str) -> Value {
        self.set_pod(&ungated(small(with(member(name, None), claimed(name, "one"))), "a1"))
    }

    fn unreserved(&mut self) -> u32 {
        self.core.cluster.refresh_gangs(self.now);
        let gang = NamespacedName { namespace: "team".into(), name: "gang".into() };
        self.core.cluster.gangs.tas_cache().domain_statuses(&gang).map(|domain| domain.unreserved).sum()
    }
}

fn three_each() -> [Value; 2] {
    ["a1", "a2"].map(|node| slice(node, GPU, devices("gpu", &[0, 0, 1])))
}

#[test]
fn other_queued_pods_get_only_the_devices_that_the_gang_leaves() {
    let mut fixture = PlacementFixture::promising(&three_each());
    let large = fixture.rival("large", "two");
    assert_eq!(fixture.filter(&large, &["a1", "a2"]), ["RoomPromised", "ok"]);
    // Both pass the extender before either is bound, and the scheduler allocates for both.
    let rivals = ["first", "second"].map(|name| fixture.rival(name, "one"));
    assert_eq!(rivals.each_ref().map(|pod| fixture.filter(pod, &["a1"])[0]), ["ok", "ok"]);
    fixture.put_dra(&allocated("first", GPU, "a1", &["gpu-0"]));
    fixture.put_dra(&allocated("second", GPU, "a1", &["gpu-1"]));
    assert_eq!(rivals.each_ref().map(|pod| fixture.bind(pod, "a1")), ["allow", "refuse RoomPromised"]);
    assert_eq!(fixture.unreserved(), 0);
}

#[test]
fn a_gang_s_pod_counts_once_between_its_allocation_and_its_binding() {
    let mut fixture = PlacementFixture::promising(&[slice("a1", GPU, devices("gpu", &[0, 0]))]);
    let members = ["m0", "m1"].map(|name| fixture.claiming_member(name));
    assert_eq!(fixture.bind(&members[0], "a1"), "hold NotSeen");
    fixture.put_dra(&allocated("m0", GPU, "a1", &["gpu-0"]));
    fixture.put_dra(&allocated("m1", GPU, "a1", &["gpu-1"]));
    for member in &members {
        assert_eq!((fixture.unreserved(), fixture.bind(member, "a1")), (0, "allow".into()));
    }
    assert_eq!(fixture.unreserved(), 0);
}

#[test]
fn a_gang_loses_its_reservation_to_a_vanished_slice_or_a_larger_template() {
    let mut fixture = PlacementFixture::promising(&three_each());
    assert_eq!(fixture.unreserved(), 0);
    fixture.core.apply_dra(crate::dra::DraEvent::Slice(format!("a1-{GPU}").into(), None), fixture.now);
    assert_eq!(fixture.unreserved(), 2);
    fixture.put_dra(&three_each()[0]);
    assert_eq!(fixture.unreserved(), 0);
    fixture.put_dra(&template("one", asking(GPU, 2)));
    assert_eq!(fixture.unreserved(), 1);
}

#[test]
fn devices_that_several_nodes_reach_are_defended_on_all_of_them() {
    let mut fixture = PlacementFixture::promising(&[shared_slice(GPU, 3)]);
    let (large, one) = (fixture.rival("large", "two"), fixture.rival("one", "one"));
    assert_eq!(fixture.filter(&large, &["a1", "a2"]), ["RoomPromised", "RoomPromised"]);
    assert_eq!(fixture.filter(&one, &["a2"]), ["ok"]);
    fixture.put_dra(&allocated("one", GPU, "fabric", &["far-0"]));
    assert_eq!(fixture.bind(&one, "a2"), "allow");
    let next = fixture.rival("next", "one");
    assert_eq!(fixture.filter(&next, &["a2"]), ["RoomPromised"]);
    fixture.put_dra(&allocated("next", GPU, "fabric", &["far-1"]));
    assert_eq!(fixture.bind(&next, "a2"), "refuse RoomPromised");
}
