//! The same pods on one kubelet: with the stock scheduler, with berth, and with berth steering the kubelet.

use super::*;
use crate::placement::fixture::kubeconfig_of;

const WAITS: &str = "waits";

struct Table<'a> {
    node: &'a Node,
    column: &'a str,
}

impl Table<'_> {
    fn submit(&self, name: &str, cpus: u32) -> Result<Value> {
        let pod = objects::pod(&format!("{}-{name}", self.column), asking(cpus, &["gpu"]));
        self.node
            .cluster()
            .create(&objects::pods("default"), &with(pod, json!({"metadata": {"annotations": single()}})))
    }

    /// Submits one pod for each expected outcome, each once the last has run or been explained.
    fn check(&self, cpus: u32, expected: &[&str]) -> Result<Vec<Value>> {
        let cluster = self.node.cluster();
        let (mut pods, mut outcomes) = (Vec::new(), Vec::new());
        for index in 0..expected.len() {
            let pod = self.submit(&format!("{cpus}-{index}"), cpus)?;
            let events =
                format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={}", name_of(&pod));
            let is_bound = cluster.wait_for(&format!("a decision on {}", name_of(&pod)), || {
                let is_bound = cluster.get(&objects::pod_path(&pod))?["spec"]["nodeName"].is_string();
                let is_explained = json!(cluster.list(&events)?).to_string().contains("berth.steerKubelet");
                Ok((is_bound || is_explained).then_some(is_bound))
            });
            let is_bound = is_bound.with_context(|| cluster.kubectl(&["events"]).unwrap_or_default())?;
            outcomes.push(if is_bound { outcome(self.node, &pod)? } else { WAITS.into() });
            pods.push(pod);
        }
        assert_eq!(outcomes, expected, "{}, with pods of {cpus} CPUs", self.column);
        Ok(pods)
    }

    fn clear(&self) -> Result<()> {
        let cluster = self.node.cluster();
        cluster.delete(&objects::pods("default"))?;
        cluster.wait_until("the pods and claims to go", || {
            Ok(cluster.list(&objects::pods("default"))?.is_empty() && cluster.list(&dra::claims("default"))?.is_empty())
        })
    }
}

fn a_gang_is_planned_with_steering_and_its_tokens_take_no_quota(node: &Node) -> Result<()> {
    let cluster = node.cluster();
    let create = |path: &str, kind: &str, spec: Value| {
        cluster.create(&format!("{KUEUE}/{path}"), &kueue_object(kind, "main", spec))
    };
    let quotas = [("cpu", "16"), ("memory", "1Gi"), ("gpu", "4")]
        .map(|(name, quota)| json!({"name": name, "nominalQuota": quota}));
    let group =
        json!({"coveredResources": ["cpu", "memory", "gpu"], "flavors": [{"name": "main", "resources": quotas}]});
    create("topologies", "Topology", json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}))?;
    create(
        "resourceflavors",
        "ResourceFlavor",
        json!({"topologyName": "main", "nodeLabels": {"kubernetes.io/os": "linux"}}),
    )?;
    create("clusterqueues", "ClusterQueue", json!({"namespaceSelector": {}, "resourceGroups": [group]}))?;
    create("namespaces/default/localqueues", "LocalQueue", json!({"clusterQueue": "main"}))?;
    let size =
        json!({"spec": {"parallelism": 4, "completions": 4, "template": {"metadata": {"annotations": single()}}}});
    cluster.create(&objects::jobs("default"), &with(objects::job("gang", "main", asking(4, &["gpu"])), size))?;
    let pods = cluster
        .wait_for("the gang's pods", || Ok(Some(cluster.list(&objects::pods("default"))?).filter(|it| it.len() == 4)));
    let pods = pods.with_context(|| cluster.kubectl(&["get", "workloads", "-o", "yaml"]).unwrap_or_default())?;
    let outcomes = pods.iter().map(|pod| outcome(node, pod)).collect::<Result<Vec<_>>>()?;
    assert!(outcomes.iter().all(|outcome| outcome.contains("beside CPUs")), "{outcomes:?}");
    Ok(())
}

