//! What placement keeps of a Pod.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use kube::api::ObjectMeta;

use super::charge::ChargeRecord;
use super::pod::PodFacts;
use super::pod::claims::{ClaimSource, GeneratedClaims};
use super::pod::rules::PodRules;
use super::reason::PlacementReason;
use super::resize::requests_on_node;
use super::selector::Labels;
use super::slice::named_by_pod;
use super::{Name, NamespacedName, ObjectId, Uid};
use crate::api::kueue::{ELASTIC_JOB_GATE, TOPOLOGY_GATE, annotation, label};
use crate::api::meta;
use crate::api::pod::{
    CRITICAL_PRIORITY_CLASSES, ConditionView, MIRROR_ANNOTATION, NUMA_ANNOTATION, NUMA_NODES_ANNOTATION, PodView,
    REFUSAL_PREFIX,
};

/// How the kubelet's message starts when its admission, and not a container, failed the pod.
const REJECTION_PREFIX: &str = "Pod was rejected";
/// How the name of each of berth's webhooks ends in the API server's messages.
const OWN_WEBHOOK: &str = ".berth.dev\"";
/// In characters. The scheduler's message goes into a condition and an event.
const MAX_REFUSAL_LENGTH: usize = 768;

#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub id: ObjectId,
    pub facts: Arc<PodFacts>,
    /// Why the pod can go nowhere, whatever the cluster holds.
    pub(crate) unplaceable: Option<Box<PlacementReason>>,
    pub(crate) priority: i32,
    created: i64,
    pub(crate) owner: Option<Arc<ControllerRef>>,
    pub(crate) pod_set: Option<Name>,
    /// The Workload that the pod's annotation names. For a pod of an elastic job, its slice name.
    pub(crate) workload: Option<Name>,
    pub(crate) labels: Arc<Labels>,
    /// Whether it has the topology scheduling gate, and so waits to be given a domain.
    pub(crate) gated: bool,
    /// Whether it has one of Kueue's annotations for a topology request.
    pub(crate) asks_for_topology: bool,
    /// `None` unless it is a pod of an elastic job.
    pub(crate) elastic: Option<ElasticGate>,
    pub(crate) rank_offset: i32,
    pub(crate) may_preempt: bool,
    /// Whether berth held it behind a scheduling gate.
    pub(crate) managed: bool,
    /// Whether some kubelet might pin it.
    pub(crate) pinnable: bool,
    pub(crate) wants_one_numa_node: bool,
    pub(crate) critical: bool,
    /// For the mirror of a static pod: the UID by which the kubelet knows it.
    pub(crate) static_uid: Option<Uid>,
    pub node: Option<Name>,
    pub(crate) nominated_node: Option<Name>,
    pub(crate) phase: KubeletPhase,
    pub(crate) deleting: bool,
    /// For a pod that is being deleted: the second in which its grace period ends.
    pub(crate) grace_ends: Option<i64>,
    /// Where its annotation says that it is charged.
    pub(crate) charge: Option<Arc<ChargeRecord>>,
    /// Whether its PodScheduled condition says that berth refused it.
    pub(crate) refused_before: bool,
    /// Whether that condition says that an admission check other than berth's turned its Binding down.
    pub(crate) binding_denied: bool,
    /// Whether it says that one of berth's webhooks refused the attempt, or could not be reached.
    pub(crate) refused_by_webhook: bool,
    pub(crate) annotated_numa_nodes: Option<Name>,
    /// The extended resources that its status maps to a DRA claim.
    pub(crate) claimed_resources: Box<[Name]>,
    pub(crate) generated_claims: Option<Box<GeneratedClaims>>,
    /// Its PodGroup in Kubernetes' own gang scheduling, while it is unbound.
    pod_group: Option<Box<Name>>,
    pub(crate) rules: Option<Arc<PodRules>>,
    /// Only for an unbound pod that names a Workload.
    pub(crate) refusal: Option<Box<SchedulerRefusal>>,
}

/// Whether a pod still has the scheduling gate of elastic jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ElasticGate {
    Closed,
    Lifted,
}

/// What a PodScheduled condition says after an attempt that failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SchedulerRefusal {
    /// Otherwise the attempt ended in an error.
    pub is_unschedulable: bool,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KubeletPhase {
    BeforeAdmission,
    Admitted,
    /// With the kubelet's reason.
    Rejected(Name),
    Ended,
}

