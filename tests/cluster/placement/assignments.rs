//! Topology assignments that the real scheduler must be able to follow.

use std::sync::{Arc, LazyLock};

use super::fixture::{ClusterFixture, Stack, cpus, create_queue};
use super::sidecar_webhook::inject_sidecar;
use crate::harness::objects::{items, text};
use crate::harness::*;

const HOST: &str = "kubernetes.io/hostname";

/// One rack of the small nodes `a` and `b`.
struct Rack(ClusterFixture);

impl Rack {
    fn new(name: &str) -> Result<Self> {
        const CONFIG: &str = "integrations: {frameworks: [batch/job, statefulset, deployment]}";
        static SHARED: LazyLock<Arc<Stack>> = LazyLock::new(|| Stack::start(CONFIG).unwrap());
        let node = |node| {
            NodeSpec::small(&format!("{name}-{node}"))
                .label("rack", name)
                .settings(json!({"topologyManagerScope": "pod"}))
        };
        let fixture = ClusterFixture::on(SHARED.clone(), name, ["a", "b"].map(node))?;
        let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]});
        fixture.create(&format!("{KUEUE}/topologies"), &kueue_object("Topology", name, levels))?;
        create_queue(&fixture, name, 100, json!({"nodeLabels": {"site": name}, "topologyName": name}))?;
        Ok(Self(fixture))
    }

    /// A pod outside any queue, which makes `a` the tighter fit.
    fn tighten_a(&self) -> Result<()> {
        let spec = with(objects::guaranteed(4), json!({"nodeSelector": {HOST: self.0.nodes[0].name()}}));
        let pod = with(objects::pod("other", spec), json!({"metadata": {"labels": {"app": "other"}}}));
        self.0.running(&self.0.create(&objects::pods(&self.0.name), &pod)?).map(drop)
    }

    fn template(app: &str, spec: Value) -> Value {
        let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
        json!({"metadata": {"labels": {"app": app}, "annotations": annotations}, "spec": objects::pod("", spec)["spec"]})
    }

    /// A Job that one lost pod would fail.
    fn submit(&self, name: &str, pods: u32, cpus: u32, rules: Value) -> Result<()> {
        let template = Self::template(name, with(objects::guaranteed(cpus), rules));
        let spec = json!({"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template});
        let job = with(objects::job(name, "main", json!({})), json!({"spec": spec}));
        self.0.create(&objects::jobs(&self.0.name), &job).map(drop)
    }

    /// Waits for that many pods to run, and returns their nodes' letters in order.
    fn runs(&self, app: &str, count: usize) -> Result<String> {
        self.0.wait_for(&format!("{count} pods of {app} to run"), || {
            let pods = self.0.list(&format!("{}?labelSelector=app%3D{app}", objects::pods(&self.0.name)))?;
            let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
            let mut nodes: Vec<_> = running.filter_map(|pod| text(&pod["spec"]["nodeName"]).chars().last()).collect();
            nodes.sort_unstable();
            Ok((nodes.len() == count).then(|| nodes.into_iter().collect()))
        })
    }

    fn workload(&self, owner: &str) -> Result<Value> {
        let workloads = self.0.list(&format!("{KUEUE}/namespaces/{}/workloads", self.0.name))?;
        Ok(workloads.into_iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == owner).unwrap_or_default())
    }

    fn evictions(&self, owner: &str) -> Result<Vec<Value>> {
        Ok(items(&self.workload(owner)?["status"]["schedulingStats"]["evictions"]).to_vec())
    }

    /// The sandbox has no volume controller, so this writes what one would.
    fn bind_claim_to_b(&self, claim: &str) -> Result<()> {
        let terms =
            json!([{"matchExpressions": [{"key": HOST, "operator": "In", "values": [self.0.nodes[1].name()]}]}]);
        let spec = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/unused"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        });
        self.0.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": claim}, "spec": spec}))?;
        let metadata = json!({"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let object = json!({"metadata": metadata, "spec": with(claim_spec(), json!({"volumeName": claim}))});
        self.0.create(&format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.0.name), &object).map(drop)
    }
}

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

fn rule(kind: &str, app: &str, more: Value) -> Value {
    let term = with(json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}), more);
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn a_webhooks_sidecars_change_the_assignment_and_no_pod_is_lost() -> Result<()> {
    let rack = Rack::new("sidecar")?;
    inject_sidecar(&rack.0, "sidecar", cpus("proxy", "1"))?;
    rack.submit("gang", 4, 3, json!({}))?;
    assert!(["aaab", "abbb"].contains(&rack.runs("gang", 4)?.as_str()));
    assert_eq!((rack.0.pods()?.len(), rack.evictions("gang")?), (4, Vec::new()));
    Ok(())
}