#[test]
fn berth_corrects_the_schedulers_devices_and_can_steer_the_kubelets_cpus() -> Result<()> {
    let cluster = harness::control_plane()?;
    cluster.start_controller_manager()?;
    cluster.start_scheduler("")?;
    let spec = NodeSpec::small("n")
        .machine(Machine::builder().cores_per_numa(17).build())
        .settings(json!({"reservedSystemCPUs": "0,17"}))
        .dra(DraDevice::on_numa(GPU, &[2, 2]));
    let node = &cluster.start_node(spec)?;
    cluster.create(&dra::templates("default"), &dra::claim_template("gpu", &[(GPU, 1)]))?;
    let [first, second] = ["gpu-0 beside CPUs on 0", "gpu-1 beside CPUs on 0"];
    let [third, fourth] = ["gpu-2 beside CPUs on 1", "gpu-3 beside CPUs on 1"];

    let stock = Table { node, column: "stock" };
    stock.check(12, &[first, "gpu-1 away from CPUs on 1"])?;
    stock.clear()?;
    stock.check(4, &[first, second, "gpu-2 away from CPUs on 0", "gpu-3 away from CPUs on 0"])?;
    stock.clear()?;

    let berth = cluster.prepare_berth("")?;
    berth.install(&berth.manifests()?)?;
    cluster.apply(include_str!("../../../../deploy/rbac.yaml"))?;
    berth.set_kubeconfig(kubeconfig_of(&cluster, "berth")?);
    berth.start()?;
    cluster.start_scheduler(&berth.scheduler_config()?)?;
    let agent = node.start_agent()?;
    let corrected = Table { node, column: "corrected" };
    corrected.check(12, &[first, third])?;
    corrected.clear()?;
    let pods = corrected.check(4, &[first, second, WAITS, WAITS])?;
    let explained = why(&cluster, &pods[2])?;
    assert!(explained.contains("the kubelet would pin it to NUMA node 0"), "{explained}");
    cluster.delete(&objects::pod_path(&pods[3]))?;
    node.delete_pod(&pods[0])?;
    assert_eq!(outcome(node, &pods[2])?, first, "a freed device starts a pod that waits");
    corrected.clear()?;

    drop(agent);
    let agent = node.prepare_agent().flag("--steer-kubelet");
    agent.start()?;
    berth.stop()?;
    let mappings = json!([{"name": "gpu", "deviceClassNames": [GPU]}]);
    berth.set_config(
        &json!({"berth": {"steerKubelet": true}, "resources": {"deviceClassMappings": mappings}}).to_string(),
    )?;
    berth.install(&berth.manifests()?)?;
    berth.start()?;
    let probe = with(objects::pod("probe", asking(1, &["gpu"])), json!({"metadata": {"annotations": single()}}));
    cluster.wait_until("pods to get the anchor", || {
        let stored = cluster.create(&format!("{}?dryRun=All", objects::pods("default")), &probe)?;
        Ok(stored["spec"]["containers"][0]["resources"]["limits"]["berth.dev/numa-anchor"] == "1")
    })?;
    let steered = Table { node, column: "steered" };
    steered.check(12, &[first, third])?;
    steered.clear()?;
    let pods = steered.check(4, &[first, second, third, fourth])?;

    // The first two pods' tokens now lie on the other NUMA node, which a kubelet that admits them again must not see.
    node.restart_kubelet()?;
    node.delete_pod(&pods[3])?;
    assert_eq!(outcome(node, &steered.submit("after-restart", 4)?)?, fourth);
    let phases: Vec<_> =
        cluster.list(&objects::pods("default"))?.iter().map(|it| it["status"]["phase"].clone()).collect();
    assert_eq!(phases, ["Running"; 4]);
    steered.clear()?;
    a_gang_is_planned_with_steering_and_its_tokens_take_no_quota(node)?;
    assert_eq!(metric(&berth, "berth_predictions_total", "wrong")?, 0.0);
    assert_eq!(metric(&berth, "berth_alignments_total", "misaligned")?, 0.0);
    Ok(())
}
