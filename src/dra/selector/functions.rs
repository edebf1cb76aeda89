//! The operators and functions that take all their operands evaluated: CEL's own, and those that Kubernetes adds.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use cel::common::ast::operators;
use parking_lot::Mutex;
use regex_lite::{Regex, RegexBuilder};

use super::value::Value::{self, Bool, Double, Int, List, Optional, Quantity, Semver, Text, Uint};
use super::value::{Evaluated, Meter};
use crate::api::quantity;
use crate::dra::Device;
use crate::model::Name;

const NANOS: i128 = 1_000_000_000;
const STEPS_PER_REGEX: usize = 200;
const MAX_REGEX_BYTES: usize = 16 << 10;

/// `None` stands for operands that the function does not take, and for a result that is out of range.
type Outcome = Result<Option<Value>, String>;

/// One selector's regular expressions, each compiled when it is first used.
#[derive(Debug, Default)]
pub(super) struct Patterns(Mutex<BTreeMap<Name, Result<Regex, String>>>);

impl Patterns {
    pub fn find<'t>(&self, pattern: &Name, text: &'t str, meter: &mut Meter) -> Result<Option<&'t str>, String> {
        meter.charge(STEPS_PER_REGEX.saturating_mul(1 + text.len() / 128))?;
        let mut compiled = self.0.lock();
        let regex = compiled.entry(pattern.clone()).or_insert_with(|| {
            let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
            regex.map_err(|error| format!("berth cannot use the pattern {pattern:?} ({error})"))
        });
        Ok(regex.as_ref().map_err(Clone::clone)?.find(text).map(|found| found.as_str()))
    }
}

/// A method's target is its first operand.
pub(super) fn call(name: &str, operands: &[Value], device: &Device, meter: &mut Meter) -> Evaluated {
    meter.charge_bytes(operands.iter().map(|it| if let Text(text) = it { text.len() } else { 0 }).sum())?;
    let result = match (name, operands) {
        (operators::EQUALS, [one, other]) => Some(Bool(one.equals(other, meter)?)),
        (operators::NOT_EQUALS, [one, other]) => Some(Bool(!one.equals(other, meter)?)),
        (operators::LESS, [one, other]) => one.order(other).map(|order| Bool(order.is_lt())),
        (operators::LESS_EQUALS, [one, other]) => one.order(other).map(|order| Bool(order.is_le())),
        (operators::GREATER, [one, other]) => one.order(other).map(|order| Bool(order.is_gt())),
        (operators::GREATER_EQUALS, [one, other]) => one.order(other).map(|order| Bool(order.is_ge())),
        (operators::IN, [item, all]) | ("includes", [all @ List(_), item]) => {
            Some(Bool(item.is_in(&all.elements(device, meter)?, meter)?))
        }
        ("includes", [one, other]) => Some(Bool(one.equals(other, meter).unwrap_or(false))),
        ("dyn", [value]) | ("string", [value @ Text(_)]) => Some(value.clone()),
        (_, [Text(text), rest @ ..]) => of_text(name, text, rest, meter)?,
        ("size", [all]) => Some(Int(all.elements(device, meter)?.len() as i64)),
        (_, [List(items), rest @ ..]) => of_list(name, items, rest, meter)?,
        (_, [Quantity(nanos), rest @ ..]) => of_quantity(name, *nanos, rest),
        (_, [Semver(one), Semver(other)]) => compared(name, one.cmp_precedence(other)),
        ("major", [Semver(version)]) => version.major.try_into().ok().map(Int),
        ("minor", [Semver(version)]) => version.minor.try_into().ok().map(Int),
        ("patch", [Semver(version)]) => version.patch.try_into().ok().map(Int),
        ("hasValue", [Optional(value)]) => Some(Bool(value.is_some())),
        ("value", [Optional(value)]) => value.as_deref().cloned(),
        _ => of_scalars(name, operands),
    };
    result.ok_or_else(|| {
        let types: Vec<_> = operands.iter().map(Value::type_name).collect();
        format!("{} has no result for ({})", name.trim_matches(['_', '@']), types.join(", "))
    })
}

fn compared(name: &str, order: Ordering) -> Option<Value> {
    match name {
        "isGreaterThan" => Some(Bool(order.is_gt())),
        "isLessThan" => Some(Bool(order.is_lt())),
        "compareTo" => Some(Int(order as i64)),
        _ => None,
    }
}

