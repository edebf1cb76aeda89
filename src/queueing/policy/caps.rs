//! What a user may start without the per-user cap stopping their job that is first in line.

use super::PolicyState;
use crate::model::{Amount, Name, Resources};
use crate::queueing::queue::EquivalenceClass;

#[derive(Clone, Debug)]
pub struct RoomUnderCap {
    user: Name,
    /// For each resource that has a cap, and that the first job needs.
    left: Resources,
}

impl PolicyState {
    /// `None` if the queue has no cap on what the job needs.
    pub fn room_beside(&self, queue: &Name, first: &EquivalenceClass) -> Option<RoomUnderCap> {
        let (account, first) = (self.accounts.get(queue)?, first.policy.as_ref()?);
        let running =
            |resource: &Name| account.users.get(&first.user).map_or(Amount::ZERO, |it| it.running.get(resource));
        let caps =
            account.policy.per_user.max_running.iter().filter(|(resource, _)| !first.needs.get(resource).is_zero());
        let left =
            caps.map(|(resource, cap)| (resource.clone(), cap.less(running(resource) + first.needs.get(resource))));
        Some(RoomUnderCap { user: first.user.clone(), left: left.collect() }).filter(|room| !room.left.is_empty())
    }
}

impl RoomUnderCap {
    pub fn allows(&self, class: &EquivalenceClass) -> bool {
        let of_user = class.policy.as_ref().filter(|class| class.user == self.user);
        of_user.is_none_or(|class| self.left.iter().all(|(resource, left)| class.needs.get(resource) <= left))
    }
}
