//! What each value does to the objects. The cluster tests show that Helm makes the same ones.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ValueSource, Values, agent, left_out, objects, rbac, workloads};
use crate::api::config::Config;
use crate::api::json::{describe, items, text};
use crate::api::kueue::FRAMEWORKS;
use crate::manifests::{Endpoint, Wiring, admission};

const PROGRAMS: [(&str, &str); 3] = [
    ("server", "Deployment ns/berth"),
    ("scheduler", "Deployment ns/berth-scheduler"),
    ("agent", "DaemonSet ns/berth-agent"),
];

pub(super) fn install(given: Value) -> Vec<Value> {
    objects(&Values::new(&given, "ns", "1.34.0").unwrap())
}

fn find(given: Value, name: &str) -> Value {
    install(given).into_iter().find(|object| describe(object) == name).unwrap_or_default()
}

fn pod(given: Value, name: &str) -> Value {
    // The whole install is slow to make, for its CRDs.
    let values = &Values::new(&given, "ns", "1.34.0").unwrap();
    let mut objects =
        [workloads::server(values), workloads::scheduler(values), vec![agent::daemon_set(values)]].concat();
    objects.iter_mut().find(|object| describe(object) == name).unwrap()["spec"]["template"].take()
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    let scheduler = |config| json!({"scheduler": {"config": config}});
    let cases = [
        (json!({"server": {"replica": 3}}), "server.replica: unknown field"),
        (json!({"server": {"replicas": "3"}}), "server.replicas: must be of type integer"),
        (json!({"wiring": "own"}), "wiring: must be one of"),
        (json!([]), "the values: must be of type object"),
        (json!({"config": {"berth": {"queuing": false}}}), "berth.queuing"),
        (json!({"commonLabels": {"team": 7}}), "commonLabels.team: must be of type string"),
        (json!({"agent": {"extraArgs": [1]}}), "agent.extraArgs[0]: must be of type string"),
        (json!({"agent": {"topologySpreadConstraints": []}}), "agent.topologySpreadConstraints: unknown field"),
        (json!({"agent": {"kubeletDir": "/"}}), "agent.kubeletDir: must match"),
        (json!({"agent": {"kubeletConfig": "config.yaml"}}), "agent.kubeletConfig: must match"),
        (json!({"server": {"port": 443}}), "server.port: must be from 1024 to 65535"),
        (json!({"server": {"port": 10250, "hostNetwork": true}}), "is the kubelet's"),
        (json!({"networkPolicy": {"apiServerPorts": []}}), "apiServerPorts: must list at least 1"),
        (json!({"scheduler": {"version": "1.35"}}), "scheduler.version: must match"),
        (scheduler(json!({"profiles": [{}, {}]})), "profiles: may list at most 1"),
        (scheduler(json!({"profiles": [{"schedulerName": "other"}]})), "profiles[0].schedulerName: must be one of"),
        (scheduler(json!({"percentageOfNodesToScore": 10})), "percentageOfNodesToScore: must be one of [100]"),
        (scheduler(json!({"leaderElection": {"leaderElect": false}})), "leaderElect: unknown field"),
    ];
    for (given, words) in cases {
        let error = Values::new(&given, "berth", "1.34.0").err().map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(error.contains(words), "{given}: {error}");
    }
}

