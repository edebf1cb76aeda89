//! The pods that each kind's operator really makes. The gate holds a job to these counts and sizes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{pod_sets, started, with, yaml};
use crate::api::kueue::Framework;
use crate::api::kueue::framework::*;
use crate::jobs::Integration;
use crate::jobs::validation::validate_create;
use crate::jobs::workload::JobWorkload;

fn counts(known: &'static Framework, job: &Value) -> Vec<i32> {
    pod_sets(known, job, None).iter().map(|set| set.1).collect()
}

fn is_ready(known: &'static Framework, job: &Value) -> bool {
    let job = Integration::built_in(known).read(job, None);
    assert_eq!(job.error, None);
    job.pods_ready
}

fn names(containers: &Value) -> Vec<&str> {
    containers.as_array().unwrap().iter().map(|container| container["name"].as_str().unwrap()).collect()
}

fn ray_cluster(group: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": "ray"}]}});
    let group = with(json!({"groupName": "w", "template": template}), yaml(group));
    json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]})
}

fn ray_kinds(cluster: &Value) -> [(&'static Framework, Value); 3] {
    [
        (&RAY_CLUSTER, json!({"spec": cluster})),
        (&RAY_JOB, json!({"spec": {"rayClusterSpec": cluster, "submissionMode": "HTTPMode"}})),
        (&RAY_SERVICE, json!({"spec": {"rayClusterConfig": cluster}})),
    ]
}

#[test]
fn ray_keeps_a_worker_group_within_its_bounds() {
    for (group, expected) in [
        ("{}", 0),
        ("{replicas: 0, minReplicas: 2, maxReplicas: 5}", 2),
        ("{minReplicas: 2, numOfHosts: 4}", 8),
        ("{replicas: 3, minReplicas: 2, maxReplicas: 5}", 3),
        ("{replicas: 9, maxReplicas: 5}", 5),
        ("{replicas: 3, minReplicas: 2, suspend: true}", 0),
    ] {
        for (known, job) in ray_kinds(&ray_cluster(group)) {
            assert_eq!(counts(known, &job), [1, expected], "{}: {group}", known.kind);
        }
    }
}

#[test]
fn ray_adds_a_history_collector_to_head_and_workers() {
    for (options, cpu) in [("{image: c}", "50m"), ("{resources: {requests: {cpu: '2'}}}", "2")] {
        let cluster = with(ray_cluster("{}"), json!({"historyServerOptions": {"collectorOptions": yaml(options)}}));
        for (known, job) in ray_kinds(&cluster) {
            for (name, _, template) in pod_sets(known, &job, None) {
                let containers = &template["spec"]["containers"];
                assert_eq!(names(containers), ["ray", "collector"], "{} {name}", known.kind);
                assert_eq!(containers[1]["resources"]["requests"]["cpu"], cpu);
            }
            assert!(!started(known, &job, None).to_string().contains(r#""collector""#));
        }
    }
}

#[test]
fn an_app_wrapper_cannot_declare_fewer_pods_than_ray_makes() {
    let cluster = ray_cluster("{replicas: 1, minReplicas: 2, numOfHosts: 2}");
    let declared = yaml(
        "[{path: template.spec.headGroupSpec.template, replicas: 1},
          {path: 'template.spec.workerGroupSpecs[0].template', replicas: 1}]",
    );
    let wrapped = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": cluster});
    let job = json!({"spec": {"components": [{"template": wrapped, "podSets": declared}]}});
    assert_eq!(counts(&APP_WRAPPER, &job), [1, 4]);
    started(&APP_WRAPPER, &job, None);
}

#[test]
fn mpi_makes_no_workers_unless_asked() {
    let specs = yaml("{Launcher: {template: {spec: {hostname: l}}}, Worker: {template: {spec: {}}}}");
    assert_eq!(counts(&MPI_JOB, &json!({"spec": {"mpiReplicaSpecs": specs}})), [1, 0]);
}

#[test]
fn a_job_set_awaits_only_the_jobs_whose_turn_has_come() {
    let spec = yaml(
        "replicatedJobs:
          - {name: fetch, replicas: 2, template: &job {spec: {template: {spec: {}}}}}
          - {name: node, dependsOn: [{name: fetch, status: Complete}], template: *job}
          - {name: launcher, dependsOn: [{name: node, status: Ready}], template: *job}",
    );
    for (states, expected) in [
        ("[{ready: 1}, {}, {}]", false),
        ("[{ready: 2}, {}, {}]", true),
        ("[{ready: 1, succeeded: 1}, {}, {}]", true),
        ("[{succeeded: 2}, {active: 1}, {}]", false),
        ("[{succeeded: 2}, {ready: 1}, {}]", false),
        ("[{succeeded: 2}, {ready: 1}, {ready: 1}]", true),
    ] {
        let named = |(index, name)| with(yaml(states)[index].take(), json!({"name": name}));
        let jobs: Value = ["fetch", "node", "launcher"].into_iter().enumerate().map(named).collect();
        let job = json!({"spec": spec, "status": {"replicatedJobsStatus": jobs}});
        assert_eq!(is_ready(&JOB_SET, &job), expected, "{states}");
    }
    assert!(!is_ready(&JOB_SET, &json!({"spec": spec})));
}

#[test]
fn a_job_set_that_may_lose_indexes_is_ready_once_it_has_pods() {
    for (limit, active, expected) in [(Some(0), 1, true), (Some(0), 0, false), (None, 1, false)] {
        let spec = json!({"parallelism": 3, "backoffLimitPerIndex": limit, "template": {"spec": {}}});
        let status = json!({"replicatedJobsStatus": [{"name": "a", "active": active, "ready": 0}]});
        let job = json!({"spec": {"replicatedJobs": [{"name": "a", "template": {"spec": spec}}]}, "status": status});
        assert_eq!(is_ready(&JOB_SET, &job), expected, "{limit:?} {active}");
    }
}

fn runtime_with_gpu() -> Value {
    yaml(
        "spec:
          mlPolicy: {torch: {}}
          template: {spec: {replicatedJobs: [{name: node, template: {
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}},
            spec: {template: {spec: {containers: [{name: node, resources: {limits: {cpu: 1, example.com/gpu: 8}}}]}}}}}]}}",
    )
}

