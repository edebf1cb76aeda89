//! Queued jobs with DRA claims, on real kubelets with the sandbox's driver.

mod differential;

use berth::sandbox::dra::{DraDevice, claim_template, templates, with_claims};

use crate::harness::objects::text;
use crate::harness::*;
use crate::placement::fixture::{ClusterFixture, Stack, metric};

const GPU: &str = "gpu.example.com";
const CHANNEL: &str = "compute-domain.nvidia.com";
const CLIQUE: &str = "nvidia.com/gpu.clique";
const TEAM: &str = "devices";
const CONFIG: &str = "
resources:
  deviceClassMappings:
  - {name: gpu, deviceClassNames: [gpu.example.com]}
  - {name: channel, deviceClassNames: [compute-domain.nvidia.com]}
";

/// Two nodes of one clique, each with three GPUs and an NVLink channel, and a queue with more quota than that.
struct Clique(ClusterFixture);

impl Clique {
    fn start() -> Result<Self> {
        let devices = [DraDevice::on_numa(GPU, &[2, 1]), DraDevice::on_numa(CHANNEL, &[1])].concat();
        let nodes = ["a", "b"].map(|name| NodeSpec::small(name).label(CLIQUE, "one").dra(devices.clone()));
        let clique = Self(ClusterFixture::on(Stack::start(CONFIG)?, TEAM, nodes)?);
        let quotas = ["gpu", "channel"].map(|name| json!({"name": name, "nominalQuota": 7}));
        let group = json!({"coveredResources": ["gpu", "channel"], "flavors": [{"name": TEAM, "resources": quotas}]});
        let preemption = json!({"withinClusterQueue": "LowerPriority"});
        let levels = json!([{"nodeLabel": CLIQUE}, {"nodeLabel": "kubernetes.io/hostname"}]);
        let queue = json!({"namespaceSelector": {}, "preemption": preemption, "resourceGroups": [group]});
        let high = with(kueue_object("WorkloadPriorityClass", "high", json!({})), json!({"spec": null, "value": 10}));
        for (path, object) in [
            ("topologies", kueue_object("Topology", TEAM, json!({"levels": levels}))),
            (
                "resourceflavors",
                kueue_object("ResourceFlavor", TEAM, json!({"nodeLabels": {"site": TEAM}, "topologyName": TEAM})),
            ),
            ("clusterqueues", kueue_object("ClusterQueue", TEAM, queue)),
            ("namespaces/devices/localqueues", kueue_object("LocalQueue", "main", json!({"clusterQueue": TEAM}))),
            ("workloadpriorityclasses", high),
        ] {
            clique.0.create(&format!("{KUEUE}/{path}"), &object)?;
        }
        for (name, class, count) in [("one", GPU, 1), ("two", GPU, 2), ("channel", CHANNEL, 1)] {
            clique.0.create(&templates(TEAM), &claim_template(name, &[(class, count)]))?;
        }
        Ok(clique)
    }

    fn submit(&self, name: &str, pods: u32, templates: &[&str], fields: Value) -> Result<()> {
        let spec = with_claims(json!({"containers": [{"name": "app"}], "terminationGracePeriodSeconds": 1}), templates);
        let template = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": CLIQUE}}});
        let sized = json!({"spec": {"parallelism": pods, "completions": pods, "template": template}});
        self.0.create(&objects::jobs(TEAM), &with(with(objects::job(name, "main", spec), sized), fields)).map(drop)
    }

    fn delete(&self, job: &str) -> Result<()> {
        self.0.delete(&format!("{}/{job}", objects::jobs(TEAM))).map(drop)
    }

