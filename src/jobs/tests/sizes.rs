//! Partial admission, reclaimable pods and prebuilt pod sets.

use serde_json::{Value, json};

use super::JobsFixture;

fn elastic_indexes() -> Value {
    let annotations =
        json!({"kueue.x-k8s.io/job-min-parallelism": "4", "kueue.x-k8s.io/job-completions-equal-parallelism": "true"});
    json!({"metadata": {"annotations": annotations}, "spec": {"parallelism": 10, "completions": 10}})
}

impl JobsFixture {
    fn size(&self) -> Value {
        json!([self.job["spec"]["parallelism"], self.job["spec"]["completions"]])
    }
}

#[test]
fn a_partly_done_job_loses_no_work_when_it_is_admitted_again() {
    for (first, second, expected) in [(10, 7, [10, 10]), (10, 5, [5, 10]), (6, 7, [10, 10])] {
        let mut fixture = JobsFixture::running(elastic_indexes(), first);
        fixture.edit_job(json!({"status": {"succeeded": 3}}));
        fixture.settle();
        fixture.evict("Preempted");
        while fixture.condition("QuotaReserved").starts_with("True") {
            fixture.step().unwrap();
        }
        assert_eq!(fixture.at("/status/reclaimablePods/0/count"), 3, "as soon as it can be admitted");
        fixture.admit(second);
        assert_eq!((fixture.settle(), fixture.size()), (vec!["start"], json!(expected)));
        fixture.edit_job(json!({"status": {"succeeded": 8}}));
        assert!(fixture.settle().iter().all(|step| *step == "status"), "progress is no reason to restart");
        fixture.evict("Preempted");
        fixture.settle();
        assert_eq!(fixture.size(), json!([10, 10]));
    }
}

#[test]
fn a_resized_job_never_requests_fewer_pods_than_it_needs() {
    let mut fixture =
        JobsFixture::new(json!({"spec": {"parallelism": 10, "completions": 10}, "status": {"succeeded": 6}}));
    fixture.settle();
    assert_eq!(fixture.at("/status/reclaimablePods/0/count"), 6);
    fixture.edit_job(json!({"spec": {"parallelism": 3}}));
    while fixture.step().is_some() {
        let number = |pointer| fixture.at(pointer).as_i64().unwrap_or(0);
        assert!(number("/spec/podSets/0/count") - number("/status/reclaimablePods/0/count") >= 3);
    }
    assert_eq!(fixture.at("/spec/podSets/0/count"), 3);
}

#[test]
fn a_job_that_gives_up_partial_admission_gets_its_size_back() {
    let mut fixture = JobsFixture::running(elastic_indexes(), 6);
    fixture.edit_job(json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": null}}}));
    fixture.settle();
    assert_eq!((fixture.size(), fixture.at("/spec/podSets/0/count")), (json!([10, 10]), json!(10)));
}

#[test]
fn a_prebuilt_workload_names_its_pod_set_freely() {
    let mut fixture =
        JobsFixture::new(json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": "ready"}}}));
    let set = json!({"name": "workers", "template": fixture.job["spec"]["template"]});
    fixture.workload = Some(json!({"metadata": {"name": "ready"}, "spec": {"queueName": "q", "podSets": [set]}}));
    fixture.admit(1);
    assert_eq!(fixture.settle(), ["update", "start"]);
    let template = &fixture.job["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["kueue.x-k8s.io/podset"], "workers");
    assert_eq!(template["spec"]["nodeSelector"], json!({"pool": "spot"}));
    fixture.evict("Preempted");
    fixture.settle();
    assert_eq!(fixture.job["spec"]["template"]["spec"]["nodeSelector"], json!({}));
}