#[test]
fn a_train_job_keeps_the_resources_of_its_runtime_that_it_does_not_name() {
    let job = yaml("spec: {trainer: {resourcesPerNode: {limits: {cpu: 4}}}}");
    let (_, _, template) = pod_sets(&TRAIN_JOB, &job, Some(&runtime_with_gpu())).remove(0);
    assert_eq!(template["spec"]["containers"][0]["resources"], json!({"limits": {"cpu": 4, "example.com/gpu": 8}}));
}

#[test]
fn a_runtime_that_asks_for_no_pods_counts_the_one_that_trainer_runs() {
    let runtime = yaml(
        "spec:
          mlPolicy: {numNodes: 0}
          template:
            spec:
              replicatedJobs:
                - name: node
                  template:
                    metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
                    spec: &pods {parallelism: 0, completions: 0, template: {spec: {containers: [{name: node}]}}}
                - {name: other, template: {spec: *pods}}",
    );
    let sets = pod_sets(&TRAIN_JOB, &json!({"spec": {}}), Some(&runtime));
    assert_eq!(sets.iter().map(|(_, count, _)| *count).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn spark_takes_the_number_of_executors_from_either_place() {
    for (spec, expected) in [
        ("{sparkConf: {spark.executor.instances: '5'}}", 5),
        ("{sparkConf: {spark.executor.instances: '5'}, executor: {instances: 3}}", 3),
        ("{executor: {}}", 2),
    ] {
        assert_eq!(counts(&SPARK_APPLICATION, &json!({"spec": yaml(spec)})), [1, expected], "{spec}");
    }
}

#[test]
fn spark_settings_that_cannot_be_queued_are_refused_by_name() {
    for (key, value, refused) in [
        ("spark.dynamicAllocation.enabled", "true", true),
        ("spark.dynamicAllocation.enabled", "True", true),
        ("spark.dynamicAllocation.enabled", "false", false),
        ("spark.streaming.dynamicAllocation.enabled", "true", true),
        ("spark.executor.instances", "many", true),
        ("spark.executor.instances", "-1", true),
        ("spark.executor.memory", "99999999999p", true),
        ("spark.driver.memoryOverheadFactor", "NaN", true),
        ("spark.driver.memoryOverheadFactor", "0.5", false),
    ] {
        let job = json!({"spec": {"mode": "cluster", "sparkConf": {key: value}}});
        let problems = validate_create(&Integration::built_in(&SPARK_APPLICATION), &job, None).to_string();
        let named = problems.contains(&format!("spec.sparkConf[{key}]"));
        assert!(named == refused && problems.is_empty() != refused, "{key}={value}: {problems}");
    }
}

#[test]
fn spark_pods_are_as_large_as_spark_makes_them() {
    for (spec, expected) in [
        ("{}", ["1 1408Mi", "1 1408Mi"]),
        ("{driver: {memory: 8g}, executor: {memory: 8g, memoryOverhead: 1g}}", ["1 9011Mi", "1 9216Mi"]),
        ("{type: Scala, mainApplicationFile: a.py, executor: {memory: 8g}}", ["1 1433Mi", "1 11468Mi"]),
        ("{memoryOverheadFactor: '1', sparkConf: {spark.driver.memoryOverheadFactor: '2'}}", ["1 3072Mi", "1 2048Mi"]),
        ("{sparkConf: {spark.executor.cores: '4', spark.executor.memory: '2048'}}", ["1 1408Mi", "4 2432Mi"]),
        ("{sparkConf: {spark.driver.cores: '4'}, driver: {cores: 2}}", ["2 1408Mi", "1 1408Mi"]),
        ("{sparkConf: {spark.kubernetes.driver.request.cores: 300m}, driver: {cores: 2}}", ["300m 1408Mi", "1 1408Mi"]),
        ("{type: Python, sparkConf: {spark.executor.pyspark.memory: 1g}}", ["1 1433Mi", "1 2457Mi"]),
        ("{type: Java, sparkConf: {spark.executor.pyspark.memory: 1g}}", ["1 1408Mi", "1 1408Mi"]),
        (
            "{sparkConf: {spark.memory.offHeap.enabled: 'true', spark.memory.offHeap.size: 1g}}",
            ["1 1408Mi", "1 2432Mi"],
        ),
        ("{sparkConf: {spark.memory.offHeap.size: 1g}}", ["1 1408Mi", "1 1408Mi"]),
    ] {
        let size = |(_, _, template): &(String, i32, Value)| {
            let requests = &template["spec"]["containers"][0]["resources"]["requests"];
            format!("{} {}", requests["cpu"], requests["memory"]).replace('"', "")
        };
        let sets = pod_sets(&SPARK_APPLICATION, &json!({"spec": yaml(spec)}), None);
        assert_eq!(sets.iter().map(size).collect::<Vec<_>>(), expected, "{spec}");
    }
}

#[test]
fn spark_builds_on_a_roles_pod_template() {
    let job = yaml(
        "spec:
          sparkConf:
            spark.executor.resource.fpga.amount: '2'
            spark.executor.resource.fpga.vendor: example.com
            spark.kubernetes.node.selector.disk: ssd
          executor:
            sidecars: [{name: logs}]
            tolerations: [{key: role}]
            template:
              spec:
                nodeSelector: {zone: a}
                tolerations: [{key: template}]
                initContainers: [{name: fetch}]
                containers: [{name: proxy}, {name: spark-kubernetes-executor, resources: {limits: {example.com/gpu: '1'}}}]",
    );
    let spec = pod_sets(&SPARK_APPLICATION, &job, None).remove(1).2["spec"].take();
    assert_eq!(names(&spec["containers"]), ["spark-kubernetes-executor", "proxy", "logs"]);
    assert_eq!(names(&spec["initContainers"]), ["fetch"]);
    let limits = json!({"example.com/gpu": "1", "example.com/fpga": "2", "memory": "1408Mi"});
    assert_eq!(spec["containers"][0]["resources"]["limits"], limits);
    assert_eq!(spec["nodeSelector"], json!({"disk": "ssd", "zone": "a"}));
    assert_eq!(spec["tolerations"], json!([{"key": "template"}, {"key": "role"}]));
    let executor = started(&SPARK_APPLICATION, &job, None)["spec"]["executor"].take();
    assert_eq!(executor["tolerations"], json!([{"key": "role"}, {"key": "flavor"}]));
}

#[test]
fn spark_may_retry_until_it_has_failed() {
    for (state, ended) in [("SUBMISSION_FAILED", false), ("FAILING", false), ("PENDING_RERUN", false), ("FAILED", true)]
    {
        let job = json!({"status": {"applicationState": {"state": state}}});
        let job = Integration::built_in(&SPARK_APPLICATION).read(&job, None);
        assert_eq!((job.outcome.is_some(), job.has_active_pods), (ended, !ended), "{state}");
    }
}

#[test]
fn spark_awaits_no_executor_that_will_never_be_reported() {
    let many = ["RUNNING"; 1000];
    for (instances, states, expected) in [
        (2, &["RUNNING"][..], false),
        (2, &["RUNNING", "PENDING"], false),
        (2, &["RUNNING", "FAILED", "PENDING"], false),
        (2, &["RUNNING", "FAILED", "RUNNING"], true),
        // The driver has stopped its executors, and works on alone.
        (2, &["UNKNOWN", "UNKNOWN"], true),
        (1500, &many, true),
        (1500, &many[1..], false),
    ] {
        let executors: Value = states.iter().enumerate().map(|(index, state)| (index.to_string(), *state)).collect();
        let status = json!({"applicationState": {"state": "RUNNING"}, "executorState": executors});
        let job = json!({"spec": {"executor": {"instances": instances}}, "status": status});
        assert_eq!(is_ready(&SPARK_APPLICATION, &job), expected, "{instances} {:?}", &states[..states.len().min(3)]);
    }
}

#[test]
fn a_workload_with_only_the_declared_resources_serves_a_job_that_has_started() {
    let spark = yaml("spec: {driver: {cores: 2, memory: 2g}}");
    let train = yaml("spec: {trainer: {resourcesPerNode: {limits: {cpu: 4}}}}");
    for (known, job, resources, expected) in [
        (&SPARK_APPLICATION, &spark, "{requests: {cpu: 2, memory: 2Gi}}", true),
        (&SPARK_APPLICATION, &spark, "{requests: {cpu: 1, memory: 2Gi}}", false),
        (&TRAIN_JOB, &train, "{limits: {cpu: 4}}", true),
        (&TRAIN_JOB, &train, "{limits: {cpu: 1}}", false),
    ] {
        let job = Integration::built_in(known).read(job, Some(&runtime_with_gpu()));
        let template = json!({"spec": {"containers": [{"resources": yaml(resources)}]}});
        let workload = json!({"metadata": {}, "spec": {"podSets": [{"name": "a", "count": 1, "template": template}]}});
        let queued = &JobWorkload::of(Arc::new(serde_json::from_value(workload).unwrap())).pod_sets[0];
        assert_eq!(queued.has_template_of(&job.pod_sets[0], false), expected, "{resources}");
        assert!(!queued.has_template_of(&job.pod_sets[0], true), "one that waits is brought up to date");
    }
}
