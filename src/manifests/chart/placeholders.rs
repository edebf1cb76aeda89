//! Turns objects into Helm templates. A setting is a placeholder that YAML needs no quotes for, until the YAML is text.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::source::{Function, ValueSource};
use crate::manifests::platforms::VENDORS;

const OPEN: &str = "HELM_";
const CLOSE: &str = "_HELM";
const END: &str = "{{- end }}";

/// What a placeholder stands for. Each holds the text of a template expression.
#[derive(Clone)]
enum Action {
    Value(String),
    OptionalField(String),
    /// In the place of a list's item: an `if`, a `range` or their `end`.
    Statement(String),
    /// In the place of a key.
    Entries(String),
}

#[derive(Default)]
pub(super) struct Placeholders(RefCell<Vec<Action>>);

impl Placeholders {
    fn add(&self, action: Action) -> String {
        self.0.borrow_mut().push(action);
        format!("{OPEN}{}{CLOSE}", self.0.borrow().len() - 1)
    }

    fn value(&self, expression: String) -> Value {
        self.add(Action::Value(expression)).into()
    }

    /// The text before the first placeholder, its action, and the text after it.
    fn split<'a>(&self, text: &'a str) -> Option<(&'a str, Action, &'a str)> {
        let (before, rest) = text.split_once(OPEN)?;
        let (index, after) = rest.split_once(CLOSE)?;
        Some((before, self.0.borrow()[index.parse::<usize>().ok()?].clone(), after))
    }

    fn block(&self, statement: String, items: Vec<Value>) -> Vec<Value> {
        let marker = |statement| vec![self.add(Action::Statement(statement)).into()];
        [marker(statement), items, marker("end".into())].concat()
    }

    pub fn expression(&self, value: &Value) -> String {
        match value {
            Value::String(text) => match self.split(text) {
                Some(("", Action::Value(expression), "")) => expression,
                Some(_) => panic!("{text} cannot be part of an expression; join texts with Function::Print"),
                None => value.to_string(),
            },
            Value::Array(items) => application("list", items.iter().map(|item| self.expression(item))),
            Value::Object(fields) => {
                application("dict", fields.iter().map(|(key, value)| format!("{key:?} {}", self.expression(value))))
            }
            _ => value.to_string(),
        }
    }

    pub fn template(&self, yaml: &str) -> String {
        yaml.replace("{{", r#"{{ "{{" }}"#).lines().map(|line| self.line(line) + "\n").collect()
    }

    fn line(&self, line: &str) -> String {
        let Some((before, action, after)) = self.split(line) else { return line.to_owned() };
        let content = before.trim_start();
        let indent = &before[..before.len() - content.len()];
        match action {
            Action::Value(it) if after.is_empty() && (before.ends_with(": ") || before.ends_with("- ")) => {
                format!("{before}{{{{ toJson {it} }}}}")
            }
            Action::Value(it) => self.line(&format!("{before}{{{{ {it} }}}}{after}")),
            Action::Statement(it) => format!("{indent}{{{{- {it} }}}}"),
            // The dash must stay when an item's first field goes.
            _ if content.starts_with("- ") => {
                format!("{indent}-\n{}", self.line(&line.replacen("- ", "  ", 1)))
            }
            Action::OptionalField(it) => {
                format!("{indent}{{{{- with {it} }}}}\n{before}{{{{ toJson . }}}}\n{indent}{END}")
            }
            Action::Entries(it) => format!(
                "{indent}{{{{- range $key, $value := {it} }}}}\n\
                 {indent}{{{{ toJson $key }}}}: {{{{ toJson $value }}}}\n{indent}{END}"
            ),
        }
    }
}

fn application(function: &str, arguments: impl Iterator<Item = String>) -> String {
    format!("({function}{})", arguments.map(|argument| " ".to_owned() + &argument).collect::<String>())
}

impl ValueSource for Placeholders {
    fn get(&self, key: &str) -> Value {
        self.value(match key {
            "namespace" => ".Release.Namespace".into(),
            "kubernetesVersion" => r#"(include "berth.kubernetesVersion" .)"#.into(),
            "kubernetesVendor" => format!("(regexFind {:?} .Capabilities.KubeVersion.Version)", VENDORS.join("|")),
            "image" => {
                r#"(required "set image to the one that you built from deploy/Dockerfile" .Values.image)"#.into()
            }
            // Only the first two levels are sure to exist. Parentheses make the field of nothing nothing.
            _ => key.split('.').enumerate().fold(".Values".into(), |parent, (depth, field)| match depth {
                0 | 1 => format!("{parent}.{field}"),
                _ => format!("({parent}).{field}"),
            }),
        })
    }

    fn call(&self, function: Function, arguments: &[Value]) -> Value {
        let mut arguments: Vec<_> = arguments.iter().map(|argument| self.expression(argument)).collect();
        let name = match function {
            Function::Or => "or",
            Function::Not => "not",
            Function::Eq => "eq",
            Function::Ne => "ne",
            Function::Has => "has",
            Function::Ternary => "ternary",
            Function::Omit => "omit",
            Function::ToPrettyJson => "toPrettyJson",
            Function::Sha256Sum => "sha256sum",
            Function::Print => {
                arguments.insert(0, format!("{:?}", "%v".repeat(arguments.len())));
                "printf"
            }
            // It writes into its first argument.
            Function::Merge => {
                arguments[0] = format!("(deepCopy {})", arguments[0]);
                "mergeOverwrite"
            }
        };
        self.value(application(name, arguments.into_iter()))
    }

    fn optional(&self, value: Value) -> Value {
        self.add(Action::OptionalField(self.expression(&value))).into()
    }

    fn when(&self, condition: Value, items: Vec<Value>) -> Vec<Value> {
        self.block(format!("if {}", self.expression(&condition)), items)
    }

    fn each(&self, collection: Value, item: &dyn Fn(Value, Value) -> Value) -> Vec<Value> {
        let item = item(self.value("$key".into()), self.value("$value".into()));
        self.block(format!("range $key, $value := {}", self.expression(&collection)), vec![item])
    }

    fn entries(&self, map: Value) -> Value {
        json!({self.add(Action::Entries(self.expression(&map))): true})
    }
}
