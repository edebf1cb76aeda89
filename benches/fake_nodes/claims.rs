//! The same nodes and pods, with the GPUs coming from a DRA driver that gives only their PCI addresses.

use berth::api::pci::PciBuses;
use berth::sandbox::dra::{self, DraDevice, LocatedBy};
use serde_json::{Value, json};

use super::{FakeNode, GPU};

const DRIVER: &str = "gpu.example.com";
const PER_NUMA_NODE: usize = 4;

/// By plural.
pub fn class_and_templates() -> Vec<(&'static str, Value)> {
    let template =
        |count| ("resourceclaimtemplates", dra::claim_template(&format!("gpus-{count}"), &[(DRIVER, count)]));
    let mut objects: Vec<_> = (1..=3).map(template).collect();
    objects.iter_mut().for_each(|(_, template)| template["metadata"]["namespace"] = "team".into());
    objects.push(("deviceclasses", dra::class(DRIVER)));
    objects
}

/// Turns the pod's GPUs into a claim that is to lie beside its CPUs, and returns that.
pub fn claim_of(pod: &mut Value) -> Option<Value> {
    let count: u32 = pod["spec"]["containers"][0]["resources"]["limits"][GPU].as_str()?.parse().ok()?;
    let (name, template) = (pod["metadata"]["name"].clone(), format!("gpus-{count}"));
    json_patch::merge(
        &mut pod["spec"]["containers"][0]["resources"],
        &json!({"requests": {GPU: null}, "limits": {GPU: null}}),
    );
    pod["spec"] = dra::with_claims(pod["spec"].take(), &[&template]);
    pod["metadata"]["annotations"] = json!({"berth.dev/numa": "single"});
    pod["status"]["resourceClaimStatuses"] = json!([{"name": template, "resourceClaimName": name}]);
    let spec = dra::claim_template("", &[(DRIVER, count)])["spec"]["spec"].take();
    Some(json!({"metadata": {"namespace": "team", "name": name, "uid": name}, "spec": spec}))
}

impl FakeNode {
    /// Returns its ResourceSlice.
    pub fn use_dra(&mut self) -> Value {
        self.report.devices.clear();
        let gpus = DraDevice::located_by(LocatedBy::PciAddress, DRIVER, &[PER_NUMA_NODE as u32; 2]);
        self.report.pci_buses = PciBuses::of(gpus.iter().filter_map(|gpu| Some((gpu.pci_address()?, gpu.numa as i32))));
        json_patch::merge(&mut self.object, &json!({"status": {"allocatable": {GPU: null}}}));
        dra::slice(&self.name, DRIVER, &gpus)
    }

    /// As [`Self::admit`], if there are GPUs for the claim beside the pod's CPUs. Returns the allocated claim.
    pub fn admit_with(&mut self, pod: &mut Value, claim: &Value) -> Option<Value> {
        let mut bound = pod.clone();
        self.admit(&mut bound).then_some(())?;
        let uid = pod["metadata"]["uid"].as_str().unwrap().to_owned();
        self.claimed_gpus.retain(|_, holder| self.report.pods.contains_key(holder.as_str()));
        let cpu = self.report.pods[uid.as_str()].containers.values().flat_map(|held| held.cpus.iter()).next()? as usize;
        let count = claim["spec"]["devices"]["requests"][0]["exactly"]["count"].as_u64()? as usize;
        let near = (0..PER_NUMA_NODE).map(|index| cpu / 32 * PER_NUMA_NODE + index);
        let gpus: Vec<_> = near.filter(|gpu| !self.claimed_gpus.contains_key(gpu)).take(count).collect();
        if gpus.len() < count {
            self.report.pods.remove(uid.as_str());
            return None;
        }
        let result =
            |gpu| json!({"request": "r0", "driver": DRIVER, "pool": self.name, "device": format!("gpu-{gpu}")});
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.name]}]}]);
        let devices = json!({"results": gpus.iter().map(result).collect::<Vec<_>>()});
        let mut allocated = claim.clone();
        allocated["status"] = json!({"allocation": {"devices": devices, "nodeSelector": {"nodeSelectorTerms": terms}}, "reservedFor": [{"uid": uid}]});
        self.claimed_gpus.extend(gpus.into_iter().map(|gpu| (gpu, uid.clone())));
        *pod = bound;
        Some(allocated)
    }
}
