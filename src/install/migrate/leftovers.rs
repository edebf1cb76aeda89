//! What a Kueue has left in a cluster where berth does the queueing, and the commands that clear it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::helm;
use crate::api::install_names::APP_LABEL;
use crate::api::json::{describe, items, text};
use crate::api::kueue;
use crate::api::shell::quoted;
use crate::install::installed::{ADMISSION, Installed, QUEUE_KINDS, WEBHOOK_KINDS, crd, helm_release, is_ours};
use crate::k8s::{ApiClient, guess_resource, name_of, stub};

const CRD: &str = "CustomResourceDefinition";
const LEASES: &str = "coordination.k8s.io/v1";
const KUEUE_LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";
/// The end of the names of a policy and its binding, which Kueue's manifest does not label.
const KUEUE_POLICIES: [&str; 2] = ["clear-nominated-cluster-names", "clear-nominated-cluster-names-binding"];

/// The kinds that Kueue's chart and manifests install with its label.
const LABELLED: &[(&str, &[&str])] = &[
    ("apps/v1", &["Deployment"]),
    ("v1", &["Service", "ServiceAccount", "ConfigMap", "Secret", "Namespace"]),
    ("rbac.authorization.k8s.io/v1", &["ClusterRoleBinding", "ClusterRole", "RoleBinding", "Role"]),
    ("apiregistration.k8s.io/v1", &["APIService"]),
    ("policy/v1", &["PodDisruptionBudget"]),
    ("networking.k8s.io/v1", &["Ingress", "NetworkPolicy"]),
    ("flowcontrol.apiserver.k8s.io/v1", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("monitoring.coreos.com/v1", &["ServiceMonitor"]),
    ("cert-manager.io/v1", &["Certificate", "Issuer"]),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Leftover {
    /// Whether it keeps something from working.
    pub is_harmful: bool,
    pub what: String,
    pub command: String,
}

#[derive(Default)]
pub struct Leftovers {
    /// In the order in which to clear them.
    pub found: Vec<Leftover>,
    /// Why some kinds could not be listed.
    pub unread: Vec<String>,
}

/// The objects that one command deletes, in the order of the commands.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group<'a> {
    Webhooks,
    ApiServices,
    InNamespace(&'a str),
    ClusterWide,
    Crds,
    Namespaces,
}

impl Leftovers {
    pub async fn find(client: &ApiClient, installed: &Installed) -> Self {
        let mut leftovers = Self::default();
        let mut objects = leftovers.kueues_objects(client).await;
        // berth may run in Kueue's namespace, and under the name of Kueue's Lease.
        let own_lease = stub(LEASES, "Lease", &installed.namespace, KUEUE_LEASE);
        let in_use = [stub("v1", "Namespace", "", &installed.namespace), own_lease].map(|object| describe(&object));
        objects.retain(|object| !in_use.contains(&describe(object)));
        let shared_crd = client.get_stored(&crd("workloads")).await.ok().flatten();
        let releases: BTreeSet<_> = objects.iter().chain(&shared_crd).filter_map(release_of).collect();
        for release in releases {
            match read_release(client, &release).await.map(|record| advice(&release, &record?)) {
                Ok(None) => {}
                Ok(Some((leftover, clears_objects))) => {
                    objects.retain(|object| !clears_objects || release_of(object).as_ref() != Some(&release));
                    leftovers.found.push(leftover);
                }
                Err(error) => leftovers.unread.push(format!("{error:#}")),
            }
        }
        leftovers.found.extend(grouped(&objects));
        leftovers
    }

    async fn kueues_objects(&mut self, client: &ApiClient) -> Vec<Value> {
        let mut objects = Vec::new();
        let mut list = async |version: &str, kind: &str, params: ListParams, wanted: fn(&Value) -> bool| {
            // Only the metadata is kept: some of these are Secrets, and others are large.
            let keep = |object: Value| {
                (!is_ours(&object) && wanted(&object))
                    .then(|| json!({"apiVersion": version, "kind": kind, "metadata": object["metadata"]}))
            };
            match client.resource(&guess_resource(version, kind), "").list(params.limit(50), keep).await {
                Ok(found) => objects.extend(found),
                Err(error) => self.unread.push(format!("cannot list the kind {kind}: {error}")),
            }
        };
        let labelled = ListParams::default().labels(&format!("{APP_LABEL}=kueue"));
        for (version, kinds) in LABELLED {
            for kind in *kinds {
                list(version, kind, labelled.clone(), |_| true).await;
            }
        }
        let is_unused = |crd: &Value| {
            let kind = text(&crd["spec"]["names"]["kind"]);
            crd["spec"]["group"] == kueue::GROUP && kind != "Workload" && !QUEUE_KINDS.contains(&kind)
        };
        list("apiextensions.k8s.io/v1", CRD, labelled, is_unused).await;
        for kind in WEBHOOK_KINDS {
            list(ADMISSION, kind, ListParams::default(), |found| items(&found["webhooks"]).iter().any(calls_kueue))
                .await;
        }
        for kind in ["MutatingAdmissionPolicyBinding", "MutatingAdmissionPolicy"] {
            let is_kueues = |policy: &Value| KUEUE_POLICIES.iter().any(|end| name_of(policy).ends_with(end));
            for version in [ADMISSION, "admissionregistration.k8s.io/v1beta1"] {
                list(version, kind, ListParams::default(), is_kueues).await;
            }
        }
        let lease = ListParams::default().fields(&format!("metadata.name={KUEUE_LEASE}"));
        list(LEASES, "Lease", lease, |_| true).await;
        objects
    }
}

pub(super) fn calls_kueue(webhook: &Value) -> bool {
    text(&webhook["clientConfig"]["service"]["path"]).contains("kueue-x-k8s-io")
}

/// The namespace and the name of the Helm release that installed an object.
fn release_of(object: &Value) -> Option<(String, String)> {
    let namespace = object["metadata"]["annotations"]["meta.helm.sh/release-namespace"].as_str()?;
    Some((namespace.into(), helm_release(object)?.into()))
}

/// The latest revision of a release, unless Helm has no record of it.
async fn read_release(client: &ApiClient, (namespace, name): &(String, String)) -> Result<Option<Value>> {
    let records = client.of::<Secret>(namespace).manifests(&records_of(name), |_| true).await?;
    let revision = |record: &&Value| text(&record["metadata"]["labels"]["version"]).parse::<u64>().ok();
    let latest = records.iter().max_by_key(revision);
    latest
        .map(|record| helm::decode(record).with_context(|| format!("cannot read the {}", describe(record))))
        .transpose()
}

fn records_of(release: &str) -> String {
    format!("owner=helm,name={release}")
}

/// What to do about a release of Kueue's own chart, and whether that also deletes its objects.
fn advice((namespace, name): &(String, String), release: &Value) -> Option<(Leftover, bool)> {
    // A release of another chart that includes Kueue's holds more than Kueue.
    if release["chart"]["metadata"]["name"] != "kueue" {
        return None;
    }
    let (what, flag) = (format!("Kueue's Helm release {namespace}/{name}"), format!("-n {}", quoted(namespace)));
    let is_safe = !helm::lists(release, &crd("workloads"));
    let (what, command) = if is_safe {
        (what, format!("helm {flag} uninstall {}", quoted(name)))
    } else {
        let what = format!("the record of {what}. Do not uninstall it: that would delete every queue and Workload");
        (what, format!("kubectl {flag} delete secrets -l {}", quoted(&records_of(name))))
    };
    Some((Leftover { is_harmful: false, what, command }, is_safe))
}

fn grouped(objects: &[Value]) -> Vec<Leftover> {
    let mut groups: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for object in objects {
        let kind = text(&object["kind"]);
        let group = match (kind, text(&object["metadata"]["namespace"])) {
            _ if WEBHOOK_KINDS.contains(&kind) => Group::Webhooks,
            ("APIService", _) => Group::ApiServices,
            (CRD, _) => Group::Crds,
            ("Namespace", _) => Group::Namespaces,
            (_, "") => Group::ClusterWide,
            (_, namespace) => Group::InNamespace(namespace),
        };
        let api_group = text(&object["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}"));
        let argument = format!("{}{}/{}", kind.to_lowercase(), api_group.unwrap_or_default(), name_of(object));
        groups.entry(group).or_default().insert(quoted(&argument), describe(object));
    }
    let leftover = |(group, objects): (Group, BTreeMap<String, String>)| {
        let (flag, consequence) = match group {
            Group::Webhooks => (String::new(), ". While Kueue is down, its webhooks refuse jobs and pods"),
            Group::ApiServices => (String::new(), ". An API that does not answer keeps namespaces from being deleted"),
            Group::InNamespace(namespace) => (format!(" -n {}", quoted(namespace)), ""),
            Group::ClusterWide => (String::new(), ""),
            Group::Crds => (String::new(), ". berth does not use these kinds; their objects go with them"),
            Group::Namespaces => (String::new(), ". All that is in it goes with it"),
        };
        let (arguments, names): (Vec<_>, Vec<_>) = objects.into_iter().unzip();
        Leftover {
            is_harmful: matches!(group, Group::Webhooks | Group::ApiServices),
            what: format!("Kueue's {}{consequence}", names.join(", ")),
            command: format!("kubectl{flag} delete {}", arguments.join(" ")),
        }
    };
    groups.into_iter().map(leftover).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_to_be_uninstalled_only_if_it_is_kueues_own_and_no_longer_lists_the_crds() {
        let manifest =
            "---\n# Source: a.yaml\nkind: CustomResourceDefinition\nmetadata:\n  name: workloads.kueue.x-k8s.io\n";
        let record =
            |chart| helm::encode(&json!({"chart": {"metadata": {"name": chart}}, "manifest": manifest})).unwrap();
        let command = |record: Value| {
            let found = advice(&("ns".into(), "mine".into()), &helm::decode(&record).unwrap());
            found.map(|(leftover, clears_objects)| (leftover.command, clears_objects))
        };
        let migrated = |chart| helm::without(&record(chart), &[crd("workloads")]).unwrap();
        assert_eq!(command(migrated("kueue")), Some(("helm -n ns uninstall mine".into(), true)));
        assert_eq!(
            command(record("kueue")),
            Some(("kubectl -n ns delete secrets -l 'owner=helm,name=mine'".into(), false))
        );
        assert_eq!(command(migrated("platform")), None);
    }
}
