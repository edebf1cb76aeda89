//! Cuts an object down to what decisions need. It lists what stays, so a field that nobody thought of goes.

use serde_json::{Map, Value};

use super::{RawManifest, ResourceKind};
use crate::api::kueue::annotation;
use crate::api::pod::MIRROR_ANNOTATION;

const METADATA: &str = "name namespace uid resourceVersion creationTimestamp deletionTimestamp labels annotations \
    ownerReferences";
const POD_SPEC: &str = "containers initContainers resources overhead runtimeClassName nodeName nodeSelector affinity \
    tolerations priority priorityClassName preemptionPolicy hostNetwork os securityContext resourceClaims schedulingGates \
    schedulerName restartPolicy topologySpreadConstraints volumes hostUsers terminationGracePeriodSeconds";
const POD_STATUS: &str = "phase qosClass startTime nominatedNodeName conditions containerStatuses initContainerStatuses \
    allocatedResources resources extendedResourceClaimStatus resourceClaimStatuses";

/// Without environment, commands, images, volumes other than claims, and annotations other than Kueue's and berth's.
pub fn slim(kind: ResourceKind, mut object: Value) -> RawManifest {
    let resource = kind.resource();
    match kind {
        ResourceKind::Pod => pod(&mut object),
        ResourceKind::Workload => workload(&mut object),
        ResourceKind::Node => {
            within(&mut object, "spec", |spec| keep(spec, "taints unschedulable"));
            within(&mut object, "status", |status| {
                keep(status, "allocatable nodeInfo features declaredFeatures conditions")
            });
            within(&mut object, "status/nodeInfo", |info| keep(info, "bootID kubeletVersion operatingSystem"));
            each(&mut object, "status/conditions", |condition| keep(condition, "type status lastTransitionTime"));
        }
        ResourceKind::PersistentVolume | ResourceKind::PersistentVolumeClaim => {
            keep(&mut object, "metadata spec");
            within(&mut object, "spec", |spec| keep(spec, "nodeAffinity volumeName"));
        }
        ResourceKind::DeviceClass => within(&mut object, "spec", |spec| keep(spec, "extendedResourceName selectors")),
        ResourceKind::ResourceClaimTemplate => {
            within(&mut object, "spec", |spec| keep(spec, "spec"));
            within(&mut object, "spec/spec/devices", |devices| keep(devices, "requests constraints"));
        }
        ResourceKind::ResourceClaim => {
            within(&mut object, "spec/devices", |devices| keep(devices, "requests constraints"));
            within(&mut object, "status", |status| keep(status, "allocation reservedFor"));
            within(&mut object, "status/allocation/devices", |devices| keep(devices, "results"));
        }
        ResourceKind::Namespace => keep(&mut object, "metadata"),
        _ => {}
    }
    within(&mut object, "metadata", metadata);
    if let Value::Object(fields) = &mut object {
        fields.extend([("apiVersion".into(), resource.api_version.into()), ("kind".into(), resource.kind.into())]);
    }
    RawManifest::of(&object)
}

fn keep(value: &mut Value, fields: &str) {
    retain(value, |key| fields.split_ascii_whitespace().any(|field| field == key));
}

fn retain(value: &mut Value, wanted: impl Fn(&str) -> bool) {
    match value {
        Value::Object(map) => map.retain(|key, _| wanted(key)),
        other => *other = Map::new().into(),
    }
}

fn within(value: &mut Value, path: &str, edit: impl FnOnce(&mut Value)) {
    if let Some(part) = path.split('/').try_fold(value, |value, key| value.get_mut(key)) {
        edit(part);
    }
}

fn each(value: &mut Value, path: &str, edit: impl FnMut(&mut Value)) {
    within(value, path, |items| items.as_array_mut().into_iter().flatten().for_each(edit));
}

fn metadata(metadata: &mut Value) {
    keep(metadata, METADATA);
    within(metadata, "annotations", annotations);
}

fn annotations(annotations: &mut Value) {
    retain(annotations, |key| {
        let is_ours = key.starts_with("kueue.x-k8s.io/") || key.starts_with("berth.dev/");
        (is_ours && key != annotation::V1BETA1_SPEC) || key == MIRROR_ANNOTATION
    });
}

fn workload(workload: &mut Value) {
    each(workload, "spec/podSets", |set| {
        within(set, "template", |template| {
            keep(template, "metadata spec");
            within(template, "metadata", metadata);
            within(template, "spec", pod_spec);
        });
    });
    each(workload, "status/admissionChecks", |check| {
        each(check, "podSetUpdates", |update| within(update, "annotations", annotations));
    });
}

fn pod(pod: &mut Value) {
    within(pod, "spec", pod_spec);
    within(pod, "status", |status| {
        // The kubelet's verdict on a pod that failed. Other messages may quote a container's command or output.
        let is_rejection = status["message"].as_str().is_some_and(|message| message.starts_with("Pod was rejected"));
        keep(status, &if is_rejection { format!("{POD_STATUS} reason message") } else { POD_STATUS.into() });
        within(status, "conditions", |conditions| {
            if let Value::Array(conditions) = conditions {
                conditions
                    .retain(|condition| condition["type"] == "PodScheduled" || condition["type"] == "PodResizePending");
            }
        });
        for list in ["containerStatuses", "initContainerStatuses"] {
            each(status, list, |container| {
                keep(container, "name allocatedResources resources state");
                within(container, "state", |state| keep(state, "waiting"));
                within(container, "state/waiting", |waiting| keep(waiting, "reason"));
            });
        }
    });
}

fn pod_spec(spec: &mut Value) {
    keep(spec, POD_SPEC);
    for list in ["containers", "initContainers"] {
        each(spec, list, |container| keep(container, "name resources restartPolicy restartPolicyRules ports"));
    }
    if let Some(Value::Array(volumes)) = spec.get_mut("volumes") {
        volumes.retain(|volume| volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object());
    }
    each(spec, "volumes", |volume| {
        keep(volume, "name persistentVolumeClaim ephemeral");
        within(volume, "ephemeral", |source| keep(source, ""));
    });
    if spec["volumes"].as_array().is_some_and(Vec::is_empty) {
        retain(spec, |key| key != "volumes");
    }
    within(spec, "securityContext", |context| keep(context, "sysctls supplementalGroupsPolicy"));
    each(spec, "securityContext/sysctls", |sysctl| keep(sysctl, "name"));
}
