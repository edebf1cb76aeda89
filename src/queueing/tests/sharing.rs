//! Workloads share the memory of their equal parts, and that shows in nothing else.

use jiff::Timestamp;

use super::api::kueue::{Admission, PodSetAssignment, Workload, condition, new_condition};
use super::json;
use super::model::{NamespacedName, ObjectId};
use super::queueing::workload::{WorkloadSpecInfo, WorkloadState, WorkloadStore};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn waiting(name: usize, version: usize, queue: usize, message: usize) -> Workload {
    let metadata = json!({"namespace": "team", "name": format!("w{name}"), "resourceVersion": version.to_string()});
    let waits = new_condition(condition::QUOTA_RESERVED, false, "Pending", &message.to_string(), NOW);
    let spec = json!({"queueName": format!("q{queue}"), "podSets": []});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"conditions": [waits]}})).unwrap()
}

fn state<'a>(store: &'a WorkloadStore, workload: &Workload) -> &'a WorkloadState {
    store.find(&NamespacedName::from(&ObjectId::of(&workload.metadata))).unwrap()
}

#[test]
fn each_workload_reads_as_its_own_object_whatever_happens_to_the_others() {
    let (mut rng, mut store) = (fastrand::Rng::with_seed(1), WorkloadStore::default());
    let mut objects: Vec<_> = (0..20).map(|name| waiting(name, 0, 0, 0)).collect();
    objects.iter().for_each(|object| store.set(object, NOW));
    let [first, second] = [0, 1].map(|name| state(&store, &objects[name]));
    assert!(std::ptr::eq(first.status(), second.status()) && std::ptr::eq(&first.spec.local, &second.spec.local));

    for version in 1..300 {
        let name = rng.usize(..objects.len());
        if rng.bool() {
            objects[name] = waiting(name, version, rng.usize(..3), rng.usize(..3));
            store.set(&objects[name], NOW);
        } else {
            let (id, message) = (state(&store, &objects[name]).id, rng.usize(..3).to_string());
            store.get_mut(id).unwrap().edit().conditions[0].message = message.clone();
            objects[name].status.conditions[0].message = message;
        }
        for object in &objects {
            let state = state(&store, object);
            assert_eq!(*state.status(), object.status);
            assert_eq!(state.spec, WorkloadSpecInfo::of(object, state.spec.sets.clone(), false));
        }
    }
}

#[test]
fn a_finished_workload_keeps_only_the_queue_of_its_admission() {
    let (mut store, mut object) = (WorkloadStore::default(), waiting(0, 0, 0, 0));
    let admission = Admission { cluster_queue: "a".into(), pod_set_assignments: vec![PodSetAssignment::default()] };
    object.status.admission = Some(admission);
    for (version, (is_finished, assignments)) in [(false, 1), (true, 0), (false, 1)].into_iter().enumerate() {
        object.metadata.resource_version = Some(version.to_string());
        object.status.conditions = vec![new_condition(condition::FINISHED, is_finished, "", "", NOW)];
        store.set(&object, NOW);
        let kept = state(&store, &object).status().admission.as_ref().unwrap();
        assert_eq!((kept.cluster_queue.as_str(), kept.pod_set_assignments.len()), ("a", assignments));
    }
}
