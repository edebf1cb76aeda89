//! History on a real control plane, with the real Job controller and garbage collector. No kubelet runs the pods.

use std::path::Path;
use std::process::Output;

use anyhow::ensure;

use crate::harness::objects::{items, text};
use crate::harness::*;

struct Lab {
    cluster: Cluster,
}

impl Lab {
    fn output(&self, kubeconfig: &Path, arguments: &str) -> Result<Output> {
        let mut command = self.cluster.workspace().local_command(BERTH);
        Ok(command.args(arguments.split(' ')).env("KUBECONFIG", kubeconfig).output()?)
    }

    fn text(&self, kubeconfig: &Path, arguments: &str) -> Result<String> {
        let output = self.output(kubeconfig, arguments)?;
        ensure!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    fn json(&self, kubeconfig: &Path, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(kubeconfig, &format!("{arguments} -o json"))?)?)
    }

    /// Returns its pod, once it has run for a whole second.
    fn start(&self, user: &Api, namespace: &str, name: &str, cpus: u32, labels: Value) -> Result<Value> {
        let spec = json!({"containers": [objects::container("main", json!({"cpu": cpus.to_string()}))]});
        let job = with(objects::job(name, "lab", spec), json!({"metadata": {"labels": labels}}));
        user.create(&objects::jobs(namespace), &job)?;
        let pods = format!("{}?labelSelector=job-name={name}", objects::pods(namespace));
        let pod = self.cluster.wait_for(&format!("a pod of {name}"), || Ok(self.cluster.list(&pods)?.pop()))?;
        self.pass_seconds(1).map(|()| pod)
    }

    fn pass_seconds(&self, seconds: i64) -> Result<()> {
        let until = jiff::Timestamp::now().as_second() + seconds;
        self.cluster.wait_until("time to pass", || Ok(jiff::Timestamp::now().as_second() >= until))
    }

    /// Returns the Job, once its controller has said that it is complete.
    fn complete(&self, pod: &Value, job: &str) -> Result<Value> {
        self.cluster
            .patch(&format!("{}/status", objects::pod_path(pod)), &json!({"status": {"phase": "Succeeded"}}))?;
        let events = format!("/api/v1/namespaces/lab/events?fieldSelector=reason=Completed,involvedObject.name={job}");
        self.cluster.wait_until("its Event", || Ok(!self.cluster.list(&events)?.is_empty()))?;
        self.cluster.get(&format!("{}/{job}", objects::jobs("lab")))
    }

    fn await_no_workloads(&self) -> Result<()> {
        self.cluster.wait_until("no Workloads", || Ok(self.cluster.list(&format!("{KUEUE}/workloads"))?.is_empty()))
    }
}

fn seconds(time: &Value) -> i64 {
    text(time).parse::<jiff::Timestamp>().unwrap().as_second()
}

fn named<'a>(rows: &'a Value, field: &str, name: &str) -> &'a Value {
    items(rows).iter().find(|row| row[field] == name).unwrap_or_else(|| panic!("no {name} in {rows:#}"))
}

