//! What Spark requests for its own container. A role's field goes before the same setting in `spec.sparkConf`.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::api::json::text;
use crate::api::validate::{Problem, syntax};
use crate::jobs::field_path::{self, FieldPath};

const MIB: u64 = 1 << 20;
const DEFAULT_HEAP: u64 = 1024 * MIB;
const MIN_OVERHEAD: u64 = 384 * MIB;
const JVM_OVERHEAD_FACTOR: f64 = 0.1;
const OTHER_OVERHEAD_FACTOR: f64 = 0.4;
/// Spark's own default. The operator's webhook, where it runs, sets `instances` to 1 before the object is stored.
const DEFAULT_EXECUTORS: i32 = 2;

/// A value as the user wrote it, and where.
struct Setting {
    field: String,
    text: String,
}

impl Setting {
    fn of(field: String, value: &Value) -> Option<Self> {
        let text = if value.is_number() { value.to_string() } else { value.as_str()?.trim().into() };
        (!text.is_empty()).then_some(Self { field, text })
    }

    fn invalid(&self, wanted: &str) -> Problem {
        Problem::new(&self.field, format_args!("{:?} is not {wanted}", syntax::shortened(&self.text)))
    }

    fn number<T: FromStr + PartialOrd + Default>(self) -> Result<T, Problem> {
        let number = self.text.parse().ok().filter(|number| *number >= T::default());
        number.ok_or_else(|| self.invalid("a number of 0 or more; write one"))
    }

    /// Java's units are binary. A number without one is in `bare_unit`.
    fn bytes(self, bare_unit: u64) -> Result<u64, Problem> {
        let text = self.text.to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = match unit {
            "" => Some(bare_unit),
            "b" => Some(1),
            "k" | "kb" | "ki" => Some(1 << 10),
            "m" | "mb" | "mi" => Some(1 << 20),
            "g" | "gb" | "gi" => Some(1 << 30),
            "t" | "tb" | "ti" => Some(1 << 40),
            "p" | "pb" | "pi" => Some(1 << 50),
            _ => None,
        };
        let bytes = digits.parse::<u64>().ok().zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
        bytes.ok_or_else(|| self.invalid("an amount; write one such as 512m or 2g"))
    }
}

/// The driver or the executors of an application.
#[derive(Clone, Copy)]
pub(super) struct Role<'a> {
    pub spec: &'a Value,
    pub name: &'a str,
}

impl<'a> Role<'a> {
    fn field(self, field: &str) -> Option<Setting> {
        Setting::of(format!("spec.{}.{field}", self.name), &self.spec[self.name][field])
    }

    /// `ROLE` in the key stands for the role's name.
    fn conf(self, key: &str) -> Option<Setting> {
        let key = key.replace("ROLE", self.name);
        Setting::of(format!("spec.sparkConf[{key}]"), &self.spec["sparkConf"][&key])
    }

    fn setting(self, field: &str, key: &str) -> Option<Setting> {
        self.field(field).or_else(|| self.conf(key))
    }

    /// The entries of `sparkConf` whose keys have this prefix, without it.
    pub fn conf_below(self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        let prefix = prefix.replace("ROLE", self.name);
        let entries = self.spec["sparkConf"].as_object().into_iter().flatten();
        entries.filter_map(move |(key, value)| Some((key.strip_prefix(&prefix)?, value)))
    }

    pub fn count(self) -> Result<i32, Problem> {
        if self.name == "driver" {
            return Ok(1);
        }
        self.setting("instances", "spark.executor.instances").map_or(Ok(DEFAULT_EXECUTORS), Setting::number)
    }

