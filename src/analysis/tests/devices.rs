//! Jobs with DRA claims, through both cores and the tools.

use serde_json::{Value, json};

use super::world::{tenant, why_in};
use super::{NOW, input, job, kueue, manifests, node, of_class, priority_class, queue, with};
use crate::analysis::lint::lint;
use crate::analysis::node_map::{allocations, node_rows};
use crate::analysis::simulate::{SimulationReport, simulate, simulate_with_cluster};
use crate::analysis::{ClusterModel, RawManifest, ResourceKind, slim};
use crate::dra::tests::{
    GPU, NIC, allocated, asking, assert_all, claiming, class, configuration, devices, request, selectors, shared_slice,
    slice, template,
};

const CHANNEL: &str = "compute-domain-default-channel.nvidia.com";
const CHANNEL_DRIVER: &str = "compute-domain.nvidia.com";
const CLIQUE: &str = "nvidia.com/gpu.clique";

/// Nodes whose clique is their first letter, with GPUs on these NUMA nodes and one NVLink channel each. The templates
/// `gpu1` to `gpu6` ask for that many GPUs.
fn cluster(has_topology: bool, quota: u32, nodes: &[(&str, &[u32])]) -> Vec<Value> {
    let mappings =
        json!([{"name": "gpu", "deviceClassNames": [GPU, NIC]}, {"name": "channel", "deviceClassNames": [CHANNEL]}]);
    let mut objects = queue("main", 1000, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let group = &mut objects[1]["spec"]["resourceGroups"][0];
    for (name, quota) in [("gpu", quota), ("channel", 100)] {
        group["coveredResources"].as_array_mut().unwrap().push(name.into());
        group["flavors"][0]["resources"].as_array_mut().unwrap().push(json!({"name": name, "nominalQuota": quota}));
    }
    if has_topology {
        objects[0]["spec"] = json!({"topologyName": "nvlink", "nodeLabels": {"topology.kubernetes.io/zone": "east"}});
        let levels = json!({"levels": [{"nodeLabel": CLIQUE}, {"nodeLabel": "kubernetes.io/hostname"}]});
        objects.push(kueue("Topology", "nvlink", levels));
    }
    let channel = with(class(CHANNEL_DRIVER), json!({"metadata": {"name": CHANNEL}}));
    objects.extend([configuration(mappings), class(GPU), class(NIC), channel, priority_class("high", 10)]);
    objects.extend([template("channel", asking(CHANNEL, 1)), template("nic", asking(NIC, 1))]);
    objects.extend((1..=6).map(|count| template(&format!("gpu{count}"), asking(GPU, count))));
    for (name, numa_nodes) in nodes {
        let mut machine = node(name, "");
        machine[0]["metadata"]["labels"][CLIQUE] = name[..1].into();
        objects.extend(machine);
        objects.push(slice(name, GPU, devices("gpu", numa_nodes)));
        objects.push(slice(name, CHANNEL_DRIVER, vec![json!({"name": "channel-0"})]));
    }
    objects
}

fn claiming_job(name: &str, pods: u32, templates: &[&str]) -> Value {
    with(job(name, "main", pods, 1), json!({"spec": {"template": claiming(templates)}}))
}

fn annotated(job: Value, annotations: Value) -> Value {
    with(job, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

fn in_one_clique(job: Value) -> Value {
    annotated(job, json!({"kueue.x-k8s.io/podset-required-topology": CLIQUE}))
}

fn aligned(pods: u32, cpus: u32, template: &str) -> Value {
    let job = with(job("j", "main", pods, cpus), json!({"spec": {"template": claiming(&[template])}}));
    annotated(job, json!({"berth.dev/numa": "single"}))
}

/// Each job's verdict, the nodes of its pods, and its message.
fn outcome(report: &SimulationReport) -> String {
    let jobs = report.jobs.iter().map(|job| {
        let pods = job.pods.iter().flat_map(|it| vec![it.node.as_deref().unwrap_or("nowhere"); it.count]);
        let mut nodes: Vec<_> = pods.collect();
        nodes.sort();
        format!("{} {:?} [{}] {}", job.job, job.verdict, nodes.join(" "), job.message)
    });
    format!("{} {:?}", jobs.collect::<String>(), report.complaints)
}

fn run(objects: &[Value], more: Vec<Value>) -> String {
    outcome(&simulate(input(&[objects, &more[..]].concat())))
}

/// The objects of the cluster once these jobs run.
fn after(objects: &[Value], jobs: Vec<Value>) -> Vec<Value> {
    let (_, cluster) = simulate_with_cluster(input(&[objects, &jobs[..]].concat()));
    let configuration = objects.iter().filter(|object| object["kind"] == "Configuration").cloned();
    cluster.store().objects().values().map(RawManifest::value).chain(configuration).collect()
}

/// A pod of no queue that holds these devices.
fn holder(name: &str, node: &str, driver: &str, pool: &str, devices: &[&str]) -> Vec<Value> {
    let spec = json!({"nodeName": node, "containers": [{"name": "app"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": name}, "spec": spec});
    vec![pod, allocated(name, driver, pool, devices)]
}

#[test]
fn quota_sums_all_requests_of_all_pods() {
    let both =
        template("both", json!({"requests": [request("a", GPU, 2, json!({})), request("b", NIC, 1, json!({}))]}));
    let with_quota = |quota| run(&cluster(false, quota, &[]), vec![both.clone(), claiming_job("j", 3, &["both"])]);
    let mut excluding = cluster(false, 1, &[]);
    excluding.iter_mut().find(|it| it["kind"] == "Configuration").unwrap()["resources"]["excludeResourcePrefixes"] =
        json!(["gpu"]);
    assert_all([
        ("9", with_quota(9), "Job/j Admitted"),
        ("8", with_quota(8), "it needs 9 gpu"),
        ("no prefix excludes them", run(&excluding, vec![claiming_job("j", 1, &["gpu2"])]), "it needs 2 gpu"),
    ]);
}

#[test]
fn a_gang_is_admitted_only_if_its_nodes_have_the_devices() {
    let two = cluster(true, 100, &[("a1", &[0; 4]), ("a2", &[0; 4])]);
    let three_free =
        [two.clone(), holder("x", "a1", GPU, "a1", &["gpu-0"]), holder("y", "a2", GPU, "a2", &["gpu-3"])].concat();
    let split = cluster(true, 100, &[("a1", &[0, 1]), ("a2", &[0, 1])]);
    let even = cluster(true, 100, &[("a1", &[0, 0, 1, 1])]);
    let job = |pods, template| vec![claiming_job("j", pods, &[template])];
    let rivals =
        vec![claiming_job("j", 3, &["gpu2"]), claiming_job("k", 1, &["gpu3"]), claiming_job("l", 1, &["gpu2"])];
    let rivals = run(&two, rivals);
    assert_all([
        ("fits", run(&two, job(4, "gpu2")), "Job/j Admitted [a1 a1 a2 a2]"),
        ("a pod of 6", run(&two, job(1, "gpu6")), "Job/j Never [] It can never fit on the present nodes"),
        ("a pod of 6", run(&two, job(1, "gpu6")), "too few free devices of class gpu.example.com (2)"),
        ("3 free each", run(&three_free, job(3, "gpu2")), "Job/j Waiting [] Waiting for room"),
        ("3 free each", run(&three_free, job(3, "gpu2")), "each with 2 of DeviceClass gpu.example.com"),
        ("3 free each", run(&three_free, job(3, "gpu2")), "had room for 2 of its pods"),
        ("3 free each", run(&three_free, job(2, "gpu3")), "Job/j Admitted [a1 a2]"),
        ("promised", rivals.clone(), "Job/k Waiting"),
        ("promised", rivals, "Job/l Admitted [a"),
        ("split", run(&split, job(1, "gpu2")), "Job/j Admitted"),
        ("split", run(&split, vec![aligned(1, 1, "gpu2")]), "Job/j Never"),
        ("split", run(&split, vec![aligned(1, 1, "gpu2")]), "on the NUMA node of the pod's CPUs"),
        ("one for each NUMA node", run(&even, vec![aligned(2, 6, "gpu2")]), "Job/j Admitted [a1 a1]"),
        ("the kubelet fills NUMA node 0 first", run(&even, vec![aligned(4, 1, "gpu1")]), "had room for 2 of its pods"),
    ]);
}

#[test]
fn a_compute_domain_job_goes_to_one_clique_with_one_pod_for_each_channel() {
    let nodes =
        cluster(true, 100, &[("a1", &[0; 4]), ("a2", &[0; 4]), ("b1", &[0; 4]), ("b2", &[0; 4]), ("b3", &[0; 4])]);
    let job = |pods| vec![in_one_clique(claiming_job("j", pods, &["gpu1", "channel"]))];
    let mut old = template("old", json!({"requests": [{"name": "channel", "deviceClassName": CHANNEL}]}));
    old["apiVersion"] = "resource.k8s.io/v1beta1".into();
    assert_all([
        ("3", run(&nodes, job(3)), "Job/j Admitted [b1 b2 b3]"),
        ("4", run(&nodes, job(4)), "the best domain, b, had room for 3"),
        ("v1beta1", run(&nodes, vec![old, in_one_clique(claiming_job("j", 2, &["old"]))]), "Job/j Admitted [a1 a2]"),
    ]);
}

#[test]
fn devices_that_several_nodes_reach_count_once() {
    let nodes = [cluster(true, 100, &[("a1", &[]), ("b1", &[]), ("b2", &[])]), vec![shared_slice(NIC, 3)]].concat();
    let job = |name, pods| claiming_job(name, pods, &["nic"]);
    let one_taken = [nodes.clone(), holder("x", "a1", NIC, "fabric", &["far-1"])].concat();
    let one_for_each_node = in_one_clique(claiming_job("j", 2, &["nic", "channel"]));
    let running = after(
        &nodes,
        vec![with(job("low", 3), json!({"spec": {"template": {"spec": {"nodeSelector": {CLIQUE: "a"}}}}}))],
    );
    let elsewhere = with(job("j", 2), json!({"spec": {"template": {"spec": {"nodeSelector": {CLIQUE: "b"}}}}}));
    assert_all([
        ("3", run(&nodes, vec![job("j", 3)]), "Job/j Admitted"),
        ("4", run(&nodes, vec![job("j", 4)]), "all nodes together had room for 3"),
        ("promised", run(&nodes, vec![job("j", 2), job("k", 2)]), "Job/k Waiting"),
        ("taken", run(&one_taken, vec![job("j", 3)]), "Job/j Waiting"),
        ("any clique can have them", run(&one_taken, vec![one_for_each_node]), "Job/j Admitted [b1 b2]"),
        ("in use", run(&running, vec![elsewhere.clone()]), "Job/j Waiting"),
        ("a victim on another node", run(&running, vec![of_class(elsewhere, "high")]), "Job/j Admitted [b"),
    ]);
}

#[test]
fn a_victim_s_devices_count_as_freed() {
    let nodes = cluster(true, 100, &[("a1", &[0; 4])]);
    let running = after(&nodes, vec![claiming_job("small", 1, &["gpu1"]), claiming_job("large", 1, &["gpu3"])]);
    let urgent = run(&running, vec![of_class(claiming_job("j", 1, &["gpu3"]), "high")]);
    assert!(!urgent.contains("Job/small"), "{urgent}");
    assert_all([
        ("equal priority", run(&running, vec![claiming_job("j", 1, &["gpu1"])]), "Job/j Waiting"),
        ("higher", urgent.clone(), "Job/j Admitted [a1]"),
        ("higher", urgent, "Job/large Preempted"),
    ]);
}

#[test]
fn each_fault_has_its_reason_and_stalls_no_other_job() {
    let bad = |expression| template("t", json!({"requests": [request("r", GPU, 1, selectors(expression))]}));
    let gone = with(slice("a1", GPU, vec![]), json!({"spec": {"pool": {"generation": 2}}}));
    let cases = [
        (true, vec![], "Job/j Waiting [] Waiting for its DRA devices: ResourceClaimTemplate t does not exist"),
        (true, vec![bad("device.attributes['a'].b == 1")], "no such key: b"),
        (
            false,
            vec![bad("nonsense(")],
            "Job/j Never [] Its DRA devices cannot be counted: in ResourceClaimTemplate t, the",
        ),
        (
            true,
            vec![template("t", asking(GPU, 1)), gone.clone()],
            "no ResourceSlice offers a matching device of class gpu",
        ),
        (false, vec![template("t", asking(GPU, 1)), gone], "On a1, no ResourceSlice offers a matching device"),
        (
            false,
            vec![template("t", json!({"requests": 3}))],
            "in ResourceClaimTemplate t, berth cannot evaluate a field (spec.spec.devices.requests",
        ),
    ];
    assert_all(cases.into_iter().flat_map(|(has_topology, objects, words)| {
        let jobs = vec![claiming_job("j", 1, &["t"]), claiming_job("k", 1, &["channel"])];
        let outcome = run(&[cluster(has_topology, 8, &[("a1", &[0])]), objects].concat(), jobs);
        [(words, outcome.clone(), words), (words, outcome, "Job/k Admitted [a1]")]
    }));
}

#[test]
fn without_a_topology_the_tools_still_know_which_pods_get_devices() {
    let nodes = cluster(false, 100, &[("a1", &[0, 0, 1])]);
    let (report, mut cluster) = simulate_with_cluster(input(&[nodes, vec![claiming_job("j", 2, &["gpu2"])]].concat()));
    let why = report.jobs[0].pods[1].why.clone().unwrap_or_default();
    let mut snapshot = cluster.snapshot();
    let row = node_rows(&mut snapshot).remove(0);
    let rooms = [&row.totals, &row.numa_nodes[0].room, &row.numa_nodes[1].room];
    let gpus = rooms.map(|rows| rows.iter().find(|it| it.resource == GPU).map(|it| (it.free, it.allocatable)));
    assert_eq!(gpus, [Some((1.0, 3.0)), Some((0.0, 2.0)), Some((1.0, 1.0))]);
    assert_all([
        ("simulate", outcome(&report), "Job/j Admitted [a1 nowhere]"),
        ("simulate", why, "on a1, too few free devices of class gpu.example.com; it waits for other pods to end"),
        ("node map", json!(allocations(&snapshot, "a1").unwrap().holders).to_string(), "gpu-0, gpu-1"),
    ]);
}

#[test]
fn why_says_what_a_job_with_claims_lacks_and_finds_the_priority_that_would_get_it() {
    let nodes = |has_topology, quota| cluster(has_topology, quota, &[("a1", &[0; 4])]);
    let cases = [(true, 100, "too few free devices"), (false, 4, "it needs 2 gpu")];
    assert_all(
        cases
            .map(|(has_topology, quota, words)| {
                let running = after(&nodes(has_topology, quota), vec![claiming_job("first", 1, &["gpu3"])]);
                let (_, cluster) =
                    simulate_with_cluster(input(&[running, vec![claiming_job("j", 1, &["gpu2"])]].concat()));
                let explanation = json!(why_in(cluster, "j"));
                [(quota, explanation.to_string(), words), (quota, explanation["remedies"].to_string(), "high")]
            })
            .concat(),
    );
}

#[test]
fn a_tenant_is_told_what_the_server_saw_and_not_that_berth_lacks_rights() {
    let mut objects = after(&cluster(false, 8, &[]), vec![claiming_job("j", 1, &["t"])]);
    let published = "Waiting for its DRA devices: ResourceClaimTemplate t does not exist in this namespace.";
    let condition = json!({"type": "QuotaReserved", "status": "False", "reason": "Misconfigured", "message": published, "lastTransitionTime": NOW});
    objects.iter_mut().find(|it| it["kind"] == "Workload").unwrap()["status"] = json!({"conditions": [condition]});
    let config = input(&objects).cluster.config().clone();
    let only_devices = [ResourceKind::ResourceSlice, ResourceKind::ResourceClaim].map(|kind| (kind, None));
    let nearly_all = crate::analysis::ReadPermissions { limited: only_devices.into(), ..Default::default() };
    for permissions in [tenant(&[]), nearly_all] {
        let seen = objects.iter().map(RawManifest::of);
        let seen =
            seen.filter(|it| it.key.resource_kind().is_some_and(|kind| permissions.has(kind, &it.key.namespace)));
        let seen = seen.collect();
        let mut cluster = ClusterModel::new(config.clone(), NOW.parse().unwrap(), permissions);
        cluster.put_all(seen);
        let message = why_in(cluster, "j").message;
        assert!(message.starts_with(published), "{message}");
    }
}

#[test]
fn lint_names_what_keeps_a_job_with_claims_back() {
    let findings = |objects: Vec<Value>| {
        let result = lint(manifests(&json!(objects).to_string()), None, NOW.parse().unwrap());
        let texts: Vec<_> = result.diagnostics.iter().map(|it| format!("{:?}: {}", it.severity, it.message)).collect();
        format!("{texts:?}")
    };
    let linted = |devices: Value, name: &str| {
        findings(
            [cluster(false, 8, &[("a1", &[0])]), vec![template("mine", devices), claiming_job("j", 1, &[name])]]
                .concat(),
        )
    };
    let selecting = |count, expression| json!({"requests": [request("r", GPU, count, selectors(expression))]});
    let unconfigured = [queue("main", 1, json!({})), vec![template("t", asking(GPU, 1)), claiming_job("j", 1, &["t"])]];
    assert_all([
        ("sound", linted(asking(GPU, 1), "mine"), "[]"),
        (
            "misspelt",
            linted(asking(GPU, 1), "mime"),
            "Error: the files have no ResourceClaimTemplate mime in the namespace team; did you mean mine?",
        ),
        (
            "unmapped",
            linted(asking("tpu", 1), "mine"),
            "Error: Its DRA devices cannot be counted: in ResourceClaimTemplate mine, DeviceClass tpu",
        ),
        ("bad CEL", linted(selecting(1, "device."), "mine"), "is not valid CEL"),
        ("too few", linted(selecting(2, "true"), "mine"), "Warning: Waiting for its DRA devices"),
        (
            "no configuration",
            findings(unconfigured.concat()),
            "[\"Warning: Its DRA devices cannot be counted: berth's configuration has no",
        ),
    ]);
}

#[test]
fn a_snapshot_keeps_what_claims_ask_for_and_hold_but_no_driver_s_parameters() {
    let secret = json!({"config": [{"opaque": {"parameters": "secret"}}]});
    let status = json!({"devices": [{"data": "secret"}], "allocation": {"devices": secret}});
    let claim = with(allocated("p", GPU, "a", &["gpu-0"]), json!({"spec": {"devices": secret}, "status": status}));
    let cases = [
        (ResourceKind::ResourceClaim, claim, "gpu-0"),
        (ResourceKind::ResourceClaimTemplate, template("t", with(asking(GPU, 1), secret.clone())), GPU),
        (ResourceKind::DeviceClass, with(class(GPU), json!({"spec": secret})), "device.driver"),
        (ResourceKind::Pod, crate::dra::tests::claimed("p", "t"), "resourceClaimStatuses"),
    ];
    for (kind, object, kept) in cases {
        let slim = slim(kind, object);
        assert!(slim.json().contains(kept) && !slim.json().contains("secret"), "{}", slim.json());
    }
}

#[test]
fn the_guide_s_example_does_what_the_guide_says() {
    let files = manifests(include_str!("../../../examples/dra/nvlink.yaml"));
    let report = simulate(crate::analysis::SimulationInput::new(&files.objects, None, NOW.parse().unwrap()));
    assert_all([
        ("train", outcome(&report), "Job/train Admitted [b1 b2]"),
        ("more", outcome(&report), "Job/more Waiting"),
    ]);
}
