//! One test's part of a cluster: a namespace, and nodes that only its pods select.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use crate::harness::{self, *};

/// Makes a change of leader short enough for a test to wait out.
pub const QUICK_TAKEOVER: &str = "
leaderElection: {leaseDuration: 4s, renewDeadline: 3s, retryPeriod: 500ms}
berth: {bindDeadlineSeconds: 6}
";

/// A control plane, and the berth that serves it.
pub struct Stack {
    pub cluster: Cluster,
    pub berth: Berth,
}

impl Stack {
    pub fn start(config: &str) -> Result<Arc<Self>> {
        Self::start_on(harness::control_plane()?, config)
    }

    pub fn start_on(cluster: Cluster, config: &str) -> Result<Arc<Self>> {
        let berth = cluster.prepare_berth(config)?;
        berth.install(&berth.manifests()?)?;
        cluster.apply(include_str!("../../../deploy/rbac.yaml"))?;
        berth.set_kubeconfig(kubeconfig_of(&cluster, "berth")?);
        berth.start()?;
        cluster.start_controller_manager()?;
        cluster.start_scheduler(&berth.scheduler_config()?)?;
        Ok(Arc::new(Self { cluster, berth }))
    }
}

/// A kubeconfig with only the permissions that `deploy/rbac.yaml` gives this ServiceAccount.
pub fn kubeconfig_of(cluster: &Cluster, account: &str) -> Result<PathBuf> {
    let token = cluster.kubectl(&["-n", "berth-system", "create", "token", account])?;
    cluster.kubeconfig_for_token(&format!("{account}-{}", fastrand::u32(..)), token.trim())
}

pub struct ClusterFixture {
    pub name: String,
    pub nodes: Vec<Node>,
    pub agents: Vec<Agent>,
    stack: Arc<Stack>,
}

impl Deref for ClusterFixture {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.stack.cluster
    }
}

/// A container with a little memory, whose requests equal its limits.
pub fn cpus(name: &str, cpus: &str) -> Value {
    objects::container(name, json!({"cpu": cpus, "memory": "64Mi"}))
}

/// The sum of a metric's series whose labels contain `labels`.
pub fn metric(berth: &Berth, name: &str, labels: &str) -> Result<f64> {
    let text = berth.api.text("/metrics")?;
    let series = text.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with(['{', ' ']));
    let values =
        series.filter(|rest| rest.contains(labels)).filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
    Ok(values.sum())
}

