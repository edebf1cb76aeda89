//! What a pod's DRA devices add to its charge. It is fixed in the pod's record at the Binding, so that it outlasts the
//! claims, their templates and classes, and a restart.

use std::sync::Arc;

use super::Charges;
use crate::dra::{DeviceCharge, DraCache};
use crate::model::charge::{ChargeRecord, quota_requests};
use crate::model::pod_info::PodInfo;
use crate::model::reason::DeviceProblem;
use crate::model::{Name, Resources};

impl Charges {
    /// The record of the pod's pod set, with what the pod really claims.
    pub fn with_devices(
        &self,
        pod: &PodInfo,
        record: Arc<ChargeRecord>,
        dra: &DraCache,
    ) -> Result<Arc<ChargeRecord>, DeviceProblem> {
        if self.resources.device_class_mappings.is_empty() {
            return Ok(record);
        }
        let is_admitted = |amounts: &Resources| {
            !amounts.is_empty() && amounts.iter().all(|(name, _)| record.flavors.contains_key(name))
        };
        // A job that was admitted before a class stood for its resource holds its quota under the old name.
        let mut requests = pod.facts.shape.total.clone();
        requests.retain(|name, amount| {
            let alone: Resources = [(Name::new(name), amount)].into_iter().collect();
            dra.catalog().charge_of_requests(&alone).is_ok_and(|charge| is_admitted(&charge.amounts))
                || !is_admitted(&quota_requests(alone, &self.resources, |_, _| ()))
        });
        Ok(recorded(record.clone(), dra.charge_of(pod, &requests)?))
    }

    /// For a pod that is bound already, and whose claims cannot be counted: the devices that it was admitted for.
    pub fn with_admitted_devices(&self, pod: &PodInfo, record: Arc<ChargeRecord>) -> Arc<ChargeRecord> {
        let quota = self.quota_of(&record.account(&pod.id.namespace), &record);
        let mut amounts = quota.map(|quota| quota.per_pod.clone()).unwrap_or_default();
        amounts.retain(|name, _| self.is_mapped(name) && pod.facts.shape.total.find(name).is_none());
        recorded(record, DeviceCharge { amounts, replaced: Vec::new() })
    }

    /// Whether the resource stands for DRA devices.
    pub(super) fn is_mapped(&self, resource: &str) -> bool {
        self.resources.device_class_mappings.iter().any(|mapping| mapping.name == resource)
    }
}

fn recorded(record: Arc<ChargeRecord>, charge: DeviceCharge) -> Arc<ChargeRecord> {
    if charge == DeviceCharge::default() {
        return record;
    }
    Arc::new(ChargeRecord {
        devices: charge.amounts.to_list(),
        replaced: charge.replaced,
        ..ChargeRecord::clone(&record)
    })
}
