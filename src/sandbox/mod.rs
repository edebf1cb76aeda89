//! A local cluster of real Kubernetes programs.
