//! The sandbox itself, and `berth dev`.

mod nodes;
