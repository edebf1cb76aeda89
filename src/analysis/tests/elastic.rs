//! What the tools say of an elastic job.

use serde_json::{Value, json};

use super::{gang, input, job, queue, racks, with};
use crate::analysis::cluster::Simulation;
use crate::analysis::explain::explain;
use crate::analysis::jobs::{SubmitResult, submissions};
use crate::analysis::lookup::workloads_of;
use crate::analysis::overview::{WorkloadFilter, list_workloads};
use crate::analysis::simulate::{SimulatedState, simulate};
use crate::analysis::{ClusterModel, JobStatus, ManifestKey};
use crate::api::config::Config;
use crate::jobs::validation::unavailable;
use crate::model::NamespacedName;
use crate::placement::inspect::NodeChoice;

fn elastic(job: Value) -> Value {
    with(job, json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}}))
}

/// The cluster after each of these manifests of one job has been applied.
fn resized(setup: &[Value], sizes: impl IntoIterator<Item = Value>) -> ClusterModel {
    let mut simulation = Simulation::new(input(setup).cluster);
    for (uid, manifest) in sizes.into_iter().enumerate() {
        // A manifest with the UID of a job that has a Workload is taken for that job as it is.
        let manifest = with(manifest, json!({"metadata": {"uid": uid.to_string()}}));
        let jobs = input(&[elastic(manifest)]).jobs;
        let Some((job, SubmitResult::Queued(workloads))) = submissions(&simulation.cluster, &jobs).pop() else {
            panic!()
        };
        if simulation.resize_job(&job.key, &workloads[0]).is_none() {
            simulation.submit(workloads[0].clone());
        }
        simulation.start_pods(NodeChoice::BestScore, None);
    }
    simulation.cluster
}

#[test]
fn a_job_that_waits_to_grow_is_shown_as_running_and_as_waiting_and_its_past_slices_are_not() {
    let setup = [queue("main", 10, json!({})), super::node("a1", "a"), vec![job("other", "main", 1, 1)]].concat();
    let mut cluster = resized(&setup, [2, 4, 3, 12].map(|pods| job("j", "main", pods, 1)));
    let snapshot = cluster.snapshot();
    let rows = list_workloads(&snapshot, &WorkloadFilter::default(), 0, 9).rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.status)), [JobStatus::Waiting, JobStatus::Running]);
    let start =
        format!("The job is admitted for 3 pods under Workload {}, and waits to grow to 12. It can", rows[1].workload);
    assert!(rows[0].message.starts_with(&start), "{}", rows[0].message);

    let found = workloads_of(snapshot.store(), &[ManifestKey::new("batch/v1", "Job", "team", "j")], None);
    let [mut waiting, running] = <[_; 2]>::try_from(found).unwrap().map(|key| explain(&snapshot, &key, None).unwrap());
    assert_eq!(waiting.message, rows[0].message);
    let nodes = waiting.stages.iter().find(|stage| stage.name == "Nodes").unwrap();
    assert_eq!(nodes.text, "1 of 1 node could take one of its pods now", "{:?}", nodes.details);
    let key = NamespacedName { namespace: "team".into(), name: rows[0].workload.clone() };
    waiting.add_suggestions(super::suggestions_for(&snapshot, &key).unwrap());
    let suggestions = Vec::from_iter(waiting.remedies.iter().map(|it| it.text.as_str())).join(" ");
    assert!(suggestions.contains("in ClusterQueue main to 12."), "{suggestions}");
    let text = |name| running.stages.iter().find(|stage| stage.name == name).unwrap().text.as_str();
    assert_eq!([text("Quota"), text("Nodes")], ["holds 3 cpu, 3Gi memory", "3 of 3 pods placed"]);
}

#[test]
fn simulate_resizes_an_elastic_job_and_places_only_its_new_pods() {
    let cluster = resized(&racks(), [gang("j", 3)]);
    let stored = |it: &crate::analysis::RawManifest| with(json!({"metadata": {"uid": it.key.to_string()}}), it.value());
    let before: Vec<_> = cluster.store().objects().values().map(stored).collect();
    for (pods, verdict, placed) in
        [(4, SimulatedState::Admitted, 1), (5, SimulatedState::Never, 0), (2, SimulatedState::Admitted, 0)]
    {
        let report = simulate(input(&[before.clone(), vec![elastic(gang("j", pods))]].concat()));
        let [row] = &report.jobs[..] else { panic!("{pods}: {:?}", report.jobs) };
        let nodes: Vec<_> = row.pods.iter().flat_map(|it| vec![it.node.as_deref(); it.count]).collect();
        assert_eq!((row.verdict, nodes), (verdict, vec![Some("b2"); placed]), "{pods}: {row:?}");
    }
}

#[test]
fn an_elastic_job_that_the_configuration_rules_out_is_refused_by_name() {
    let ray_job = json!({"kind": "RayJob", "spec": {}});
    for (fields, job, expected) in [
        ("", gang("j", 1), ""),
        (
            "featureGates: {ElasticJobsViaWorkloadSlices: false}",
            job("j", "main", 1, 1),
            "ElasticJobsViaWorkloadSlices is off",
        ),
        ("featureGates: {ElasticJobsViaWorkloadSlicesWithTAS: false}", job("j", "main", 1, 1), ""),
        ("featureGates: {ElasticJobsViaWorkloadSlicesWithTAS: false}", gang("j", 1), "WithTAS is off"),
        ("integrations: {frameworks: [ray.io/rayjob]}", ray_job, "ray.io/raycluster"),
    ] {
        let text = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{fields}");
        let config = Config::parse(&text).unwrap().0;
        assert!(unavailable(&job, &config).is_empty());
        let problems = unavailable(&elastic(job), &config).to_string();
        assert!(problems.contains(expected) && problems.is_empty() == expected.is_empty(), "{fields}: {problems}");
    }
}
