//! Brings one check or one Workload up to date. Few objects get here, so each is read afresh.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodTemplate;
use kube::core::{ApiResource, ObjectMeta};
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::check_state;
use super::request::{self, ProvisioningRequest};
use crate::api::kueue::{
    AdmissionCheck, AdmissionCheckState, CheckState, Condition, Conditions, ProvisioningRequestConfigSpec, Workload,
    condition, new_condition, reason, whole_seconds,
};
use crate::api::meta::{self, ObjectId, without_managed_fields};
use crate::controller::object_cache::ObjectCache;
use crate::k8s::client::{ApiError, ResourceClient};
use crate::k8s::events::EventRecorder;
use crate::model::Name;

/// A check's settings, or the reason and message that say why it cannot work.
pub(super) type CheckConfig = Result<ProvisioningRequestConfigSpec, (&'static str, String)>;

pub(super) struct Reconciler {
    client: Client,
    events: EventRecorder,
    objects: ObjectCache,
    checks: ApiResource,
    workloads: ApiResource,
    requests: ApiResource,
    templates: ApiResource,
}

fn kind<T: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<T>(&())
}

/// A request that is already gone, or was replaced, needs no deleting.
fn unless_outdated(result: Result<(), ApiError>) -> Result<(), ApiError> {
    result.or_else(|failure| if matches!(failure, ApiError::Outdated(_)) { Ok(()) } else { Err(failure) })
}

impl Reconciler {
    pub fn new(client: Client, events: EventRecorder, objects: ObjectCache) -> Self {
        Self {
            client,
            events,
            objects,
            checks: kind::<AdmissionCheck>(),
            workloads: kind::<Workload>(),
            requests: kind::<ProvisioningRequest>(),
            templates: kind::<PodTemplate>(),
        }
    }

