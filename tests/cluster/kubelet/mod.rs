//! The kubelet model against real kubelets.
