//! What a pod counts for on its node while it is resized in place.
//!
//! Follows `PodRequests` in `k8s.io/component-helpers/resource`, which kube-scheduler uses. The kubelet counts only
//! what it has allocated and actuated, which is never more.

use super::Resources;
use super::pod::{PodShape, peak};
use crate::api::pod::{PodView, RequestsView};
use crate::api::quantity::ResourceList;

/// The larger of the spec and what the pod has now. A resize that the kubelet has found infeasible will never be made,
/// so then the spec does not count.
pub(super) fn requests_on_node(shape: &PodShape, view: &PodView) -> Option<Resources> {
    let status = &view.status;
    let pending = status.conditions.iter().find(|condition| condition.kind == "PodResizePending");
    let is_infeasible = pending.is_some_and(|condition| condition.reason.as_deref() == Some("Infeasible"));
    let effective = |spec: &Resources, mut current: Resources| {
        if !is_infeasible || current.is_empty() {
            current.raise_to(spec);
        }
        current
    };

    let statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
    statuses.clone().next()?;
    let mut containers = shape.containers.clone();
    for container in &mut containers {
        if let Some(status) = statuses.clone().find(|status| status.name == container.name) {
            let current = current_requests(&status.allocated_resources, status.resources.as_ref());
            container.requests = effective(&container.requests, current);
        }
    }
    let mut total = peak(&containers, |container| &container.requests);
    if let Some(pod_level) = &shape.pod_level {
        let current = current_requests(&status.allocated_resources, status.resources.as_ref());
        let requests = effective(&pod_level.requests, current);
        for (name, in_spec) in pod_level.requests.iter() {
            let counted = total.entry(name);
            *counted = requests.find(name).unwrap_or(in_spec).max(*counted);
        }
    }
    total.add(&Resources::parse(&view.spec.overhead).unwrap_or_default());
    Some(total)
}

/// The larger of what the kubelet has allocated, and what the container runtime has been told.
fn current_requests(allocated: &ResourceList, actuated: Option<&RequestsView>) -> Resources {
    let mut current = Resources::parse(allocated).unwrap_or_default();
    if let Some(actuated) = actuated {
        current.raise_to(&Resources::parse(&actuated.requests).unwrap_or_default());
    }
    current
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::model::pod_info::PodInfo;

    fn cpus(spec: Value, mut status: Value, pending: Option<&str>) -> i128 {
        let condition = |reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        status["conditions"] = json!(pending.map(condition));
        let view = serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
        PodInfo::of(&view).facts.shape.total.get("cpu").millis() / 1000
    }

    fn requests(cpus: u32) -> Value {
        json!({"requests": {"cpu": cpus}})
    }

    #[test]
    fn a_container_a_sidecar_and_a_whole_pod_count_as_in_the_scheduler_in_every_resize_state() {
        // The spec, what is allocated, what is actuated, the reason of PodResizePending, and what counts.
        let cases = [
            (2, 2, 2, None, 2),
            (6, 2, 2, None, 6),
            (6, 6, 2, None, 6),
            (6, 2, 2, Some("Deferred"), 6),
            (1, 4, 4, None, 4),
            (1, 1, 4, None, 4),
            (1000, 2, 2, Some("Infeasible"), 2),
            (1000, 2, 4, Some("Infeasible"), 4),
            (1, 4, 4, Some("Infeasible"), 4),
        ];
        for case @ (spec, allocated, actuated, pending, expected) in cases {
            let container = json!({"name": "c", "resources": requests(spec), "restartPolicy": "Always"});
            let current =
                json!({"name": "c", "allocatedResources": {"cpu": allocated}, "resources": requests(actuated)});
            let of_container =
                cpus(json!({"containers": [container]}), json!({"containerStatuses": [current]}), pending);
            assert_eq!(of_container, expected, "{case:?}");

            let with_sidecar =
                json!({"initContainers": [container], "containers": [{"name": "app"}], "overhead": {"cpu": 1}});
            assert_eq!(
                cpus(with_sidecar, json!({"initContainerStatuses": [current]}), pending),
                expected + 1,
                "{case:?}"
            );

            let mut status = current.clone();
            status["containerStatuses"] = json!([{"name": "app"}]);
            let pod_level = json!({"resources": requests(spec), "containers": [{"name": "app"}]});
            assert_eq!(cpus(pod_level, status, pending), expected, "{case:?}");
        }
    }

    #[test]
    fn a_container_whose_status_shows_no_resources_counts_by_its_spec() {
        let spec = json!({"containers": [{"name": "c", "resources": requests(3)}]});
        assert_eq!(cpus(spec, json!({"containerStatuses": [{"name": "c"}]}), Some("Infeasible")), 3);
    }
}
