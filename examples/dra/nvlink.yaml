# Two jobs for the GPUs of an NVLink clique. It needs no cluster:
#
#   berth simulate examples/dra/nvlink.yaml
#
# In a cluster, the Configuration goes into berth's own, and NVIDIA's driver makes the classes, the slices and the
# template for the channel.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  deviceClassMappings:
  - {name: gpu, deviceClassNames: [gpu.nvidia.com]}
  - {name: nvlink-channel, deviceClassNames: [compute-domain-default-channel.nvidia.com]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: nvlink}
spec:
  levels: [{nodeLabel: nvidia.com/gpu.clique}, {nodeLabel: kubernetes.io/hostname}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gb200}
spec: {topologyName: nvlink, nodeLabels: {pool: gb200}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, gpu, nvlink-channel]
    flavors:
    - name: gb200
      resources:
      - {name: cpu, nominalQuota: 400}
      - {name: gpu, nominalQuota: 16}
      - {name: nvlink-channel, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: default}
spec: {clusterQueue: research}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus, namespace: default}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: nvidia.com/gpu.clique}
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: two-gpus}
      - {name: channel, resourceClaimTemplateName: channel}
      containers:
      - name: trainer
        image: busybox
        resources:
          requests: {cpu: 8}
          claims: [{name: gpus}, {name: channel}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: more
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: nvidia.com/gpu.clique}
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: two-gpus}
      - {name: channel, resourceClaimTemplateName: channel}
      containers:
      - name: trainer
        image: busybox
        resources:
          requests: {cpu: 8}
          claims: [{name: gpus}, {name: channel}]
---
# The rest stands in for a cluster.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: channel, namespace: default}
spec:
  spec:
    devices:
      requests:
      - name: channel
        exactly: {deviceClassName: compute-domain-default-channel.nvidia.com}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors: [{cel: {expression: device.driver == "gpu.nvidia.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors: [{cel: {expression: device.driver == "compute-domain.nvidia.com"}}]
---
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, pool: gb200, nvidia.com/gpu.clique: a}
status:
  allocatable: {cpu: 140, memory: 900Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: a1
  pool: {name: a1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a1-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: a1
  pool: {name: a1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, pool: gb200, nvidia.com/gpu.clique: b}
status:
  allocatable: {cpu: 140, memory: 900Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b1
  pool: {name: b1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b1-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b1
  pool: {name: b1, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, pool: gb200, nvidia.com/gpu.clique: b}
status:
  allocatable: {cpu: 140, memory: 900Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b2-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: b2
  pool: {name: b2, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: b2-channel}
spec:
  driver: compute-domain.nvidia.com
  nodeName: b2
  pool: {name: b2, generation: 1, resourceSliceCount: 1}
  devices: [{name: channel-0}]
