//! The watches on the objects of DRA.
//!
//! Readiness does not wait for them: an older cluster does not serve the kinds, and an older role forbids them. Queueing
//! waits until the first list of each has come or failed, since it would otherwise miscount devices after a restart.

use kube::api::ApiResource;

use super::PlacementController;
use crate::controller::Manager;
use crate::dra::{DraEvent, DraKind, Listing};
use crate::k8s::informer::{Reflector, WatchEvent, WatchScope, Watchable};
use crate::model::ObjectId;

pub fn subscribe(placement: &PlacementController, manager: &mut Manager) {
    watch(placement, manager, DraKind::Class, DraEvent::class);
    watch(placement, manager, DraKind::Slice, DraEvent::slice);
    watch(placement, manager, DraKind::Claim, DraEvent::claim);
    watch(placement, manager, DraKind::Template, DraEvent::template);
}

fn watch<T: Watchable>(
    placement: &PlacementController,
    manager: &mut Manager,
    kind: DraKind,
    parse: fn(&T) -> DraEvent,
) {
    let (placement, for_health) = (placement.clone(), placement.clone());
    let apply = move |event| placement.edit(|core, now| core.apply_dra(event, now));
    apply(DraEvent::Listing(kind, Listing::Pending));
    let (on_failure, mut has_failed) = (apply.clone(), false);
    let reflector = Reflector::new(manager.client.clone(), ApiResource::erase::<T>(&()), WatchScope::default());
    let on_refusal = apply.clone();
    let reflector = reflector.report_refusal(move || on_refusal(DraEvent::Listing(kind, Listing::Refused)));
    let reflector = reflector.report_health(move |is_healthy| {
        if kind == DraKind::Claim {
            for_health.0.core.lock().set_claims_stale(!is_healthy);
        }
        if !is_healthy && !std::mem::replace(&mut has_failed, true) {
            on_failure(DraEvent::Listing(kind, Listing::Failed));
        }
    });
    manager.spawn(reflector.run(move |event: WatchEvent<T>| {
        let event = match event {
            WatchEvent::Applied(object) => Some(parse(&object)),
            WatchEvent::Deleted(id) => Some(DraEvent::deleted(kind, (&id).into())),
            WatchEvent::Unreadable(bad) => {
                DraEvent::unreadable(kind, (&ObjectId::of(&bad.metadata)).into(), &bad.error)
            }
            WatchEvent::Synced => Some(DraEvent::Listing(kind, Listing::Listed)),
        };
        if let Some(event) = event {
            apply(event);
        }
    }));
}
