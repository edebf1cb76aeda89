//! The chart, as the real Helm renders it, against `berth manifests`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::fixture::*;
use crate::harness::*;
use berth::api::json::describe;

const RELEASED_VALUES: &str = include_str!("../../data/values-0.1.0.yaml");

fn parse(yaml: &str) -> Result<BTreeMap<String, Value>> {
    let mut documents = yaml.split("\n---\n").map(serde_saphyr::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
    // Only its quoting may differ.
    for file in documents.iter_mut().filter_map(|it| it.pointer_mut("/data/scheduler.yaml")) {
        *file = serde_saphyr::from_str(text(file))?;
    }
    // Helm makes the namespace itself.
    Ok(documents
        .into_iter()
        .filter(|it| it.is_object() && it["kind"] != "Namespace")
        .map(|it| (describe(&it), it))
        .collect())
}

fn both(values: &Value, namespace: &str) -> Result<[Result<String>; 2]> {
    both_at("v1.35.2-vendor.1", values, namespace)
}

fn both_at(version: &str, values: &Value, namespace: &str) -> Result<[Result<String>; 2]> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let run = |mut command: Command, arguments: &[&str]| {
        output(command.args(arguments).args(["--namespace", namespace, "--values"]).arg(file.path()))
    };
    Ok([
        run(helm()?, &["template", "any-name", CHART, "--kube-version", version]),
        run(Command::new(BERTH), &["manifests", "--kubernetes-version", version]),
    ])
}

pub fn released_values() -> Result<Value> {
    Ok(serde_saphyr::from_str(RELEASED_VALUES)?)
}

/// Every setting of the pods, with texts that YAML and templates would misread.
pub fn every_pod_setting() -> Value {
    let requirement = json!({"key": "pool", "operator": "In", "values": ["system"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]});
    let pod = |name: &str| {
        json!({
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "tolerations": [{"key": name, "operator": "Exists"}],
            "nodeSelector": {name: "true"},
            "podAnnotations": {"note": "a: {{ .b }} # c\nd", "empty": ""},
            "podLabels": {"program": name, "team": "", "app.kubernetes.io/component": "other"},
            "priorityClassName": "",
            "env": [{"name": "BERTH_LOG", "value": "true"}],
            "extraArgs": ["--note=a: b # c"],
            "podSecurityContext": {"runAsUser": null, "fsGroup": 2000},
            "securityContext": {"readOnlyRootFilesystem": false},
        })
    };
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]);
    let configuration = json!({
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "default-scheduler", "plugins": {"score": {"disabled": [{"name": "*"}]}}}],
        "extenders": [{"urlPrefix": "https://other", "ignorable": false}],
        "leaderElection": {"leaseDuration": "60s"},
        "clientConnection": {"qps": 50},
        "enableProfiling": false,
        "featureGates": {"A": true, "B": false},
    });
    let peers = json!([{"ipBlock": {"cidr": "10.0.0.0/28"}}]);
    json!({
        "commonLabels": {"team": "123", "app.kubernetes.io/name": "other"},
        "server": with(pod("server"), json!({"port": 10260, "hostNetwork": true, "topologySpreadConstraints": spread})),
        "scheduler": with(pod("scheduler"), json!({"version": "v1.36.1", "config": configuration, "topologySpreadConstraints": spread})),
        "agent": with(pod("agent"), json!({"kubeletConfig": "/etc/a b/#c.yaml", "kubeletConfigDir": "/etc/kubelet.d"})),
        "networkPolicy": {"enabled": true, "from": peers, "apiServer": peers, "apiServerPorts": [8443]},
        "openshift": {"enabled": true},
    })
}

fn differences(left: &str, right: &str) -> Result<Vec<String>> {
    let difference = json_patch::diff(&json!(parse(left)?), &json!(parse(right)?));
    Ok(difference.iter().map(ToString::to_string).collect())
}

