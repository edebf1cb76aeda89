//! The one client for single requests to the API server. Watches are in [`informer`](super::informer).

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use kube::Resource;
use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, ValidationDirective,
};
use kube::client::Body;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Status};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::ApiError;
use crate::api::COMPONENT;
use crate::api::json::{describe, text};

/// How long a controller's request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const PAGE_SIZE: u32 = 500;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

type HttpRequest = hyper::Request<Vec<u8>>;

/// A [`kube::Client`] with a deadline for each request, and typed errors. Cheap to clone.
#[derive(Clone)]
pub struct ApiClient {
    kube: kube::Client,
    timeout: Duration,
    /// How often to retry after 429 Too Many Requests.
    retries: u32,
    field_manager: Option<&'static str>,
}

impl ApiClient {
    /// For controllers, which retry with fresh state: each request is sent once.
    pub fn new(kube: kube::Client) -> Self {
        Self { kube, timeout: REQUEST_TIMEOUT, retries: 0, field_manager: Some(COMPONENT) }
    }

    /// For commands and other callers without a work queue: waits longer, and retries after 429 Too Many Requests.
    pub fn retrying(kube: kube::Client) -> Self {
        Self { kube, timeout: Duration::from_secs(40), retries: 5, field_manager: None }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For watches and discovery.
    pub fn kube(&self) -> &kube::Client {
        &self.kube
    }

    /// `namespace` is empty for a cluster-scoped kind, or to list all namespaces.
    pub fn resource<'a>(&'a self, resource: &ApiResource, namespace: &'a str) -> ResourceApi<'a> {
        let path = DynamicObject::url_path(resource, Some(namespace).filter(|namespace| !namespace.is_empty()));
        ResourceApi {
            client: self,
            resource: resource.clone(),
            namespace,
            urls: Request::new(path),
            is_metadata_only: false,
        }
    }

    /// [`Self::resource`] for a kind that has a type.
    pub fn of<'a, T: Resource<DynamicType = ()>>(&'a self, namespace: &'a str) -> ResourceApi<'a> {
        self.resource(&ApiResource::erase::<T>(&()), namespace)
    }

    /// Sends any request, and returns the body of the response.
    pub async fn send(&self, request: HttpRequest) -> Result<String, ApiError> {
        for retry in 1..=self.retries {
            match self.send_once(request.clone()).await {
                Err(ApiError::TooManyRequests(_)) => sleep(RETRY_DELAY * retry).await,
                result => return result,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: HttpRequest) -> Result<String, ApiError> {
        let exchange = async { read_text(self.open(request).await?).await };
        tokio::time::timeout(self.timeout, exchange).await.map_err(|_| ApiError::Timeout(self.timeout))?
    }

    /// The unread body of a successful response. The deadline is the caller's.
    pub(super) async fn open(&self, request: HttpRequest) -> Result<Body, ApiError> {
        let (head, body) = self.kube.send(request.map(Into::into)).await?.into_parts();
        if head.status.as_u16() < 400 {
            return Ok(body);
        }
        let body = read_text(body).await?;
        // A proxy, or a path that is not served, answers in plain text.
        let status = serde_json::from_str(&body).ok().filter(|status: &Status| !status.message.is_empty());
        let mut status = status.unwrap_or_else(|| Status::failure(body.trim(), "")).with_code(head.status.as_u16());
        // API Priority and Fairness gives this in the header alone.
        let seconds = head.headers.get(hyper::header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse::<u32>().ok());
        let from_header = || serde_json::from_value(serde_json::json!({"retryAfterSeconds": seconds?})).ok();
        status.details = status.details.or_else(from_header);
        Err(status.into())
    }

    // The rest is for commands: objects are manifests in plain JSON, and an error says what could not be done.

    /// Reads a path that names no object, such as `/version`.
    pub async fn find(&self, path: &str) -> anyhow::Result<Option<Value>> {
        let request = hyper::Request::get(path).body(Vec::new())?;
        parse_found(self.send(request).await).with_context(|| format!("cannot read {path}"))
    }

    /// The stored form of an object.
    pub async fn get_stored(&self, object: &Value) -> anyhow::Result<Option<Value>> {
        let stored = self.for_object(object).get(name_of(object)).await;
        stored.with_context(|| format!("cannot read {}", path_of(object)))
    }

    pub async fn apply(&self, object: &Value, manager: &str) -> anyhow::Result<Value> {
        let applied = self.for_object(object).apply(name_of(object), object, manager).await;
        applied.and_then(|json| parse(&json)).with_context(|| format!("cannot apply the {}", describe(object)))
    }

    /// A merge patch. An object that is gone needs none.
    pub async fn patch(&self, object: &Value, patch: &Value) -> anyhow::Result<()> {
        let patched = self.for_object(object).patch(name_of(object), patch).await;
        found(patched).map(drop).with_context(|| format!("cannot change the {}", describe(object)))
    }

    /// Makes a merge patch from the stored object, and again after each conflict.
    pub async fn edit(&self, object: &Value, make_patch: impl Fn(&Value) -> Value) -> anyhow::Result<()> {
        while let Some(stored) = self.get_stored(object).await? {
            let mut patch = make_patch(&stored);
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
            match self.patch(object, &patch).await {
                Err(error) if matches!(error.downcast_ref(), Some(ApiError::Conflict(_))) => sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
        Ok(())
    }

    pub async fn delete(&self, object: &Value) -> anyhow::Result<()> {
        let deleted = self.for_object(object).delete(name_of(object), None).await;
        found(deleted).map(drop).with_context(|| format!("cannot delete the {}", describe(object)))
    }

    /// The API for a manifest's kind and namespace.
    pub fn for_object<'a>(&'a self, object: &'a Value) -> ResourceApi<'a> {
        let resource = guess_resource(text(&object["apiVersion"]), text(&object["kind"]));
        self.resource(&resource, text(&object["metadata"]["namespace"]))
    }
}

/// The objects of one kind in one namespace. A write returns the stored object as JSON text, to [`parse`] if needed.
pub struct ResourceApi<'a> {
    client: &'a ApiClient,
    resource: ApiResource,
    namespace: &'a str,
    urls: Request,
    is_metadata_only: bool,
}

impl ResourceApi<'_> {
    /// Asks that the answer about one object hold only its metadata.
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// The path of the collection.
    pub fn path(&self) -> &str {
        &self.urls.url_path
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.get_text(name).await?.as_deref().map(parse).transpose()
    }

    pub async fn get_text(&self, name: &str) -> Result<Option<String>, ApiError> {
        found(async { self.send(self.urls.get(self.checked(name)?, &GetParams::default())).await }.await)
    }

    /// One page of a list, or `None` if the cluster lacks the kind.
    pub async fn list_page(&self, params: &ListParams) -> Result<Option<Value>, ApiError> {
        parse_found(self.send(self.urls.list(params)).await)
    }

    /// Reads all pages, and keeps only what `keep` makes of each object.
    pub async fn list<T>(
        &self,
        mut params: ListParams,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut kept = Vec::new();
        while let Some(mut page) = self.list_page(&params).await? {
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                kept.extend(items.into_iter().filter_map(&mut keep));
            }
            match text(&page["metadata"]["continue"]) {
                "" => break,
                token => params.continue_token = Some(token.into()),
            }
        }
        Ok(kept)
    }

    /// For commands: the wanted objects as whole manifests. `labels` may be empty.
    pub async fn manifests(&self, labels: &str, wanted: impl Fn(&Value) -> bool) -> anyhow::Result<Vec<Value>> {
        let params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        let objects = self.list(params, |object| wanted(&object).then(|| self.with_type(object))).await;
        objects.with_context(|| format!("cannot read {}", self.path()))
    }

    pub async fn create(&self, object: Value) -> Result<String, ApiError> {
        self.send(self.urls.create(&self.post_params(), self.with_type(object).to_string().into())).await
    }

    pub async fn create_subresource(&self, subresource: &str, name: &str, body: &Value) -> Result<String, ApiError> {
        let (name, body) = (self.checked(name)?, body.to_string().into());
        self.send(self.urls.create_subresource(subresource, name, &PostParams::default(), body)).await
    }

    /// What the object would be if it were created.
    pub async fn dry_run(&self, object: &Value) -> Result<Value, ApiError> {
        let params = PostParams { dry_run: true, ..self.post_params() };
        parse(&self.send(self.urls.create(&params, object.to_string().into())).await?)
    }

    /// Replaces the object if it has a resourceVersion, and else creates it.
    pub async fn create_or_replace(&self, object: Value) -> Result<String, ApiError> {
        if !object["metadata"]["resourceVersion"].is_string() {
            return self.create(object).await;
        }
        let object = self.with_type(object);
        self.send(self.urls.replace(self.checked(name_of(&object))?, &self.post_params(), object.to_string().into()))
            .await
    }

    /// Server-side apply, which takes over the fields that others have set differently.
    pub async fn apply(&self, name: &str, object: &Value, manager: &str) -> Result<String, ApiError> {
        let params = PatchParams::apply(manager).force();
        self.send(self.urls.patch(self.checked(name)?, &params, &Patch::Apply(object))).await
    }

    /// An object is a JSON merge patch, and an array a JSON patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<String, ApiError> {
        self.send_patch(name, None, Patch::Merge(patch)).await
    }

    pub async fn patch_status(&self, name: &str, patch: &Value) -> Result<String, ApiError> {
        self.send_patch(name, Some("status"), Patch::Merge(patch)).await
    }

    /// For Kubernetes' own kinds: a patch that merges lists, such as the conditions, by their keys.
    pub async fn strategic_patch(&self, name: &str, patch: &Value) -> Result<String, ApiError> {
        self.send_patch(name, None, Patch::Strategic(patch)).await
    }

    pub async fn strategic_patch_status(&self, name: &str, patch: &Value) -> Result<String, ApiError> {
        self.send_patch(name, Some("status"), Patch::Strategic(patch)).await
    }

    async fn send_patch(
        &self,
        name: &str,
        subresource: Option<&str>,
        patch: Patch<&Value>,
    ) -> Result<String, ApiError> {
        // By default the API server looks for unknown fields, for warnings that nobody would read.
        let (field_manager, field_validation) = (self.post_params().field_manager, Some(ValidationDirective::Ignore));
        let params = PatchParams { field_manager, field_validation, ..PatchParams::default() };
        let mut request = match subresource {
            Some(subresource) => self.urls.patch_subresource(subresource, self.checked(name)?, &params, &patch),
            None => self.urls.patch(self.checked(name)?, &params, &patch),
        };
        // kube takes a JSON patch only in a type of its own, which would cost a copy.
        if let (Ok(request), Patch::Merge(Value::Array(_))) = (&mut request, patch) {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
        }
        self.send(request).await
    }

    /// Dependents are deleted in the background.
    pub async fn delete(&self, name: &str, preconditions: Option<Preconditions>) -> Result<(), ApiError> {
        let params = DeleteParams { preconditions, ..DeleteParams::background() };
        self.send(self.urls.delete(self.checked(name)?, &params)).await.map(drop)
    }

    /// Names come from users' labels and owner references, and must not reach into the rest of the URL.
    fn checked<'n>(&self, name: &'n str) -> Result<&'n str, ApiError> {
        let is_plain = |text: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c)) && !text.starts_with('.')
        };
        if name.is_empty() || !is_plain(name) || !is_plain(self.namespace) {
            let message = format!("no {} can have the name {name:?}", self.resource.kind);
            return Err(Status::failure(&message, "NotFound").with_code(404).into());
        }
        Ok(name)
    }

    fn with_type(&self, mut object: Value) -> Value {
        object["apiVersion"] = json!(self.resource.api_version);
        object["kind"] = json!(self.resource.kind);
        object
    }

    fn post_params(&self) -> PostParams {
        PostParams { dry_run: false, field_manager: self.client.field_manager.map(Into::into) }
    }

    async fn send(&self, request: Result<HttpRequest, kube::core::request::Error>) -> Result<String, ApiError> {
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        if self.is_metadata_only {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        self.client.send(request).await
    }
}

/// For a manifest, which does not say its plural.
pub fn guess_resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// The path of a manifest's object, which is unique in a cluster.
pub fn path_of(object: &Value) -> String {
    let resource = guess_resource(text(&object["apiVersion"]), text(&object["kind"]));
    let namespace = object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
    format!("{}/{}", DynamicObject::url_path(&resource, namespace), name_of(object))
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Just enough of a manifest to name an object.
pub fn stub(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, ApiError> {
    serde_json::from_str(json).map_err(ApiError::Decode)
}

async fn read_text(body: Body) -> Result<String, ApiError> {
    let text = String::from_utf8(body.collect().await?.to_bytes().into());
    Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(ApiError::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn parse_found(result: Result<String, ApiError>) -> Result<Option<Value>, ApiError> {
    found(result)?.as_deref().map(parse).transpose()
}
