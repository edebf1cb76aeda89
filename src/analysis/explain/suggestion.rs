//! Changes that can let a job run: in words, as a command, and as an edit for a trial.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{ManifestKey, ObjectStore, RawManifest, ResourceKind, closest, count};
use crate::api::json::{items, text};
use crate::api::kueue::{self, annotation, label};
use crate::api::pod::NUMA_ANNOTATION;
use crate::api::quantity::Quantity;
use crate::model::{Amount, Name, NamespacedName};

/// `Request` sets the request and the limit in every container of that name, and zero drops them. The `path` of `Quota`
/// leads to the nominal quota in the ClusterQueue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SuggestedChange {
    Activate,
    Ungate,
    Requeue { local_queue: Name },
    Priority { class: Name, value: i32 },
    Pods { pod_set: Name, count: i32 },
    Request { container: Name, resource: Name, amount: Quantity },
    Tolerate { key: Name, effect: Name },
    PreferTopology,
    Unalign,
    ResumeLocalQueue { name: Name },
    ResumeClusterQueue { name: Name },
    CreateFlavor { name: Name },
    OpenToAllNamespaces { cluster_queue: Name },
    Quota { cluster_queue: Name, flavor: Name, resource: Name, nominal: Quantity, path: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    pub text: String,
    pub changes: Vec<SuggestedChange>,
    /// For a shell. Empty unless commands make all of the changes.
    pub commands: Vec<String>,
    /// Whether the decision code has admitted or placed the job with these changes.
    pub tried: bool,
}

/// The Workload that a command is about, and its job.
pub(super) struct CommandTarget<'a> {
    pub workload: &'a NamespacedName,
    pub job: Option<&'a ManifestKey>,
}

impl<'a> CommandTarget<'a> {
    pub fn of(store: &'a ObjectStore, workload: &'a NamespacedName) -> Self {
        Self { workload, job: store.workloads().get(workload).and_then(|summary| summary.job()) }
    }
}

impl Suggestion {
    pub(super) fn new(changes: Vec<SuggestedChange>, target: Option<&CommandTarget>, tried: bool, end: String) -> Self {
        let words = changes.iter().map(SuggestedChange::words).collect::<Vec<_>>().join(", and ");
        // Quotas rise in one step, or other jobs could take what comes first.
        let is_quota = |change: &SuggestedChange| matches!(change, SuggestedChange::Quota { .. });
        let steps = changes.chunk_by(|a, b| is_quota(a) && is_quota(b));
        let commands = steps.map(|step| step[0].command(step, target?)).collect::<Option<_>>().unwrap_or_default();
        let (first, rest) = words.split_at_checked(1).unwrap_or_default();
        Self { text: format!("{}{rest}.{end}", first.to_uppercase()), changes, commands, tried }
    }
}

impl SuggestedChange {
    pub(super) fn request(container: &Name, resource: &Name, amount: Amount) -> Self {
        Self::Request { container: container.clone(), resource: resource.clone(), amount: amount.to_quantity(resource) }
    }

    fn words(&self) -> String {
        match self {
            Self::Activate => "resume the Workload".into(),
            Self::Ungate => format!("remove the annotation {}", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } => format!("move it to LocalQueue {local_queue}"),
            Self::Priority { class, value } => format!("give it the WorkloadPriorityClass {class} ({value})"),
            Self::Pods { pod_set, count: pods } if pod_set == kueue::MAIN_POD_SET => {
                format!("run {} at once", count(pods, "pod"))
            }
            Self::Pods { pod_set, count: pods } => format!("run {} in {pod_set}", count(pods, "pod")),
            Self::Request { container, resource, amount } if amount.as_str() == "0" => {
                format!("drop {resource} from container {container}")
            }
            Self::Request { container, resource, amount } => {
                format!("ask for {amount} {resource} in container {container}")
            }
            Self::Tolerate { key, effect } => format!("tolerate the taint {key}:{effect}"),
            Self::PreferTopology => {
                format!("use {} in place of {}", annotation::PREFERRED_TOPOLOGY, annotation::REQUIRED_TOPOLOGY)
            }
            Self::Unalign => format!("remove the annotation {NUMA_ANNOTATION}"),
            Self::ResumeLocalQueue { name } => format!("resume LocalQueue {name}"),
            Self::ResumeClusterQueue { name } => format!("resume ClusterQueue {name}"),
            Self::CreateFlavor { name } => format!("create the ResourceFlavor {name}"),
            Self::OpenToAllNamespaces { cluster_queue } => {
                format!("open ClusterQueue {cluster_queue} to all namespaces")
            }
            Self::Quota { cluster_queue, flavor, resource, nominal, .. } => {
                format!("raise the {resource} quota of flavor {flavor} in ClusterQueue {cluster_queue} to {nominal}")
            }
        }
    }

