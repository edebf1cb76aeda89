//! The leader's record of which standbys know its reservations.
//!
//! The rule that a takeover relies on: a standby that the stored Lease names has acknowledged every reservation for
//! which [`Standbys::replicate`] has returned. So a standby is waited for from its first poll, before it is named, and
//! until a Lease without its name has been written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

/// How long a Binding waits for a standby before that one is taken off the Lease.
pub(super) const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_millis(250);
/// With the longest hold of a Binding, this stays below the webhook's timeout.
pub(super) const REMOVAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a poll waits for a new reservation.
pub const LONG_POLL: Duration = Duration::from_secs(1);
/// A standby that has not polled for this long is dropped. One that was dropped stays out for as long, so that it
/// cannot slow every Binding.
pub(super) const ABSENCE: Duration = Duration::from_secs(4);
/// Each is named on the Lease, and waited for.
const MAX_STANDBYS: usize = 8;

#[derive(Clone, Default)]
pub struct Standbys {
    state: watch::Sender<Members>,
    /// Asks the elector to write the Lease now.
    pub(super) lease_outdated: Arc<Notify>,
}

#[derive(Default)]
struct Members {
    /// Grows with each reservation to replicate, and with each standby that joins.
    sequence: u64,
    by_identity: BTreeMap<String, Member>,
    /// By any standby, whether or not it got an answer.
    last_poll: Option<Instant>,
}

struct Member {
    /// The sequence number of its first snapshot.
    joined: u64,
    acknowledged: u64,
    last_poll: Instant,
    state: MemberState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MemberState {
    Joining,
    InSync,
    /// The stored Lease may still name it.
    Lagging,
    Dropped(Instant),
}

impl Member {
    fn holds_up(&self, sequence: u64) -> bool {
        self.acknowledged < sequence && self.joined < sequence && !matches!(self.state, MemberState::Dropped(_))
    }
}

impl Standbys {
    pub fn note_poll(&self) {
        self.state.send_modify(|members| members.last_poll = Some(Instant::now()));
    }

    /// Only a replica whose watches are current polls.
    pub(super) fn is_any_polling(&self) -> bool {
        self.state.borrow().last_poll.is_some_and(|last| last.elapsed() < ABSENCE)
    }

    /// Takes a standby's acknowledgement, and waits for news. Returns the sequence number for a snapshot that is taken
    /// after this returns, or `None` if the standby may not join now.
    pub async fn poll(&self, identity: &str, acknowledged: u64) -> Option<u64> {
        let mut is_member = false;
        self.state.send_modify(|members| is_member = self.acknowledge(members, identity, acknowledged));
        let mut state = self.state.subscribe();
        let has_news = |members: &Members| {
            members.by_identity.get(identity).is_none_or(|member| member.acknowledged < members.sequence)
        };
        if is_member {
            _ = timeout(LONG_POLL, state.wait_for(has_news)).await;
        }
        is_member.then(|| self.state.borrow().sequence)
    }

    fn acknowledge(&self, members: &mut Members, identity: &str, acknowledged: u64) -> bool {
        let Members { sequence, by_identity, .. } = members;
        let now = Instant::now();
        by_identity.retain(|_, member| !matches!(member.state, MemberState::Dropped(at) if now >= at + ABSENCE));
        let Some(member) = by_identity.get_mut(identity) else {
            if by_identity.len() == MAX_STANDBYS {
                return false;
            }
            *sequence += 1;
            let member = Member { joined: *sequence, acknowledged: 0, last_poll: now, state: MemberState::Joining };
            by_identity.insert(identity.into(), member);
            return true;
        };
        if !matches!(member.state, MemberState::Joining | MemberState::InSync) {
            return false;
        }
        member.last_poll = now;
        if (member.joined..=*sequence).contains(&acknowledged) {
            member.acknowledged = member.acknowledged.max(acknowledged);
            if std::mem::replace(&mut member.state, MemberState::InSync) == MemberState::Joining {
                tracing::info!(standby = identity, "a standby is in sync");
                self.lease_outdated.notify_one();
            }
        }
        true
    }

    /// Call it after reserving. Returns once every standby has the reservation or is off the Lease.
    pub async fn replicate(&self) -> Result<(), &'static str> {
        let mut sequence = 0;
        self.state.send_modify(|members| {
            members.sequence += 1;
            sequence = members.sequence;
        });
        let mut state = self.state.subscribe();
        let is_done = |members: &Members| !members.by_identity.values().any(|member| member.holds_up(sequence));
        if timeout(ACKNOWLEDGE_TIMEOUT, state.wait_for(is_done)).await.is_ok() {
            return Ok(());
        }
        self.mark_lagging(|member| member.holds_up(sequence));
        self.lease_outdated.notify_one();
        match timeout(REMOVAL_TIMEOUT, state.wait_for(is_done)).await {
            Ok(_) => Ok(()),
            Err(_) => Err("berth can reach neither its standby nor its Lease"),
        }
    }

    fn mark_lagging(&self, lags: impl Fn(&Member) -> bool) {
        self.state.send_modify(|members| {
            for (standby, member) in &mut members.by_identity {
                if matches!(member.state, MemberState::Joining | MemberState::InSync) && lags(member) {
                    tracing::warn!(standby, "a standby does not answer; taking it off the Lease");
                    member.state = MemberState::Lagging;
                }
            }
        });
    }

    pub fn in_sync(&self) -> Vec<String> {
        self.in_state(MemberState::InSync)
    }

    fn in_state(&self, state: MemberState) -> Vec<String> {
        let members = self.state.borrow();
        let matching = members.by_identity.iter().filter(|(_, member)| member.state == state);
        matching.map(|(identity, _)| identity.clone()).collect()
    }

    /// Call it before [`Self::in_sync`] is read for a write of the Lease, and pass the result to [`Self::written`].
    pub(super) fn lagging(&self) -> Vec<String> {
        self.mark_lagging(|member| member.last_poll.elapsed() >= ABSENCE);
        self.in_state(MemberState::Lagging)
    }

    pub(super) fn written(&self, left_out: &[String]) {
        self.state.send_modify(|members| {
            for (_, member) in members.by_identity.iter_mut().filter(|(identity, _)| left_out.contains(identity)) {
                member.state = MemberState::Dropped(Instant::now());
            }
        });
    }
}
