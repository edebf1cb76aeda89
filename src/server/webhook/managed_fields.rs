//! Clears the `managedFields` of the Workloads that berth creates. The webhook's match condition chooses them.
//!
//! They are nearly half of a Workload, and the API server works them out anew for each write. It keeps none for an
//! object that has none, until somebody uses server-side apply on it. Only a webhook can clear them at creation.

use serde_json::json;

use crate::server::admission_review::{AdmissionRequest, AdmissionResponse, add};

pub(super) async fn clear(request: AdmissionRequest) -> AdmissionResponse {
    // Unlike `remove`, this cannot fail if another webhook has cleared them already.
    request.allow().with_patch(vec![add(&["metadata", "managedFields"], json!([]))])
}
