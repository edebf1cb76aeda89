//! Replays what a real MultiKueue manager sent, through the CRDs and the webhooks.

use flate2::read::GzDecoder;

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;

const SENT: &[u8] = include_bytes!("../../data/multikueue/sent.jsonl.gz");

#[test]
fn copies_are_stored_as_sent_and_their_pods_are_bound() -> Result<()> {
    let recording = serde_json::Deserializer::from_reader(GzDecoder::new(SENT)).into_iter::<Value>();
    let recording = recording.collect::<Result<Vec<_>, _>>()?;
    let tenant = FIXTURE.tenant("worker", 5)?;
    tenant.add_queue("q")?;
    let mut pods = 0;
    for (name, count) in [("group", 3), ("statefulset", 2)] {
        let dispatch = recording.iter().find(|dispatch| dispatch["name"] == name).unwrap();
        let copy = &dispatch["workloads"][0];
        tenant.create(copy)?;
        tenant.await_object(copy, "the copy to be admitted", |it| true_reason(it, "Admitted").is_some())?;
        for object in items(&dispatch["objects"]) {
            tenant.create(object)?;
        }
        pods += count;
        let is_bound = |pod: &&Value| pod["spec"]["nodeName"].is_string();
        tenant
            .cluster
            .wait_until("the pods to be bound", || Ok(tenant.pods()?.iter().filter(is_bound).count() == pods))?;
        assert_eq!(tenant.cluster.get(&tenant.url(copy))?["spec"], copy["spec"]);
    }
    assert_eq!(tenant.workloads()?.len(), 2);
    // Their CPUs are needed by other tests on these nodes.
    tenant.edit_queue(json!({"stopPolicy": "HoldAndDrain"}))?;
    tenant.uses("0")
}
