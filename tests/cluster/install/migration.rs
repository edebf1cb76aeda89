//! What `berth migrate` checks and saves before it changes anything. Objects stand in for Kueue here; the benchmark
//! `migration` goes all the way, with a real one.

use super::fixture::{IMAGE, assert_fails, items, output, tenant_manifests};
use crate::harness::{self, *};
use berth::manifests::Endpoint;
use berth::manifests::crds::crds;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/kueue";
const HEADER: &str = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n";

fn pose_as_kueue(cluster: &Cluster) -> Result<()> {
    for crd in crds(&Endpoint::Service { namespace: "default".into() }, &Default::default()) {
        cluster.apply(&with(crd, json!({"spec": {"conversion": null}})).to_string())?;
    }
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"])?;
    let labels = json!({"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"});
    let pod = json!({
        "containers": [{"name": "manager", "image": "nothing:1", "args": ["--feature-gates", "PriorityBoost=true"]}],
        "volumes": [{"name": "config", "configMap": {"name": "kueue"}}],
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    cluster.create(
        "/apis/apps/v1/namespaces/default/deployments",
        &json!({"metadata": {"name": "kueue", "labels": labels}, "spec": spec}),
    )?;
    let data = json!({"controller_manager_config.yaml": format!("{HEADER}waitForPodsReady: {{timeout: 7m}}")});
    cluster.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": "kueue"}, "data": data}))?;
    cluster.apply(&tenant_manifests("team", 4)).map(drop)
}

#[test]
fn a_migration_names_what_stands_in_its_way_and_stops_kueue_only_once_berth_answers() -> Result<()> {
    let cluster = harness::control_plane()?;
    pose_as_kueue(&cluster)?;
    let berth = |arguments: &[&str]| {
        output(cluster.workspace().local_command(BERTH).args(arguments).env("KUBECONFIG", cluster.kubeconfig()))
    };
    let migrate = |directory| berth(&["migrate", "--image", IMAGE, "--timeout", "1s", "--backup", directory]);
    assert_fails(berth(&["install", "--image", IMAGE]), "Kueue runs here as the Deployment default/kueue");
    assert_fails(migrate("backup"), "featureGates.PriorityBoost");
    cluster.patch(DEPLOYMENT, &json!([{"op": "remove", "path": "/spec/template/spec/containers/0/args"}]))?;

    let check =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "AdmissionCheck", "metadata": {"name": "remote"}});
    cluster.create(
        &format!("{KUEUE}/admissionchecks"),
        &with(check, json!({"spec": {"controllerName": "kueue.x-k8s.io/multikueue"}})),
    )?;
    assert_fails(migrate("backup"), "AdmissionCheck remote: spec.controllerName: berth does not offer MultiKueue");
    cluster.delete(&format!("{KUEUE}/admissionchecks/remote"))?;
    berth(&["migrate", "--dry-run"])?;
    let backup = cluster.workspace().directory().join("backup");
    assert!(!backup.exists() && cluster.find("/api/v1/namespaces/berth-system")?.is_none());
    assert_fails(migrate("."), "it is not empty");
    assert_fails(berth(&["migrate", "--undo", "backup"]), "holds no backup");

    // No pod can run here.
    assert_fails(migrate("backup"), "the migration is unfinished");
    assert_fails(migrate("backup"), "Carrying on from the backup");
    assert_eq!(cluster.get(DEPLOYMENT)?["spec"]["replicas"], 1);
    let saved: Value = serde_json::from_slice(&std::fs::read(backup.join("queues.json"))?)?;
    assert_eq!(items(&saved["items"]).iter().map(name_of).collect::<Vec<_>>(), ["team", "team", "main"]);
    assert!(cluster.get("/api/v1/namespaces/berth-system/configmaps/berth")?["data"].to_string().contains("7m"));

    // Beside Kueue, berth cannot touch its objects, and leaves them when it goes.
    let account = "--as=system:serviceaccount:berth-system:berth";
    for kind in ["workloads.kueue.x-k8s.io", "clusterqueues.kueue.x-k8s.io", "jobs", "customresourcedefinitions"] {
        assert!(cluster.kubectl(&["auth", "can-i", "patch", kind, "-A", account]).is_err(), "{kind}");
    }
    cluster.kubectl(&["auth", "can-i", "watch", "workloads.kueue.x-k8s.io", "-A", account])?;
    assert_fails(berth(&["uninstall", "--yes", "--delete-queues"]), "the queues here are not berth's");
    berth(&["uninstall", "--yes"])?;
    cluster.get(&format!("{KUEUE}/clusterqueues/team")).map(drop)
}