    fn command(&self, step: &[Self], CommandTarget { workload, job }: &CommandTarget) -> Option<String> {
        let within = format!("-n {}", quoted(&workload.namespace));
        let object = match job {
            Some(job) if job.group.is_empty() => format!("{}/{}", job.kind.to_lowercase(), job.name),
            Some(job) => format!("{}.{}/{}", job.kind.to_lowercase(), job.group, job.name),
            None => format!("workloads.{}/{}", kueue::GROUP, workload.name),
        };
        let object = format!("{within} {}", quoted(&object));
        let merge = |object: &str, patch: Value| {
            format!("kubectl patch {object} --type merge -p {}", quoted(&patch.to_string()))
        };
        let relabel =
            |key, value: &Name| format!("kubectl label {object} --overwrite {}", quoted(&format!("{key}={value}")));
        Some(match self {
            Self::Activate => format!("berth resume {within} {}", quoted(&format!("workload/{}", workload.name))),
            Self::Ungate => format!("kubectl annotate {object} {}-", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } if job.is_some() => relabel(label::QUEUE_NAME, local_queue),
            Self::Requeue { local_queue } => merge(&object, json!({"spec": {"queueName": local_queue}})),
            Self::Priority { class, .. } if job.is_some() => relabel(label::PRIORITY_CLASS, class),
            Self::Priority { value, .. } => merge(&object, json!({"spec": {"priority": value}})),
            Self::Pods { count, .. } if job.is_some_and(|job| job.group == "batch") => {
                merge(&object, json!({"spec": {"parallelism": count}}))
            }
            Self::ResumeLocalQueue { name } => {
                format!("berth resume {within} {}", quoted(&format!("localqueue/{name}")))
            }
            Self::ResumeClusterQueue { name } => format!("berth resume {}", quoted(&format!("clusterqueue/{name}"))),
            Self::OpenToAllNamespaces { cluster_queue } => {
                merge(&format!("clusterqueue {}", quoted(cluster_queue)), json!({"spec": {"namespaceSelector": {}}}))
            }
            Self::Quota { cluster_queue, .. } => {
                let operation = |change: &Self| match change {
                    Self::Quota { nominal, path, .. } => Some(json!({"op": "replace", "path": path, "value": nominal})),
                    _ => None,
                };
                let patch = step.iter().filter_map(operation).collect::<Value>().to_string();
                format!("kubectl patch clusterqueue {} --type json -p {}", quoted(cluster_queue), quoted(&patch))
            }
            _ => return None,
        })
    }

    /// Edits a pod or a pod template. Returns whether this change concerns pods, and so takes a new job.
    pub(super) fn edit_pod(&self, pod: &mut Value) -> bool {
        match self {
            Self::Request { container, resource, amount } => {
                for list in ["/spec/containers", "/spec/initContainers"] {
                    let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                    for found in containers.filter(|it| it["name"] == container.as_str()) {
                        for part in ["requests", "limits"] {
                            if !found["resources"][part][resource.as_str()].is_null() {
                                let amount = Some(amount).filter(|it| it.as_str() != "0");
                                json_patch::merge(found, &json!({"resources": {part: {resource.as_str(): amount}}}));
                            }
                        }
                    }
                }
            }
            Self::Tolerate { key, effect } => {
                let added = json!({"key": key, "operator": "Exists", "effect": effect});
                let all: Vec<_> = items(&pod["spec"]["tolerations"]).iter().cloned().chain([added]).collect();
                json_patch::merge(pod, &json!({"spec": {"tolerations": all}}));
            }
            Self::Unalign => json_patch::merge(pod, &json!({"metadata": {"annotations": {NUMA_ANNOTATION: null}}})),
            Self::PreferTopology => {}
            _ => return false,
        }
        true
    }

