//! The sandbox itself, and `berth dev`.

mod dev;
mod nodes;
