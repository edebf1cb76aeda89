# `berth install --values FILE` and `berth manifests --values FILE` take the same settings.

# berth's image, which you build from deploy/Dockerfile and push. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# own-scheduler: berth deploys a kube-scheduler for queued pods and those that a kubelet may pin.
# cluster-scheduler: you make the cluster's scheduler ask berth about all pods.
wiring: own-scheduler

# self-managed, cert-manager or own-ca.
certificates: self-managed

# Kueue's Configuration file, with berth's own settings under `berth`. Its `namespace` is ignored.
config:
  apiVersion: config.kueue.x-k8s.io/v1beta2
  kind: Configuration

server:
  replicas: 2
  # No limits: a Guaranteed pod would be given CPUs of its own, and a throttled one would slow every Binding.
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  # These two also place the scheduler.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}]

scheduler:
  # Empty means Kubernetes' own image, at the cluster's version.
  image: ""
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}

agent:
  kubeletDir: /var/lib/kubelet
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {kubernetes.io/os: linux}

# A ServiceMonitor and a PrometheusRule, which need the Prometheus operator's CRDs.
monitoring:
  enabled: false
  # What your Prometheus selects them by.
  labels: {}
