# `berth install --values FILE` and `berth manifests --values FILE` take the same settings.
# Maps are merged with these defaults: null removes a key from one, and as a whole setting means the default.

# berth's image, which you build from deploy/Dockerfile and push. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# On every object and pod, but in no selector.
commonLabels: {}

# own-scheduler: berth deploys a kube-scheduler for queued pods and those that a kubelet may pin.
# cluster-scheduler: you make the cluster's scheduler ask berth about all pods.
wiring: own-scheduler

# self-managed, cert-manager or own-ca.
certificates: self-managed

# Kueue's Configuration file, with berth's own settings under `berth`. Its `namespace` is ignored.
# The server gets rights only on the kinds in `integrations.frameworks`.
config:
  apiVersion: config.kueue.x-k8s.io/v1beta2
  kind: Configuration
  # berth:
  #   history: {jobRetentionDays: 90, usageRetentionDays: 800, maxSize: 128Mi}

crds:
  # Turn it off if you apply them yourself, before each install and upgrade.
  enabled: true

server:
  replicas: 2
  # The port of the pods, which the control plane must reach. The Services keep 9443.
  port: 9443
  # For a control plane that cannot reach the pod network. Each replica then needs a node of its own.
  hostNetwork: false
  # No limits: a Guaranteed pod would be given CPUs of its own, and a throttled one would slow every Binding.
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: server}
  topologySpreadConstraints: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  podLabels: {}
  # Added to berth's own.
  env: []
  extraArgs: []
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

scheduler:
  # Empty means Kubernetes' own image, at `version`.
  image: ""
  # Such as v1.34.3. Empty means the cluster's, which `helm template` must then be told with --kube-version.
  version: ""
  # Fields of a KubeSchedulerConfiguration, with at most one profile, and `featureGates` for kube-scheduler's flag.
  config:
    clientConnection: {qps: 300, burst: 500}
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # Each of these two is the server's while it is empty.
  nodeSelector: {}
  tolerations: []
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: scheduler}
  topologySpreadConstraints: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  podLabels: {}
  env: []
  extraArgs: []
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

agent:
  # Without agents, berth checks nodes by their totals only, and a kubelet may reject a pod that it has passed.
  enabled: true
  # Decides which of the node's files are mounted: kubeadm, generic, aks, eks, gke, k0s, k3s, microk8s, openshift, rke2 or
  # talos. Empty goes by the cluster's version and openshift.enabled, or else means kubeadm. `berth doctor` names yours.
  platform: ""
  # Paths on the node, where they are not the platform's: the kubelet's --root-dir, --config and --config-dir.
  kubeletDir: ""
  kubeletConfig: ""
  kubeletConfigDir: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: system-node-critical
  podAnnotations: {}
  podLabels: {}
  env: []
  extraArgs: []
  # Only root may open the kubelet's files, and it needs no capability for that.
  podSecurityContext:
    runAsUser: 0
    seLinuxOptions: {type: spc_t}
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# A NetworkPolicy for each program. The lists of peers are as in a NetworkPolicy, and an empty one allows any address.
networkPolicy:
  enabled: false
  # Who may call berth, besides its own pods: the control plane and Prometheus.
  from: []
  # Where the pods reach the API server. Give the ports of its Service and of its endpoints.
  apiServer: []
  apiServerPorts: [443, 6443]

openshift:
  # Lets each program use the SecurityContextConstraints that it needs.
  enabled: false

# A ServiceMonitor and a PrometheusRule, which need the Prometheus operator's CRDs.
monitoring:
  enabled: false
  # What your Prometheus selects them by.
  labels: {}
