//! The chart, as the real Helm renders it, against `berth manifests`.

use std::collections::BTreeMap;
use std::process::Command;

use super::fixture::*;
use crate::harness::*;
use berth::api::json::describe;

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
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let run = |mut command: Command, arguments: &[&str]| {
        output(command.args(arguments).args(["--namespace", namespace, "--values"]).arg(file.path()))
    };
    Ok([
        run(helm()?, &["template", "any-name", CHART, "--kube-version", "v1.35.2-vendor.1"]),
        run(Command::new(BERTH), &["manifests", "--kubernetes-version", "v1.35.2-vendor.1"]),
    ])
}

#[test]
fn the_chart_and_the_manifest_agree_whatever_the_values() -> Result<()> {
    let everything = json!({
        "imagePullPolicy": "Always",
        "imagePullSecrets": [{"name": "pull"}],
        "certificates": "cert-manager",
        "config": {"berth": {"shadow": true}, "integrations": {"frameworks": ["batch/job", "deployment", "ray.io/rayjob"]}},
        "server": {"replicas": 3, "nodeSelector": {"pool": "true"}, "tolerations": [{"operator": "Exists"}]},
        "scheduler": {"image": "example.com/scheduler:1", "resources": {"limits": {"memory": "1Gi"}}},
        "agent": {"kubeletDir": "/data/kubelet"},
        "monitoring": {"enabled": true, "labels": {"release": "prometheus"}},
    });
    let beside_kueue =
        json!({"wiring": "cluster-scheduler", "certificates": "own-ca", "config": {"berth": {"queueing": false}}});
    for (values, namespace) in [(json!({}), "berth-system"), (everything, "123"), (beside_kueue, "other")] {
        let [chart, manifest] = both(&with(values, json!({"image": IMAGE})), namespace)?;
        let (chart, manifest) = (parse(&chart?)?, parse(&manifest?)?);
        assert_eq!(chart.keys().collect::<Vec<_>>(), manifest.keys().collect::<Vec<_>>());
        for (name, object) in &chart {
            let difference = json_patch::diff(object, &manifest[name]);
            assert!(difference.is_empty(), "{name}: {difference}");
        }
        assert_eq!(chart.keys().any(|name| name.contains("kueue")), namespace != "other");
    }
    Ok(())
}

#[test]
fn both_refuse_a_misspelt_value_and_the_chart_wants_an_image() -> Result<()> {
    both(&json!({"image": IMAGE, "server": {"replica": 3}}), "berth")?
        .into_iter()
        .for_each(|it| assert_fails(it, "replica"));
    let [chart, _] = both(&json!({}), "berth")?;
    assert_fails(chart, "deploy/Dockerfile");
    Ok(())
}