/// Sorts as the scheduler's queue does: by priority, then by age.
pub(crate) type QueueSortKey = (Reverse<i32>, i64, Uid);

/// An object's controlling owner reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ControllerRef {
    pub uid: Uid,
    /// As [`meta::kind_key`] gives it.
    pub kind: Name,
    pub name: Name,
}

impl ControllerRef {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let owner = meta::controller(metadata)?;
        let kind = meta::kind_key_of(&owner.api_version, &owner.kind);
        Some(Self { uid: Uid::new(&owner.uid), kind, name: Name::new(&owner.name) })
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "Pod"
    }
}

impl PodInfo {
    pub fn of(view: &PodView) -> Self {
        let (metadata, spec, status) = (&view.metadata, &view.spec, &view.status);
        let alignment = meta::annotation(metadata, NUMA_ANNOTATION);
        let bad_alignment = alignment.filter(|value| *value != "single").map(|value| value.chars().take(63).collect());
        let (mut facts, unplaceable) = match PodFacts::parse(spec, meta::label(metadata, "kubernetes.io/os")) {
            Ok(facts) => (facts, bad_alignment.map(|value| PlacementReason::BadAlignment { value })),
            Err(error) => (PodFacts::default(), Some(PlacementReason::UnreadablePod { error: error.to_string() })),
        };
        if let Some(class) = &status.qos_class {
            facts.shape.set_qos_class(class);
        }
        if let Some(requests) = requests_on_node(&facts.shape, view) {
            facts.shape.total = requests;
        }
        let node = spec.node_name.clone().filter(|name| !name.is_empty());
        let scheduled = status.conditions.iter().find(|condition| condition.kind == "PodScheduled");
        let scheduler_message = scheduled.and_then(|condition| condition.message.as_ref());
        let rank_offset = meta::annotation(metadata, annotation::RANK_OFFSET).and_then(|offset| offset.parse().ok());
        let labels = metadata.labels.iter().flatten().collect();
        let slice_name = meta::annotation(metadata, annotation::WORKLOAD_SLICE_NAME);
        let awaits_slice = spec.scheduling_gates.iter().any(|gate| gate.name == ELASTIC_JOB_GATE);
        let claimed = &status.extended_resource_claim_status.request_mappings;
        let is_waiting = node.is_none() && meta::annotation(metadata, annotation::WORKLOAD).is_some();
        Self {
            id: ObjectId::of(metadata),
            claimed_resources: claimed.iter().map(|mapping| mapping.resource_name.clone()).collect(),
            generated_claims: GeneratedClaims::of(status),
            pod_group: spec.pod_group().filter(|_| node.is_none()).cloned().map(Box::new),
            rules: PodRules::of_pod(view, &labels, node.is_some()).map(Arc::new),
            refusal: scheduled.filter(|_| is_waiting).and_then(SchedulerRefusal::of).map(Box::new),
            // A template has no status yet, so its class comes from its shape.
            pinnable: view.is_always_reported() || (status.qos_class.is_none() && facts.shape.guaranteed),
            facts: Arc::new(facts),
            unplaceable: unplaceable.map(Box::new),
            priority: spec.priority.unwrap_or(0),
            created: metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            owner: ControllerRef::of(metadata).map(Arc::new),
            pod_set: meta::label(metadata, label::POD_SET).map(Name::new),
            workload: named_by_pod(metadata).map(Name::new),
            labels: Arc::new(labels),
            gated: spec.scheduling_gates.iter().any(|gate| gate.name == TOPOLOGY_GATE),
            asks_for_topology: metadata
                .annotations
                .iter()
                .flatten()
                .any(|(key, _)| key.starts_with(annotation::TOPOLOGY_PREFIX)),
            elastic: if awaits_slice { Some(ElasticGate::Closed) } else { slice_name.map(|_| ElasticGate::Lifted) },
            rank_offset: rank_offset.unwrap_or(0),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            managed: meta::label(metadata, label::MANAGED).is_some(),
            wants_one_numa_node: alignment == Some("single"),
            critical: spec.priority_class_name.as_deref().is_some_and(|name| CRITICAL_PRIORITY_CLASSES.contains(&name)),
            static_uid: meta::annotation(metadata, MIRROR_ANNOTATION).filter(|_| node.is_some()).map(Uid::new),
            grace_ends: metadata.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            charge: ChargeRecord::of(metadata).filter(|_| node.is_some()).map(Arc::new),
            node,
            nominated_node: status.nominated_node_name.clone().filter(|name| !name.is_empty()),
            phase: KubeletPhase::of(view),
            deleting: metadata.deletion_timestamp.is_some(),
            refused_before: scheduler_message.is_some_and(|message| message.contains(REFUSAL_PREFIX)),
            refused_by_webhook: scheduler_message.is_some_and(|message| message.contains(OWN_WEBHOOK)),
            binding_denied: scheduler_message.is_some_and(|message| is_denial_by_another(message)),
            annotated_numa_nodes: meta::annotation(metadata, NUMA_NODES_ANNOTATION).map(Name::new),
        }
    }

