//! What the metrics and the tools ask.

use std::ops::Range;
use std::sync::Arc;

use crate::model::Name;
use crate::model::pod_info::PodInfo;
use crate::placement::inspect::{MayFit, NeverFits, NodeSummary};
use crate::placement::{FragmentedNodes, MonotonicTime, NodeGauges, PlacementCore, StrandedNodes, gauges, inspect};

impl PlacementCore {
    pub fn unschedulable_count(&self) -> usize {
        self.unschedulable.len()
    }

    pub fn gauges(&self, now: MonotonicTime) -> Vec<NodeGauges> {
        gauges::node_gauges(self.cluster.nodes.iter(), &self.fragmented_nodes(), now)
    }

    /// Ranges of at most `size` that cover all nodes, for a caller that lets go of the lock between them.
    pub fn node_ranges(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let end = self.cluster.nodes.indexes().len();
        // With no nodes, there is one empty range.
        (0..end.max(1)).step_by(size).map(move |start| start..end.min(start + size))
    }

    pub fn fragmented_nodes(&self) -> FragmentedNodes {
        FragmentedNodes::of(&self.unschedulable, &self.stranded_by_gangs, &self.cluster.nodes)
    }

    pub fn set_stranded_by_gangs(&mut self, stranded: StrandedNodes) {
        self.stranded_by_gangs = stranded;
    }

    pub fn gauges_of(&self, nodes: Range<usize>, fragmented: &FragmentedNodes, now: MonotonicTime) -> Vec<NodeGauges> {
        gauges::node_gauges(self.cluster.nodes.iter().take(nodes.end).skip(nodes.start), fragmented, now)
    }

    /// Why no node that is present could take the pod, even if it were empty.
    pub fn never_fits_warning(&self, pod: &PodInfo) -> Option<String> {
        Some(self.never_fits_on(0..usize::MAX, pod).ok()??.warning)
    }

    pub fn never_fits_on(&self, nodes: Range<usize>, pod: &PodInfo) -> Result<Option<NeverFits>, MayFit> {
        let nodes = self.cluster.nodes.iter().take(nodes.end).skip(nodes.start).map(|(_, node)| node);
        inspect::never_fits_on(nodes, &self.cluster.settings, pod)
    }

    pub fn node_summaries(&self, now: MonotonicTime) -> impl Iterator<Item = NodeSummary<'_>> {
        self.cluster.nodes.iter().filter_map(move |(_, node)| NodeSummary::of(node, &self.cluster.settings, now))
    }

    pub fn node_summary(&self, name: &str, now: MonotonicTime) -> Option<NodeSummary<'_>> {
        NodeSummary::of(self.cluster.nodes.get(name)?, &self.cluster.settings, now)
    }

    /// Filters a pod, whatever its Workload, so that [`Self::gauges`] shows the capacity that it cannot use.
    pub fn note_refusals(&mut self, mut pod: PodInfo, now: MonotonicTime) {
        pod.owner = None;
        pod.workload = None;
        let pod = Arc::new(pod);
        self.filter(&pod, &inspect::candidates(&self.cluster.nodes, &pod), now);
        self.cluster.nodes.unexpect(pod.uid());
    }

    /// As if every kubelet had released its terminating pods and admitted the arriving ones, and had been reported.
    pub fn assume_in_flight_pods_admitted(&mut self) {
        for index in self.cluster.nodes.indexes() {
            self.cluster.nodes.simulate_kubelet(index);
        }
    }

    /// Binds the pod, and lets the kubelet admit it.
    pub fn assume_bound(&mut self, mut pod: PodInfo, node: &Name, now: MonotonicTime) {
        pod.node = Some(node.clone());
        self.set_pod(pod, now);
        let index = self.cluster.nodes.index_for(node);
        self.cluster.nodes.simulate_kubelet(index);
        self.cluster.refresh_gangs(now);
    }

    /// For a core that is never polled.
    pub fn discard_actions(&mut self) {
        self.actions.clear();
    }
}
