//! The work of `berth install`, `doctor`, `migrate` and `uninstall`.

pub mod doctor;
pub mod installed;
pub mod migrate;
pub mod rollout;
pub mod uninstall;
