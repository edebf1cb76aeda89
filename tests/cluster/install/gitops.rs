//! The chart as Argo CD and Flux use it: rendered without a cluster, applied, and compared with what is stored.
//! `kubectl` stands in for both.

use berth::api::json::describe;

use super::chart::{every_pod_setting, released_values};
use super::fixture::*;
use crate::harness::*;

/// The sandbox's kubelets can probe this one.
const OTHER_PORT: u16 = 8081;

#[test]
fn a_rendered_chart_works_with_a_teams_settings_and_never_drifts() -> Result<()> {
    let fixture = InstallFixture::start(1)?;
    fixture.create("/api/v1/namespaces", &objects::namespace(&fixture.namespace))?;
    let render = |values: Value| {
        let place = ["--namespace", &fixture.namespace, "--kube-version", "1.34"];
        fixture.helm(&[&["template", "berth", CHART, "--values", &fixture.values(values)?], &place[..]].concat())
    };
    // The API server knows every field of these, and finds each valid.
    for values in [released_values()?, every_pod_setting()] {
        let file = fixture.file(&render(with(values, json!({"image": IMAGE, "crds": {"enabled": false}})))?)?;
        fixture.kubectl(&["apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", &file])?;
    }

    let packing = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    let rendered = render(json!({
        "commonLabels": {"team": "platform"},
        "config": {"integrations": {"frameworks": ["batch/job", "pod", "jobset.x-k8s.io/jobset"]}},
        "server": {"port": OTHER_PORT, "podSecurityContext": {"runAsUser": 1000}},
        "scheduler": {"config": {"profiles": [{"pluginConfig": [packing]}], "featureGates": {"AllAlpha": false}}},
        "networkPolicy": {"enabled": true},
    }))?;
    let file = fixture.file(&rendered)?;
    // Argo CD's default, under which an object must fit in an annotation.
    fixture.kubectl(&["apply", "-f", &file])?;
    fixture.await_health()?;
    work_is_queued_with_no_right_on_other_kinds(&fixture)?;

    let stored: Value = serde_json::from_str(&fixture.kubectl(&["get", "-f", &file, "-o", "json"])?)?;
    let wanted: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
    let mut drift = Vec::new();
    assert_eq!(wanted.len(), items(&stored["items"]).len());
    for (wanted, stored) in wanted.iter().zip(items(&stored["items"])) {
        find_drift(&describe(wanted), wanted, stored, &mut drift);
    }
    assert!(drift.is_empty(), "{drift:#?}");
    // Flux's way to find drift. A field that berth has taken over would be a conflict.
    fixture.kubectl(&["diff", "--server-side", "--field-manager=helm-controller", "-f", &file]).map(drop)
}

/// A tool compares the fields that it applied, and ignores what others have added to a map.
fn find_drift(path: &str, wanted: &Value, stored: &Value, drift: &mut Vec<String>) {
    match (wanted, stored) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, value)| find_drift(&format!("{path}.{key}"), value, &stored[key], drift));
        }
        (Value::Array(wanted), Value::Array(stored)) if wanted.len() == stored.len() => {
            wanted.iter().zip(stored).for_each(|(wanted, stored)| find_drift(path, wanted, stored, drift));
        }
        _ if wanted == stored || wanted.as_f64().is_some_and(|number| Some(number) == stored.as_f64()) => {}
        _ => drift.push(format!("{path}: {wanted} is stored as {stored}")),
    }
}

fn work_is_queued_with_no_right_on_other_kinds(fixture: &InstallFixture) -> Result<()> {
    let server = fixture.acting_as("berth", None)?;
    assert_fails(server.list("/apis/apps/v1/replicasets"), "403");
    fixture.add_tenant("team", 3)?;
    fixture.submit("team", "pinned", objects::guaranteed(2))?;
    // Since JobSets are on, berth looks for a queued ancestor of this pod, and may not read its ReplicaSet.
    let labels = json!({"kueue.x-k8s.io/queue-name": "main"});
    let spec = with(objects::pod("", unmounted(objects::guaranteed(1)))["spec"].take(), json!({"restartPolicy": null}));
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let replicas =
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    fixture.create("/apis/apps/v1/namespaces/team/replicasets", &replicas)?;
    assert!(fixture.await_running("team", 2)?.iter().all(|pod| pod["spec"]["schedulerName"] == "berth"));
    assert_eq!(fixture.list(&format!("{KUEUE}/namespaces/team/workloads"))?.len(), 2);
    Ok(())
}