#[test]
fn jobs_are_recorded_once_through_preemption_a_kill_and_the_end_of_a_namespace() -> Result<()> {
    let lab = Lab { cluster: control_plane()? };
    let (cluster, admin) = (&lab.cluster, lab.cluster.kubeconfig());
    let berth = cluster.start_berth("")?;
    cluster.install_user_access(&berth)?;
    cluster.start_controller_manager()?;
    cluster.apply(include_str!("../../examples/history/queues.yaml"))?;
    cluster.create("/api/v1/namespaces", &objects::namespace("guests"))?;
    let local = kueue_object("LocalQueue", "lab", json!({"clusterQueue": "lab"}));
    cluster.create(&format!("{KUEUE}/namespaces/guests/localqueues"), &local)?;
    cluster.kubectl(&[
        "-n",
        "lab",
        "create",
        "rolebinding",
        "ada",
        "--clusterrole=kueue-batch-user-role",
        "--user=ada",
    ])?;
    let tenant = cluster.kubeconfig_for_user("ada", &[])?;
    let ada = Api::from_kubeconfig(&tenant)?;
    let pages = "/apis/berth.dev/v1/namespaces/lab/historypages";
    cluster.wait_until("the role", || Ok(ada.list(pages).is_ok() && ada.list(&objects::jobs("lab")).is_ok()))?;
    for (name, cpus) in [("small", 1), ("large", 8)] {
        let status =
            json!({"allocatable": {"cpu": cpus, "pods": 9}, "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": name}, "status": status}))?;
    }

    let pod = lab.start(&ada, "lab", "first", 2, json!({}))?;
    let bind =
        |node| cluster.create(&format!("{}/binding", objects::pod_path(&pod)), &objects::binding(name_of(&pod), node));
    assert!(bind("small").is_err());
    cluster.wait_until("the Binding", || Ok(bind("large").is_ok()))?;
    lab.complete(&pod, "first")?;
    lab.start(&ada, "lab", "victim", 6, json!({}))?;
    lab.start(cluster, "guests", "guest", 0, json!({}))?;
    lab.text(admin, "drain job/guest -n guests")?;
    cluster.wait_until("the eviction", || Ok(berth.log_text().contains(r#""decision":"eviction""#)))?;
    cluster.kubectl(&["-n", "guests", "delete", "job", "guest"])?;
    let pod = lab.start(cluster, "lab", "urgent", 4, json!({"kueue.x-k8s.io/priority-class": "deadline"}))?;
    lab.start(cluster, "guests", "visitor", 2, json!({"kueue.x-k8s.io/priority-class": "deadline"}))?;
    let running = lab.json(&tenant, "history -n lab")?;
    assert_eq!(named(&running["jobs"], "name", "urgent")["outcome"], "Running");
    assert_eq!(named(&running["jobs"], "name", "victim")["outcome"], "Waiting");

    let log = berth.log_text();
    berth.kill();
    let completed = lab.complete(&pod, "urgent")?;
    let noticed = jiff::Timestamp::now().as_second();
    lab.pass_seconds(4)?;
    cluster.kubectl(&["-n", "lab", "delete", "jobs", "--all"])?;
    cluster.kubectl(&["delete", "namespace", "guests", "--wait=false"])?;
    berth.start()?;
    lab.await_no_workloads()?;
    cluster.wait_until("the namespace to go", || Ok(cluster.find("/api/v1/namespaces/guests")?.is_none()))?;

    let history = lab.json(&tenant, "history -n lab")?;
    let [first, victim, urgent] = ["first", "victim", "urgent"].map(|name| named(&history["jobs"], "name", name));
    assert_eq!(items(&history["jobs"]).len(), 3);
    assert_eq!(json!([first["outcome"], first["user"], first["nodes"]]), json!(["Succeeded", "ada", ["large"]]));
    assert_eq!(json!([first["clusterQueue"], first["defaultLimitSeconds"]]), json!(["lab", 3600]));
    assert_eq!(json!([victim["outcome"], victim["evictionCauses"]]), json!(["Deleted", {"Preempted": 1}]));
    assert_eq!(urgent["outcome"], "Succeeded");
    assert!(
        (seconds(&completed["status"]["completionTime"])..=noticed).contains(&seconds(&urgent["ended"])),
        "{urgent:#}"
    );
    let used = |job: &Value| job["resourceSeconds"]["cpu"].as_f64().unwrap();
    assert_eq!(used(victim), 6.0 * victim["runSeconds"].as_f64().unwrap());

    let cpu_seconds = |row: &Value, part: &str| (row[part]["cpu"].as_f64().unwrap() * 3600.0).round();
    let (all, own) = (lab.json(admin, "usage --by namespace")?, lab.json(&tenant, "usage --by namespace -n lab")?);
    assert!(cpu_seconds(named(&all["rows"], "key", "guests"), "resourceHours") >= 10.0, "{all:#}");
    assert_eq!(items(&own["rows"]).len(), 1);
    for row in [&all, &own].map(|usage| named(&usage["rows"], "key", "lab")) {
        assert_eq!(cpu_seconds(row, "resourceHours"), used(first) + used(victim) + used(urgent), "{row:#}");
        assert_eq!(cpu_seconds(row, "preemptedHours"), used(victim), "{row:#}");
        assert!(cpu_seconds(row, "borrowedHours") >= used(victim) / 3.0, "{row:#}");
    }
    assert!(text(&all["notes"][0]).contains("before the oldest record"), "{all:#}");

    let why = lab.text(&tenant, "why job/victim -n lab")?;
    assert!(why.contains("It is gone") && why.contains("by ada") && why.contains("Preempted"), "{why}");
    for (arguments, words) in [("history -n default", "you may not list"), ("usage --since soon", "is no time")] {
        let output = lab.output(&tenant, arguments)?;
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
    assert!(
        ada.delete(&format!("{pages}/page-000000")).is_err()
            && ada.list("/apis/berth.dev/v1/clusterhistorypages").is_err()
    );

    let file = cluster.workspace().directory().join("snapshot.yaml").display().to_string();
    lab.text(admin, &format!("snapshot --history {file}"))?;
    assert_eq!(lab.json(&tenant, &format!("history {file}"))?["jobs"], history["jobs"]);
    assert_eq!(lab.json(&tenant, &format!("usage --by namespace {file}"))?["rows"], all["rows"]);
    lab.text(admin, &format!("simulate {file}"))?;
    assert_eq!(lab.text(admin, "history --user ada -o csv")?.lines().count(), 3);
    println!("{}{}{why}", lab.text(admin, "history")?, lab.text(admin, "usage --by namespace,user")?);

    let lines: Value =
        (log + &berth.log_text()).lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).collect();
    let expected = [
        json!({"decision": "admission", "job": "Job/first", "queue": "lab", "user": "ada", "flavors": "cpu=standard"}),
        json!({"decision": "refusal", "job": "Job/first", "queue": "lab", "user": "ada", "other": "Node/small"}),
        json!({"decision": "preemption", "job": "Job/victim", "reason": "InClusterQueue", "other": "lab/Job/urgent"}),
        json!({"decision": "eviction", "job": "Job/guest", "queue": "lab", "reason": "Deactivated"}),
        json!({"decision": "finish", "job": "Job/urgent", "reason": "Succeeded"}),
    ];
    for fields in expected {
        let is_logged = items(&lines).iter().any(|line| with(line.clone(), fields.clone()) == *line);
        assert!(is_logged, "no {fields} in {lines:#}");
    }
    Ok(())
}