#[test]
fn the_chart_and_the_manifest_agree_whatever_the_values() -> Result<()> {
    let kinds = |frameworks: &[&str]| json!({"config": {"integrations": {"frameworks": frameworks}}});
    let addons = json!({
        "imagePullPolicy": "Always",
        "imagePullSecrets": [{"name": "pull"}],
        "certificates": "cert-manager",
        "config": {"berth": {"shadow": true}, "integrations": {"frameworks": ["batch/job", "deployment", "ray.io/rayjob"]}},
        "server": {"replicas": 3, "nodeSelector": {"pool": "true"}, "tolerations": [{"operator": "Exists"}]},
        "scheduler": {"image": "example.com/scheduler:1", "resources": {"limits": {"memory": "1Gi"}}},
        "agent": {"kubeletDir": "/data/kubelet"},
        "monitoring": {"enabled": true, "labels": {"release": "prometheus"}},
        "networkPolicy": {"enabled": true},
    });
    let beside_kueue =
        json!({"wiring": "cluster-scheduler", "certificates": "own-ca", "config": {"berth": {"queueing": false}}});
    let switches =
        json!({"crds": {"enabled": false}, "agent": {"enabled": false}, "server": {"securityContext": null}});
    let cases = [
        (json!({}), "berth-system"),
        (released_values()?, "released"),
        (addons, "123"),
        (every_pod_setting(), "pods"),
        (beside_kueue, "other"),
        (with(switches, kinds(&["ray.io/rayservice", "workload.codeflare.dev/appwrapper"])), "switches"),
    ];
    let mut found = Vec::new();
    for (values, namespace) in cases {
        let [chart, manifest] = both(&with(values, json!({"image": IMAGE})), namespace)?;
        let (chart, manifest) = (chart?, manifest?);
        found.extend(differences(&chart, &manifest)?.into_iter().map(|it| format!("{namespace}: {it}")));
        assert_eq!(parse(&chart)?.keys().any(|name| name.contains("kueue")), namespace != "other");
    }
    assert!(found.is_empty(), "{found:#?}");
    Ok(())
}

#[test]
fn both_refuse_a_wrong_value_by_name_and_the_chart_wants_an_image() -> Result<()> {
    let config = |config| json!({"config": config});
    let cases = [
        (json!({"server": {"replica": 3}}), "replica"),
        (json!({"server": {"port": 10250, "hostNetwork": true}}), "is the kubelet's"),
        (json!({"scheduler": {"config": {"profile": []}}}), "profile"),
        (config(json!({"manageJobsWithoutQueuename": true})), "manageJobsWithoutQueuename"),
        (config(json!({"berth": {"requireReport": {"matchLabel": {}}}})), "matchLabel"),
        (config(json!({"resources": {"transformations": [{"input": "a", "output": {}}]}})), "output"),
        (config(json!({"waitForPodsReady": {"requeuingStrategy": {"timestamp": "Evicted"}}})), "timestamp"),
        (config(json!({"clientConnection": {"qsp": 1}})), "qsp"),
        (config(json!({"tls": {"minversion": "VersionTLS13"}})), "minversion"),
        (config(json!({"featureGates": {"PartialAdmision": true}})), "PartialAdmision"),
        (config(json!({"integrations": {"frameworks": ["batch/jobs"]}})), "frameworks"),
        (config(json!({"resources": {"deviceClassMappings": [{"name": "a", "classNames": []}]}})), "classNames"),
    ];
    for (values, words) in cases {
        both(&with(values, json!({"image": IMAGE})), "berth")?.into_iter().for_each(|it| assert_fails(it, words));
    }
    let [chart, _] = both(&json!({}), "berth")?;
    assert_fails(chart, "deploy/Dockerfile");
    Ok(())
}

#[test]
fn both_accept_the_settings_that_kueue_ships_in_either_version() -> Result<()> {
    let shipped = json!({
        "health": {"healthProbeBindAddress": ":8081"},
        "metrics": {"bindAddress": ":8443"},
        "webhook": {"port": 9443},
        "leaderElection": {"leaderElect": true, "resourceName": "c1f6bfd2.kueue.x-k8s.io"},
        "controller": {"groupKindConcurrency": {"Job.batch": 5}},
        "clientConnection": {"qps": 300, "burst": 500},
        "integrations": {"frameworks": berth::api::kueue::FRAMEWORKS.map(|known| known.name)[..]},
        "tls": {"minVersion": "VersionTLS12", "curvePreferences": [29]},
        "featureGates": {"PartialAdmission": true},
        "resources": {"transformations": [{"input": "a.b/c", "outputs": {"d": 1, "e": "5Gi"}}], "deviceClassMappings": [{"name": "gpu", "deviceClassNames": ["a.b"]}]},
        "admissionFairSharing": {"usageHalfLifeTime": "1h", "resourceWeights": {"cpu": 0.5}},
        "managedJobsNamespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]},
        "objectRetentionPolicies": null,
    });
    let v1beta1 = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta1",
        "waitForPodsReady": {"enable": true, "timeout": "5m"},
        "fairSharing": {"enable": false},
        "queueVisibility": {"updateIntervalSeconds": 5},
    });
    for config in [shipped, v1beta1] {
        both(&json!({"image": IMAGE, "config": config}), "berth")?.into_iter().try_for_each(|it| it.map(drop))?;
    }
    Ok(())
}

