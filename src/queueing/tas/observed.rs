//! What a Workload's real pods have shown that its templates do not. It outlasts an eviction, so that the next
//! assignment does not repeat the mistake. It is kept in memory only: a new leader may learn it once more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::Name;
use crate::model::reason::Exclusion;
use crate::queueing::workload::{PodSetShape, RequestDefaults, WorkloadState, after};
use crate::topology::{DomainPath, GangReport, Misplaced, MisplacedCause, PodRequirements, PodSetRules};

/// A Workload without quota has no pods that could show that a webhook has changed, so its templates get another try.
const FORGET_PODS_AFTER: Duration = Duration::from_secs(10 * 60);
/// Longer than any back-off, so that successive tries go to different domains.
pub(super) const FORGET_REFUSALS_AFTER: Duration = Duration::from_hours(1);
const MAX_REFUSED_DOMAINS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct ObservedPods {
    /// By pod set.
    requirements: Vec<(Name, Arc<PodRequirements>)>,
    /// By pod set and pod.
    claims: BTreeMap<(Name, Name), Vec<Name>>,
    /// Whether another pod's anti-affinity has turned out to be against these.
    is_repelled: bool,
    forget_at: Option<Timestamp>,
    /// By pod set, the oldest first.
    refused: Vec<(Name, DomainPath)>,
    last_refusal: Timestamp,
    /// How often pods were moved for a refusal since the Workload was last requeued for one.
    pub moves: u32,
}

/// How it stands with forgetting the real pods.
pub(super) enum Expiry {
    None,
    At(Timestamp),
    /// The Workload has got quota again in time.
    Kept,
    Forgotten,
}

/// What one pod of the set needs of the nodes: by its template, or by a real pod if one has been seen.
pub(super) fn planned_requirements(
    workload: &WorkloadState,
    set: &PodSetShape,
    defaults: &RequestDefaults,
) -> PodRequirements {
    let (mut requirements, observed) = (defaults.as_created(set), workload.observed.as_ref());
    requirements.closed = workload.closed_nodes.clone();
    if requirements.rules.is_none() && workload.spec.claim_templates.is_none() && observed.is_none() {
        return requirements;
    }
    let mut rules = requirements.rules.as_deref().cloned().unwrap_or_default();
    rules.own_claims.extend(workload.spec.claim_templates.iter().flat_map(|templates| templates.claims(set.count)));
    let mut keeps_labels = rules.labels.is_some();
    if let Some(observed) = observed {
        if let Some((_, real)) = observed.requirements.iter().find(|(name, _)| *name == set.name) {
            // A real pod has the tolerations of its flavor too, and the next admission may be to another.
            let tolerations = std::mem::take(&mut requirements.facts.tolerations);
            requirements = PodRequirements::clone(real);
            requirements.facts.tolerations = tolerations;
            // The pods of the next admission get their claims from the templates as they are then.
            if workload.admission().is_none() {
                defaults.resolve_devices(&mut requirements);
            }
            requirements.closed = workload.closed_nodes.clone();
            if let Some(real) = &real.rules {
                rules = PodSetRules { own_claims: rules.own_claims, ..PodSetRules::clone(real) };
            }
        }
        let seen = observed.claims.iter().filter(|((name, _), _)| *name == set.name).map(|(_, claims)| claims);
        let seen: Vec<_> = seen.cloned().collect();
        let seen_claims: BTreeSet<_> = seen.iter().flatten().collect();
        rules.own_claims.retain(|claims| !claims.iter().any(|claim| seen_claims.contains(claim)));
        rules.own_claims = [seen, rules.own_claims].concat();
        let refused = observed.refused.iter().filter(|(name, _)| *name == set.name);
        rules.refused = refused.map(|(_, path)| path.clone()).collect();
        let mut all = observed.requirements.iter().filter_map(|(_, real)| real.rules.as_ref());
        keeps_labels |= observed.is_repelled || all.any(|rules| rules.shared.concern_other_pods());
    }
    rules.namespace = workload.spec.object.namespace.clone();
    requirements.rules = rules.finish(keeps_labels);
    requirements
}

impl ObservedPods {
    /// Returns whether it has learned anything. It keeps the claims of no more pods than the Workload has.
    pub(super) fn learn(&mut self, report: &GangReport, pods: usize) -> bool {
        let mut has_learned = false;
        for real in report.requirements.iter().filter(|real| !self.requirements.contains(real)).collect::<Vec<_>>() {
            self.requirements.retain(|(name, _)| *name != real.0);
            self.requirements.push(real.clone());
            has_learned = true;
        }
        let reported =
            || report.review.claims.iter().take(pods).map(|it| ((it.set.clone(), it.pod.clone()), &it.claims));
        if reported().any(|(key, claims)| self.claims.get(&key) != Some(claims)) {
            if self.claims.len() + reported().filter(|(key, _)| !self.claims.contains_key(key)).count() > pods {
                self.claims.clear();
            }
            // Two pods of one name, of which one is gone, must not look like news each time.
            let before = self.claims.clone();
            self.claims.extend(reported().map(|(key, claims)| (key, claims.clone())));
            has_learned |= self.claims != before;
        }
        let repelled = MisplacedCause::Rule(Exclusion::PodAntiAffinity);
        if !self.is_repelled && report.review.misplaced.iter().any(|misplaced| misplaced.cause == repelled) {
            (self.is_repelled, has_learned) = (true, true);
        }
        has_learned
    }

    pub(super) fn note_refusals<'a>(&mut self, refusals: impl Iterator<Item = &'a Misplaced>, now: Timestamp) {
        if after(self.last_refusal, FORGET_REFUSALS_AFTER) <= now {
            (self.refused, self.moves) = Default::default();
        }
        self.last_refusal = now;
        let domains: BTreeSet<_> = refusals.map(|refusal| (refusal.set.clone(), refusal.path.clone())).collect();
        self.refused.retain(|domain| !domains.contains(domain));
        self.refused.extend(domains);
        self.refused.drain(..self.refused.len().saturating_sub(MAX_REFUSED_DOMAINS));
    }

    /// Whether [`Self::expire`] has to be called, because the Workload has got or lost its quota.
    pub(super) fn needs_timer(&self, has_quota: bool) -> bool {
        has_quota == self.forget_at.is_some() && !self.requirements.is_empty()
    }

    pub(super) fn expire(&mut self, has_quota: bool, now: Timestamp) -> Expiry {
        if has_quota || self.requirements.is_empty() {
            return if self.forget_at.take().is_some() { Expiry::Kept } else { Expiry::None };
        }
        let due = *self.forget_at.get_or_insert(after(now, FORGET_PODS_AFTER));
        if due > now {
            return Expiry::At(due);
        }
        (self.requirements, self.claims, self.is_repelled, self.forget_at) = Default::default();
        Expiry::Forgotten
    }

    /// Whether a real pod of the set requests more than its template says.
    pub(super) fn exceeds_template(&self, set: &PodSetShape, defaults: &RequestDefaults) -> bool {
        self.requirements.iter().filter(|(name, _)| *name == set.name).any(|(_, real)| {
            let template = defaults.as_created(set).facts.shape.total;
            real.facts.shape.total.iter().any(|(resource, amount)| amount > template.get(resource))
        })
    }
}
