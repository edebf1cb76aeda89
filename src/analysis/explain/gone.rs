//! `berth why` on a job that exists only in history.

use super::{Explanation, JobState};
use crate::analysis::{JobStatus, count};
use crate::history::{JobRow, Outcome};

const MAX_NAMED_NODES: usize = 8;
const MAX_NAMED_RUNS: usize = 10;

/// As `2h5m`, `3m10s` or `0s`.
pub fn format_seconds(seconds: u32) -> String {
    let parts = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let first = parts.iter().position(|(number, _)| *number > 0).unwrap_or(3);
    let shown =
        parts.iter().enumerate().skip(first).take(2).filter(|(index, (number, _))| *index == first || *number > 0);
    shown.map(|(_, (number, unit))| format!("{number}{unit}")).collect()
}

/// `job` is as the user named it, such as `Job/train`.
pub fn explain_gone(job: String, record: JobRow) -> Explanation {
    let (status, verb) = match record.outcome {
        Outcome::Succeeded => (JobStatus::Succeeded, "succeeded"),
        Outcome::Failed => (JobStatus::Failed, "failed"),
        Outcome::TimedOut => (JobStatus::Failed, "had used up its time limit, and ended"),
        Outcome::Deleted => (JobStatus::Finished, "was deleted"),
        _ => (JobStatus::Finished, "ended"),
    };
    let ended = record.ended.map(|time| format!(" at {time}")).unwrap_or_default();
    let (waited, ran) = (format_seconds(record.wait_seconds), format_seconds(record.run_seconds));
    let times = match record.started {
        Some(_) => format!("It had waited {waited}, and ran for {ran}."),
        None => format!("It had waited {waited}, and never started."),
    };
    let by = if record.user.is_empty() { String::new() } else { format!(" by {}", record.user) };
    let mut notes = Vec::from_iter(Some(record.message.clone()).filter(|message| !message.is_empty()));
    notes.push(format!("It was submitted{by} to the LocalQueue {} at {}.", record.local_queue, record.submitted));
    let evicted: Vec<_> = record.runs.iter().filter_map(|run| Some((run.end?, run.evicted.as_ref()?))).collect();
    let latest = &evicted[evicted.len().saturating_sub(MAX_NAMED_RUNS)..];
    notes.extend(latest.iter().map(|(time, cause)| format!("It was evicted at {time}: {cause}.")));
    if !record.nodes.is_empty() {
        let named: Vec<_> = record.nodes.iter().take(MAX_NAMED_NODES).map(|node| node.as_str()).collect();
        let more = record.nodes.len() - named.len();
        let more = if more > 0 { format!(" and {}", count(more, "other node")) } else { String::new() };
        notes.push(format!("It ran on {}{more}.", named.join(", ")));
    }
    Explanation {
        namespace: record.namespace.clone(),
        job,
        workload: Some(record.workload.clone()),
        local_queue: Some(record.local_queue.clone()),
        cluster_queue: Some(record.cluster_queue.clone()).filter(|queue| !queue.is_empty()),
        state: JobState::Finished,
        status: Some(status),
        reason: Some("Gone"),
        message: format!("It is gone. By its record, it {verb}{ended}. {times}"),
        notes,
        record: Some(Box::new(record)),
        ..Explanation::default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_length_of_time_has_its_two_largest_units() {
        let lengths = [0, 59, 60, 190, 3605, 7500, 90_061].map(super::format_seconds);
        assert_eq!(lengths, ["0s", "59s", "1m", "3m10s", "1h", "2h5m", "1d1h"]);
    }
}
