//! What the allocator picks. Whether that is what kube-scheduler picks is for a real one to say.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::dra::{ClaimSpec, DeviceNuma, PodDevices};
use crate::model::node::NodeFacts;

/// The devices that one pod after another gets on the node `a`, and then why the next gets none.
fn fill(cache: &DraCache, claims: &[Value], within_numa: Option<u32>) -> String {
    let node = NodeFacts { name: "a".into(), labels: [("rack", "1")].into_iter().collect(), ..NodeFacts::default() };
    let claims = claims.iter().map(|devices| {
        let spec = ClaimSpec::of(&Deserialize::deserialize(&json!({"devices": devices})).unwrap());
        cache.catalog().resolve(&Arc::new(spec)).unwrap()
    });
    let (pod, mut devices) = (PodDevices::of_claims(claims.collect()), cache.node_devices(&node, DeviceNuma::of));
    let mut text = String::from("=");
    for _ in 0..5 {
        match devices.allocate(&pod, &node, within_numa) {
            Ok(allocation) => {
                let names: Vec<_> = allocation.devices.iter().map(|it| it.device.id.name.as_str()).collect();
                text += &format!("{}; ", names.join(" "));
                devices.hold(&allocation);
            }
            Err(shortage) => return format!("{text}{shortage}"),
        }
    }
    text
}

fn machine() -> Vec<Value> {
    vec![
        slice("a", GPU, devices("gpu", &[0, 0, 1, 1])),
        slice("a", NIC, devices("nic", &[1])),
        slice("b", GPU, devices("b", &[0])),
    ]
}