    pub(crate) fn uid(&self) -> &Uid {
        &self.id.uid
    }

    /// Whether it has DRA claims: by its spec, or from the scheduler for an extended resource.
    pub fn has_claims(&self) -> bool {
        !self.facts.claims.is_empty() || self.generated_claims.is_some()
    }

    /// Of those ResourceClaims that it names, and that have been made for it.
    pub(crate) fn claim_names(&self) -> impl Iterator<Item = &Name> {
        let named = self.facts.claims.iter().filter_map(|claim| match &claim.source {
            ClaimSource::Claim(name) => Some(name),
            ClaimSource::Template(_) => None,
        });
        let generated = self.generated_claims.iter();
        named.chain(generated.flat_map(|it| it.by_entry.iter().flat_map(|(_, name)| name).chain(&it.extended)))
    }

    /// Equal for pods that a node with no pod in flight cannot tell apart.
    pub(crate) fn equivalence_hash(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one((&self.facts, self.pinnable, self.wants_one_numa_node))
    }

    pub(crate) fn kubelet_uid(&self) -> &Uid {
        self.static_uid.as_ref().unwrap_or(&self.id.uid)
    }

    pub(crate) fn gang(&self) -> Option<NamespacedName> {
        Some(NamespacedName { namespace: self.id.namespace.clone(), name: self.workload.clone()? })
    }

    /// Whether the scheduler filters every pod of its group before it binds any.
    pub(crate) fn has_pod_group(&self) -> bool {
        self.pod_group.is_some()
    }

    pub(crate) fn shares_pod_group(&self, other: &Self) -> bool {
        self.has_pod_group() && (&self.id.namespace, &self.pod_group) == (&other.id.namespace, &other.pod_group)
    }

    pub(crate) fn sort_key(&self) -> QueueSortKey {
        (Reverse(self.priority), self.created, self.id.uid.clone())
    }

    pub(crate) fn is_terminal(&self) -> bool {
        matches!(self.phase, KubeletPhase::Rejected(_) | KubeletPhase::Ended)
    }
}

/// Goes by the API server's words for a webhook's denial, a policy's denial and a webhook's failure.
fn is_denial_by_another(message: &str) -> bool {
    let is_denial =
        ["denied the request", "denied request", "failed calling webhook"].iter().any(|it| message.contains(it));
    is_denial && !message.contains(OWN_WEBHOOK)
}

impl SchedulerRefusal {
    fn of(condition: &ConditionView) -> Option<Self> {
        let reason = condition.reason.as_deref().filter(|_| condition.status == "False")?;
        let message = condition.message.as_deref().unwrap_or_default().chars().take(MAX_REFUSAL_LENGTH).collect();
        (reason != "SchedulingGated").then_some(Self { is_unschedulable: reason == "Unschedulable", message })
    }
}

impl KubeletPhase {
    fn of(view: &PodView) -> Self {
        let rejected = view.status.message.as_ref().is_some_and(|message| message.starts_with(REJECTION_PREFIX));
        // A kubelet that has just started gives a rejected pod a start time up to 10 s before it says Failed.
        let has_containers = !view.status.container_statuses.is_empty();
        match (view.is_terminal(), has_containers) {
            (true, _) if rejected => Self::Rejected(view.status.reason.clone().unwrap_or_default()),
            (true, _) => Self::Ended,
            (false, true) => Self::Admitted,
            (false, false) => Self::BeforeAdmission,
        }
    }
}
