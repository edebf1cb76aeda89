//! What placement keeps of a Pod.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::lineage::Owner;
use super::topology::GangKey;
use crate::api::kueue::{TOPOLOGY_GATE, annotation, label};
use crate::api::meta;
use crate::api::pod::{
    CRITICAL_PRIORITY_CLASSES, MIRROR_ANNOTATION, NUMA_ANNOTATION, NUMA_NODES_ANNOTATION, PodView, REFUSAL_PREFIX,
};
use crate::model::pod::{PodFacts, PodShape, peak};
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::{Name, ObjectId, Resources};

/// How the kubelet's message starts when its admission, and not a container, failed the pod.
const REJECTION_PREFIX: &str = "Pod was rejected";

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: ObjectId,
    pub facts: Arc<PodFacts>,
    /// Why it can go nowhere, whatever the cluster holds.
    pub(super) flaw: Option<Box<PlacementReason>>,
    pub(super) priority: i32,
    created: i64,
    pub(super) owner: Option<Arc<Owner>>,
    pub(super) pod_set: Option<Name>,
    /// The Workload that it says it belongs to.
    pub(super) workload: Option<Name>,
    pub(super) labels: Arc<Labels>,
    /// It waits to be given a topology domain.
    pub(super) gated: bool,
    pub(super) rank_offset: i32,
    pub(super) may_preempt: bool,
    /// berth held it behind a scheduling gate.
    pub(super) managed: bool,
    /// Whether some kubelet might pin it.
    pub(super) pinnable: bool,
    pub(super) wants_one_numa_node: bool,
    pub(super) critical: bool,
    /// For the mirror of a static pod: the UID by which the kubelet knows it.
    pub(super) static_uid: Option<Name>,
    pub node: Option<Name>,
    pub(super) nominated_node: Option<Name>,
    pub(super) stage: Stage,
    pub(super) deleting: bool,
    /// The scheduler says that berth refused it.
    pub(super) refused_before: bool,
    pub(super) annotated_numa_nodes: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    BeforeAdmission,
    Admitted,
    /// With the kubelet's reason.
    Rejected(Name),
    Ended,
}

/// Sorts as the scheduler's queue does: by priority, then by age.
pub(super) type Rank = (Reverse<i32>, i64, Name);

impl Pod {
    pub fn of(view: &PodView) -> Self {
        let (metadata, spec, status) = (&view.metadata, &view.spec, &view.status);
        let alignment = meta::annotation(metadata, NUMA_ANNOTATION);
        let bad_alignment = alignment.filter(|value| *value != "single");
        let (mut facts, flaw) = match PodFacts::parse(spec, meta::label(metadata, "kubernetes.io/os")) {
            Ok(facts) => (
                facts,
                bad_alignment.map(|value| PlacementReason::BadAlignment { value: value.chars().take(63).collect() }),
            ),
            Err(error) => (PodFacts::default(), Some(PlacementReason::UnreadablePod { error: error.to_string() })),
        };
        count_resizes(&mut facts.shape, view);
        let node = spec.node_name.clone().filter(|name| !name.is_empty());
        let scheduled = status.conditions.iter().find(|condition| condition.kind == "PodScheduled");
        Self {
            id: ObjectId::of(metadata),
            // A template has no status yet, so its class comes from its shape.
            pinnable: view.is_always_reported() || (status.qos_class.is_none() && facts.shape.guaranteed),
            facts: Arc::new(facts),
            flaw: flaw.map(Box::new),
            priority: spec.priority.unwrap_or(0),
            created: metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            owner: Owner::of(metadata).map(Arc::new),
            pod_set: meta::label(metadata, label::POD_SET).map(Name::new),
            workload: meta::annotation(metadata, annotation::WORKLOAD).map(Name::new),
            labels: Arc::new(metadata.labels.iter().flatten().collect()),
            gated: spec.scheduling_gates.iter().any(|gate| gate.name == TOPOLOGY_GATE),
            rank_offset: meta::annotation(metadata, annotation::RANK_OFFSET)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            managed: meta::label(metadata, label::MANAGED).is_some(),
            wants_one_numa_node: alignment == Some("single"),
            critical: spec.priority_class_name.as_deref().is_some_and(|name| CRITICAL_PRIORITY_CLASSES.contains(&name)),
            static_uid: meta::annotation(metadata, MIRROR_ANNOTATION).filter(|_| node.is_some()).map(Name::new),
            node,
            nominated_node: status.nominated_node_name.clone().filter(|name| !name.is_empty()),
            stage: Stage::of(view),
            deleting: metadata.deletion_timestamp.is_some(),
            refused_before: scheduled.and_then(|it| it.message.as_ref()).is_some_and(|it| it.contains(REFUSAL_PREFIX)),
            annotated_numa_nodes: meta::annotation(metadata, NUMA_NODES_ANNOTATION).map(Name::new),
        }
    }

    pub(super) fn uid(&self) -> &Name {
        &self.id.uid
    }

    /// Equal for pods that a node with nothing in transit cannot tell apart.
    pub(super) fn kind(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one((&self.facts, self.pinnable, self.wants_one_numa_node))
    }

    pub(super) fn kubelet_uid(&self) -> &Name {
        self.static_uid.as_ref().unwrap_or(&self.id.uid)
    }

    pub(super) fn gang(&self) -> Option<GangKey> {
        Some(GangKey { namespace: self.id.namespace.clone(), name: self.workload.clone()? })
    }

    pub(super) fn rank(&self) -> Rank {
        (Reverse(self.priority), self.created, self.id.uid.clone())
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Rejected(_) | Stage::Ended)
    }
}

impl Stage {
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

/// While a pod shrinks in place, the kubelet still counts what it had set aside.
fn count_resizes(shape: &mut PodShape, view: &PodView) {
    let statuses = view.status.init_container_statuses.iter().chain(&view.status.container_statuses);
    let allocations: Vec<_> = statuses
        .filter_map(|status| Some((&status.name, Resources::parse(&status.allocated_resources).ok()?)))
        .filter(|(_, allocated)| !allocated.is_empty())
        .collect();
    if allocations.is_empty() {
        return;
    }
    let mut containers = shape.containers.clone();
    for container in &mut containers {
        if let Some((_, allocated)) = allocations.iter().find(|(name, _)| **name == container.name) {
            container.requests.raise_to(allocated);
        }
    }
    let mut total = peak(&containers, |container| &container.requests);
    total.add(&Resources::parse(&view.spec.overhead).unwrap_or_default());
    shape.total.raise_to(&total);
}
