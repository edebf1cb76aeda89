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
