//! The WorkloadPriorityClass `default`. It concerns every job, so this has a cluster of its own.

use crate::harness::{self, *};
use crate::jobs::namespace::*;
use crate::kinds::fixture::{pod, queued, replicated, template};
use crate::placement::fixture::metric;

const CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";

#[test]
fn new_queued_jobs_that_name_no_class_get_the_default() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.start_berth("integrations: {frameworks: [batch/job, pod, deployment]}")?;
    let namespace = TestNamespace::new(&cluster, "classes", 4)?;
    let class_of = |object: &Value| object["metadata"]["labels"][CLASS_LABEL].as_str().map(String::from);
    let try_job = |change| cluster.create(&format!("{}?dryRun=All", objects::jobs("classes")), &job("job", change));
    let deployments = "/apis/apps/v1/namespaces/classes/deployments";
    let web = |name| queued(replicated("Deployment", name, 1, template("Always")));
    cluster.create(deployments, &web("old"))?;
    assert_eq!(class_of(&try_job(json!({}))?), None);

    let class = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "default"}, "value": 7});
    cluster.create(&format!("{KUEUE}/workloadpriorityclasses"), &class)?;
    cluster.wait_until("the default", || Ok(class_of(&try_job(json!({}))?).as_deref() == Some("default")))?;
    assert_eq!(class_of(&try_job(json!({"metadata": {"labels": {CLASS_LABEL: "own"}}}))?).as_deref(), Some("own"));
    assert_eq!(class_of(&try_job(json!({"metadata": {"labels": {QUEUE_LABEL: null}}}))?), None);

    // Replacing a Deployment with its own manifest must neither fail nor change its pods.
    cluster.create(deployments, &web("new"))?;
    for (name, expected) in [("old", None), ("new", Some("default".to_owned()))] {
        let replaced = cluster.replace(&format!("{deployments}/{name}"), &web(name))?;
        assert_eq!([class_of(&replaced), class_of(&replaced["spec"]["template"])], [expected.clone(), expected]);
    }

    cluster.create("/api/v1/namespaces/classes/pods", &pod("alone"))?;
    let labels = r#"cluster_queue="classes",name="kueue.x-k8s.io/admission",is_group="false""#;
    let removals = || metric(&berth, "kueue_pod_scheduling_gate_removal_seconds_count", labels);
    cluster.wait_until("the pod to be ungated", || Ok(removals()? == 1.0))?;
    assert_eq!(namespace.workloads()?[0]["spec"]["priority"], 7);
    Ok(())
}
