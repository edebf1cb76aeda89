//! How far this replica has come towards leading. It only goes forward: a process that stops leading exits.

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Keeps its state current, and writes nothing.
    Standby,
    /// Holds the Lease and places pods, but may not have seen the last leader's admissions yet.
    CatchingUp,
    Leader,
}

#[derive(Clone)]
pub struct CurrentRole(watch::Sender<Role>);

impl CurrentRole {
    pub fn new(role: Role) -> Self {
        Self(watch::Sender::new(role))
    }

    pub fn get(&self) -> Role {
        *self.0.borrow()
    }

    pub fn is_standby(&self) -> bool {
        self.get() == Role::Standby
    }

    pub(super) fn advance_to(&self, role: Role) {
        self.0.send_replace(role);
    }

    pub async fn reaches(&self, role: Role) {
        // It fails only without a sender, and this is one.
        _ = self.0.subscribe().wait_for(|current| *current >= role).await;
    }
}
