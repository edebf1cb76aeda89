//! Gives a pod the [NUMA anchor](crate::api::anchor). The webhook's match conditions choose the pods.

use axum::Router;
use axum::routing::post;
use json_patch::PatchOperation;

use super::admission_review::{AdmissionRequest, AdmissionResponse, add};
use crate::api::anchor::{ANCHOR_PATH, NUMA_ANCHOR};
use crate::api::pod::{PodSpecView, PodView};
use crate::model::pod::PodShape;

pub fn routes() -> Router {
    Router::new().route(ANCHOR_PATH, post(add_anchors))
}

async fn add_anchors(request: AdmissionRequest) -> AdmissionResponse {
    request.allow().with_patch(request.object::<PodView>().map(|pod| patch(&pod.spec)).unwrap_or_default())
}

/// A plain init container gets none: a kubelet that restarts fails a pod whose finished container has a plugin's device.
fn patch(spec: &PodSpecView) -> Vec<PatchOperation> {
    // Such a pod has requests and limits in every container, so there is a place for each operation.
    if !PodShape::parse(spec).is_ok_and(|shape| shape.guaranteed && shape.pod_level.is_none()) {
        return Vec::new();
    }
    let sidecars = spec.init_containers.iter().enumerate().filter(|(_, container)| container.is_sidecar());
    let lasting = sidecars
        .map(|it| ("initContainers", it))
        .chain(spec.containers.iter().enumerate().map(|it| ("containers", it)));
    let lacking = lasting.filter(|(_, (_, container))| !container.resources.limits.contains_key(NUMA_ANCHOR));
    let operations = lacking.flat_map(|(list, (index, container))| {
        let parts = [("limits", &container.resources.limits), ("requests", &container.resources.requests)];
        let parts = parts.into_iter().filter(|(_, amounts)| !amounts.is_empty());
        parts.map(move |(part, _)| add(&["spec", list, &index.to_string(), "resources", part, NUMA_ANCHOR], "1".into()))
    });
    operations.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn patched(spec: &Value) -> Value {
        let mut pod = json!({"spec": spec});
        json_patch::patch(&mut pod, &patch(&serde_json::from_value(spec.clone()).unwrap())).unwrap();
        pod["spec"].take()
    }

    #[test]
    fn each_lasting_container_of_a_guaranteed_pod_gets_one_token_once() {
        let container = |amounts: Value| json!({"resources": {"requests": amounts, "limits": amounts}});
        let plain = container(json!({"cpu": "1", "memory": "1Gi"}));
        let anchored = container(json!({"cpu": "1", "memory": "1Gi", NUMA_ANCHOR: "1"}));
        let pod = |lasting: &Value| {
            let sidecar = json!({"restartPolicy": "Always", "resources": lasting["resources"]});
            json!({"initContainers": [plain, sidecar], "containers": [lasting, lasting]})
        };
        assert_eq!(patched(&pod(&plain)), pod(&anchored));
        assert_eq!(patched(&pod(&anchored)), pod(&anchored));
        let burstable = json!({"containers": [plain, {}]});
        assert_eq!(patched(&burstable), burstable);
    }
}
