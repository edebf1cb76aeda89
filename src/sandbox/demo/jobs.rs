//! Where each Job of the demonstration runs or why it does not, from what any user can read in the API.

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use serde::Deserialize;
use serde_json::Value;

use crate::api::COMPONENT;
use crate::api::cpu_set::CpuSet;
use crate::api::json::{items, text};
use crate::api::node_report::{Report, ReportedPodState};
use crate::sandbox::{Cluster, objects};

const NAMESPACE: &str = "default";
const WIDTH: u16 = 118;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DemoJobState {
    /// Waiting for quota.
    #[default]
    Queued,
    /// Admitted, and waiting for a node.
    Pending,
    Running,
    Rejected,
}

#[derive(Debug, Default)]
pub struct JobRow {
    pub name: String,
    pub state: DemoJobState,
    pub has_pod: bool,
    pub rejected_pods: usize,
    node: String,
    numa: String,
    pub cpus: CpuSet,
    pub why: String,
}

struct DemoObjects {
    pods: Vec<Value>,
    workloads: Vec<Value>,
    events: Vec<Value>,
    reports: Vec<Value>,
}

pub fn read(cluster: &Cluster) -> Result<Vec<JobRow>> {
    // Without berth, its kinds do not exist.
    let list = |path: &str| anyhow::Ok(items(&cluster.find(path)?.unwrap_or_default()["items"]).to_vec());
    let all = DemoObjects {
        pods: list(&objects::pods(NAMESPACE))?,
        workloads: list(&format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{NAMESPACE}/workloads"))?,
        events: list(&format!("/api/v1/namespaces/{NAMESPACE}/events?fieldSelector=source={COMPONENT}"))?,
        reports: list(objects::NODE_REPORTS)?,
    };
    Ok(list(&objects::jobs(NAMESPACE))?.iter().map(|job| all.row(job)).collect())
}

impl DemoObjects {
    fn row(&self, job: &Value) -> JobRow {
        let is_owned = |object: &&Value| object["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
        let is_rejected = |pod: &&Value| pod["status"]["phase"] == "Failed" && pod["status"]["reason"].is_string();
        let pods = || self.pods.iter().filter(is_owned);
        let mut row = JobRow { name: text(&job["metadata"]["name"]).into(), ..JobRow::default() };
        row.rejected_pods = pods().filter(is_rejected).count();
        let Some(pod) = pods().find(is_rejected).or_else(|| pods().next()) else {
            let workload = self.workloads.iter().find(is_owned);
            let quota = workload.and_then(|workload| objects::condition(workload, "QuotaReserved"));
            if let Some(quota) = quota.filter(|quota| quota["status"] == "False") {
                row.why = text(&quota["message"]).into();
            }
            return row;
        };
        row.has_pod = true;
        row.node = text(&pod["spec"]["nodeName"]).into();
        if is_rejected(&pod) {
            row.state = DemoJobState::Rejected;
            row.why = format!("{} from the kubelet", text(&pod["status"]["reason"]));
        } else if pod["status"]["phase"] == "Running" {
            row.state = DemoJobState::Running;
            (row.numa, row.cpus) = self.pinned(pod).unwrap_or_default();
        } else {
            row.state = DemoJobState::Pending;
            row.why = if row.node.is_empty() { self.last_event(pod).unwrap_or_default() } else { String::new() };
        }
        row
    }

    /// The pod's NUMA nodes and CPUs, as its node's agent reports them.
    fn pinned(&self, pod: &Value) -> Option<(String, CpuSet)> {
        let object = self.reports.iter().find(|report| report["metadata"]["name"] == pod["spec"]["nodeName"])?;
        let report = Report::deserialize(&object["spec"]).ok()?;
        let held = report
            .pods
            .get(pod["metadata"]["uid"].as_str()?)
            .filter(|held| held.state == ReportedPodState::Admitted)?;
        let cpus: CpuSet = held.containers.values().flat_map(|holding| holding.cpus.iter()).collect();
        let used = report.numa_nodes.iter().filter(|node| node.cores.iter().any(|core| core.cpus.intersects(&cpus)));
        Some((used.map(|node| node.id.to_string()).collect::<Vec<_>>().join(","), cpus))
    }

    fn last_event(&self, pod: &Value) -> Option<String> {
        // They are listed by name, which ends in the time.
        let event = self.events.iter().rfind(|event| event["involvedObject"]["uid"] == pod["metadata"]["uid"])?;
        Some(text(&event["message"]).into())
    }
}

pub fn table(rows: &[JobRow]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    let has_reports = rows.iter().any(|row| !row.cpus.is_empty());
    let shown = |cells: [&str; 6]| -> Vec<String> {
        let [job, state, node, numa, cpus, why] = cells.map(str::to_owned);
        if has_reports { vec![job, state, node, numa, cpus, why] } else { vec![job, state, node, why] }
    };
    table.set_header(shown(["JOB", "STATE", "NODE", "NUMA", "CPUS", "WHY NOT"]));
    let mut rows: Vec<&JobRow> = rows.iter().collect();
    rows.sort_by_key(|row| (row.state != DemoJobState::Running, row.state == DemoJobState::Queued, &row.name));
    for row in &rows {
        let is_long = row.why.len() > usize::from(WIDTH / 2);
        let first = rows.iter().find(|other| other.why == row.why).filter(|first| is_long && first.name != row.name);
        let why = first.map_or_else(|| row.why.clone(), |first| format!("The same as {}.", first.name));
        let state = format!("{:?}", row.state);
        table.add_row(shown([&row.name, &state, &row.node, &row.numa, &row.cpus.to_string(), &why]));
    }
    table.trim_fmt()
}
