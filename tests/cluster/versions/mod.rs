//! What differs between Kubernetes versions.

mod alert;
