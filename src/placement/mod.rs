//! Which node takes a pod. Pure: no I/O, async or clock.

pub mod kubelet;
