//! Whether a replica that has been ready stays in the Service while it is stale, or cut off from the API server.
//!
//! Any replica can allow an ordinary pod and answer the queueing webhooks, and an empty Service can do neither. An
//! outage of the API server hits all replicas alike. So one leaves only when another is likely to do better.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than a stall takes to end, and than a leader goes on answering after the API server has stopped.
const STANDBY_GRACE: Duration = Duration::from_secs(30);

/// What is wrong with a replica.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// It holds the Lease, and steps down by itself if a standby is fresh.
    StaleLeader,
    /// It led, and can no longer renew the Lease, nor learn who has it now.
    CutOffLeader,
    StaleOrCutOffStandby,
}

#[derive(Default)]
pub struct ServiceMembership(Mutex<State>);

#[derive(Default)]
struct State {
    has_had_standby: bool,
    troubled_since: Option<Instant>,
    /// A standby that is cut off does not hear of later leaders, so it stays out until it has recovered.
    has_left: bool,
}

impl ServiceMembership {
    pub fn note_standby(&self) {
        self.0.lock().has_had_standby = true;
    }

    pub async fn stays(&self, trouble: Option<Trouble>, leader_answers: impl Future<Output = bool>) -> bool {
        {
            let mut state = self.0.lock();
            let Some(trouble) = trouble else {
                *state = State { has_had_standby: state.has_had_standby, ..State::default() };
                return true;
            };
            let troubled_for = state.troubled_since.get_or_insert_with(Instant::now).elapsed();
            match trouble {
                Trouble::StaleLeader => return true,
                // Its standby takes over or, if that is cut off too, stays.
                Trouble::CutOffLeader => return !state.has_had_standby,
                Trouble::StaleOrCutOffStandby if state.has_left => return false,
                Trouble::StaleOrCutOffStandby if troubled_for < STANDBY_GRACE => return true,
                Trouble::StaleOrCutOffStandby => {}
            }
        }
        let leaves = leader_answers.await;
        self.0.lock().has_left = leaves;
        !leaves
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::Trouble::*;
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replica_leaves_only_for_a_better_one() {
        let standby = Some(StaleOrCutOffStandby);
        // Each step: seconds since the last, the trouble, whether a leader answers, and whether the replica stays.
        type Step = (u64, Option<Trouble>, bool, bool);
        let cases: [(&str, bool, &[Step]); 6] = [
            ("an outage for all, as a standby", false, &[(0, standby, true, true), (600, standby, false, true)]),
            ("a lone leader", false, &[(0, Some(CutOffLeader), false, true), (600, Some(CutOffLeader), false, true)]),
            ("a leader with a standby", true, &[(0, Some(CutOffLeader), false, false), (1, None, false, true)]),
            ("a stale leader", true, &[(0, Some(StaleLeader), false, true), (600, Some(StaleLeader), false, true)]),
            (
                "only the standby, whose leader is then replaced",
                false,
                &[
                    (0, standby, true, true),
                    (30, standby, true, false),
                    (9, standby, false, false),
                    (1, None, false, true),
                ],
            ),
            (
                "two short stalls",
                false,
                &[
                    (0, standby, true, true),
                    (20, None, true, true),
                    (5, standby, true, true),
                    (20, standby, true, true),
                ],
            ),
        ];
        for (name, has_standby, steps) in cases {
            let membership = ServiceMembership::default();
            if has_standby {
                membership.note_standby();
            }
            for (index, (seconds, trouble, leader_answers, stays)) in steps.iter().enumerate() {
                tokio::time::advance(Duration::from_secs(*seconds)).await;
                assert_eq!(membership.stays(*trouble, ready(*leader_answers)).await, *stays, "{name}, step {index}");
            }
        }
    }
}
