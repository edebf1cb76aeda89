//! Everything that berth serves over HTTPS.

pub mod admission_review;
pub(crate) mod anchor_webhook;
mod bind_verb;
pub(crate) mod binding_webhook;
mod blocking;
pub mod body;
pub(crate) mod call_timeout;
pub(crate) mod certs;
mod claim_webhook;
pub(crate) mod extender;
mod extender_json;
pub(crate) mod forward;
pub(crate) mod health;
pub(crate) mod https;
mod metrics_auth;
pub(crate) mod scheduler_name_webhook;
mod service_membership;
pub(crate) mod standby;
pub(crate) mod timing;
pub(crate) mod visibility;
pub mod webhook;