    /// The nodes of the Job's running pods, once there are that many.
    fn runs(&self, job: &str, count: usize) -> Result<Vec<String>> {
        let nodes = self.0.wait_for(&format!("{count} pods of {job} to run"), || {
            let pods = self.0.list(&format!("{}?labelSelector=job-name={job}", objects::pods(TEAM)))?;
            let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
            let mut nodes: Vec<_> = running.map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).collect();
            nodes.sort();
            Ok((nodes.len() == count).then_some(nodes))
        });
        nodes.with_context(|| format!("{:?}", self.ask(&["why", &format!("job/{job}")])))
    }

    fn waits(&self, job: &str, words: &str) -> Result<()> {
        let said = || -> Result<String> {
            let workloads = self.0.list(&format!("{KUEUE}/namespaces/{TEAM}/workloads"))?;
            let own = workloads.iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == job);
            Ok(own.and_then(|it| objects::condition(it, "QuotaReserved")).map_or("", |it| text(&it["message"])).into())
        };
        let waited = self.0.wait_until(&format!("{job} to say {words:?}"), || Ok(said()?.contains(words)));
        waited.with_context(|| format!("it says {:?}", said()))
    }

    fn uses(&self, gpus: &str) -> Result<()> {
        let used = || -> Result<Value> {
            let queue = self.0.get(&format!("{KUEUE}/clusterqueues/{TEAM}"))?;
            let mut resources = queue["status"]["flavorsUsage"][0]["resources"].as_array().into_iter().flatten();
            Ok(resources.find(|it| it["name"] == "gpu").map(|it| it["total"].clone()).unwrap_or_default())
        };
        self.0
            .wait_until(&format!("a usage of {gpus}"), || Ok(used()? == gpus))
            .with_context(|| format!("{:?}", used()))
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.0.workspace().local_command(BERTH);
        let output = command.args(arguments).args(["-n", TEAM]).env("KUBECONFIG", self.0.kubeconfig()).output()?;
        Ok(String::from_utf8([output.stdout, output.stderr].concat())?.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

#[test]
fn jobs_with_claims_get_quota_and_nodes_by_their_devices() -> Result<()> {
    let clique = Clique::start()?;
    let (cluster, none) = (&clique.0, || json!({}));

    // Each of these waits with its reason while the others go on.
    let mut bad = claim_template("bad", &[(GPU, 1)]);
    bad["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"] =
        json!([{"cel": {"expression": "device.attributes['gpu.example.com'].missing == 1"}}]);
    cluster.create(&templates(TEAM), &bad)?;
    clique.submit("bad", 1, &["bad"], none())?;
    clique.submit("early", 1, &["later"], none())?;
    clique.submit("large", 3, &["two"], none())?;
    clique.submit("nvlink", 2, &["two", "channel"], none())?;
    assert_eq!(clique.runs("nvlink", 2)?, ["a", "b"]);
    clique.waits("bad", "fails on a device of gpu.example.com: no such key: missing")?;
    clique.waits("early", "ResourceClaimTemplate later does not exist")?;
    let why = clique.ask(&["why", "job/early"])?;
    assert!(why.contains("ResourceClaimTemplate later does not exist"), "{why}");
    clique.uses("4")?;
    let snapshot = clique.ask(&["snapshot", "-o", "json"])?;
    assert!(
        ["ResourceSlice", "ResourceClaimTemplate", "reservedFor"].iter().all(|it| snapshot.contains(it)),
        "{snapshot}"
    );
    assert_eq!(metric(cluster.berth(), "berth_dra_devices_allocated", GPU)?, 4.0);
    cluster.create(&templates(TEAM), &claim_template("later", &[(GPU, 1)]))?;
    clique.runs("early", 1)?;

    // Quota would allow it beside the others, but no node has two GPUs free.
    clique.submit("urgent", 1, &["two"], json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}}))?;
    clique.runs("urgent", 1)?;
    for job in ["nvlink", "early", "urgent"] {
        clique.delete(job)?;
    }
    clique.uses("0")?;
    clique.waits("large", "had room for 2 of its pods")?;

    cluster.nodes[1].delete_slices()?;
    clique.submit("pair", 2, &["two"], none())?;
    clique.waits("pair", "no ResourceSlice offers a matching device of class gpu.example.com")?;
    cluster.nodes[1].publish_slices()?;
    assert_eq!(clique.runs("pair", 2)?, ["a", "b"]);
    clique.delete("pair")?;

    // The pod that replaces the first gets its claim from a larger template than the job was admitted with.
    clique.submit("grown", 1, &["one"], none())?;
    clique.runs("grown", 1)?;
    clique.uses("1")?;
    cluster.delete(&format!("{}/one", templates(TEAM)))?;
    cluster.create(&templates(TEAM), &claim_template("one", &[(GPU, 3)]))?;
    cluster.delete(&format!("{}?labelSelector=job-name=grown", objects::pods(TEAM)))?;
    cluster.wait_until("the larger pod to run", || {
        Ok(cluster.list(&objects::pods(TEAM))?.iter().any(|pod| {
            let charge = text(&pod["metadata"]["annotations"]["berth.dev/charged-to"]);
            pod["status"]["phase"] == "Running" && charge.contains(r#""gpu":"3""#)
        }))
    })?;
    clique.uses("3")?;
    cluster.delete(&format!("{}/one", templates(TEAM)))?;
    cluster.berth().restart()?;
    clique.submit("after", 1, &["two"], none())?;
    clique.runs("after", 1)?;
    clique.uses("5")?;
    assert!(cluster.nodes.iter().all(|node| node.dra_records().given_twice.is_empty()));
    Ok(())
}
