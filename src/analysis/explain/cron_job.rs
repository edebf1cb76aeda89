//! A CronJob has no Workload. It gets the answer of its latest Job, or else is judged by its template.

use serde_json::{Value, json};

use super::suggestion::{CommandTarget, SuggestedChange, Suggestion};
use super::{Explanation, JobState};
use crate::analysis::jobs::{SubmitResult, submissions};
use crate::analysis::{ClusterSnapshot, JobStatus, ManifestKey, RawManifest};
use crate::api::job::{queue_name, stray_cron_job_queue};
use crate::api::json::{items, text};
use crate::api::kueue::label;
use crate::jobs::metadata_of;
use crate::model::{Name, Resolvability};

/// The newest that has not finished, or else the newest.
pub fn latest_job(jobs: Vec<Value>) -> Option<Value> {
    let is_end = |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    jobs.into_iter().max_by_key(|job| {
        let metadata = &job["metadata"];
        let is_open = !items(&job["status"]["conditions"]).iter().any(is_end);
        (is_open, text(&metadata["creationTimestamp"]).to_owned(), text(&metadata["name"]).to_owned())
    })
}

/// `of_job` is the explanation of its [`latest_job`].
pub fn explain_cron_job(
    snapshot: &ClusterSnapshot,
    key: &ManifestKey,
    cron_job: &Value,
    of_job: Option<Explanation>,
) -> Explanation {
    let mut explanation = match of_job {
        Some(mut of_job) => {
            of_job.notes.insert(0, format!("This is about its {}.", of_job.job));
            of_job
        }
        None => of_template(snapshot, key, cron_job),
    };
    explanation.job = format!("{}/{}", key.kind, key.name);
    if cron_job["spec"]["suspend"] == true {
        explanation.notes.push("The CronJob is suspended, and makes no new Job.".into());
    }
    if let Some((queue, warning)) = stray_cron_job_queue(cron_job) {
        explanation.notes.push(format!("On the CronJob, {warning}."));
        let change = SuggestedChange::LabelJobTemplate { cron_job: key.name.clone(), local_queue: Name::new(queue) };
        let target = CommandTarget { workload: &key.namespaced_name(), job: None, completions_follow: false };
        explanation.remedies.push(Suggestion::new(vec![change], Some(&target), false, String::new()));
    }
    explanation
}

fn of_template(snapshot: &ClusterSnapshot, key: &ManifestKey, cron_job: &Value) -> Explanation {
    let mut as_new = cron_job.clone();
    json_patch::merge(&mut as_new, &json!({"metadata": {"uid": null, "resourceVersion": null}}));
    let mut explanation = Explanation {
        namespace: key.namespace.clone(),
        local_queue: queue_name(&metadata_of(&cron_job["spec"]["jobTemplate"])).map(Name::new),
        ..Explanation::default()
    };
    let (state, next) = match submissions(snapshot, &[RawManifest::of(&as_new)]).pop().map(|(_, result)| result) {
        Some(SubmitResult::Unqueued(why)) if explanation.local_queue.is_some() => (JobState::Unqueued, why),
        Some(SubmitResult::Unqueued(_)) => (
            JobState::Unqueued,
            format!("Its Jobs run outside any quota: its jobTemplate has no label {}.", label::QUEUE_NAME),
        ),
        Some(SubmitResult::Refused(problems)) => (JobState::Never, format!("Its Jobs are refused: {}.", problems[0])),
        Some(SubmitResult::Stuck(why)) if snapshot.permissions().has_priority_classes() => {
            (JobState::Never, format!("Its Jobs cannot be queued: {why}."))
        }
        Some(SubmitResult::Queued(workloads)) if !workloads.is_empty() => {
            let workload = RawManifest::of_workload(&workloads[0]);
            let (key, mut cluster) = (workload.key.namespaced_name(), (**snapshot).clone());
            cluster.put(workload);
            match super::job_reason(&cluster.snapshot(), &key, JobStatus::Waiting, false) {
                Some(why) if why.resolvability == Resolvability::Never => {
                    (JobState::Never, format!("Its next Job would wait for ever. {}", why.message))
                }
                _ => (JobState::Idle, format!("Its next Job goes to LocalQueue {}.", workloads[0].spec.queue_name)),
            }
        }
        _ => (JobState::Idle, String::new()),
    };
    explanation.conclude(state, Some("NoJob"), format!("It has no Job at the moment. {next}").trim_end());
    explanation
}