impl ClusterFixture {
    /// A fixture in the cluster that tests share, whose berth nobody may restart.
    pub fn shared(name: &str, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<Self> {
        static SHARED: LazyLock<Arc<Stack>> = LazyLock::new(|| Stack::start("").unwrap());
        Self::on(SHARED.clone(), name, nodes)
    }

    pub fn on(stack: Arc<Stack>, name: &str, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<Self> {
        stack.cluster.create("/api/v1/namespaces", &objects::namespace(name))?;
        let nodes = stack.cluster.start_nodes(nodes.into_iter().map(|spec| spec.label("site", name)))?;
        let kubeconfig = kubeconfig_of(&stack.cluster, "berth-agent")?;
        let agents: Vec<_> = nodes.iter().map(Node::prepare_agent).collect();
        for agent in &agents {
            agent.set_kubeconfig(kubeconfig.clone());
            agent.start()?;
        }
        Ok(Self { name: name.to_owned(), nodes, agents, stack })
    }

    pub fn berth(&self) -> &Berth {
        &self.stack.berth
    }

    /// The pod spec, kept to this fixture's nodes.
    pub fn on_own_nodes(&self, spec: Value) -> Value {
        with(spec, json!({"nodeSelector": {"site": self.name}}))
    }

    pub fn submit(&self, name: &str, spec: Value) -> Result<Value> {
        self.submit_with(name, spec, json!({}))
    }

    pub fn submit_with(&self, name: &str, spec: Value, annotations: Value) -> Result<Value> {
        let pod = with(objects::pod(name, self.on_own_nodes(spec)), json!({"metadata": {"annotations": annotations}}));
        self.create(&objects::pods(&self.name), &pod)
    }

    /// Submits a pod, and returns it once it runs.
    pub fn run(&self, name: &str, spec: Value) -> Result<Value> {
        self.running(&self.submit(name, spec)?)
    }

    /// The namespace's pods. A failed pod is an error.
    pub fn pods(&self) -> Result<Vec<Value>> {
        let pods = self.list(&objects::pods(&self.name))?;
        match pods.iter().find(|pod| objects::has_failed(pod)) {
            Some(failed) => anyhow::bail!("{} failed: {}", name_of(failed), failed["status"]["message"]),
            None => Ok(pods),
        }
    }

    pub fn in_phase(&self, phase: &str) -> Result<Vec<Value>> {
        Ok(self.pods()?.into_iter().filter(|pod| pod["status"]["phase"] == phase).collect())
    }

    pub fn running(&self, pod: &Value) -> Result<Value> {
        self.wait_for(&format!("{} to run", name_of(pod)), || {
            Ok(self.in_phase("Running")?.into_iter().find(|running| name_of(running) == name_of(pod)))
        })
    }

    /// The messages of berth's events about a pod.
    pub fn events(&self, pod: &Value) -> Result<Vec<String>> {
        let about = format!("involvedObject.name={},source=berth", name_of(pod));
        let events = self.list(&format!("/api/v1/namespaces/{}/events?fieldSelector={about}", self.name))?;
        Ok(events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect())
    }

    /// Waits for an event of berth's with these words on a pod that is still unbound, and returns the whole message.
    pub fn await_event(&self, pod: &Value, words: &str) -> Result<String> {
        let said = self.wait_for(&format!("berth to say {words:?} of {}", name_of(pod)), || {
            let node = &self.get(&objects::pod_path(pod))?["spec"]["nodeName"];
            anyhow::ensure!(node.is_null(), "{} was bound to {node}", name_of(pod));
            Ok(self.events(pod)?.into_iter().find(|message| message.contains(words)))
        });
        said.with_context(|| format!("berth said {:?}", self.events(pod)))
    }

    /// Waits for exactly that many pods to run and the rest to be explained, and returns those that wait.
    pub fn await_counts(&self, running: usize, waiting: usize, words: &str) -> Result<Vec<Value>> {
        self.wait_until(&format!("{running} pods to run and {waiting} to wait"), || {
            Ok((self.in_phase("Running")?.len(), self.pods()?.len()) == (running, running + waiting))
        })?;
        let pending = self.in_phase("Pending")?;
        pending.iter().try_for_each(|pod| self.await_event(pod, words).map(drop))?;
        Ok(pending)
    }

    /// The kubelet's own reason for rejecting a pod like this one, got by way of an exempt namespace.
    pub fn kubelet_rejects(&self, node: &Node, like: &Value) -> Result<String> {
        let spec = json!({"initContainers": like["spec"]["initContainers"], "containers": like["spec"]["containers"]});
        let copy = node.create_pod("kube-system", objects::pod(&format!("{}-{}", self.name, name_of(like)), spec))?;
        match node.await_verdict(&copy)? {
            KubeletVerdict::Rejected { reason, .. } => Ok(reason),
            KubeletVerdict::Admitted => anyhow::bail!("the kubelet admits what berth kept waiting"),
        }
    }

    /// A ClusterQueue with that many CPUs of one flavor, and the LocalQueue `main`.
    pub fn create_queue(&self, cpus: u32) -> Result<()> {
        create_queue(self, &self.name, cpus, json!({"nodeLabels": {"site": self.name}}))
    }
}

/// A flavor, a ClusterQueue and the LocalQueue `main`, all for the namespace `name`.
pub fn create_queue(cluster: &Cluster, name: &str, cpus: u32, flavor: Value) -> Result<()> {
    let create = |path: &str, kind: &str, name: &str, spec: Value| {
        cluster.create(&format!("{KUEUE}/{path}"), &kueue_object(kind, name, spec)).map(drop)
    };
    let quotas = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "100Gi"}]);
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": name, "resources": quotas}]});
    create("resourceflavors", "ResourceFlavor", name, flavor)?;
    create("clusterqueues", "ClusterQueue", name, json!({"namespaceSelector": {}, "resourceGroups": [group]}))?;
    create(&format!("namespaces/{name}/localqueues"), "LocalQueue", "main", json!({"clusterQueue": name}))
}
