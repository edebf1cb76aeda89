//! The mutating webhook on a ResourceClaim's status, which sees each allocation before it is stored.

use axum::extract::State;
use axum::http::StatusCode;

use super::admission_review::{AdmissionRequest, AdmissionResponse, add};
use super::body::BodyError;
use crate::api::dra::ResourceClaimView;
use crate::controller::placement::PlacementController;
use crate::dra::ClaimInfo;
use crate::placement::AllocationDecision;

/// What berth cannot read is stored as it is. The gate follows.
pub(super) async fn allocate(
    State(placement): State<PlacementController>,
    request: AdmissionRequest,
) -> Result<AdmissionResponse, BodyError> {
    let (Ok(new), Ok(Some(old))) = (request.object::<ResourceClaimView>(), request.old_object::<ResourceClaimView>())
    else {
        return Ok(request.allow());
    };
    if old.status.allocation.is_some() || new.status.allocation.is_none() {
        return Ok(request.allow());
    }
    // A status update changes nothing else, whatever it sends.
    let claim = ClaimInfo::of(&ResourceClaimView { status: new.status, ..old });
    let decision = placement.answer_allocation(claim, request.dry_run == Some(true));
    Ok(match decision.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again")))? {
        AllocationDecision::Keep => request.allow(),
        AllocationDecision::Refuse(reason) => {
            request.deny(format!("the claim's pod cannot go to this node: {}", reason.redacted_for(&request.namespace)))
        }
        AllocationDecision::Replace(devices) => {
            let patch = devices.iter().enumerate().flat_map(|(index, id)| {
                [("pool", &id.pool), ("device", &id.name)].map(|(field, name)| {
                    add(
                        &["status", "allocation", "devices", "results", &index.to_string(), field],
                        name.as_str().into(),
                    )
                })
            });
            request.allow().with_patch(patch.collect())
        }
    })
}
