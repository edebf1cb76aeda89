//! A snapshot of a busy, fake cluster of any size.

use serde_json::{Value, json};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const GPU: &str = "example.com/gpu";
const TAKEN_AT: &str = "2030-01-01T12:00:00Z";
/// The name, the cohort, and in percent its part of the quota and of the work.
const TEAMS: [(&str, &str, u64, u64); 5] = [
    ("vision", "research", 20, 32),
    ("language", "research", 30, 30),
    ("speech", "research", 15, 6),
    ("ranking", "product", 20, 22),
    ("analytics", "product", 15, 10),
];

fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut fields: Value) -> Value {
    let metadata = json!({"name": name, "namespace": namespace, "uid": format!("{kind}-{name}")});
    json_patch::merge(&mut fields, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
    fields
}

struct Job {
    name: String,
    team: usize,
    pods: u64,
    cpus: u64,
    gpus: u64,
    age: i64,
}

impl Job {
    fn random(random: &mut fastrand::Rng, number: usize) -> Self {
        let mut draw = random.u64(..100);
        let team =
            TEAMS.iter().position(|team| draw.checked_sub(team.3).map(|rest| draw = rest).is_none()).unwrap_or(0);
        let name = format!("{}-{number}", ["train", "tune", "evaluate", "embed"][random.usize(..4)]);
        Self {
            name,
            team,
            pods: 1,
            cpus: [2, 4, 6, 6, 8][random.usize(..5)],
            gpus: random.u64(..2),
            age: random.i64(60..20_000),
        }
    }

    fn amounts(&self, pods: u64) -> Value {
        let mut amounts =
            json!({"cpu": (pods * self.cpus).to_string(), "memory": format!("{}Gi", pods * self.cpus * 4)});
        json_patch::merge(&mut amounts, &json!({GPU: (self.gpus > 0).then(|| (pods * self.gpus).to_string())}));
        amounts
    }

    fn pod_spec(&self) -> Value {
        let resources = json!({"requests": self.amounts(1), "limits": self.amounts(1)});
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "resources": resources}]})
    }

    fn metadata(&self) -> Value {
        let created = TAKEN_AT.parse::<jiff::Timestamp>().unwrap() - jiff::SignedDuration::from_secs(self.age);
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.name, "controller": true});
        json!({"creationTimestamp": created, "ownerReferences": [owner]})
    }

    fn workload(&self, is_admitted: bool) -> Value {
        let (team, metadata) = (TEAMS[self.team].0, self.metadata());
        let spec = json!({"queueName": team, "priority": 0, "podSets": [{"name": "main", "count": self.pods, "template": {"spec": self.pod_spec()}}]});
        let condition = |kind, status, reason, message| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": metadata["creationTimestamp"]});
        let usage = self.amounts(self.pods);
        let flavors: Value = usage.as_object().unwrap().keys().map(|resource| (resource.clone(), "standard")).collect();
        let status = match is_admitted {
            true => json!({
                "conditions": (["QuotaReserved", "Admitted", "PodsReady"].map(|kind| condition(kind, "True", kind, String::new()))),
                "admission": {"clusterQueue": team, "podSetAssignments": [{"name": "main", "count": self.pods, "flavors": flavors, "resourceUsage": usage}]},
            }),
            false => json!({
                "conditions": [condition("QuotaReserved", "False", "Pending", format!("Waiting for quota in ClusterQueue {team}."))],
                "resourceRequests": [{"name": "main", "resources": usage}],
            }),
        };
        object(
            KUEUE,
            "Workload",
            Some(team),
            &format!("job-{}", self.name),
            json!({"metadata": metadata, "spec": spec, "status": status}),
        )
    }

    fn pod(&self, node: Option<&str>) -> Value {
        let status = json!({"phase": if node.is_some() { "Running" } else { "Pending" }, "qosClass": "Guaranteed"});
        let mut fields = json!({"metadata": self.metadata(), "spec": self.pod_spec(), "status": status});
        fields["spec"]["nodeName"] = json!(node);
        object("v1", "Pod", Some(TEAMS[self.team].0), &format!("{}-0", self.name), fields)
    }
}