fn check(cases: Vec<(Vec<Value>, Value, &'static str)>) {
    assert_all(
        cases
            .into_iter()
            .map(|(objects, claim, words)| (claim.clone(), fill(&cache(json!([]), &objects), &[claim], None), words)),
    );
}

#[test]
fn requests_take_the_first_devices_that_leave_the_rest_a_solution() {
    let (numa, none) = ("resource.kubernetes.io/numaNode", || json!({}));
    let pair = json!([request("g", GPU, 1, none()), request("n", NIC, 1, none())]);
    let first = request("b", GPU, 1, selectors("device.attributes['gpu.example.com'].index == 0"));
    let either =
        json!([{"name": "big", "deviceClassName": GPU, "count": 3}, {"name": "small", "deviceClassName": GPU}]);
    let taken = || [machine(), vec![allocated("p", GPU, "a", &["gpu-0"])]].concat();
    let all = json!({"requests": [request("r", GPU, 0, json!({"allocationMode": "All"}))]});
    let fails_on = |index: u32| format!("9 / (device.attributes['gpu.example.com'].index - {index}) != 0");
    let distinct = json!({"constraints": [{"distinctAttribute": numa}]});
    check(vec![
        (machine(), asking(GPU, 3), "=gpu-0 gpu-1 gpu-2; too few free devices of class gpu.example.com"),
        (taken(), asking(GPU, 2), "=gpu-1 gpu-2; too few free"),
        (taken(), with(asking(GPU, 2), json!({"constraints": [{"matchAttribute": numa}]})), "=gpu-2 gpu-3; too few"),
        (
            machine(),
            with(asking(GPU, 3), json!({"constraints": [{"matchAttribute": numa}]})),
            "=no set of free devices",
        ),
        (machine(), with(asking(GPU, 1), json!({"constraints": [{"matchAttribute": "a.com/b"}]})), "=no set of"),
        (machine(), with(asking(GPU, 2), distinct), "=gpu-0 gpu-2; gpu-1 gpu-3; too few"),
        (
            machine(),
            json!({"requests": pair, "constraints": [{"matchAttribute": numa}]}),
            "=gpu-2 nic-0; too few free devices of class nic",
        ),
        (
            machine(),
            json!({"requests": pair, "constraints": [{"requests": ["g"], "matchAttribute": numa}]}),
            "=gpu-0 nic-0; too",
        ),
        (machine(), json!({"requests": [request("a", GPU, 2, none()), first]}), "=gpu-1 gpu-2 gpu-0; too few"),
        (
            machine(),
            json!({"requests": [{"name": "r", "firstAvailable": either}]}),
            "=gpu-0 gpu-1 gpu-2; gpu-3; too few",
        ),
        (machine(), all.clone(), "=gpu-0 gpu-1 gpu-2 gpu-3; too few"),
        (taken(), all, "=too few free"),
        (taken(), json!({"requests": [request("r", GPU, 1, json!({"adminAccess": true}))]}), "=gpu-0; gpu-0; gpu-0"),
        (machine(), selecting(1, &fails_on(2)), "=gpu-0; gpu-1; the selector"),
        (machine(), selecting(2, &fails_on(1)), "=the selector"),
        (taken(), selecting(3, &fails_on(0)), "=gpu-1 gpu-2 gpu-3; too few"),
        (machine(), selecting(1, "false"), "=no ResourceSlice offers a matching device of class gpu.example.com"),
        (
            machine(),
            selecting(1, "device.attributes['x'].y"),
            "=the selector `device.attributes['x'].y` fails on a device",
        ),
    ]);
}

#[test]
fn counters_capacity_and_taints_limit_what_is_free() {
    let halves = "device.attributes['gpu.example.com'].profile == '10gb'";
    let range = json!({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "5Gi"}});
    let taint = json!({"name": "hot", "taints": [{"key": "heat", "value": "high", "effect": "NoSchedule"}]});
    let tainted = || vec![slice("a", GPU, vec![taint.clone(), json!({"name": "cool"})])];
    let tolerant = json!({"tolerations": [{"key": "heat", "operator": "Exists"}]});
    check(vec![
        (vec![partitions()], asking(GPU, 1), "=whole; too few free"),
        (vec![partitions()], asking(GPU, 2), "=left right; too few free"),
        (vec![partitions()], asking(GPU, 3), "=no set of free devices"),
        (vec![partitions()], selecting(1, halves), "=left; right; too few free"),
        (vec![partitions(), allocated("p", GPU, "a", &["left"])], asking(GPU, 1), "=right; too few free"),
        (vec![shareable(Value::Null)], of_memory("3Gi"), "=gpu-0; gpu-0; too few free"),
        (vec![shareable(Value::Null)], asking(GPU, 1), "=gpu-0; too few free"),
        (vec![shareable(range.clone())], of_memory("2Gi"), "=gpu-0; gpu-0; too few free"),
        (vec![shareable(range)], of_memory("6Gi"), "=no ResourceSlice offers"),
        (tainted(), asking(GPU, 1), "=cool; too few free"),
        (tainted(), json!({"requests": [request("r", GPU, 1, tolerant)]}), "=hot; cool; too few free"),
    ]);
}

#[test]
fn only_a_whole_pool_of_the_highest_generation_counts_and_only_on_the_nodes_that_reach_it() {
    let part = |name: &str, generation: u32, count: u32| {
        let pool = json!({"generation": generation, "resourceSliceCount": count});
        with(slice("a", GPU, devices(name, &[0])), json!({"metadata": {"name": name}, "spec": {"pool": pool}}))
    };
    let in_rack = |rack: &str| {
        let term = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]});
        with(shared_slice(GPU, 1), json!({"spec": {"allNodes": null, "nodeSelector": {"nodeSelectorTerms": [term]}}}))
    };
    let each = json!([{"name": "there", "nodeName": "b"}, {"name": "here", "nodeName": "a"}]);
    let per_device = with(shared_slice(GPU, 0), json!({"spec": {"allNodes": null, "devices": each}}));
    let twin = with(part("x", 1, 2), json!({"metadata": {"name": "twin"}}));
    let cases = [
        (vec![part("y", 1, 2), part("x", 1, 2)], "=x-0; y-0; too few"),
        (vec![part("x", 1, 2)], "=no ResourceSlice"),
        (vec![part("x", 2, 1), part("y", 1, 1)], "=x-0; too few"),
        (vec![part("x", 1, 1), part("y", 2, 2)], "=no ResourceSlice"),
        (vec![part("x", 1, 2), twin], "=no ResourceSlice"),
        (
            vec![shared_slice(GPU, 1), with(part("x", 1, 1), json!({"spec": {"pool": {"name": "z"}}}))],
            "=x-0; far-0; too few",
        ),
        (vec![in_rack("1")], "=far-0; too few"),
        (vec![in_rack("2")], "=no ResourceSlice"),
        (vec![per_device], "=here; too few"),
    ];
    check(cases.into_iter().map(|(objects, words)| (objects, asking(GPU, 1), words)).collect());
}

