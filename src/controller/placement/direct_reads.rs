//! Reads from the API server for a Binding that the informers' word is not enough for.

use std::sync::Arc;
use std::time::Duration;

use kube::api::ListParams;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::api::dra::ResourceClaimView;
use crate::api::node::NodeView;
use crate::api::pod::PodView;
use crate::dra::ClaimInfo;
use crate::k8s::{ApiClient, ApiError};
use crate::model::ObjectId;
use crate::model::pod_info::PodInfo;
use crate::placement::{NodeObject, NodeRead};

/// However many Bindings come, so that berth adds little to the load of an API server that is behind.
const MAX_READS: usize = 32;
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct DirectReads {
    client: ApiClient,
    permits: Semaphore,
}

impl DirectReads {
    pub fn new(client: ApiClient) -> Self {
        Self { client, permits: Semaphore::new(MAX_READS) }
    }

    /// Tries until it has an answer. `None` if there is no such pod.
    pub async fn pod(&self, id: &ObjectId) -> Option<PodInfo> {
        let _permit = self.permits.acquire().await;
        loop {
            match self.client.of::<PodView>(&id.namespace).get::<PodView>(&id.name).await {
                Ok(view) => {
                    return view.map(|view| PodInfo::of(&view)).filter(|pod| id.uid.is_empty() || id.uid == pod.id.uid);
                }
                Err(error) => tracing::debug!(pod = %id, %error, "cannot read the pod of a Binding"),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Makes one attempt.
    pub async fn claim(&self, namespace: &str, name: &str) -> Result<Option<Arc<ClaimInfo>>, ApiError> {
        let _permit = self.permits.acquire().await;
        let view = self.client.of::<ResourceClaimView>(namespace).get::<ResourceClaimView>(name).await?;
        Ok(view.map(|view| Arc::new(ClaimInfo::of(&view))))
    }

    /// `None` if a read fails.
    pub async fn node(&self, name: &str) -> Option<NodeRead> {
        let _permit = self.permits.acquire().await;
        let (nodes, pods) = (self.client.of::<NodeView>(""), self.client.of::<PodView>(""));
        let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
        let parse = |pod| Some(PodInfo::of(&serde_json::from_value(pod).ok()?));
        let (node, mut pods) = tokio::try_join!(nodes.get::<NodeView>(name), pods.list(on_node, parse)).ok()?;
        pods.retain(|pod| pod.node.as_deref() == Some(name));
        Some(NodeRead { node: NodeObject::of(&node?).ok()?, pods })
    }
}
