//! Finds a Configuration inside the files that usually carry one.

use serde_json::Value;

const GROUP: &str = "config.kueue.x-k8s.io/";

/// The fields of Kueue's ConfigMap, berth's ConfigMap and Kueue's Helm values, each as a section and a key.
const FIELDS: [(&str, &str); 3] = [
    ("data", "controller_manager_config.yaml"),
    ("data", "config.json"),
    ("managerConfig", "controllerManagerConfigYaml"),
];

/// The path of the field that holds a Configuration, and its text. Other operators use the same keys.
pub fn embedded_configuration(document: &Value) -> Option<(String, &str)> {
    FIELDS.into_iter().find_map(|(section, key)| {
        let text = document[section][key].as_str().filter(|text| text.contains(GROUP))?;
        Some((format!("{section}.{key}"), text))
    })
}

/// Whether it is worth parsing a document to look for one.
pub fn may_embed_configuration(json: &str) -> bool {
    FIELDS.iter().any(|(_, key)| json.contains(key))
}