fn of_scalars(name: &str, operands: &[Value]) -> Option<Value> {
    let whole = |one: i128, other: i128| match name {
        operators::ADD => one.checked_add(other),
        operators::SUBSTRACT => one.checked_sub(other),
        operators::MULTIPLY => one.checked_mul(other),
        operators::DIVIDE => one.checked_div(other),
        operators::MODULO => one.checked_rem(other),
        _ => None,
    };
    Some(match (name, operands) {
        (operators::LOGICAL_NOT, &[Bool(flag)]) => Bool(!flag),
        (operators::NEGATE, &[Int(number)]) => Int(number.checked_neg()?),
        (operators::NEGATE, &[Double(number)]) => Double(-number),
        (_, &[Int(one), Int(other)]) => Int(whole(one.into(), other.into())?.try_into().ok()?),
        (_, &[Uint(one), Uint(other)]) => Uint(whole(one.into(), other.into())?.try_into().ok()?),
        (operators::ADD, &[Double(one), Double(other)]) => Double(one + other),
        (operators::SUBSTRACT, &[Double(one), Double(other)]) => Double(one - other),
        (operators::MULTIPLY, &[Double(one), Double(other)]) => Double(one * other),
        (operators::DIVIDE, &[Double(one), Double(other)]) => Double(one / other),
        ("int", [same @ Int(_)]) | ("uint", [same @ Uint(_)]) => same.clone(),
        ("double", [same @ Double(_)]) | ("bool", [same @ Bool(_)]) => same.clone(),
        ("int", &[Uint(number)]) => Int(number.try_into().ok()?),
        ("int", &[Double(number)]) if number.is_finite() => Int((number as i128).try_into().ok()?),
        ("uint", &[Int(number)]) => Uint(number.try_into().ok()?),
        ("uint", &[Double(number)]) if number >= 0.0 => Uint((number as i128).try_into().ok()?),
        ("double", &[Int(number)]) => Double(number as f64),
        ("double", &[Uint(number)]) => Double(number as f64),
        ("string", [Int(number)]) => Value::text(&number.to_string()),
        ("string", [Uint(number)]) => Value::text(&number.to_string()),
        ("string", [Double(number)]) => Value::text(&number.to_string()),
        ("string", [Bool(flag)]) => Value::text(&flag.to_string()),
        _ => return None,
    })
}

fn of_quantity(name: &str, nanos: i128, rest: &[Value]) -> Option<Value> {
    let as_integer = i64::try_from(nanos / NANOS).ok().filter(|_| nanos % NANOS == 0);
    Some(match (name, rest) {
        ("sign", []) => Int(nanos.signum() as i64),
        ("isInteger", []) => Bool(as_integer.is_some()),
        ("asInteger", []) => Int(as_integer?),
        ("asApproximateFloat", []) => Double(nanos as f64 / NANOS as f64),
        ("add", &[Quantity(other)]) => Quantity(nanos.checked_add(other)?),
        ("sub", &[Quantity(other)]) => Quantity(nanos.checked_sub(other)?),
        ("add", &[Int(other)]) => Quantity(nanos.checked_add(i128::from(other) * NANOS)?),
        ("sub", &[Int(other)]) => Quantity(nanos.checked_sub(i128::from(other) * NANOS)?),
        (_, [Quantity(other)]) => compared(name, nanos.cmp(other))?,
        _ => return None,
    })
}

fn of_list(name: &str, items: &[Value], rest: &[Value], meter: &mut Meter) -> Outcome {
    let mut count_in = |some: &[Value], all: &[Value]| {
        some.iter().map(|item| item.is_in(all, meter).map(usize::from)).sum::<Result<usize, String>>()
    };
    Ok(Some(match (name, rest) {
        ("sets.contains", [List(other)]) => Bool(count_in(other, items)? == other.len()),
        ("sets.intersects", [List(other)]) => Bool(count_in(other, items)? > 0),
        ("sets.equivalent", [List(other)]) => {
            Bool(count_in(other, items)? == other.len() && count_in(items, other)? == items.len())
        }
        (operators::ADD, [List(other)]) => {
            meter.charge(items.len() + other.len())?;
            List(items.iter().chain(other.iter()).cloned().collect())
        }
        ("join", [] | [Text(_)]) => {
            let separator = if let [Text(separator)] = rest { separator.as_str() } else { "" };
            let texts = items.iter().map(|item| if let Text(text) = item { Some(text.as_str()) } else { None });
            let Some(texts) = texts.collect::<Option<Vec<_>>>() else { return Ok(None) };
            meter.charge(texts.len())?;
            meter.charge_bytes(texts.iter().map(|text| text.len() + separator.len()).sum())?;
            Value::text(&texts.join(separator))
        }
        _ => return Ok(None),
    }))
}

