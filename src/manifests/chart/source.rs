//! Where an object gets its settings: from an install's values, or from placeholders that become Helm's actions.
//!
//! Code that builds an object never looks inside a setting, which may be a placeholder. It combines settings only
//! through [`ValueSource`], so that `berth manifests` and the chart cannot differ.

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::api::json::{items, text};
use crate::pki::hex;

/// A function of Helm's templates.
#[derive(Clone, Copy)]
pub(super) enum Function {
    /// The first argument that is not empty, or else the last.
    Or,
    Not,
    Eq,
    Ne,
    /// Whether the second argument, a list, has the first.
    Has,
    /// The first argument if the third holds, or else the second.
    Ternary,
    /// Later maps win.
    Merge,
    /// A map without the keys that follow it.
    Omit,
    /// Joins texts, numbers and booleans.
    Print,
    ToPrettyJson,
    Sha256Sum,
}

impl Function {
    pub fn apply(self, arguments: &[Value]) -> Value {
        let argument = |index: usize| arguments.get(index).unwrap_or(&Value::Null);
        match self {
            Self::Or => arguments.iter().find(|it| is_set(it)).or(arguments.last()).cloned().unwrap_or_default(),
            Self::Not => (!is_set(argument(0))).into(),
            Self::Eq => (argument(0) == argument(1)).into(),
            Self::Ne => (argument(0) != argument(1)).into(),
            Self::Has => items(argument(1)).contains(argument(0)).into(),
            Self::Ternary => argument(if is_set(argument(2)) { 0 } else { 1 }).clone(),
            Self::Merge => arguments.iter().cloned().fold(json!({}), crate::manifests::with),
            Self::Omit => {
                let fields = argument(0).as_object().into_iter().flatten();
                let kept = fields.filter(|(key, _)| !arguments.iter().any(|omitted| omitted == *key));
                kept.map(|(key, value)| (key, value.clone())).collect()
            }
            Self::Print => {
                let print = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
                arguments.iter().map(print).collect::<String>().into()
            }
            Self::ToPrettyJson => format!("{:#}", argument(0)).into(),
            Self::Sha256Sum => hex(digest(&SHA256, text(argument(0)).as_bytes()).as_ref()).into(),
        }
    }
}

/// What a template's `if` takes as true.
pub(super) fn is_set(value: &Value) -> bool {
    ![Value::Null, json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

pub(super) trait ValueSource {
    /// By its path in the chart's values. `namespace`, `kubernetesVersion` and `kubernetesVendor` are the install's.
    fn get(&self, key: &str) -> Value;

    fn call(&self, function: Function, arguments: &[Value]) -> Value;

    /// The value of a field that is left out when it is empty, as the API server would leave it out.
    fn optional(&self, value: Value) -> Value;

    /// Items of a list that are there only if `condition` holds.
    fn when(&self, condition: Value, items: Vec<Value>) -> Vec<Value>;

    /// Items of a list: one for each key and value of a map, or each index and item of a list.
    fn each(&self, collection: Value, item: &dyn Fn(Value, Value) -> Value) -> Vec<Value>;

    /// The same map, to which fields with other keys can be added.
    fn entries(&self, map: Value) -> Value;

    /// For use inside a longer text. Only for settings that YAML never needs to quote.
    fn text(&self, key: &str) -> String {
        text(&self.get(key)).to_owned()
    }

    /// The items of a setting that is a list.
    fn items(&self, key: &str) -> Vec<Value> {
        self.each(self.get(key), &|_, item| item)
    }

    /// Changes whenever the setting does.
    fn digest(&self, key: &str) -> Value {
        self.call(Function::Sha256Sum, &[self.call(Function::ToPrettyJson, &[self.get(key)])])
    }
}
