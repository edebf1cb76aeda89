//! A tenant who makes random edits. What is bound is added up from the pods' JSON, not from the cores.

use fastrand::Rng;

use super::*;

const QUOTA: u32 = 12;

fn pick<T>(rng: &mut Rng, objects: &BTreeMap<String, T>) -> Option<String> {
    rng.choice(objects.keys().collect::<Vec<_>>()).cloned()
}

fn bound_cpus(tenant: &Tenant) -> f64 {
    let bound = tenant.pods.values().filter(|pod| pod["spec"]["nodeName"].is_string());
    let cpus = bound.map(|pod| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap());
    cpus.map(|cpus| cpus.parse::<f64>().unwrap()).sum()
}

fn random_pod(rng: &mut Rng, name: &str, job: Option<&str>) -> Value {
    let class = (rng.u8(..4) == 0).then_some("system-node-critical");
    let pod = with(object(name, job.map(|job| ("Job", job))), sized(rng.choice([1, 1, 2, 2, 3, 5, 50]).unwrap()));
    with(pod, json!({"spec": {"priorityClassName": class}}))
}

/// `None` if there is no object to make the chosen edit to.
fn edit(tenant: &mut Tenant, rng: &mut Rng, name: &str) -> Option<()> {
    let (job, pod) = (pick(rng, &tenant.jobs), pick(rng, &tenant.pods));
    match rng.u8(..20) {
        0 | 1 => tenant.submit("Job", name, rng.u32(1..4), rng.u32(1..3), rng.i32(0..3)),
        2 => {
            tenant.submit("Pod", name, 1, rng.u32(1..4), rng.i32(0..3));
            tenant.bind(name, "a");
        }
        3 => tenant.put_job(object(name, Some(("Job", &job?)))),
        4..=7 => {
            tenant.put_pod(random_pod(rng, name, job.as_deref()));
            tenant.bind(name, "a");
        }
        8 => _ = tenant.create_on_node(random_pod(rng, name, job.as_deref())),
        9 => _ = tenant.bind(&pod?, "a"),
        10 | 11 => _ = tenant.resize(&pod?, rng.u32(1..7)),
        12 => tenant.edit_pod(&pod?, owned_by(job.as_deref().filter(|_| rng.bool()).map(|job| ("Job", job)))),
        13 => tenant.edit_pod(&pod?, deleted_at(MUCH_LATER)),
        14 => tenant.orphan(&job?),
        15 => {
            let job = job?;
            tenant.put_job(with(tenant.jobs[&job].clone(), deleted_at(MUCH_LATER)));
            tenant.delete_workload(&job);
        }
        16 => {
            let is_stopping =
                |name: &&String| tenant.is(name, condition::EVICTED) && tenant.is(name, condition::ADMITTED);
            let name = tenant.workloads.keys().find(is_stopping)?.clone();
            tenant.release(&name);
        }
        17 => tenant.restart(rng.bool()),
        _ => {
            // A lone pod's Workload goes with it.
            let pod = pod?;
            tenant.delete_workload(&pod);
            tenant.remove_pod(&pod);
        }
    }
    Some(())
}

#[test]
fn what_is_bound_never_exceeds_what_is_charged() {
    let mut steps_near_quota = 0;
    for seed in 0..60 {
        let (mut rng, has_margin) = (Rng::with_seed(seed), seed % 3 == 0);
        let mut tenant = Tenant::new(QUOTA, if has_margin { "" } else { "podMargin: {}" });
        for step in 0..120 {
            edit(&mut tenant, &mut rng, &format!("o{step}"));
            tenant.settle();
            let (bound, charged) = (bound_cpus(&tenant), tenant.usage());
            assert!(bound <= charged, "seed {seed}, step {step}: {bound} bound, {charged} charged");
            assert!(has_margin || charged <= QUOTA.into(), "seed {seed}, step {step}: {charged} charged");
            steps_near_quota += usize::from(bound >= f64::from(QUOTA - 3));
        }
        for name in tenant.workloads.clone().keys() {
            tenant.delete_workload(name);
        }
        assert_eq!(tenant.usage(), bound_cpus(&tenant), "seed {seed}: only the pods are left");
        for name in tenant.pods.clone().keys() {
            tenant.remove_pod(name);
        }
        assert!(tenant.usage() == 0.0 && tenant.placement.core.cluster.admitted.charges.is_empty(), "seed {seed}");
    }
    assert!(steps_near_quota > 500, "the tenant seldom filled the queue: {steps_near_quota}");
}
