//! What has happened to a job, from its conditions and events.

use serde_json::Value;

use super::{Explanation, HistoryEntry, JobState, Suggestions, nodes};
use crate::analysis::text_at;
use crate::api::kueue::{Workload, condition};

impl Explanation {
    /// Adds Events. Without the nodes in sight, berth's last word on a waiting pod is the best answer there is.
    pub fn add_events(&mut self, events: &[Value]) {
        let told = events.iter().filter_map(|event| {
            let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
            let [about, reason, message] =
                ["/involvedObject/kind", "/reason", "/message"].map(|path| text_at(event, path).to_owned());
            Some(HistoryEntry {
                at: times.iter().find_map(|path| text_at(event, path).parse().ok())?,
                about,
                reason,
                message,
            })
        });
        let mut told: Vec<_> = told.collect();
        told.retain(|event| self.history.iter().all(|known| known.message != event.message));
        self.history.extend(told);
        self.history.sort_by_key(|it| it.at.as_second());
        let last = |wanted: &dyn Fn(&HistoryEntry) -> bool| {
            self.history.iter().rfind(|it| wanted(it)).map(|it| it.message.clone())
        };
        let better = match self.reason {
            Some(nodes::UNSCHEDULED) => {
                last(&|it| it.about == "Pod" && it.message.starts_with("No node can take this pod"))
            }
            Some("NoWorkload" | "Unseen") if self.state == JobState::NotNow => {
                last(&|it| it.reason == "ErrWorkloadCompose")
            }
            _ => None,
        };
        if let Some(message) = better {
            if !message.starts_with("No node can take this pod")
                || message.starts_with("No node can take this pod as it is")
            {
                self.state = JobState::Never;
            }
            self.message = message;
        }
    }

    pub fn take(&mut self, advice: Suggestions) {
        self.remedies.extend(advice.remedies);
        if let Some(message) = advice.imminent {
            (self.state, self.reason, self.message) = (JobState::NotNow, Some("Imminent"), message);
        }
    }
}

pub(super) fn history(workload: &Workload) -> Vec<HistoryEntry> {
    let created = workload.metadata.creation_timestamp.iter();
    let created = created.map(|time| HistoryEntry {
        at: time.0,
        about: String::new(),
        reason: "Created".into(),
        message: String::new(),
    });
    let reached = workload
        .status
        .conditions
        .iter()
        .filter(|it| it.status == "True" || it.type_ == condition::QUOTA_RESERVED)
        .map(|it| HistoryEntry {
            at: it.last_transition_time.0,
            about: String::new(),
            reason: if it.status == "True" { it.type_.clone() } else { it.reason.clone() },
            message: it.message.clone(),
        });
    let mut history: Vec<_> = created.chain(reached).collect();
    history.sort_by_key(|it| it.at);
    history
}
