//! CustomResourceDefinitions, generated from the Rust types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::Endpoint;
use crate::api::config::Config;
use crate::api::node_report::NodeReport;

/// Without `berth.queueing`, only berth's own.
pub fn crds(_endpoint: &Endpoint, _config: &Config) -> Vec<Value> {
    vec![json!(NodeReport::crd())]
}
