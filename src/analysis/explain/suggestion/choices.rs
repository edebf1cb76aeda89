//! Which sizes and queues a job could have in place of its own.

use serde_json::Value;

use crate::analysis::{ObjectStore, ResourceKind, closest};
use crate::api::job::JobView;
use crate::api::json::{items, text};
use crate::api::kueue::PodSet;
use crate::model::{Amount, Name, NamespacedName};

/// The Workload's Job, if it has been read.
pub(super) fn batch_job(store: &ObjectStore, workload: &NamespacedName) -> Option<JobView> {
    let job = store.workloads().get(workload)?.job().filter(|job| job.group == "batch" && job.kind == "Job")?;
    store.objects().get(job)?.parse().ok()
}

/// `None` for a gang that does not allow partial admission. Only the pods of a Job without indexes and without a
/// topology are known not to need each other.
pub fn fewest_pods_allowed(
    store: &ObjectStore,
    workload: &NamespacedName,
    set: &PodSet,
    has_topology: bool,
) -> Option<i32> {
    let has_topology = has_topology || set.topology_request.as_ref().is_some_and(|it| it.constrains_placement());
    let job = batch_job(store, workload).filter(|job| job.spec.completion_mode.as_deref() != Some("Indexed"));
    set.min_count.or(job.filter(|_| !has_topology).map(|_| 1))
}

/// The container that requests the most of a resource, and how much.
pub fn largest_request(pod: &Value, resource: &str) -> Option<(Name, Amount)> {
    let containers = items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
    let requests = containers.filter_map(|container| {
        let written = ["requests", "limits"].iter().find_map(|part| container["resources"][part].get(resource))?;
        let amount = Amount::parse(&serde_json::from_value(written.clone()).ok()?).ok()?;
        Some((Name::new(text(&container["name"])), amount))
    });
    requests.max_by_key(|(_, amount)| *amount)
}

/// A step by which people would change such an amount, and how many of them reach it.
pub fn steps_of(resource: &str, amount: Amount) -> (Amount, i64) {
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
pub fn other_queues(store: &ObjectStore, key: &NamespacedName) -> Vec<Name> {
    let own = store.workloads().get(key).map(|workload| workload.local_queue.clone()).unwrap_or_default();
    let others =
        store.all(ResourceKind::LocalQueue).filter(|it| it.key.namespace == key.namespace && it.key.name != own);
    let mut names: Vec<_> = others.map(|it| it.key.name.clone()).collect();
    let meant = closest(&own, names.iter().map(Name::as_str)).map(Name::new);
    names.sort_by_key(|name| Some(name) != meant.as_ref());
    names
}
