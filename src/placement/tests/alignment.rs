//! DRA devices beside pinned CPUs: the filter, the correction, the gate and what follows a refusal.

mod interleavings;

use super::*;
use crate::api::anchor::{ANCHOR_TOKENS, NUMA_ANCHOR};
use crate::dra::{ClaimInfo, DraEvent, DraKind, Listing};

const DRIVER: &str = "gpu.example.com";

fn view<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_value(object.clone()).unwrap()
}

fn slice(node: &str, devices: Vec<Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({"metadata": {"name": node}, "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}})
}

/// `gpu-0` and so on, on these NUMA nodes.
fn gpus(numa_nodes: &[u32]) -> Vec<Value> {
    let gpu = |(index, numa): (usize, &u32)| json!({"name": format!("gpu-{index}"), "attributes": {"numaNode": {"int": numa}}});
    numa_nodes.iter().enumerate().map(gpu).collect()
}

/// Named after its pod, as if made for it.
fn claim(pod: &str, count: u32, version: u64) -> Value {
    let metadata = json!({
        "namespace": "team", "name": pod, "uid": format!("claim-{pod}"), "resourceVersion": version.to_string(),
        "finalizers": ["resource.kubernetes.io/delete-protection"],
    });
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}});
    json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}})
}

fn allocated(claim: &Value, node: &str, devices: &[impl AsRef<str>]) -> Value {
    let result = |device: &str| json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": device});
    let results: Vec<_> = devices.iter().map(|device| result(device.as_ref())).collect();
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
    let allocation = json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}});
    with(
        claim.clone(),
        json!({"status": {"allocation": allocation, "reservedFor": [{"uid": claim["metadata"]["name"]}]}}),
    )
}

fn at_version(claim: &Value, version: u64) -> Value {
    with(claim.clone(), json!({"metadata": {"resourceVersion": version.to_string()}}))
}

fn unreserved(claim: &Value, version: u64) -> Value {
    with(at_version(claim, version), json!({"status": {"reservedFor": null}}))
}

/// With no CPUs, an ordinary pod.
fn claiming(name: &str, cpus: u32) -> Value {
    let claims = json!({
        "spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]},
        "status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]},
    });
    let unpinned = json!({"spec": {"containers": [{"name": "app"}]}, "status": {"qosClass": "BestEffort"}});
    with(with(pod(name, cpus), claims), if cpus == 0 { unpinned } else { json!({}) })
}

fn single(pod: Value) -> Value {
    with(pod, json!({"metadata": {"annotations": {"berth.dev/numa": "single"}}}))
}

fn anchored(mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["resources"]["limits"][NUMA_ANCHOR] = "1".into();
    pod
}

/// Report fields. A few tokens stand for all.
fn tokens_on(numa_node: Option<u32>, request: &str) -> Value {
    let token = |id: u32| json!({"id": id.to_string(), "numa": numa_node.as_slice(), "healthy": true});
    json!({"devices": {NUMA_ANCHOR: {"devices": (0..ANCHOR_TOKENS / 16).map(token).collect::<Vec<_>>()}}, "anchorRequest": request})
}

impl PlacementFixture {
    fn with_gpus(mut self, node: &str, devices: Vec<Value>) -> Self {
        self.core.apply_dra(DraEvent::class(&view(&json!({"metadata": {"name": "gpu"}}))), self.now);
        self.core.apply_dra(DraEvent::slice(&view(&slice(node, devices))), self.now);
        self
    }

    fn show_claim(&mut self, claim: &Value) -> Value {
        self.core.apply_dra(DraEvent::claim(&view(claim)), self.now);
        claim.clone()
    }

    /// The pod and its claim, which it returns.
    fn submit(&mut self, pod: &Value, count: u32) -> Value {
        self.set_pod(pod);
        self.show_claim(&claim(&parse(pod).id.name, count, 1))
    }

    /// The devices that would be stored, or the code of the refusal.
    fn allocate(&mut self, claim: &Value) -> Result<Vec<String>, &'static str> {
        let claim = ClaimInfo::of(&view(claim));
        let picked = claim.held().map(|result| result.device.name.to_string()).collect();
        match self.core.decide_allocation(claim, false, self.now) {
            AllocationDecision::Keep => Ok(picked),
            AllocationDecision::Replace(devices) => Ok(devices.iter().map(|id| id.name.to_string()).collect()),
            AllocationDecision::Refuse(reason) => Err(reason.code()),
        }
    }

    fn released(&mut self) -> Vec<String> {
        let names = |action| match action {
            PlacementAction::ReleaseClaims(_, claims) => {
                claims.iter().map(|(name, at)| format!("{name} at {at}")).collect()
            }
            _ => Vec::new(),
        };
        self.poll().into_iter().flat_map(names).collect()
    }
}

