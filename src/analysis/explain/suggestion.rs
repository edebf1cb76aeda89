//! Changes that can let a job run: in words, as a command, and as an edit for a trial.

use serde::Serialize;
use serde_json::{Value, json};

use super::allowed_classes::class_patch;
use crate::analysis::cluster::Simulation;
use crate::analysis::{ManifestKey, ObjectStore, RawManifest, ResourceKind, closest, count};
use crate::api::job::JobView;
use crate::api::json::{items, text};
use crate::api::kueue::{self, PodSet, annotation, label};
use crate::api::pod::NUMA_ANNOTATION;
use crate::api::quantity::Quantity;
use crate::api::shell::quoted;
use crate::model::{Amount, Name, NamespacedName};

/// `Request` sets the request and the limit in every container of that name, and zero drops them. A `path` leads to the
/// field in the ClusterQueue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SuggestedChange {
    Activate,
    Ungate,
    Release,
    Requeue {
        local_queue: Name,
    },
    Priority {
        class: Name,
        value: i32,
    },
    Pods {
        pod_set: Name,
        count: i32,
        /// The count of a job that has started cannot be changed in place.
        #[serde(skip)]
        has_started: bool,
    },
    Request {
        container: Name,
        resource: Name,
        amount: Quantity,
    },
    Tolerate {
        key: Name,
        effect: Name,
    },
    PreferTopology,
    Unalign,
    ResumeLocalQueue {
        name: Name,
    },
    ResumeClusterQueue {
        name: Name,
    },
    CreateFlavor {
        name: Name,
    },
    OpenToAllNamespaces {
        cluster_queue: Name,
    },
    Quota {
        cluster_queue: Name,
        flavor: Name,
        resource: Name,
        nominal: Quantity,
        path: String,
    },
    BorrowingLimit {
        cluster_queue: Name,
        flavor: Name,
        resource: Name,
        limit: Quantity,
        path: String,
    },
    Reclaim {
        cluster_queue: Name,
    },
    MaxUnavailable {
        deployment: Name,
        pods: usize,
        /// The Workloads of the old pods that end for it.
        #[serde(skip)]
        ended: Vec<NamespacedName>,
    },
    Move {
        jobs: Vec<MovedJob>,
    },
    LabelJobTemplate {
        cron_job: Name,
        local_queue: Name,
    },
}

/// A job that is stopped until the waiting one has its nodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MovedJob {
    /// As `Job/train in team`.
    pub job: String,
    pub namespace: Name,
    /// `None` for a pod that no command can start again.
    pub workload: Option<Name>,
    /// Its pods that are in the way, as `train-0 on node-a`.
    pub pods: Vec<String>,
    /// Nodes that then take its pods. The scheduler may pick others.
    pub to: Vec<Name>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    pub text: String,
    pub changes: Vec<SuggestedChange>,
    /// For a shell. Empty unless commands make all of the changes.
    pub commands: Vec<String>,
    /// Whether, with these changes, the decision code has admitted the job and found a node for each of its pods.
    pub tried: bool,
}

/// The Workload that a command is about, and its job.
pub(super) struct CommandTarget<'a> {
    pub workload: &'a NamespacedName,
    pub job: Option<&'a ManifestKey>,
    /// Whether it is a Job whose completions must equal its parallelism.
    pub completions_follow: bool,
}

impl<'a> CommandTarget<'a> {
    pub fn of(store: &'a ObjectStore, workload: &'a NamespacedName) -> Self {
        let completions_follow = batch_job(store, workload).is_some_and(|job| job.completions_follow_parallelism());
        Self { workload, job: store.workloads().get(workload).and_then(|summary| summary.job()), completions_follow }
    }
}

/// The Workload's Job, if it has been read.
fn batch_job(store: &ObjectStore, workload: &NamespacedName) -> Option<JobView> {
    let job = store.workloads().get(workload)?.job().filter(|job| job.group == "batch" && job.kind == "Job")?;
    store.objects().get(job)?.parse().ok()
}

