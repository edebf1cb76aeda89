//! CEL expressions with a cost limit.
//!
//! The interpreter has no meter, so compiling adds one: every loop, and every operand that an operation has to read
//! through, first passes through a function that charges for its size.

use std::collections::HashMap;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::objects::{Key, OptionalValue};
use cel::{Context, ExecutionError, IdedExpr, ResolveResult};
use serde_json::Value;

use crate::api::cel_parser::{self, ENV};
use crate::api::validate::Problem;

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: usize = 48;
/// For one evaluation. A unit is one value, 32 bytes of text, or one operation inside a loop.
const COST_LIMIT: i64 = 1_000_000;
const METER: &str = "@charge";

/// Functions whose cost does not depend on the size of their operands.
const CHEAP: [&str; 8] = ["size", "has", "hasValue", "value", "or", "orValue", "min", "max"];
const LINEAR: [&str; 8] = ["contains", "startsWith", "endsWith", "string", "int", "double", "bool", "dyn"];

#[derive(Debug)]
pub struct CelExpression {
    /// The expression's path in its JobKind.
    field: String,
    tree: IdedExpr,
}

impl CelExpression {
    /// `variables` are the names that the expression may use.
    pub fn compile(field: &str, text: &str, variables: &[&str]) -> Result<Self, String> {
        let mut variables: Vec<_> = variables.iter().map(|name| (*name).to_owned()).collect();
        let tree = cel_parser::parse(text, MAX_BYTES, |tree| meter(tree, &mut variables, 0).map(drop))?;
        Ok(Self { field: field.into(), tree })
    }

    pub fn problem(&self, message: impl Display) -> Problem {
        Problem::new(&self.field, message)
    }
}

/// Checks the names in a tree, adds the meter, and returns the number of its operations.
fn meter(node: &mut IdedExpr, variables: &mut Vec<String>, depth: usize) -> Result<i64, String> {
    if depth > MAX_DEPTH {
        return Err(format!("has more than {MAX_DEPTH} levels of operations; simplify it"));
    }
    let mut size = 1;
    let mut operands = Vec::new();
    let mut costly = true;
    match &mut node.expr {
        Expr::Literal(_) => {}
        Expr::Ident(name) if variables.contains(name) => {}
        Expr::Ident(name) => return Err(format!("uses the unknown variable {name}; use {}", variables[0])),
        Expr::Unspecified | Expr::Struct(_) => return Err("builds a message; use a map".into()),
        Expr::Select(select) => size += meter(&mut select.operand, variables, depth + 1)?,
        Expr::List(list) => operands.extend(&mut list.elements),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                let EntryExpr::MapEntry(entry) = &mut entry.expr else { continue };
                operands.extend([&mut entry.key, &mut entry.value]);
            }
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            let name = func_name.as_str();
            let is_operator = !name.starts_with(char::is_alphabetic);
            if !is_operator && !CHEAP.contains(&name) && !LINEAR.contains(&name) {
                let known = [CHEAP, LINEAR].concat().join(", ");
                return Err(format!("uses the unknown function {name}; use a macro or one of: {known}"));
            }
            use operators::*;
            let comparisons = [EQUALS, NOT_EQUALS, LESS, LESS_EQUALS, GREATER, GREATER_EQUALS];
            // An optional holds a copy of what it selects.
            costly = [ADD, IN, OPT_SELECT, OPT_INDEX].iter().chain(&comparisons).chain(&LINEAR).any(|op| *op == name);
            operands.extend(target.as_deref_mut().into_iter().chain(args));
        }
        Expr::Comprehension(comprehension) => {
            size += meter(&mut comprehension.iter_range, variables, depth + 1)?;
            let outer = variables.len();
            variables.extend([comprehension.iter_var.clone(), comprehension.accu_var.clone()]);
            let each = meter(&mut comprehension.loop_step, variables, depth + 1)?;
            variables.truncate(outer);
            charge(&mut comprehension.iter_range, each);
            size += each;
        }
    }
    for operand in operands {
        size += meter(operand, variables, depth + 1)?;
        // A list's elements are charged already, and a loop's result as it grows.
        let paid = match &operand.expr {
            Expr::Literal(_) | Expr::List(_) => true,
            Expr::Ident(name) => name.starts_with('@'),
            _ => false,
        };
        if costly && !paid {
            charge(operand, 0);
        }
    }
    Ok(size)
}

fn charge(node: &mut IdedExpr, per_entry: i64) {
    let rate = IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::Int(per_entry.into())) };
    let args = vec![IdedExpr { id: node.id, expr: std::mem::take(&mut node.expr) }, rate];
    node.expr = Expr::Call(CallExpr { func_name: METER.into(), target: None, args });
}

