//! The watches on volumes and on the objects of DRA, which placement can do without.

use super::*;

#[tokio::test(start_paused = true)]
async fn placement_gets_ready_without_the_right_to_list_volumes_or_devices() {
    let (mut cluster, mut manager) = Cluster::new();
    let kinds = [
        "persistentvolumeclaims",
        "persistentvolumes",
        "deviceclasses",
        "resourceslices",
        "resourceclaims",
        "resourceclaimtemplates",
    ];
    kinds.iter().for_each(|plural| cluster.server.script_lists(plural));
    let readiness = leading(&manager).await;
    let placement = crate::controller::placement::start(&mut manager, readiness.clone());
    cluster.run(manager).await;
    assert!(placement.take_charges().is_none(), "queueing would miscount devices");
    let mut refused = std::collections::BTreeSet::<&str>::new();
    while refused.len() < kinds.len() {
        let request = cluster.server.next_request().await;
        refused.extend(kinds.iter().find(|plural| request.path.ends_with(**plural)));
        request.fail(403, "forbidden");
    }
    sleep(SECOND).await;
    assert_eq!((readiness.check(), readiness.informers.stale_for()), (Ok(()), None));
    assert!(placement.take_charges().is_some());
}