/// `None` for a gang that does not allow partial admission. Only the pods of a Job without indexes and without a
/// topology are known not to need each other.
pub(super) fn fewest_pods_allowed(
    store: &ObjectStore,
    workload: &NamespacedName,
    set: &PodSet,
    has_topology: bool,
) -> Option<i32> {
    let has_topology = has_topology || set.topology_request.as_ref().is_some_and(|it| it.constrains_placement());
    let job = batch_job(store, workload).filter(|job| job.spec.completion_mode.as_deref() != Some("Indexed"));
    set.min_count.or(job.filter(|_| !has_topology).map(|_| 1))
}

impl Suggestion {
    pub(super) fn new(changes: Vec<SuggestedChange>, target: Option<&CommandTarget>, tried: bool, end: String) -> Self {
        let words = changes.iter().map(SuggestedChange::words).collect::<Vec<_>>().join(", and ");
        let commands = SuggestedChange::steps(&changes).map(|step| step[0].commands(step, target?));
        let commands = commands.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        let (first, rest) = words.split_at_checked(1).unwrap_or_default();
        let mut text = format!("{}{rest}.", first.to_uppercase());
        text.extend(changes.iter().filter_map(SuggestedChange::aftermath));
        if changes.iter().any(SuggestedChange::takes_new_job) {
            text += match target {
                Some(_) => " For that the job must be submitted again, and goes to the end of the line.",
                None => " For that the pod must be created again.",
            };
        }
        Self { text: text + &end, changes, commands, tried }
    }
}

impl SuggestedChange {
    /// Those that are made at once. Quotas rise together, or other jobs could take what comes first.
    pub(super) fn steps(changes: &[Self]) -> impl Iterator<Item = &[Self]> {
        changes.chunk_by(|a, b| a.quota_patch().is_some() && b.quota_patch().is_some())
    }

    fn quota_patch(&self) -> Option<(&String, &Quantity)> {
        match self {
            Self::Quota { path, nominal: value, .. } | Self::BorrowingLimit { path, limit: value, .. } => {
                Some((path, value))
            }
            _ => None,
        }
    }

    /// A job's pod templates cannot be edited.
    fn takes_new_job(&self) -> bool {
        matches!(self, Self::Request { .. } | Self::Tolerate { .. } | Self::Unalign | Self::PreferTopology)
            || matches!(self, Self::Pods { has_started: true, .. })
    }

    fn aftermath(&self) -> Option<String> {
        match self {
            Self::MaxUnavailable { .. } => {
                Some(" Its old pods hold what the new one needs, and then end first.".into())
            }
            Self::Move { jobs } => {
                let fate = |it: &MovedJob| format!(" {} is stopped, and then fits on {}.", it.job, few(&it.to));
                Some(jobs.iter().map(fate).collect())
            }
            _ => None,
        }
    }

    pub(super) fn request(container: &Name, resource: &Name, amount: Amount) -> Self {
        Self::Request { container: container.clone(), resource: resource.clone(), amount: amount.to_quantity(resource) }
    }

    fn words(&self) -> String {
        match self {
            Self::Activate => "resume the Workload".into(),
            Self::Release => "release the job".into(),
            Self::Ungate => format!("remove the annotation {}", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } => format!("move it to LocalQueue {local_queue}"),
            Self::Priority { class, value } => format!("give it the WorkloadPriorityClass {class} ({value})"),
            Self::Pods { pod_set, count: pods, .. } if pod_set == kueue::MAIN_POD_SET => {
                format!("run {} at once", count(pods, "pod"))
            }
            Self::Pods { pod_set, count: pods, .. } => format!("run {} in {pod_set}", count(pods, "pod")),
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
            Self::BorrowingLimit { cluster_queue, flavor, resource, limit, .. } => {
                format!(
                    "raise the {resource} borrowingLimit of flavor {flavor} in ClusterQueue {cluster_queue} to {limit}"
                )
            }
            Self::Reclaim { cluster_queue } => {
                format!("set reclaimWithinCohort of ClusterQueue {cluster_queue} to Any")
            }
            Self::MaxUnavailable { deployment, pods, .. } => {
                format!("set maxUnavailable of Deployment {deployment} to {pods}")
            }
            Self::Move { jobs } => {
                let jobs: Vec<_> = jobs.iter().map(|it| format!("{} (pod {})", it.job, few(&it.pods))).collect();
                format!("move {} out of the way", jobs.join(" and "))
            }
            Self::LabelJobTemplate { .. } => {
                format!("put the label {} on the CronJob's jobTemplate", label::QUEUE_NAME)
            }
        }
    }

