//! The sandbox itself, and `berth dev`.

mod dev;
mod gpu_profile;
mod nodes;
