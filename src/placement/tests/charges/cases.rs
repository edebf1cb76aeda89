//! Ways in which pods differ from what their Workloads were admitted for, by accident or on purpose.

use super::*;

const BEYOND: &str = "refuse BeyondQuota";

fn critical(cpus: u32) -> Value {
    with(sized(cpus), json!({"spec": {"priorityClassName": "system-node-critical"}}))
}

#[test]
fn a_pod_is_judged_by_its_own_size_whatever_it_names_as_its_owner() {
    let mut tenant = Tenant::new(4, "");
    tenant.submit("Job", "job", 1, 1, 0);
    tenant.put_job(object("child", Some(("Job", "job"))));
    assert_eq!(tenant.start("large", "job", sized(50)), BEYOND);
    assert_eq!(tenant.start("of-child", "child", sized(50)), BEYOND);
    assert_eq!(tenant.create_on_node(with(object("direct", Some(("Job", "job"))), sized(50))), BEYOND);
    assert_eq!(tenant.placement.filter(&tenant.pods["large"], &["a"]), ["BeyondQuota"]);
    assert_eq!(tenant.usage(), 1.0);
    assert_eq!(tenant.start("fits", "job", sized(4)), "allow");
    assert_eq!(tenant.usage(), 4.0);
}

#[test]
fn a_pod_that_waits_for_free_quota_is_activated_when_there_is_some() {
    let mut tenant = Tenant::new(4, "");
    tenant.submit("Job", "job", 1, 1, 0);
    tenant.submit("Job", "other", 1, 3, 0);
    assert_eq!(tenant.start("large", "job", sized(4)), BEYOND);
    assert_eq!(tenant.placement.filter(&tenant.pods["large"], &["a"]), ["BeyondQuota"]);
    let said = tenant.placement.explanations().concat();
    assert!(
        said.contains("it needs 3 cpu beyond the quota that its job holds") && said.contains("q has 0 free"),
        "{said}"
    );
    tenant.delete_workload("other");
    assert_eq!(tenant.pods["large"]["metadata"]["labels"]["woken"], "yes");
    assert_eq!(tenant.bind("large", "a"), "allow");
}

#[test]
fn sidecars_run_on_a_full_queue_and_are_charged() {
    let mut tenant = Tenant::new(3, "");
    tenant.submit("Job", "job", 3, 1, 0);
    let with_sidecar = requesting(json!({"cpu": "1500m", "memory": "1Gi", "ephemeral-storage": "5Gi"}));
    for name in ["one", "two", "three"] {
        tenant.put_pod(with(object(name, Some(("Job", "job"))), with_sidecar.clone()));
        assert_eq!(tenant.placement.bind(&tenant.pods[name], "a"), "allow", "and without a hold");
    }
    tenant.settle();
    assert_eq!(tenant.usage(), 4.5);

    let mut strict = Tenant::new(3, "podMargin: {}");
    strict.submit("Job", "job", 3, 1, 0);
    assert_eq!(strict.start("one", "job", sized("1500m")), BEYOND);
}

#[test]
fn a_resource_that_the_job_did_not_ask_for_is_charged_in_a_flavor_or_refused() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "job", 2, 1, 0);
    assert_eq!(tenant.start("odd", "job", requesting(json!({"example.com/fpga": "1"}))), "refuse NoQuotaFor");
    assert_eq!(tenant.start("two", "job", requesting(json!({GPU: "2"}))), BEYOND);
    assert_eq!(tenant.start("one", "job", requesting(json!({GPU: "1"}))), "refuse FlavorLabel");
    assert_eq!(tenant.bind("one", "gpu"), "allow");
    assert_eq!((tenant.usage(), tenant.usage_of("gpu", GPU)), (2.0, 1.0));
}