/// An object of Kueue's, as its chart or manifest has it.
fn kueues(version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": "kueue"}});
    with(json!({"apiVersion": version, "kind": kind, "metadata": metadata}), fields)
}

#[test]
fn the_doctor_names_what_kueue_has_left_with_commands_that_clear_just_that() -> Result<()> {
    let cluster = harness::control_plane()?;
    let ours = json!({"metadata": {"labels": {"app.kubernetes.io/name": "berth"}}, "spec": {"conversion": null}});
    let all = crds(&Endpoint::Service { namespace: "default".into() }, &Default::default());
    let workloads = all.into_iter().find(|crd| name_of(crd) == "workloads.kueue.x-k8s.io").unwrap();
    cluster.apply(&with(workloads, ours).to_string())?;
    let crd = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let spec = json!({
            "group": "kueue.x-k8s.io", "scope": "Cluster", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        });
        let name = format!("{plural}.kueue.x-k8s.io");
        kueues("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
    };
    let service = json!({"namespace": "default", "name": "kueue", "path": "/validate-kueue-x-k8s-io-v1beta2-cohort"});
    let webhook = json!({
        "name": "vcohort.kb.io", "clientConfig": {"service": service}, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let (rbac, unlabelled) = ("rbac.authorization.k8s.io/v1", json!({"metadata": {"labels": null}}));
    let webhooks = json!({"metadata": {"labels": null}, "webhooks": [webhook]});
    let left = [
        kueues("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "kueue-validating", webhooks),
        kueues("v1", "Secret", "default/kueue-webhook-server-cert", json!({})),
        kueues("coordination.k8s.io/v1", "Lease", "default/c1f6bfd2.kueue.x-k8s.io", unlabelled),
        kueues(rbac, "Role", "kube-system/kueue-reader", json!({})),
        kueues(rbac, "ClusterRole", "kueue's manager; $HOME", json!({})),
        crd("MultiKueueConfig"),
    ];
    let another = json!({"metadata": {"labels": {"app.kubernetes.io/name": "other"}}});
    let kept = [crd("Cohort"), kueues(rbac, "ClusterRole", "kueue-of-my-own", another)];
    for object in left.iter().chain(&kept) {
        cluster.apply(&object.to_string())?;
    }

    let findings = || -> Result<Vec<Value>> {
        let mut doctor = cluster.workspace().local_command(BERTH);
        let printed = doctor.args(["doctor", "-o", "json"]).env("KUBECONFIG", cluster.kubeconfig()).output()?.stdout;
        let report: Value = serde_json::from_slice(&printed)?;
        Ok(items(&report["findings"]).iter().filter(|finding| finding["check"] == "kueue").cloned().collect())
    };
    let before = findings()?;
    let levels: Vec<_> = before.iter().map(|finding| &finding["level"]).collect();
    assert_eq!(levels, ["error", "warning", "warning", "warning", "warning"], "{before:#?}");
    for finding in &before {
        let command = finding["fix"].as_str().and_then(|fix| fix.split('`').nth(1)?.strip_prefix("kubectl")).unwrap();
        let mut shell = cluster.workspace().local_command("/bin/sh");
        shell.args(["-c", &format!("\"$0\" {command}")]).arg(&cluster.programs().kubectl);
        let cache = cluster.workspace().directory().join("kubectl");
        output(shell.env("KUBECONFIG", cluster.kubeconfig()).env("KUBECACHEDIR", cache))?;
    }
    for (objects, exists) in [(&left[..], false), (&kept[..], true)] {
        for object in objects {
            let path = berth::k8s::path_of(object).replace(' ', "%20");
            assert_eq!(cluster.find(&path)?.is_some(), exists, "{path}");
        }
    }
    assert_eq!(findings()?.iter().map(|finding| &finding["level"]).collect::<Vec<_>>(), ["ok"]);
    Ok(())
}