#[test]
fn a_deleted_claim_frees_its_devices_and_a_deleted_slice_takes_them_away() {
    let mut cache = cache(json!([]), &[machine(), vec![allocated("p", GPU, "a", &["gpu-0", "gpu-1"])]].concat());
    assert_eq!(cache.device_counts().values().copied().collect::<Vec<_>>(), [(5, 2), (1, 0)]);
    let change =
        cache.apply(DraEvent::Claim(crate::model::NamespacedName { namespace: "team".into(), name: "p".into() }, None));
    assert_eq!(change.nodes.into_iter().collect::<Vec<_>>(), ["a"]);
    let before = fill(&cache, &[asking(GPU, 4)], None);
    cache.apply(DraEvent::Slice(format!("a-{GPU}").into(), None));
    assert_eq!(cache.device_counts().values().copied().collect::<Vec<_>>(), [(1, 0), (1, 0)]);
    let after = fill(&cache, &[asking(GPU, 1)], None);
    assert_all([("before", before, "=gpu-0 gpu-1 gpu-2 gpu-3;"), ("after", after, "=no ResourceSlice")]);
}

#[test]
fn on_one_numa_node_it_takes_only_devices_that_lie_there_or_nowhere() {
    let channel = "compute-domain.nvidia.com";
    let others = vec![
        class(channel),
        slice("a", channel, vec![json!({"name": "channel-0"})]),
        slice("a", NIC, vec![json!({"name": "lost"})]),
    ];
    let cache = cache(json!([]), &[machine(), others].concat());
    let cases = [
        (vec![asking(GPU, 1)], "=gpu-2; gpu-3; too few free devices on the NUMA node"),
        (vec![asking(GPU, 1), asking(channel, 1)], "=gpu-2 channel-0; too few free devices of class compute-domain"),
        (vec![asking(NIC, 1)], "=too few free devices on the NUMA node"),
    ];
    assert_all(cases.map(|(claims, words)| (json!(claims), fill(&cache, &claims, Some(1)), words)));
}

#[test]
fn the_search_is_short_for_large_claims_and_bounded_for_any() {
    let many = |numa_nodes: Vec<u32>| vec![slice("a", GPU, devices("gpu", &numa_nodes))];
    let requests = |counts: &[u32]| -> Value {
        counts.iter().enumerate().map(|(index, count)| request(&format!("r{index}"), GPU, *count, json!({}))).collect()
    };
    let numa = "resource.kubernetes.io/numaNode";
    let low = request("low", GPU, 8, selectors("device.attributes['gpu.example.com'].index < 8"));
    let groups = |size: u32| (0..64).map(|index| index / size).collect::<Vec<_>>();
    check(vec![
        (many(vec![0; 31]), json!({"requests": requests(&[16, 16])}), "=no set of free devices"),
        (many(vec![0; 64]), json!({"requests": [request("any", GPU, 16, json!({})), low]}), "=gpu-8 gpu-9"),
        (
            many(groups(15)),
            json!({"requests": requests(&[16]), "constraints": [{"matchAttribute": numa}]}),
            "=no set of",
        ),
        (
            many(groups(4)),
            json!({"requests": requests(&[17]), "constraints": [{"distinctAttribute": numa}]}),
            "=the claims allow more combinations",
        ),
        (many(vec![0; 64]), asking(GPU, 33), "=no set of free devices"),
        (many(vec![0; 64]), asking(GPU, u32::MAX), "=too few free"),
    ]);
}