#[test]
fn free_quota_is_spent_once_whether_by_pods_or_by_queueing() {
    let mut tenant = Tenant::new(6, "podMargin: {}");
    tenant.submit("Job", "job", 3, 1, 0);
    assert_eq!(tenant.start("first", "job", sized(2)), "allow");
    let [second, third] = ["second", "third"].map(|name| with(object(name, Some(("Job", "job"))), sized(3)));
    tenant.put_pod(second.clone());
    tenant.put_pod(third.clone());
    let turn = tenant.placement.core.take_charges(tenant.placement.now);
    assert_eq!(tenant.placement.bind(&second, "a"), "hold QuotaPending", "queueing may be admitting a job");
    tenant.placement.core.apply_quota_reply(tenant.queueing.quota_reply(turn.asked));
    assert_eq!(tenant.placement.bind(&second, "a"), "allow");
    assert_eq!(tenant.placement.bind(&third, "a"), "hold QuotaPending");
    tenant.submit("Job", "late", 1, 1, 0);
    assert_eq!(tenant.bind("third", "a"), BEYOND);
    assert!(!tenant.is("late", condition::ADMITTED));

    // A Binding that never lands gives its quota back.
    tenant.placement.advance(40);
    tenant.placement.core.found_unbound(&"second".into(), tenant.placement.now);
    tenant.settle();
    assert!(tenant.is("late", condition::ADMITTED));
}

#[test]
fn what_a_deleted_job_makes_shares_one_margin_and_then_needs_free_quota() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "full", 1, 2, 0);
    for name in ["one", "two"] {
        tenant.put_job(with(object(name, None), deleted_at(MUCH_LATER)));
        tenant.put_job(object(&format!("after-{name}"), Some(("Job", name))));
    }
    assert_eq!(tenant.start("large", "after-one", sized(50)), BEYOND);
    assert_eq!(tenant.start("cleanup", "after-one", sized("600m")), "allow");
    assert_eq!(tenant.start("second", "after-two", sized("600m")), BEYOND);
    assert_eq!(tenant.usage(), 2.6);
    tenant.delete_workload("full");
    assert_eq!(tenant.bind("second", "a"), "allow");
    tenant.restart(true);
    assert_eq!(tenant.usage(), 1.2);

    tenant.placement.core.set_local_queue(NamespacedName { namespace: "team".into(), name: "main".into() }, None);
    assert_eq!(tenant.start("no-queue", "after-one", sized(2)), "refuse CleanupBeyondMargin");
}

#[test]
fn a_pod_that_no_job_vouches_for_goes_nowhere() {
    let mut tenant = Tenant::new(2, "");
    tenant.put_job(object("child", Some(("Job", "invented"))));
    assert_eq!(tenant.start("of-child", "child", sized(1)), "refuse NotAdmitted");
    tenant.edit_pod("of-child", owned_by(None));
    assert_eq!(tenant.bind("of-child", "a"), "refuse NotQueued");
    tenant.placement.core.set_namespace("team".into(), Some(false));
    assert_eq!(tenant.bind("of-child", "a"), "allow");
}

#[test]
fn priority_does_not_exempt_from_quota_and_an_administrator_does() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "waiting", 1, 20, 0);
    tenant.submit("Job", "admitted", 1, 1, 0);
    assert_eq!(tenant.start("early", "waiting", critical(20)), "refuse NotAdmitted");
    assert_eq!(tenant.placement.filter(&tenant.pods["early"], &["a"]), ["NotAdmitted"]);
    assert_eq!(tenant.start("large", "admitted", critical(20)), BEYOND);
    assert_eq!(
        tenant.start("device", "admitted", with(critical(1), requesting(json!({GPU: "1"})))),
        "refuse FlavorLabel"
    );
    assert_eq!(tenant.start("honest", "admitted", critical(1)), "allow");

    let mut exempt = Tenant::new(2, "exemptNamespaces: [team]");
    exempt.submit("Job", "admitted", 1, 1, 0);
    assert_eq!(exempt.start("large", "admitted", sized(20)), "allow");
    assert_eq!(exempt.usage(), 1.0);
}

