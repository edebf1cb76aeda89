//! `simulate` of a snapshot and a change, against what the server does with that change.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::harness::objects::{condition, text};

const STEPS: i32 = 7;

type Evictions = BTreeMap<String, u64>;

/// The outcome for a snapshot of this moment and the objects.
fn predict(fixture: &ClusterFixture, objects: &[Value], ending: &str) -> Result<Value> {
    let [snapshot, change] = ["snapshot", "change"].map(|it| format!("{}-{it}.{ending}", fixture.name));
    run(fixture, &["snapshot", &snapshot])?;
    let saved = std::fs::read_to_string(fixture.workspace().directory().join(&snapshot))?;
    assert!(!saved.contains("hunter2") && !saved.contains("PASSWORD"));
    std::fs::write(fixture.workspace().directory().join(&change), list(objects))?;
    Ok(serde_json::from_str(&run(fixture, &["simulate", &snapshot, &change, "-o", "json"])?)?)
}

fn rows<'a>(fixture: &'a ClusterFixture, outcome: &'a Value) -> impl Iterator<Item = (String, &'a Value)> {
    let own = outcome["jobs"].as_array().unwrap().iter().filter(|row| row["namespace"] == *fixture.name);
    own.map(|row| (text(&row["job"]).replace("Job/", ""), row))
}

/// The jobs that run, and how often each has been evicted; once every job is admitted or has a reason why not.
fn stable_state(fixture: &ClusterFixture, jobs: usize) -> Result<Option<(BTreeSet<String>, Evictions)>> {
    let workloads = fixture.list(&format!("{KUEUE}/namespaces/{}/workloads", fixture.name))?;
    let (mut running, mut evictions) = (BTreeSet::new(), BTreeMap::new());
    for workload in &workloads {
        let (job, holds) = (text(&workload["metadata"]["ownerReferences"][0]["name"]).to_owned(), |kind| {
            condition(workload, kind).map(|it| it["status"] == "True")
        });
        match holds("QuotaReserved") {
            Some(true) if holds("Evicted") != Some(true) => _ = running.insert(job.clone()),
            Some(false) => {}
            _ => return Ok(None),
        }
        evictions
            .extend(workload["status"]["schedulingStats"]["evictions"][0]["count"].as_u64().map(|count| (job, count)));
    }
    Ok((workloads.len() == jobs).then_some((running, evictions)))
}

/// Returns how many jobs were admitted, preempted and left waiting.
fn run_scenario(seed: u64) -> Result<[usize; 3]> {
    let (fixture, mut random) = (new_fixture(&format!("seed-{seed}"), [])?, fastrand::Rng::with_seed(seed));
    let names = ["a", "b"].map(|it| format!("{}-{it}", fixture.name));
    let policy = json!({"cohortName": fixture.name, "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}});
    fixture.apply(&list(
        &names.iter().flat_map(|name| queue(&fixture, name, random.u32(3..7), policy.clone())).collect::<Vec<_>>(),
    ))?;
    let (mut jobs, mut running, mut evictions, mut seen) = (0, BTreeSet::new(), BTreeMap::new(), [0; 3]);
    for step in 0..STEPS {
        let name = &names[random.usize(..2)];
        let change = if step == STEPS - 1 {
            queue(&fixture, name, 12, policy.clone())
        } else {
            // No two jobs have one priority: a snapshot does not keep the order of events within a second.
            let (class, value) = (format!("{}-{step}", fixture.name), random.i32(0..9) * STEPS + step);
            fixture.apply(
                &with(
                    kueue_object("WorkloadPriorityClass", &class, Value::Null),
                    json!({"spec": null, "value": value}),
                )
                .to_string(),
            )?;
            jobs += 1;
            let job = job(&fixture, &format!("job-{step}"), name, 1, random.u32(2..6));
            vec![with(job, json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": class}}}))]
        };
        let outcome = predict(&fixture, &change, if seed.is_multiple_of(2) { "json" } else { "yaml" })?;
        for (job, row) in rows(&fixture, &outcome) {
            if row["preemptedBy"].is_string() {
                *evictions.entry(job.clone()).or_default() += 1;
            }
            _ = if row["verdict"] == "admitted" { running.insert(job) } else { running.remove(&job) };
            seen[["admitted", "preempted"].iter().position(|it| row["verdict"] == *it).unwrap_or(2)] += 1;
        }
        fixture.apply(&list(&change))?;
        let (expected, mut last) = (Some((running.clone(), evictions.clone())), None);
        let agreed = fixture.wait_until("the server to do as predicted", || {
            last = stable_state(&fixture, jobs)?;
            Ok(last == expected)
        });
        agreed.with_context(|| format!("seed {seed}, step {step}: {last:?}, and not {expected:?}"))?;
    }
    Ok(seen)
}

#[test]
fn on_seeded_scenarios_the_server_admits_and_preempts_as_predicted() -> Result<()> {
    let seeds = std::env::var("BERTH_SEEDS").map_or(Ok(3), |count| count.parse())?;
    let seen = (0..seeds).map(run_scenario).collect::<Result<Vec<_>>>()?;
    let totals = [0, 1, 2].map(|verdict| seen.iter().map(|counts| counts[verdict]).sum::<usize>());
    eprintln!("admitted, preempted and waiting: {totals:?}");
    assert!(totals.iter().all(|count| *count >= 2), "the scenarios are too tame: {totals:?}");
    Ok(())
}

#[test]
fn pods_land_on_the_numa_nodes_that_were_predicted() -> Result<()> {
    let fixture = new_fixture("landing", [NodeSpec::small("landing-1")])?;
    fixture.apply(&list(&queue(&fixture, "landing", 30, json!({}))))?;
    fixture.wait_until("the node to take pods", || {
        Ok(fixture.nodes[0].object()?["spec"]["taints"].is_null() && fixture.agents[0].report().is_ok())
    })?;
    for (index, (size, numa)) in [(4, Some("0")), (6, Some("1")), (4, None), (3, Some("0"))].into_iter().enumerate() {
        let job = job(&fixture, &format!("job-{index}"), "landing", 1, size);
        let outcome = predict(&fixture, std::slice::from_ref(&job), "json")?;
        let placement = &rows(&fixture, &outcome).next().unwrap().1["pods"][0];
        assert_eq!(placement["numaNodes"][0].as_u64().map(|id| id.to_string()).as_deref(), numa, "{outcome:#}");
        fixture.apply(&job.to_string())?;
        let pod = fixture.wait_for("its pod", || {
            Ok(fixture.pods()?.into_iter().find(|pod| pod["metadata"]["labels"]["job-name"] == job["metadata"]["name"]))
        })?;
        if numa.is_none() {
            fixture.await_event(&pod, text(&placement["why"]).split_once(", ").unwrap().1)?;
            continue;
        }
        let held = fixture.wait_for("the kubelet's report", || {
            Ok(fixture.agents[0].report()?["spec"]["pods"]
                .get(text(&pod["metadata"]["uid"]))
                .filter(|it| it["state"] == "Admitted")
                .cloned())
        })?;
        let first_cpu: u64 = text(&held["containers"]["app"]["cpus"]).split(['-', ',']).next().unwrap().parse()?;
        assert_eq!((&placement["node"], &placement["numaNodes"]), (&json!("landing-1"), &json!([first_cpu / 8])));
    }
    Ok(())
}
