//! Everything that berth serves over HTTPS.

pub mod body;
pub mod review;
pub mod webhook;
