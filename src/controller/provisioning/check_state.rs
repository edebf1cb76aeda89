//! What the state of a ProvisioningRequest means for its admission check.

use std::collections::BTreeMap;

use super::request::{ProvisioningRequest, provisioned_sets, request_name};
use crate::api::kueue::{
    AdmissionCheckState, CheckState, Conditions, PodSetUpdate, ProvisioningRequestConfigSpec, Workload,
};
use crate::model::workload::AdmissionState;

const CONSUME_ANNOTATION: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS_ANNOTATION: &str = "autoscaling.x-k8s.io/provisioning-class-name";

fn attempt(check: &AdmissionCheckState) -> i32 {
    check.retry_count.unwrap_or(0).saturating_add(1)
}

/// The request that the pods are to consume, or else the one for this attempt.
pub(super) fn current_request(workload: &Workload, check: &AdmissionCheckState) -> String {
    let consumed = check.pod_set_updates.iter().find_map(|update| update.annotations.get(CONSUME_ANNOTATION));
    let consumed = consumed.filter(|_| check.state == CheckState::Ready).cloned();
    consumed.unwrap_or_else(|| request_name(workload, &check.name, attempt(check)))
}

/// The check's new state, apart from its transition time.
pub(super) fn check_state(
    workload: &Workload,
    check: &AdmissionCheckState,
    config: &ProvisioningRequestConfigSpec,
    request: &ProvisioningRequest,
) -> AdmissionCheckState {
    let conditions = &request.status.conditions;
    let to = |state, message: &str| AdmissionCheckState { state, message: message.into(), ..check.clone() };
    // Running pods hold their nodes without a booking.
    let expired =
        conditions.find_true("BookingExpired").filter(|_| !AdmissionState::of(&workload.status).is_admitted());
    if let Some(revoked) = conditions.find_true("CapacityRevoked") {
        return to(CheckState::Rejected, &revoked.message);
    }
    if let Some(failure) = conditions.find_true("Failed").or(expired) {
        let retry = config.retry_strategy;
        if attempt(check) > retry.backoff_limit_count {
            return to(CheckState::Rejected, &failure.message);
        }
        let factor = 2_i32.saturating_pow(check.retry_count.unwrap_or(0).unsigned_abs());
        let delay = retry.backoff_base_seconds.saturating_mul(factor).min(retry.backoff_max_seconds);
        return AdmissionCheckState { requeue_after_seconds: Some(delay), ..to(CheckState::Retry, &failure.message) };
    }
    match conditions.of_type("Provisioned") {
        _ if check.state == CheckState::Ready => check.clone(),
        Some(done) if done.status == "True" => AdmissionCheckState {
            pod_set_updates: updates(workload, config, request),
            ..to(CheckState::Ready, &done.message)
        },
        Some(progress) if !progress.message.is_empty() => to(CheckState::Pending, &progress.message),
        _ => to(CheckState::Pending, &waiting_for(request.metadata.name.as_deref().unwrap_or_default())),
    }
}

pub(super) fn waiting_for(request: &str) -> String {
    format!("Waiting for the autoscaler to fulfil the ProvisioningRequest {request}")
}

fn updates(
    workload: &Workload,
    config: &ProvisioningRequestConfigSpec,
    request: &ProvisioningRequest,
) -> Vec<PodSetUpdate> {
    let annotations = BTreeMap::from([
        (CONSUME_ANNOTATION.into(), request.metadata.name.clone().unwrap_or_default()),
        (CLASS_ANNOTATION.into(), request.spec.provisioning_class_name.clone()),
    ]);
    let details = &request.status.provisioning_class_details;
    let selectors = config.pod_set_updates.iter().flat_map(|updates| &updates.node_selector);
    let node_selector = selectors
        .filter_map(|rule| Some((rule.key.clone(), details.get(&rule.value_from_provisioning_class_detail)?.clone())))
        .collect();
    let update = PodSetUpdate { annotations, node_selector, ..PodSetUpdate::default() };
    provisioned_sets(workload, config)
        .iter()
        .map(|(set, _)| PodSetUpdate { name: set.name.clone(), ..update.clone() })
        .collect()
}