    /// This change is the first of `step`.
    fn commands(&self, step: &[Self], target: &CommandTarget) -> Option<Vec<String>> {
        let Self::Move { jobs } = self else { return Some(vec![self.command(step, target)?]) };
        let berth = |verb, MovedJob { namespace, workload, .. }: &MovedJob| {
            Some(format!(
                "berth {verb} -n {} {}",
                quoted(namespace),
                quoted(&format!("workload/{}", workload.as_ref()?))
            ))
        };
        let own = quoted(&format!("workloads.{}/{}", kueue::GROUP, target.workload.name));
        let wait = format!(
            "kubectl wait -n {} {own} --for=condition=PodsReady --timeout=10m",
            quoted(&target.workload.namespace)
        );
        let (drain, resume) = (jobs.iter().map(|it| berth("drain", it)), jobs.iter().map(|it| berth("resume", it)));
        drain.chain([Some(wait)]).chain(resume).collect()
    }

    fn command(&self, step: &[Self], target: &CommandTarget) -> Option<String> {
        let CommandTarget { workload, job, completions_follow } = target;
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
            Self::Release => format!("berth release {within} {}", quoted(&format!("workload/{}", workload.name))),
            Self::Ungate => format!("kubectl annotate {object} {}-", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } if job.is_some() => relabel(label::QUEUE_NAME, local_queue),
            Self::Requeue { local_queue } => merge(&object, json!({"spec": {"queueName": local_queue}})),
            Self::Priority { class, .. } if job.is_some() => relabel(label::PRIORITY_CLASS, class),
            Self::Priority { class, value } => merge(&object, class_patch(class, *value)),
            Self::Pods { has_started: true, .. } => return None,
            Self::Pods { count, .. } if *completions_follow => {
                merge(&object, json!({"spec": {"parallelism": count, "completions": count}}))
            }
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
            Self::Reclaim { cluster_queue } => merge(&format!("clusterqueue {}", quoted(cluster_queue)), reclaiming()),
            Self::MaxUnavailable { deployment, pods, .. } => merge(
                &format!("{within} deployment {}", quoted(deployment)),
                json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": pods}}}}),
            ),
            Self::LabelJobTemplate { cron_job, local_queue } => merge(
                &format!("{within} cronjob {}", quoted(cron_job)),
                json!({"spec": {"jobTemplate": {"metadata": {"labels": {label::QUEUE_NAME: local_queue}}}}}),
            ),
            Self::Quota { cluster_queue, .. } | Self::BorrowingLimit { cluster_queue, .. } => {
                let operation = |(path, value)| json!({"op": "replace", "path": path, "value": value});
                let patch = step.iter().filter_map(Self::quota_patch).map(operation).collect::<Value>().to_string();
                format!("kubectl patch clusterqueue {} --type json -p {}", quoted(cluster_queue), quoted(&patch))
            }
            _ => return None,
        })
    }

    /// Edits a pod or a pod template.
    pub(super) fn edit_pod(&self, pod: &mut Value) {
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
            _ => {}
        }
    }

    /// Makes the change in a trial. A job that has to be submitted again first gives up its place and its quota.
    pub(super) fn apply(&self, trial: &mut Simulation, workload: &NamespacedName) {
        if let Self::MaxUnavailable { ended, .. } = self {
            return ended.iter().for_each(|old| trial.delete(old));
        }
        let mut value = self.edited(trial.cluster.store(), workload);
        if self.takes_new_job() {
            trial.delete(workload);
            trial.run_until_stable();
            let now = trial.cluster.now();
            let later = kueue::whole_seconds(now.checked_add(std::time::Duration::from_secs(1)).unwrap_or(now));
            json_patch::merge(&mut value, &json!({"metadata": {"creationTimestamp": later}, "status": null}));
        }
        trial.cluster.put(RawManifest::of(&value));
    }

    /// The object that the change is about, with the change made.
    fn edited(&self, store: &ObjectStore, workload: &NamespacedName) -> Value {
        use ResourceKind::{ClusterQueue, LocalQueue, ResourceFlavor};
        let key = match self {
            Self::ResumeLocalQueue { name } => LocalQueue.key(&workload.namespace, name),
            Self::CreateFlavor { name } => ResourceFlavor.key("", name),
            Self::ResumeClusterQueue { name }
            | Self::OpenToAllNamespaces { cluster_queue: name }
            | Self::Reclaim { cluster_queue: name }
            | Self::BorrowingLimit { cluster_queue: name, .. }
            | Self::Quota { cluster_queue: name, .. } => ClusterQueue.key("", name),
            _ => ResourceKind::Workload.key(&workload.namespace, &workload.name),
        };
        let patch = match self {
            Self::ResumeLocalQueue { .. } | Self::ResumeClusterQueue { .. } => json!({"spec": {"stopPolicy": "None"}}),
            Self::CreateFlavor { name } => {
                json!({"apiVersion": kueue::API_VERSION, "kind": "ResourceFlavor", "metadata": {"name": name}})
            }
            Self::OpenToAllNamespaces { .. } => json!({"spec": {"namespaceSelector": {}}}),
            Self::Reclaim { .. } => reclaiming(),
            Self::Activate => json!({"spec": {"active": true}}),
            Self::Release => json!({"metadata": {"annotations": {annotation::HOLD: null}}}),
            Self::Ungate => json!({"metadata": {"annotations": {annotation::ADMISSION_GATED_BY: null}}}),
            Self::Requeue { local_queue } => json!({"spec": {"queueName": local_queue}}),
            Self::Priority { class, value } => class_patch(class, *value),
            _ => json!({}),
        };
        let mut value = store.objects().get(&key).map(RawManifest::value).unwrap_or_default();
        json_patch::merge(&mut value, &patch);
        if let Some((path, amount)) = self.quota_patch()
            && let Some(quota) = value.pointer_mut(path)
        {
            *quota = json!(amount);
        }
        for set in value.pointer_mut("/spec/podSets").and_then(Value::as_array_mut).into_iter().flatten() {
            set.get_mut("template").into_iter().for_each(|template| self.edit_pod(template));
            let name = set["name"].as_str().unwrap_or(kueue::MAIN_POD_SET);
            let required = &set["topologyRequest"]["required"];
            let patch = match self {
                Self::Pods { pod_set, count, .. } if pod_set == name => {
                    json!({"count": count, "minCount": set["minCount"].as_i64().filter(|min| *min < i64::from(*count))})
                }
                Self::PreferTopology if !required.is_null() => {
                    json!({"topologyRequest": {"required": null, "preferred": required}})
                }
                _ => continue,
            };
            json_patch::merge(set, &patch);
        }
        value
    }
}

fn reclaiming() -> Value {
    json!({"spec": {"preemption": {"reclaimWithinCohort": "Any"}}})
}

/// The first few, and how many more there are.
fn few(items: &[impl AsRef<str>]) -> String {
    let (named, more) = items.split_at(items.len().min(3));
    let named = named.iter().map(AsRef::as_ref).collect::<Vec<&str>>().join(", ");
    if more.is_empty() { named } else { format!("{named} and {} more", more.len()) }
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
