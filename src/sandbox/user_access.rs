//! What an install gives to users, for a berth that runs outside the cluster.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::{condition, text};
use super::{Berth, Cluster};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::install_names::SERVER;
use crate::api::version::TESTED_KUBERNETES;
use crate::k8s::stub;
use crate::manifests::chart::{self, Values};
use crate::manifests::to_yaml;

impl Cluster {
    /// Adds the roles for users, the visibility API, and the ConfigMap from which the tools read the configuration.
    /// While berth is stopped, no namespace can be deleted from then on.
    pub fn install_user_access(&self, berth: &Berth) -> Result<()> {
        let config = fs::read_to_string(&berth.config_file)?;
        let values = json!({"config": serde_json::from_str::<Value>(&config)?});
        let installed = chart::objects(&Values::new(&values, DEFAULT_NAMESPACE, TESTED_KUBERNETES)?);
        let of_kind = |kind: &'static str| installed.iter().filter(move |object| object["kind"] == kind).cloned();
        let mut objects: Vec<_> =
            of_kind("ClusterRole").filter(|role| text(&role["metadata"]["name"]).starts_with("kueue-")).collect();

        let [mut config_map, mut service] =
            ["ConfigMap", "Service"].map(|kind| stub("v1", kind, DEFAULT_NAMESPACE, SERVER));
        config_map["data"] = json!({"config.json": config});
        service["spec"] = json!({"type": "ExternalName", "externalName": berth.address().ip()});
        objects.extend([config_map, service]);
        for mut api_service in of_kind("APIService") {
            api_service["spec"]["service"]["port"] = berth.address().port().into();
            // berth's certificate names its loopback address, and the API server would expect the Service's name.
            api_service["spec"]["insecureSkipTLSVerify"] = true.into();
            objects.push(api_service);
        }
        self.apply(&to_yaml(&objects)?)?;
        self.wait_until("the visibility API", || {
            let is_available = |service| condition(service, "Available").is_some_and(|it| it["status"] == "True");
            Ok(self.list("/apis/apiregistration.k8s.io/v1/apiservices")?.iter().all(is_available))
        })
    }
}
