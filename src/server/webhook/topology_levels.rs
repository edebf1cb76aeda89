//! Warns when a Topology has a level that a flavor's nodes are not labelled with.

use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, ObjectList, PartialObjectMeta};
use kube::core::Request;

use super::WebhookContext;
use crate::api::kueue::{ResourceFlavor, Topology};
use crate::api::meta::{self, ObjectId};
use crate::k8s::{ApiClient, parse};
use crate::model::reason::MissingLevel;

/// Each costs a list of nodes.
const MAX_FLAVORS: usize = 4;

pub(super) async fn flavor(context: &WebhookContext, flavor: &ResourceFlavor) -> Vec<String> {
    let Some(name) = flavor.spec.topology_name.as_ref().filter(|_| flavor.metadata.deletion_timestamp.is_none()) else {
        return Vec::new();
    };
    match context.look_up::<Topology>("", name).await {
        Ok(Some(topology)) => missing_levels(context, &topology, Some(flavor)).await,
        Ok(None) => {
            vec![format!("the Topology {name:?} does not exist; a queue with this flavor admits nothing until it does")]
        }
        Err(_) => Vec::new(),
    }
}

pub(super) async fn topology(context: &WebhookContext, topology: &Topology) -> Vec<String> {
    let uses_it = |flavor: &&ResourceFlavor| flavor.spec.topology_name == topology.metadata.name;
    let flavors: Vec<_> = context.objects.read().flavors().filter(uses_it).take(MAX_FLAVORS).cloned().collect();
    if flavors.is_empty() {
        return missing_levels(context, topology, None).await;
    }
    let mut warnings = Vec::new();
    for flavor in &flavors {
        warnings.extend(missing_levels(context, topology, Some(flavor)).await);
    }
    warnings
}

/// Without a flavor it is not known which nodes are meant, so only a label that no node has gets a warning.
async fn missing_levels(context: &WebhookContext, topology: &Topology, flavor: Option<&ResourceFlavor>) -> Vec<String> {
    let labels = flavor.iter().flat_map(|flavor| &flavor.spec.node_labels);
    let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let Some(nodes) = node_metadata(&context.client, &selector.join(",")).await else { return Vec::new() };
    let name = ObjectId::of(&topology.metadata).name;
    let prefix =
        flavor.map(|flavor| format!("in flavor {}, ", ObjectId::of(&flavor.metadata).name)).unwrap_or_default();
    let warnings = topology.spec.levels.iter().filter_map(|level| {
        let label = &level.node_label;
        let lacking = nodes.iter().filter(|node| meta::label(&node.metadata, label).is_none()).count();
        let warns = lacking > 0 && (flavor.is_some() || lacking == nodes.len());
        warns.then(|| format!("{prefix}{}", MissingLevel { label, topology: &name, lacking, nodes: nodes.len() }))
    });
    warnings.collect()
}

/// Only metadata, and from the API server's cache, because whole Nodes are large.
async fn node_metadata(client: &ApiClient, selector: &str) -> Option<Vec<PartialObjectMeta<Node>>> {
    let params = ListParams::default().labels(selector).match_any();
    let request = Request::new(client.of::<Node>("").path()).list_metadata(&params).ok()?;
    Some(parse::<ObjectList<_>>(&client.send(request).await.ok()?).ok()?.items)
}
