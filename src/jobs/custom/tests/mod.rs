mod operators;

use serde_json::{Value, json};

use super::expression::{Activation, CelExpression};
use crate::api::config::Config;
use crate::api::kueue::{FRAMEWORKS, Framework, framework};
use crate::jobs::validation::{validate_create, validate_update};
use crate::jobs::{Integration, IntegrationRegistry, IntegrationType, JobEdit, PodSetTarget};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn with(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

fn evaluate(text: &str, job: &Value) -> String {
    let result = CelExpression::compile("e", text, &["self"]).map(|expression| Activation::new(job).value(&expression));
    match result {
        Ok(Ok(value)) => value.map_or("missing".into(), |value| value.to_string()),
        Ok(Err(problem)) => problem.message,
        Err(error) => error,
    }
}

#[test]
fn expressions_give_a_value_or_say_what_is_wrong() {
    let job = json!({"n": 3, "none": null, "list": [{"a": 1}, {"a": 2}]});
    for (text, expected) in [
        ("min(self.n * 2, 9) + self.?other.orValue(1)", "7"),
        ("self.list.filter(x, x.a > 1).map(x, {'b': [x.a]})", r#"[{"b":[2]}]"#),
        ("self.status.phase == 'Done'", "missing"),
        ("self.list[7].a", "missing"),
        ("has(self.none) || self.gone || self.n == 3", "true"),
        ("self.n + 'a'", "fails"),
        ("self.n / 0", "fails"),
        ("9223372036854775807 + self.n", "fails"),
        ("job.n", "unknown variable job"),
        ("self.list.all(x, true) && x", "unknown variable x"),
        ("self.name.matches('a')", "unknown function matches"),
        ("Thing{a: 1}", "builds a message"),
        ("", "not valid CEL"),
        ("self.n +", "not valid CEL"),
        (&"(".repeat(2000), "more than 24 levels of brackets"),
        (&format!("{}1{}", "[".repeat(30), "]".repeat(30)), "more than 24 levels of brackets"),
        (&format!("{}1", "1+".repeat(1000)), ""),
        (&format!("self{}", ".a".repeat(100)), ""),
        (&"1".repeat(3000), "longer than 2048"),
    ] {
        let found = evaluate(text, &job);
        let limits = [
            "has more than 24 levels of brackets; simplify it",
            "has more than 48 levels of operations; simplify it",
            "not valid CEL",
        ];
        let is_limit = limits.iter().any(|limit| found.contains(limit));
        assert!(if expected.is_empty() { is_limit } else { found.contains(expected) }, "{text:.40}: {found}");
    }
}

#[test]
fn no_expression_outruns_the_cost_limit() {
    let job = json!({"list": (0..5000).collect::<Value>(), "text": "x".repeat(100_000)});
    assert_eq!(evaluate("self.list.filter(x, x % 2 == 0).size()", &job), "2500");
    for text in [
        "self.list.all(x, self.list.all(y, true)) || true",
        "self.list.exists(x, -x - 1 in self.list)",
        "self.list.map(x, self.text)",
        &format!("[self.text]{}", ".map(x, x + x + x + x)".repeat(20)),
        &format!("[self.list]{}", ".map(x, [x, x, x, x])".repeat(20)),
    ] {
        assert!(evaluate(text, &job).contains("costs more than"), "{text}");
    }
}

#[test]
fn a_job_kind_is_refused_with_the_field_at_fault() {
    let example = include_str!("../../../../examples/job-kind/job-kind.yaml");
    let set = |fields| json!({"podSets": [with(json!({"template": "spec.t"}), fields)]});
    for (spec, expected) in [
        (json!({"ready": null}), ""),
        (json!({"plural": "others"}), "metadata.name: must be \"others.example.com\""),
        (json!({"group": "ray.io", "kind": "RayJob"}), "list ray.io/rayjob in integrations.frameworks"),
        (json!({"group": "apps"}), "spec.group"),
        (json!({"version": "../v1"}), "spec.version"),
        (json!({"suspend": {"path": "spec..paused"}}), "spec.suspend.path"),
        (json!({"suspend": {"suspendedValue": "Halted"}}), "spec.suspend:"),
        (json!({"ready": "1"}), "spec.ready: gives 1 and not true or false"),
        (json!({"podSets": []}), "at least one pod set"),
        (set(json!({"count": "item.n"})), "spec.podSets[0].count: uses the unknown variable item"),
        (set(json!({"count": "-1"})), "spec.podSets[0].count: gives -1"),
        (set(json!({"name": "Main"})), "spec.podSets[0].name"),
        (set(json!({"template": "spec.t[1000]"})), "spec.podSets[0].template"),
        (set(json!({"subGroupCount": "2"})), "together with subGroupIndexLabel"),
    ] {
        let job_kind = with(yaml(example.split("---").next().unwrap()), json!({"spec": spec}));
        let problems = Integration::from_job_kind(&serde_json::from_value(job_kind).unwrap(), &Config::default()).err();
        let found = problems.unwrap_or_default().to_string();
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{expected}: {found}");
    }
}

#[test]
fn every_built_in_kind_takes_any_shape_of_object() {
    assert_eq!(IntegrationRegistry::built_in(|_| true).iter().count(), FRAMEWORKS.len());
    for spec in super::DESCRIPTIONS.iter() {
        assert!(FRAMEWORKS.iter().any(|known| known.resource() == spec.resource()), "{}", spec.kind);
    }
    let fields =
        ["components", "replicatedJobs", "driver", "runtimePatches", "template", "leaderWorkerTemplate", "runPolicy"];
    for odd in
        [json!(7), json!("text"), json!([7, {"template": 7, "podSets": [7]}]), json!({"spec": 7, "metadata": []})]
    {
        let inner: Value = fields.iter().map(|field| (*field, odd.clone())).collect();
        for mut object in [odd.clone(), json!({"spec": odd, "status": odd}), json!({"spec": inner, "status": inner})] {
            for integration in IntegrationRegistry::built_in(|_| true).iter() {
                integration.suspend(&mut object);
                let job = integration.read(&object, Some(&json!({"spec": {"template": {"spec": inner}}})));
                assert!(job.outcome.is_none(), "{}: {object}", integration.key);
                validate_update(integration, &object, &odd, Some(&odd), false);
            }
        }
    }
}

/// Each pod set's name, count and template.
fn pod_sets(known: &'static Framework, job: &Value, referenced: Option<&Value>) -> Vec<(String, i32, Value)> {
    let job = Integration::built_in(known).read(job, referenced);
    assert_eq!(job.error, None);
    let templates = job.source.iter().flat_map(|source| &source.templates).map(|from| from.template.parse().unwrap());
    job.pod_sets.iter().zip(templates).map(|(set, template)| (set.name.to_string(), set.count, template)).collect()
}

/// Starts the job with a scheduling gate, a toleration and a selector, and checks that a stop brings back its pod sets.
fn started(known: &'static Framework, job: &Value, referenced: Option<&Value>) -> Value {
    let integration = Integration::built_in(known);
    let IntegrationType::Custom(custom) = &integration.integration_type else { panic!() };
    let before = integration.read(job, referenced).pod_sets;
    let queued: Vec<_> = before.iter().map(|set| PodSetTarget { count: set.count, info: set.info.clone() }).collect();
    let mut running = queued.clone();
    for PodSetTarget { info, .. } in &mut running {
        info.scheduling_gates.push("gate".into());
        info.tolerations.push(r#"{"key":"flavor"}"#.into());
        info.annotations = [("kueue.x-k8s.io/workload", "w")].into_iter().collect();
        let selector = info.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        info.node_selector = selector.chain([("pool", "a")]).collect();
    }
    let mut edited = job.clone();
    custom
        .edit(&mut edited, referenced, &JobEdit::UpdatePodSets { pod_sets: running.clone(), unsuspend: true })
        .unwrap();
    let read = integration.read(&edited, referenced).pod_sets;
    assert!(read.iter().map(|set| &set.info).eq(running.iter().map(|set| &set.info)), "{edited}");
    let mut restored = edited.clone();
    custom.edit(&mut restored, referenced, &JobEdit::UpdatePodSets { pod_sets: queued, unsuspend: false }).unwrap();
    assert_eq!(pod_sets(known, &restored, referenced), pod_sets(known, job, referenced));
    edited
}

#[test]
fn spark_roles_become_pod_templates() {
    let job = yaml(
        "spec:
          nodeSelector: {zone: a}
          driver: {cores: 2, memory: 512m, sidecars: [{name: logs}]}
          executor: {instances: 3, cores: 4, coreRequest: 500m, memory: 2g, gpu: {name: example.com/gpu, quantity: 1}}",
    );
    let sets = pod_sets(&framework::SPARK_APPLICATION, &job, None);
    let resources = |index: usize| sets[index].2["spec"]["containers"][0]["resources"].clone();
    assert_eq!(resources(0), json!({"requests": {"cpu": "2", "memory": "896Mi"}, "limits": {"memory": "896Mi"}}));
    let limits = json!({"example.com/gpu": "1", "memory": "2432Mi"});
    assert_eq!(resources(1), json!({"requests": {"cpu": "500m", "memory": "2432Mi"}, "limits": limits}));
    assert_eq!((sets[0].2["spec"]["containers"][1]["name"].as_str(), sets[1].1), (Some("logs"), 3));
    let spec = started(&framework::SPARK_APPLICATION, &job, None)["spec"].take();
    assert_eq!(
        json!([spec["nodeSelector"], spec["driver"]["nodeSelector"]]),
        json!([null, {"pool": "a", "zone": "a"}])
    );
    let odd = with(job, yaml("spec: {driver: {memory: lots}}"));
    let odd = validate_create(&Integration::built_in(&framework::SPARK_APPLICATION), &odd, None);
    assert!(odd.to_string().contains("spec.driver.memory"), "{odd}");
}

#[test]
fn a_train_job_sizes_and_patches_its_runtime() {
    let runtime = |policy: &str| {
        let jobs = yaml(
            "- name: launcher
  template:
    metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
    spec: &pods {template: {spec: {containers: [{name: node}]}}}
- {name: node, template: {spec: *pods}}",
        );
        json!({"spec": {"mlPolicy": yaml(policy), "template": {"spec": {"replicatedJobs": jobs}}}})
    };
    let own = yaml("{name: node, template: {spec: {template: {spec: {nodeSelector: {zone: a}}}}}}");
    let own =
        json!({"manager": "example.com/me", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [own]}}}});
    let job = json!({"spec": {"trainer": {"numNodes": 4, "resourcesPerNode": {"limits": {"cpu": 2}}}, "runtimePatches": [own]}});
    for (policy, expected) in [
        ("{torch: {}}", json!([[4, 2], [1, null]])),
        ("{mpi: {}}", json!([[1, 2], [4, null]])),
        ("{mpi: {runLauncherAsNode: true}}", json!([[1, 2], [3, 2]])),
    ] {
        let sets = pod_sets(&framework::TRAIN_JOB, &job, Some(&runtime(policy)));
        let sizes = sets
            .iter()
            .map(|(_, count, pod)| json!([count, pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]]));
        assert_eq!(sizes.collect::<Value>(), expected, "{policy}");
        assert_eq!(sets[1].2["spec"]["nodeSelector"], json!({"zone": "a"}));
    }
    let patches = started(&framework::TRAIN_JOB, &job, Some(&runtime("{}")))["spec"]["runtimePatches"].take();
    assert_eq!(json!([patches[0], patches[1]["manager"]]), json!([own, "kueue.x-k8s.io/manager"]));
}