#[test]
fn the_first_assignment_heeds_volumes_affinity_spread_constraints_and_host_ports() -> Result<()> {
    let rack = Rack::new("heeds")?;
    rack.bind_claim_to_b("data-db-0")?;
    rack.tighten_a()?;
    let spec = json!({
        "selector": {"matchLabels": {"app": "db"}},
        "template": Rack::template("db", with(objects::guaranteed(1), json!({"restartPolicy": "Always"}))),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
    });
    let set = json!({"metadata": {"name": "db", "labels": {"kueue.x-k8s.io/queue-name": "main"}}, "spec": spec});
    rack.0.create("/apis/apps/v1/namespaces/heeds/statefulsets", &set)?;
    assert_eq!(rack.runs("db", 1)?, "b");

    let spread = json!({
        "topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeAffinityPolicy": "Ignore",
        "labelSelector": {"matchLabels": {"app": "spread"}},
    });
    let port = with(cpus("app", "1"), json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}));
    let cases = [
        ("near", rule("podAffinity", "db", json!({})), "bb"),
        ("away", rule("podAntiAffinity", "other", json!({})), "bb"),
        ("apart", rule("podAntiAffinity", "apart", json!({})), "ab"),
        ("spread", json!({"topologySpreadConstraints": [spread]}), "ab"),
        ("port", json!({"containers": [port]}), "ab"),
    ];
    for (name, rules, expected) in cases {
        rack.submit(name, 2, 1, rules)?;
        assert_eq!((rack.runs(name, 2)?.as_str(), rack.evictions(name)?), (expected, Vec::new()), "{name}");
    }
    assert_eq!(rack.0.list("/api/v1/namespaces/heeds/events?fieldSelector=reason=Replanned")?, [Value::Null; 0]);
    Ok(())
}

#[test]
fn a_rule_that_berth_does_not_model_leads_to_a_requeue_with_the_schedulers_reason() -> Result<()> {
    let rack = Rack::new("refused")?;
    rack.0.patch("/api/v1/namespaces/refused", &json!({"metadata": {"labels": {"tier": "gold"}}}))?;
    rack.tighten_a()?;
    let by_namespace = json!({"namespaceSelector": {"matchLabels": {"tier": "gold"}}});
    let unmodelled = rule("podAntiAffinity", "other", by_namespace);
    rack.submit("moves", 1, 1, unmodelled.clone())?;
    let pod = with(with(objects::guaranteed(1), unmodelled), json!({"restartPolicy": "Always"}));
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": Rack::template("web", pod)});
    let deployment =
        json!({"metadata": {"name": "web", "labels": {"kueue.x-k8s.io/queue-name": "main"}}, "spec": spec});
    rack.0.create("/apis/apps/v1/namespaces/refused/deployments", &deployment)?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]);
    rack.submit("waits", 1, 1, json!({"volumes": volumes, "nodeSelector": {HOST: "refused-a"}}))?;

    rack.0.wait_until("the job with a missing claim to give back its quota, and say why", || {
        let workload = rack.workload("waits")?;
        let message = objects::condition(&workload, "QuotaReserved").map_or("", |it| text(&it["message"]));
        let says_why =
            message.contains("rejoins the queue") && message.contains(r#"persistentvolumeclaim "missing" not found"#);
        Ok(says_why && workload["status"]["admission"].is_null())
    })?;
    assert_eq!([rack.runs("moves", 1)?, rack.runs("web", 1)?], ["b", "b"]);
    assert_eq!(
        rack.evictions("moves")?,
        [json!({"reason": "NodeFailures", "underlyingCause": "Unschedulable", "count": 1})]
    );
    let workload = rack.workload("moves")?;
    let evicted = objects::condition(&workload, "Evicted").context("no Evicted condition")?;
    assert!(text(&evicted["message"]).contains("didn't match pod anti-affinity rules"), "{evicted}");
    Ok(())
}
