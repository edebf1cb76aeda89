//! A Job from its creation to its end.

use super::namespace::*;
use crate::harness::*;

#[test]
fn a_job_is_queued_started_and_finished() -> Result<()> {
    let namespace = shared_namespace("life", 1)?;
    let labels = json!({"project": "x", "other": "y", "kueue.x-k8s.io/max-exec-time-seconds": "3600"});
    let created = namespace.submit(&job("first", json!({"metadata": {"labels": labels}})))?;
    assert_eq!(created["spec"]["suspend"], true);
    let template = &namespace.running("first", 1)?["spec"]["template"];
    let workload = namespace.workload("first", "to exist", |_| true)?;
    assert_eq!(
        workload["metadata"]["labels"],
        json!({"project": "x", "kueue.x-k8s.io/job-uid": created["metadata"]["uid"]})
    );
    assert_eq!(workload["spec"]["maximumExecutionTimeSeconds"], 3600);
    assert_eq!(template["spec"]["nodeSelector"], json!({"pool": "life"}));
    assert_eq!(template["spec"]["tolerations"], json!([{"key": "pool", "operator": "Exists"}]));
    assert_eq!(template["metadata"]["annotations"], json!({"kueue.x-k8s.io/workload": workload["metadata"]["name"]}));
    assert_eq!(template["metadata"]["labels"]["kueue.x-k8s.io/cluster-queue-name"], "life");
    assert!(namespace.event("first", "Started")?.contains("ClusterQueue life"));

    namespace.submit(&job("second", json!({"spec": {"backoffLimit": 0}})))?;
    namespace.waiting("second")?;
    namespace.set_pods("first", 1, json!({"phase": "Succeeded"}))?;
    namespace.set_pods("second", 1, json!({"phase": "Failed"}))?;
    let mut bare = 0;
    for (job, outcome) in [("first", "Succeeded"), ("second", "Failed")] {
        let done = namespace
            .workload(job, "to lose its finalizer", |workload| workload["metadata"]["finalizers"].is_null())?;
        assert_eq!(true_reason(&done, "Finished"), Some(outcome));
        bare += usize::from(done["metadata"]["managedFields"].is_null());
    }
    // Their webhook gives up after a second, which one call may take on a busy machine.
    assert_ne!(bare, 0, "both Workloads have managedFields");
    assert!(SHARED.1.api.text("/metrics")?.contains("kueue_workload_creation_latency_seconds_count{job_kind=\"Job\""));
    Ok(())
}

#[test]
fn fields_that_berth_does_not_know_survive_admission_eviction_and_readmission() -> Result<()> {
    let namespace = shared_namespace("unknown", 1)?;
    let container = json!({
        "name": "app",
        "image": "nothing:1",
        "resources": {"limits": {"cpu": "1", "memory": "1536Mi"}},
        "resizePolicy": [{"resourceName": "cpu", "restartPolicy": "NotRequired"}],
    });
    let pod = json!({
        "containers": [container],
        "hostUsers": false,
        "nodeSelector": {"zone": "a"},
        "tolerations": [{"key": "own", "effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 5}],
    });
    let spec =
        json!({"podReplacementPolicy": "Failed", "template": {"metadata": {"annotations": {"a": "b"}}, "spec": pod}});
    let created = namespace.submit(&job("job", json!({"spec": spec})))?;
    let first_run = namespace.running("job", 1)?;
    let workload = namespace.set_active("job", false)?;
    assert_eq!(workload["spec"]["podSets"][0]["template"]["spec"], created["spec"]["template"]["spec"]);

    let released = namespace.waiting("job")?;
    let restored = namespace.cluster.get(&namespace.job_path("job"))?;
    assert_eq!(
        (&restored["spec"], &restored["metadata"]["annotations"]),
        (&created["spec"], &created["metadata"]["annotations"])
    );
    assert!(restored["status"]["active"].is_null() && released["status"]["admission"].is_null());
    namespace.event("job", "Stopped")?;

    namespace.set_active("job", true)?;
    assert_eq!(namespace.running("job", 1)?["spec"], first_run["spec"]);
    assert_eq!(text(&first_run, "/spec/template/spec/containers/0/resources/limits/memory"), "1536Mi");
    Ok(())
}

#[test]
fn a_job_starts_with_the_pods_that_fit_and_gets_its_size_back() -> Result<()> {
    let namespace = shared_namespace("partial", 10)?;
    namespace.submit(&job("other", json!({"spec": {"parallelism": 3}})))?;
    namespace.started("other")?;
    let flexible = |name, minimum: &str| {
        let annotations = json!({
            "kueue.x-k8s.io/job-min-parallelism": minimum,
            "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
        });
        let spec = json!({"parallelism": 10, "completions": 10, "completionMode": "Indexed"});
        job(name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
    };
    let size = |job: Value| (job["spec"]["parallelism"].clone(), job["spec"]["completions"].clone());
    namespace.submit(&flexible("eight", "8"))?;
    namespace.waiting("eight")?;
    namespace.submit(&flexible("four", "4"))?;
    assert_eq!(size(namespace.running("four", 7)?), (json!(7), json!(7)));
    assert_refused(namespace.edit("four", json!({"spec": {"parallelism": 9, "completions": 9}})), "spec.parallelism");
    namespace.set_active("four", false)?;
    namespace.waiting("four")?;
    assert_eq!(size(namespace.cluster.get(&namespace.job_path("four"))?), (json!(10), json!(10)));
    Ok(())
}

#[test]
fn finished_pods_give_their_quota_back() -> Result<()> {
    let namespace = shared_namespace("reclaim", 4)?;
    namespace.submit(&job("big", json!({"spec": {"parallelism": 4, "completions": 6}})))?;
    namespace.running("big", 4)?;
    namespace.submit(&job("next", json!({"spec": {"parallelism": 3}})))?;
    namespace.set_pods("big", 2, json!({"phase": "Succeeded"}))?;
    namespace.job("big", "to count two pods", |job| job["status"]["succeeded"] == 2)?;
    assert!(namespace.workload("big", "to exist", |_| true)?["status"]["reclaimablePods"].is_null());
    for (more, reclaimable) in [(1, 1), (2, 3)] {
        namespace.waiting("next")?;
        namespace.set_pods("big", more, json!({"phase": "Succeeded"}))?;
        namespace.workload("big", "to give quota back", |workload| {
            workload["status"]["reclaimablePods"][0]["count"] == reclaimable
        })?;
    }
    namespace.started("next")?;
    namespace.set_pods("big", 1, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))?;
    namespace.workload("big", "to be ready", |workload| true_reason(workload, "PodsReady").is_some()).map(drop)
}

#[test]
fn priority_comes_from_either_kind_of_class_and_follows_its_value() -> Result<()> {
    let namespace = shared_namespace("priority", 0)?;
    let class = json!({"metadata": {"name": "priority-pods"}, "value": 7});
    namespace.cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", &class)?;
    let pods = json!({"template": {"spec": {"priorityClassName": "priority-pods"}}});
    namespace.submit(&job("by-pod", json!({"spec": pods})))?;
    let workload = namespace.workload("by-pod", "to exist", |_| true)?;
    assert_eq!(
        (&workload["spec"]["priority"], text(&workload, "/spec/priorityClassRef/kind")),
        (&json!(7), "PriorityClass")
    );

    let labels = json!({"kueue.x-k8s.io/priority-class": "priority-late"});
    namespace.submit(&job("by-label", json!({"metadata": {"labels": labels}, "spec": pods})))?;
    assert!(namespace.event("by-label", "ErrWorkloadCompose")?.contains("\"priority-late\" does not exist"));
    let classes = format!("{KUEUE}/workloadpriorityclasses");
    let class = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "priority-late"}, "value": 9});
    namespace.cluster.create(&classes, &class)?;
    namespace.workload("by-label", "to have its priority", |workload| workload["spec"]["priority"] == 9)?;
    namespace.cluster.patch(&format!("{classes}/priority-late"), &json!({"value": 11}))?;
    namespace.workload("by-label", "to follow its class", |workload| workload["spec"]["priority"] == 11).map(drop)
}

