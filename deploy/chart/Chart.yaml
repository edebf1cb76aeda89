# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v2
appVersion: "0.1.0"
description: Kueue-compatible job queueing and NUMA-safe placement for Kubernetes
kubeVersion: ">=1.33.0-0"
name: berth
version: "0.1.0"
