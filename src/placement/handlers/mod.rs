//! The entry points of [`PlacementCore`](super::PlacementCore), by who calls them.

mod bindings;
mod informers;
mod scheduler;
mod tools;
