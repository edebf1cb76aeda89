//! A pod is charged for the claims that it really has.

use super::*;
use crate::dra::tests::{
    GPU as CLASS, allocated, asking, claim, claimed, claiming, class, configuration, event, template,
};
use crate::dra::{DraEvent, DraKind, Listing};

impl Tenant {
    /// With quota for that many devices, and the template `t` for one.
    fn with_devices(quota: u32) -> Self {
        let mut tenant = Self::new(100, "");
        let mappings = json!([{"name": "gpu", "deviceClassNames": [CLASS]}]);
        let resources = Config::from_document(configuration(mappings)).unwrap().0.resources;
        Arc::make_mut(&mut tenant.config).resources = resources;
        let group = &mut tenant.queue["spec"]["resourceGroups"][0];
        group["coveredResources"] = json!(["cpu", "gpu"]);
        group["flavors"][0]["resources"].as_array_mut().unwrap().push(json!({"name": "gpu", "nominalQuota": quota}));
        tenant.dra = vec![class(CLASS), template("t", asking(CLASS, 1))];
        tenant.restart(false);
        tenant
    }

    fn put_dra(&mut self, object: Value) {
        self.placement.core.apply_dra(event(&object), self.placement.now);
        self.dra.push(object);
        self.settle();
    }

    fn submit_template(&mut self, name: &str, count: u32, template: Value) {
        self.put_job(object(name, None));
        let spec = json!({"queueName": "main", "podSets": [{"name": "main", "count": count, "template": template}]});
        let fields = json!({"metadata": {"uid": format!("w-{name}")}, "spec": spec});
        self.put_workload(read(&with(object(name, Some(("Job", name))), fields)));
        self.settle();
    }

    fn start_with(&mut self, pod: &str, devices: &[&str]) -> String {
        self.put_dra(allocated(pod, CLASS, "a", devices));
        self.start(pod, "job", with(sized(1), claimed(pod, "t")))
    }

    fn devices_used(&self) -> f64 {
        self.usage_of("plain", "gpu")
    }
}

#[test]
fn a_template_that_is_replaced_after_admission_gains_nothing() {
    let mut tenant = Tenant::with_devices(4);
    tenant.submit_template("job", 3, with(sized(1), claiming(&["t"])));
    assert_eq!(tenant.devices_used(), 3.0);
    tenant.put_dra(template("t", asking(CLASS, 2)));
    assert_eq!(tenant.start_with("first", &["0", "1"]), "allow");
    assert_eq!(tenant.devices_used(), 4.0);
    // Putting the template back changes no claim that exists.
    tenant.put_dra(template("t", asking(CLASS, 1)));
    assert_eq!(tenant.start_with("second", &["2", "3"]), "refuse BeyondQuota");
    assert_eq!(tenant.start_with("third", &["4"]), "allow");
    tenant.put_dra(with(allocated("fourth", CLASS, "a", &["5"]), json!({"spec": {"devices": asking("other", 1)}})));
    assert_eq!(tenant.start("fourth", "job", with(sized(1), claimed("fourth", "t"))), "refuse DeviceClassNotMapped");

    // The pods carry their charges, so a new leader needs none of the objects.
    tenant.dra.clear();
    for pods_first in [false, true] {
        tenant.restart(pods_first);
        assert_eq!(tenant.devices_used(), 4.0);
    }
    tenant.orphan("job");
    assert_eq!(tenant.devices_used(), 3.0);
    tenant.remove_pod("first");
    assert_eq!(tenant.devices_used(), 1.0);
}

#[test]
fn a_binding_waits_until_the_claim_can_no_longer_be_replaced() {
    let mut tenant = Tenant::with_devices(1);
    tenant.submit_template("job", 1, with(sized(1), claiming(&["t"])));
    assert_eq!(tenant.start("p", "job", with(sized(1), claiming(&["t"]))), "hold NotSeen");
    tenant.edit_pod("p", claimed("p", "t"));
    tenant.put_dra(claim("p", asking(CLASS, 1)));
    assert_eq!(tenant.bind("p", "a"), "hold NotSeen");
    tenant.put_dra(allocated("p", CLASS, "a", &["0", "1"]));
    assert_eq!(tenant.bind("p", "a"), "refuse BeyondQuota");
    let direct = with(object("direct", Some(("Job", "job"))), with(sized(1), claiming(&["t"])));
    assert_eq!(tenant.create_on_node(direct), "refuse UnsupportedClaim");
}

#[test]
fn a_claim_that_the_job_did_not_declare_needs_free_quota() {
    let mut tenant = Tenant::with_devices(1);
    tenant.submit_template("job", 2, sized(1));
    assert_eq!(
        [tenant.start_with("first", &["0"]), tenant.start_with("second", &["1"])],
        ["allow", "refuse BeyondQuota"]
    );
    assert_eq!(tenant.devices_used(), 1.0);
}

#[test]
fn a_pod_that_was_bound_without_berth_is_charged_once_its_claim_is_listed() {
    let mut tenant = Tenant::with_devices(4);
    tenant.submit_template("job", 1, with(sized(1), claiming(&["t"])));
    let now = tenant.placement.now;
    tenant.placement.core.apply_dra(DraEvent::Listing(DraKind::Claim, Listing::Pending), now);
    tenant.put_pod(on("a", &with(object("p", Some(("Job", "job"))), with(sized(1), claimed("p", "t")))));
    tenant.placement.core.apply_dra(event(&allocated("p", CLASS, "a", &["0", "1", "2"])), now);
    tenant.placement.core.apply_dra(DraEvent::Listing(DraKind::Claim, Listing::Listed), now);
    tenant.settle();
    assert_eq!(tenant.devices_used(), 3.0);
}

#[test]
fn a_job_follows_its_template_and_its_class_while_it_waits_and_keeps_its_quota_once_admitted() {
    let mut tenant = Tenant::with_devices(4);
    tenant.submit_template("late", 1, with(sized(1), claiming(&["later"])));
    assert!(!tenant.is("late", condition::ADMITTED));
    tenant.put_dra(template("later", asking(CLASS, 2)));
    assert_eq!(tenant.devices_used(), 2.0);

    let extended = || requesting(json!({"cpu": "1", GPU: 1}));
    tenant.submit_template("before", 1, extended());
    tenant.submit_template("job", 1, extended());
    assert!(!tenant.is("job", condition::ADMITTED));
    tenant.put_dra(with(class(CLASS), json!({"spec": {"extendedResourceName": GPU}})));
    assert_eq!(tenant.start("new", "job", extended()), "allow");
    tenant.put_pod(with(object("old", Some(("Job", "before"))), extended()));
    assert_eq!(tenant.bind("old", "gpu"), "allow");
    assert_eq!([tenant.devices_used(), tenant.usage_of("gpu", GPU)], [3.0, 1.0]);
}
