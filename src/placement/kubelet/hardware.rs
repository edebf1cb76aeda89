//! Lets nodes of one type share the description of their processors, which is most of a report.

use std::sync::Arc;

use super::Kubelet;
use super::cpu::Cpus;
use crate::api::node_report::{Core, Report};
use crate::model::reason::KubeletReason;
use crate::placement::shared::Shared;

#[derive(Default)]
pub struct Hardware {
    cores: Shared<[Core]>,
    cpus: Shared<Cpus>,
}

impl Hardware {
    /// As [`Kubelet::from_report`].
    pub fn model(&mut self, report: &mut Arc<Report>) -> Result<Kubelet, KubeletReason> {
        for node in Arc::get_mut(report).into_iter().flat_map(|report| &mut report.numa_nodes) {
            self.cores.share(&mut node.cores);
        }
        let mut kubelet = Kubelet::from_report(report)?;
        if let Some(cpus) = Arc::get_mut(&mut kubelet.machine).and_then(|machine| machine.cpus.as_mut()) {
            self.cpus.share(cpus);
        }
        Ok(kubelet)
    }
}