/// Each node has two NUMA nodes of 16 CPUs and 2 GPUs. Jobs fill them at random, and all other jobs wait. The pod of
/// the admitted job `stuck` in `vision` fits no NUMA node.
pub fn snapshot(nodes: usize, workloads: usize) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let stuck = Job { name: "stuck".into(), team: 0, pods: 1, cpus: 12, gpus: 1, age: 400 };
    let mut objects = vec![
        json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": TAKEN_AT}),
        stuck.workload(true),
        stuck.pod(None),
    ];
    let (mut jobs, mut cpus) = (1, stuck.cpus);
    for index in 0..nodes {
        let (name, mut held) = (format!("node-{:04}", index + 1), serde_json::Map::new());
        for numa in 0..2 {
            let (mut next_cpu, mut next_gpu, goal) =
                (16 * numa + u64::from(numa == 0), 2 * numa, 16 * numa + random.u64(6..17));
            while next_cpu < goal {
                let mut job = Job::random(&mut random, jobs);
                (job.cpus, job.gpus) = (job.cpus.min(16 * numa + 16 - next_cpu), job.gpus.min(2 * numa + 2 - next_gpu));
                let devices = if job.gpus > 0 { json!({GPU: [format!("gpu{next_gpu}")]}) } else { json!({}) };
                let holding = json!({"cpus": format!("{next_cpu}-{}", next_cpu + job.cpus - 1), "devices": devices});
                let pod = format!("{}-0", job.name);
                held.insert(format!("Pod-{pod}"), json!({"namespace": TEAMS[job.team].0, "name": pod, "state": "Admitted", "containers": {"main": holding}}));
                objects.extend([job.workload(true), job.pod(Some(&name))]);
                (next_cpu, next_gpu, jobs, cpus) =
                    (next_cpu + job.cpus, next_gpu + job.gpus, jobs + 1, cpus + job.cpus);
            }
        }
        objects.extend(node(&name, index, nodes, held.into()));
    }
    objects.extend(
        (jobs..workloads)
            .map(|number| Job { pods: random.u64(4..12), ..Job::random(&mut random, number) }.workload(false)),
    );
    objects.extend(queues(cpus, 4 * nodes as u64));
    objects
}

fn node(name: &str, index: usize, nodes: usize, held: Value) -> [Value; 2] {
    let rack = index / if nodes > 500 { 40 } else { 4 };
    let labels = json!({"topology.kubernetes.io/zone": (["east", "west"][index * 2 / nodes]), "example.com/rack": format!("rack-{:03}", rack + 1)});
    let status = json!({"allocatable": {"cpu": "31", "memory": "256Gi", GPU: "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
    let numa = [0, 1].map(|id| {
        let cores: Vec<_> = (16 * id..16 * id + 16).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "distances": [10 + 10 * id, 20 - 10 * id], "cores": cores})
    });
    let report = json!({
        "nodeUid": format!("Node-{name}"), "kubeletVersion": "v1.34.3", "numaNodes": numa, "reservedCpus": "0", "pods": held,
        "settings": {"topologyPolicy": "single-numa-node", "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "None"},
        "devices": {GPU: {"devices": ([0, 1, 2, 3].map(|id| json!({"id": format!("gpu{id}"), "numa": [id / 2], "healthy": true})))}},
    });
    [
        object("v1", "Node", None, name, json!({"metadata": {"labels": labels}, "status": status})),
        object("berth.dev/v1", "NodeReport", None, name, json!({"spec": report})),
    ]
}

/// With at most five CPUs to spare in all.
fn queues(cpus: u64, gpus: u64) -> Vec<Value> {
    let mut objects = vec![object(KUEUE, "ResourceFlavor", None, "standard", json!({}))];
    objects.extend(
        ["research", "product"]
            .map(|name| object(KUEUE, "Cohort", None, name, json!({"spec": {"parentName": "company"}}))),
    );
    for (name, cohort, part, _) in TEAMS {
        let own = cpus * part / 100 + 1;
        let quotas =
            [("cpu", own.to_string()), ("memory", format!("{}Gi", own * 6)), (GPU, (gpus * part / 100).to_string())];
        let resources = quotas.map(|(name, quota)| json!({"name": name, "nominalQuota": quota}));
        let group = json!({"coveredResources": ["cpu", "memory", GPU], "flavors": [{"name": "standard", "resources": resources}]});
        let spec = json!({"cohortName": cohort, "namespaceSelector": {}, "resourceGroups": [group]});
        objects.push(object(KUEUE, "ClusterQueue", None, name, json!({"spec": spec})));
        objects.push(object(KUEUE, "LocalQueue", Some(name), name, json!({"spec": {"clusterQueue": name}})));
    }
    objects
}
