# A queue of 8 CPUs with backfill. Try it without a cluster: berth simulate examples/backfill
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: batch
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: batch
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: batch
          resources:
            - {name: cpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: batch
  namespace: default
spec:
  clusterQueue: batch
---
apiVersion: berth.dev/v1
kind: QueuePolicy
metadata:
  name: batch
spec:
  backfill: true
  # Backfill can plan only around jobs that have a limit.
  runTime: {default: 4h, max: 48h}