    /// The object that the change is about, with the change made.
    pub(super) fn edited(&self, store: &ObjectStore, workload: &NamespacedName, now: Timestamp) -> RawManifest {
        use ResourceKind::{ClusterQueue, LocalQueue, ResourceFlavor};
        let key = match self {
            Self::ResumeLocalQueue { name } => LocalQueue.key(&workload.namespace, name),
            Self::CreateFlavor { name } => ResourceFlavor.key("", name),
            Self::ResumeClusterQueue { name }
            | Self::OpenToAllNamespaces { cluster_queue: name }
            | Self::Quota { cluster_queue: name, .. } => ClusterQueue.key("", name),
            _ => ResourceKind::Workload.key(&workload.namespace, &workload.name),
        };
        let patch = match self {
            Self::ResumeLocalQueue { .. } | Self::ResumeClusterQueue { .. } => json!({"spec": {"stopPolicy": "None"}}),
            Self::CreateFlavor { name } => {
                json!({"apiVersion": kueue::API_VERSION, "kind": "ResourceFlavor", "metadata": {"name": name}})
            }
            Self::OpenToAllNamespaces { .. } => json!({"spec": {"namespaceSelector": {}}}),
            Self::Activate => json!({"spec": {"active": true}}),
            Self::Ungate => json!({"metadata": {"annotations": {annotation::ADMISSION_GATED_BY: null}}}),
            Self::Requeue { local_queue } => json!({"spec": {"queueName": local_queue}}),
            Self::Priority { value, .. } => json!({"spec": {"priority": value}}),
            _ => json!({}),
        };
        let mut value = store.objects().get(&key).map(RawManifest::value).unwrap_or_default();
        json_patch::merge(&mut value, &patch);
        if let Self::Quota { nominal, path, .. } = self
            && let Some(quota) = value.pointer_mut(path)
        {
            *quota = json!(nominal);
        }
        let mut is_new_job = false;
        for set in value.pointer_mut("/spec/podSets").and_then(Value::as_array_mut).into_iter().flatten() {
            is_new_job |= set.get_mut("template").is_some_and(|template| self.edit_pod(template));
            let name = set["name"].as_str().unwrap_or(kueue::MAIN_POD_SET);
            let required = &set["topologyRequest"]["required"];
            let patch = match self {
                Self::Pods { pod_set, count } if pod_set == name => {
                    json!({"count": count, "minCount": set["minCount"].as_i64().filter(|min| *min < i64::from(*count))})
                }
                Self::PreferTopology if !required.is_null() => {
                    json!({"topologyRequest": {"required": null, "preferred": required}})
                }
                _ => continue,
            };
            json_patch::merge(set, &patch);
        }
        if is_new_job {
            let later = kueue::whole_seconds(now.checked_add(std::time::Duration::from_secs(1)).unwrap_or(now));
            json_patch::merge(&mut value, &json!({"metadata": {"creationTimestamp": later}, "status": null}));
        }
        RawManifest::of(&value)
    }
}

/// As one word for a shell.
fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The container that requests the most of a resource, and how much.
pub(super) fn largest_request(pod: &Value, resource: &str) -> Option<(Name, Amount)> {
    let containers = items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
    let requests = containers.filter_map(|container| {
        let written = ["requests", "limits"].iter().find_map(|part| container["resources"][part].get(resource))?;
        let amount = Amount::parse(&serde_json::from_value(written.clone()).ok()?).ok()?;
        Some((Name::new(text(&container["name"])), amount))
    });
    requests.max_by_key(|(_, amount)| *amount)
}

/// A step by which people would change such an amount, and how many of them reach it.
pub(super) fn steps_of(resource: &str, amount: Amount) -> (Amount, i64) {
    let step = match (resource, amount.units()) {
        ("cpu", 2..) if amount.is_whole() => Amount::from_units(1),
        ("cpu", _) => Amount::from_millis(100),
        (_, units) if units >= 4 << 30 => Amount::from_units(1 << 30),
        (_, units) if units >= 128 << 20 => Amount::from_units(64 << 20),
        _ => Amount::from_units(1),
    };
    (step, ((amount.millis().saturating_add(step.millis() - 1)) / step.millis()).try_into().unwrap_or(i64::MAX))
}

/// The other LocalQueues of a Workload's namespace. One whose name it may have mistyped comes first.
pub(super) fn other_queues(store: &ObjectStore, key: &NamespacedName) -> Vec<Name> {
    let own = store.workloads().get(key).map(|workload| workload.local_queue.clone()).unwrap_or_default();
    let others =
        store.all(ResourceKind::LocalQueue).filter(|it| it.key.namespace == key.namespace && it.key.name != own);
    let mut names: Vec<_> = others.map(|it| it.key.name.clone()).collect();
    let meant = closest(&own, names.iter().map(Name::as_str)).map(Name::new);
    names.sort_by_key(|name| Some(name) != meant.as_ref());
    names
}
