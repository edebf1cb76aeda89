//! What a pod counts for.

use serde_json::Value;

use super::fixture::group;
use super::{QueueingFixture, job, json};

fn container(requests: Value, limits: Value) -> Value {
    json!({"name": "app", "resources": {"requests": requests, "limits": limits}})
}

fn cpus(request: &str) -> Value {
    container(json!({"cpu": request}), json!({}))
}

fn limit_range(fixture: &mut QueueingFixture, name: &str, item: Value) {
    fixture.apply("LimitRange", name, json!({"spec": {"limits": [item]}}));
}

/// The usage of three such pods, or why they wait.
fn outcome(mut fixture: QueueingFixture, pod: Value) -> Value {
    let groups = [group("cpu", "f=100"), group("memory", "m=100Gi"), group("example.com/credits", "c=1000")];
    fixture.queue("a", "", json!({"resourceGroups": groups}));
    fixture.submit(job("w", "a", 0).pod(pod).pod_set(json!({"count": 3})));
    let admission = fixture.workloads["w"].status.admission.as_ref();
    admission.map_or_else(
        || json!(fixture.message("w")),
        |admission| {
            json!(admission.pod_set_assignments[0])["resourceUsage"].as_object().cloned().unwrap_or_default().into()
        },
    )
}

#[test]
fn init_containers_sidecars_and_overhead_add_up_as_on_a_node() {
    let mut sidecar = cpus("1");
    sidecar["restartPolicy"] = json!("Always");
    let apps = [container(json!({}), json!({"cpu": 2})), cpus("500m")];
    let pod =
        json!({"initContainers": [cpus("4"), sidecar, cpus("4")], "containers": apps, "overhead": {"cpu": "250m"}});
    assert_eq!(outcome(QueueingFixture::new(), pod), json!({"cpu": "15750m"}));
}

#[test]
fn a_default_request_goes_before_the_limit() {
    let pod = json!({"containers": [container(json!({}), json!({"cpu": 2}))]});
    assert_eq!(outcome(QueueingFixture::new(), pod.clone()), json!({"cpu": "6"}));
    let mut fixture = QueueingFixture::new();
    limit_range(
        &mut fixture,
        "first",
        json!({"type": "Container", "defaultRequest": {"cpu": "1"}, "default": {"memory": "1Gi"}}),
    );
    limit_range(&mut fixture, "second", json!({"type": "Container", "defaultRequest": {"cpu": "2"}}));
    limit_range(&mut fixture, "other/elsewhere", json!({"type": "Container", "max": {"cpu": "1m"}}));
    assert_eq!(outcome(fixture, pod), json!({"cpu": "3", "memory": "3Gi"}));
}

#[test]
fn pod_level_requests_replace_those_of_the_containers() {
    let pod = json!({"containers": [cpus("1")], "resources": {"requests": {"cpu": 4}, "limits": {"memory": "1Gi"}}});
    assert_eq!(outcome(QueueingFixture::new(), pod), json!({"cpu": "12", "memory": "3Gi"}));
    let pod = json!({"containers": [cpus("2")], "resources": {"limits": {"cpu": 8}}});
    assert_eq!(outcome(QueueingFixture::new(), pod), json!({"cpu": "24"}));
}

#[test]
fn a_runtime_class_adds_its_overhead_unless_the_pod_has_one() {
    for (overhead, total) in [(json!({}), "4500m"), (json!({"cpu": 1}), "6")] {
        let mut fixture = QueueingFixture::new();
        fixture.apply("RuntimeClass", "vm", json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "500m"}}}));
        let pod = json!({"containers": [cpus("1")], "runtimeClassName": "vm", "overhead": overhead});
        assert_eq!(outcome(fixture, pod), json!({"cpu": total}));
    }
}

#[test]
fn resources_are_excluded_transformed_or_ignored_as_configured() {
    let transform = |more| format!("resources: {{transformations: [{{input: example.com/gpu, {more}}}]}}");
    let cases = [
        ("resources: {excludeResourcePrefixes: [example.com/]}".into(), json!({"cpu": "6"})),
        ("resources: {quotaCheckStrategy: IgnoreUndeclared}".into(), json!({"cpu": "6"})),
        (
            transform("strategy: Replace, outputs: {example.com/credits: 2500m}"),
            json!({"cpu": "6", "example.com/credits": "24"}),
        ),
        (transform("strategy: Replace, multiplyBy: cpu, outputs: {cpu: 1}"), json!({"cpu": "24"})),
        (transform("strategy: Replace, outputs: {cpu: -1}"), json!({"cpu": "6"})),
    ];
    let pod = json!({"containers": [container(json!({"cpu": 2, "example.com/gpu": 3}), json!({}))]});
    for (config, usage) in cases {
        assert_eq!(outcome(QueueingFixture::with_config(&config), pod.clone()), usage, "{config}");
    }
    let retained = outcome(QueueingFixture::with_config(&transform("outputs: {cpu: 1}")), pod);
    assert!(retained.as_str().unwrap().contains("has no quota for example.com/gpu"));
}

#[test]
fn pods_that_the_api_server_would_refuse_never_get_quota() {
    let cases = [
        (
            json!({"type": "Container", "max": {"cpu": "1"}}),
            "container app asks for 2 cpu, above the 1 that LimitRange r allows",
        ),
        (
            json!({"type": "Container", "default": {"cpu": "1"}}),
            "container app asks for 2 cpu, above the 1 that LimitRange r",
        ),
        (json!({"type": "Pod", "min": {"cpu": "3"}}), "the pod asks for 2 cpu, below the 3 that LimitRange r demands"),
    ];
    for (item, text) in cases {
        let mut fixture = QueueingFixture::new();
        limit_range(&mut fixture, "r", item);
        let message = outcome(fixture, json!({"containers": [cpus("2")]}));
        assert!(message.as_str().unwrap().contains(text), "{message}");
    }
    let message =
        outcome(QueueingFixture::new(), json!({"containers": [container(json!({"cpu": 2}), json!({"cpu": 1}))]}));
    assert!(message.as_str().unwrap().contains("above its own limit of 1"), "{message}");
}

#[test]
fn the_source_of_a_request_is_named_and_its_removal_takes_effect() {
    let cases = [
        ("LimitRange", json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]}})),
        ("RuntimeClass", json!({"handler": "vm", "overhead": {"podFixed": {"memory": "1Gi"}}})),
    ];
    for (kind, object) in cases {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=4", json!({}));
        fixture.apply(kind, "extra", object);
        fixture.submit(job("w", "a", 1).pod(json!({"runtimeClassName": "extra"})));
        assert!(fixture.message("w").contains(&format!("{kind} extra), and ClusterQueue a has no quota for memory")));
        assert_eq!(
            json!(fixture.workloads["w"].status.resource_requests)[0]["resources"],
            json!({"cpu": "1", "memory": "1Gi"})
        );
        fixture.apply(kind, "extra", json!(null));
        fixture.settle();
        assert_eq!(fixture.running(), ["w"]);
    }
}
