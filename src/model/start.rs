//! When a waiting job will start.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StartTimes {
    /// A guess, from past run times where there are any, and else from time limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub likely: Option<Timestamp>,
    /// A bound, from time limits alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Timestamp>,
    /// What could still move the latest start or, without one, why there is none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub could_move: Vec<StartCaveat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartCaveat {
    HigherPriority,
    QuotaChange,
    Overrun,
    Nodes,
    Budget,
    OlderJobs,
    Reservation,
    LaterJobs,
    JobsAhead,
    NoTimeLimit,
    OtherQueues,
    AdmissionChecks,
    UnreadyPods,
    /// From a newer server.
    #[serde(other)]
    Other,
}

impl StartCaveat {
    fn phrase(self) -> &'static str {
        match self {
            Self::HigherPriority => "a job of higher priority",
            Self::QuotaChange => "a change to quota, policies or Reservations",
            Self::Overrun => "pods that outlast their grace period or take more than their job declared",
            Self::Nodes => "nodes that fail or get pods from outside the queues",
            Self::Budget => "the queue's budget running out",
            Self::OlderJobs => "an older job that returns to the queue",
            Self::Reservation => "the jobs of a Reservation, which may outlast it",
            Self::LaterJobs => "jobs that are submitted later",
            Self::JobsAhead => "the jobs ahead of it",
            Self::NoTimeLimit => "running jobs that have no time limit",
            Self::OtherQueues => "jobs of other queues",
            Self::AdmissionChecks => "its admission checks",
            Self::UnreadyPods => "admitted jobs whose pods are not ready",
            Self::Other => "other causes",
        }
    }
}

impl StartTimes {
    pub fn is_unknown(&self) -> bool {
        self.likely.is_none() && self.latest.is_none()
    }

    /// In sentences. `None` if neither time is known.
    pub fn describe(&self, now: Timestamp) -> Option<String> {
        let at = |time: Timestamp| format!("{time:.0} ({})", from_now(time, now));
        let causes = self.could_move.iter().map(|caveat| caveat.phrase()).collect::<Vec<_>>().join("; ");
        let likely = self.likely.map(|time| format!("It will likely start at {}.", at(time)));
        let latest = match self.latest {
            Some(time) => {
                Some(format!("It starts by {} at the latest. Only these could move that: {causes}.", at(time)))
            }
            None if likely.is_none() => return None,
            None if causes.is_empty() => Some("That is a guess.".into()),
            None => Some(format!("That is a guess, which these could move: {causes}.")),
        };
        Some(likely.into_iter().chain(latest).collect::<Vec<_>>().join(" "))
    }
}

/// The message of the condition on a job that is first in line. A tenant may have nothing else to read.
impl StartTimes {
    const LIKELY: &str = "It was first expected to start at ";
    const LATEST: &str = "Unless a job of higher priority comes or the cluster changes, it starts by ";

    pub fn to_message(&self) -> String {
        let likely = self.likely.map(|time| format!("{}{time:.0}. ", Self::LIKELY)).unwrap_or_default();
        let latest = self.latest.map(|time| format!("{}{time:.0}. ", Self::LATEST)).unwrap_or_default();
        format!(
            "Jobs of its priority go ahead only if they do not delay it. {likely}{latest}`berth why` has the present times"
        )
    }

    pub fn from_message(message: &str) -> Self {
        let after = |words: &str| message.split_once(words)?.1.split_once(". ")?.0.parse::<Timestamp>().ok();
        let (likely, latest) = (after(Self::LIKELY), after(Self::LATEST));
        let of_bound =
            [StartCaveat::HigherPriority, StartCaveat::QuotaChange, StartCaveat::Overrun, StartCaveat::Nodes];
        Self { likely, latest, could_move: if latest.is_some() { of_bound.into() } else { Vec::new() } }
    }
}

/// As `in 3h 5m`, rounded up, so that a latest start never reads earlier than it is.
pub fn from_now(time: Timestamp, now: Timestamp) -> String {
    let seconds = u64::try_from(time.as_second().saturating_sub(now.as_second())).unwrap_or(0);
    let (minutes, hours) = (seconds.div_ceil(60), seconds.div_ceil(3600));
    match seconds {
        0 => "now".into(),
        1..120 => format!("in {seconds}s"),
        _ if minutes < 120 => format!("in {minutes}m"),
        _ if hours <= 48 => format!("in {}h {}m", minutes / 60, minutes % 60),
        _ => format!("in {}d {}h", hours / 24, hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_never_reads_as_a_bound() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let guess = StartTimes { likely: Some(at(121)), latest: None, could_move: vec![StartCaveat::JobsAhead] };
        assert_eq!(
            guess.describe(at(0)).unwrap(),
            "It will likely start at 1970-01-01T00:02:01Z (in 3m). That is a guess, which these could move: the jobs ahead of it."
        );
        assert_eq!(StartTimes::default().describe(at(0)), None);
        assert_eq!(
            [-5, 119, 7201, 180_000].map(|it| from_now(at(it), at(0))),
            ["now", "in 119s", "in 2h 1m", "in 2d 2h"]
        );
    }
}
