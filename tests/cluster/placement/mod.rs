//! The extender and the gate.
