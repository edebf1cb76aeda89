//! Ray's kinds. The test edits a RayCluster as the autoscaler does, and no pods are made.

use super::*;
use crate::jobs::validation::validate_create;

fn cluster_spec(workers: [u32; 2]) -> Value {
    let group = |name, replicas| json!({"groupName": name, "replicas": replicas, "template": template()});
    let groups = [group("one", workers[0]), group("two", workers[1])];
    json!({"enableInTreeAutoscaling": true, "headGroupSpec": {"template": template()}, "workerGroupSpecs": groups})
}

fn ray(kind: &str) -> Value {
    let cluster = cluster_spec([2, 0]);
    let suspended = with(cluster.clone(), json!({"suspend": true}));
    let spec = match kind {
        "RayCluster" => suspended,
        "RayService" => json!({"rayClusterConfig": suspended}),
        _ => {
            json!({"suspend": true, "shutdownAfterJobFinishes": true, "submissionMode": "HTTPMode", "rayClusterSpec": cluster})
        }
    };
    elastic(kind, "j", 1, spec)
}

fn autoscale(world: &mut World, cluster: &str, workers: [u32; 2]) -> String {
    for (group, replicas) in workers.into_iter().enumerate() {
        world.jobs.get_mut(cluster).unwrap()["spec"]["workerGroupSpecs"][group]["replicas"] = json!(replicas);
    }
    world.settle();
    world.state("j").replace(" 0 run, 0 wait;", "")
}

#[test]
fn each_kind_follows_the_cluster_that_the_autoscaler_resizes() {
    for (kind, status) in [
        ("RayCluster", Value::Null),
        ("RayJob", json!({"rayClusterName": "child"})),
        ("RayService", json!({"activeServiceStatus": {"rayClusterName": "child"}})),
    ] {
        let mut world = World::with_quota(10);
        world.submit(ray(kind));
        let cluster = if status.is_null() { "j" } else { "child" };
        if !status.is_null() {
            let owner = json!({"apiVersion": "ray.io/v1", "kind": kind, "name": "j", "uid": "j", "controller": true});
            let child = elastic("RayCluster", "child", 1, cluster_spec([2, 0]));
            world.put_job(with(child, json!({"metadata": {"ownerReferences": [owner]}})));
            world.edit_job("j", json!({"status": status}));
        }
        // The autoscaler's own container takes half a CPU.
        assert_eq!(autoscale(&mut world, cluster, [2, 0]), "1+2+0 admitted; usage 4", "{kind}");
        assert_eq!(autoscale(&mut world, cluster, [1, 9]), "1+1+0 admitted, 1+1+9 pending; usage 3", "{kind}");
        assert_eq!(autoscale(&mut world, cluster, [1, 7]), "1+1+0 replaced, 1+1+7 admitted; usage 10", "{kind}");
        // After a restart, the child may be listed later than its owner.
        world.jobs.remove("child");
        world.settle();
        assert_eq!((world.usage(), world.stops), (10, 0), "{kind}");
    }
}

#[test]
fn only_an_elastic_job_may_have_the_autoscaler() {
    let world = World::with_quota(1);
    for kind in ["RayCluster", "RayJob", "RayService"] {
        let problems =
            |job: Value| validate_create(world.scope.integrations.of_object(&job).unwrap(), &job, None).to_string();
        assert_eq!(problems(ray(kind)), "", "{kind}");
        for annotations in [Value::Null, json!({annotation::ELASTIC_JOB: null, "other": "x"})] {
            let problem = problems(with(ray(kind), json!({"metadata": {"annotations": annotations}})));
            assert!(problem.contains("enableInTreeAutoscaling: only an elastic job"), "{kind}: {problem}");
        }
    }
}

#[test]
fn a_cluster_is_ready_once_its_admitted_pods_are() {
    let mut world = World::with_quota(10);
    world.submit(ray("RayCluster"));
    autoscale(&mut world, "j", [20, 0]);
    for (workers, expected) in [(1, false), (2, true)] {
        let head = json!([{"type": "HeadPodReady", "status": "True"}]);
        world.edit_job("j", json!({"status": {"readyWorkerReplicas": workers, "conditions": head}}));
        world.settle();
        assert_eq!(world.slices("j")[0].status.conditions.is_true(condition::PODS_READY), expected);
    }
}