#[test]
fn a_gated_job_waits_until_its_gate_is_removed() -> Result<()> {
    let namespace = shared_namespace("gated", 1)?;
    let gates = |value: Value| json!({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": value}}});
    namespace.submit(&job("job", gates("example.com/approval".into())))?;
    assert_eq!(objects::condition(&namespace.waiting("job")?, "QuotaReserved").unwrap()["reason"], "AdmissionGated");
    namespace.edit("job", gates(Value::Null))?;
    namespace.started("job").map(drop)
}

#[test]
fn a_job_adopts_a_prebuilt_workload_if_they_agree() -> Result<()> {
    let namespace = shared_namespace("prebuilt", 9)?;
    for (name, count) in [("same", 1), ("other", 2)] {
        namespace
            .submit(&job(name, json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": name}}})))?;
        assert!(namespace.event(name, "ErrWorkloadCompose")?.contains("does not exist"));
        let spec =
            json!({"queueName": "main", "podSets": [{"count": count, "template": {"spec": objects::guaranteed(1)}}]});
        namespace.cluster.create(&namespace.path("workloads"), &kueue_object("Workload", name, spec))?;
    }
    namespace.running("same", 1)?;
    namespace.workload("other", "to be given up", |workload| true_reason(workload, "Finished") == Some("OutOfSync"))?;
    assert_eq!(namespace.workloads()?.len(), 2);
    assert_eq!(namespace.cluster.get(&namespace.job_path("other"))?["spec"]["suspend"], true);
    Ok(())
}

/// The shared cluster lists CronJob as an external framework, and this test plays its controller.
#[test]
fn a_child_job_runs_on_its_parents_quota() -> Result<()> {
    let namespace = shared_namespace("child", 0)?;
    let spec = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job("", json!({}))["spec"]}});
    let parent = json!({"metadata": {"name": "parent", "labels": {QUEUE_LABEL: "main"}}, "spec": spec});
    let parent = namespace.cluster.create("/apis/batch/v1/namespaces/child/cronjobs", &parent)?;
    let owners = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": "parent", "uid": parent["metadata"]["uid"], "controller": true}]);
    let spec = json!({"queueName": "main", "podSets": [{"template": {"spec": objects::guaranteed(1)}}]});
    let mut workload = kueue_object("Workload", "parent", spec);
    workload["metadata"]["ownerReferences"] = owners.clone();
    namespace.cluster.create(&namespace.path("workloads"), &workload)?;

    namespace.submit(&job("child", json!({"metadata": {"ownerReferences": owners}})))?;
    namespace.job("child", "to be held", |job| job["spec"]["suspend"] == true)?;
    namespace.set_quota(1)?;
    namespace.workload("parent", "to be admitted", |workload| true_reason(workload, "Admitted").is_some())?;
    namespace.edit("child", json!({"spec": {"suspend": false}}))?;
    namespace.set_pods("child", 1, json!({"phase": "Succeeded"}))?;
    assert_eq!(
        namespace.job("child", "to finish", |job| true_reason(job, "Complete").is_some())?["spec"]["suspend"],
        false
    );
    assert_eq!(namespace.workloads()?.len(), 1);
    Ok(())
}
