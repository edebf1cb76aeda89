//! The v1beta1 schemas, as changes to those of v1beta2. Fields that only v1beta2 has are kept, so that none is lost.

use serde_json::{Value, json};

use crate::api::kueue::convert::{self, CLASS_SOURCES, OLD_SEARCH_NAMES};

pub(super) fn schema(kind: &str, mut schema: Value) -> Value {
    if let Some((old, new)) = convert::renamed_status_field(kind) {
        let fields = &mut schema["properties"]["status"]["properties"];
        fields[old] = remove(fields, new);
    }
    match kind {
        "ClusterQueue" => cluster_queue(&mut schema["properties"]["spec"]["properties"]),
        "Workload" => workload(&mut schema["properties"]),
        "AdmissionCheck" => {
            schema["properties"]["spec"]["properties"]["retryDelayMinutes"] =
                json!({"type": "integer", "format": "int64", "description": "Kept, but without effect, as in Kueue."});
        }
        _ => {}
    }
    schema
}

fn remove(fields: &mut Value, name: &str) -> Value {
    fields.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default()
}

fn cluster_queue(spec: &mut Value) {
    spec["cohort"] = remove(spec, "cohortName");
    spec["admissionChecks"] = json!({
        "description": "AdmissionChecks for every flavor. If not empty, this replaces admissionChecksStrategy.",
        "type": "array",
        "maxItems": 64,
        "items": {"type": "string", "minLength": 1, "maxLength": 316},
    });
    for (field, old) in OLD_SEARCH_NAMES {
        spec["flavorFungibility"]["properties"][field]["enum"] = json!(["MayStopSearch", "TryNextFlavor", old]);
    }
}

fn workload(sections: &mut Value) {
    let spec = &mut sections["spec"];
    spec["x-kubernetes-validations"] = json!([{
        "rule": "has(self.priority) || !has(self.priorityClassName)",
        "message": "priorityClassName needs priority; set it to the value of the class",
    }]);
    let spec = &mut spec["properties"];
    spec["priorityClassName"] = remove(spec, "priorityClassRef")["properties"]["name"].take();
    spec["priorityClassSource"] = json!({
        "description": "The kind of class that priorityClassName names.",
        "type": "string",
        "enum": [CLASS_SOURCES[0].0, CLASS_SOURCES[1].0, ""],
    });
    let assignment = &mut sections["status"]["properties"]["admission"]["properties"]["podSetAssignments"]["items"];
    let topology = &mut assignment["properties"]["topologyAssignment"];
    topology["required"] = json!(["levels", "domains"]);
    remove(&mut topology["properties"], "slices");
    topology["properties"]["domains"] = json!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["values", "count"],
            "properties": {
                "values": {"type": "array", "minItems": 1, "maxItems": 16, "items": {"type": "string"}},
                "count": {"type": "integer", "format": "int32", "minimum": 1},
            },
        },
    });
}