#[test]
fn a_terminating_pod_is_charged_until_it_is_gone_or_its_node_fails_to_end_it() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "job", 1, 1, 0);
    let in_a_day = (tenant.clock() + Duration::from_hours(24)).to_string();
    for name in ["first", "second"] {
        assert_eq!(tenant.start(name, "job", sized(1)), "allow");
        tenant.edit_pod(name, deleted_at(&in_a_day));
    }
    assert_eq!(tenant.start("third", "job", sized(1)), BEYOND, "a replacement gets no margin");
    tenant.remove_pod("first");
    assert_eq!(tenant.bind("third", "a"), "allow");
    for (seconds, usage) in [(24 * 3600, 2.0), (10, 1.0)] {
        tenant.placement.advance(seconds);
        tenant.settle();
        assert_eq!(tenant.usage(), usage);
    }
}

#[test]
fn orphans_stay_charged_across_a_restart_and_any_edit() {
    for pods_first in [false, true] {
        let mut tenant = Tenant::new(2, "");
        tenant.submit("Job", "job", 2, 1, 0);
        assert_eq!(tenant.start("bound", "job", sized(1)), "allow");
        assert_eq!(tenant.create_on_node(with(object("direct", Some(("Job", "job"))), sized(1))), "allow");
        tenant.submit("Job", "next", 1, 1, 0);
        tenant.orphan("job");
        tenant.edit_pod("bound", json!({"metadata": {"annotations": null, "labels": null}}));
        tenant.restart(pods_first);
        tenant.placement.core.set_namespace("team".into(), Some(false));
        tenant.edit_queue(json!({"spec": {"cohortName": "moved"}}));
        tenant.settle();
        assert_eq!((tenant.usage(), tenant.is("next", condition::ADMITTED)), (2.0, false));
        tenant.edit_pod("direct", json!({"status": {"phase": "Succeeded"}}));
        assert_eq!((tenant.usage(), tenant.is("next", condition::ADMITTED)), (2.0, true));
    }
}

#[test]
fn a_pod_that_was_bound_unchecked_is_charged_on_sight() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "job", 1, 1, 0);
    tenant.pods.insert("old".into(), on("a", &with(object("old", Some(("Job", "job"))), sized(5))));
    tenant.restart(true);
    assert_eq!(tenant.usage(), 5.0);
    assert!(tenant.pods["old"]["metadata"]["annotations"][CHARGED_TO_ANNOTATION].is_string());
}

#[test]
fn a_preemptor_waits_for_its_victims_pods_and_evicts_no_one_else() {
    let mut tenant = Tenant::new(4, "");
    for (name, cpus) in [("older", 2), ("victim", 1)] {
        tenant.submit("Job", name, 1, cpus, 0);
        assert_eq!(
            tenant.start(name, name, with(sized(2), json!({"metadata": {"uid": format!("p-{name}")}}))),
            "allow"
        );
    }
    tenant.submit("Job", "urgent", 1, 2, 9);
    assert!(tenant.is("victim", condition::EVICTED), "what its pod takes beyond it comes back too");
    tenant.edit_pod("victim", deleted_at(MUCH_LATER));
    tenant.release("victim");
    let states = |tenant: &Tenant| [tenant.is("urgent", condition::ADMITTED), tenant.is("older", condition::EVICTED)];
    assert_eq!((states(&tenant), tenant.usage()), ([false, false], 4.0));
    tenant.edit_pod("victim", json!({"status": {"phase": "Failed"}}));
    assert_eq!((states(&tenant), tenant.usage()), ([true, false], 4.0));
}

#[test]
fn a_job_that_is_submitted_again_waits_for_its_old_pods_and_evicts_no_one() {
    let mut tenant = Tenant::new(4, "");
    tenant.submit("Job", "low", 1, 2, 0);
    tenant.submit("Job", "high", 1, 2, 9);
    assert_eq!(tenant.start("old", "high", sized(2)), "allow");
    tenant.edit_pod("old", deleted_at(MUCH_LATER));
    tenant.delete_workload("high");
    tenant.submit("Job", "again", 1, 2, 9);
    tenant.remove_pod("old");
    assert!(tenant.is("again", condition::ADMITTED) && !tenant.is("low", condition::EVICTED));
}