    /// A merge patch for the resources of the main container.
    pub fn resources(self) -> Result<Value, Problem> {
        let cores = self.setting("coreRequest", "spark.kubernetes.ROLE.request.cores");
        let cores = cores.or_else(|| self.setting("cores", "spark.ROLE.cores")).map_or("1".into(), |cores| cores.text);
        let memory = self.memory()?;
        let limit = self.field("memoryLimit").map_or(Ok(memory), |limit| limit.bytes(MIB))?;
        let mut resources =
            json!({"requests": {"cpu": cores, "memory": mebibytes(memory)}, "limits": {"memory": mebibytes(limit)}});
        if let Some(limit) = self.setting("coreLimit", "spark.kubernetes.ROLE.limit.cores") {
            resources["limits"]["cpu"] = limit.text.into();
        }
        for (key, amount) in self.conf_below("spark.ROLE.resource.") {
            let Some(name) = key.strip_suffix(".amount") else { continue };
            if let Some(vendor) = self.conf(&format!("spark.ROLE.resource.{name}.vendor")) {
                resources["limits"][format!("{}/{name}", vendor.text)] = amount.clone();
            }
        }
        self.add_gpu(&mut resources);
        Ok(resources)
    }

    /// Only what the role's fields say, which is how Kueue counts.
    pub fn declared_resources(self) -> Result<Value, Problem> {
        let role = &self.spec[self.name];
        let memory = |field| self.field(field).map(|amount| Ok(amount.bytes(MIB)?.to_string())).transpose();
        let amounts = json!({
            "requests": {"cpu": role.get("coreRequest").unwrap_or(&role["cores"]), "memory": memory("memory")?},
            "limits": {"cpu": role["coreLimit"], "memory": memory("memoryLimit")?},
        });
        let mut resources = json!({});
        field_path::merge(&mut resources, &amounts);
        self.add_gpu(&mut resources);
        Ok(resources)
    }

    fn add_gpu(self, resources: &mut Value) {
        let gpu = &self.spec[self.name]["gpu"];
        if let Some((device, count @ 1..)) = gpu["name"].as_str().zip(gpu["quantity"].as_i64()) {
            FieldPath::of(&["limits", device]).set(resources, count.to_string());
        }
    }

    /// The heap, and all that Spark adds to it. Each part is cut to whole mebibytes.
    fn memory(self) -> Result<u64, Problem> {
        let amount = |setting: Option<Setting>, bare_unit, default| {
            setting.map_or(Ok(default), |setting| Ok::<_, Problem>(setting.bytes(bare_unit)? / MIB * MIB))
        };
        let heap = amount(self.setting("memory", "spark.ROLE.memory"), MIB, DEFAULT_HEAP)?;
        let least = amount(self.conf("spark.ROLE.minMemoryOverhead"), MIB, MIN_OVERHEAD)?;
        let share = (((heap / MIB) as f64 * self.overhead_factor()?) as u64).saturating_mul(MIB);
        let overhead = amount(self.setting("memoryOverhead", "spark.ROLE.memoryOverhead"), MIB, share.max(least))?;
        let is_executor = self.name == "executor";
        let python = self.conf("spark.executor.pyspark.memory").filter(|_| is_executor && self.runs("Python", ".py"));
        let has_off_heap =
            self.conf("spark.memory.offHeap.enabled").is_some_and(|on| on.text.eq_ignore_ascii_case("true"));
        let off_heap = self.conf("spark.memory.offHeap.size").filter(|_| is_executor && has_off_heap);
        Ok([overhead, amount(python, MIB, 0)?, amount(off_heap, 1, 0)?].into_iter().fold(heap, u64::saturating_add))
    }

    fn overhead_factor(self) -> Result<f64, Problem> {
        // The operator passes this one field before sparkConf, so here sparkConf wins.
        let factor = self.conf("spark.ROLE.memoryOverheadFactor");
        let factor = factor.or_else(|| self.conf("spark.kubernetes.memoryOverheadFactor"));
        let factor =
            factor.or_else(|| Setting::of("spec.memoryOverheadFactor".into(), &self.spec["memoryOverheadFactor"]));
        let is_jvm = !self.runs("Python", ".py") && !self.runs("R", ".r");
        factor.map_or(Ok(if is_jvm { JVM_OVERHEAD_FACTOR } else { OTHER_OVERHEAD_FACTOR }), Setting::number)
    }

    /// Spark is not told the application's type, and goes by the name of its main file.
    fn runs(self, language: &str, suffix: &str) -> bool {
        match text(&self.spec["mainApplicationFile"]) {
            "" => self.spec["type"] == language,
            file => file.to_ascii_lowercase().ends_with(suffix),
        }
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(MIB))
}
