//! The tools judge volumes and rules between pods as the server does.

use serde_json::{Value, json};

use super::{gang, input, pod_spec, racks, settled, with, workload_of};
use crate::analysis::explain::explain;
use crate::analysis::pods::fits_of;
use crate::analysis::simulate::simulate;
use crate::analysis::{ResourceKind, slim};

const HOST: &str = "kubernetes.io/hostname";

/// As the tools read them from a cluster.
fn claim_on(claim: &str, node: &str) -> Vec<Value> {
    let terms = json!([{"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}]);
    let spec = json!({"csi": {"volumeHandle": "secret"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
    let volume = slim(ResourceKind::PersistentVolume, json!({"metadata": {"name": "v"}, "spec": spec}));
    assert!(!volume.json().contains("secret"));
    let claim = json!({"metadata": {"namespace": "team", "name": claim}, "spec": {"volumeName": "v"}});
    vec![volume.value(), slim(ResourceKind::PersistentVolumeClaim, claim).value()]
}

fn with_claim(job: Value) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]);
    with(job, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}))
}

#[test]
fn simulate_puts_pods_where_their_volumes_and_rules_let_them() {
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"job-name": "apart", "app": "x"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let template = json!({"metadata": {"labels": {"app": "x", "batch.kubernetes.io/job-name": "apart"}}, "spec": {"affinity": affinity}});
    let pods =
        json!({"metadata": {"labels": {"app": "db"}}, "spec": with(pod_spec(5), json!({"restartPolicy": null}))});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "labels": {"kueue.x-k8s.io/queue-name": "main"}},
        "spec": {"selector": {"matchLabels": {"app": "db"}}, "template": pods, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]},
    });
    for (job, expected) in [
        (with_claim(gang("job", 1)), &["b2"][..]),
        (set, &["b2"]),
        (with(gang("apart", 2), json!({"spec": {"template": template}})), &["b1", "b2"]),
    ] {
        let report = simulate(input(&[racks(), claim_on("data-db-0", "b2"), vec![job]].concat()));
        let nodes: Vec<_> = report.jobs[0].pods.iter().map(|pods| pods.node.as_deref().unwrap_or("nowhere")).collect();
        assert_eq!(nodes, expected, "{report:?}");
    }
}

#[test]
fn why_names_the_volume_and_offers_no_node_that_cannot_reach_it() {
    let mut cluster = settled(&[racks(), claim_on("data-db-0", "b2"), vec![with_claim(gang("big", 3))]].concat());
    let key = workload_of(&cluster, "big");
    let stored = cluster.store().get(ResourceKind::Workload, &key.namespace, &key.name).unwrap().value();
    cluster.put(slim(ResourceKind::Workload, stored));
    let snapshot = cluster.snapshot();
    let message = explain(&snapshot, &key, None).unwrap().message;
    assert!(message.contains("cannot reach the volume of claim data-db-0 (2)"), "{message}");
    let offered: Vec<_> = fits_of(&snapshot, &key).into_iter().filter(|fit| fit.fits).map(|fit| fit.node).collect();
    assert_eq!(offered, ["b2"]);
}

#[test]
fn why_goes_by_the_server_for_an_evicted_job_whose_pods_needed_more_than_their_template() {
    let published = "Waiting for room on the nodes of flavor standard: it needs 2 pods in one rack.";
    let mut cluster = settled(&[racks(), vec![gang("job", 2)]].concat());
    let key = workload_of(&cluster, "job");
    let stored = cluster.store().get(ResourceKind::Workload, &key.namespace, &key.name).unwrap().value();
    for (evicted, is_believed) in [("True", true), ("False", false)] {
        let conditions = [("QuotaReserved", "False"), ("Evicted", evicted)].map(|(kind, status)| {
            json!({"type": kind, "status": status, "reason": "NodeFailures", "message": published, "lastTransitionTime": super::NOW})
        });
        let waiting = with(stored.clone(), json!({"status": {"admission": null, "conditions": conditions}}));
        cluster.put(slim(ResourceKind::Workload, waiting));
        let message = explain(&cluster.snapshot(), &key, None).unwrap().message;
        assert_eq!(message.ends_with(published), is_believed, "{message}");
    }
}