fn two_and_two() -> PlacementFixture {
    PlacementFixture::new(&["a"]).with_gpus("a", gpus(&[0, 0, 1, 1]))
}

fn names(devices: &[&str]) -> Result<Vec<String>, &'static str> {
    Ok(devices.iter().map(|device| device.to_string()).collect())
}

#[test]
fn the_filter_wants_the_devices_on_the_numa_node_that_the_kubelet_will_pick() {
    let by = |attribute: &str, value: &str| vec![json!({"name": "gpu", "attributes": {attribute: {"string": value}}})];
    let cases = [
        (gpus(&[0, 1]), 4, 1, "ok"),
        (gpus(&[1, 1]), 4, 1, "DevicesElsewhere"),
        (gpus(&[1, 1]), 8, 2, "ok"),
        (gpus(&[0, 0]), 8, 1, "DevicesElsewhere"),
        (gpus(&[0, 1]), 4, 2, "DevicesScattered"),
        (gpus(&[0]), 4, 2, "NoDevices"),
        (gpus(&[1, 1]), 0, 2, "ok"),
        (gpus(&[0, 1]), 0, 2, "DevicesScattered"),
        (by("resource.kubernetes.io/pciBusID", "0000:3B:00.0"), 4, 1, "ok"),
        (by("resource.kubernetes.io/pcieRoot", "pci0000:80"), 4, 1, "DevicesElsewhere"),
        (by("resource.kubernetes.io/pciBusID", "0001:00:00.0"), 4, 1, "DeviceNotLocated"),
        (by("model", "any"), 4, 1, "DeviceNotLocated"),
    ];
    for (devices, cpus, count, expected) in cases {
        let mut fixture = PlacementFixture::new(&["a"]).with_gpus("a", devices.clone());
        fixture.report("a", json!({"pciBuses": {"0000:3b": 0, "0000:80": 1}}));
        let pod = single(claiming("p", cpus));
        fixture.submit(&pod, count);
        assert_eq!(fixture.filter(&pod, &["a"]), [expected], "{cpus} CPUs and {count} of {devices:?}");
    }
}

#[test]
fn the_released_agents_report_locates_no_address_and_a_class_can_do_without() {
    let device =
        vec![json!({"name": "gpu", "attributes": {"resource.kubernetes.io/pciBusID": {"string": "0000:3b:00.0"}}})];
    for (classes, expected) in [(vec![], "DeviceNotLocated"), (vec!["gpu".into()], "ok")] {
        let fixture = PlacementFixture::configured(&["a"], |config| config.berth.device_classes_without_numa = classes);
        let (mut fixture, pod) = (fixture.with_gpus("a", device.clone()), single(claiming("p", 8)));
        let claim = fixture.submit(&pod, 1);
        assert_eq!(fixture.filter(&pod, &["a"]), [expected]);
        fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &["gpu"]));
        assert_eq!(fixture.bind(&pod, "a"), if expected == "ok" { "allow on 1" } else { "refuse DeviceNotLocated" });
    }
}

#[test]
fn nodes_with_alike_kubelets_differ_by_their_devices_in_the_filter_and_the_score() {
    let mut fixture = PlacementFixture::new(&["a", "b"]).with_gpus("a", gpus(&[1])).with_gpus("b", gpus(&[0]));
    let (other, pod) = (claiming("other", 4), single(claiming("p", 4)));
    fixture.submit(&other, 1);
    assert_eq!(fixture.core.prioritize(&Arc::new(parse(&other)), &candidates(&["a", "b"]), fixture.now), [0, 10]);
    fixture.submit(&pod, 1);
    assert_eq!(fixture.filter(&pod, &["a", "b"]), ["DevicesElsewhere", "ok"]);
}

