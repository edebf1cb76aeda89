//! Kinds other than Job, placed in a topology.

use super::fixture::*;
use super::operators::sample;
use crate::harness::*;
use crate::jobs::namespace::*;

/// A tenant whose flavor has a Topology with this level above the hosts.
fn tenant(name: &'static str, level: &str) -> Result<Tenant<'static>> {
    let (tenant, flavor) = (FIXTURE.tenant(name, 0)?, format!("{name}-placed"));
    let levels = json!({"levels": [{"nodeLabel": level}, {"nodeLabel": "kubernetes.io/hostname"}]});
    tenant.cluster.create(&format!("{KUEUE}/topologies"), &kueue_object("Topology", name, levels))?;
    let spec = json!({"nodeLabels": {"pool": "yard"}, "topologyName": name});
    tenant.cluster.create(&format!("{KUEUE}/resourceflavors"), &kueue_object("ResourceFlavor", &flavor, spec))?;
    tenant.edit_queue(json!({"resourceGroups": quota(&flavor, 99)}))?;
    Ok(tenant)
}

/// The domain of each pod, sorted.
fn domains(tenant: &Tenant, pods: usize, level: &str) -> Result<Vec<String>> {
    let domain = |pod: &Value| {
        let node = tenant.cluster.get(&objects::node(text(pod, "/spec/nodeName")))?;
        Ok(objects::text(&node["metadata"]["labels"][level]).to_owned())
    };
    let mut domains = tenant.settled(pods, 0)?.iter().map(domain).collect::<Result<Vec<_>>>()?;
    domains.sort();
    Ok(domains)
}

#[test]
fn an_mpi_jobs_launcher_and_workers_share_one_block() -> Result<()> {
    let tenant = tenant("block", BLOCK)?;
    let role = |replicas: u32, cpu: &str| {
        let mut template = annotated(template("Never"), "kueue.x-k8s.io/podset-required-topology", BLOCK);
        template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
        json!({"replicas": replicas, "template": annotated(template, "kueue.x-k8s.io/podset-group-name", "mpi")})
    };
    // No node holds two workers, so they need both nodes of a block, and the scheduler would put the launcher elsewhere.
    let job = |workers| {
        with(
            sample("MPIJob"),
            json!({"spec": {"mpiReplicaSpecs": {"Launcher": role(1, "1"), "Worker": role(workers, "9")}}}),
        )
    };
    let job = tenant.create(&job(3))?;
    assert!(tenant.waiting("sample")?["status"].to_string().contains(BLOCK));
    tenant.change(&job, json!({"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 2}}}}))?;
    let job = tenant.await_object(&job, "the job to start", |job| job["spec"]["runPolicy"]["suspend"] == false)?;

    // As the operator does: the launcher in a Job, and the workers as pods.
    let roles = &job["spec"]["mpiReplicaSpecs"];
    let launcher = json!({"metadata": {"name": "launcher"}, "spec": {"template": roles["Launcher"]["template"]}});
    tenant.submit(&owned_by(launcher, &job))?;
    for index in ["0", "1"] {
        let metadata =
            json!({"name": format!("worker-{index}"), "labels": {"training.kubeflow.org/replica-index": index}});
        let pod =
            with(roles["Worker"]["template"].clone(), json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        tenant.create(&owned_by(pod, &job))?;
    }
    let blocks = domains(&tenant, 3, BLOCK)?;
    assert_eq!(blocks[0], blocks[2]);
    tenant.cluster.delete(&tenant.url(&job))?;
    tenant.settled(0, 0).map(drop)
}

#[test]
fn a_deployment_is_spread_over_zones() -> Result<()> {
    let tenant = tenant("zones", ZONE)?;
    let spread = annotated(template("Always"), "berth.dev/spread-topology", ZONE);
    let web = tenant.create(&queued(replicated("Deployment", "web", 4, spread)))?;
    assert_eq!(domains(&tenant, 4, ZONE)?, ["0", "0", "1", "1"]);
    tenant.change(&web, json!({"spec": {"replicas": 6}}))?;
    assert_eq!(domains(&tenant, 6, ZONE)?, ["0", "0", "0", "1", "1", "1"]);
    Ok(())
}
