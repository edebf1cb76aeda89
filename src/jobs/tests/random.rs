//! Users, the queue and the Job controller act at random between berth's steps.

use fastrand::Rng;
use serde_json::json;

use super::JobsFixture;

impl JobsFixture {
    fn is_reserved(&self) -> bool {
        self.condition("QuotaReserved").starts_with("True")
    }

    fn is_suspended(&self) -> bool {
        self.job["spec"]["suspend"] == true
    }

    fn disturb(&mut self, rng: &mut Rng) {
        let flexible = self.job["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"].is_string();
        let count = self.at("/spec/podSets/0/count").as_i64().unwrap_or(1) as i32;
        match rng.u8(..8) {
            0 | 1 if !self.is_reserved() && self.at("/metadata/deletionTimestamp").is_null() => {
                self.admit(if flexible { rng.i32(1..=count) } else { count });
            }
            2 if self.is_reserved() && self.condition("Evicted").is_empty() => self.evict("Preempted"),
            3 => self.edit_job(json!({"spec": {"suspend": rng.bool()}})),
            4 if self.is_suspended() || !flexible => self.edit_job(json!({"spec": {"parallelism": rng.i32(2..5)}})),
            5 => self.edit_workload(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})),
            _ => self.run_job_controller(),
        }
    }

    fn run_job_controller(&mut self) {
        let running = json!({"active": self.job["spec"]["parallelism"], "startTime": "2026-01-01T00:00:00Z"});
        self.edit_job(json!({"status": if self.is_suspended() { json!({"active": 0}) } else { running }}));
    }

    fn assert_covered(&self, seed: u64) {
        assert!(self.is_reserved() && self.condition("Evicted").is_empty(), "seed {seed}: it runs without quota");
        assert_eq!(
            self.job["spec"]["parallelism"],
            self.at("/status/admission/podSetAssignments/0/count"),
            "seed {seed}"
        );
        assert_eq!(self.job["spec"]["template"]["spec"]["nodeSelector"]["pool"], "spot", "seed {seed}");
    }

    fn checked_step(&mut self, seed: u64) -> bool {
        let was_reserved = self.is_reserved();
        let step = self.step();
        if step == Some("start") {
            self.assert_covered(seed);
        }
        let has_pods = self.job["status"]["active"].as_i64() > Some(0);
        let released = was_reserved && !self.is_reserved();
        assert!(!released || (self.is_suspended() && !has_pods), "seed {seed}: quota was released too early");
        assert!(self.at("/spec/podSets/0/template/spec/nodeSelector/pool").is_null(), "seed {seed}: a flavor stuck");
        step.is_some()
    }
}

#[test]
fn every_history_settles_with_the_job_inside_its_quota() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let annotations = json!({"kueue.x-k8s.io/job-min-parallelism": rng.bool().then_some("1")});
        let mut fixture =
            JobsFixture::new(json!({"metadata": {"annotations": annotations}, "spec": {"parallelism": 3}}));
        for _ in 0..40 {
            if rng.bool() { fixture.disturb(&mut rng) } else { _ = fixture.checked_step(seed) }
        }
        let settled = (0..20).any(|_| {
            fixture.run_job_controller();
            !fixture.checked_step(seed)
        });
        assert!(settled && fixture.workload.is_some(), "seed {seed}");
        assert_eq!(fixture.is_suspended(), !fixture.is_reserved(), "seed {seed}");
        if !fixture.is_suspended() {
            fixture.assert_covered(seed);
        }
    }
}
