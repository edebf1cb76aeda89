//! Tests of the kubelet model.
