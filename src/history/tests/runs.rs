//! From the versions of a Workload to its record and its usage.

use super::*;

fn cluster_queue(cpus: u32) -> crate::api::kueue::ClusterQueue {
    let flavors = json!([{"name": "plain", "resources": [{"name": "cpu", "nominalQuota": cpus}]}]);
    let spec = json!({"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]});
    serde_json::from_value(json!({"metadata": {"name": "main"}, "spec": spec})).unwrap()
}

#[test]
fn a_preempted_run_is_lost_on_each_day_that_it_ran() {
    let (mut server, mut train) = (Server::default(), job("train", "ada", 2));
    let midnight = START + DAY;
    server.observe(train.admit("spot", midnight - 100), midnight - 100);
    server.store(midnight + 40);
    server.observe(train.evict("Preempted", midnight + 50), midnight + 50);
    server.store(midnight + 200);
    server.observe(train.admit("plain", midnight + 300), midnight + 300);
    let now = midnight + 310;
    for tenant in [None, Some("team")] {
        let [by_day, by_flavor] = [GroupBy::Day, GroupBy::Flavor].map(|by| server.usage(tenant, by, Period::ALL, now));
        assert_eq!(cpu_seconds(&by_day), [("2030-01-01", [200, 0, 200]), ("2030-01-02", [120, 0, 100])]);
        assert_eq!(cpu_seconds(&by_flavor), [("plain", [20, 0, 0]), ("spot", [300, 0, 300])]);
    }
    let row = &server.jobs(now).jobs[0];
    assert_eq!((row.outcome, row.wait_seconds, row.run_seconds, row.evictions), (Outcome::Running, DAY - 100, 160, 1));
    assert_eq!(row.runs[0].evicted.as_deref(), Some("Preempted"));
}

#[test]
fn jobs_share_what_their_queue_uses_above_its_nominal_quota() {
    let mut server = Server::default();
    server.tracker.set_cluster_queue(&cluster_queue(4), START);
    // 6 of 4 for 100 s, and then 6 of 3 for 100 s.
    server.run(job("long", "ada", 4), START + 100, START + 400);
    server.run(job("short", "bob", 2), START + 200, START + 400);
    server.tracker.set_cluster_queue(&cluster_queue(3), START + 300);
    server.tracker.forget_borrowing_before(START + 50);
    server.store(START + 500);
    let report = server.usage(Some("team"), GroupBy::User, Period::ALL, START + 500);
    assert_eq!(cpu_seconds(&report), [("ada", [1200, 333, 0]), ("bob", [400, 167, 0])]);
}

#[test]
fn pods_that_are_done_stop_counting_however_many_they_are() {
    let (mut server, mut sweep) = (Server::default(), job("sweep", "ada", 100));
    server.observe(sweep.admit("plain", START), START);
    for done in 1..100 {
        sweep.patch(json!({"status": {"reclaimablePods": [{"name": "main", "count": done}]}}));
        server.observe(&sweep, START + 10 * done);
        if done % 45 == 0 {
            let now = START + 10 * done;
            server.store(now);
            let so_far = (0..done).map(|gone| 10 * (100 - gone)).sum::<u32>();
            assert_eq!(server.jobs(now).jobs[0].resource_seconds["cpu"], f64::from(so_far));
            assert_eq!(cpu_seconds(&server.usage(None, GroupBy::Queue, Period::ALL, now)), [("main", [so_far, 0, 0])]);
        }
    }
    server.observe(sweep.finish("Succeeded", START + 1000), START + 1000);
    server.store(START + 1001);
    assert_eq!(server.jobs(START + 2000).jobs[0].resource_seconds["cpu"], 50_500.0);
    assert_eq!(cpu_seconds(&server.usage(None, GroupBy::Queue, Period::ALL, START + 2000)), [("main", [50_500, 0, 0])]);
}

#[test]
fn a_job_that_is_evicted_without_end_keeps_its_totals_in_a_bounded_record() {
    let (mut server, mut flapping) = (Server::default(), job("flapping", "ada", 1));
    for start in (0..230).map(|run| START + 10 * run) {
        server.observe(flapping.admit("plain", start), start);
        server.observe(flapping.evict("PodsReadyTimeout", start + 3), start + 3);
    }
    server.observe(flapping.delete(START + HOUR), START + HOUR);
    server.store(START + HOUR);
    let row = &server.jobs(START + HOUR).jobs[0];
    assert_eq!((row.runs.len(), row.evictions, row.run_seconds, row.wait_seconds), (200, 230, 690, 0));
    assert_eq!((row.outcome, row.resource_seconds["cpu"]), (Outcome::Deleted, 690.0));
}

#[test]
fn each_way_to_end_has_its_outcome() {
    let (at, timed_out) = (START + 9, "DeactivatedDueToMaximumExecutionTimeExceeded");
    type End<'a> = &'a dyn Fn(&mut TestJob) -> &mut TestJob;
    let cases: [(End, Outcome); 7] = [
        (&|job| job.finish("Succeeded", at), Outcome::Succeeded),
        (&|job| job.finish("Failed", at).delete(at + 5), Outcome::Failed),
        (&|job| job.finish("OwnerNotFound", at), Outcome::Deleted),
        (&|job| job.delete(at), Outcome::Deleted),
        (&|job| job.evict("Preempted", at), Outcome::Waiting),
        (&|job| job.evict("Deactivated", at).patch(json!({"spec": {"active": false}})), Outcome::Deactivated),
        (&|job| job.evict(timed_out, at).delete(at + 5), Outcome::TimedOut),
    ];
    for (end, expected) in cases {
        // With the admission seen, and with only the last version.
        for sees_admission in [true, false] {
            let (mut server, mut job) = (Server::default(), job("a", "ada", 2));
            job.admit("plain", START + 2);
            if sees_admission {
                server.observe(&job, START + 2);
            }
            server.observe(end(&mut job), START + 20);
            server.store(START + 60);
            let row = &server.jobs(START + 90).jobs[0];
            assert_eq!((row.outcome, row.wait_seconds, row.resource_seconds["cpu"]), (expected, 2, 14.0), "{row:?}");
        }
    }
}

#[test]
fn a_job_that_ended_during_an_outage_is_not_charged_for_the_rest_of_it() {
    let (mut server, mut job) = (Server::default(), job("job-train", "ada", 2));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "j", "controller": true});
    job.patch(json!({"metadata": {"ownerReferences": [owner]}})).admit("plain", START).delete(START + HOUR);
    server.observe(&job, START + DAY);
    assert!(server.tracker.lacks_job_ends(|_| false) && !server.tracker.lacks_job_ends(|uid| uid == "j"));
    server.tracker.set_job_end("j", End::new(START + 60, Outcome::Failed, "too many retries"));
    server.store(START + DAY);
    let row = &server.jobs(START + DAY).jobs[0];
    assert_eq!((row.name.as_str(), row.outcome, row.run_seconds), ("train", Outcome::Failed, 60));
    assert_eq!(row.message, "too many retries");
    assert_eq!(cpu_seconds(&server.usage(None, GroupBy::User, Period::ALL, START + DAY)), [("ada", [120, 0, 0])]);
}

#[test]
fn the_slices_of_an_elastic_job_are_one_job_and_their_time_counts_once() {
    let mut server = Server::default();
    let annotations = json!({"kueue.x-k8s.io/elastic-job": "true", "kueue.x-k8s.io/workload-slice-name": "first"});
    let [mut first, mut second] = [job("first", "ada", 1), TestJob::new("team", "second", "ada", 3, START + 50)];
    for slice in [&mut first, &mut second] {
        slice.patch(json!({"metadata": {"annotations": annotations}}));
    }
    server.observe(first.admit("plain", START).finish("WorkloadSliceReplaced", START + 60), START + 60);
    second.patch(json!({"status": {"accumulatedPastExecutionTimeSeconds": 60}}));
    server.run(second, START + 60, START + 70);
    server.store(START + 100);
    let [row] = &server.jobs(START + 100).jobs[..] else { panic!("there is not one job") };
    assert_eq!(
        (row.outcome, row.run_seconds, row.pods, row.resource_seconds["cpu"]),
        (Outcome::Succeeded, 70, 3, 90.0)
    );
}
