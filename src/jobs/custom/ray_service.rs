//! What a RayService says about its RayClusters.

use serde_json::Value;

use crate::api::json::text;
use crate::jobs::RecreatedChildren;

pub(super) fn clusters(service: &Value) -> RecreatedChildren {
    let name = |state: &str| Some(text(&service["status"][state]["rayClusterName"])).filter(|name| !name.is_empty());
    let active = name("activeServiceStatus").map(Into::into);
    RecreatedChildren { superseded: name("pendingServiceStatus").and(active.clone()), active }
}
