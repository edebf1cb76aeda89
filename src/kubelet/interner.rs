//! Lets nodes of one type share the description of their processors, which is most of a report.

use std::sync::Arc;

use super::Kubelet;
use super::cpu_manager::CpuTopology;
use crate::api::node_report::{Core, Report};
use crate::model::interner::Interner;
use crate::model::reason::KubeletReason;

#[derive(Clone, Default)]
pub struct HardwareInterner {
    cores: Interner<[Core]>,
    cpus: Interner<CpuTopology>,
}

impl HardwareInterner {
    /// As [`Kubelet::from_report`].
    pub fn kubelet_from_report(&mut self, report: &mut Arc<Report>) -> Result<Kubelet, KubeletReason> {
        for node in Arc::get_mut(report).into_iter().flat_map(|report| &mut report.numa_nodes) {
            self.cores.intern(&mut node.cores);
        }
        let mut kubelet = Kubelet::from_report(report)?;
        if let Some(cpus) = Arc::get_mut(&mut kubelet.machine).and_then(|machine| machine.cpus.as_mut()) {
            self.cpus.intern(cpus);
        }
        Ok(kubelet)
    }
}
