//! The webhook configurations for Kueue's kinds and for Jobs.

use serde_json::Value;

use super::Endpoint;
use crate::api::config::Config;

/// Whole MutatingWebhookConfiguration and ValidatingWebhookConfiguration objects.
pub fn kueue_webhooks(_endpoint: &Endpoint, _config: &Config) -> Vec<Value> {
    Vec::new()
}