/// A value's number of entries, and its whole size.
fn measure(value: &cel::Value) -> (usize, usize) {
    match value {
        cel::Value::List(items) => (items.len(), 1 + items.iter().map(|item| measure(item).1).sum::<usize>()),
        cel::Value::Map(map) => {
            let key_size = |key: &Key| if let Key::String(text) = key { text.len() / 32 } else { 0 };
            (map.map.len(), 1 + map.map.iter().map(|(key, item)| key_size(key) + measure(item).1).sum::<usize>())
        }
        cel::Value::String(text) => (0, 1 + text.len() / 32),
        cel::Value::Bytes(bytes) => (0, 1 + bytes.len() / 32),
        other => <&OptionalValue>::try_from(other).ok().and_then(OptionalValue::value).map_or((0, 1), measure),
    }
}

/// The variables of one job, for any number of expressions.
pub struct Activation {
    context: Context<'static, 'static>,
    budget: Arc<AtomicI64>,
}

impl Activation {
    pub fn new(job: &Value) -> Self {
        let mut context = Context::with_env(ENV.clone());
        let budget = Arc::new(AtomicI64::new(0));
        let left = budget.clone();
        let charge = move |value: cel::Value, per_entry: i64| -> ResolveResult {
            let (entries, size) = measure(&value);
            let cost = size as i64 + entries as i64 * per_entry;
            let is_paid = left.fetch_sub(cost, Relaxed) >= cost;
            if is_paid { Ok(value) } else { Err(ExecutionError::function_error(METER, "over the limit")) }
        };
        // These fail only for a name that the standard library has.
        _ = context.add_function(METER, charge);
        _ = context.add_function("min", |a: i64, b: i64| a.min(b));
        _ = context.add_function("max", |a: i64, b: i64| a.max(b));
        context.add_variable_from_value("self", from_json(job));
        Self { context, budget }
    }

    pub fn set_item(&mut self, item: &Value) {
        self.context.add_variable_from_value("item", from_json(item));
    }

    /// `None` if the expression reads something that the job does not have.
    pub fn value(&self, expression: &CelExpression) -> Result<Option<Value>, Problem> {
        self.budget.store(COST_LIMIT, Relaxed);
        let result = catch_unwind(AssertUnwindSafe(|| self.context.resolve(&expression.tree)));
        // The logical operators swallow errors, the meter's among them.
        if self.budget.load(Relaxed) < 0 {
            return Err(expression.problem(format!("costs more than {COST_LIMIT} units on this job")));
        }
        match result {
            Ok(Ok(value)) => Ok(Some(to_json(&value)).filter(|value| !value.is_null())),
            Ok(Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_))) => Ok(None),
            Ok(Err(error)) => Err(expression.problem(format!("fails: {:.200}", error.to_string()))),
            Err(_) => Err(expression.problem("fails")),
        }
    }

    /// `unset` stands for a missing expression.
    pub fn is_true(&self, expression: &Option<CelExpression>, unset: bool) -> Result<bool, Problem> {
        Ok(self.typed(expression, "true or false", Value::as_bool)?.unwrap_or(unset && expression.is_none()))
    }

    pub fn count(&self, expression: &Option<CelExpression>) -> Result<Option<i32>, Problem> {
        let count = |value: &Value| i32::try_from(value.as_i64()?).ok().filter(|count| *count >= 0);
        self.typed(expression, "a whole number from 0 to 2147483647", count)
    }

    pub fn text(&self, expression: &Option<CelExpression>) -> Result<Option<String>, Problem> {
        self.typed(expression, "text", |value| value.as_str().map(str::to_owned))
    }

    fn typed<T>(&self, expression: &Option<CelExpression>, wanted: &str, read: Cast<T>) -> Result<Option<T>, Problem> {
        let Some(expression) = expression else { return Ok(None) };
        let wrong = |value: &Value| expression.problem(format!("gives {:.60} and not {wanted}", value.to_string()));
        self.value(expression)?.map(|value| read(&value).ok_or_else(|| wrong(&value))).transpose()
    }
}

type Cast<T> = fn(&Value) -> Option<T>;

/// Whole numbers are always signed, since CEL does not mix the two kinds. A null field counts as absent.
fn from_json(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), cel::Value::Int),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(from_json).collect())),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, value)| !value.is_null() && *key != "managedFields");
            kept.map(|(key, value)| (key.clone(), from_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_json(value: &cel::Value) -> Value {
    match value {
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect(),
        cel::Value::Map(map) => {
            let mut fields: Vec<_> = map.map.iter().map(|(key, value)| (key.to_string(), to_json(value))).collect();
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields.into_iter().collect()
        }
        other => <&OptionalValue>::try_from(other).ok().and_then(OptionalValue::value).map_or(Value::Null, to_json),
    }
}
