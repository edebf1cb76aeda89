//! The sandbox and its demonstration.