#[test]
fn a_replaced_device_is_replaced_again_for_the_pod_that_had_picked_it() {
    let mut fixture = two_and_two();
    let (pod, ordinary) = (single(claiming("p", 8)), claiming("ordinary", 0));
    let claims = [fixture.submit(&pod, 2), fixture.submit(&ordinary, 1)];
    assert_eq!(fixture.allocate(&allocated(&claims[0], "a", &["gpu-0", "gpu-1"])), names(&["gpu-2", "gpu-3"]));
    // The watch trails the webhook.
    fixture.show_claim(&claims[0]);
    assert_eq!(fixture.allocate(&allocated(&claims[1], "a", &["gpu-2"])), names(&["gpu-0"]));
    assert_eq!(fixture.bind(&ordinary, "a"), "allow");
    assert_eq!(fixture.bind(&pod, "a"), "hold NotSeen");
    fixture.show_claim(&allocated(&at_version(&claims[0], 2), "a", &["gpu-2", "gpu-3"]));
    assert_eq!(fixture.bind(&pod, "a"), "allow on 1");
}

#[test]
fn an_allocation_that_never_lands_holds_its_devices_only_until_it_no_longer_can() {
    let mut fixture = PlacementFixture::new(&["a"]).with_gpus("a", gpus(&[0]));
    let (lost, waiting) = (claiming("lost", 0), single(claiming("waiting", 2)));
    let claim = fixture.submit(&lost, 1);
    fixture.submit(&waiting, 1);
    assert_eq!(fixture.allocate(&allocated(&claim, "a", &["gpu-0"])), names(&["gpu-0"]));
    assert_eq!(fixture.filter(&waiting, &["a"]), ["NoDevices"]);
    fixture.core.set_claims_stale(true);
    fixture.advance(36);
    assert!(fixture.activated().is_empty());
    fixture.core.set_claims_stale(false);
    assert_eq!(fixture.activated(), ["waiting"]);
}

#[test]
fn without_a_current_list_of_claims_nothing_is_replaced_and_no_other_pod_waits() {
    type Outage = fn(&mut PlacementCore);
    let outages: [(Outage, &str); 3] = [
        (|core| core.set_claims_stale(true), "hold NotSeen"),
        (|core| core.apply_dra(DraEvent::Listing(DraKind::Claim, Listing::Pending), Duration::ZERO), "hold NotSeen"),
        (
            |core| {
                for listing in [Listing::Pending, Listing::Refused] {
                    core.apply_dra(DraEvent::Listing(DraKind::Claim, listing), Duration::ZERO);
                }
            },
            "allow on 1",
        ),
    ];
    for (outage, of_single) in outages {
        let mut fixture = two_and_two();
        let (pod, ordinary) = (single(claiming("p", 8)), claiming("ordinary", 0));
        let claims = [fixture.submit(&pod, 1), fixture.submit(&ordinary, 1)];
        outage(&mut fixture.core);
        for claim in &claims {
            assert_eq!(fixture.allocate(&allocated(claim, "a", &["gpu-0"])), names(&["gpu-0"]));
        }
        assert_eq!(fixture.filter(&ordinary, &["a"]), ["ok"]);
        assert_eq!(fixture.bind(&ordinary, "a"), "allow");
        assert_eq!(fixture.bind(&pod, "a"), of_single);
    }
}

#[test]
fn partitions_and_shares_overlap_only_where_they_take_too_much() {
    let memory = |value: &str| json!([{"counterSet": "gpu", "counters": {"memory": {"value": value}}}]);
    let partition = |name: &str, size| json!({"name": name, "consumesCounters": memory(size)});
    let nic = json!({"name": "nic", "allowMultipleAllocations": true, "capacity": {"speed": {"value": "10"}}});
    let mut slice = slice("a", vec![partition("whole", "8"), partition("left", "4"), partition("right", "4"), nic]);
    slice["spec"]["sharedCounters"] = memory("8");
    let holding = |name: &str, (device, speed): (&str, u32)| {
        let mut claim = allocated(&claim(name, 1, 2), "a", &[device]);
        if speed > 0 {
            let share = json!({"shareID": name, "consumedCapacity": {"speed": speed.to_string()}});
            json_patch::merge(&mut claim["status"]["allocation"]["devices"]["results"][0], &share);
        }
        claim
    };
    let cases = [
        (("left", 0), ("left", 0), true),
        (("left", 0), ("right", 0), false),
        (("left", 0), ("whole", 0), true),
        (("nic", 6), ("nic", 4), false),
        (("nic", 6), ("nic", 5), true),
    ];
    for (first, second, overlaps) in cases {
        let mut fixture = PlacementFixture::new(&["a"]);
        fixture.core.apply_dra(DraEvent::slice(&view(&slice)), fixture.now);
        fixture.show_claim(&holding("first", first));
        let own = [Arc::new(ClaimInfo::of(&view(&holding("second", second))))];
        let found = fixture.core.overlap("a", &own, &[]);
        assert_eq!(found.is_some(), overlaps, "{first:?} and {second:?}");
        let gone: Vec<_> = found.into_iter().flat_map(|(_, claims)| claims).map(|claim| (claim, None)).collect();
        assert!(fixture.core.overlap("a", &own, &gone).is_none());
    }
}