#[test]
fn an_app_wrapper_counts_the_pods_of_what_it_wraps() {
    let job = yaml(
        "metadata: {name: a.b}
spec:
  components:
    - template: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: &s {schedulingGates: [{name: own}]}}
    - template:
        apiVersion: jobset.x-k8s.io/v1alpha2
        kind: JobSet
        spec: {replicatedJobs: [{name: j, replicas: 2, template: {spec: {parallelism: 3, template: {spec: *s}}}}]}",
    );
    let sets = pod_sets(&framework::APP_WRAPPER, &job, None);
    assert!(sets.iter().map(|(name, count, _)| (name.as_str(), *count)).eq([("a-b-0", 1), ("a-b-1", 6)]));
    let info = started(&framework::APP_WRAPPER, &job, None)["spec"]["components"][1]["podSetInfos"][0].take();
    assert_eq!(json!([info["schedulingGates"], info["nodeSelector"]]), json!([[{"name": "gate"}], {"pool": "a"}]));
}

#[test]
fn a_ray_job_pays_for_its_submitter_in_every_mode() {
    let job = yaml("spec: {rayClusterSpec: {headGroupSpec: {template: {spec: {containers: [{image: ray}]}}}}}");
    for (mode, containers) in [("K8sJobMode", &[1, 1][..]), ("SidecarMode", &[2]), ("HTTPMode", &[1])] {
        let job = with(job.clone(), json!({"spec": {"submissionMode": mode}}));
        let sets = pod_sets(&framework::RAY_JOB, &job, None);
        assert_eq!(
            sets.iter().map(|set| set.2["spec"]["containers"].as_array().unwrap().len()).collect::<Vec<_>>(),
            containers
        );
        let submitter = started(&framework::RAY_JOB, &job, None)["spec"]["submitterPodTemplate"].take();
        assert_eq!(submitter["spec"]["containers"][0]["image"] == "ray", mode == "K8sJobMode");
    }
}

#[test]
fn an_mpi_launcher_that_works_takes_the_first_rank() {
    let specs = yaml("{Launcher: {template: {spec: {}}}, Worker: {replicas: 2, template: {spec: {}}}}");
    for (flag, expected) in [(json!(true), [0, 1]), (json!(false), [0, 0]), (Value::Null, [0, 0])] {
        let job = json!({"spec": {"runLauncherAsWorker": flag, "mpiReplicaSpecs": specs}});
        assert!(
            Integration::built_in(&framework::MPI_JOB)
                .read(&job, None)
                .pod_sets
                .iter()
                .map(|set| set.first_index)
                .eq(expected)
        );
    }
}

#[test]
fn a_job_set_frees_the_quota_of_jobs_that_succeeded() {
    let job = yaml(
        "spec: {replicatedJobs: [{name: a, replicas: 3, template: {spec: {parallelism: 2, template: {spec: {}}}}}]}
status: {replicatedJobsStatus: [{name: a, succeeded: 2, ready: 1, active: 1}]}",
    );
    let read = Integration::built_in(&framework::JOB_SET).read(&job, None);
    assert_eq!((read.pod_sets[0].still_needed, read.pods_ready, read.has_active_pods), (Some(2), true, true));
}
