//! The scenarios in `examples/queueing`, run as their comments say.

use super::{SHARED, await_queue};
use crate::harness::objects::{jobs, text};
use crate::harness::*;

fn kubectl(verb: &str, file: &str, times: usize) -> Result<()> {
    // Two examples share a flavor, and kubectl does not retry a create that loses a race.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let path = format!("{}/examples/queueing/{file}", env!("CARGO_MANIFEST_DIR"));
    (0..times).try_for_each(|_| SHARED.0.kubectl(&[verb, "-f", &path]).map(drop))
}

/// Waits until exactly this many Jobs of the queue are unsuspended, and returns the node pool of each.
fn await_started(queue: &str, count: usize) -> Result<Vec<String>> {
    let (cluster, path) = (&SHARED.0, format!("{}?labelSelector=kueue.x-k8s.io/queue-name={queue}", jobs("default")));
    cluster.wait_for(&format!("{count} started Jobs in {queue}"), || {
        let started = cluster.list(&path)?.into_iter().filter(|job| job["spec"]["suspend"] == false);
        let mut pools: Vec<_> =
            started.map(|job| text(&job["spec"]["template"]["spec"]["nodeSelector"]["pool"]).to_owned()).collect();
        pools.sort();
        Ok((pools.len() == count).then_some(pools))
    })
}

#[test]
fn a_team_borrows_up_to_its_limit_and_then_spills_onto_spot() -> Result<()> {
    kubectl("apply", "borrowing/queues.yaml", 1)?;
    kubectl("create", "borrowing/job.yaml", 5)?;
    assert_eq!(await_queue(&SHARED.0, "team-a", 3, 2, "15")?["borrowed"], "5");
    assert_eq!(await_started("team-a", 3)?, ["", "", ""]);
    kubectl("apply", "borrowing/spot.yaml", 1)?;
    await_queue(&SHARED.0, "team-a", 5, 0, "15")?;
    assert_eq!(await_started("team-a", 5)?, ["", "", "", "spot", "spot"]);
    Ok(())
}

#[test]
fn a_lender_takes_its_quota_back() -> Result<()> {
    kubectl("apply", "reclaim/queues.yaml", 1)?;
    kubectl("create", "reclaim/experiment.yaml", 7)?;
    assert_eq!(await_queue(&SHARED.0, "experiments", 6, 1, "60")?["borrowed"], "20");
    kubectl("create", "reclaim/production.yaml", 1)?;
    await_started("production", 1)?;
    assert_eq!(await_queue(&SHARED.0, "experiments", 4, 3, "40")?["borrowed"], "0");
    await_started("experiments", 4).map(drop)
}

#[test]
fn a_jobs_quota_caps_the_number_of_running_jobs() -> Result<()> {
    kubectl("apply", "job-cap/queues.yaml", 1)?;
    kubectl("create", "job-cap/job.yaml", 8)?;
    assert_eq!(await_queue(&SHARED.0, "capped", 6, 2, "6")?["borrowed"], "1");
    await_started("capped", 6).map(drop)
}
