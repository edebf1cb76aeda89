//! Requests to the API server in plain JSON, for whole objects of any kind.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use hyper::{Method, Request, header};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::api::json::{describe, text};

const TIMEOUT: Duration = Duration::from_secs(40);
const PAGE: usize = 500;
const ATTEMPTS: u32 = 6;
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct DynamicClient(pub kube::Client);

/// `namespace` is empty for a cluster-scoped kind, or for all namespaces.
pub fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural;
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

fn collection_of(object: &Value) -> String {
    collection(text(&object["apiVersion"]), text(&object["kind"]), text(&object["metadata"]["namespace"]))
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(&object["metadata"]["name"]))
}

/// Just enough of an object to name it.
pub fn stub(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

/// The HTTP status of an error that came from the API server.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<StatusFailure>().map(|refusal| refusal.0)
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct StatusFailure(u16, String);

impl DynamicClient {
    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        absent_is_none(self.send(Method::GET, path, "application/json", &Value::Null).await)
            .with_context(|| format!("cannot read {path}"))
    }

    /// The stored form of an object.
    pub async fn current(&self, object: &Value) -> Result<Option<Value>> {
        self.find(&path_of(object)).await
    }

    /// A kind that the cluster lacks has no objects. `labels` may be empty.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        self.list_where(api_version, kind, namespace, labels, |_| true).await
    }

    pub async fn list_where(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        labels: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let (path, mut found, mut next) = (collection(api_version, kind, namespace), Vec::new(), String::new());
        let labels = labels.replace('=', "%3D").replace(' ', "%20");
        while let Some(mut page) =
            self.find(&format!("{path}?limit={PAGE}&labelSelector={labels}&continue={next}")).await?
        {
            for mut object in
                page["items"].as_array_mut().map(std::mem::take).unwrap_or_default().into_iter().filter(&wanted)
            {
                (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
                found.push(object);
            }
            next = text(&page["metadata"]["continue"]).to_owned();
            if next.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    /// On the server side, taking over whatever fields others have set differently.
    pub async fn apply(&self, object: &Value, manager: &str) -> Result<Value> {
        let path = format!("{}?fieldManager={manager}&force=true", path_of(object));
        let applied = self.send(Method::PATCH, &path, "application/apply-patch+yaml", object).await;
        applied.with_context(|| format!("cannot apply the {}", describe(object)))
    }

    /// Replaces the object if it has a resourceVersion, and else creates it.
    pub async fn store(&self, object: &Value) -> Result<Value> {
        let stored = match object["metadata"]["resourceVersion"].is_string() {
            true => self.send(Method::PUT, &path_of(object), "application/json", object).await,
            false => self.send(Method::POST, &collection_of(object), "application/json", object).await,
        };
        stored.with_context(|| format!("cannot write the {}", describe(object)))
    }

    /// What the object would be if it were created.
    pub async fn dry_run(&self, object: &Value) -> Result<Value> {
        self.send(Method::POST, &format!("{}?dryRun=All", collection_of(object)), "application/json", object).await
    }

    /// A merge patch. An object that is gone needs none.
    pub async fn patch(&self, object: &Value, patch: &Value) -> Result<()> {
        let patched = self.send(Method::PATCH, &path_of(object), "application/merge-patch+json", patch).await;
        absent_is_none(patched).map(drop).with_context(|| format!("cannot change the {}", describe(object)))
    }

    /// Makes a merge patch from the stored object, and again if that changes meanwhile.
    pub async fn edit(&self, object: &Value, make: impl Fn(&Value) -> Value) -> Result<()> {
        while let Some(stored) = self.current(object).await? {
            let mut patch = make(&stored);
            patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
            match self.patch(object, &patch).await {
                Err(error) if status_of(&error) == Some(409) => tokio::time::sleep(POLL).await,
                outcome => return outcome,
            }
        }
        Ok(())
    }

    pub async fn delete(&self, object: &Value) -> Result<()> {
        let options = json!({"propagationPolicy": "Background"});
        let deleted = self.send(Method::DELETE, &path_of(object), "application/json", &options).await;
        absent_is_none(deleted).map(drop).with_context(|| format!("cannot delete the {}", describe(object)))
    }

    async fn send(&self, method: Method, path: &str, format: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let mut attempt = 0;
        loop {
            let request =
                Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, format).body(body.clone())?;
            attempt += 1;
            match tokio::time::timeout(TIMEOUT, self.0.request_text(request))
                .await
                .context("the API server did not answer")?
            {
                Ok(answer) => return Ok(serde_json::from_str(&answer)?),
                Err(kube::Error::Api(status)) if status.code == 429 && attempt < ATTEMPTS => {
                    tokio::time::sleep(POLL * attempt).await
                }
                Err(kube::Error::Api(status)) => return Err(StatusFailure(status.code, status.message).into()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn absent_is_none(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(error) if status_of(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Tries until `check` passes. After `patience`, fails with the last reason why it did not.
pub async fn wait_for(what: &str, timeout: Duration, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        match check().await {
            Ok(()) => return Ok(()),
            Err(why) if start.elapsed() > timeout => {
                return Err(anyhow!("waited {} s for {what}: {why:#}", timeout.as_secs()));
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}