#[test]
fn a_binding_that_overtakes_the_pod_ahead_waits_for_it() {
    let mut fixture = two_and_two();
    let pods = ["first", "second"].map(|name| single(claiming(name, 5)));
    for (pod, (picked, stored)) in pods.iter().zip([("gpu-0", "gpu-0"), ("gpu-1", "gpu-2")]) {
        let claim = fixture.submit(pod, 1);
        assert_eq!(fixture.filter(pod, &["a"]), ["ok"]);
        assert_eq!(fixture.allocate(&allocated(&claim, "a", &[picked])), names(&[stored]));
        fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &[stored]));
    }
    assert_eq!(fixture.bind(&pods[1], "a"), "hold InFlight");
    assert_eq!(fixture.bind(&pods[0], "a"), "allow on 0");
    fixture.run("first", "a", "1-5");
    assert_eq!(fixture.bind(&pods[1], "a"), "allow on 1");
}

#[test]
fn the_gate_allows_a_steered_pod_only_on_the_echo_of_its_last_request_from_a_live_agent() {
    let mut fixture = two_and_two();
    fixture.report("a", tokens_on(Some(1), "1/earlier/0"));
    let pod = anchored(single(claiming("p", 2)));
    let claim = fixture.submit(&pod, 1);
    fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &["gpu-3"]));
    let request = |fixture: &mut PlacementFixture| {
        assert_eq!([fixture.bind(&pod, "a"), fixture.bind(&pod, "a")], ["hold Steering"; 2]);
        let [PlacementAction::MoveAnchor(_, request)] = &fixture.poll()[..] else { panic!("not one request") };
        assert!(request.starts_with("1/p/") && fixture.core.wants_anchor("a", request));
        fixture.report("a", tokens_on(Some(1), request));
        request.clone()
    };
    let first = request(&mut fixture);
    fixture.advance(10);
    request(&mut fixture);
    assert!(!fixture.core.wants_anchor("a", &first));
    assert_eq!(fixture.bind(&pod, "a"), "allow on 1");
}

#[test]
fn steered_pods_line_up_four_deep_and_one_that_was_refused_waits_for_an_empty_line() {
    let mut fixture = PlacementFixture::new(&["a"]).with_gpus("a", gpus(&[0; 6]));
    fixture.report("a", tokens_on(None, ""));
    let mut filter = |name: &str, message: &str| {
        let status =
            json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}});
        let pod = with(anchored(single(claiming(name, 1))), status);
        fixture.submit(&pod, 1);
        fixture.filter(&pod, &["a"])[0]
    };
    let denied = "\"gate.berth.dev\" denied the request";
    assert_eq!([filter("first", denied), filter("second", denied)], ["ok", "InFlight"]);
    assert_eq!(["a", "b", "c", "d"].map(|name| filter(name, "")), ["ok", "ok", "ok", "InFlight"]);
}

#[test]
fn the_audit_notices_cpus_that_an_unannounced_end_has_drawn_away() {
    let mut fixture = two_and_two();
    fixture.run("ending", "a", "1-6");
    let pod = single(claiming("p", 4));
    let claim = fixture.submit(&pod, 1);
    fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &["gpu-2"]));
    assert_eq!(fixture.bind(&pod, "a"), "allow on 1");
    fixture.report(
        "a",
        json!({"pods": {"ending": null, "p": {"state": "Admitted", "containers": {"app": {"cpus": "1-4"}}}}}),
    );
    let found = fixture.poll().into_iter().find_map(|action| match action {
        PlacementAction::AlignmentAudited { devices_on, pinned_to, .. } => Some(format!("{devices_on} {pinned_to}")),
        _ => None,
    });
    assert_eq!(found.as_deref(), Some("1 0"));
}

#[test]
fn a_victim_must_free_cpus_beside_a_device() {
    let mut fixture = PlacementFixture::new(&["a"]).with_gpus("a", gpus(&[1]));
    let far = fixture.run("far", "a", "1-5");
    fixture.set_pod(&with(far, json!({"spec": {"priority": -1}})));
    fixture.run("near", "a", "8-12");
    let pod = with(single(claiming("p", 4)), json!({"spec": {"priority": 10}}));
    fixture.submit(&pod, 1);
    assert_ne!(fixture.filter(&pod, &["a"]), ["ok"]);
    fixture.advance(2);
    let victims = fixture.poll().into_iter().find_map(|action| match action {
        PlacementAction::Evict { victims, .. } => {
            Some(victims.iter().map(|it| it.name.to_string()).collect::<Vec<_>>())
        }
        _ => None,
    });
    assert_eq!(victims.unwrap_or_default(), ["near"]);
}