fn of_text(name: &str, text: &str, rest: &[Value], meter: &mut Meter) -> Outcome {
    // Positions are in characters.
    let position = |byte: Option<usize>| Int(byte.map_or(-1, |byte| text[..byte].chars().count() as i64));
    let offset = |index: i64| text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(index.try_into().ok()?);
    let nanos = || quantity::Quantity::new(text).nanos().ok().filter(|_| text.trim() == text);
    Ok(match (name, rest) {
        (operators::ADD, [Text(other)]) => Some(Value::text(&format!("{text}{other}"))),
        ("size", []) => Some(position(Some(text.len()))),
        ("contains", [Text(part)]) => Some(Bool(text.contains(part.as_str()))),
        ("startsWith", [Text(part)]) => Some(Bool(text.starts_with(part.as_str()))),
        ("endsWith", [Text(part)]) => Some(Bool(text.ends_with(part.as_str()))),
        ("lowerAscii", []) => Some(Value::text(&text.to_ascii_lowercase())),
        ("upperAscii", []) => Some(Value::text(&text.to_ascii_uppercase())),
        ("trim", []) => Some(Value::text(text.trim())),
        ("indexOf", [Text(part)]) => Some(position(text.find(part.as_str()))),
        ("indexOf", [Text(part), Int(from)]) => {
            offset(*from).map(|from| position(text[from..].find(part.as_str()).map(|at| from + at)))
        }
        ("lastIndexOf", [Text(part)]) => Some(position(text.rfind(part.as_str()))),
        ("substring", &[Int(from)]) => offset(from).map(|from| Value::text(&text[from..])),
        ("substring", &[Int(from), Int(to)]) => {
            offset(from).zip(offset(to)).and_then(|(from, to)| text.get(from..to)).map(Value::text)
        }
        ("charAt", &[Int(index)]) => offset(index).map(|at| Text(text[at..].chars().take(1).collect())),
        ("split", [Text(separator), limit @ ..]) if !separator.is_empty() => {
            let Some(limit) = limit_of(limit) else { return Ok(None) };
            meter.charge(text.splitn(limit, separator.as_str()).count())?;
            Some(List(text.splitn(limit, separator.as_str()).map(Value::text).collect()))
        }
        ("replace", [Text(old), Text(new), limit @ ..]) => {
            let Some(limit) = limit_of(limit) else { return Ok(None) };
            meter.charge_bytes(text.matches(old.as_str()).count().saturating_mul(new.len()))?;
            Some(Value::text(&text.replacen(old.as_str(), new, limit)))
        }
        ("int", []) => text.parse().ok().map(Int),
        ("uint", []) => text.parse().ok().map(Uint),
        ("double", []) => text.parse().ok().map(Double),
        ("bool", []) => text.to_ascii_lowercase().parse().ok().map(Bool),
        ("quantity", []) => Some(Quantity(nanos().ok_or_else(|| format!("{text:?} is not a quantity"))?)),
        ("isQuantity", []) => Some(Bool(nanos().is_some())),
        ("semver" | "isSemver", [] | [Bool(_)]) => {
            let version =
                if matches!(rest, [Bool(true)]) { Value::semver(&normalized(text)) } else { Value::semver(text) };
            Some(if name == "semver" { version? } else { Bool(version.is_ok()) })
        }
        _ => None,
    })
}

/// An optional last operand that limits a number of pieces. A negative one does not.
fn limit_of(operands: &[Value]) -> Option<usize> {
    match operands {
        [] => Some(usize::MAX),
        &[Int(limit)] => Some(limit.try_into().unwrap_or(usize::MAX)),
        _ => None,
    }
}

/// Without a leading `v` or leading zeros, and with all three numbers.
fn normalized(version: &str) -> String {
    let version = version.strip_prefix('v').unwrap_or(version);
    let (numbers, suffix) = version.split_at(version.find(['-', '+']).unwrap_or(version.len()));
    let plain = |number: &str| number.parse::<u64>().map_or_else(|_| number.to_owned(), |number| number.to_string());
    let mut numbers: Vec<_> = numbers.split('.').map(plain).collect();
    if suffix.is_empty() && numbers.len() < 3 {
        numbers.resize(3, "0".into());
    }
    numbers.join(".") + suffix
}
