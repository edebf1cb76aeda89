//! NUMA ids that do not fit in a mask, as on POWER machines whose GPU memory is numbered down from 255.
//!
//! The kubelet keeps ids in 64-bit masks only for topology hints and memory. Without those it takes any id, and goes
//! only by their order. So the model numbers such a machine's NUMA nodes from 0, and translates what it gives out.

use std::borrow::Cow;

use super::machine::inconsistent;
use super::settings::{ManagerSettings, TopologyPolicy, unmodelled};
use crate::api::node_report::Report;
use crate::model::numa::{NumaIds, NumaMask};
use crate::model::reason::KubeletCause;

/// The machine's ids, by the model's. Empty where they are the same.
#[derive(Clone, Debug, Default)]
pub(super) struct NumaNumbering(Vec<u32>);

impl NumaNumbering {
    pub fn of(report: &Report, settings: &ManagerSettings) -> Result<Self, KubeletCause> {
        let ids = report.numa_nodes.iter().map(|node| node.id);
        let Some(highest) = ids.clone().next_back().filter(|_| ids.clone().is_sorted_by(|a, b| a < b)) else {
            return Err(inconsistent("numaNodes must list each NUMA node once, in order of id"));
        };
        if highest < u64::BITS {
            Ok(Self::default())
        } else if settings.policy != TopologyPolicy::None || settings.static_memory {
            Err(unmodelled(format_args!(
                "NUMA node {highest} and a Topology Manager policy or the Static memory policy (it crashes on ids \
                 above 63)"
            )))
        } else if highest > NumaIds::MAX || ids.len() > u64::BITS as usize {
            Err(unmodelled(format_args!("more than 64 NUMA nodes, or an id above {}", NumaIds::MAX)))
        } else {
            Ok(Self(ids.collect()))
        }
    }

    /// The report in the model's ids.
    pub fn apply<'a>(&self, report: &'a Report) -> Cow<'a, Report> {
        if self.0.is_empty() {
            return Cow::Borrowed(report);
        }
        let mut report = report.clone();
        let of_devices = report.devices.values_mut().flat_map(|pool| &mut pool.devices).flat_map(|it| &mut it.numa);
        for id in report.numa_nodes.iter_mut().map(|node| &mut node.id).chain(of_devices) {
            *id = self.to_model(*id);
        }
        Cow::Owned(report)
    }

    /// An id that the machine lacks stays one that it lacks.
    pub fn to_model(&self, id: u32) -> u32 {
        if self.0.is_empty() { id } else { self.0.binary_search(&id).map_or(u32::MAX, |position| position as u32) }
    }

    pub fn to_machine(&self, id: u32) -> u32 {
        self.0.get(id as usize).copied().unwrap_or(id)
    }

    pub fn ids(&self, nodes: NumaMask) -> NumaIds {
        nodes.iter().map(|id| self.to_machine(id)).collect()
    }
}