fn render(chart: &Path, flags: &[&str]) -> Result<String> {
    output(helm()?.arg("template").arg(chart).args(["--set", &format!("image={IMAGE}")]).args(flags))
}

#[test]
fn without_a_cluster_the_schedulers_version_must_be_given() -> Result<()> {
    assert_fails(render(CHART.as_ref(), &[]), "set scheduler.version");
    let cases: [(&[&str], &str); 5] = [
        (&["--set", "scheduler.version=v1.33.4"], "kube-scheduler:v1.33.4\""),
        (&["--set", "scheduler.image=mirror/scheduler:1"], "mirror/scheduler:1\""),
        (&["--set", "wiring=cluster-scheduler"], "--wiring=cluster-scheduler"),
        (&["--kube-version", "1.35"], "kube-scheduler:v1.35.0\""),
        (&["--kube-version", "v1.35.0", "--api-versions", "apiregistration.k8s.io/v1"], "kube-scheduler:v1.35.0\""),
    ];
    for (flags, words) in cases {
        assert!(render(CHART.as_ref(), flags)?.contains(words), "{flags:?}");
    }
    Ok(())
}

/// `helm upgrade --reuse-values` renders the new templates with the old defaults.
#[test]
fn the_templates_need_no_cluster_and_none_of_the_newer_defaults() -> Result<()> {
    let copy = tempfile::tempdir()?;
    output(Command::new("cp").args(["-rT", CHART]).arg(copy.path()))?;
    let old_values = copy.path().join("values.yaml");
    std::fs::write(&old_values, RELEASED_VALUES)?;
    let flags = ["--kube-version", "v1.34.3", "--values", &old_values.to_string_lossy(), "--set", "image=i"];
    assert_eq!(differences(&render(copy.path(), &flags)?, &render(CHART.as_ref(), &flags)?)?, [""; 0]);
    for entry in std::fs::read_dir(copy.path().join("templates"))? {
        let template = std::fs::read_to_string(entry?.path())?;
        let actions = template.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
        for word in actions.flat_map(|action| action.split([' ', '(', ')'])) {
            let varies = ["lookup", "now", "uuidv4", ".Release.Revision", ".Release.IsUpgrade"].contains(&word);
            assert!(!varies && !word.starts_with("rand") && !word.starts_with("gen"), "a template uses {word}");
        }
    }
    Ok(())
}

#[test]
fn both_choose_the_agents_mounts_by_the_version_or_the_value() -> Result<()> {
    let cases = [
        ("v1.34.1+k0s", json!({}), "/host/var/lib/k0s/kubelet/pki"),
        ("v1.34.1-gke.1829001", json!({}), "/host/home/kubernetes/kubelet-config.yaml"),
        ("v1.34.1", json!({"openshift": {"enabled": true}}), "/host/var/lib/kubelet/config.json"),
        ("v1.34.1+k3s1", json!({"agent": {"platform": "microk8s"}}), "/host/var/snap/microk8s/current/args"),
    ];
    for (version, values, path) in cases {
        let agent = |rendered: Result<String>| {
            parse(&rendered?)?.into_values().find(|object| object["kind"] == "DaemonSet").context("no agent")
        };
        let [chart, manifest] = both_at(version, &with(values, json!({"image": IMAGE})), "berth")?.map(agent);
        let (chart, manifest) = (chart?, manifest?);
        assert_eq!(chart, manifest, "{version}");
        assert!(chart.to_string().contains(&format!("\"mountPath\":\"{path}\"")), "{chart}");
    }
    Ok(())
}
