//! Brings one check or one Workload up to date. Few objects get here, so each is read afresh.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PodTemplate;
use kube::api::{ObjectMeta, Preconditions};
use serde::Deserialize;
use serde_json::{Value, json};

use super::check_state::{check_state, current_request, waiting_for};
use super::request::{self, ProvisioningRequest};
use crate::api::kueue::{
    AdmissionCheck, AdmissionCheckState, CheckState, Condition, Conditions, ProvisioningRequestConfigSpec, Workload,
    condition, new_condition, reason, whole_seconds,
};
use crate::api::meta::{self, ObjectId, without_managed_fields};
use crate::controller::object_cache::ObjectCache;
use crate::controller::run;
use crate::k8s::events::EventRecorder;
use crate::k8s::{ApiClient, ApiError, ResourceApi};
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName};

/// A check's settings, or the reason and message that say why it cannot work.
pub(super) type CheckConfig = Result<ProvisioningRequestConfigSpec, (&'static str, String)>;

#[derive(Clone)]
pub(super) struct ProvisioningReconciler {
    pub client: ApiClient,
    pub events: EventRecorder,
    pub objects: ObjectCache,
}

impl ProvisioningReconciler {
    pub async fn check(self, check: Arc<AdmissionCheck>, config: CheckConfig) -> Result<(), ApiError> {
        let (why, message) = match &config {
            Ok(_) => (reason::ACTIVE, "berth asks the cluster autoscaler for nodes"),
            Err((why, message)) => (*why, message.as_str()),
        };
        let active = new_condition(condition::ACTIVE, config.is_ok(), why, message, run::now());
        let mut conditions = check.status.conditions.clone();
        if conditions.set(Condition { observed_generation: check.metadata.generation, ..active }) {
            let patch = json!({"metadata": {"resourceVersion": check.metadata.resource_version}, "status": {"conditions": conditions}});
            self.client.of::<AdmissionCheck>("").patch_status(&ObjectId::of(&check.metadata).name, &patch).await?;
        }
        Ok(())
    }

    /// `checks` are all provisioning checks, and `owned` the requests that were seen under the Workload's name.
    pub async fn workload(
        self,
        key: NamespacedName,
        checks: BTreeMap<Name, CheckConfig>,
        owned: Vec<Arc<ProvisioningRequest>>,
    ) -> Result<(), ApiError> {
        let workload = self.client.of::<Workload>(&key.namespace).get::<Workload>(&key.name).await?;
        let workload = workload.filter(|workload| AdmissionState::of(&workload.status).expects_pods());
        let mut in_use = Vec::new();
        if let Some(workload) = &workload {
            // Nodes are not to be provided, and paid for, for a check that cannot pass.
            let is_stuck = |check: &AdmissionCheckState| {
                check.state == CheckState::Pending && matches!(checks.get(check.name.as_str()), Some(Err(_)))
            };
            let live = workload.status.admission_checks.iter().filter(|check| !is_stuck(check));
            in_use.extend(live.map(|check| current_request(workload, check)));
        }
        for request in owned {
            if request.metadata.name.as_ref().is_none_or(|name| !in_use.contains(name)) {
                self.delete(&request).await?;
            }
        }
        match workload {
            Some(workload) => self.sync_checks(&workload, &checks).await,
            None => Ok(()),
        }
    }

    async fn sync_checks(&self, workload: &Workload, checks: &BTreeMap<Name, CheckConfig>) -> Result<(), ApiError> {
        let mut states = workload.status.admission_checks.clone();
        let mut outcome = Ok(());
        for state in states.iter_mut().filter(|state| matches!(state.state, CheckState::Pending | CheckState::Ready)) {
            let config = match checks.get(state.name.as_str()) {
                Some(Ok(config)) => config,
                Some(Err((_, why))) if state.state == CheckState::Pending => {
                    state.message = format!("The check is inactive. {why}");
                    continue;
                }
                _ => continue,
            };
            match self.sync_check(workload, state, config).await {
                Ok(new) if new.state == state.state => *state = new,
                Ok(new) => *state = AdmissionCheckState { last_transition_time: whole_seconds(run::now()), ..new },
                Err(error) => {
                    if !error.is_outdated() && state.state == CheckState::Pending {
                        state.message = format!("berth will retry a request that failed: {error}");
                    }
                    outcome = Err(error);
                }
            }
        }
        if states != workload.status.admission_checks {
            let id = ObjectId::of(&workload.metadata);
            let patch = json!({"metadata": {"resourceVersion": workload.metadata.resource_version}, "status": {"admissionChecks": states}});
            self.client.of::<Workload>(&id.namespace).patch_status(&id.name, &patch).await?;
        }
        outcome
    }

    async fn sync_check(
        &self,
        workload: &Workload,
        check: &AdmissionCheckState,
        config: &ProvisioningRequestConfigSpec,
    ) -> Result<AdmissionCheckState, ApiError> {
        let pending = check.state == CheckState::Pending;
        if pending && request::provisioned_sets(workload, config).is_empty() {
            let message = "No pod asks for a resource that is provisioned".into();
            let pod_set_updates = Vec::new();
            return Ok(AdmissionCheckState { state: CheckState::Ready, message, pod_set_updates, ..check.clone() });
        }
        let id = ObjectId::of(&workload.metadata);
        let name = current_request(workload, check);
        match self.client.of::<ProvisioningRequest>(&id.namespace).get::<ProvisioningRequest>(&name).await? {
            Some(found) if !is_made_for(&found.metadata, &id) => return Err(taken("ProvisioningRequest", &name)),
            Some(found)
                if !pending || (found.is_current(workload, config) && owner_uid(&found.metadata) == &*id.uid) =>
            {
                return Ok(check_state(workload, check, config, &found));
            }
            Some(outdated) => self.delete(&outdated).await?,
            None if !pending => return Ok(check.clone()),
            None => {}
        }
        self.create(&name, workload, config).await?;
        Ok(AdmissionCheckState { message: waiting_for(&name), ..check.clone() })
    }

    async fn create(
        &self,
        name: &str,
        workload: &Workload,
        config: &ProvisioningRequestConfigSpec,
    ) -> Result<(), ApiError> {
        let id = ObjectId::of(&workload.metadata);
        let (templates, request) =
            request::compose(name, workload, config, &*self.objects.read()).map_err(ApiError::Other)?;
        for template in templates {
            // A template that is left from an earlier try may be for another flavor.
            let name = template.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
            if !self.delete_template(name, &id).await? {
                return Err(taken("PodTemplate", name));
            }
            self.client.of::<PodTemplate>(&id.namespace).create(template).await?;
        }
        self.client.of::<ProvisioningRequest>(&id.namespace).create(request).await?;
        let message = format!("Created the ProvisioningRequest {name}");
        self.events.normal::<Workload>(&id, "ProvisioningRequestCreated", message);
        Ok(())
    }

    /// The templates go first: once the request is gone, nothing names them.
    async fn delete(&self, request: &ProvisioningRequest) -> Result<(), ApiError> {
        let id = ObjectId::of(&request.metadata);
        let requests = self.client.of::<ProvisioningRequest>(&id.namespace);
        let live = requests.get::<ProvisioningRequest>(&id.name).await?;
        if live.is_none_or(|live| live.metadata.uid != request.metadata.uid) {
            return Ok(());
        }
        let owner = meta::controller(&request.metadata).map(|owner| Name::new(&owner.name)).unwrap_or_default();
        for pods in &request.spec.pod_sets {
            self.delete_template(&pods.pod_template_ref.name, &ObjectId { name: owner.clone(), ..id.clone() }).await?;
        }
        delete_by_uid(&requests, &request.metadata).await
    }

    /// Deletes a PodTemplate only if it was made for this Workload. Returns whether the name is free.
    async fn delete_template(&self, name: &str, workload: &ObjectId) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Template {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
        }
        let templates = self.client.of::<PodTemplate>(&workload.namespace);
        match templates.get::<Template>(name).await? {
            Some(Template { metadata }) if is_made_for(&metadata, workload) => {
                delete_by_uid(&templates, &metadata).await.map(|()| true)
            }
            found => Ok(found.is_none()),
        }
    }
}

/// An object that is already gone, or was replaced, needs no deleting.
async fn delete_by_uid(api: &ResourceApi<'_>, object: &ObjectMeta) -> Result<(), ApiError> {
    let preconditions = Preconditions { uid: object.uid.clone(), resource_version: None };
    match api.delete(object.name.as_deref().unwrap_or_default(), Some(preconditions)).await {
        Err(error) if error.is_outdated() => Ok(()),
        result => result,
    }
}

fn owner_uid(metadata: &ObjectMeta) -> &str {
    meta::controller(metadata).map_or("", |owner| &owner.uid)
}

/// By name: a job's new Workload has the name of the one that it replaces, and takes over its leftovers.
fn is_made_for(metadata: &ObjectMeta, workload: &ObjectId) -> bool {
    meta::controller(metadata).is_some_and(|owner| owner.kind == "Workload" && owner.name == workload.name)
}

fn taken(kind: &str, name: &str) -> ApiError {
    ApiError::Other(format!("a {kind} {name:?} exists that belongs to something else; delete it"))
}
