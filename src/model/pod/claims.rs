//! A pod's references to DRA claims.

use crate::api::pod::{PodSpecView, PodStatusView};
use crate::model::Name;

/// An entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodClaim {
    pub name: Name,
    pub source: ClaimSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimSource {
    /// Each pod gets a ResourceClaim of its own from this ResourceClaimTemplate.
    Template(Name),
    Claim(Name),
}

/// The ResourceClaims that have been made for one pod, by its status.
#[derive(Clone, Debug, PartialEq)]
pub struct GeneratedClaims {
    /// By the entry's name. `None` if it has turned out to need no claim.
    pub by_entry: Vec<(Name, Option<Name>)>,
    /// The scheduler's, for the extended resources that DRA serves.
    pub extended: Option<Name>,
}

impl PodClaim {
    pub fn all_of(spec: &PodSpecView) -> Vec<Self> {
        let claims = spec.resource_claims.iter().filter_map(|claim| {
            let template = claim.resource_claim_template_name.clone().map(ClaimSource::Template);
            let source = claim.resource_claim_name.clone().map(ClaimSource::Claim).or(template)?;
            Some(Self { name: claim.name.clone(), source })
        });
        claims.collect()
    }
}

impl GeneratedClaims {
    pub fn of(status: &PodStatusView) -> Option<Box<Self>> {
        let entries = status.resource_claim_statuses.iter();
        let by_entry: Vec<_> = entries.map(|it| (it.name.clone(), it.resource_claim_name.clone())).collect();
        let extended = status.extended_resource_claim_status.resource_claim_name.clone();
        (!by_entry.is_empty() || extended.is_some()).then(|| Box::new(Self { by_entry, extended }))
    }
}
