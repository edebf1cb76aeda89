//! The walk from an object up through its controlling owners.
//!
//! The caller looks each owner up, in a cache or at the API server, so the walk itself needs no I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::api::meta;

/// How many owners a walk visits at most. Owner references can form a cycle, which this limit ends too.
pub const MAX_DEPTH: usize = 12;

/// Yields references of type `R`, nearest owner first. The walk ends at an owner that the caller does not find.
pub struct OwnerWalk<R> {
    next: Option<R>,
    depth: usize,
}

impl<R> OwnerWalk<R> {
    pub fn new(controller: Option<R>) -> Self {
        Self { next: controller, depth: 0 }
    }

    pub fn next_owner(&mut self) -> Option<R> {
        let owner = self.next.take_if(|_| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        Some(owner)
    }

    /// Goes on to the controller of the last owner, for a caller that found that owner by its UID.
    pub fn continue_with(&mut self, controller: Option<R>) {
        self.next = controller;
    }

    /// The owner that only [`MAX_DEPTH`] keeps the walk from visiting.
    pub fn beyond_limit(&self) -> Option<&R> {
        self.next.as_ref().filter(|_| self.depth == MAX_DEPTH)
    }
}

impl OwnerWalk<OwnerReference> {
    /// Goes on from the object that has `owner`'s name. If its UID is another, returns false and ends the walk.
    pub fn visit(&mut self, owner: &OwnerReference, found: &ObjectMeta) -> bool {
        let is_owner = found.uid.as_ref() == Some(&owner.uid);
        self.next = meta::controller(found).filter(|_| is_owner).cloned();
        is_owner
    }
}

/// The kind and name of what a user would call the job of a Workload.
pub fn job_of(metadata: &ObjectMeta) -> (&str, &str) {
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let own_name = metadata.name.as_deref().unwrap_or_default();
    match meta::controller(metadata).or_else(|| owners.iter().find(|owner| owner.kind != "Pod")) {
        Some(owner) => (&owner.kind, &owner.name),
        None if owners.is_empty() => ("Workload", own_name),
        None => ("PodGroup", own_name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An object whose controller has the same name and UID.
    fn object(name: &str, uid: &str, controller: Option<&str>) -> ObjectMeta {
        let owner = |name| json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": true}]);
        serde_json::from_value(json!({"name": name, "uid": uid, "ownerReferences": controller.map(owner)})).unwrap()
    }

    /// The owners that were found above a child of `a`, and whether the limit ended the walk.
    fn walk(objects: &[ObjectMeta]) -> (String, bool) {
        let mut walk = OwnerWalk::new(meta::controller(&object("child", "child", Some("a"))).cloned());
        let mut found = String::new();
        while let Some(owner) = walk.next_owner() {
            let stored = objects.iter().find(|object| object.name.as_ref() == Some(&owner.name));
            if stored.is_some_and(|stored| walk.visit(&owner, stored)) {
                found += &owner.name;
            }
        }
        (found, walk.beyond_limit().is_some())
    }

    #[test]
    fn a_walk_ends_at_the_top_at_a_missing_or_replaced_owner_and_in_a_cycle() {
        let a = || object("a", "a", Some("b"));
        assert_eq!(walk(&[a(), object("b", "b", None)]), ("ab".into(), false));
        assert_eq!(walk(&[a()]), ("a".into(), false));
        assert_eq!(walk(&[a(), object("b", "replaced", Some("a"))]), ("a".into(), false));
        assert_eq!(walk(&[a(), object("b", "b", Some("a"))]), ("ab".repeat(MAX_DEPTH / 2), true));
    }
}
