//! The roles to give to people, under Kueue's names, so that existing bindings keep working.

use serde_json::{Value, json};

use super::object;
use super::rbac::{RBAC, rule};
use crate::api::install_names::VISIBILITY_GROUP;
use crate::api::kueue::{self, FRAMEWORKS};

const ADMIN: &[&str] = &["batch-admin"];
const BOTH: &[&str] = &["batch-admin", "batch-user"];
const VIEW: &str = "get list watch";
const EDIT: &str = "get list watch create update patch delete";

pub(super) fn objects() -> Vec<Value> {
    let mut roles: Vec<_> = BOTH.iter().map(|name| aggregate(name)).collect();
    let own = [
        ("clusterqueue", "clusterqueues", ADMIN),
        ("cohort", "cohorts", ADMIN),
        ("localqueue", "localqueues", BOTH),
        ("resourceflavor", "resourceflavors", ADMIN),
        ("topology", "topologies", ADMIN),
        ("workload", "workloads", BOTH),
    ];
    for (kind, plural, viewers) in own {
        roles.extend(editor_and_viewer(kind, kueue::GROUP, plural, ADMIN, viewers));
    }
    roles.extend(editor_and_viewer("queuepolicy", "berth.dev", "queuepolicies", ADMIN, ADMIN));
    // Its status names the jobs of all namespaces.
    roles.extend(editor_and_viewer("reservation", "berth.dev", "reservations", ADMIN, ADMIN));
    // Nobody but berth writes history, or usage could be forged.
    roles.push(role("history-viewer", BOTH, &[rule("berth.dev", "historypages", VIEW)]));
    roles.push(role("cluster-history-viewer", ADMIN, &[rule("berth.dev", "clusterhistorypages", VIEW)]));
    // The permission to make pods and Deployments is for Kubernetes' own roles to give.
    let others = FRAMEWORKS.iter().filter(|kind| kind.group.contains('.')).map(|kind| (kind.group, kind.plural));
    for (group, plural) in [("batch", "jobs")].into_iter().chain(others) {
        roles.extend(editor_and_viewer(plural.trim_end_matches('s'), group, plural, BOTH, BOTH));
    }
    for (short, plural, aggregates) in [("cq", "clusterqueues", ADMIN), ("lq", "localqueues", BOTH)] {
        let rules = [rule(VISIBILITY_GROUP, &format!("{plural}/pendingworkloads"), VIEW)];
        roles.push(role(&format!("pending-workloads-{short}-viewer"), aggregates, &rules));
    }
    roles
}

fn label(aggregate: &str) -> String {
    format!("rbac.{}/{aggregate}", kueue::GROUP)
}

fn aggregate(name: &str) -> Value {
    let fields = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label(name): "true"}}]}});
    object(RBAC, "ClusterRole", "", &format!("kueue-{name}-role"), fields)
}

fn editor_and_viewer(kind: &str, group: &str, plural: &str, editors: &[&str], viewers: &[&str]) -> [Value; 2] {
    let rules = |verbs| [rule(group, plural, verbs), rule(group, &format!("{plural}/status"), "get")];
    [role(&format!("{kind}-editor"), editors, &rules(EDIT)), role(&format!("{kind}-viewer"), viewers, &rules(VIEW))]
}

fn role(name: &str, aggregates: &[&str], rules: &[Value]) -> Value {
    let labels: Value = aggregates.iter().map(|aggregate| (label(aggregate), "true")).collect();
    let fields = json!({"metadata": {"labels": labels}, "rules": rules});
    object(RBAC, "ClusterRole", "", &format!("kueue-{name}-role"), fields)
}
