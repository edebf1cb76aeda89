//! Quota holds for what is bound, whatever a tenant does with ordinary rights on Jobs and Pods.

mod fixture;

use self::fixture::{CHARGED_TO, Tenant, burstable, owned_by, refusal};
use crate::harness::*;
use crate::placement::fixture::metric;

const BEYOND: &str = "cpu beyond the quota that its job holds for it";

/// Fields of a Job whose pod, once deleted, runs on until the test ends it.
fn slow_to_stop() -> Value {
    let metadata = json!({"annotations": {objects::STOP_SECONDS: "3600"}});
    json!({"spec": {"template": {"metadata": metadata, "spec": {"terminationGracePeriodSeconds": 300_000}}}})
}

#[test]
fn a_pod_is_judged_by_its_own_size_and_a_sidecar_runs_on_a_full_queue() -> Result<()> {
    let tenant = Tenant::new("sizes", 2)?;
    // The Job's own pod stays behind a gate, which leaves its place to others.
    let gated = with(burstable("2"), json!({"schedulingGates": [{"name": "example.com/later"}]}));
    let job = tenant.submit("small", gated, json!({}))?;
    tenant.await_pod("small", "created", |_| true)?;
    let create_child =
        |name, spec| tenant.create(&objects::jobs(tenant.name), &with(objects::job(name, "", spec), owned_by(&job)));
    create_child("child", burstable("50"))?;
    tenant.await_refusal("child", &format!("48 {BEYOND}"))?;
    for class in ["", "system-node-critical"] {
        let direct = with(burstable("50"), json!({"nodeName": "large", "priorityClassName": class}));
        let direct = with(objects::pod("direct", direct), owned_by(&job));
        assert!(refusal(tenant.create(&objects::pods(tenant.name), &direct)).contains(BEYOND), "{class}");
    }
    // This pod is too large while it names the Job, and has no owner once the Job's controller has disowned it.
    tenant.create(&objects::pods(tenant.name), &with(objects::pod("large", burstable("50")), owned_by(&job)))?;
    tenant.await_refusal("large", "No node can take this pod")?;
    tenant.await_status("2", 1, 0)?;

    let requests = json!({"cpu": "500m", "memory": "128Mi"});
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "resources": {"requests": requests}});
    create_child("meshed", with(burstable("2"), json!({"initContainers": [sidecar]})))?;
    tenant.running("meshed")?;
    tenant.await_status("2500m", 1, 0)
}

#[test]
fn a_job_that_is_being_deleted_vouches_for_a_cleanup_and_no_more() -> Result<()> {
    let tenant = Tenant::new("deleted", 2)?;
    tenant.submit("full", burstable("2"), json!({}))?;
    tenant.running("full")?;
    let deleted =
        tenant.submit("deleted", burstable("1"), json!({"metadata": {"finalizers": ["example.com/keep"]}}))?;
    tenant.delete(&tenant.job_path(&deleted))?;
    for (name, cpus) in [("large", "50"), ("cleanup", "200m")] {
        tenant
            .create(&objects::jobs(tenant.name), &with(objects::job(name, "", burstable(cpus)), owned_by(&deleted)))?;
    }
    let cleanup = tenant.running("cleanup")?;
    tenant.await_refusal("large", &format!("50 {BEYOND}"))?;
    tenant.await_status("2200m", 1, 0)?;
    tenant.node.finish_pod(&cleanup, 0)?;
    tenant.await_status("2", 1, 0)?;

    // An owner that is not the controller keeps the pod from being queued itself, and vouches for nothing.
    let mut loose = with(objects::pod("loose", burstable("50")), owned_by(&deleted));
    loose["metadata"]["ownerReferences"][0]["controller"] = false.into();
    tenant.create(&objects::pods(tenant.name), &loose)?;
    tenant.await_refusal("loose", "belongs to no queued job")
}

