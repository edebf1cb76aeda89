# Nodes need the label example.com/pool=training, a zone, and an example.com/block, as those of
# `berth dev --profile gpu` have.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: blocks
spec:
  levels:
    - nodeLabel: topology.kubernetes.io/zone
    - nodeLabel: example.com/block
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: training
spec:
  nodeLabels:
    example.com/pool: training
  topologyName: blocks
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: training
          resources:
            - {name: cpu, nominalQuota: 100}
            - {name: memory, nominalQuota: 100Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
spec:
  clusterQueue: training
