//! Kueue's API group.