#[test]
fn critical_priority_and_a_long_grace_period_gain_nothing() -> Result<()> {
    let tenant = Tenant::new("critical", 2)?;
    let critical = |cpus| with(burstable(cpus), json!({"priorityClassName": "system-node-critical"}));
    let waiting = tenant.submit("waiting", critical("20"), slow_to_stop())?;
    for _ in 0..3 {
        tenant.patch(&tenant.job_path(&waiting), &json!({"spec": {"suspend": false}}))?;
        tenant.admin.wait_until("berth to suspend it", || {
            Ok(tenant.get(&tenant.job_path(&waiting))?["spec"]["suspend"] == true)
        })?;
    }
    // The Job's controller may lose that race each time, so these stand for a pod of one that it wins.
    let pod = |spec| with(objects::pod("early", spec), owned_by(&waiting));
    let direct = pod(with(critical("20"), json!({"nodeName": "large"})));
    assert!(refusal(tenant.create(&objects::pods(tenant.name), &direct)).contains("admitted"));
    tenant.create(&objects::pods(tenant.name), &pod(critical("20")))?;
    tenant.await_refusal("early", "No node can take this pod")?;
    let bare =
        tenant.create(&format!("{}?dryRun=All", objects::pods(tenant.name)), &objects::pod("bare", critical("20")))?;
    assert_eq!(bare["spec"]["schedulingGates"][0]["name"], "kueue.x-k8s.io/admission");
    assert!(tenant.list(&objects::pods(tenant.name))?.iter().all(|pod| pod["spec"]["nodeName"].is_null()));

    // An admitted one runs, and is charged for as long as it takes to stop.
    let admitted = tenant.submit("admitted", critical("2"), slow_to_stop())?;
    let slow = tenant.running("admitted")?;
    tenant.submit("next", burstable("1"), json!({}))?;
    tenant.delete(&tenant.job_path(&admitted))?;
    tenant.await_pod("admitted", "terminating", |pod| pod["metadata"]["deletionTimestamp"].is_string())?;
    tenant.await_status("2", 0, 2)?;
    tenant.force_delete(&objects::pod_path(&slow))?;
    tenant.running("next").map(drop)
}

#[test]
fn a_preemptor_starts_when_its_victims_pod_is_gone_and_evicts_no_other() -> Result<()> {
    let tenant = Tenant::new("preempted", 2)?;
    let preempts = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    tenant.admin.patch(&format!("{KUEUE}/clusterqueues/preempted"), &preempts)?;
    let class = with(kueue_object("WorkloadPriorityClass", "urgent", Value::Null), json!({"spec": null, "value": 9}));
    tenant.admin.create(&format!("{KUEUE}/workloadpriorityclasses"), &class)?;
    tenant.submit("older", burstable("1"), json!({}))?;
    let older = tenant.running("older")?;
    tenant.submit("victim", burstable("1"), slow_to_stop())?;
    let victim = tenant.running("victim")?;
    tenant.submit(
        "urgent",
        burstable("1"),
        json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "urgent"}}}),
    )?;
    tenant.await_status("2", 1, 2)?;
    tenant.force_delete(&objects::pod_path(&victim))?;
    tenant.running("urgent")?;
    assert_eq!(name_of(&tenant.running("older")?), name_of(&older));

    // A pod that has lost its job can still be preempted.
    tenant.orphan("older")?;
    tenant.await_status("2", 1, 1)?;
    tenant.submit(
        "again",
        burstable("1"),
        json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "urgent"}}}),
    )?;
    tenant.running("again")?;
    let left = tenant.find(&objects::pod_path(&older))?;
    assert!(left.is_none_or(|pod| pod["status"]["phase"] != "Running"));
    Ok(())
}

