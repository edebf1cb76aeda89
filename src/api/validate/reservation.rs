//! What is wrong with a Reservation on its own.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement};

use super::{Problems, syntax};
use crate::api::config::parse_duration;
use crate::api::reservation::{NodeSelection, RESERVATION_LABEL, Reservation, ReservationSpec};

pub fn reservation(reservation: &Reservation) -> Problems {
    let (spec, mut problems) = (&reservation.spec, Problems::default());
    match parse_duration(&spec.duration) {
        Ok(duration) if duration.as_secs() == 0 => problems.add("spec.duration", "must be at least 1s"),
        Ok(duration) if spec.start.checked_add(duration).is_err() => {
            problems.add("spec.start", "is too far ahead; choose an earlier time");
        }
        result => problems.check("spec.duration", result.map(drop)),
    }
    let Some(selector) = &spec.node_selector else {
        if reservation.metadata.name.as_ref().is_some_and(|name| syntax::label_value(name).is_err()) {
            let why = format_args!("jobs name it in the label {RESERVATION_LABEL}, so use at most 63 characters");
            problems.add("metadata.name", why);
        }
        check_quota(spec, &mut problems);
        return problems;
    };
    for (field, is_set) in [
        ("clusterQueue", spec.cluster_queue.is_some()),
        ("flavor", spec.flavor.is_some()),
        ("resources", spec.resources.is_some()),
        ("namespaces", !spec.namespaces.is_empty()),
    ] {
        if is_set {
            problems
                .add(format_args!("spec.{field}"), "is for quota, and spec.nodeSelector for maintenance; remove one");
        }
    }
    match NodeSelection::parse(selector) {
        Ok(NodeSelection { labels, terms }) => {
            problems.check_selector("spec.nodeSelector.", &labels);
            if let Some(terms) = &terms {
                check_terms(terms, &mut problems);
            }
        }
        Err(problem) => problems.add(problem.field, problem.message),
    }
    problems
}

fn check_quota(spec: &ReservationSpec, problems: &mut Problems) {
    let required = "is required for quota; for maintenance, give only spec.nodeSelector";
    for (field, name) in [("spec.clusterQueue", &spec.cluster_queue), ("spec.flavor", &spec.flavor)] {
        problems.check(field, name.as_deref().map_or(Err(required.into()), syntax::subdomain));
    }
    if spec.resources.as_ref().is_none_or(|resources| resources.is_empty()) {
        problems.add("spec.resources", required);
    }
    for (name, quantity) in spec.resources.iter().flatten() {
        let field = format!("spec.resources[{}]", syntax::shortened(name));
        problems.check(&field, syntax::qualified_name(name));
        if problems.check_quantity(&field, quantity).is_some_and(|nanos| nanos <= 0) {
            problems.add(field, "must be more than 0");
        }
    }
    for (index, namespace) in spec.namespaces.iter().enumerate() {
        problems.check(format_args!("spec.namespaces[{index}]"), syntax::dns_label(namespace));
    }
}

fn check_terms(selector: &NodeSelector, problems: &mut Problems) {
    let field = "spec.nodeSelector.nodeSelectorTerms";
    if selector.node_selector_terms.is_empty() {
        problems.add(field, "needs at least one term");
    }
    for (index, term) in selector.node_selector_terms.iter().enumerate() {
        let [on_labels, on_name] =
            [&term.match_expressions, &term.match_fields].map(|it| it.as_deref().unwrap_or_default());
        if on_labels.is_empty() && on_name.is_empty() {
            problems.add(format_args!("{field}[{index}]"), "matches no node; add matchExpressions or matchFields");
        }
        for (position, rule) in on_labels.iter().enumerate() {
            let field = format!("{field}[{index}].matchExpressions[{position}]");
            problems.check(&field, syntax::qualified_name(&rule.key).and_then(|()| check_operator(rule)));
        }
        for (position, rule) in on_name.iter().enumerate() {
            let result = if rule.key == "metadata.name" {
                check_operator(rule)
            } else {
                Err("its key must be metadata.name".into())
            };
            problems.check(format_args!("{field}[{index}].matchFields[{position}]"), result);
        }
    }
}

fn check_operator(rule: &NodeSelectorRequirement) -> Result<(), String> {
    match (rule.operator.as_str(), rule.values.as_deref().unwrap_or_default()) {
        ("In" | "NotIn", [_, ..]) | ("Exists" | "DoesNotExist", []) => Ok(()),
        ("Gt" | "Lt", [number]) if number.parse::<i64>().is_ok() => Ok(()),
        _ => Err("use In or NotIn with values, Exists or DoesNotExist without, or Gt or Lt with one number".into()),
    }
}
