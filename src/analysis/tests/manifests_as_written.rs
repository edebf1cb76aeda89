//! Files that the offline tools must read as the server would.

use serde_json::{Value, json};

use super::{NOW, gang, input, job, kueue, manifests, pod_spec, queue, racks, with};
use crate::analysis::lint::lint;
use crate::analysis::simulate::{SimulatedState, simulate};
use crate::api::config::Config;
use crate::api::kueue::label::QUEUE_NAME;

const CONFIGURATION: &str = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n";

fn diagnostics(objects: &[Value]) -> Vec<String> {
    let text = json!([queue("main", 10, json!({})), objects.to_vec()].concat()).to_string();
    lint(manifests(&text), None, NOW.parse().unwrap()).diagnostics.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_only(objects: &[Value], words: &str) {
    let found = diagnostics(objects);
    assert!(found.len() == 1 && found[0].contains(words), "{words:?} in {found:#?}");
}

fn verdicts(objects: &[Value]) -> Vec<SimulatedState> {
    let report = simulate(input(&[queue("main", 10, json!({})), objects.to_vec()].concat()));
    report.jobs.iter().map(|row| row.verdict).collect()
}

fn frameworks(names: &str) -> String {
    format!("{CONFIGURATION}integrations: {{frameworks: [{names}]}}")
}

fn config_map(text: &str) -> Value {
    let data = json!({"controller_manager_config.yaml": text});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}, "data": data})
}

fn helm_values(text: &str) -> Value {
    json!({"enablePrometheus": true, "managerConfig": {"controllerManagerConfigYaml": text}})
}

fn labelled_pods(kind: &str, queue: &str, cpus: u32) -> Value {
    let template = json!({"metadata": {"labels": {QUEUE_NAME: queue}}, "spec": pod_spec(cpus)});
    let (version, spec) = match kind {
        "Job" => ("batch/v1", json!({"parallelism": 3, "template": template})),
        _ => ("apps/v1", json!({"replicas": 3, "selector": {}, "template": template})),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

#[test]
fn a_label_on_the_pod_template_queues_each_pod_if_pods_are_queued() {
    use SimulatedState::{Admitted, Unqueued, Waiting};
    let [with_pods, without] = ["batch/job, pod", "batch/job"].map(|names| config_map(&frameworks(names)));
    for kind in ["Deployment", "StatefulSet", "Job"] {
        let fits_twice = labelled_pods(kind, "main", 4);
        assert_eq!(verdicts(&[with_pods.clone(), fits_twice.clone()]), [Admitted, Admitted, Waiting], "{kind}");
        assert_eq!(diagnostics(&[with_pods.clone(), fits_twice.clone()]), [""; 0]);
        assert_only(&[with_pods.clone(), labelled_pods(kind, "main", 9000)], "error");
        assert_only(&[with_pods.clone(), labelled_pods(kind, "nowhere", 1)], "no LocalQueue nowhere");

        assert_eq!(verdicts(&[without.clone(), fits_twice.clone()]), [Unqueued], "{kind}");
        assert_only(&[without.clone(), fits_twice], "has no effect here");
    }
}

#[test]
fn a_cron_job_is_queued_by_its_job_template_alone() {
    let Value::Object(job) = job("nightly", "main", 1, 1) else { unreachable!() };
    let spec = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job["spec"]}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": spec});
    let advice = "has no effect here; put it on the job itself, under spec.jobTemplate.metadata.labels";
    assert_only(std::slice::from_ref(&cron_job), advice);
    assert_eq!(verdicts(std::slice::from_ref(&cron_job)), [SimulatedState::Unqueued]);

    let beside_default = [kueue("LocalQueue", "default", json!({"clusterQueue": "main"})), cron_job];
    assert_only(&beside_default, advice);
    assert_eq!(verdicts(&beside_default), [SimulatedState::Admitted]);
}

#[test]
fn a_job_that_the_api_server_would_refuse_is_an_error() {
    let cases = [
        (json!({"kind": "job"}), "did you mean Job?"),
        (json!({"kind": "JOB"}), "did you mean Job?"),
        (json!({"kind": "Jobs"}), "did you mean Job?"),
        (json!({"kind": "Cronjob"}), "did you mean CronJob?"),
        (json!({"apiVersion": "v1"}), "must be batch/v1 for a Job"),
        (json!({"apiVersion": "Batch/v1"}), "must be batch/v1 for a Job"),
        (json!({"apiVersion": "batch/v1beta1"}), "must be batch/v1 for a Job"),
        (json!({"spec": {"template": {"spec": {"containers": []}}}}), "at least one container"),
        (json!({"spec": {"template": {"spec": null}}}), "at least one container"),
        (json!({"spec": null}), "at least one container"),
    ];
    for (slip, words) in cases {
        assert_only(&[with(job("a", "main", 1, 1), slip)], words);
    }
    let of_volcano = with(job("a", "main", 1, 1), json!({"apiVersion": "batch.volcano.sh/v1alpha1"}));
    assert_eq!(diagnostics(&[of_volcano]), [""; 0]);
}

#[test]
fn the_configuration_inside_a_config_map_or_helm_values_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for wrap in [config_map, helm_values] {
        std::fs::write(&file, wrap(&frameworks("pod")).to_string()).unwrap();
        assert!(Config::load(file.path()).unwrap().0.integrations.enables("pod"));
        assert_only(&[wrap(&frameworks("pods"))], "Configuration: integrations.frameworks[0]: unknown framework");
        assert_only(&[wrap(&format!("{CONFIGURATION}a: [b"))], "not valid YAML");
        assert_eq!(diagnostics(&[wrap("apiVersion: controller-runtime.sigs.k8s.io/v1alpha1")]), [""; 0]);
    }
    let text = format!("image: x\nmanagerConfig:\n  controllerManagerConfigYaml: {:?}", frameworks("pods"));
    assert_eq!(lint(manifests(&text), None, NOW.parse().unwrap()).diagnostics[0].at.line, 3);
}

#[test]
fn simulate_says_what_the_files_lack() {
    let no_nodes: Vec<_> = racks().into_iter().filter(|it| !it["kind"].as_str().unwrap().starts_with("Node")).collect();
    let selective = queue("main", 10, json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}));
    let cases = [
        ([no_nodes, vec![gang("a", 2)]], "the files have no Nodes"),
        ([selective.clone(), vec![job("a", "main", 1, 1)]], "the files have no Namespace team"),
    ];
    for (objects, words) in cases {
        let row = &simulate(input(&objects.concat())).jobs[0];
        assert!(row.verdict == SimulatedState::Unknown && row.message.contains(words), "{row:?}");
    }
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}});
    let report = simulate(input(&[selective, vec![namespace, job("a", "main", 1, 1)]].concat()));
    assert_eq!(report.jobs[0].verdict, SimulatedState::Never);
}

#[test]
fn each_of_many_unknown_fields_is_given_its_line() {
    let fields: String = (0..5000).map(|index| format!("  field{index}: 1\n")).collect();
    let text = format!("apiVersion: kueue.x-k8s.io/v1beta2\nkind: Cohort\nmetadata: {{name: a}}\nspec:\n{fields}");
    let found = lint(manifests(&text), None, NOW.parse().unwrap()).diagnostics;
    assert!(found.iter().map(|it| it.at.line).eq(5..5005));
}
