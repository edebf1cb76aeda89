//! What one pod of a template counts for, and what is held back.

use serde_json::json;

use super::*;
use crate::dra::{DraKind, Listing};
use crate::model::pod::PodFacts;

fn by_count() -> Value {
    json!([{"name": "gpu", "deviceClassNames": [GPU, NIC]}])
}

fn by_source(kind: &str, name: &str) -> Value {
    let source = json!({"name": name, "driver": GPU, "deviceSelector": {"cel": {"expression": "true"}}});
    json!([{"name": "gpu.memory", "deviceClassNames": [GPU], "sources": [{kind: source}]}])
}

fn charge(cache: &DraCache, pod: &Value) -> String {
    let facts = PodFacts::parse(&Deserialize::deserialize(&pod["spec"]).unwrap(), None).unwrap();
    match cache.catalog().charge_of_template(&"team".into(), &facts, &facts.shape.total) {
        Ok(charge) => format!("={} in place of {:?}", json!(charge.amounts.to_list()), charge.replaced),
        Err(problem) => format!("{:?}: {problem}", problem.resolvability()),
    }
}

#[test]
fn a_claim_counts_for_its_devices_or_their_counters_or_capacity() {
    let gpus = || vec![slice("a", GPU, devices("gpu", &[0, 0]))];
    let two = json!({"requests": [request("a", GPU, 2, json!({})), request("b", NIC, 1, json!({}))]});
    let (counter, capacity) = (|| by_source("counter", "memory"), || by_source("capacity", "memory"));
    let values = || vec![shareable(json!({"default": "2Gi", "validValues": ["2Gi", "4Gi"]}))];
    let whole = slice("a", GPU, vec![json!({"name": "gpu-0", "capacity": {"memory": {"value": "8Gi"}}})]);
    let halves = "device.attributes['gpu.example.com'].profile == '10gb'";
    let with_field = |fields| json!({"requests": [request("r", GPU, 1, fields)]});
    let either = json!({"requests": [{"name": "r", "firstAvailable": [{"name": "a", "deviceClassName": GPU}]}]});
    let twice = json!({"requests": [request("a", GPU, 2, selectors("true")), request("b", GPU, 1, selectors("true"))]});
    let each = (0..17).map(|index| request(&format!("r{index}"), GPU, 1, selectors(&format!("{index} < 20"))));
    let many = json!({"requests": each.collect::<Value>()});
    let incomplete = with(partitions(), json!({"spec": {"pool": {"resourceSliceCount": 2}}}));
    let cases = [
        (by_count(), vec![], two, r#"={"gpu":"3"}"#),
        (by_count(), gpus(), selecting(2, "true"), r#"={"gpu":"2"}"#),
        (
            by_count(),
            gpus(),
            with(asking(GPU, 1), json!({"constraints": [{"matchAttribute": "a/b"}]})),
            r#"={"gpu":"1"}"#,
        ),
        (counter(), vec![partitions()], asking(GPU, 2), r#"={"gpu.memory":"40Gi"}"#),
        (
            counter(),
            vec![partitions(), allocated("p", GPU, "a", &["whole"])],
            selecting(2, halves),
            r#"={"gpu.memory":"20Gi"}"#,
        ),
        (capacity(), values(), of_memory("3Gi"), r#"={"gpu.memory":"4Gi"}"#),
        (capacity(), values(), asking(GPU, 1), r#"={"gpu.memory":"2Gi"}"#),
        (capacity(), vec![shareable(Value::Null)], asking(GPU, 1), r#"={"gpu.memory":"8Gi"}"#),
        (capacity(), vec![whole], of_memory("1Gi"), r#"={"gpu.memory":"8Gi"}"#),
        (by_count(), gpus(), either, "Never: in ResourceClaimTemplate t, request r has firstAvailable"),
        (
            by_count(),
            gpus(),
            with_field(json!({"allocationMode": "All"})),
            "Never: in ResourceClaimTemplate t, request r has allocationMode: All",
        ),
        (by_count(), gpus(), with_field(json!({"adminAccess": true})), "request r has adminAccess"),
        (by_count(), gpus(), with_field(json!({"allocationMode": "Some"})), "cannot evaluate the allocationMode Some"),
        (
            by_count(),
            gpus(),
            asking("other", 1),
            "Never: in ResourceClaimTemplate t, DeviceClass other counts against no quota",
        ),
        (json!([]), gpus(), asking(GPU, 1), "Never: berth's configuration has no resources.deviceClassMappings"),
        (
            by_count(),
            gpus(),
            selecting(1, "device."),
            "Never: in ResourceClaimTemplate t, the selector `device.` is not valid CEL",
        ),
        (
            by_count(),
            gpus(),
            selecting(1, "device.attributes['a'].b"),
            "Never: in ResourceClaimTemplate t, the selector `device.attributes['a'].b` fails",
        ),
        (
            by_count(),
            gpus(),
            selecting(3, "true"),
            "NotNow: in ResourceClaimTemplate t, one pod needs 3 of DeviceClass gpu.example.com, and the cluster's ResourceSlices have 2",
        ),
        (by_count(), gpus(), many, "Never: berth cannot evaluate a selector beyond the 16"),
        (by_count(), gpus(), twice, "needs 1 of DeviceClass gpu.example.com, and the cluster's ResourceSlices have 0"),
        (counter(), vec![incomplete], asking(GPU, 1), "ResourceSlices have 0"),
        (
            by_source("counter", "cores"),
            vec![partitions()],
            asking(GPU, 1),
            "NotNow: in ResourceClaimTemplate t, no matching device of DeviceClass gpu.example.com offers the cores",
        ),
        (capacity(), values(), of_memory("5Gi"), "offers the memory"),
    ];
    assert_all(cases.map(|(mappings, mut objects, devices, words)| {
        objects.push(template("t", devices.clone()));
        (devices, charge(&cache(mappings, &objects), &claiming(&["t"])), words)
    }));
}

#[test]
fn a_pod_s_claims_have_to_come_from_templates_that_berth_can_see() {
    let mut cache = cache(by_count(), &[template("one", asking(GPU, 1)), template("two", asking(NIC, 2))]);
    let named = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}});
    let cases = [
        (claiming(&["one", "two"]), r#"={"gpu":"3"}"#),
        (claiming(&["one", "three"]), "NotNow: ResourceClaimTemplate three does not exist"),
        (named, "Never: the pod names ResourceClaim mine"),
    ];
    assert_all(cases.map(|(pod, words)| (pod.clone(), charge(&cache, &pod), words)));
    let mut after = |listing| {
        cache.apply(DraEvent::Listing(DraKind::Slice, listing));
        (cache.catalog().is_pending(), charge(&cache, &claiming(&["one"])).contains("cannot list resourceslices"))
    };
    let states = [Listing::Pending, Listing::Failed, Listing::Listed, Listing::Failed].map(&mut after);
    assert_eq!(states, [(true, true), (false, true), (false, false), (false, false)]);
}

#[test]
fn an_extended_resource_counts_once_under_the_name_of_its_newest_class() {
    let standing_for = |name: &str, year: u32| {
        let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        with(class(name), json!({"metadata": metadata, "spec": {"extendedResourceName": "nvidia.com/gpu"}}))
    };
    let container = |resource: &str, count: u32| json!({"resources": {"limits": {resource: count}}});
    let two = json!({"spec": {"containers": [container("nvidia.com/gpu", 2)]}});
    let sidecar = with(container("nvidia.com/gpu", 1), json!({"restartPolicy": "Always"}));
    let with_sidecar = json!({"spec": {"initContainers": [sidecar], "containers": [container("nvidia.com/gpu", 1)]}});
    let by_class =
        json!({"spec": {"containers": [container("deviceclass.resource.kubernetes.io/gpu.example.com", 1)]}});
    let mapped = r#"={"gpu":"2"} in place of ["nvidia.com/gpu"]"#;
    let cases = [
        (by_count(), vec![standing_for(GPU, 2030)], &two, mapped),
        (by_count(), vec![standing_for(GPU, 2030)], &with_sidecar, mapped),
        (by_count(), vec![standing_for(GPU, 2030), standing_for("a", 2029)], &two, mapped),
        (
            by_count(),
            vec![standing_for(GPU, 2030), standing_for("a", 2030)],
            &two,
            r#"={"nvidia.com/gpu":"2"} in place of ["n"#,
        ),
        (by_count(), vec![], &two, "={} in place of []"),
        (by_count(), vec![], &by_class, r#"={"gpu":"1"}"#),
        (json!([]), vec![standing_for(GPU, 2030)], &two, "={} in place of []"),
        (
            by_source("counter", "memory"),
            vec![standing_for(GPU, 2030)],
            &two,
            "Never: nvidia.com/gpu stands for DeviceClass gpu.example.com",
        ),
    ];
    assert_all(
        cases.map(|(mappings, objects, pod, words)| (json!(objects), charge(&cache(mappings, &objects), pod), words)),
    );
}

#[test]
fn mappings_are_checked_as_kueue_checks_them() {
    let plain = |name: &str, classes: Value| json!({"name": name, "deviceClassNames": classes});
    let counter = |name: &str, counter: &str| with(by_source("counter", counter)[0].clone(), json!({"name": name}));
    let source = |kind: &str| by_source(kind, "memory")[0]["sources"][0].clone();
    let sourced = |sources: Value| json!([with(plain("a", json!([GPU])), json!({"sources": sources}))]);
    let bad_cel = with(source("counter"), json!({"counter": {"deviceSelector": {"cel": {"expression": "1 +"}}}}));
    let cases = [
        (json!([counter("a", "memory"), counter("b", "cores")]), "accepted"),
        (json!([counter("a", "memory"), counter("b", "memory")]), "[1].deviceClassNames[0]"),
        (json!([counter("a", "memory"), plain("b", json!([GPU]))]), "only for different counters"),
        (json!([plain("a", json!([GPU])), plain("a", json!([NIC]))]), "[1].name"),
        (json!([plain("a b", json!([GPU]))]), "[0].name"),
        (json!(vec![plain("a", json!([GPU])); 17]), "more than 16"),
        (sourced(json!([source("counter"), source("capacity")])), "mixes counter and capacity"),
        (sourced(json!([{}])), "set either counter or capacity"),
        (sourced(json!([bad_cel])), "is not valid CEL"),
    ];
    assert_all(cases.map(|(mappings, words)| {
        let outcome = Config::from_document(configuration(mappings.clone()));
        (mappings, outcome.map_or_else(|error| error.to_string(), |_| "accepted".into()), words)
    }));
}
