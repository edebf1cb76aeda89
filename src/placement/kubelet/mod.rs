//! An exact model of the kubelet's admission.
