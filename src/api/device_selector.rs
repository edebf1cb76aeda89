//! The part of CEL that berth takes in a device selector. `dra::selector` evaluates it.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::cel_parser;

/// As in Kubernetes.
const MAX_BYTES: usize = 10 << 10;
const MAX_DEPTH: usize = 64;

pub const DEVICE: &str = "device";

const FUNCTIONS: &str = "size contains startsWith endsWith matches find lowerAscii upperAscii trim split replace join \
    indexOf lastIndexOf substring charAt int uint double string bool dyn hasValue value or orValue includes \
    quantity isQuantity isGreaterThan isLessThan compareTo add sub sign isInteger asInteger asApproximateFloat \
    semver isSemver major minor patch sets.contains sets.intersects sets.equivalent cel.bind";

/// In the tree, a function of a namespace has its whole name and no target. An error reads on from "the expression".
pub fn parse(text: &str) -> Result<IdedExpr, String> {
    cel_parser::parse(text, MAX_BYTES, |tree| check(tree, &mut vec![DEVICE.into()], 0))
}

fn check(node: &mut IdedExpr, variables: &mut Vec<String>, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("has more than {MAX_DEPTH} levels of operations; simplify it"));
    }
    let outer = variables.len();
    let mut operands = Vec::new();
    match &mut node.expr {
        Expr::Literal(LiteralValue::Bytes(_)) => return Err("uses bytes, which berth cannot evaluate".into()),
        Expr::Literal(_) => {}
        Expr::Ident(name) if variables.contains(name) => {}
        Expr::Ident(name) => return Err(format!("uses the unknown variable {name:.63}")),
        Expr::Unspecified | Expr::Struct(_) => return Err("builds a message, which berth cannot evaluate".into()),
        Expr::Select(select) => operands.push(&mut *select.operand),
        Expr::List(list) if list.optional_indices.is_empty() => operands.extend(&mut list.elements),
        Expr::List(_) => return Err("has an optional element, which berth cannot evaluate".into()),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                match &mut entry.expr {
                    EntryExpr::MapEntry(entry) if !entry.optional => {
                        operands.extend([&mut entry.key, &mut entry.value])
                    }
                    _ => return Err("has an optional entry, which berth cannot evaluate".into()),
                }
            }
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            if let Some(IdedExpr { expr: Expr::Ident(namespace), .. }) = target.as_deref()
                && !variables.contains(namespace)
            {
                *func_name = format!("{namespace}.{func_name}");
                *target = None;
            }
            let is_operator = !func_name.starts_with(char::is_alphabetic);
            if !is_operator && !FUNCTIONS.split_ascii_whitespace().any(|known| known == func_name.as_str()) {
                return Err(format!("uses the function {func_name:.63}, which berth cannot evaluate"));
            }
            // So that a selector has few patterns, and each is compiled once.
            if ["matches", "find"].contains(&func_name.as_str())
                && !matches!(args.last(), Some(IdedExpr { expr: Expr::Literal(_), .. }))
            {
                return Err(format!("gives {func_name} a pattern that is not a literal, which berth cannot evaluate"));
            }
            if func_name == "cel.bind" {
                let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = &mut args[..] else {
                    return Err("calls cel.bind without a name, a value and an expression".into());
                };
                check(value, variables, depth + 1)?;
                variables.push(name.clone());
                operands.push(body);
            } else {
                operands.extend(target.as_deref_mut().into_iter().chain(args));
            }
        }
        Expr::Comprehension(each) => {
            check(&mut each.iter_range, variables, depth + 1)?;
            variables.extend([each.iter_var.clone(), each.accu_var.clone()]);
            operands.push(&mut each.loop_step);
        }
    }
    for operand in operands {
        check(operand, variables, depth + 1)?;
    }
    variables.truncate(outer);
    Ok(())
}
