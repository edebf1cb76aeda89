//! Pod templates, and the parts of them that other objects carry too.

use std::fmt::Display;

use k8s_openapi::api::core::v1::Toleration;

use super::{Problems, syntax, topology};
use crate::api::kueue::PodTemplate;
use crate::api::pod::{PodTemplateView, RequirementsView};
use crate::api::quantity::Quantity;

pub fn pod_template(field: &str, template: &PodTemplate, problems: &mut Problems) {
    let PodTemplateView { metadata, spec } = match template.view() {
        Ok(view) => view,
        Err(error) => return problems.add(field, error_with_path(template).unwrap_or(error.to_string())),
    };
    if let Some(labels) = &metadata.labels {
        problems.check_labels(format_args!("{field}.metadata.labels"), labels);
    }
    if let Some(annotations) = &metadata.annotations {
        for key in annotations.keys() {
            annotation_key(format_args!("{field}.metadata.annotations"), key, problems);
        }
        topology::annotations(field, annotations, problems);
    }
    for (list, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        for (index, container) in containers.iter().enumerate() {
            requirements(format_args!("{field}.spec.{list}[{index}].resources"), &container.resources, problems);
        }
    }
    if let Some(resources) = &spec.resources {
        requirements(format_args!("{field}.spec.resources"), resources, problems);
    }
    for (name, quantity) in &spec.overhead {
        amount(format_args!("{field}.spec.overhead[{}]", syntax::shortened(name)), quantity, problems);
    }
    for (index, claim) in spec.resource_claims.iter().enumerate() {
        if claim.resource_claim_name.is_some() == claim.resource_claim_template_name.is_some() {
            let message = "set either resourceClaimTemplateName or resourceClaimName";
            problems.add(format_args!("{field}.spec.resourceClaims[{index}]"), message);
        }
    }
}

/// The parse error again, with the path to the field.
fn error_with_path(template: &PodTemplate) -> Option<String> {
    let mut json = serde_json::Deserializer::from_str(template.json());
    serde_path_to_error::deserialize::<_, PodTemplateView>(&mut json).err().map(|error| error.to_string())
}

fn requirements(field: impl Display, resources: &RequirementsView, problems: &mut Problems) {
    for (part, list) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, quantity) in list {
            let field = format_args!("{field}.{part}[{}]", syntax::shortened(name));
            amount(field, quantity, problems);
            if name == "pods" {
                problems.add(field, "pods are counted for you; remove this");
            }
        }
    }
}

/// Returns the value in billionths, if it is a quantity of 0 or more.
pub(super) fn amount(field: impl Display, quantity: &Quantity, problems: &mut Problems) -> Option<i128> {
    let nanos = problems.check_quantity(&field, quantity)?;
    if nanos < 0 {
        problems.add(field, format_args!("{quantity} is negative; use 0 or more"));
    }
    (nanos >= 0).then_some(nanos)
}

/// Unlike a label's key, an annotation's may have capitals in its domain.
pub(super) fn annotation_key(field: impl Display, key: &str, problems: &mut Problems) {
    problems.check(field, syntax::qualified_name(&key.to_ascii_lowercase()));
}

pub(super) fn taint_effect(effect: &str) -> Result<(), String> {
    match effect {
        "NoSchedule" | "PreferNoSchedule" | "NoExecute" => Ok(()),
        _ => Err("must be NoSchedule, PreferNoSchedule or NoExecute".into()),
    }
}

pub(super) fn tolerations(field: impl Display, tolerations: &[Toleration], problems: &mut Problems) {
    for (index, toleration) in tolerations.iter().enumerate() {
        let field = |name| format!("{field}[{index}].{name}");
        let [key, operator, value, effect] =
            [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
                .map(|text| text.as_deref().unwrap_or_default());
        if !key.is_empty() {
            problems.check(field("key"), syntax::qualified_name(key));
        }
        match operator {
            "Exists" if !value.is_empty() => {
                problems.add_invalid(field("value"), "remove it, or use the operator Equal")
            }
            "Exists" => {}
            "Equal" | "" if key.is_empty() => problems.add_invalid(field("key"), "set it, or use the operator Exists"),
            "Equal" | "" => problems.check(field("value"), syntax::label_value(value)),
            _ => problems.add_invalid(field("operator"), "must be Equal or Exists"),
        }
        if let Some(Err(message)) = (!effect.is_empty()).then(|| taint_effect(effect)) {
            problems.add_invalid(field("effect"), message);
        }
        if toleration.toleration_seconds.is_some() && effect != "NoExecute" {
            problems.add_invalid(field("tolerationSeconds"), "remove it, or use the effect NoExecute");
        }
    }
}
