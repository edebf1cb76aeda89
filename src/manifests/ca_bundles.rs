//! The `caBundle` fields, which hold the CAs by which the API server verifies berth.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::api::install_names::{CONVERSION_SERVICE, SERVER};
use crate::api::json::{items, text};
use crate::pki::keys::{Certificate, certificates, to_pem};

/// The kinds of object that have a `caBundle`.
pub fn kinds() -> [ApiResource; 4] {
    let kinds = [
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
        ("apiextensions.k8s.io", "CustomResourceDefinition"),
        ("apiregistration.k8s.io", "APIService"),
    ];
    kinds.map(|(group, kind)| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)))
}

/// The distinct bundles in an object, for calls to berth's Services in `namespace`, or without one to a URL.
pub fn bundles(object: &Value, namespace: Option<&str>) -> Vec<Vec<Certificate>> {
    let hooks = items(&object["webhooks"]).iter().map(|hook| &hook["clientConfig"]);
    let targets = hooks.chain([&object["spec"]["conversion"]["webhook"]["clientConfig"], &object["spec"]]);
    let ours = targets.filter(|target| match namespace {
        Some(namespace) => {
            let service = &target["service"];
            service["namespace"] == namespace && [SERVER, CONVERSION_SERVICE].contains(&text(&service["name"]))
        }
        None => target["url"].is_string(),
    });
    let mut encoded: Vec<_> = ours.map(|target| text(&target["caBundle"])).collect();
    encoded.dedup();
    let decode = |text| certificates(&String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()));
    encoded.into_iter().map(decode).collect()
}

/// Gives each webhook of a configuration this bundle.
pub fn set_in_webhooks(configuration: &mut Value, bundle: &[Certificate]) {
    for hook in configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        hook["clientConfig"]["caBundle"] = encode(bundle);
    }
}

/// The merge patch that gives a CRD or an APIService this bundle.
pub fn patch(kind: &str, bundle: &[Certificate]) -> Option<Value> {
    match kind {
        "CustomResourceDefinition" => {
            Some(json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": encode(bundle)}}}}}))
        }
        "APIService" => Some(json!({"spec": {"caBundle": encode(bundle)}})),
        _ => None,
    }
}

fn encode(bundle: &[Certificate]) -> Value {
    BASE64_STANDARD.encode(to_pem(bundle)).into()
}