#[test]
fn orphans_stay_charged_whatever_is_done_to_them_and_across_a_restart() -> Result<()> {
    let mut tenant = Tenant::new("orphans", 2)?;
    tenant.submit("first", burstable("2"), json!({}))?;
    let orphan = tenant.running("first")?;
    let second = tenant.submit("second", burstable("2"), json!({}))?;
    tenant.orphan("first")?;
    tenant.await_status("2", 0, 1)?;
    let why = tenant.ask_berth(&["why", "job/second"])?;
    assert!(why.contains("2 cpu is charged to pods that outlive"), "{why}");

    let path = objects::pod_path(&orphan);
    tenant.restart_berth(|tenant| {
        tenant
            .patch(&path, &json!({"metadata": {"labels": null, "annotations": {"kueue.x-k8s.io/workload": null}}}))?;
        for record in [Value::Null, json!("{}")] {
            let forged = tenant.patch(&path, &json!({"metadata": {"annotations": {CHARGED_TO: record}}}));
            assert!(refusal(forged).contains("leave it as it is"));
        }
        let direct = with(burstable("50"), json!({"nodeName": "large", "priorityClassName": "system-node-critical"}));
        let direct = with(objects::pod("direct", direct), owned_by(&second));
        assert!(refusal(tenant.create(&objects::pods(tenant.name), &direct)).contains("managed-critical.gate"));
        tenant.admin.create("/api/v1/namespaces", &objects::namespace("network"))?;
        let plugin = tenant.admin.create(&objects::pods("network"), &objects::pod("plugin", burstable("1")))?;
        assert!(plugin["spec"]["schedulingGates"].is_null());
        Ok(())
    })?;
    tenant.submit("third", burstable("2"), json!({}))?;
    tenant.await_status("2", 0, 2)?;
    let labels = "cluster_queue=\"orphans\",cohort=\"\",flavor=\"orphans\",resource=\"cpu\"";
    assert_eq!(metric(tenant.berth, "kueue_cluster_queue_resource_usage", labels)?, 2.0);
    tenant.node.finish_pod(&orphan, 0)?;
    tenant.running("second").map(drop)
}

/// On a Node without a kubelet: the sandbox's kubelets have no pod cgroups, and crash when they carry out a resize.
#[test]
fn shrinking_kills_nothing_and_frees_quota_and_growth_is_charged_if_it_fits() -> Result<()> {
    let mut tenant = Tenant::new("resizes", 4)?;
    let (site, room) = (json!({"site": "resizes"}), json!({"cpu": "128", "memory": "64Gi", "pods": "110"}));
    let spec = json!({"taints": [{"key": "example.com/no-kubelet", "effect": "NoSchedule"}]});
    let status = json!({"capacity": room, "allocatable": room});
    let node = json!({"metadata": {"name": "resizes", "labels": site}, "spec": spec, "status": status});
    tenant.admin.create("/api/v1/nodes", &node)?;
    let burstable =
        |cpus| with(burstable(cpus), json!({"nodeSelector": site, "tolerations": [{"operator": "Exists"}]}));
    let (queue, app) = (json!({"kueue.x-k8s.io/queue-name": "main"}), json!({"app": "served"}));
    let pod = objects::pod("lone", burstable("2"));
    let template =
        json!({"metadata": {"labels": app}, "spec": with(pod["spec"].clone(), json!({"restartPolicy": null}))});
    let spec = json!({"selector": {"matchLabels": app}, "template": template});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "served", "labels": queue}, "spec": spec});
    tenant.create("/apis/apps/v1/namespaces/resizes/deployments", &deployment)?;
    tenant.create(&objects::pods(tenant.name), &with(pod, json!({"metadata": {"labels": queue}})))?;
    let shrunk = [tenant.bound("served")?, tenant.bound("lone")?];
    tenant.submit("job", burstable("1"), json!({}))?;
    tenant.await_status("4", 2, 1)?;
    for pod in &shrunk {
        tenant.resize(pod, "1")?;
    }
    let of_job = tenant.bound("job")?;
    tenant.await_status("3", 3, 0)?;

    for (cpus, beyond) in [("50", 49), ("3", 2)] {
        let message = refusal(tenant.resize(&of_job, cpus));
        assert!(message.contains(&format!("{beyond} {BEYOND}, and ClusterQueue resizes has 1 free")), "{message}");
    }
    tenant.resize(&of_job, "2")?;
    tenant.await_status("4", 3, 0)?;
    assert!(refusal(tenant.resize(&shrunk[1], "2")).contains("has 0 free"));
    for (pod, prefix) in shrunk.iter().zip(["served", "lone"]) {
        assert_eq!(tenant.bound(prefix)?["metadata"]["uid"], pod["metadata"]["uid"]);
    }
    tenant.restart_berth(|tenant| {
        assert!(refusal(tenant.resize(&of_job, "50")).contains("resize.berth.dev"));
        Ok(())
    })?;
    assert!(refusal(tenant.resize(&of_job, "3")).contains("has 0 free"));
    Ok(())
}
