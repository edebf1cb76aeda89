//! When the order in which a kubelet admits several pods cannot matter.
//!
//! Under `single-numa-node`, a container gets the lowest NUMA node that has room for it. Suppose that each pod alone gets
//! the same NUMA node, and that all fit there together. Then no lower one has room for any of them, and the room of that
//! one only goes down by sums, which are the same in every order.

use super::{AdmitResult, Kubelet, NumaIds, TopologyPolicy, depends_only_on_counts};
use crate::model::Uid;
use crate::model::pod::{ContainerRole, PodShape};

impl Kubelet {
    /// Whether the pod takes fixed amounts, and only the free amounts on each NUMA node decide its admission.
    pub fn admits_by_sums(&self, pod: &PodShape) -> bool {
        let (machine, state) = (&self.machine, &self.state);
        let asks_for = |resource: &str| pod.containers.iter().any(|it| !it.limits.get(resource).is_zero());
        let mut pools = machine.pools.iter().zip(&state.devices).filter(|(pool, _)| asks_for(&pool.resource));
        // Later containers reuse some of an init container's memory.
        let reuses_memory = machine.memory.is_some() && pod.containers.iter().any(|it| it.role == ContainerRole::Init);
        machine.settings.policy == TopologyPolicy::SingleNumaNode
            && depends_only_on_counts(pod)
            && pod.pod_level.is_none()
            && !pod.has_anchor()
            && !reuses_memory
            && machine.cpus.as_ref().is_none_or(|cpus| cpus.is_order_independent(&state.cpus))
            && pools.all(|(pool, free)| !pool.has_affinity() || pool.counts(free).is_some())
    }

    /// The one NUMA node that admits all of these pods: in any order, if only some of them come, and whenever the
    /// `terminating` pods are released. `None` if that is not certain, and empty if all take only devices without a NUMA node.
    pub fn numa_node_in_any_order(&self, pods: &[&PodShape], terminating: &[Uid]) -> Option<NumaIds> {
        let (mut emptiest, mut fullest, mut common) = (self.clone(), self.clone(), None);
        for uid in terminating {
            emptiest.remove_pod(uid);
        }
        for pod in pods {
            if !self.admits_by_sums(pod) || !emptiest.admits_by_sums(pod) {
                return None;
            }
            let (AdmitResult::Admit(first), AdmitResult::Admit(last)) = (emptiest.predict(pod), fullest.predict(pod))
            else {
                return None;
            };
            let numa_node = *common.get_or_insert(first.numa_nodes());
            if numa_node.count() > 1 || first.numa_nodes() != numa_node || last.numa_nodes() != numa_node {
                return None;
            }
            fullest.add_anonymous_pod(&last);
        }
        common
    }
}
