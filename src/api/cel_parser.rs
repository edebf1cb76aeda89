//! Parses CEL that nobody has vetted.

use std::sync::{Arc, LazyLock};

use cel::{Env, IdedExpr};

const MAX_NESTING: u16 = 24;
/// The parser recurses through a long chain of operators before its length can be checked. Little of it is ever touched.
const STACK_PER_BYTE: usize = 64 << 10;
const MIN_STACK: usize = 128 << 20;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// `check` has to refuse a tree that is too deep for an ordinary stack. An error reads on from "the expression".
pub fn parse(
    text: &str,
    max_bytes: usize,
    check: impl FnOnce(&mut IdedExpr) -> Result<(), String> + Send,
) -> Result<IdedExpr, String> {
    if text.len() > max_bytes {
        return Err(format!("is longer than {max_bytes} bytes; shorten it"));
    }
    let build = || {
        let parser = ENV.parser().max_recursion_depth(MAX_NESTING).error_recovery_limit(2);
        let mut tree = parser.parse(text).map_err(|errors| {
            if errors.errors.iter().any(|error| error.msg.contains("Recursion limit")) {
                return format!("has more than {MAX_NESTING} levels of brackets; simplify it");
            }
            let first = errors.errors.first().map(|at| format!("{} (at {}:{})", at.msg, at.pos.0, at.pos.1));
            format!("is not valid CEL: {}", first.unwrap_or_default())
        })?;
        check(&mut tree)?;
        Ok(tree)
    };
    std::thread::scope(|scope| {
        let stack = MIN_STACK.max(text.len() * STACK_PER_BYTE);
        let parser = std::thread::Builder::new().stack_size(stack).spawn_scoped(scope, build);
        parser.map_err(|error| error.to_string())?.join().unwrap_or_else(|_| Err("is not valid CEL".into()))
    })
}