#[test]
fn the_scheduler_has_the_clusters_version_without_a_vendors_suffix() {
    let image = |given: Value, version| {
        let objects = objects(&Values::new(&given, "ns", version).unwrap());
        let scheduler = objects.iter().find(|object| describe(object) == PROGRAMS[1].1).unwrap();
        scheduler["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    };
    for version in ["v1.35.2", "1.35.2", "v1.35.2-eks-1a2b", "v1.35.2+k3s1"] {
        assert_eq!(image(json!({}), version), "registry.k8s.io/kube-scheduler:v1.35.2");
    }
    assert_eq!(image(json!({"scheduler": {"version": "v1.36.1"}}), "1.35.2"), "registry.k8s.io/kube-scheduler:v1.36.1");
    assert_eq!(image(json!({"scheduler": {"version": "v1.36.1", "image": "mirror/s:1"}}), "1.35.2"), "mirror/s:1");
    assert!(Values::new(&json!({}), "berth", "latest").is_err());
}

#[test]
fn each_pod_setting_reaches_its_own_program_and_keeps_what_berth_needs() {
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    // The setting, its value, and where the pod has that.
    let cases = [
        ("affinity", json!({"nodeAffinity": {"a": "b"}}), "/spec/affinity"),
        ("topologySpreadConstraints", spread, "/spec/topologySpreadConstraints"),
        ("tolerations", json!([{"key": "gpu"}]), "/spec/tolerations"),
        ("nodeSelector", json!({"pool": "system"}), "/spec/nodeSelector"),
        ("podAnnotations", json!({"a": "b"}), "/metadata/annotations"),
        ("podLabels", json!({"a": "b"}), "/metadata/labels"),
        ("priorityClassName", json!("platform"), "/spec/priorityClassName"),
        ("env", json!([{"name": "BERTH_LOG", "value": "debug"}]), "/spec/containers/0/env"),
        ("extraArgs", json!(["--v=4"]), "/spec/containers/0/args"),
        ("podSecurityContext", json!({"runAsUser": 1000}), "/spec/securityContext"),
        ("securityContext", json!({"readOnlyRootFilesystem": false}), "/spec/containers/0/securityContext"),
    ];
    for (setting, value, pointer) in cases {
        for (component, name) in
            PROGRAMS.into_iter().filter(|it| (it.0, setting) != ("agent", "topologySpreadConstraints"))
        {
            let before = pod(json!({}), name).pointer(pointer).cloned().unwrap_or_default();
            let expected = match setting {
                "env" | "extraArgs" => [items(&before), items(&value)].concat().into(),
                "nodeSelector" if component == "scheduler" => value.clone(),
                _ => crate::manifests::with(before, value.clone()),
            };
            let after = pod(json!({component: {setting: value}}), name);
            assert_eq!(after.pointer(pointer), Some(&expected), "{component}.{setting}");
        }
    }
    let server =
        json!({"server": {"tolerations": [{"key": "a"}], "nodeSelector": {"a": "b"}, "podLabels": {"a": "b"}}});
    let scheduler = pod(server, PROGRAMS[1].1);
    assert_eq!(
        (&scheduler["spec"]["tolerations"], text(&scheduler["spec"]["nodeSelector"]["a"])),
        (&json!([{"key": "a"}]), "b")
    );
    assert!(scheduler["metadata"]["labels"]["a"].is_null());
    let removed = json!({"server": {"podSecurityContext": {"runAsUser": null}, "securityContext": null}});
    let spec = pod(removed, PROGRAMS[0].1)["spec"].take();
    assert!(spec["securityContext"].get("runAsUser").is_none());
    assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
}

#[test]
fn common_labels_are_everywhere_but_replace_none_and_select_nothing() {
    let labels = json!({"team": "platform", "app.kubernetes.io/name": "other"});
    let given = json!({"commonLabels": labels, "monitoring": {"enabled": true}, "networkPolicy": {"enabled": true}});
    for object in install(given).iter().filter(|object| object["kind"] != "Namespace") {
        for metadata in ["/metadata", "/spec/template/metadata"].iter().filter_map(|it| object.pointer(it)) {
            let found = ["team", "app.kubernetes.io/name"].map(|key| text(&metadata["labels"][key]));
            assert_eq!(found, ["platform", "berth"], "{}", describe(object));
        }
        assert!(!object["spec"]["selector"].to_string().contains("team"));
    }
}

#[test]
fn the_port_and_the_hosts_network_change_only_the_servers_pods() {
    let given = json!({"server": {"port": 10260, "hostNetwork": true}});
    let server = find(given.clone(), PROGRAMS[0].1);
    assert!(!server.to_string().contains("9443"));
    assert_eq!(server.to_string().matches("10260").count(), 4);
    assert_eq!(server["spec"]["template"]["spec"]["hostNetwork"], true);
    assert_eq!(server["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"], 1);
    let changed = install(given).into_iter().zip(install(json!({}))).filter(|(after, before)| after != before);
    assert_eq!(changed.map(|(after, _)| describe(&after)).collect::<Vec<_>>(), [PROGRAMS[0].1]);
}

#[test]
fn a_teams_scheduler_settings_join_berths_own() {
    let packing = json!([{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}]);
    let given = json!({"scheduler": {"config": {
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": packing}],
        "extenders": [{"urlPrefix": "https://other"}],
        "leaderElection": {"leaseDuration": "60s"},
        "clientConnection": {"qps": 50},
        "enableProfiling": false,
        "featureGates": {"A": true, "B": false},
    }}});
    let file = find(given.clone(), "ConfigMap ns/berth-scheduler")["data"]["scheduler.yaml"].take();
    let file: Value = serde_saphyr::from_str(text(&file)).unwrap();
    assert_eq!(file["profiles"], json!([{"schedulerName": "berth", "pluginConfig": packing}]));
    let extenders: Vec<_> = items(&file["extenders"]).iter().map(|it| text(&it["urlPrefix"])).collect();
    assert_eq!(extenders, ["https://other", "https://berth.ns.svc:9443/extender"]);
    let lease = json!({"leaseDuration": "60s", "resourceName": "berth-scheduler", "resourceNamespace": "ns"});
    assert_eq!((&file["leaderElection"], &file["clientConnection"]), (&lease, &json!({"qps": 50, "burst": 500})));
    assert_eq!((&file["enableProfiling"], file.get("featureGates")), (&json!(false), None));
    let after = pod(given, PROGRAMS[1].1);
    assert_eq!(
        items(&after["spec"]["containers"][0]["args"])[2..],
        ["--feature-gates=A=true", "--feature-gates=B=false"]
    );
    assert_ne!(after["metadata"]["annotations"], pod(json!({}), PROGRAMS[1].1)["metadata"]["annotations"]);
}

#[test]
fn berth_binds_for_its_scheduler_unless_the_gate_fails_open_or_something_else_may_bind() {
    let profiles = json!({"profiles": [{"plugins": {}}]});
    let cases = [
        (json!({}), true),
        (json!({"scheduler": {"image": "mirror/scheduler:1"}}), true),
        (json!({"scheduler": {"config": profiles}}), true),
        (json!({"scheduler": {"image": "own/scheduler:1", "config": profiles}}), false),
        (json!({"scheduler": {"config": {"extenders": [{"urlPrefix": "https://other"}]}}}), false),
        (json!({"config": {"berth": {"shadow": true}}}), false),
        (json!({"config": {"berth": {"gateFailOpen": true}}}), false),
    ];
    for (given, binds) in cases {
        let file = find(given.clone(), "ConfigMap ns/berth-scheduler")["data"]["scheduler.yaml"].take();
        let file: Value = serde_saphyr::from_str(text(&file)).unwrap();
        let binders = items(&file["extenders"]).iter().filter(|extender| extender["bindVerb"] == "bind");
        let ignorable: Vec<_> = binders.map(|extender| extender["ignorable"] == true).collect();
        assert_eq!(ignorable, vec![true; usize::from(binds)], "{given}");
    }
}

#[test]
fn a_switch_leaves_out_its_objects_and_no_others() {
    let kinds_left_out = |given: Value| {
        let before = left_out(&Values::new(&json!({}), "ns", "1.34.0").unwrap());
        let after = left_out(&Values::new(&given, "ns", "1.34.0").unwrap());
        after.into_iter().filter(move |object| !before.contains(object))
    };
    let agent: Vec<_> = kinds_left_out(json!({"agent": {"enabled": false}})).collect();
    assert!(agent.len() == 6 && agent.iter().all(|object| object["metadata"]["name"] == "berth-agent"));
    let is_crd = |object: &Value| object["kind"] == "CustomResourceDefinition";
    assert!(kinds_left_out(json!({"crds": {"enabled": false}})).all(|object| is_crd(&object)));
    assert!(!install(json!({"crds": {"enabled": false}})).iter().any(is_crd));
    assert_eq!(find(json!({"agent": {"enabled": false}}), "Namespace ns")["metadata"]["labels"], json!({}));
}

/// Each right of the server's ClusterRole for queueing, such as `patch jobs.batch`.
fn queueing_rights(integrations: Value) -> BTreeSet<String> {
    let values = Values::new(&json!({"config": {"integrations": integrations}}), "ns", "1.34.0").unwrap();
    items(&rbac::queueing(&values)[0]["rules"]).iter().flat_map(rights_in).collect()
}

pub(super) fn rights_in(rule: &Value) -> Vec<String> {
    let each = |resource| {
        let name = format!("{}.{}", text(resource), text(&rule["apiGroups"][0]));
        items(&rule["verbs"]).iter().map(move |verb| format!("{} {}", text(verb), name.trim_end_matches('.')))
    };
    items(&rule["resources"]).iter().flat_map(each).collect()
}

#[test]
fn the_server_has_rights_only_on_the_kinds_that_are_on_and_reads_what_they_create() {
    let on_jobs = |integrations: Value, verb: &str| {
        let rights = queueing_rights(integrations);
        let has = |plural, group| rights.contains(&format!("{verb} {plural}.{group}"));
        let kinds = FRAMEWORKS.into_iter().filter(|known| has(known.plural, known.group));
        kinds.map(|known| known.plural).collect::<Vec<_>>().join(" ")
    };
    let cases: [(&[&str], &str, &str); 7] = [
        (&[], "jobs", "jobs"),
        (&["pod"], "", ""),
        (&["batch/job", "statefulset"], "jobs", "jobs statefulsets"),
        (&["ray.io/rayjob"], "rayjobs", "rayclusters rayjobs"),
        (&["ray.io/rayservice"], "rayclusters rayservices", "rayclusters rayservices"),
        (&["trainer.kubeflow.org/trainjob"], "trainjobs", "jobsets trainjobs"),
        (&["leaderworkerset.x-k8s.io/leaderworkerset"], "", "statefulsets leaderworkersets"),
    ];
    for (frameworks, written, read) in cases {
        let found = ["patch", "watch"].map(|verb| on_jobs(json!({"frameworks": frameworks}), verb));
        assert_eq!(found, [written, read], "{frameworks:?}");
    }
    let wrapper = json!({"frameworks": ["workload.codeflare.dev/appwrapper"]});
    for (integrations, written) in [(wrapper, "appwrappers"), (json!({"externalFrameworks": ["A.v1.b.c"]}), "jobs")] {
        assert_eq!(on_jobs(integrations.clone(), "patch"), written);
        assert!(on_jobs(integrations, "watch").contains("deployments statefulsets leaderworkersets jobsets"));
    }
    assert!(queueing_rights(json!({"frameworks": ["jobset.x-k8s.io/jobset"]})).contains("get jobs.batch"));
    assert!(queueing_rights(json!({"frameworks": ["deployment"]})).contains("update pods/finalizers"));
    assert!(!queueing_rights(json!({})).iter().any(|right| right.ends_with(".apps") || right.contains("pods/fin")));
}

#[test]
fn on_openshift_each_program_may_use_the_constraints_that_its_pod_meets() {
    let constraints = |given: &Value, account: &str| {
        let role = find(given.clone(), &format!("Role ns/{account}"));
        let rule = items(&role["rules"]).iter().find(|rule| rule["verbs"] == json!(["use"]));
        rule.map(|rule| text(&rule["resourceNames"][0]).to_owned()).unwrap_or_default()
    };
    let cases = [
        (json!({}), ["", "", ""], json!(65532)),
        (json!({"openshift": {"enabled": true}}), ["nonroot-v2", "nonroot-v2", "privileged"], json!(65532)),
        (
            json!({"openshift": {"enabled": true}, "server": {"hostNetwork": true}}),
            ["hostnetwork-v2", "nonroot-v2", "privileged"],
            Value::Null,
        ),
    ];
    for (given, expected, user) in cases {
        assert_eq!(["berth", "berth-scheduler", "berth-agent"].map(|account| constraints(&given, account)), expected);
        assert_eq!(pod(given, PROGRAMS[0].1)["spec"]["securityContext"]["runAsUser"], user);
    }
}

#[test]
fn aks_is_told_to_leave_all_four_webhook_configurations_alone() {
    let endpoint = Endpoint::Service { namespace: "ns".into() };
    for objects in [install(json!({})), admission(&endpoint, &Config::default(), Wiring::OwnScheduler, "").concat()] {
        let configurations = objects.iter().filter(|object| text(&object["kind"]).ends_with("WebhookConfiguration"));
        let marks: Vec<_> =
            configurations.map(|it| &it["metadata"]["annotations"]["admissions.enforcer/disabled"]).collect();
        assert_eq!(marks, ["true"; 4]);
    }
}

#[test]
fn the_network_policies_allow_berths_flows_and_no_others() {
    let control_plane = json!({"ipBlock": {"cidr": "10.0.0.0/28"}});
    let policy = json!({"enabled": true, "from": [control_plane], "apiServer": [control_plane]});
    let objects = install(json!({"networkPolicy": policy, "server": {"port": 10250}}));
    let peer = |name: &str| match name {
        "control plane" => control_plane.clone(),
        component => json!({"podSelector": {"matchLabels": super::pods::labels(component)}}),
    };
    // An end that no policy selects is open.
    let allows = |own: &str, direction: &str, peers: &str, other: &str, port: u16| {
        let selects =
            |it: &&Value| it["kind"] == "NetworkPolicy" && it["spec"]["podSelector"] == peer(own)["podSelector"];
        objects.iter().find(selects).is_none_or(|policy| {
            items(&policy["spec"][direction]).iter().any(|rule| {
                rule.get(peers).is_none_or(|peers| items(peers).contains(&peer(other)))
                    && items(&rule["ports"]).iter().any(|it| it["port"] == port)
            })
        })
    };
    let flows = [
        ("control plane", "server", 10250, true),
        ("scheduler", "server", 10250, true),
        ("server", "server", 10250, true),
        ("server", "control plane", 443, true),
        ("scheduler", "control plane", 6443, true),
        ("agent", "control plane", 443, true),
        ("scheduler", "dns", 53, true),
        ("tenant", "server", 10250, false),
        ("tenant", "scheduler", 10259, false),
        ("agent", "server", 10250, false),
        ("control plane", "agent", 10250, false),
        ("server", "tenant", 443, false),
    ];
    for (from, to, port, expected) in flows {
        let allowed = allows(from, "egress", "to", to, port) && allows(to, "ingress", "from", from, port);
        assert_eq!(allowed, expected, "{from} to {to}:{port}");
    }
}

#[test]
fn values_that_an_older_berth_saved_get_the_newer_defaults() {
    let saved = json!({"namespace": "ns", "kubernetes": "v1.34.0", "tree": {"image": "i", "server": {"replicas": 3}}});
    let saved: Values = serde_json::from_value(saved).unwrap();
    assert_eq!(saved.get("scheduler.config.clientConnection.qps"), 300);
    assert_eq!(objects(&saved), install(json!({"image": "i", "server": {"replicas": 3}})));
}
