//! What a queued parent makes runs on the parent's quota, and within it.

use super::fixture::*;
use super::operators::sample;
use crate::harness::*;
use crate::jobs::namespace::*;
use crate::webhooks::warnings;

/// Waits for this many pods to run, and for one more to be refused.
fn one_too_many(tenant: &Tenant, admitted: usize) -> Result<()> {
    tenant.cluster.wait_until("the admitted pods and a refusal", || {
        let pods = tenant.pods()?;
        assert!(
            pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count() <= admitted
                && !pods.iter().any(is_gated)
        );
        let refusal =
            |pod| objects::condition(pod, "PodScheduled").is_some_and(|it| text(it, "/message").contains("berth"));
        Ok(pods.iter().filter(|pod| is_running(pod)).count() == admitted && pods.iter().any(refusal))
    })?;
    assert_eq!(tenant.workloads()?.len(), 1);
    Ok(())
}

#[test]
fn the_jobs_of_a_train_jobs_job_set_share_its_count() -> Result<()> {
    let tenant = FIXTURE.tenant("nested", 1)?;
    assert!(warnings(tenant.cluster, "nested", &sample("TrainJob"))?.contains("this runtime does not exist"));
    tenant.create(&sample("TrainingRuntime"))?;
    let train = tenant.create(&sample("TrainJob"))?;
    let train = tenant.await_object(&train, "the job to start", |job| job["spec"]["suspend"] == false)?;
    let set = tenant.create(&owned_by(sample("JobSet"), &train))?;
    assert!(set["spec"]["suspend"].is_null());
    let added = &train["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][1];
    let template = queued(with(template("Never"), added["template"]["spec"]["template"].clone()));
    for name in ["one", "two"] {
        let job = json!({"metadata": {"name": name}, "spec": {"parallelism": 2, "template": template}});
        tenant.submit(&owned_by(queued(job), &set))?;
    }
    one_too_many(&tenant, 3)?;
    assert!(tenant.event("sample", "OverAdmittedCount")?.contains("holds quota for 3 pods"));
    let mut why = tenant.cluster.workspace().local_command(BERTH);
    why.args(["why", "trainjob/sample", "-n", "nested", "--kubeconfig"]).arg(tenant.cluster.kubeconfig());
    let said = String::from_utf8(why.output()?.stdout)?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(said.contains("is one more than the job was admitted for"), "{said}");
    tenant.set_active("sample", false)?;
    tenant.settled(0, 0).map(drop)
}

#[test]
fn a_wrapped_deployment_runs_on_its_wrappers_quota() -> Result<()> {
    let tenant = FIXTURE.tenant("wrapped", 1)?;
    let web = queued(replicated("Deployment", "web", 2, queued(template("Always"))));
    let wrapper = tenant.create(&with(sample("AppWrapper"), json!({"spec": {"components": [{"template": web}]}})))?;
    let wrapper = tenant.await_object(&wrapper, "the job to start", |job| job["spec"]["suspend"] == false)?;
    let info = &wrapper["spec"]["components"][0]["podSetInfos"][0];
    let marks = json!({"metadata": {"labels": info["labels"], "annotations": info["annotations"]}});
    tenant.create(&owned_by(with(web, json!({"spec": {"replicas": 3, "template": marks}})), &wrapper))?;
    one_too_many(&tenant, 2)
}

/// KubeRay never changes a cluster's `suspend`, and makes a cluster again if it is gone.
#[test]
fn a_ray_services_cluster_is_deleted_to_start_upgrade_or_stop_it() -> Result<()> {
    let tenant = FIXTURE.tenant("ray-upgrade", 0)?;
    let service = tenant.create(&sample("RayService"))?;
    let make_cluster = |name: &str| {
        let spec = tenant.cluster.get(&tenant.url(&service))?["spec"]["rayClusterConfig"].take();
        tenant
            .create(&owned_by(with(sample("RayCluster"), json!({"metadata": {"name": name}, "spec": spec})), &service))
    };
    let exists = |cluster: &Value| anyhow::Ok(tenant.cluster.find(&tenant.url(cluster))?.is_some());
    let goes = |cluster: &Value, why: &str| {
        tenant.cluster.wait_until("the cluster to go", || Ok(!exists(cluster)?))?;
        assert!(tenant.event(name_of(cluster), "Deleted")?.contains(why));
        anyhow::Ok(())
    };
    let set_clusters = |active: &str, pending: &str| {
        let [active, pending] = [active, pending].map(|name| json!({"rayClusterName": name}));
        tenant.set_status(&service, &json!({"activeServiceStatus": active, "pendingServiceStatus": pending}))
    };

    let suspended = make_cluster("suspended")?;
    tenant.waiting("sample")?;
    assert!(exists(&suspended)?);
    tenant.set_quota(1)?;
    goes(&suspended, "was started")?;

    let old = make_cluster("old")?;
    set_clusters("old", "")?;
    let new = make_cluster("new")?;
    assert!(exists(&old)?);
    set_clusters("old", "new")?;
    goes(&old, "is upgraded")?;
    set_clusters("new", "")?;
    assert!(exists(&new)?);

    tenant.set_active("sample", false)?;
    goes(&new, "was stopped")?;
    tenant.uses("300m")?;
    set_clusters("new", "next")?;
    tenant.uses("0")
}

#[test]
fn what_a_kind_cannot_have_in_a_queue_is_refused_by_name() -> Result<()> {
    let tenant = FIXTURE.tenant("unfit", 1)?;
    for (kind, change, expected) in [
        ("MPIJob", annotated(json!({}), "kueue.x-k8s.io/elastic-job", "true"), "can be an elastic job"),
        ("RayCluster", json!({"spec": {"enableInTreeAutoscaling": true}}), "spec.enableInTreeAutoscaling"),
        ("MPIJob", json!({"spec": {"mpiReplicaSpecs": {"Worker": {"template": null}}}}), "Worker.template"),
    ] {
        assert_refused(tenant.create(&with(sample(kind), change)), expected);
    }
    let on_shared_cluster = json!({"spec": {"rayClusterSpec": null, "clusterSelector": {"ray.io/cluster": "shared"}}});
    assert!(tenant.create(&with(sample("RayJob"), on_shared_cluster))?["spec"]["suspend"].is_null());
    Ok(())
}
