//! Walks a selector's tree for one device.
//!
//! The `cel` crate's interpreter has no meter, and no map that has a value for every key, which `device.attributes` is.

use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::functions::{self, Patterns};
use super::value::{Evaluated, Meter, Value};
use crate::api::device_selector::DEVICE;
use crate::dra::Device;

struct Evaluation<'a> {
    device: &'a Device,
    patterns: &'a Patterns,
    meter: Meter,
    /// The innermost last. A failure counts only once the variable is read.
    variables: Vec<(&'a str, Evaluated)>,
}

pub(super) fn matches(tree: &IdedExpr, patterns: &Patterns, device: &Device) -> Result<bool, String> {
    Evaluation { device, patterns, meter: Meter::default(), variables: vec![(DEVICE, Ok(Value::Device))] }.flag(tree)
}

impl<'a> Evaluation<'a> {
    fn flag(&mut self, node: &'a IdedExpr) -> Result<bool, String> {
        match self.value(node)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(format!("it gives a {} in place of true or false", other.type_name())),
        }
    }

    fn value(&mut self, node: &'a IdedExpr) -> Evaluated {
        self.meter.charge(1)?;
        match &node.expr {
            Expr::Literal(LiteralValue::Boolean(flag)) => Ok(Value::Bool(*flag.inner())),
            Expr::Literal(LiteralValue::Int(number)) => Ok(Value::Int(*number.inner())),
            Expr::Literal(LiteralValue::UInt(number)) => Ok(Value::Uint(*number.inner())),
            Expr::Literal(LiteralValue::Double(number)) => Ok(Value::Double(*number.inner())),
            Expr::Literal(LiteralValue::Null) => Ok(Value::Null),
            Expr::Literal(LiteralValue::String(text)) => {
                self.meter.charge_bytes(text.inner().len())?;
                Ok(Value::text(text.inner()))
            }
            Expr::Ident(name) => {
                let variable = self.variables.iter().rfind(|(own, _)| *own == name.as_str());
                variable.map_or_else(|| Err(format!("there is no variable {name}")), |(_, value)| value.clone())
            }
            Expr::Select(select) => {
                let (operand, field) = (self.value(&select.operand)?, Value::text(&select.field));
                match self.look_up(&operand, &field, select.test)? {
                    Value::Optional(found) if select.test => Ok(Value::Bool(found.is_some())),
                    found => Ok(found),
                }
            }
            Expr::List(list) => {
                Ok(Value::List(list.elements.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?))
            }
            Expr::Map(map) => {
                let mut entries = Vec::new();
                for entry in &map.entries {
                    let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
                    entries.push((self.value(&entry.key)?, self.value(&entry.value)?));
                }
                Ok(Value::Map(entries.into()))
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Struct(_) | Expr::Unspecified => {
                Err("berth cannot evaluate it".into())
            }
        }
    }

    /// Whatever is looked up in an optional is optional too.
    fn look_up(&mut self, operand: &Value, key: &Value, is_optional: bool) -> Evaluated {
        let found = match operand {
            Value::Optional(None) => return Ok(Value::Optional(None)),
            Value::Optional(Some(inner)) => return self.look_up(inner, key, true),
            _ => operand.get(key, self.device, &mut self.meter)?,
        };
        match (found, key) {
            (found, _) if is_optional => Ok(Value::Optional(found.map(Rc::new))),
            (Some(found), _) => Ok(found),
            (None, Value::Text(key)) => Err(format!("no such key: {key}")),
            (None, _) => Err("no such element".into()),
        }
    }

    fn call(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) -> Evaluated {
        let name = func_name.as_str();
        match (name, target.as_deref(), &args[..]) {
            // Either side decides, even if the other fails.
            (operators::LOGICAL_AND | operators::LOGICAL_OR, None, [left, right]) => {
                let decisive = name == operators::LOGICAL_OR;
                let left = self.flag(left);
                if left == Ok(decisive) || self.flag(right)? == decisive {
                    return Ok(Value::Bool(decisive));
                }
                left.map(Value::Bool)
            }
            (operators::CONDITIONAL, None, [condition, then, otherwise]) => {
                let chosen = if self.flag(condition)? { then } else { otherwise };
                self.value(chosen)
            }
            (operators::NOT_STRICTLY_FALSE, None, [operand]) => Ok(Value::Bool(self.flag(operand) != Ok(false))),
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, None, [operand, key]) => {
                let (operand, key) = (self.value(operand)?, self.value(key)?);
                self.look_up(&operand, &key, name != operators::INDEX)
            }
            ("cel.bind", None, [IdedExpr { expr: Expr::Ident(variable), .. }, value, body]) => {
                let value = self.value(value);
                self.with(variable, value, body)
            }
            ("or" | "orValue", Some(optional), [otherwise]) => match self.value(optional)? {
                Value::Optional(None) => self.value(otherwise),
                Value::Optional(Some(value)) if name == "orValue" => Ok(Value::clone(&value)),
                present @ Value::Optional(_) => Ok(present),
                other => Err(format!("{name} does not take a {}", other.type_name())),
            },
            _ => {
                let operands = target.as_deref().into_iter().chain(args).map(|operand| self.value(operand));
                let operands = operands.collect::<Result<Vec<_>, _>>()?;
                match (name, &operands[..]) {
                    ("matches" | "find", [Value::Text(text), Value::Text(pattern)]) => {
                        let found = self.patterns.find(pattern, text, &mut self.meter)?;
                        Ok(if name == "find" {
                            Value::text(found.unwrap_or_default())
                        } else {
                            Value::Bool(found.is_some())
                        })
                    }
                    _ => functions::call(name, &operands, self.device, &mut self.meter),
                }
            }
        }
    }

    fn with(&mut self, variable: &'a str, value: Evaluated, body: &'a IdedExpr) -> Evaluated {
        self.variables.push((variable, value));
        let result = self.value(body);
        self.variables.pop();
        result
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Evaluated {
        let elements = self.value(&each.iter_range)?.elements(self.device, &mut self.meter)?;
        let mut so_far = self.value(&each.accu_init);
        for element in elements.iter() {
            if !matches!(self.with(&each.accu_var, so_far.clone(), &each.loop_cond)?, Value::Bool(true)) {
                break;
            }
            self.variables.push((each.iter_var.as_str(), Ok(element.clone())));
            so_far = self.with(&each.accu_var, so_far, &each.loop_step);
            self.variables.pop();
        }
        self.with(&each.accu_var, so_far, &each.result)
    }
}
