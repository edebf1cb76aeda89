//! What happens to pods: the Job controller, the scheduler, the kubelets and placement's actions.

use super::*;
use crate::api::json::items;
use crate::api::kueue::{CHARGED_TO_ANNOTATION, ELASTIC_JOB_GATE, TOPOLOGY_GATE};
use crate::model::pod_info::PodInfo;
use crate::placement::{BindDecision, BindPod, BindRequest};

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

fn is_deleted(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn without_gate(pod: &Value, name: &str) -> Value {
    let gates: Vec<_> = items(&pod["spec"]["schedulingGates"]).iter().filter(|gate| gate["name"] != name).collect();
    with(pod.clone(), json!({"spec": {"schedulingGates": gates}}))
}

impl World {
    pub fn put_pod(&mut self, pod: Value) {
        self.placement.set_pod(PodInfo::of(&read(&pod)), self.uptime());
        self.pods.insert(text(&pod["metadata"]["name"]).into(), pod);
    }

    pub fn remove_pod(&mut self, name: &str) {
        self.placement.remove_pod(&name.into());
        self.pods.remove(name);
    }

    pub fn delete_pod(&mut self, name: &str) {
        self.log.push(format!("{name} is deleted"));
        match self.pods.get(name).cloned().filter(is_bound) {
            Some(pod) => self.put_pod(with(pod, json!({"metadata": {"deletionTimestamp": "2100-01-01T00:00:00Z"}}))),
            None => self.remove_pod(name),
        }
    }

    /// Those that are not being deleted, the oldest first.
    pub fn live_pods(&self, job: &str) -> Vec<&Value> {
        let pods = self.pods.values().filter(|pod| pod["metadata"]["ownerReferences"][0]["name"] == job);
        pods.filter(|pod| !is_deleted(pod)).collect()
    }

    /// Each pod's name and node.
    pub fn running(&self, job: &str) -> Vec<(String, String)> {
        let pods = self.live_pods(job).into_iter().filter(|pod| is_bound(pod));
        pods.map(|pod| (text(&pod["metadata"]["name"]).into(), text(&pod["spec"]["nodeName"]).into())).collect()
    }

    /// As the job's owner could.
    pub fn remove_gates(&mut self, job: &str) {
        for pod in self.live_pods(job).into_iter().cloned().collect::<Vec<_>>() {
            self.put_pod(without_gate(&pod, ELASTIC_JOB_GATE));
        }
    }

    /// Returns whether anything happened.
    pub fn run_kubernetes(&mut self) -> bool {
        [self.run_job_controller(), self.run_placement(), self.schedule(), self.ends_pods && self.end_pod()]
            .contains(&true)
    }

    pub fn run_job_controller(&mut self) -> bool {
        let before = (self.pods.len(), self.log.len());
        for (name, job) in self.jobs.clone().into_iter().filter(|(_, job)| job["kind"] == "Job") {
            let (spec, succeeded) = (&job["spec"], job["status"]["succeeded"].as_u64().unwrap_or(0));
            let left = spec["completions"].as_u64().map_or(u64::MAX, |all| all.saturating_sub(succeeded));
            let wanted =
                if spec["suspend"] == true { 0 } else { spec["parallelism"].as_u64().unwrap().min(left) as usize };
            let mut pods: Vec<_> = self.live_pods(&name).into_iter().cloned().collect();
            pods.sort_by_key(|pod| !is_bound(pod));
            for pod in pods.iter().skip(wanted) {
                self.delete_pod(text(&pod["metadata"]["name"]));
            }
            for _ in pods.len()..wanted {
                self.version += 1;
                let pod = format!("{name}-{:06}", self.version);
                let owner =
                    json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true});
                let metadata = json!({"namespace": "team", "name": pod, "uid": pod, "ownerReferences": [owner]});
                self.put_pod(with(spec["template"].clone(), json!({"metadata": metadata})));
            }
            let (active, ready) = (self.live_pods(&name).len(), self.running(&name).len());
            if job["status"]["active"] != active || job["status"]["ready"] != ready {
                self.edit_job(&name, json!({"status": {"active": active, "ready": ready}}));
            }
        }
        before != (self.pods.len(), self.log.len())
    }

    /// Sends one of placement's actions.
    pub fn run_placement(&mut self) -> bool {
        self.actions.extend(self.placement.poll(self.uptime()));
        let Some(action) = self.actions.pop_front() else { return false };
        let Some(pod) = self.pods.get(action.object().name.as_str()).cloned() else { return true };
        self.log.push(format!("{action:?}"));
        match action {
            PlacementAction::UngateElastic(_) => self.put_pod(without_gate(&pod, ELASTIC_JOB_GATE)),
            PlacementAction::Ungate(_, path) => {
                let selector: BTreeMap<_, _> = path.0.into_iter().collect();
                self.put_pod(with(without_gate(&pod, TOPOLOGY_GATE), json!({"spec": {"nodeSelector": selector}})));
            }
            PlacementAction::RecordCharge(_, record) => {
                self.put_pod(with(pod, json!({"metadata": {"annotations": {CHARGED_TO_ANNOTATION: record}}})));
            }
            PlacementAction::DeleteLeftover(id) | PlacementAction::EvictForReplacement(id) => self.delete_pod(&id.name),
            _ => {}
        }
        true
    }

    /// Binds one pod, with the annotation that the binding webhook adds.
    pub fn schedule(&mut self) -> bool {
        let waits = |pod: &&Value| !is_bound(pod) && items(&pod["spec"]["schedulingGates"]).is_empty();
        for pod in self.pods.values().filter(waits).cloned().collect::<Vec<_>>() {
            let node = pod["spec"]["nodeSelector"][HOSTNAME_LABEL].as_str().unwrap_or(NODES[0]);
            let id = ObjectId::of(&metadata_of(&pod));
            let request = BindRequest {
                pod: BindPod::Existing(id.clone()),
                node: node.into(),
                dry_run: false,
                observe_only: false,
            };
            if !matches!(self.placement.decide_binding(&request, self.uptime()), BindDecision::Allow(_)) {
                self.placement.cancel_hold(&request);
                continue;
            }
            let annotations = json!({CHARGED_TO_ANNOTATION: self.placement.charge_annotation(&request.pod)});
            self.log.push(format!("{} is bound to {node}", id.name));
            let bound = json!({"metadata": {"annotations": annotations}, "spec": {"nodeName": node}});
            self.put_pod(with(with(pod.clone(), bound), json!({"status": {"containerStatuses": [{"name": "app"}]}})));
            return true;
        }
        false
    }

    pub fn end_pod(&mut self) -> bool {
        let Some(name) = self.pods.iter().find(|(_, pod)| is_deleted(pod)).map(|(name, _)| name.clone()) else {
            return false;
        };
        self.log.push(format!("{name} is gone"));
        self.remove_pod(&name);
        true
    }
}