#[test]
fn pods_that_end_in_a_jobs_old_flavor_are_no_reason_to_evict_it_again() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "moved", 1, 2, 0);
    assert_eq!(tenant.start("old", "moved", sized(2)), "allow");
    tenant.edit_pod("old", deleted_at(MUCH_LATER));
    let mut workload = tenant.workloads["moved"].clone();
    workload.status.admission.as_mut().unwrap().pod_set_assignments[0].flavors.insert("cpu".into(), "spot".into());
    tenant.put_workload(workload);
    tenant.submit("Job", "urgent", 1, 2, 9);
    assert_eq!((tenant.usage(), tenant.usage_of("spot", "cpu")), (2.0, 2.0));
    tenant.remove_pod("old");
    assert!(tenant.is("urgent", condition::ADMITTED) && !tenant.is("moved", condition::EVICTED));
}

#[test]
fn orphans_can_be_preempted_like_the_job_that_they_came_from() {
    let mut tenant = Tenant::new(2, "");
    tenant.submit("Job", "job", 1, 2, 5);
    assert_eq!(tenant.start("orphan", "job", sized(2)), "allow");
    tenant.orphan("job");
    for (name, priority, is_deleted) in [("equal", 5, false), ("higher", 6, true)] {
        tenant.submit("Job", name, 1, 2, priority);
        assert_eq!(tenant.pods["orphan"]["metadata"]["deletionTimestamp"].is_string(), is_deleted);
    }
    tenant.remove_pod("orphan");
    assert!(tenant.is("higher", condition::ADMITTED));
}

#[test]
fn growth_is_charged_if_it_fits_and_shrinking_frees_quota() {
    let mut tenant = Tenant::new(6, "");
    tenant.submit("Job", "job", 1, 2, 0);
    tenant.submit("Pod", "lone", 1, 2, 0);
    assert_eq!([tenant.start("pod", "job", sized(2)), tenant.bind("lone", "a")], ["allow", "allow"]);
    let refusal = tenant.resize("pod", 5);
    assert!(refusal.contains("it needs 3 cpu beyond") && refusal.contains("q has 2 free"), "{refusal}");
    // The pod, its new size, whether that is allowed, and the usage.
    for step @ (pod, cpus, is_allowed, usage) in [
        ("lone", 1, true, 3.0),
        ("pod", 5, true, 6.0),
        ("lone", 2, false, 6.0),
        // The Job may replace this pod with one of the template's size.
        ("pod", 1, true, 3.0),
        ("lone", 4, true, 6.0),
        ("pod", 2, true, 6.0),
    ] {
        assert_eq!((tenant.resize(pod, cpus) == "allow", tenant.usage()), (is_allowed, usage), "{step:?}");
    }
}

#[test]
fn a_resize_counts_from_the_answer_until_it_is_seen_or_cannot_land() {
    let mut tenant = Tenant::new(4, "");
    tenant.submit("Job", "job", 2, 1, 0);
    assert_eq!(tenant.start("pod", "job", sized(1)), "allow");
    tenant.put_pod(with(object("unbound", Some(("Job", "job"))), sized(1)));
    assert_eq!(tenant.ask_to_resize("unbound", 50, false), "allow");
    assert_eq!(tenant.bind("unbound", "a"), BEYOND, "although the informer still shows it small");
    for (dry_run, seconds, usage) in [(true, 0, 2.0), (false, 34, 4.0), (false, 35, 2.0)] {
        assert_eq!(tenant.ask_to_resize("pod", 3, dry_run), "allow");
        tenant.placement.advance(seconds);
        tenant.settle();
        assert_eq!(tenant.usage(), usage);
    }
}