#[test]
fn a_pod_whose_reserved_claim_berth_has_cleared_is_not_bound_without_one() {
    let mut fixture = two_and_two();
    let pod = claiming("p", 8);
    fixture.run("filler", "a", "8-9");
    let claim = fixture.submit(&pod, 1);
    fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &["gpu-3"]));
    assert_ne!(fixture.filter(&pod, &["a"]), ["ok"]);
    assert_eq!(fixture.released(), ["p at 2"]);
    fixture.core.remove_pod(&"filler".into());
    fixture.report_gone("a", "filler");
    fixture.show_claim(&at_version(&claim, 3));
    assert_eq!(fixture.bind(&pod, "a"), "hold NotSeen");
    fixture.show_claim(&allocated(&at_version(&claim, 4), "a", &["gpu-3"]));
    assert_eq!(fixture.bind(&pod, "a"), "allow on 1");
}

#[test]
fn a_new_leader_clears_what_an_attempt_in_its_absence_has_left() {
    let mut fixture = two_and_two();
    let claim = fixture.submit(&single(claiming("p", 2)), 1);
    fixture.show_claim(&unreserved(&allocated(&claim, "a", &["gpu-0"]), 3));
    assert!(fixture.released().is_empty());
    fixture.core.promote();
    assert_eq!(fixture.released(), ["p at 3"]);
}

#[test]
fn devices_of_a_slice_that_selects_its_node_by_label_are_corrected_too() {
    let mut fixture = PlacementFixture::new(&["a", "b"]).with_gpus("a", Vec::new());
    let terms = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a"]}]}]);
    let by_label = json!({"nodeName": null, "nodeSelector": {"nodeSelectorTerms": terms}});
    let slice = with(slice("a", gpus(&[0, 1])), json!({"spec": by_label}));
    fixture.core.apply_dra(DraEvent::slice(&view(&slice)), fixture.now);
    let claim = allocated(&fixture.submit(&single(claiming("p", 8)), 1), "a", &["gpu-0"]);
    assert_eq!(fixture.allocate(&with(claim, json!({"status": {"allocation": by_label}}))), names(&["gpu-1"]));
}

#[test]
fn only_what_a_refusal_by_berth_has_left_unused_is_cleared() {
    let said = |message: &str| json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}});
    let by_berth = said("failed calling webhook \"gate.berth.dev\": connection refused");
    let cases = [
        (by_berth.clone(), json!({}), true),
        (said("admission webhook \"policy.example.com\" denied the request"), json!({}), false),
        (by_berth.clone(), json!({"status": {"reservedFor": [{"uid": "p"}]}}), false),
        (by_berth.clone(), json!({"status": {"reservedFor": [{"uid": "another"}]}}), false),
        (by_berth, json!({"metadata": {"finalizers": null}}), false),
    ];
    for (status, fields, is_cleared) in cases {
        let mut fixture = two_and_two();
        let claim = fixture.submit(&with(claiming("p", 0), status.clone()), 1);
        fixture.show_claim(&with(unreserved(&allocated(&claim, "a", &["gpu-0"]), 3), fields.clone()));
        assert_eq!(fixture.released(), ["p at 3"][..usize::from(is_cleared)], "{status} {fields}");
        assert!(fixture.released().is_empty());
    }
}

#[test]
fn a_pod_that_a_stopped_scheduler_left_with_the_wrong_device_gets_another_try() {
    let mut fixture = two_and_two();
    let pod = single(claiming("p", 2));
    let claim = fixture.submit(&pod, 1);
    fixture.show_claim(&allocated(&at_version(&claim, 2), "a", &["gpu-3"]));
    assert_eq!(fixture.filter(&pod, &["a"]), ["DevicesElsewhere"]);
    assert_eq!(fixture.released(), ["p at 2"]);
    assert_eq!(fixture.bind(&pod, "a"), "hold NotSeen", "the write may yet land");
    assert_eq!(fixture.filter(&pod, &["a"]), ["DevicesElsewhere"]);
    fixture.show_claim(&at_version(&claim, 3));
    assert_eq!(fixture.activated(), ["p"]);
}