    fn of<'a>(&'a self, kind: &'a ApiResource, namespace: &'a str) -> ResourceClient<'a> {
        ResourceClient { client: &self.client, kind, namespace }
    }

    pub async fn check(&self, check: &AdmissionCheck, readiness: &CheckConfig) -> Result<(), ApiError> {
        let (why, message) = match readiness {
            Ok(_) => (reason::ACTIVE, "berth asks the cluster autoscaler for nodes"),
            Err((why, message)) => (*why, message.as_str()),
        };
        let active = new_condition(condition::ACTIVE, readiness.is_ok(), why, message, Timestamp::now());
        let mut conditions = check.status.conditions.clone();
        if conditions.set(Condition { observed_generation: check.metadata.generation, ..active }) {
            let patch = json!({"metadata": {"resourceVersion": check.metadata.resource_version}, "status": {"conditions": conditions}});
            self.of(&self.checks, "").patch(&ObjectId::of(&check.metadata).name, true, &patch).await?;
        }
        Ok(())
    }

    /// `checks` are all provisioning checks, and `owned` the requests that were seen under the Workload's name.
    pub async fn workload(
        &self,
        (namespace, name): &(Name, Name),
        checks: &BTreeMap<Name, CheckConfig>,
        owned: &[ProvisioningRequest],
    ) -> Result<(), ApiError> {
        let workload = self.of(&self.workloads, namespace).read::<Workload>(name).await?;
        let workload = workload.filter(|found| found.has_reservation() && !found.is_evicted() && !found.is_finished());
        let states = workload
            .iter()
            .flat_map(|workload| workload.status.admission_checks.iter().map(move |state| (workload, state)));
        let in_use: Vec<_> = states.map(|(workload, state)| check_state::current_request(workload, state)).collect();
        for request in
            owned.iter().filter(|request| request.metadata.name.as_ref().is_none_or(|name| !in_use.contains(name)))
        {
            self.delete(request).await?;
        }
        match workload {
            Some(workload) => self.judge_all(&workload, checks).await,
            None => Ok(()),
        }
    }

    async fn judge_all(&self, workload: &Workload, checks: &BTreeMap<Name, CheckConfig>) -> Result<(), ApiError> {
        let (mut states, mut outcome) = (workload.status.admission_checks.clone(), Ok(()));
        for state in states.iter_mut().filter(|state| matches!(state.state, CheckState::Pending | CheckState::Ready)) {
            let Some(Ok(config)) = checks.get(state.name.as_str()) else { continue };
            match self.judge(workload, state, config).await {
                Ok(new) if new.state == state.state => *state = new,
                Ok(new) => {
                    *state = AdmissionCheckState { last_transition_time: whole_seconds(Timestamp::now()), ..new }
                }
                Err(failure) => {
                    if let (ApiError::Refused(error) | ApiError::Other(error), CheckState::Pending) =
                        (&failure, state.state)
                    {
                        state.message = format!("berth will retry a request that failed: {error}");
                    }
                    outcome = Err(failure);
                }
            }
        }
        if states != workload.status.admission_checks {
            let id = ObjectId::of(&workload.metadata);
            let patch = json!({"metadata": {"resourceVersion": workload.metadata.resource_version}, "status": {"admissionChecks": states}});
            self.of(&self.workloads, &id.namespace).patch(&id.name, true, &patch).await?;
        }
        outcome
    }

    async fn judge(
        &self,
        workload: &Workload,
        check: &AdmissionCheckState,
        config: &ProvisioningRequestConfigSpec,
    ) -> Result<AdmissionCheckState, ApiError> {
        let pending = check.state == CheckState::Pending;
        if pending && request::provisioned_sets(workload, config).is_empty() {
            let message = "No pod asks for a resource that is provisioned".into();
            return Ok(AdmissionCheckState {
                state: CheckState::Ready,
                message,
                pod_set_updates: Vec::new(),
                ..check.clone()
            });
        }
        let (id, name) = (ObjectId::of(&workload.metadata), check_state::current_request(workload, check));
        match self.of(&self.requests, &id.namespace).read::<ProvisioningRequest>(&name).await? {
            Some(found) if !is_made_for(&found.metadata, &id) => return Err(taken("ProvisioningRequest", &name)),
            Some(found) if !pending || (found.is_current(workload, config) && owner_uid(&found.metadata) == id.uid) => {
                return Ok(check_state::check_state(workload, check, config, &found));
            }
            Some(outdated) => self.delete(&outdated).await?,
            None if !pending => return Ok(check.clone()),
            None => {}
        }
        self.create(&name, workload, config).await?;
        Ok(AdmissionCheckState { message: check_state::waiting_for(&name), ..check.clone() })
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
            // One that is left from an earlier try may be for another flavor.
            let name = template.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
            if !self.delete_template(name, &id).await? {
                return Err(taken("PodTemplate", name));
            }
            self.of(&self.templates, &id.namespace).create(template).await?;
        }
        self.of(&self.requests, &id.namespace).create(request).await?;
        self.events.normal::<Workload>(
            &id,
            "ProvisioningRequestCreated",
            format!("Created the ProvisioningRequest {name}"),
        );
        Ok(())
    }

    /// The templates go first: once the request is gone, nothing names them.
    async fn delete(&self, request: &ProvisioningRequest) -> Result<(), ApiError> {
        let id = ObjectId::of(&request.metadata);
        let requests = self.of(&self.requests, &id.namespace);
        if requests
            .read::<ProvisioningRequest>(&id.name)
            .await?
            .is_none_or(|live| live.metadata.uid != request.metadata.uid)
        {
            return Ok(());
        }
        let owner = meta::controller(&request.metadata).map(|owner| Name::new(&owner.name)).unwrap_or_default();
        for pods in &request.spec.pod_sets {
            self.delete_template(&pods.pod_template_ref.name, &ObjectId { name: owner.clone(), ..id.clone() }).await?;
        }
        unless_outdated(requests.delete(&id.name, json!({"uid": id.uid})).await)
    }

    /// Deletes a PodTemplate only if it was made for this Workload. Returns whether the name is free.
    async fn delete_template(&self, name: &str, workload: &ObjectId) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Template {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
        }
        let templates = self.of(&self.templates, &workload.namespace);
        match templates.read::<Template>(name).await? {
            Some(Template { metadata }) if is_made_for(&metadata, workload) => {
                unless_outdated(templates.delete(name, json!({"uid": metadata.uid})).await).map(|()| true)
            }
            found => Ok(found.is_none()),
        }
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
